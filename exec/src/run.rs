//! Running a job once, or twice to verify that it repeats.

use muslin_sim::faults::{Journal, Schedule};
use muslin_sim::search::Subject;
use muslin_transport::{Blame, Finding, Outcome, Report};

use crate::error::Error;
use crate::launch::{Breakpoint, CallNumbers, Launch};
use crate::transcript::Transcript;

impl Launch {
    /// Runs the job.
    pub fn run(&self) -> Result<Report, Error> {
        Ok(self.run_once(None)?.0)
    }

    /// Runs the job twice, the second time without its output. If the runs differ, the outcome is
    /// [`Outcome::Wrong`] and a finding shows where.
    pub fn verify(&self) -> Result<Report, Error> {
        let mut transcript = Transcript::default();
        let mut report = self.run_once(Some(&mut transcript))?.0;
        // Wall time decides where a stopped run ends, so there is nothing to compare.
        if report.outcome == Outcome::Stopped {
            return Ok(report);
        }
        let muted = Self {
            is_muted: true,
            output: None,
            ..self.clone()
        };
        transcript.start_second_run();
        let again = muted.run_once(Some(&mut transcript))?.0;
        if again.outcome == Outcome::Stopped {
            return Ok(again);
        }
        let ending = |report: &Report| {
            format!(
                "{} with digest {}",
                report.outcome,
                report.digest.as_deref().unwrap_or("none")
            )
        };
        let difference = transcript.difference().or_else(|| {
            let (one, other) = (ending(&report), ending(&again));
            let message = format!("The first run ended {one}, and the second {other}.");
            (one != other).then(|| Finding::new("diverged", Blame::Unspecified, message))
        });
        report.observe("verified", if difference.is_some() { "no" } else { "yes" });
        if let Some(mut finding) = difference {
            finding.advice = Some(
                "Look for process ids, uninitialised buffers, or files that change between runs."
                    .into(),
            );
            // Only the second run may have met what the launcher cannot control.
            let is_new =
                |it: &Finding| it.kind == "not-replayable" && !report.findings.contains(it);
            let reasons: Vec<_> = again.findings.into_iter().filter(is_new).collect();
            report.findings.extend(reasons);
            report.findings.push(finding);
            if report.is_ok() {
                report.outcome = Outcome::Wrong;
            }
        }
        Ok(report)
    }

    /// Attaches gdb to a rank at its first call of libfabric, in each run from now on.
    pub fn debug_from_start(&mut self, rank: usize) {
        self.gdb = Some((rank, Breakpoint::Start));
    }

    /// Runs the job once without its output, to learn which call the first finding about a rank
    /// names. From now on gdb is attached just before that call, or else where the rank crashes or
    /// hangs.
    pub fn debug_from_finding(&mut self, rank: usize, schedule: &Schedule) -> Result<(), Error> {
        let trial = Self {
            is_muted: true,
            call_numbers: CallNumbers::Shown,
            ..self.clone()
        };
        let (report, _) = Subject::run(&trial, schedule)?;
        if report.is_ok() && report.findings.iter().all(|it| it.rank != Some(rank)) {
            return Err(Error::Usage(format!(
                "this run has no finding about rank {rank} to stop at"
            )));
        }
        let mut sites = report
            .findings
            .iter()
            .filter(|it| it.rank == Some(rank) && it.kind != "hang");
        let call = sites.find_map(|it| it.site.as_ref()?.rsplit_once('#')?.1.parse().ok());
        (self.gdb, self.call_numbers) = (
            Some((rank, call.map_or(Breakpoint::End, Breakpoint::Call))),
            CallNumbers::Kept,
        );
        Ok(())
    }

    #[cfg_attr(not(launcher), allow(unused_variables))]
    fn run_once(&self, transcript: Option<&mut Transcript>) -> Result<(Report, Journal), Error> {
        self.flaw().map_or(Ok(()), |flaw| Err(Error::Usage(flaw)))?;
        #[cfg(launcher)]
        return crate::linux::run(self, transcript);
        #[cfg(not(launcher))]
        Err(Error::Platform)
    }
}

impl Subject for Launch {
    type Error = Error;

    fn run(&self, schedule: &Schedule) -> Result<(Report, Journal), Error> {
        let (seed, schedule) = (schedule.seed, schedule.clone());
        Self {
            seed,
            schedule,
            ..self.clone()
        }
        .run_once(None)
    }
}
