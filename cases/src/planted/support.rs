//! What the planted cases share.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use muslin_transport::{Job, Result};

use crate::Case;
use crate::bugs::bug;

pub(super) fn planted(
    name: &str,
    summary: &str,
    (ranks, faults): (usize, &'static [&'static str]),
    run: impl AsyncFn(Job, bool) -> Result + Copy + Send + Sync + 'static,
) -> Case {
    Case {
        ranks,
        faults,
        ..bug(name, summary, "sim:ideal", run)
    }
}

/// What `future` gives, unless that takes longer than `limit`.
pub(super) async fn within<T>(
    job: &Job,
    limit: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    let (mut future, mut timer) = (pin!(future), pin!(job.sleep(limit)));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}
