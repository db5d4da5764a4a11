//! A manager hands out tasks, and gives one to the next worker when no answer comes.

use std::time::Duration;

use muslin_transport::*;

use super::support::{planted, within};
use crate::Case;

const MANAGER: usize = 0;
const TASKS: u64 = 12;
const TIMEOUT: Duration = Duration::from_millis(10);
/// A worker ends after so long without a task.
const QUIET: Duration = Duration::from_secs(1);

pub(super) fn cases() -> Vec<Case> {
    vec![planted(
        "second-worker-dies",
        "A manager replaces a dead worker, and trusts the replacement to be alive",
        (4, &["death:rank=1..=2,limit=2"]),
        run,
    )]
}

/// It ends without a barrier, since a dead worker would never join one.
async fn run(job: Job, fixed: bool) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let inbox = endpoint.buffer(8)?;
    if job.rank() == MANAGER {
        return manage(&job, &endpoint, &inbox, fixed).await;
    }
    let any_task = || endpoint.start(Op::recv(&inbox).tag(0).ignore(u64::from(u32::MAX)));
    while let Some(entry) = within(&job, QUIET, any_task()).await {
        let task = entry?.tag;
        let square = (task * task).to_ne_bytes();
        endpoint
            .submit(Op::inject(&square, Addr::rank(MANAGER)).tag(task))
            .await?;
    }
    Ok(())
}

async fn manage(job: &Job, endpoint: &Endpoint, inbox: &Region, fixed: bool) -> Result {
    let mut workers = (1..job.size()).cycle();
    let mut assign = |task| {
        let worker = Addr::rank(workers.next().unwrap_or(1));
        endpoint.submit(Op::inject(&[0], worker).tag(task))
    };
    for task in 1..=TASKS {
        let mut answer = endpoint.trecv(inbox, task);
        assign(task).await?;
        loop {
            if let Some(entry) = within(job, TIMEOUT, &mut answer).await {
                entry?;
                break;
            }
            // Discard the error entry of a send to a dead worker: the timeout has already shown
            // that.
            while endpoint.tx_cq()?.poll()?.is_some() {}
            assign(task).await?;
            if !fixed {
                answer.await?;
                break;
            }
        }
        ensure!(
            inbox.read_u64(0)? == task * task,
            "task {task} has a wrong answer"
        );
    }
    Ok(())
}
