//! The attributes of device memory, and the choice of a NIC, on real providers.

use muslin_transport::{Access, Addr, Caps, Code, Hints, Iface, RegionSpec};

use crate::support::{is_old, on, passes, refused};

#[test]
#[ignore = "needs libfabric: shm"]
fn shm_takes_host_memory_under_hmem_and_judges_a_device_itself() {
    let _ = passes(on("shm"), |job| async move {
        let endpoint = job.open(Caps::MSG | Caps::HMEM).await?;
        let host = RegionSpec::new(64, Access::LOCAL);
        let mut specs = vec![
            host.on_device(Iface::System, 0),
            RegionSpec::unregistered(64),
        ];
        match is_old() {
            true => refused(endpoint.register_with(&host.dmabuf()), Code::EBADFLAGS),
            false => specs.push(host.dmabuf()),
        }
        for spec in specs {
            let region = endpoint.register_with(&spec)?;
            region.write_u64(0, 42 + job.rank() as u64)?;
            let received = endpoint.recv(region.span(8..16));
            endpoint
                .send(region.span(..8), Addr::rank(1 - job.rank()))
                .await?;
            received.await?;
            assert_eq!(region.read_u64(8)?, 43 - job.rank() as u64);
        }
        // No libfabric that these tests use has this interface.
        refused(
            endpoint.register_with(&host.on_device(Iface::Neuron, 0)),
            Code::ENOSYS,
        );
        endpoint.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp"]
fn each_index_is_another_domain_until_there_are_no_more() {
    let _ = passes(on("tcp-rxm").ranks(1), |job| async move {
        let ask = |nic| job.get_info(&Hints::new(Caps::MSG).nic(nic));
        let mut names = Vec::from_iter((0..).map_while(|nic| Some(ask(nic).ok()?.domain)));
        let count = names.len();
        refused(ask(count), Code::ENODATA);
        assert_eq!(names[0], "lo");
        names.sort();
        names.dedup();
        assert_eq!(names.len(), count);
        Ok(())
    });
}
