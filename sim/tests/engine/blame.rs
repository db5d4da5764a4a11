//! A buffer that is unmapped under an operation, which only a driver of real processes can meet.

use muslin_models::Model;
use muslin_sim::fabric::{Fabric, Memory, Place, Post, RegionAttr, Rulebook, Segment};
use muslin_sim::faults::Schedule;
use muslin_transport::*;

const BUFFER: Segment = Segment {
    address: 0x1000,
    len: 64 << 10,
    region: None,
};

/// All zeros, but for a rank that has unmapped everything.
struct Unmapped(Option<usize>);

impl Memory for Unmapped {
    fn read(&mut self, rank: usize, _: u64, _: &mut [u8]) -> bool {
        self.0 != Some(rank)
    }

    fn write(&mut self, rank: usize, _: u64, _: &[u8]) -> bool {
        self.0 != Some(rank)
    }
}

fn open(fabric: &mut Fabric<Unmapped>, host: usize) -> Result<(EndpointId, AvId, RemoteSpan)> {
    let rank = fabric.add_rank(host);
    let mut hints = Hints::new(Caps::MSG | Caps::RMA);
    hints.progress = Some(Progress::Auto);
    let info = fabric.get_info(rank, &hints)?;
    let domain = fabric.open_domain(rank, &info)?;
    let endpoint = fabric.open_endpoint(rank, domain, &info)?;
    let av = fabric.open_av(rank, domain, None, 0)?;
    let cq = Binding::Cq {
        cq: fabric.open_cq(rank, domain, Default::default())?,
        directions: Flags::SEND | Flags::RECV,
        selective: false,
    };
    fabric.bind(rank, endpoint, Binding::Av(av))?;
    fabric.bind(rank, endpoint, cq)?;
    fabric.enable(rank, endpoint)?;
    let Segment { address, len, .. } = BUFFER;
    let region = fabric.register(
        rank,
        domain,
        &RegionAttr::new((address, len), Access::REMOTE),
    )?;
    let (addr, key) = (region.base, region.key);
    Ok((endpoint, av, RemoteSpan { addr, len, key }))
}

/// Rank 0 sends or writes to rank 1, and before the bytes move one of them unmaps its memory.
fn findings(call: &'static str, kind: OpKind, culprit: usize) -> Result<Vec<Finding>> {
    let rulebook = Rulebook::new(Model::named("ideal").unwrap());
    let mut fabric = Fabric::new(
        rulebook,
        &Schedule::seeded(0, [].into(), false),
        Default::default(),
        Unmapped(None),
    );
    let ((initiator, av, _), (target, _, remote)) = (open(&mut fabric, 0)?, open(&mut fabric, 1)?);
    let name = fabric.name(1, Object::Endpoint(target))?;
    let remote = [remote];
    let receive = Post {
        call: "fi_recv",
        kind: OpKind::Recv,
        peer: Addr::UNSPEC,
        tag: None,
        ignore: 0,
        data: None,
        flags: None,
        context: None,
        is_inject: false,
        local: &[BUFFER],
        bytes: None,
        remote: &[],
        atomic: None,
        vectors: &[],
        place: Place::Unknown,
    };
    let transfer = Post {
        call,
        kind,
        peer: fabric.av_insert(0, av, &name)?,
        remote: if kind == OpKind::Send { &[] } else { &remote },
        // So that the buffer is read only as the bytes land.
        flags: Some(Flags::DELIVERY_COMPLETE),
        ..receive
    };
    fabric.post(1, target, &receive)?;
    fabric.post(0, initiator, &transfer)?;
    fabric.memory().0 = Some(culprit);
    while fabric.step() {}
    Ok(fabric.findings(false, Vec::new()))
}

#[test]
fn an_unmapped_buffer_is_blamed_on_its_own_rank() {
    let table = [
        ("fi_send", OpKind::Send, 0, "Rank 0's fi_send"),
        ("fi_send", OpKind::Send, 1, "Rank 1's fi_recv"),
        ("fi_write", OpKind::Write, 0, "Rank 0's fi_write"),
    ];
    for (call, kind, culprit, subject) in table {
        let found = findings(call, kind, culprit).unwrap();
        let messages: Vec<_> = found.into_iter().map(|it| it.message).collect();
        let expected = format!("{subject} reached memory that is not mapped.");
        assert_eq!(messages, [expected]);
    }
}
