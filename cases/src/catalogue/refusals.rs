//! Programs that make a call which most providers take, and one refuses.

use muslin_transport::*;

use super::quirk;
use crate::Case;

const CXI: &str = "sim:cxi-2.6";
const EFA: &str = "sim:efa-2.6";
const VERBS: &str = "sim:verbs-rxm-2.6";
/// The limit on locked memory that many containers have.
const SMALL_MEMLOCK: &[(&str, &str)] = &[("memlock", "8M")];

pub(super) fn cases() -> Vec<Case> {
    vec![
        Case {
            settings: SMALL_MEMLOCK,
            ..quirk(
                "locked-memory-is-limited",
                VERBS,
                register_a_pool,
                "Registering 16 MiB fails with FI_ENOMEM",
            )
        },
        Case {
            settings: SMALL_MEMLOCK,
            ..quirk(
                "efa-needs-locked-memory",
                EFA,
                super::peers::open_and_close,
                "An endpoint cannot be opened",
            )
        },
        Case {
            settings: &[("FI_MR_CACHE_MONITOR", "disabled")],
            ..quirk(
                "efa-caches-its-own-registrations",
                EFA,
                open_without_descriptors,
                "Without a memory monitor, fi_domain returns FI_ENOSYS",
            )
        },
        Case {
            settings: &[("FI_EFA_FORK_SAFE", "1"), ("FI_EFA_USE_HUGE_PAGE", "1")],
            ..quirk(
                "fork-support-excludes-huge-pages",
                EFA,
                super::peers::open_and_close,
                "A job that is set up for both fork and huge pages aborts at its start",
            )
        },
        quirk(
            "cxi-keys-have-32-bits",
            CXI,
            use_a_wide_key,
            "A key of 40 bits is rejected",
        ),
        quirk(
            "tag-above-48-bits-is-refused",
            CXI,
            async |job| send(job, 8, 1 << 62, Flags::empty()).await,
            "A send whose tag has a high bit gets FI_EINVAL",
        ),
        quirk(
            "fence-needs-its-capability",
            CXI,
            async |job| send(job, 8, 0, Flags::FENCE).await,
            "A send with FI_FENCE gets FI_EINVAL",
        ),
        quirk(
            "cassini-atomics",
            CXI,
            multiply,
            "An atomic product gets FI_EOPNOTSUPP",
        ),
    ]
}

async fn register_a_pool(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let _pool = endpoint.buffer(16 << 20)?;
    endpoint.barrier().await
}

async fn open_without_descriptors(job: Job) -> Result {
    let mut hints = Hints::new(Caps::TAGGED);
    hints.mr_mode -= MrMode::LOCAL;
    job.open(hints).await?.barrier().await
}

async fn use_a_wide_key(job: Job) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.mr_mode -= MrMode::PROV_KEY;
    let mut spec = RegionSpec::new(4096, Access::REMOTE);
    spec.key = Some(1 << 39);
    job.open(hints).await?.register_with(&spec).map(drop)
}

async fn send(job: Job, len: usize, tag: u64, flags: Flags) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let buffer = endpoint.buffer(len)?;
    let op = match job.rank() {
        0 => Op::recv(&buffer),
        _ => Op::send(&buffer, Addr::rank(0)).flags(flags),
    };
    endpoint.start(op.tag(tag)).await?;
    endpoint.barrier().await
}

async fn multiply(job: Job) -> Result {
    let endpoint = job.open(Caps::ATOMIC).await?;
    let window = endpoint.register(8, Access::REMOTE)?;
    let target = job.share(&window).await?[0];
    if job.rank() == 1 {
        let (factor, to) = (endpoint.buffer(8)?, Addr::rank(0));
        let product = Op::atomic(AtomicOp::Prod, Datatype::Uint64, &factor, to, target);
        endpoint.start(product).await?;
    }
    endpoint.barrier().await
}
