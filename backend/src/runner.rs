//! The way to run a program on a real provider.

use std::ffi::OsString;
use std::time::Duration;

use muslin_models::catalogue;
use muslin_models::rules::Rule;
use muslin_transport::{Hints, Info, Job, Report, Result, Version};

use crate::settings::{Guards, Launch, Rendezvous, Settings};
use crate::{LibfabricError, job, overlay};

/// A real provider, and how to run a job on it.
///
/// ```no_run
/// # use muslin_backend::Libfabric;
/// # use muslin_transport::Caps;
/// let report = Libfabric::new("tcp-rxm")?.ranks(2).run(|job| async move {
///     let endpoint = job.open(Caps::TAGGED).await?;
///     job.observe("inject_size", endpoint.info().inject_size);
///     endpoint.barrier().await
/// });
/// assert!(report.is_ok(), "{report}");
/// # Ok::<(), muslin_backend::LibfabricError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` is called"]
pub struct Libfabric {
    pub(crate) opened: job::Opened,
    pub(crate) settings: Settings,
    pub(crate) launch: Launch,
}

impl Libfabric {
    /// Loads libfabric and finds the provider of exactly this name. `tcp-rxm` is `tcp;ofi_rxm`.
    ///
    /// A provider with no RDM endpoint of its own gets rxm (or else rxd) on top when the program
    /// asks for one, and the report's target then says so.
    pub fn new(provider: &str) -> Result<Self, LibfabricError> {
        Ok(Self {
            opened: job::Opened::new(provider)?,
            settings: Settings {
                ranks: 2,
                seed: 0,
                fabric: None,
                domain: None,
                bind: None,
                hang_after: None,
                guards: Guards::On,
                trusts_remote_addresses: false,
                rules: Vec::new(),
            },
            launch: Launch::default(),
        })
    }

    /// The version of the library that was loaded.
    pub fn version(&self) -> Version {
        self.opened.version()
    }

    /// The provider as a target, such as `ofi:tcp;ofi_rxm`.
    #[doc(hidden)]
    pub fn target(&self) -> String {
        format!("ofi:{}", self.opened.name())
    }

    /// How many ranks the job has, from 1 to 1024. The default is 2.
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.settings.ranks = ranks;
        self
    }

    /// What [`Job::seed`] returns. It does not affect a real provider.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = seed;
        self
    }

    /// The fabric to use, as `fi_info` names it: `efa-direct`, `10.0.0.0/24`.
    pub fn fabric(mut self, name: impl Into<String>) -> Self {
        self.settings.fabric = Some(name.into());
        self
    }

    /// The domain to use, as `fi_info` names it: `eth0`, `mlx5_0`.
    pub fn domain(mut self, name: impl Into<String>) -> Self {
        self.settings.domain = Some(name.into());
        self
    }

    /// The local address to use. Without it or a domain, IP providers use loopback on one host.
    pub fn bind(mut self, address: impl Into<String>) -> Self {
        self.settings.bind = Some(address.into());
        self
    }

    /// How long the job may go without progress before it counts as hung. The default is 5 seconds.
    /// It also limits the wait for other hosts, which is otherwise a minute.
    pub fn hang_after(mut self, limit: Duration) -> Self {
        self.settings.hang_after = Some(limit);
        self
    }

    /// Applies a rule from the catalogue on top of the provider. The rule must act on a post or an
    /// entry, and use no condition that only the provider can see.
    pub fn with(self, rule: &str) -> Result<Self, LibfabricError> {
        let rule = catalogue::rule(rule).map_err(|error| LibfabricError::Rule {
            message: error.to_string(),
        })?;
        self.with_rule(rule.clone())
    }

    #[doc(hidden)]
    pub fn with_rule(mut self, rule: Rule) -> Result<Self, LibfabricError> {
        overlay::check(&rule).map_err(|why| LibfabricError::Rule {
            message: format!(
                "rule `{}` cannot be laid over a real provider: {why}. Use a `sim:` target",
                rule.name
            ),
        })?;
        self.settings
            .rules
            .retain(|earlier| earlier.name != rule.name);
        self.settings.rules.push(rule);
        Ok(self)
    }

    /// A plain `fi_getinfo`, with the API that the hints name and no explanation of a refusal.
    #[doc(hidden)]
    pub fn get_info(&self, hints: &Hints) -> Result<Info> {
        self.opened.get_info(&self.settings, hints)
    }

    /// Makes each rank a process, so that a provider's crash or spin is an outcome like any other.
    ///
    /// Each is this executable, started with `args`. It runs its rank in the first [`run`] that it
    /// reaches, with the settings of its parent, and exits there. So `args` must lead to this run
    /// and no other: in a test, `["--exact", "the_tests_name"]`.
    ///
    /// [`run`]: Self::run
    pub fn processes(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.launch.child_args = Some(args.into_iter().map(Into::into).collect());
        self
    }

    /// Whether this process was started by [`Self::processes`].
    #[doc(hidden)]
    pub fn is_child() -> bool {
        job::is_child()
    }

    /// Passes misuse on to the provider: unknown addresses, oversize injects, closing what is in
    /// use. Ids and local spans are still checked.
    ///
    /// # Safety
    /// The program must do nothing that libfabric's manual forbids, unless this provider is known
    /// to survive it.
    pub unsafe fn unguarded(mut self) -> Self {
        self.settings.guards = Guards::Off;
        self
    }

    /// Lets RMA name any address, as it must to reach a peer's own [`Memory`](muslin_transport::Memory)
    /// on shm or efa. Both sides need this. The other guards stay on.
    ///
    /// # Safety
    /// Within a host, those providers copy to any address, whatever the key. So every remote span that
    /// this program posts must lie in a region that its peer has registered and not yet freed.
    pub unsafe fn trust_remote_addresses(mut self) -> Self {
        self.settings.trusts_remote_addresses = true;
        self
    }

    /// Makes Ctrl-C and `SIGTERM` end the run rather than the process. The report then has all that
    /// was observed, the outcome `error` and a finding of kind `interrupted`.
    pub fn stop_on_interrupt(mut self) -> Self {
        self.launch.stops_on_interrupt = true;
        self
    }

    /// Runs rank 0 only, and waits at `address`, a host and port, for the others to
    /// [`connect`](Self::connect). The sides must agree on Muslin's version, the provider, the
    /// number of ranks, the seed and the rules. Every side gets the whole report.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.launch.rendezvous = Some(Rendezvous::Listen(address.into()));
        self
    }

    /// Runs one rank of the job that [`listen`](Self::listen)s at `address`. Ranks are numbered in
    /// the order in which they come.
    pub fn connect(mut self, address: impl Into<String>) -> Self {
        self.launch.rendezvous = Some(Rendezvous::Connect(address.into()));
        self
    }

    /// Runs the rank that `mpirun` or `srun` gave this process, in a job of the launcher's size.
    /// Under a launcher that does not tell the size, such as `aprun`, [`ranks`](Self::ranks) gives
    /// it. The ranks meet through a file in a folder that they share: `MUSLIN_RENDEZVOUS`, or else
    /// the current one.
    pub fn launched(mut self) -> Self {
        self.launch.rendezvous = Some(Rendezvous::Launched);
        self
    }

    /// This process's rank and the job's size, if `mpirun` or `srun` started it.
    #[doc(hidden)]
    pub fn launcher() -> Option<(usize, usize)> {
        job::launcher()
    }

    /// This process's rank, if a launcher started it. That includes those that do not tell the
    /// job's size, such as `aprun`.
    pub fn launched_rank() -> Option<usize> {
        job::launched_rank()
    }

    /// Whether this process runs rank 0 or the whole job, and so is the one to write results.
    pub fn is_first_rank(&self) -> bool {
        match self.launch.rendezvous {
            Some(Rendezvous::Connect(_)) => false,
            Some(Rendezvous::Launched) => Self::launched_rank().is_none_or(|rank| rank == 0),
            Some(Rendezvous::Listen(_)) | None => true,
        }
    }

    /// Runs `program` on every rank. A job that cannot start has the outcome `error` and a finding
    /// of kind `launch`.
    ///
    /// A thread that is stuck in a libfabric call cannot be stopped. Unless ranks are
    /// [`processes`](Self::processes), such a call prints the report and ends the process with
    /// status 101.
    pub fn run<F: Future<Output = Result>>(&self, program: impl Fn(Job) -> F + Sync) -> Report {
        job::run(&self.opened, &self.settings, &self.launch, &program)
    }

    /// A job of one rank on this thread, whose futures run under any executor, such as tokio's
    /// `LocalSet`. No other process can end it, and waiting is never a hang: an idle future sleeps on
    /// the provider's wait descriptor. Open endpoints with [`Job::endpoint`].
    ///
    /// There is no report, so [`Job::observe`] does nothing, and the settings of ranks do not apply.
    pub fn attach(&self) -> Result<Job> {
        #[cfg(target_os = "linux")]
        return crate::attached::attach(&self.opened, &self.settings);
        #[cfg(not(target_os = "linux"))]
        match self.opened {}
    }

    /// Feeds a script to the handshake, to a rank and to a hub. Returns which of them parsed any of it.
    #[cfg(all(any(test, fuzzing), target_os = "linux"))]
    #[doc(hidden)]
    pub fn fuzz_links(&self, script: &str) -> [bool; 3] {
        job::fuzz_links(&self.opened, &self.settings, script)
    }
}
