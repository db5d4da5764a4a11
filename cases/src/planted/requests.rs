//! Requests that must each be applied once, over a network that loses and delays messages.

use std::time::Duration;

use muslin_transport::*;

use super::support::{planted, within};
use crate::Case;

const CLIENT: usize = 0;
const SERVER: usize = 1;
const REQUESTS: u64 = 8;
const TIMEOUT: Duration = Duration::from_millis(10);
const MOST_RESENDS: u32 = 1000;
/// The server ends after so long without a request.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    AppliesAgain,
    TakesAnyReply,
    ForgetsTimer,
}

pub(super) fn cases() -> Vec<Case> {
    let with = |flaw| async move |job, fixed: bool| run(job, (!fixed).then_some(flaw)).await;
    vec![
        planted(
            "request-applied-twice",
            "A server applies a request again when its reply was lost",
            (2, &["lost-message"]),
            with(Flaw::AppliesAgain),
        ),
        planted(
            "stale-reply",
            "A client takes a second reply to one request for the reply to the next, which was lost",
            (2, &["lost-message", "late-message"]),
            with(Flaw::TakesAnyReply),
        ),
        planted(
            "timer-not-rearmed",
            "A client sets no timer for a request that it has sent again",
            (2, &["lost-message"]),
            with(Flaw::ForgetsTimer),
        ),
    ]
}

async fn run(job: Job, flaw: Option<Flaw>) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    if job.rank() == CLIENT {
        ask(&job, &endpoint, flaw).await?;
        return endpoint.barrier().await;
    }
    let applied = serve(&job, &endpoint, flaw).await?;
    endpoint.barrier().await?;
    ensure!(
        applied == REQUESTS,
        "{applied} of {REQUESTS} requests were applied"
    );
    Ok(())
}

async fn tell(endpoint: &Endpoint, rank: usize, number: u64) -> Result {
    endpoint
        .submit(Op::inject(&number.to_ne_bytes(), Addr::rank(rank)))
        .await
}

async fn ask(job: &Job, endpoint: &Endpoint, flaw: Option<Flaw>) -> Result {
    let inbox = endpoint.buffer(8)?;
    let (mut reply, mut resends) = (endpoint.recv(&inbox), 0);
    for number in 1..=REQUESTS {
        tell(endpoint, SERVER, number).await?;
        loop {
            match within(job, TIMEOUT, &mut reply).await {
                Some(entry) => entry?,
                None => {
                    resends += 1;
                    ensure!(resends < MOST_RESENDS, "the server does not answer");
                    tell(endpoint, SERVER, number).await?;
                    if flaw != Some(Flaw::ForgetsTimer) {
                        continue;
                    }
                    (&mut reply).await?
                }
            };
            let is_answered = inbox.read_u64(0)? == number || flaw == Some(Flaw::TakesAnyReply);
            reply = endpoint.recv(&inbox);
            if is_answered {
                break;
            }
        }
    }
    Ok(())
}

/// Returns how many requests it applied.
async fn serve(job: &Job, endpoint: &Endpoint, flaw: Option<Flaw>) -> Result<u64> {
    let inbox = endpoint.buffer(8)?;
    let (mut latest, mut applied) = (0, 0);
    while let Some(entry) = within(job, QUIET, endpoint.recv(&inbox)).await {
        entry?;
        let number = inbox.read_u64(0)?;
        if number > latest || flaw == Some(Flaw::AppliesAgain) {
            (latest, applied) = (number, applied + 1);
        }
        tell(endpoint, CLIENT, number).await?;
    }
    Ok(applied)
}
