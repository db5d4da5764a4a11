//! Sending signals, and waiting for them or for a child.

use libc::{
    SYS_kill, SYS_pidfd_send_signal, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_tgkill,
    SYS_tkill, WNOHANG,
};

use super::call::{
    Block, Blocker, Caller, ERESTARTNOHAND, ERESTARTSYS, Effect, Handled, Precision, Verdict,
    checked, errno,
};
use crate::linux::os::Pid;

/// `kill` and its kin.
pub fn send(caller: &mut Caller) -> Handled {
    let [first, second, third, ..] = caller.call.arguments.map(|it| it as i32);
    let (target, signal): (Option<Pid>, _) = match caller.call.number {
        SYS_kill | SYS_tkill | SYS_rt_sigqueueinfo => ((first > 0).then_some(first), second),
        SYS_tgkill | SYS_rt_tgsigqueueinfo => (Some(second), third),
        SYS_pidfd_send_signal => (None, second),
        _ => return Ok(Verdict::Pass),
    };
    if signal == 0 {
        // A loop that asks whether a process still lives is waiting.
        return Ok(Verdict::Empty(caller.run()?, Vec::new()));
    }
    // The scheduler itself holds a stopped process back.
    let is_stop = signal == libc::SIGSTOP && target.is_some_and(caller.is_member);
    if !is_stop {
        checked(caller.run()?)?;
    }
    caller.effects.push(Effect::Signalled { target, signal });
    Ok(Verdict::Progress(0))
}

/// `pause` and `rt_sigsuspend`.
pub fn suspend(caller: &Caller) -> Verdict {
    let mask = if caller.call.number == libc::SYS_pause {
        0
    } else {
        caller.call.arguments[0]
    };
    Verdict::Block(Block {
        mask,
        ..Block::new(Blocker::Signal, None, ERESTARTNOHAND)
    })
}

/// `rt_sigtimedwait`
pub fn take(caller: &mut Caller) -> Handled {
    let deadline = caller.deadline_of(caller.call.arguments[2], Precision::Nanoseconds)?;
    let zero = caller.tracee.scratch(&[0; 16])?;
    let result = caller.run_with(2, zero)?;
    Ok(if result != errno(libc::EAGAIN) {
        Verdict::Done(result)
    } else if !caller.has_passed(deadline) {
        Verdict::Block(Block::new(Blocker::Signal, deadline, libc::EINTR))
    } else if caller.call.is_retry {
        Verdict::TimedOut(result)
    } else {
        // valgrind asks like this between blocks of code, which is no sign of waiting.
        Verdict::Done(result)
    })
}

/// `wait4` and `waitid`.
pub fn wait_for_child(caller: &mut Caller) -> Handled {
    const PID_IN_SIGINFO: u64 = 16;
    let (number, mut arguments) = (caller.call.number, caller.call.arguments);
    let (options, usage) = if number == libc::SYS_wait4 {
        (2, 3)
    } else {
        (3, 4)
    };
    let may_block = arguments[options] as i32 & WNOHANG == 0;
    arguments[options] |= WNOHANG as u64;
    // A child's real CPU time would differ from run to run.
    caller.write_words(
        std::mem::take(&mut arguments[usage]),
        &[0; size_of::<libc::rusage>() / 8],
    )?;
    if number == libc::SYS_waitid && arguments[2] == 0 {
        arguments[2] = caller.tracee.scratch(&[0; size_of::<libc::siginfo_t>()])?;
    }
    let result = checked(caller.tracee.call(number, &arguments)?)?;
    let has_child = result > 0
        || number == libc::SYS_waitid && caller.read_int(arguments[2] + PID_IN_SIGINFO)? != 0;
    Ok(match (has_child, may_block) {
        (true, _) => Verdict::Progress(result),
        (false, true) => Verdict::Block(Block::new(Blocker::Child, None, ERESTARTSYS)),
        (false, false) => Verdict::Empty(0, Vec::new()),
    })
}
