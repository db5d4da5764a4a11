//! The seccomp filter: which system calls stop for the launcher.

use libc::*;
use muslin_provider::trap::YIELD_MARKER;

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

#[rustfmt::skip]
const TRACED: &[c_long] = &[
    SYS_futex, SYS_sched_yield, SYS_nanosleep, SYS_clock_nanosleep, SYS_exit,
    SYS_read, SYS_readv, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_accept, SYS_accept4,
    SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
    SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6,
    SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_close, SYS_close_range, SYS_dup2, SYS_dup3,
    SYS_socket, SYS_bind, SYS_listen, SYS_connect, SYS_getsockname, SYS_getpeername,
    SYS_setsockopt, SYS_getsockopt,
    SYS_wait4, SYS_waitid, SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    SYS_pidfd_send_signal,
    SYS_alarm, SYS_setitimer, SYS_getitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    SYS_clock_gettime, SYS_gettimeofday, SYS_time, SYS_times, SYS_getrusage, SYS_getrandom,
    SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_getcpu,
    SYS_uname, SYS_shmat, SYS_process_vm_readv, SYS_process_vm_writev,
];

/// These would wait, or tell the real core, out of the launcher's sight. Programs do without them on
/// older kernels. The last three numbers are `futex_wake`, `futex_wait` and `futex_requeue`.
const ABSENT: &[c_long] = &[
    SYS_io_uring_setup,
    SYS_userfaultfd,
    SYS_rseq,
    SYS_futex_waitv,
    454,
    455,
    456,
];

/// That an argument's low half, under a mask, has a value.
#[derive(Clone, Copy)]
struct Test {
    argument: u32,
    mask: u32,
    value: u32,
}

fn is(argument: u32, value: impl Into<i64>) -> Test {
    Test {
        argument,
        mask: !0,
        value: value.into() as u32,
    }
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn skip_unless(value: u32, instructions: usize) -> sock_filter {
    sock_filter {
        jf: instructions as u8,
        ..statement(BPF_JMP | BPF_JEQ | BPF_K, value)
    }
}

/// Returns `action` for one system call if all tests hold. Otherwise the next rule is tried.
fn rule(number: c_long, tests: &[Test], action: u32) -> Vec<sock_filter> {
    let mut code = vec![
        load(NUMBER),
        skip_unless(number as u32, 3 * tests.len() + 1),
    ];
    for (index, test) in tests.iter().enumerate() {
        code.extend([
            load(ARGUMENTS + 8 * test.argument),
            statement(BPF_ALU | BPF_AND | BPF_K, test.mask),
            skip_unless(test.value, 3 * (tests.len() - index - 1) + 1),
        ]);
    }
    code.push(statement(BPF_RET, action));
    code
}

/// `reserved` is a descriptor of the launcher's that the job must keep open.
pub fn program(reserved: c_int, sees_unmaps: bool) -> Vec<sock_filter> {
    let (allow, trace, succeed) = (SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE, SECCOMP_RET_ERRNO);
    let asks_about_interfaces = Test {
        argument: 1,
        mask: !0xff,
        value: 0x8900,
    };
    let is_writable = Test {
        mask: PROT_WRITE as u32,
        ..is(2, PROT_WRITE)
    };
    let is_shared_file = Test {
        mask: (MAP_SHARED | MAP_ANONYMOUS) as u32,
        ..is(3, MAP_SHARED)
    };
    let mut code = vec![
        load(ARCHITECTURE),
        sock_filter {
            jt: 1,
            ..skip_unless(AUDIT_ARCH_X86_64, 0)
        },
        statement(BPF_RET, allow),
    ];
    let special = [
        rule(SYS_sched_yield, &[is(0, YIELD_MARKER as u32)], allow),
        rule(SYS_close, &[is(0, reserved)], succeed),
        rule(SYS_fcntl, &[is(0, reserved), is(1, F_SETFD)], succeed),
        rule(
            SYS_ioctl,
            &[is(0, reserved), is(1, FIOCLEX as u32)],
            succeed,
        ),
        rule(SYS_mmap, &[is_writable, is_shared_file], trace),
        rule(SYS_fcntl, &[is(1, F_SETFL)], trace),
        rule(SYS_ioctl, &[is(1, FIONBIO as u32)], trace),
        rule(SYS_ioctl, &[asks_about_interfaces], trace),
    ];
    code.extend(special.into_iter().flatten());
    let is_fixed = Test {
        mask: MAP_FIXED as u32,
        ..is(3, MAP_FIXED)
    };
    let is_anonymous = Test {
        mask: MAP_ANONYMOUS as u32,
        ..is(3, MAP_ANONYMOUS)
    };
    let unmaps = [
        rule(SYS_munmap, &[], trace),
        rule(SYS_madvise, &[is(2, MADV_DONTNEED)], trace),
        rule(SYS_mmap, &[is_fixed, is_anonymous], trace),
    ];
    code.extend(unmaps.into_iter().flatten().filter(|_| sees_unmaps));
    code.extend(TRACED.iter().flat_map(|number| rule(*number, &[], trace)));
    let absent = SECCOMP_RET_ERRNO | ENOSYS as u32;
    code.extend(ABSENT.iter().flat_map(|number| rule(*number, &[], absent)));
    code.push(statement(BPF_RET, allow));
    code
}
