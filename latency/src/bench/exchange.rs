//! Passing values between ranks, out of band.

use muslin_transport::{Error as JobError, Job, Result as JobResult};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The rank that all others send to.
pub(super) const RECEIVER: usize = 0;

/// Gives the receiver every rank's value, and the others nothing: if all of them decoded all, the
/// work would grow with the square of the senders.
pub(super) async fn gather<T: Serialize + DeserializeOwned>(
    job: &Job,
    mine: &T,
) -> JobResult<Vec<T>> {
    let bytes = serde_json::to_vec(mine).map_err(job_error)?;
    let gathered = job.exchange(&bytes).await?;
    if job.rank() != RECEIVER {
        return Ok(Vec::new());
    }
    let parts = gathered.iter().enumerate();
    parts.map(|(rank, bytes)| decode(rank, bytes)).collect()
}

pub(super) fn decode<T: DeserializeOwned>(rank: usize, bytes: &[u8]) -> JobResult<T> {
    let garbage = |error| JobError::Job(format!("rank {rank} sent garbage: {error}"));
    serde_json::from_slice(bytes).map_err(garbage)
}

pub(super) fn job_error(error: impl ToString) -> JobError {
    JobError::Job(error.to_string())
}
