//! `FI_HMEM`, with no device.

use muslin_transport::*;

use crate::sim;

const WITH_HMEM: [&str; 6] = ["ideal", "strict", "cxi", "efa", "verbs-rxm", "shm"];
const LEN: usize = 32;

fn on_gpu(spec: RegionSpec) -> RegionSpec {
    spec.on_device(Iface::Cuda, 1)
}

fn registered() -> RegionSpec {
    on_gpu(RegionSpec::new(LEN, Access::LOCAL))
}

/// Rank 1 sends from such a buffer, into a registered one on rank 0's device.
fn send(model: &str, from: RegionSpec, flags: Flags) -> Report {
    sim(model)
        .checked()
        .ranks_per_host(2)
        .run(async |job: Job| {
            let mut hints = Hints::new(Caps::MSG | Caps::HMEM);
            hints.mr_mode -= MrMode::LOCAL;
            let endpoint = job.open(hints).await?;
            if job.rank() == 0 {
                let into = endpoint.register_with(&registered())?;
                endpoint.recv(&into).await?;
                ensure!(into.read_u64(0)? == 42, "other bytes arrived");
            } else {
                let buffer = endpoint.register_with(&from)?;
                buffer.write_u64(0, 42)?;
                endpoint
                    .start(Op::send(&buffer, Addr::rank(0)).flags(flags | Flags::COMPLETION))
                    .await?;
            }
            endpoint.barrier().await
        })
}

fn blames_program_for_device_memory(report: &Report) -> bool {
    let is_it = |it: &Finding| it.kind == "device-memory" && it.blame == Blame::Program;
    let found = report.findings.iter().find(|it| is_it(it));
    found.is_some_and(|it| {
        it.site
            .as_ref()
            .is_some_and(|site| site.contains("device_memory.rs"))
    })
}

#[test]
fn a_registered_device_buffer_is_sent_on_every_model_with_hmem() {
    for model in WITH_HMEM {
        for spec in [registered(), registered().dmabuf()] {
            let report = send(model, spec, Flags::empty());
            assert!(report.is_ok() && report.findings.is_empty(), "{report}");
        }
    }
}

#[test]
fn an_unregistered_one_needs_a_provider_that_detects_it() {
    for model in WITH_HMEM {
        let report = send(model, on_gpu(RegionSpec::unregistered(LEN)), Flags::empty());
        let outcome = match model {
            "ideal" | "cxi" => Outcome::Ok,
            "strict" => Outcome::Wrong,
            _ => Outcome::Error,
        };
        assert_eq!(report.outcome, outcome, "{report}");
        assert_eq!(
            blames_program_for_device_memory(&report),
            outcome != Outcome::Ok,
            "{report}"
        );
    }
}

#[test]
fn only_strict_minds_the_inject_flag_on_a_buffer_with_its_descriptor() {
    for model in ["ideal", "strict", "cxi", "efa", "verbs-rxm"] {
        let report = send(model, registered(), Flags::INJECT);
        assert_eq!(report.is_ok(), model != "strict", "{report}");
        assert_eq!(
            blames_program_for_device_memory(&report),
            model == "strict",
            "{report}"
        );
    }
}

#[test]
fn an_unregistered_receive_crashes_only_when_a_message_reaches_it() {
    let run = |is_sent: bool| {
        sim("verbs-rxm").run(async |job: Job| {
            let mut hints = Hints::new(Caps::MSG | Caps::HMEM);
            hints.mr_mode -= MrMode::LOCAL;
            let endpoint = job.open(hints).await?;
            let buffer = endpoint.register_with(&on_gpu(RegionSpec::unregistered(LEN)))?;
            let receive = endpoint.recv(&buffer);
            if is_sent {
                endpoint
                    .send(&endpoint.buffer(LEN)?, Addr::rank(1 - job.rank()))
                    .await?;
                receive.await?;
            }
            endpoint.barrier().await
        })
    };
    assert!(run(false).is_ok());
    assert!(run(true).findings.iter().any(|it| it.kind == "crash"));
}

#[test]
fn a_release_before_dmabuf_refuses_it() {
    let report = send("verbs-rxm-1.17", registered().dmabuf(), Flags::empty());
    assert!(
        report.to_string().contains("came with libfabric 1.20"),
        "{report}"
    );
}

#[test]
fn hmem_is_granted_only_on_request_and_only_where_the_provider_has_it() {
    let caps_on = |model, caps| {
        let mut hints = Hints::new(caps);
        hints.mr_mode |= MrMode::HMEM;
        let info = sim(model).model().get_info(&hints).ok()?;
        Some((
            info.caps.contains(Caps::HMEM),
            info.mr_mode.contains(MrMode::HMEM),
        ))
    };
    for model in WITH_HMEM {
        assert_eq!(
            caps_on(model, Caps::empty()),
            Some((false, false)),
            "{model}"
        );
        let needs_descriptors = !["ideal", "cxi"].contains(&model);
        assert_eq!(
            caps_on(model, Caps::MSG | Caps::HMEM),
            Some((true, needs_descriptors)),
            "{model}"
        );
    }
    assert_eq!(caps_on("tcp-rxm", Caps::MSG | Caps::HMEM), None);
}
