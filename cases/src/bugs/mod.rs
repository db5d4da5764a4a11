//! Ordinary programs that meet a real bug. Each takes `fixed`, and then avoids it.

mod gni_dropped_source;
mod gni_remote_cq_data;
mod lost_completion;
mod manual_progress;
mod mpi_tag_reserved_bits;
mod provider_bringup;
mod rxd_dropped_source;
mod same_host_connect;
mod tx_only_endpoint;

use muslin_transport::{Job, Result};

use crate::{Case, Group, Program};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        bug(
            "gni-remote-cq-data",
            "600 RMA writes are all accepted, and none arrives",
            "sim:gni-1.11",
            gni_remote_cq_data::run,
        ),
        bug(
            "gni-dropped-source",
            "A write's CQ data arrives with no source, no buf and no len",
            "sim:gni-1.11",
            gni_dropped_source::run,
        ),
        Case {
            ranks: 3,
            ..bug(
                "rxd-dropped-source",
                "A server replies to the source of each request, which is always address 0",
                "sim:udp-rxd-1.17",
                rxd_dropped_source::run,
            )
        },
        bug(
            "provider-bringup",
            "A new provider passes its own tests, and Open MPI 4.0's hints find nothing",
            "sim:bringup-1.8",
            provider_bringup::run,
        ),
        bug(
            "tx-only-endpoint",
            "An endpoint that only sends has its CQ, and fi_enable says FI_ENOCQ",
            "sim:tcp-rxm-1.17",
            tx_only_endpoint::run,
        ),
        bug(
            "manual-progress",
            "A send never starts, because its receiver is not reading a CQ",
            "sim:tcp-rxm-1.17",
            manual_progress::run,
        ),
        Case {
            faults: &["lost-completion:op=send"],
            ..bug(
                "lost-completion",
                "A credit protocol passes on most seeds, and hangs when a send's completion is lost",
                "sim:ideal",
                lost_completion::run,
            )
        },
        bug(
            "mpi-tag-reserved-bits",
            "A synchronous send hangs, because its mark is in bits that the provider reserves",
            "sim:psm2-2.6",
            mpi_tag_reserved_bits::run,
        ),
        Case {
            ranks_per_host: 2,
            ..bug(
                "same-host-connect",
                "The reported symptom: on one host, a handshake completes with garbage match bits",
                "sim:open-mx-1.4",
                same_host_connect::run,
            )
        },
    ]
}

/// A case of two ranks, each on its own host.
pub(crate) fn bug(
    name: &str,
    summary: &str,
    target: &'static str,
    run: impl AsyncFn(Job, bool) -> Result + Copy + Send + Sync + 'static,
) -> Case {
    let form = |fixed| Program::new(async move |job| run(job, fixed).await);
    Case {
        name: name.to_owned(),
        summary: summary.to_owned(),
        group: Group::Bugs,
        target,
        ranks: 2,
        ranks_per_host: 1,
        faults: &[],
        settings: &[],
        program: form(false),
        fixed: Some(form(true)),
    }
}
