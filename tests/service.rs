//! What a service needs, on a model and on a real provider alike.

use std::cell::Cell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use muslin::{
    Access, Addr, Caps, Code, Endpoint, Handle, Job, Libfabric, Memory, Model, Op, Outcome,
    RemoteSpan, Replay, Result, Sim, Target, ensure,
};

const MILLISECOND: Duration = Duration::from_millis(1);

fn sim(model: &str) -> Sim {
    Sim::new(Model::named(model).unwrap())
}

/// Rank 0 serves one pool through two domains. Rank 1 joins late, and writes through each.
async fn share_a_pool(job: Job) -> Result {
    let endpoints = [job.endpoint(Caps::RMA)?, job.endpoint(Caps::RMA)?];
    let pool = Memory::new(vec![job.rank() as u8; 16]);
    let mut regions = Vec::new();
    for endpoint in &endpoints {
        regions.push(endpoint.register_memory(&pool.part(4..12)?, Access::all())?);
    }
    if job.rank() == 0 {
        for (index, (endpoint, region)) in endpoints.iter().zip(&regions).enumerate() {
            job.publish(
                &format!("nic {index}"),
                &[&region.remote().to_bytes()[..], &endpoint.name()?].concat(),
            )?;
        }
        let landed = async {
            for (index, endpoint) in endpoints.iter().enumerate() {
                ensure!(
                    endpoint.rx_cq()?.next().await?.data == index as u64,
                    "another write's data"
                );
            }
            endpoints[1].rx_cq()?.next().await.map(drop)
        };
        job.serve(landed).await?;
    } else {
        job.sleep(20 * MILLISECOND).await;
        for (index, (endpoint, region)) in endpoints.iter().zip(&regions).enumerate() {
            let found = job.lookup(&format!("nic {index}")).await?;
            let (server, remote) = (
                endpoint.av()?.insert(&found[24..])?,
                RemoteSpan::from_bytes(&found[..24])?,
            );
            let write =
                Op::write(region.span(..2), server, remote.at(6 * index, 2)).data(index as u64);
            endpoint
                .start(write.flags(muslin::Flags::DELIVERY_COMPLETE))
                .await?;
        }
    }
    drop(regions);
    let pool = pool.into_inner::<Vec<u8>>().expect_err("a domain is open");
    drop(endpoints);
    let bytes = pool.into_inner::<Vec<u8>>();
    job.observe(&format!("pool {}", job.rank()), format_args!("{bytes:?}"));
    Ok(())
}

fn assert_shares_a_pool(target: &str) {
    let report = target.parse::<Target>().unwrap().run(share_a_pool);
    let expected = "Ok([0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0])";
    assert!(
        report.is_ok() && report.observed("pool 0") == Some(expected),
        "{report}"
    );
}

#[test]
fn a_model_writes_into_the_programs_own_memory() {
    assert_shares_a_pool("sim:ideal");
    assert_shares_a_pool("sim:tcp-rxm-2.6");
}

#[test]
#[ignore = "needs libfabric"]
fn transfers_on_a_real_provider_write_into_the_programs_own_memory() {
    assert_shares_a_pool("ofi:tcp-rxm");
}

#[test]
#[ignore = "needs libfabric"]
fn shm_keeps_rma_out_of_the_programs_own_memory() -> Result {
    let endpoint = Libfabric::new("shm")
        .unwrap()
        .attach()?
        .endpoint(Caps::RMA)?;
    let pool = Memory::new([0; 8]);
    endpoint.register_memory(&pool, Access::LOCAL)?;
    let refusal = endpoint.register_memory(&pool, Access::REMOTE).unwrap_err();
    assert!(refusal.to_string().contains("trust_remote_addresses"));
    Ok(())
}

async fn receive_for_ever(endpoint: &Endpoint) -> Result {
    let inbox = endpoint.buffer(8)?;
    loop {
        endpoint.recv(&inbox).await?;
    }
}

#[test]
fn an_idle_server_is_no_hang_even_if_it_ticks_for_hours() {
    let report = sim("ideal").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        if job.rank() == 1 {
            job.sleep(Duration::from_secs(2 * 3600)).await;
            return Ok(());
        }
        let ticking = async {
            loop {
                job.timeout(5 * MILLISECOND, endpoint.rx_cq()?.next()).await;
            }
        };
        job.serve(ticking).await
    });
    assert!(report.is_ok(), "{report}");
}

#[test]
fn a_client_that_waits_in_vain_is_a_hang_and_comes_first() {
    let report = sim("ideal").run(async |job: Job| match job.rank() {
        0 => job.serve(receive_for_ever(&job.endpoint(Caps::MSG)?)).await,
        _ => job.lookup("misspelt").await.map(drop),
    });
    assert_eq!(report.outcome, Outcome::Hang);
    assert_eq!(
        report.findings[0].message,
        "Rank 1 looks up a key that no rank has published."
    );
}

/// The server counts greetings, and wrongly expects one from each client.
async fn greet_once(job: Job) -> Result {
    let endpoint = job.open(Caps::MSG).await?;
    let buffer = endpoint.buffer(8)?;
    if job.rank() == 1 {
        buffer.write_u64(0, job.restarts().into())?;
        endpoint.send(&buffer, Addr::rank(0)).await?;
        job.sleep(MILLISECOND).await;
        return Ok(());
    }
    let greetings = Cell::new(0);
    let server = async {
        loop {
            endpoint.recv(&buffer).await?;
            ensure!(
                greetings.replace(1) == 0,
                "a second greeting, after {} restarts",
                buffer.read_u64(0)?
            );
        }
    };
    job.serve(server).await
}

#[test]
fn a_restart_is_found_shrunk_and_replayed() {
    let sim = sim("ideal").fault("restart:rank=1".parse().unwrap());
    let seed = sim.search(0..200, greet_once).first_failing_seed.unwrap();
    let replay = sim.seed(seed).shrink(greet_once).unwrap();
    let causes = Vec::from_iter(replay.causes());
    assert!(
        causes.len() == 1 && causes[0].contains("rank 1 dies, and starts again"),
        "{replay}"
    );
    let replayed = Replay::from_toml(&replay.to_toml(), "a test")
        .unwrap()
        .run(greet_once);
    assert!(replayed.divergence.is_none());
    assert!(
        replayed.report.findings[0]
            .message
            .ends_with("a second greeting, after 1 restarts")
    );
}

#[test]
fn futures_that_yield_to_their_executor_let_time_pass() {
    let report = sim("ideal").run(async |job: Job| {
        let sleeps =
            FuturesUnordered::from_iter((1..4).map(|it| job.sleep(Duration::from_secs(it))));
        sleeps.count().await;
        Ok(())
    });
    assert_eq!(
        (report.outcome, report.cost.unwrap().time().as_secs()),
        (Outcome::Ok, 3)
    );
}

#[test]
fn what_is_under_way_to_a_peer_that_dies_ends_with_an_error() {
    for model in ["ideal", "cxi", "efa"] {
        let faults = [
            "death:rank=1,at=500us",
            "late-message:after=400us,chance=1/1,for=1ms",
        ];
        let sim = faults
            .iter()
            .fold(sim(model), |sim, it| sim.fault(it.parse().unwrap()));
        let report = sim.run(async |job: Job| {
            let endpoint = job.open(Caps::MSG).await?;
            if job.rank() == 1 {
                return receive_for_ever(&endpoint).await;
            }
            let outbox = endpoint.buffer(8)?;
            endpoint.send(&outbox, Addr::rank(1)).await?;
            job.sleep(Duration::from_micros(450) - job.now()).await;
            let send = Op::send(&outbox, Addr::rank(1)).flags(muslin::Flags::DELIVERY_COMPLETE);
            ensure!(endpoint.start(send).await.is_err(), "it succeeded");
            Ok(())
        });
        assert!(report.is_ok(), "{report}");
    }
}

#[test]
fn removing_an_address_ends_the_posts_that_wait_for_it() {
    let report = sim("tcp-rxm-1.17").run(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        // rxm answers FI_EAGAIN until it has connected.
        let send = endpoint.send(&endpoint.buffer(8)?, Addr::rank(1 - job.rank()));
        endpoint.av()?.remove(Addr::rank(1 - job.rank()))?;
        assert_eq!(send.await.unwrap_err().code(), Some(Code::ECANCELED));
        Ok(())
    });
    assert!(report.is_ok(), "{report}");
}

#[test]
fn a_report_has_the_cost_of_its_run() {
    let report = sim("ideal").run(greet_once);
    let cost = report.cost.unwrap();
    assert_eq!(
        (cost.sends, cost.receives, cost.operations(), cost.bytes),
        (1, 2, 3, 8)
    );
    assert!(
        report
            .to_string()
            .contains("1.0ms of virtual time, 3 operations, 8 bytes")
    );
}

#[test]
fn a_handle_whose_worker_has_gone_says_so() {
    let (handle, worker) = Handle::new(());
    let early = handle.submit(async |()| Ok(()));
    drop(worker);
    assert!(early.wait().is_err() && handle.submit(async |()| Ok(())).wait().is_err());
}

/// Two attached jobs, which fall asleep between messages. Other threads submit their work.
fn assert_wakes(provider: &'static str) -> Result {
    let (sender, handles) = std::sync::mpsc::channel();
    let threads = [sender.clone(), sender].map(|sender| {
        std::thread::spawn(move || {
            let job = Libfabric::new(provider).unwrap().attach().unwrap();
            let (handle, worker) = Handle::new(job.endpoint(Caps::MSG).unwrap());
            sender.send(handle).unwrap();
            pollster::block_on(worker);
        })
    });
    let [a, b]: [Handle<Endpoint>; 2] = [(); 2].map(|()| handles.recv().unwrap());
    let introduce = |to: &Handle<Endpoint>, other: &Handle<Endpoint>| {
        let name = other.submit(async |it| it.name()).wait()?;
        to.submit(async move |it| it.av()?.insert(&name)).wait()
    };
    let (peer, _) = (introduce(&a, &b)?, introduce(&b, &a)?);
    // One receive more than is sent to keeps the receiver driving progress to the end.
    let receive = || b.submit(async |it| it.recv(&it.buffer(64)?).await.map(|entry| entry.len));
    let mut next = receive();
    for len in 1..20 {
        let received = std::mem::replace(&mut next, receive());
        std::thread::sleep(len as u32 * MILLISECOND / 4);
        a.submit(async move |it| it.send(&it.buffer(len)?, peer).await)
            .wait()?;
        assert_eq!(received.wait()?, len);
    }
    b.submit(async |it| it.close()).wait()?;
    assert_eq!(next.wait().unwrap_err().code(), Some(Code::ECANCELED));
    drop((a, b));
    threads.into_iter().for_each(|it| it.join().unwrap());
    Ok(())
}

#[test]
#[ignore = "needs libfabric"]
fn transfers_wake_an_attached_job() -> Result {
    ["tcp-rxm", "udp-rxd", "shm"]
        .into_iter()
        .try_for_each(assert_wakes)
}

#[test]
fn a_server_that_restarts_is_a_client_until_it_serves_again() {
    let sim = sim("ideal").fault("restart:rank=0,at=2ms,for=1ms".parse().unwrap());
    let report = sim.run(async |job: Job| {
        job.sleep(
            MILLISECOND
                * if job.rank() + job.restarts() as usize == 0 {
                    1
                } else {
                    5
                },
        )
        .await;
        job.serve(std::future::pending()).await?;
        job.observe(&format!("rank {}", job.rank()), job.now().as_millis());
        Ok(())
    });
    assert_eq!(report.observed("rank 1"), Some("8"), "{report}");
}

#[test]
#[ignore = "needs libfabric"]
fn a_servers_timer_hides_no_hang_on_a_real_provider() {
    let real = Libfabric::new("tcp-rxm")
        .unwrap()
        .hang_after(300 * MILLISECOND);
    let report = real.run(async |job: Job| match job.rank() {
        0 => {
            job.serve(async {
                loop {
                    job.sleep(MILLISECOND).await
                }
            })
            .await
        }
        _ => job.lookup("misspelt").await.map(drop),
    });
    assert_eq!(report.outcome, Outcome::Hang);
}

#[test]
#[ignore = "needs libfabric"]
fn an_attached_job_outlives_its_shm_endpoints() -> Result {
    let job = Libfabric::new("shm").unwrap().attach()?;
    let endpoint = job.endpoint(Caps::MSG | Caps::RMA)?;
    let name = String::from_utf8(endpoint.name()?).unwrap();
    let file = std::path::Path::new("/dev/shm")
        .join(name.trim_end_matches('\0').split_once("://").unwrap().1);
    let pool = Memory::new([0_u8; 8]);
    let receive = endpoint.recv(&endpoint.register_memory(&pool, Access::LOCAL)?);
    drop(endpoint.register(8, Access::REMOTE)?);
    assert!(file.exists());
    drop((receive, endpoint));
    assert!(!file.exists() && pool.into_inner::<[u8; 8]>().is_ok());
    Ok(())
}
