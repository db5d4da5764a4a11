//! Pinning, and facts about the machine that a rank runs on.

use std::fs;
use std::path::Path;
use std::time::Duration;

use muslin_transport::{Error, Job, Result};

use super::sysfs::Sysfs;
use crate::record::Machine;

/// Whether this process runs under `muslin exec`, whose clocks show simulated time.
pub(crate) fn has_virtual_clock() -> bool {
    std::env::var_os("MUSLIN_EXEC").is_some()
}

pub(super) fn pin(core: usize) -> Result {
    /// The size of Linux's `cpu_set_t`.
    const MAX_CORES: usize = 1024;
    if core < MAX_CORES && core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        return Ok(());
    }
    let reason = "it does not exist, or this process may not use it";
    Err(Error::Job(format!("cannot pin to core {core}: {reason}")))
}

/// The host's name, and what tells apart network namespaces that share one.
pub(super) fn host() -> (String, String) {
    let own = || gethostname::gethostname().to_string_lossy().into_owned();
    let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
    (
        std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| own()),
        namespace.display().to_string(),
    )
}

/// All but the host's name.
pub(super) fn describe(job: &Job, domain: &str) -> Machine {
    let is_setting = |name: &str| name.starts_with("FI_") || name.starts_with("OFI_");
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    // Under `exec`, the domain is none of this machine's.
    let hardware = match has_virtual_clock() {
        true => Machine::default(),
        false => Sysfs(Path::new("/sys")).describe(domain, current_core()),
    };
    Machine {
        cpu: proc_field("/proc/cpuinfo", "model name"),
        os: Some(format!("{os} {arch} {kernel}").trim().to_owned()),
        timer_ns: Some(timer_cost_ns(job)),
        env: variables.filter(|(name, _)| is_setting(name)).collect(),
        ..hardware
    }
}

fn current_core() -> Option<usize> {
    /// The place of `processor` among the fields after the name, in proc_pid_stat(5).
    const PROCESSOR: usize = 36;
    let text = fs::read_to_string("/proc/thread-self/stat").ok()?;
    let mut fields = text.rsplit_once(')')?.1.split_whitespace();
    fields.nth(PROCESSOR)?.parse().ok()
}

/// The processor time of all this process's threads, which include the provider's.
pub(super) fn cpu_time() -> Duration {
    cpu_time::ProcessTime::try_now().map_or(Duration::ZERO, |it| it.as_duration())
}

/// The best of several batches, since an interrupt can only add to one.
fn timer_cost_ns(job: &Job) -> u64 {
    const READINGS: u32 = 100;
    let batch = |_| {
        let start = job.now();
        let end = (0..READINGS).fold(start, |_, _| job.now());
        (end - start) / READINGS
    };
    (0..10).map(batch).min().unwrap_or_default().as_nanos() as u64
}

/// This thread's count of involuntary context switches, or 0 outside Linux.
pub(super) fn preemptions() -> u64 {
    let count = proc_field("/proc/thread-self/status", "nonvoluntary_ctxt_switches");
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}
