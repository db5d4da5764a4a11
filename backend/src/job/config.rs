//! What a job and each of its ranks run with.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use muslin_transport::{Blame, Finding, Hints, Info, Job, Outcome, Report, Result, Version};

use crate::LibfabricError;
use crate::fabric::{Activity, Device, Fabric, Library, Provider};
use crate::settings::{Guards, Launch, Settings};

/// A provider, with the settings of one run on it.
#[derive(Clone)]
pub(super) struct Config {
    pub opened: Opened,
    pub settings: Settings,
    pub launch: Launch,
}

impl Config {
    pub fn target(&self) -> String {
        format!("ofi:{}", self.opened.name())
    }
}

/// The library and one of its providers.
#[derive(Clone)]
pub(crate) struct Opened {
    pub library: &'static Library,
    pub provider: Provider,
}

impl Opened {
    pub fn new(provider: &str) -> Result<Self, LibfabricError> {
        let library = Library::get()?;
        let provider = Provider::find(library, provider)?;
        Ok(Self { library, provider })
    }

    pub fn version(&self) -> Version {
        self.library.version
    }

    pub fn get_info(&self, settings: &Settings, hints: &Hints) -> Result<Info> {
        self.device(settings, Ipv4Addr::LOCALHOST.into())
            .offer(hints)
    }

    /// One rank's objects, with none open yet.
    pub fn fabric(
        &self,
        settings: &Settings,
        ip: IpAddr,
        activity: Arc<Activity>,
    ) -> Result<Fabric> {
        let mut fabric = Fabric::new(
            self.device(settings, ip),
            settings.guards == Guards::On,
            activity,
        )?;
        fabric.trusts_remote_addresses = settings.trusts_remote_addresses;
        Ok(fabric)
    }

    pub fn device(&self, settings: &Settings, preferred_ip: IpAddr) -> Device {
        Device {
            library: self.library,
            provider: self.provider.clone(),
            fabric: settings.fabric.clone(),
            domain: settings.domain.clone(),
            bind: settings.bind.clone(),
            preferred_ip,
        }
    }

    pub fn name(&self) -> &str {
        &self.provider.name
    }
}

impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} of libfabric {}", self.name(), self.version())
    }
}

pub(super) type Running<'a> = std::pin::Pin<Box<dyn Future<Output = Result> + 'a>>;

pub(super) type Program<'a> = &'a (dyn Fn(Job) -> Running<'a> + Sync);

/// A rank that runs in this process.
pub(super) struct LocalRank<'a> {
    pub config: &'a Config,
    pub rank: usize,
    /// Where the rank is, as the hub sees it.
    pub place: Place,
    /// The address by which the other ranks reach this one.
    pub ip: IpAddr,
}

impl<'a> LocalRank<'a> {
    pub fn local(config: &'a Config, rank: usize, place: Place) -> Self {
        Self {
            config,
            rank,
            place,
            ip: Ipv4Addr::LOCALHOST.into(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }
}

pub(super) fn failure(config: &Config, finding: Finding) -> Report {
    let mut report = Report::new(config.target(), config.settings.seed, Outcome::Error);
    report.findings.push(finding);
    report
}

pub(super) fn finding_of(
    rank: usize,
    kind: &str,
    blame: Blame,
    what: impl std::fmt::Display,
) -> Finding {
    let mut finding = Finding::new(kind, blame, format!("rank {rank} {what}"));
    finding.rank = Some(rank);
    finding
}

/// Where a rank runs, as the hub sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Thread,
    Process,
    Host,
}
