//! One run of a job, from its set-up to its report.

use muslin_sim::faults::Journal;
use muslin_transport::Report;

use super::{report, scheduler};
use crate::transcript::Transcript;
use crate::{Error, Launch};

pub fn run<'a>(
    launch: &'a Launch,
    transcript: Option<&'a mut Transcript>,
) -> Result<(Report, Journal), Error> {
    let mut job = scheduler::Job::new(launch, transcript)?;
    let end = scheduler::run(&mut job);
    report::conclude(job, end)
}
