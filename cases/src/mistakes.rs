//! Ordinary programs with a mistake that users' logs often show. Each takes `fixed`, and then
//! avoids it.

use muslin_transport::*;

use crate::bugs::bug;
use crate::{Case, Group};

pub(crate) fn cases() -> Vec<Case> {
    let cases = [
        bug(
            "hints-lack-mr-mode",
            "Hints that work on tcp find nothing on verbs or efa",
            "sim:efa-2.6",
            ask_as_on_tcp,
        ),
        bug(
            "descriptor-is-missing",
            "A program promises FI_MR_LOCAL, and sends from a buffer that is not registered",
            "sim:verbs-rxm-2.6",
            send_without_a_descriptor,
        ),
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
        bug(
            "order-not-asked-for",
            "Receives are sized for messages in the order of sending, and one overtakes",
            "sim:strict",
            receive_in_order,
        ),
    ];
    let group = Group::Mistakes;
    cases.map(|case| Case { group, ..case }).into()
}

/// A provider with a device needs a target of RMA to take its keys and to use virtual addresses.
async fn ask_as_on_tcp(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::new(Caps::RMA | Caps::WRITE | Caps::REMOTE_WRITE);
    if !fixed {
        hints.mr_mode = MrMode::LOCAL;
    }
    job.open(hints).await?.barrier().await
}

async fn send_without_a_descriptor(job: Job, fixed: bool) -> Result {
    const LEN: usize = 1 << 20;
    let endpoint = job.open(Caps::MSG).await?;
    if job.rank() == 0 {
        endpoint.recv(&endpoint.buffer(LEN)?).await?;
    } else {
        let buffer = match fixed {
            true => endpoint.buffer(LEN)?,
            false => endpoint.register_with(&RegionSpec::unregistered(LEN))?,
        };
        endpoint.send(&buffer, Addr::rank(0)).await?;
    }
    endpoint.barrier().await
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
        let first = endpoint.tsend(&block, Addr::rank(0), BLOCK);
        endpoint.tsend(&checksum, Addr::rank(0), CHECKSUM).await?;
        first.await?;
    } else {
        let ignored = if fixed { 0 } else { 0xff };
        let receive = Op::recv(&checksum).tag(CHECKSUM).ignore(ignored);
        endpoint.start(receive).await?;
        endpoint.trecv(&block, BLOCK).await?;
    }
    endpoint.barrier().await
}

/// Rank 1 sends ever shorter messages, and rank 0 has a receive of the right size for each.
async fn receive_in_order(job: Job, fixed: bool) -> Result {
    let mut hints = Hints::new(Caps::MSG);
    hints.order = if fixed { Order::SAS } else { Order::empty() };
    let endpoint = job.open(hints).await?;
    let mut transfers = Vec::new();
    for len in (1..=32).rev().map(|it| it * 64) {
        let buffer = endpoint.buffer(len)?;
        transfers.push(match job.rank() {
            0 => endpoint.recv(&buffer),
            _ => endpoint.send(&buffer, Addr::rank(0)),
        });
    }
    for transfer in transfers {
        transfer.await?;
    }
    endpoint.barrier().await
}
