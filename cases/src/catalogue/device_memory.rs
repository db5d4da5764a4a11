//! Programs whose data is in a GPU's memory. Rank 1 acts, and rank 0 is its target.

use muslin_transport::*;

use super::connected::connect_with;
use super::quirk;
use crate::Case;

const TARGET: usize = 0;
const TO: Addr = Addr::rank(TARGET);

pub(super) fn cases() -> Vec<Case> {
    // Several rules act on the same send, so those that come first are shown on `ideal`.
    vec![
        quirk(
            "undeclared-device-memory-is-copied",
            "sim:verbs-rxm-2.6",
            async |job| send_unregistered(job, 64).await,
            "A small send from a GPU's buffer that is not registered crashes",
        ),
        Case {
            ranks_per_host: 2,
            ..quirk(
                "target-copies-into-undeclared-device-memory",
                "sim:shm-2.6",
                write_into_a_window_on_the_device,
                "A write into a GPU's buffer, in a domain without FI_HMEM, crashes its target",
            )
        },
        quirk(
            "socket-cannot-read-device-memory",
            "sim:ideal",
            async |job| send_unregistered(job, 1 << 20).await,
            "A large send from a GPU's buffer fails with FI_EFAULT",
        ),
        quirk(
            "device-rendezvous-over-tcp-never-ends",
            "sim:ideal",
            async |job| send_unregistered(job, 1 << 20).await,
            "A large send from a GPU's buffer hangs",
        ),
        quirk(
            "cross-memory-attach-cannot-read-device-memory",
            "sim:ideal",
            async |job| send_unregistered(job, 1 << 20).await,
            "A large send from a GPU's buffer fails with FI_EIO",
        ),
        quirk(
            "undeclared-device-memory-cannot-be-pinned",
            "sim:verbs-rxm-2.6",
            async |job| register(job, Caps::MSG, Iface::Cuda).await,
            "A GPU's buffer cannot be registered without FI_HMEM",
        ),
        quirk(
            "cxi-maps-device-memory-only-with-hmem",
            "sim:cxi-2.6",
            async |job| register(job, Caps::MSG, Iface::Rocr).await,
            "Registering a GPU's buffer without FI_HMEM gives `cxil_map: write error`",
        ),
        quirk(
            "efa-has-no-level-zero",
            "sim:efa-2.6",
            async |job| register(job, Caps::MSG | Caps::HMEM, Iface::Ze).await,
            "An Intel GPU's buffer cannot be registered",
        ),
        Case {
            settings: &[("aperture", "512K")],
            ..quirk(
                "device-memory-exceeds-its-aperture",
                "sim:cxi-2.6",
                async |job| register(job, Caps::MSG | Caps::HMEM, Iface::Cuda).await,
                "Registering all of a GPU's memory fails with FI_ENOMEM",
            )
        },
        quirk(
            "efa-hmem-needs-mr-hmem",
            "sim:efa-2.6",
            ask_without_mr_hmem,
            "Hints with FI_HMEM and no mr_mode are refused",
        ),
        quirk(
            "efa-device-atomics-need-api-1-18",
            "sim:efa-2.6",
            ask_for_device_atomics,
            "Hints of API 1.17 with FI_HMEM and FI_ATOMIC are refused",
        ),
        Case {
            ranks_per_host: 2,
            ..quirk(
                "shm-has-no-device-atomics",
                "sim:shm-1.17",
                ask_for_device_atomics,
                "Hints with FI_HMEM and FI_ATOMIC are refused",
            )
        },
        quirk(
            "atomic-operand-on-device-crashes",
            "sim:verbs-msg-2.6",
            add_from_the_device,
            "A fetch-and-add whose operand is in a registered buffer of a GPU crashes",
        ),
    ]
}

fn on_gpu(spec: RegionSpec) -> RegionSpec {
    spec.on_device(Iface::Cuda, 0)
}

/// A program that is not aware of the GPU is handed one of its buffers.
async fn send_unregistered(job: Job, len: usize) -> Result {
    let mut hints = Hints::new(Caps::MSG);
    hints.mr_mode -= MrMode::LOCAL;
    let endpoint = job.open(hints).await?;
    if job.rank() == TARGET {
        endpoint.recv(&endpoint.buffer(len)?).await?;
    } else {
        let buffer = endpoint.register_with(&on_gpu(RegionSpec::unregistered(len)))?;
        endpoint.send(&buffer, TO).await?;
    }
    endpoint.barrier().await
}

async fn write_into_a_window_on_the_device(job: Job) -> Result {
    let mut hints = Hints::new(Caps::RMA);
    hints.mr_mode -= MrMode::VIRT_ADDR;
    let endpoint = job.open(hints).await?;
    let window = endpoint.register_with(&on_gpu(RegionSpec::new(64, Access::REMOTE)))?;
    let target = job.share(&window).await?[TARGET];
    if job.rank() != TARGET {
        let write = Op::write(&endpoint.buffer(8)?, TO, target);
        endpoint
            .start(write.flags(Flags::DELIVERY_COMPLETE))
            .await?;
    }
    endpoint.barrier().await
}

async fn register(job: Job, caps: Caps, iface: Iface) -> Result {
    let spec = RegionSpec::new(1 << 20, Access::LOCAL).on_device(iface, 0);
    job.open(caps).await?.register_with(&spec).map(drop)
}

async fn ask_without_mr_hmem(job: Job) -> Result {
    let mut hints = Hints::new(Caps::MSG | Caps::HMEM);
    hints.mr_mode = MrMode::empty();
    job.get_info(&hints).map(drop)
}

async fn ask_for_device_atomics(job: Job) -> Result {
    let mut hints = Hints::new(Caps::ATOMIC | Caps::HMEM);
    hints.api = Some(Version(1, 17));
    job.get_info(&hints).map(drop)
}

async fn add_from_the_device(job: Job) -> Result {
    let caps = Caps::MSG | Caps::ATOMIC | Caps::HMEM;
    let endpoint = connect_with(&job, caps, 0, Flags::empty()).await?;
    let window = endpoint.register(8, Access::REMOTE)?;
    let target = job.share(&window).await?[TARGET];
    if job.rank() != TARGET {
        let one = endpoint.register_with(&on_gpu(RegionSpec::new(8, Access::LOCAL)))?;
        one.write_u64(0, 1)?;
        let add = Op::atomic(AtomicOp::Sum, Datatype::Uint64, &one, Addr::UNSPEC, target);
        endpoint.start(add.fetch(&endpoint.buffer(8)?)).await?;
    }
    job.barrier().await
}
