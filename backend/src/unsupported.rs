//! Stands in for `job` on systems other than Linux, where no provider can be opened.

use muslin_transport::{Hints, Info, Job, Report, Result, Version};

use crate::LibfabricError;
use crate::settings::{Launch, Settings};

#[derive(Clone, Debug)]
pub(crate) enum Opened {}

impl Opened {
    pub fn new(_provider: &str) -> Result<Self, LibfabricError> {
        Err(LibfabricError::Unsupported)
    }

    pub fn version(&self) -> Version {
        match *self {}
    }

    pub fn get_info(&self, _: &Settings, _: &Hints) -> Result<Info> {
        match *self {}
    }

    pub fn name(&self) -> &str {
        match *self {}
    }
}

/// Catches nothing here, so Ctrl-C ends the process at once.
pub struct Interrupts(());

#[allow(missing_docs, reason = "they are those of Linux")]
impl Interrupts {
    pub fn catch() -> Self {
        Self(())
    }

    pub fn is_pending(&self) -> bool {
        false
    }

    pub fn pass_on(self) {}
}

pub(crate) fn is_child() -> bool {
    false
}

pub(crate) fn launcher() -> Option<(usize, usize)> {
    None
}

pub(crate) fn launched_rank() -> Option<usize> {
    None
}

pub(crate) fn run<F: Future<Output = Result>>(
    opened: &Opened,
    _: &Settings,
    _: &Launch,
    _: &impl Fn(Job) -> F,
) -> Report {
    match *opened {}
}
