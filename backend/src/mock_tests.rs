//! The backend on a mock of providers that need hardware.

use std::rc::Rc;

use muslin_sys as sys;
use muslin_transport::*;

use crate::fabric::mock::{Offer, STATE, count_open, fabric_with};
use crate::job::Rank;

const PEER: Addr = Addr::rank(0);

fn offer(provider: &'static str) -> Offer {
    Offer {
        provider,
        fabric: provider,
        mode: Mode::empty(),
        mr_mode: MrMode::empty(),
    }
}

fn with_mr_mode(provider: &'static str, mr_mode: MrMode) -> Offer {
    Offer {
        mr_mode,
        ..offer(provider)
    }
}

fn job_with(offer: Offer) -> Job {
    Job::new(Rc::new(Rank::alone(fabric_with(&[offer], None))))
}

fn open(job: &Job, caps: Caps) -> Result<Endpoint> {
    let info = job.get_info(&Hints::new(caps))?;
    let domain = job.domain(&info)?;
    let endpoint = domain.endpoint(&info)?;
    endpoint.bind_av(&domain.av()?)?;
    endpoint.bind_cq(&domain.cq(0)?, Flags::SEND | Flags::RECV)?;
    endpoint.enable()?;
    endpoint.av()?.insert(&endpoint.name()?)?;
    Ok(endpoint)
}

fn code_of<T>(result: Result<T>) -> Option<Code> {
    result.err().and_then(|error| error.code())
}

#[test]
fn a_post_without_its_capability_never_reaches_the_provider() -> Result {
    let write = Op::inject_write(b"", PEER, RemoteSpan::default());
    let (send, receive) = (Op::inject(b"", PEER), Op::new(OpKind::Recv, Addr::UNSPEC));
    let cases = [
        (Caps::RMA | Caps::REMOTE_WRITE, &write, Some("FI_WRITE")),
        (Caps::RMA | Caps::READ, &write, Some("FI_WRITE")),
        (Caps::MSG, &write, Some("FI_RMA")),
        (Caps::MSG | Caps::RECV, &send, Some("FI_SEND")),
        (Caps::TAGGED, &send, Some("FI_MSG")),
        (Caps::MSG | Caps::SEND, &receive, Some("FI_RECV")),
        (Caps::RMA | Caps::MSG | Caps::RECV, &write, None),
        (Caps::RMA | Caps::MSG | Caps::REMOTE_WRITE, &send, None),
        (Caps::MSG | Caps::RECV, &receive, None),
    ];
    for provider in ["psm2", "psm3", "unheard-of"] {
        for (caps, op, missing) in cases {
            let posted = open(&job_with(offer(provider)), caps)?.post(op);
            let posts = STATE.with_borrow(|state| state.posts);
            assert_eq!(posts, usize::from(missing.is_none()), "{caps}");
            match missing {
                Some(name) => assert!(posted.unwrap_err().to_string().contains(name), "{caps}"),
                None => posted?,
            }
        }
    }
    // gni fails such a write by itself, and users want to reproduce that.
    open(&job_with(offer("gni")), Caps::RMA | Caps::REMOTE_WRITE)?.post(&write)
}

#[test]
fn nothing_is_sent_to_a_blank_name() -> Result {
    let endpoint = open(&job_with(offer("psm3")), Caps::MSG)?;
    let blank = endpoint.av()?.insert(&[0; 8])?;
    assert_eq!(
        code_of(endpoint.post(&Op::inject(b"", blank))),
        Some(Code::EINVAL)
    );
    assert_eq!(STATE.with_borrow(|state| state.posts), 0);
    Ok(())
}

#[test]
fn rma_stays_among_regions_unless_the_provider_checks_keys() -> Result {
    let cases = [
        (with_mr_mode("efa", MrMode::VIRT_ADDR), false),
        // efa's own domain may lack `FI_MR_VIRT_ADDR`, but the shm domain inside it always has it.
        (offer("efa"), false),
        (with_mr_mode("lnx", MrMode::VIRT_ADDR), false),
        (with_mr_mode("unheard-of", MrMode::BASIC), false),
        (with_mr_mode("verbs;ofi_rxm", MrMode::VIRT_ADDR), true),
        (offer("unheard-of"), true),
    ];
    let victim = Box::new(0u64);
    let stray = RemoteSpan {
        addr: std::ptr::from_ref(&*victim).addr() as u64,
        ..RemoteSpan::default()
    };
    for (offer, is_passed_on) in cases {
        let endpoint = open(&job_with(offer), Caps::RMA)?;
        let posted = endpoint.post(&Op::inject_write(b"", PEER, stray));
        assert_eq!(posted.is_ok(), is_passed_on, "{}", offer.provider);
        if !offer.mr_mode.is_empty() {
            let region = endpoint.register(8, Access::REMOTE)?;
            endpoint.post(&Op::inject_write(b"", PEER, region.remote()))?;
        }
    }
    Ok(())
}

#[test]
fn efa_means_its_full_fabric_unless_the_other_is_named() -> Result {
    let direct = Offer {
        fabric: "efa-direct",
        ..offer("efa")
    };
    let ask =
        |fabric| fabric_with(&[direct, offer("efa")], fabric).get_info(&Hints::new(Caps::MSG));
    assert_eq!(ask(None)?.fabric, "efa");
    assert_eq!(ask(Some("efa-direct"))?.fabric, "efa-direct");
    let error = ask(Some("direct")).unwrap_err().to_string();
    assert!(
        error.ends_with("no fabric `direct` that is running; it has efa, efa-direct"),
        "{error}"
    );
    // Before API 1.18, efa leaves RDMA switched off on its early device generations.
    assert_eq!(STATE.with_borrow(|state| state.api), sys::fi_version(1, 18));
    Ok(())
}

#[test]
fn opx_is_found_and_its_vectors_outlive_the_call() -> Result {
    let job = job_with(Offer {
        mode: Mode::ASYNC_IOV,
        ..offer("opx")
    });
    assert_eq!(job.get_info(&Hints::default())?.endpoint, EndpointType::Rdm);
    let datagrams = Hints::new(Caps::MSG).endpoint(EndpointType::Dgram);
    assert_eq!(code_of(job.get_info(&datagrams)), Some(Code::ENODATA));

    let endpoint = open(&job, Caps::MSG)?;
    let region = endpoint.buffer(64)?;
    let post = |len| -> Result<_> {
        endpoint.post(&Op::send(region.span(..len), PEER).and(region.span(..1)))?;
        Ok(STATE.with_borrow(|state| state.vector.unwrap()))
    };
    let (first, second) = (post(10)?, post(20)?);
    let lengths = [first, second].map(|(iov, count)| {
        // SAFETY: the operations are pending, so the backend must still hold their vectors.
        let vector = unsafe { std::slice::from_raw_parts(iov, count) };
        Vec::from_iter(vector.iter().map(|iov| iov.iov_len))
    });
    assert_eq!(lengths, [[10, 1], [20, 1]]);
    Ok(())
}

#[test]
fn an_unsupported_mode_bit_is_refused_by_name() {
    let with_mode = |mode| Offer {
        mode,
        ..offer("opx")
    };
    let cases = [
        (with_mode(Mode::MSG_PREFIX), "FI_MSG_PREFIX"),
        (
            with_mode(Mode::RX_CQ_DATA | Mode::CONTEXT2),
            "FI_RX_CQ_DATA",
        ),
        (with_mr_mode("opx", MrMode::RAW), "FI_MR_RAW"),
    ];
    for (offer, name) in cases {
        let error = job_with(offer)
            .get_info(&Hints::new(Caps::MSG))
            .unwrap_err();
        assert!(
            error.to_string().contains(&format!("demands {name},")),
            "{error}"
        );
    }
}

#[test]
fn an_endpoint_may_be_dropped_before_the_regions_that_are_bound_to_it() -> Result {
    for mr_mode in [MrMode::ENDPOINT, MrMode::ENDPOINT | MrMode::LOCAL] {
        let job = job_with(with_mr_mode("cxi", mr_mode));
        let endpoint = open(&job, Caps::MSG | Caps::RMA)?;
        let kept = endpoint.register(8, Access::REMOTE)?;
        kept.write_u64(0, 42)?;
        endpoint.post(&Op::recv(&endpoint.buffer(8)?))?;
        drop(endpoint);
        let classes = [sys::FI_CLASS_EP, sys::FI_CLASS_MR, sys::FI_CLASS_CQ];
        assert_eq!(classes.map(count_open), [0; 3]);
        assert_eq!(kept.read_u64(0)?, 42);
        drop(kept);
        assert_eq!(STATE.with_borrow(|state| state.open.len()), 0);
    }
    Ok(())
}

#[test]
fn closed_registrations_pin_only_so_much_memory() -> Result {
    let job = job_with(with_mr_mode("efa", MrMode::BASIC));
    let endpoint = open(&job, Caps::RMA)?;
    for _ in 0..1500 {
        endpoint.register(8, Access::REMOTE)?;
    }
    assert_eq!(count_open(sys::FI_CLASS_MR), 1024);
    drop((endpoint, job));
    assert_eq!(STATE.with_borrow(|state| state.open.len()), 0);
    Ok(())
}

#[test]
fn a_multi_receive_buffer_is_held_until_an_entry_releases_it() -> Result {
    let job = job_with(with_mr_mode("unheard-of", MrMode::LOCAL));
    let endpoint = open(&job, Caps::MSG | Caps::MULTI_RECV)?;
    endpoint.post(
        &Op::recv(&endpoint.buffer(64)?)
            .flags(Flags::MULTI_RECV)
            .context(7),
    )?;
    // The manual lets the release be an entry of its own, with no other flag.
    for (flags, registrations) in [(sys::FI_MSG | sys::FI_RECV, 1), (sys::FI_MULTI_RECV, 0)] {
        STATE.with_borrow_mut(|state| state.entries.push_back(flags));
        assert_eq!(endpoint.rx_cq()?.poll()?.unwrap().context, Some(7));
        assert_eq!(count_open(sys::FI_CLASS_MR), registrations);
    }
    Ok(())
}

#[test]
fn a_receive_has_an_iov_limit_of_its_own() -> Result {
    let endpoint = open(&job_with(offer("unheard-of")), Caps::MSG)?;
    let region = endpoint.buffer(8)?;
    endpoint.post(&Op::send(&region, PEER).and(&region))?;
    let received = endpoint.post(&Op::recv(&region).and(&region));
    assert_eq!(code_of(received), Some(Code::EINVAL));
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn the_attributes_of_device_memory_reach_the_provider() -> Result {
    let job = job_with(with_mr_mode("efa", MrMode::HMEM));
    let endpoint = open(&job, Caps::MSG | Caps::HMEM)?;
    let told = |spec: RegionSpec| -> Result<_> {
        let region = endpoint.register_with(&spec)?;
        region.write_u64(0, 7)?;
        endpoint.post(&Op::recv(&region))?;
        Ok(STATE.with_borrow_mut(|state| (state.attributes.take(), state.descriptor != 0)))
    };
    let host = RegionSpec::new(100, Access::LOCAL);
    assert_eq!(told(host)?, (Some((0, 0, 0, 100, None)), false));
    assert_eq!(
        told(host.on_device(Iface::Rocr, 3))?,
        (Some((2, 3, 0, 100, None)), true)
    );
    let file = Some("/memfd:muslin-dmabuf (deleted)".into());
    let dmabuf = host.on_device(Iface::Cuda, 1).dmabuf();
    assert_eq!(
        told(dmabuf)?,
        (Some((1, 1, sys::FI_MR_DMABUF, 100, file)), true)
    );
    assert_eq!(told(RegionSpec::unregistered(100))?, (None, false));
    Ok(())
}

#[test]
fn unregistered_memory_never_reaches_a_provider_that_demands_descriptors() -> Result {
    let endpoint = open(&job_with(with_mr_mode("verbs", MrMode::LOCAL)), Caps::MSG)?;
    let region = endpoint.register_with(&RegionSpec::unregistered(8));
    assert_eq!(code_of(region), Some(Code::EINVAL));
    Ok(())
}
