//! The C library's locks, as switch points. Most locking makes no system call, so the launcher
//! could not otherwise hold a thread up there.

use std::ffi::{c_int, c_void};

use crate::os;
use crate::preload::next;
use crate::session::{IDLE_READS, count_idle, mailbox, switch_point};
use crate::trap::{Trap, trap};

/// Eight failures to take a lock count as waiting for it.
const READS_PER_FAILURE: u32 = IDLE_READS / 8;

type Pointer = *mut c_void;

macro_rules! interpose {
    ($($when:ident $name:ident $(@ $version:literal)? ($($arg:ident),*) $(=> $how:ident)?;)*) => {
        /// Each switch point in this file, in words.
        pub const POINTS: &[&str] = &[$(concat!(stringify!($when), " ", stringify!($name))),*];

        #[allow(non_camel_case_types)]
        enum Point { $($name),* }

        $(
            #[cfg_attr(loadable, unsafe(no_mangle))]
            unsafe extern "C-unwind" fn $name($($arg: Pointer),*) -> c_int {
                let call = || next!(
                    concat!(stringify!($name), "\0"), $(version $version,)? ($($arg: Pointer),*) -> c_int
                );
                let _first = [$($arg),*][0];
                $(let call = || $how(_first, call);)?
                $when(Point::$name as usize, call)
            }
        )*
    };
}

#[inline(always)]
fn before(point: usize, call: impl FnOnce() -> c_int) -> c_int {
    switch_point(point);
    call()
}

#[inline(always)]
fn after(point: usize, call: impl FnOnce() -> c_int) -> c_int {
    let result = call();
    switch_point(point);
    result
}

#[inline(always)]
fn counting_failures(lock: Pointer, try_lock: impl FnOnce() -> c_int) -> c_int {
    let result = try_lock();
    if result != 0 {
        count_idle(READS_PER_FAILURE, lock.addr());
    }
    result
}

/// The holder of a spin lock cannot run while this thread does, so spinning is pointless.
#[inline(always)]
fn without_spinning(lock: Pointer, spin: impl FnOnce() -> c_int) -> c_int {
    if mailbox().is_none() {
        return spin();
    }
    while next!(c"pthread_spin_trylock", (lock: Pointer) -> c_int) != 0 {
        trap(Trap::Spin, [lock.addr() as u64, 0, 0, 0]);
    }
    0
}

// Without a version, older C libraries give the condition variables of before 2003.
interpose! {
    before pthread_mutex_lock(lock);
    before pthread_mutex_trylock(lock) => counting_failures;
    after pthread_mutex_unlock(lock);
    before pthread_spin_lock(lock) => without_spinning;
    before pthread_spin_trylock(lock) => counting_failures;
    after pthread_spin_unlock(lock);
    before pthread_rwlock_rdlock(lock);
    before pthread_rwlock_wrlock(lock);
    after pthread_rwlock_unlock(lock);
    before pthread_cond_wait @ c"GLIBC_2.3.2" (condition, lock);
    before pthread_cond_timedwait @ c"GLIBC_2.3.2" (condition, lock, deadline);
    before pthread_cond_signal @ c"GLIBC_2.3.2" (condition);
    before pthread_cond_broadcast @ c"GLIBC_2.3.2" (condition);
    before sem_wait(semaphore);
    after sem_post(semaphore);
}
