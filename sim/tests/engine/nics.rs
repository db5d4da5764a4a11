//! Several NICs on a host.

use muslin_sim::Sim;
use muslin_transport::{Addr, Caps, Code, Hints, Job, Op, Outcome};

use crate::sim;

/// The microseconds in which rank 1 gets 16 MiB through each of two endpoints, on these NICs.
fn time_over(sim: Sim, nics: [usize; 2]) -> f64 {
    const SIZE: usize = 16 << 20;
    let report = sim.plain_timing().run(async |job: Job| {
        let mut rails = Vec::new();
        for nic in nics {
            let endpoint = job.open(Hints::new(Caps::MSG).nic(nic)).await?;
            rails.push((endpoint.buffer(SIZE)?, endpoint));
        }
        job.barrier().await?;
        let start = job.now();
        let transfers = Vec::from_iter(rails.iter().map(|(buffer, endpoint)| {
            endpoint.start(match job.rank() {
                0 => Op::send(buffer, Addr::rank(1)),
                _ => Op::recv(buffer),
            })
        }));
        for transfer in transfers {
            transfer.await?;
        }
        if job.rank() == 1 {
            job.observe("time", (job.now() - start).as_micros());
        }
        job.barrier().await
    });
    assert!(report.is_ok(), "{report}");
    report.observed("time").unwrap().parse().unwrap()
}

#[test]
fn two_nics_give_twice_the_bandwidth_of_one() {
    let one = time_over(sim("ideal"), [0, 0]);
    assert_eq!(time_over(sim("ideal").nics(2), [1, 1]), one);
    let ratio = one / time_over(sim("ideal").nics(2), [0, 1]);
    assert!((1.95..=2.0).contains(&ratio), "{ratio}");
}

fn domains_of(sim: Sim) -> String {
    let report = sim.run(async |job: Job| {
        let ask = |nic| job.get_info(&Hints::new(Caps::MSG).nic(nic));
        let names = Vec::from_iter((0..).map_while(|nic| Some(ask(nic).ok()?.domain)));
        assert_eq!(ask(names.len()).unwrap_err().code(), Some(Code::ENODATA));
        job.observe("domains", names.join(" "));
        Ok(())
    });
    report.observed("domains").expect("the run ends").into()
}

#[test]
fn each_nic_has_a_domain_that_is_named_as_its_provider_names_it() {
    assert_eq!(domains_of(sim("cxi").nics(3)), "cxi0 cxi1 cxi2");
    assert_eq!(domains_of(sim("efa").nics(2)), "efa_0-rdm efa_1-rdm");
    assert_eq!(domains_of(sim("tcp-rxm").nics(2)), "eth0 eth1");
    assert_eq!(domains_of(sim("shm-1.17").nics(2)), "shm-1.17");
    assert_eq!(domains_of(sim("cxi")), "cxi-2.6");
}

#[test]
fn a_number_of_nics_that_no_host_has_is_an_error() {
    for nics in [0, 17, usize::MAX] {
        let report = sim("ideal").nics(nics).run(async |_| Ok(()));
        assert_eq!(report.outcome, Outcome::Error);
        assert!(report.to_string().contains("1 to 16 NICs"), "{report}");
    }
}
