//! Ordinary programs with a mistake that users' logs often show. Each takes `fixed`, and then
//! avoids it.

use muslin_transport::*;

use crate::bugs::bug;
use crate::{Case, Group};

pub(crate) fn cases() -> Vec<Case> {
    let cases = [
        bug(
            "key-in-use",
            "Two regions ask for the same key, and the second gets FI_ENOKEY",
            "sim:cxi-2.6",
            register_two_windows,
        ),
        bug(
            "receive-too-short",
            "A receive for any tag takes a long message that was meant for another",
            "sim:cxi-2.6",
            receive_any_tag,
        ),
    ];
    let group = Group::Mistakes;
    cases.map(|case| Case { group, ..case }).into()
}

/// The program chooses its own keys, and leaves each at 0.
async fn register_two_windows(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.mr_mode -= MrMode::PROV_KEY;
    let endpoint = job.open(hints).await?;
    let register = |key| {
        let mut spec = RegionSpec::new(4096, Access::REMOTE);
        spec.key = Some(key);
        endpoint.register_with(&spec)
    };
    let _windows = [register(0)?, register(fixed.into())?];
    endpoint.barrier().await
}

/// Rank 1 sends a block and then its checksum. Rank 0 asks for the checksum first.
async fn receive_any_tag(job: Job, fixed: bool) -> Result {
    const BLOCK: u64 = 1;
    const CHECKSUM: u64 = 2;
    let endpoint = job.open(Caps::TAGGED).await?;
    let (block, checksum) = (endpoint.buffer(1024)?, endpoint.buffer(8)?);
    if job.rank() == 1 {
        endpoint.tsend(&block, Addr::rank(0), BLOCK).await?;
        endpoint.tsend(&checksum, Addr::rank(0), CHECKSUM).await?;
    } else {
        let ignored = if fixed { 0 } else { 0xff };
        let receive = Op::recv(&checksum).tag(CHECKSUM).ignore(ignored);
        endpoint.start(receive).await?;
        endpoint.trecv(&block, BLOCK).await?;
    }
    endpoint.barrier().await
}
