//! What registering costs, and the limit on locked memory.

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::*;

const MIB: usize = 1 << 20;

fn sim_with(model: &str, values: &[(&str, &str)]) -> Sim {
    let set = |model: Model, (name, value): &(&str, &str)| model.set(name, value).unwrap();
    Sim::new(values.iter().fold(Model::named(model).unwrap(), set)).checked()
}

fn without_descriptors() -> Hints {
    let mut hints = Hints::new(Caps::MSG);
    hints.mr_mode -= MrMode::LOCAL;
    hints
}

/// The microseconds for which each of two sends of one unregistered buffer keeps its caller.
fn posting_times(sim: Sim) -> [u128; 2] {
    let report = sim.plain_timing().run(async |job: Job| {
        let endpoint = job.open(without_descriptors()).await?;
        let (small, large) = (
            endpoint.buffer(8)?,
            endpoint.register_with(&RegionSpec::unregistered(4 * MIB))?,
        );
        for (name, buffer) in [
            ("connecting", &small),
            ("first", &large),
            ("second", &large),
        ] {
            if job.rank() == 0 {
                endpoint.recv(buffer).await?;
                continue;
            }
            let (start, sent) = (job.now(), endpoint.send(buffer, Addr::rank(0)));
            job.observe(name, (job.now() - start).as_micros());
            sent.await?;
        }
        endpoint.barrier().await
    });
    assert!(report.is_ok(), "{report}");
    ["first", "second"].map(|name| report.observed(name).unwrap().parse().unwrap())
}

#[test]
fn a_buffer_is_registered_once_if_there_is_a_cache_and_else_each_time() {
    // 16 us, and 246 ns for each of 1,024 pages.
    let are_slow = |sim| posting_times(sim).map(|time| (267..280).contains(&time));
    for (model, no_cache) in [
        ("cxi", ("FI_MR_CACHE_MONITOR", "disabled")),
        ("verbs-rxm", ("FI_MR_CACHE_MAX_COUNT", "0")),
        ("efa", ("FI_EFA_MR_CACHE_ENABLE", "0")),
    ] {
        assert_eq!(are_slow(sim_with(model, &[])), [true, false], "{model}");
        assert_eq!(
            are_slow(sim_with(model, &[no_cache])),
            [true, true],
            "{model}"
        );
    }
    assert_eq!(are_slow(sim_with("tcp-rxm", &[])), [false, false]);
}

#[test]
fn regions_count_against_the_limit_until_they_close_and_a_devices_do_not() {
    let report = sim_with("verbs-rxm", &[("memlock", "4M")])
        .ranks(1)
        .run(async |job: Job| {
            let endpoint = job.open(Caps::MSG | Caps::HMEM).await?;
            drop(endpoint.buffer(3 * MIB)?);
            let _held = endpoint.buffer(3 * MIB)?;
            let on_device = RegionSpec::new(8 * MIB, Access::LOCAL).on_device(Iface::Cuda, 0);
            let _also_held = endpoint.register_with(&on_device)?;
            endpoint.buffer(2 * MIB).map(drop)
        });
    let text = report
        .to_string()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    for words in [
        "FI_ENOMEM",
        "pin 2048 KiB beside the 3072 KiB",
        "is 4096 KiB",
        "locked-memory-is-limited",
    ] {
        assert!(text.contains(words), "{words}: {report}");
    }
}

#[test]
fn buffers_of_unfinished_sends_stay_pinned() {
    let run = |waits_between: bool| {
        sim_with("verbs-rxm", &[("memlock", "4M")]).run(async |job: Job| {
            let endpoint = job.open(without_descriptors()).await?;
            let allocate = || endpoint.register_with(&RegionSpec::unregistered(3 * MIB));
            let buffers = [allocate()?, allocate()?];
            let mut unfinished = Vec::new();
            for buffer in &buffers {
                if job.rank() == 0 {
                    endpoint.recv(buffer).await?;
                } else if waits_between {
                    endpoint.send(buffer, Addr::rank(0)).await?;
                } else {
                    unfinished.push(endpoint.send(buffer, Addr::rank(0)));
                }
            }
            for send in unfinished {
                send.await?;
            }
            endpoint.barrier().await
        })
    };
    assert!(run(true).is_ok());
    let report = run(false);
    assert!(
        report.findings.iter().any(|it| it.kind == "locked-memory"),
        "{report}"
    );
}

#[test]
fn efa_needs_room_for_its_own_buffers() {
    let open = |limit| {
        sim_with("efa", &[("memlock", limit)])
            .run(async |job: Job| job.open(Caps::MSG).await.map(drop))
    };
    for (limit, words) in [
        ("8M", "Unable to register MR"),
        ("80M", "Failure to post internal"),
    ] {
        let report = open(limit);
        let text = report
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(!report.is_ok() && text.contains(words), "{report}");
    }
    assert!(open("120M").is_ok());
}
