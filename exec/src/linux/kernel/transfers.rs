//! Reads, writes and `accept`. Each is tried without blocking.

use std::collections::VecDeque;

use libc::{EAGAIN, MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, O_NONBLOCK, POLLIN, POLLOUT};
use libc::{SYS_accept, SYS_accept4, SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg};
use libc::{SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev};

use super::call::{Block, Blocker, Caller, ERESTARTSYS, Handled, Interest, Verdict, errno};
use super::descriptors::Descriptors;
use crate::linux::units::Time;

const IOV_MAX: u64 = 1024;

pub fn is_write(number: i64) -> bool {
    matches!(
        number,
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg
    )
}

/// The index of a socket call's flags.
fn flags_index(number: i64) -> Option<usize> {
    match number {
        SYS_recvmsg | SYS_sendmsg => Some(2),
        SYS_recvfrom | SYS_sendto | SYS_recvmmsg | SYS_sendmmsg => Some(3),
        _ => None,
    }
}

/// The address and length of each of the call's buffers.
pub fn buffers_of(caller: &Caller) -> Handled<VecDeque<(u64, u64)>> {
    let [_, second, third, ..] = caller.call.arguments;
    let (vector, count) = match caller.call.number {
        SYS_read | SYS_write | SYS_recvfrom | SYS_sendto => return Ok([(second, third)].into()),
        SYS_readv | SYS_writev => (second, third),
        SYS_recvmsg | SYS_sendmsg => caller
            .read_words::<4>(second)
            .map(|header| (header[2], header[3]))?,
        _ => return Ok(VecDeque::new()),
    };
    let buffer = |index| caller.read_words::<2>(vector + 16 * index).map(Into::into);
    (0..count.min(IOV_MAX)).map(buffer).collect()
}

fn consume(buffers: &mut VecDeque<(u64, u64)>, mut bytes: u64) {
    while let Some((address, len)) = buffers.front_mut() {
        if *len > bytes {
            (*address, *len) = (*address + bytes, *len - bytes);
            return;
        }
        bytes -= *len;
        buffers.pop_front();
    }
}

/// Makes the call, or the next part of it, once. `file_flags` are given if the file would block.
fn attempt(caller: &mut Caller, file_flags: Option<i32>) -> Handled<i64> {
    let (mut number, mut arguments) = (caller.call.number, caller.call.arguments);
    let (fd, index) = (arguments[0], flags_index(number));
    if let Some(&(address, len)) = caller.call.rest.front() {
        arguments = [
            fd,
            address,
            len,
            index.map_or(0, |index| arguments[index]),
            0,
            0,
        ];
        number = match (is_write(number), index) {
            (true, None) => SYS_write,
            (true, Some(_)) => SYS_sendto,
            (false, _) => SYS_recvfrom,
        };
    }
    if let Some(index) = flags_index(number) {
        arguments[index] |= MSG_DONTWAIT as u64;
    }
    let Some(flags) = file_flags.filter(|_| index.is_none()) else {
        return Ok(caller.tracee.call(number, &arguments)?);
    };
    // No other thread runs, so none sees the flag.
    let set = |flags: i32| [fd, libc::F_SETFL as u64, flags as u64];
    caller
        .tracee
        .call(libc::SYS_fcntl, &set(flags | O_NONBLOCK))?;
    let result = caller.tracee.call(number, &arguments)?;
    caller.tracee.call(libc::SYS_fcntl, &set(flags))?;
    Ok(result)
}

/// A transfer on a pipe, socket or the like. `timeout` is the socket's own, in nanoseconds.
pub fn handle(
    descriptors: &mut Descriptors,
    caller: &mut Caller,
    timeout: Option<u128>,
) -> Handled {
    let (number, fd) = (caller.call.number, caller.fd());
    let call_flags = flags_index(number).map_or(0, |index| caller.call.arguments[index] as i32);
    let file_flags = match call_flags & MSG_DONTWAIT {
        0 => Some(descriptors.flags(caller, fd)?).filter(|flags| flags & O_NONBLOCK == 0),
        _ => None,
    };
    let wants_all = file_flags.is_some()
        && (is_write(number) || call_flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL);
    let result = loop {
        let result = attempt(caller, file_flags)?;
        if result <= 0 || !wants_all {
            break result;
        }
        if caller.call.moved == 0 {
            caller.call.rest = buffers_of(caller)?;
        }
        consume(&mut caller.call.rest, result as u64);
        caller.call.moved += result;
        if caller.call.rest.is_empty() {
            break 0;
        }
    };
    let moved = caller.call.moved;
    let so_far = |otherwise: i64| if moved > 0 { moved } else { otherwise };
    let interests = vec![Interest {
        fd,
        events: if is_write(number) { POLLOUT } else { POLLIN },
    }];
    let deadline: Option<Time> = timeout.and_then(|timeout| caller.deadline_in(timeout));
    Ok(match so_far(result) {
        1.. if result != errno(EAGAIN) => Verdict::Progress(so_far(result)),
        // A loop that reads again and again at the end of a pipe is waiting.
        0 if !is_write(number) => Verdict::Empty(0, Vec::new()),
        _ if result != errno(EAGAIN) => Verdict::Done(result),
        _ if file_flags.is_none() => Verdict::Empty(result, interests),
        so_far if caller.has_passed(deadline) => Verdict::TimedOut(so_far),
        _ => Verdict::Block(Block {
            blocker: match number {
                SYS_accept | SYS_accept4 => Blocker::Accept,
                _ if is_write(number) => Blocker::Write,
                _ => Blocker::Read,
            },
            deadline,
            interests,
            on_signal: so_far(errno(if timeout.is_some() {
                libc::EINTR
            } else {
                ERESTARTSYS
            })),
            mask: 0,
        }),
    })
}

/// A read of the launcher's standard input. Other processes share that file, so its flags stay.
pub fn read_input(descriptors: &mut Descriptors, caller: &mut Caller) -> Handled {
    let fd = caller.fd();
    let entry = caller
        .tracee
        .scratch(&[&fd.to_ne_bytes()[..], &POLLIN.to_ne_bytes()].concat())?;
    let is_empty = caller.tracee.call(libc::SYS_poll, &[entry, 1, 0])? == 0;
    if !is_empty || caller.call.arguments[2] == 0 {
        return Ok(Verdict::Pass);
    }
    let interests = vec![Interest { fd, events: POLLIN }];
    Ok(match descriptors.flags(caller, fd)? & O_NONBLOCK {
        0 => Verdict::Block(Block {
            interests,
            ..Block::new(Blocker::Input, None, ERESTARTSYS)
        }),
        _ => Verdict::Empty(errno(EAGAIN), interests),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_transfer_leaves_the_rest_of_its_buffers() {
        let mut buffers = VecDeque::from([(100, 4), (200, 0), (300, 8), (400, 0)]);
        consume(&mut buffers, 6);
        assert_eq!(buffers, [(302, 6), (400, 0)]);
        consume(&mut buffers, 6);
        assert!(buffers.is_empty());
    }
}
