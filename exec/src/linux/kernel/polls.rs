//! `poll`, `select`, `epoll_wait` and their forms with a signal mask. Each is tried with no timeout.

use libc::{
    POLLIN, POLLOUT, POLLPRI, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait, SYS_poll,
    SYS_ppoll, SYS_pselect6, SYS_select,
};

use super::call::{
    Block, Blocker, Caller, ERESTARTNOHAND, Failure, Handled, Interest, Precision, Verdict,
};
use crate::linux::units::Time;

/// More descriptors than a process can have.
const TOO_MANY: u64 = 1 << 20;

/// Where a call has its timeout.
enum Timeout {
    Milliseconds(usize),
    At(usize, Precision),
}

fn timeout_of(number: i64) -> Timeout {
    match number {
        SYS_poll => Timeout::Milliseconds(2),
        SYS_epoll_wait | SYS_epoll_pwait => Timeout::Milliseconds(3),
        SYS_ppoll => Timeout::At(2, Precision::Nanoseconds),
        SYS_epoll_pwait2 => Timeout::At(3, Precision::Nanoseconds),
        SYS_select => Timeout::At(4, Precision::Microseconds),
        _ => Timeout::At(4, Precision::Nanoseconds),
    }
}

fn mask_of(caller: &Caller) -> Handled<u64> {
    let arguments = caller.call.arguments;
    Ok(match caller.call.number {
        SYS_ppoll => arguments[3],
        SYS_epoll_pwait | SYS_epoll_pwait2 => arguments[4],
        SYS_pselect6 if arguments[5] != 0 => caller.read_words::<1>(arguments[5])?[0],
        _ => 0,
    })
}

/// The sets of a `select`, each with its address and the event that it stands for.
fn sets_of(caller: &Caller) -> Handled<Vec<(u64, i16, Vec<u8>)>> {
    let [count, readable, writable, urgent, ..] = caller.call.arguments;
    let count = u64::from(count as u32).min(TOO_MANY);
    let sets = [(readable, POLLIN), (writable, POLLOUT), (urgent, POLLPRI)];
    let given = sets.into_iter().filter(|(address, _)| *address != 0);
    given
        .map(|(address, events)| {
            Ok((
                address,
                events,
                caller.read(address, count.div_ceil(8) as usize)?,
            ))
        })
        .collect()
}

fn interests_of(caller: &Caller, sets: &[(u64, i16, Vec<u8>)]) -> Handled<Vec<Interest>> {
    let [first, second, ..] = caller.call.arguments;
    Ok(match caller.call.number {
        SYS_poll | SYS_ppoll => {
            let bytes = caller.read(
                first,
                u64::from(second as u32).min(TOO_MANY) as usize * size_of::<libc::pollfd>(),
            )?;
            let interest = |&[a, b, c, d, e, f, _, _]: &[u8; 8]| Interest {
                fd: i32::from_ne_bytes([a, b, c, d]),
                events: i16::from_ne_bytes([e, f]),
            };
            bytes
                .as_chunks()
                .0
                .iter()
                .map(interest)
                .filter(|it| it.fd >= 0)
                .collect()
        }
        SYS_select | SYS_pselect6 => {
            let members = sets.iter().flat_map(|(_, events, bits)| {
                let fds = (0..(8 * bits.len()).min(first as u32 as usize))
                    .filter(|fd| bits[fd / 8] >> (fd % 8) & 1 != 0);
                fds.map(|fd| Interest {
                    fd: fd as i32,
                    events: *events,
                })
            });
            members.collect()
        }
        _ => vec![Interest {
            fd: caller.fd(),
            events: POLLIN,
        }],
    })
}

pub fn handle(caller: &mut Caller) -> Handled {
    let (number, arguments) = (caller.call.number, caller.call.arguments);
    let is_select = matches!(number, SYS_select | SYS_pselect6);
    let sets = if is_select {
        sets_of(caller)?
    } else {
        Vec::new()
    };
    let (deadline, result) = match timeout_of(number) {
        Timeout::Milliseconds(index) => {
            let milliseconds = u128::try_from(arguments[index] as i32).ok();
            (
                milliseconds.and_then(|it| caller.deadline_in(it * 1_000_000)),
                caller.run_with(index, 0)?,
            )
        }
        Timeout::At(index, precision) => {
            let deadline = remembered_deadline(caller, arguments[index], precision)?;
            let zero = caller.tracee.scratch(&[0; 16])?;
            (deadline, caller.run_with(index, zero)?)
        }
    };
    if result < 0 {
        return Err(Failure::Errno(-result as i32));
    } else if result > 0 {
        return Ok(Verdict::Done(result));
    }
    let interests = interests_of(caller, &sets)?;
    if caller.has_passed(deadline) {
        return Ok(if caller.call.is_retry {
            Verdict::TimedOut(0)
        } else {
            Verdict::Empty(0, interests)
        });
    }
    // The try has emptied the sets.
    sets.iter()
        .try_for_each(|(address, _, bits)| caller.write(*address, bits))?;
    let is_epoll = !is_select && !matches!(number, SYS_poll | SYS_ppoll);
    let blocker = if interests.is_empty() {
        Blocker::Sleep
    } else {
        Blocker::Descriptors
    };
    let block = Block::new(
        blocker,
        deadline,
        if is_epoll {
            libc::EINTR
        } else {
            ERESTARTNOHAND
        },
    );
    Ok(Verdict::Block(Block {
        interests,
        mask: mask_of(caller)?,
        ..block
    }))
}

/// As Linux does, leaves in the caller's timeout the time that is left of it.
fn remembered_deadline(
    caller: &mut Caller,
    address: u64,
    precision: Precision,
) -> Handled<Option<Time>> {
    if !caller.call.is_retry {
        caller.call.deadline = caller.deadline_of(address, precision)?;
    }
    let deadline = caller.call.deadline;
    if let Some(deadline) =
        deadline.filter(|_| caller.call.is_retry && caller.call.number != SYS_epoll_pwait2)
    {
        // The kernel too ignores a timeout that it cannot write.
        let _ = caller.write_time(address, deadline.saturating_sub(caller.now), precision);
    }
    Ok(deadline)
}
