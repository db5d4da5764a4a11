//! PVFS2 over Open-MX hangs on one host (pvfs2-users, May 2011).
//!
//! This is the reported symptom, in libfabric's terms: the completion of a handshake has garbage
//! match bits, so a wait for its type never returns. The defect that Open-MX then fixed, an
//! uninitialised peer context, was never shown to be the cause.

use muslin_transport::*;

/// The top four bits of a tag give the type of the message.
const TYPE_MASK: u64 = 0xf << 60;
const HANDSHAKE: u64 = 0xb << 60;
const REQUEST: u64 = 0xc << 60;
const HANDSHAKE_CONTEXT: u64 = 1;

const SERVER: usize = 0;
const CLIENT: usize = 1;

pub(super) async fn run(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::new(Caps::TAGGED);
    hints.tag_format = TYPE_MASK;
    // Open-MX has 64 match bits. A provider with fewer shows what it makes of the type.
    let endpoint = match job.open(hints).await {
        Err(error) if error.code() == Some(Code::ENODATA) => job.open(Caps::TAGGED).await?,
        opened => opened?,
    };
    let message = endpoint.buffer(8)?;
    if job.rank() == SERVER {
        endpoint
            .tsend(&message, Addr::rank(CLIENT), HANDSHAKE)
            .await?;
        endpoint.trecv(&message, REQUEST).await?;
        job.observe("request", "received");
    } else {
        let handshake = Op::recv(&message).tag(HANDSHAKE);
        endpoint
            .submit(handshake.context(HANDSHAKE_CONTEXT))
            .await?;
        loop {
            let entry = endpoint.rx_cq()?.next().await?;
            job.observe("match_bits", format_args!("{:#x}", entry.tag));
            // The fix knows the entry by its context, as `mx_test` does and `mx_test_any` does not.
            let is_handshake = match fixed {
                true => entry.context == Some(HANDSHAKE_CONTEXT),
                false => entry.tag & TYPE_MASK == HANDSHAKE,
            };
            if is_handshake {
                break;
            }
        }
        endpoint
            .tsend(&message, Addr::rank(SERVER), REQUEST)
            .await?;
    }
    endpoint.barrier().await
}
