//! This process's view of the job's mailbox, and the two things that any interposed function does
//! with it: pass a switch point, and count a look that found nothing.

use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::mailbox::Mailbox;
use crate::os;
use crate::trap::{PATH_BYTES, Trap, trap};

/// How many clock reads in a row count as waiting for time to pass.
pub const IDLE_READS: u32 = 64;

static MAILBOX: AtomicPtr<Mailbox> = AtomicPtr::new(null_mut());
static HAS_TRIED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static READS: Cell<u32> = const { Cell::new(0) };
}

/// Absent outside a job. It is mapped on first use, which may come before any constructor has run.
#[inline]
pub fn mailbox() -> Option<&'static Mailbox> {
    if !HAS_TRIED.load(Relaxed) {
        map();
    }
    // SAFETY: the mapping is never removed, and all of it is atomic.
    unsafe { MAILBOX.load(Relaxed).as_ref() }
}

#[cold]
fn map() {
    HAS_TRIED.store(true, Relaxed);
    let mut path = [0u8; PATH_BYTES];
    let path_address = path.as_mut_ptr().expose_provenance() as u64;
    if trap(Trap::Hello, [path_address, 0, 0, 0]) <= 0 {
        return;
    }
    let (flags, len) = (
        (os::O_RDWR | os::O_CLOEXEC) as u64,
        size_of::<Mailbox>() as u64,
    );
    // SAFETY: the path ends with a zero, and the mapping is a new one.
    let address = unsafe {
        let fd = os::raw_call(os::OPEN, [path_address, flags, 0, 0, 0, 0]) as u64;
        let address = os::raw_call(
            os::MMAP,
            [0, len, os::PROT_READ_WRITE, os::MAP_SHARED, fd, 0],
        );
        os::raw_call(os::CLOSE, [fd, 0, 0, 0, 0, 0]);
        address
    };
    if address > 0 {
        MAILBOX.store(
            std::ptr::with_exposed_provenance_mut(address as usize),
            Relaxed,
        );
        trap(Trap::Mapped, [address as u64, 0, 0, 0]);
    }
}

/// Passes a switch point. `number` is as for [`Trap::Switch`].
#[inline(always)]
pub fn switch_point(number: usize) {
    let Some(mailbox) = mailbox() else { return };
    let is_due: u8;
    // SAFETY: the word is valid, and no other thread runs. The count never enters a register, so
    // that a loop which spins round a lock repeats its state and can be recognised.
    unsafe {
        std::arch::asm!(
            "dec qword ptr [{left}]",
            "setz {is_due}",
            left = in(reg) mailbox.points_left.as_ptr(),
            is_due = lateout(reg_byte) is_due,
            options(nostack),
        );
    }
    if is_due != 0 {
        trap(Trap::Switch, [number as u64, 0, 0, 0]);
    }
}

/// Counts something as `reads` clock reads, and gives up the turn once the thread seems to wait.
/// `lock` is the address of a lock that it failed to take, or 0.
pub fn count_idle(reads: u32, lock: usize) {
    READS.set(READS.get() + reads);
    if READS.get() >= IDLE_READS {
        READS.set(0);
        trap(Trap::Idle, [lock as u64, 0, 0, 0]);
    }
}

/// The thread has called libfabric, so the launcher knows by itself whether it waits.
pub fn reset_idle() {
    READS.set(0);
}
