//! The finding for a job that a limit or a signal ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use humantime::format_duration;
use muslin_text::counted;
use muslin_transport::{Blame, Finding};

use super::caller::Caller;
use super::job::{End, Job};
use super::os::Pid;
use super::report::{MOST_LISTED, describe_activity, title_of};
use super::task::Task;
use super::threads::name_of;

const RAISE_IDLE_LIMIT: &str = "If the program is meant to take so long, raise --idle-limit.";

/// Such as `signal 2 (SIGINT)`.
fn signal_name(signal: i32) -> String {
    ExitStatus::from_raw(signal)
        .to_string()
        .replace("signal: ", "signal ")
}

impl Job<'_> {
    /// Says which limit or signal ended the job, if one did.
    pub fn explain_limit(&self, end: &End) -> Option<Finding> {
        let limit = format_duration(self.launch.idle_limit);
        let (kind, message) = match *end {
            End::TimedOut => (
                "timeout",
                "The job was still going when its --timeout ran out.".into(),
            ),
            End::Interrupted(signal) => (
                "interrupted",
                format!(
                    "The job was still going when {} ended it.",
                    signal_name(signal)
                ),
            ),
            End::Idle => {
                let reader = self.programs.stdin.reader(&self.threads);
                let activity = match reader {
                    Some(process) => format!("`{}` waits for standard input.", name_of(process)),
                    None => self.describe_threads().join(" "),
                };
                (
                    "idle-limit",
                    format!("No data has moved for {limit}. {activity}"),
                )
            }
            End::Overslept(thread) => return self.explain_sleeper(thread),
            End::Retried(thread) => return self.explain_retries(thread),
            _ => return None,
        };
        let mut finding = Finding::new(kind, Blame::Unspecified, message);
        finding.advice = matches!(end, End::Idle).then(|| RAISE_IDLE_LIMIT.into());
        Some(finding)
    }

    fn explain_sleeper(&self, thread: Pid) -> Option<Finding> {
        let caller = self.callers.iter().find(|caller| caller.thread == thread)?;
        let (client, sleeps) = (&self.clients[caller.client], self.sleepers.of(thread));
        let message = format!(
            "{} has slept {}, for {} of virtual time in all, and no data has moved meanwhile.",
            title_of(client),
            counted(sleeps.count, "time", "times"),
            format_duration(Duration::from_secs(sleeps.total.as_secs())),
        );
        let mut finding = Finding::new("idle-limit", Blame::Unspecified, message);
        (finding.rank, finding.site) = (client.rank, self.last_call_of(caller));
        finding.advice = Some(RAISE_IDLE_LIMIT.into());
        Some(finding)
    }

    fn explain_retries(&self, thread: Pid) -> Option<Finding> {
        let caller = self.callers.iter().find(|caller| caller.thread == thread)?;
        let (client, rounds) = (&self.clients[caller.client], self.retries.of(thread));
        let message = format!(
            "{} keeps posting and sleeping. In its last {} rounds, with {} of sleep, no message was received, no memory changed and no fetch gave a new value.",
            title_of(client),
            rounds.count,
            format_duration(Duration::from_secs(rounds.slept.as_secs())),
        );
        let mut finding = Finding::new("livelock", Blame::Unspecified, message);
        (finding.rank, finding.site) = (client.rank, self.last_call_of(caller));
        finding.advice = Some("If the job is only slow, raise --hang-after.".into());
        Some(finding)
    }

    /// The place of a thread's last call of libfabric, long sleep or loop of short sleeps.
    pub fn last_call_of(&self, caller: &Caller) -> Option<String> {
        let rank = self.clients[caller.client].rank?;
        self.service.name_call(rank, caller.return_addresses())
    }

    /// What the main thread of each process does.
    pub fn describe_threads(&self) -> Vec<String> {
        let mains = self.threads.tasks.values().filter(|task| task.is_main);
        let sentence =
            |task: &Task| format!("`{}` {}.", name_of(task.process), describe_activity(task));
        mains.take(MOST_LISTED).map(sentence).collect()
    }
}
