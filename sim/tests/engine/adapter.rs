//! The simulated adapter, driven by seeded calls, with its invariants checked after each step.

use muslin_models::device::Device;
use muslin_models::random::mix;
use muslin_sim::fabric::{Caller, Fabric, Limits, Memory, Protection, Rulebook};
use muslin_sim::faults::{Kind as FaultKind, Schedule};
use muslin_verbs::*;
use muslin_wire::Wire;

const BYTES: usize = 1 << 14;
const RANKS: [usize; 2] = [0, 1];
const QUEUE: u32 = 15;

/// Each rank's addresses run from 0.
struct Arrays([Vec<u8>; 2]);

impl Arrays {
    fn part(&mut self, rank: usize, address: u64, len: usize) -> Option<&mut [u8]> {
        self.0[rank].get_mut(address as usize..)?.get_mut(..len)
    }
}

impl Memory for Arrays {
    fn read(&mut self, rank: usize, address: u64, into: &mut [u8]) -> bool {
        self.part(rank, address, into.len())
            .map(|it| into.copy_from_slice(it))
            .is_some()
    }

    fn write(&mut self, rank: usize, address: u64, from: &[u8]) -> bool {
        self.part(rank, address, from.len())
            .map(|it| it.copy_from_slice(from))
            .is_some()
    }

    fn protection(&mut self, rank: usize, address: u64, len: usize) -> Protection {
        self.part(rank, address, len)
            .map_or(Protection::Hole(0), |_| Protection::Writable)
    }
}

#[derive(Clone, Copy, Default)]
struct Side {
    context: Handle,
    pd: Handle,
    mr: Handle,
    key: u32,
    cq: Handle,
    qp: Handle,
    number: u32,
    ah: Handle,
}

struct Job {
    fabric: Fabric<Arrays>,
    sides: [Side; 2],
    random: u64,
}

impl Job {
    /// Two ranks with a queue pair each, ready to send to each other.
    fn new(device: &str, qp_type: u32, seed: u64, faults: &[String]) -> Self {
        let device = Device::load(device).unwrap();
        let faults = faults.iter().map(|it| it.parse().unwrap()).collect();
        let schedule = Schedule {
            is_checked: true,
            is_traced: true,
            ..Schedule::seeded(seed, faults, true)
        };
        let memory = Arrays([vec![0; BYTES], vec![0; BYTES]]);
        let mut fabric = Fabric::new(
            Rulebook::new(device.stand_in_model()),
            &schedule,
            Limits::default(),
            memory,
        );
        fabric.install(device);
        RANKS.iter().for_each(|host| _ = fabric.add_rank(*host));
        let mut job = Self {
            fabric,
            sides: Default::default(),
            random: seed,
        };
        job.sides = RANKS.map(|rank| job.open(rank, qp_type));
        RANKS
            .into_iter()
            .for_each(|rank| job.connect(rank, qp_type));
        job
    }

    fn pick(&mut self, choices: u64) -> u64 {
        self.random = mix(self.random, 1);
        self.random % choices
    }

    fn call(&mut self, rank: usize, call: Call) -> Reply {
        self.fabric
            .call_verbs(
                Caller {
                    rank,
                    is_direct: true,
                    ..Caller::default()
                },
                &call,
            )
            .0
    }

    fn create(&mut self, rank: usize, call: Call) -> (Handle, u32) {
        match self.call(rank, call) {
            Reply::Created { handle, number } | Reply::Qp { handle, number, .. } => {
                (handle, number)
            }
            other => panic!("{other:?}"),
        }
    }

    fn open(&mut self, rank: usize, qp_type: u32) -> Side {
        let context = self.create(rank, Call::Open { adapter: 0 }).0;
        let pd = self.create(rank, Call::AllocPd { context }).0;
        let spec = RegionSpec {
            pd,
            len: BYTES as u64,
            access: 0xf,
            ..RegionSpec::default()
        };
        let (mr, key) = self.create(rank, Call::Register { spec, former: None });
        let cq = self
            .create(
                rank,
                Call::CreateCq {
                    context,
                    size: 4 * QUEUE,
                    channel: None,
                    vector: 0,
                    ignores_overrun: false,
                },
            )
            .0;
        let cap = QpCap {
            max_send_wr: QUEUE,
            max_recv_wr: QUEUE,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 32,
        };
        let spec = QpSpec {
            pd,
            send_cq: cq,
            recv_cq: cq,
            cap,
            qp_type,
            ..QpSpec::default()
        };
        let (qp, number) = self.create(rank, Call::CreateQp { spec });
        Side {
            context,
            pd,
            mr,
            key,
            cq,
            qp,
            number,
            ah: 0,
        }
    }

    fn connect(&mut self, rank: usize, qp_type: u32) {
        let (own, peer) = (self.sides[rank], self.sides[1 - rank]);
        let Reply::Gid { gid, .. } = self.call(
            1 - rank,
            Call::QueryGid {
                context: peer.context,
                port: 1,
                index: 0,
            },
        ) else {
            panic!()
        };
        let grh = GlobalRoute {
            dgid: gid,
            ..GlobalRoute::default()
        };
        let ah_attr = AhAttr {
            grh,
            dlid: 2 - rank as u16,
            is_global: 1,
            port_num: 1,
            ..AhAttr::default()
        };
        self.sides[rank].ah = self
            .create(
                rank,
                Call::CreateAh {
                    pd: own.pd,
                    attr: ah_attr,
                },
            )
            .0;
        let (path, responder) = (
            mask::AV | mask::PATH_MTU | mask::DEST_QPN | mask::RQ_PSN,
            mask::MAX_DEST_RD_ATOMIC | mask::MIN_RNR_TIMER,
        );
        let masks = match qp_type {
            qp_type::RC => [
                mask::ACCESS_FLAGS,
                path | responder,
                mask::TIMEOUT | mask::RETRY_CNT | mask::RNR_RETRY | mask::MAX_QP_RD_ATOMIC,
            ],
            qp_type::UC => [mask::ACCESS_FLAGS, path, 0],
            qp_type::UD => [mask::QKEY, 0, 0],
            _ => [mask::QKEY, 0, mask::RNR_RETRY],
        };
        for (index, common) in [mask::PKEY_INDEX | mask::PORT, 0, mask::SQ_PSN]
            .into_iter()
            .enumerate()
        {
            let attr = QpAttr {
                qp_state: index as u32 + 1,
                port_num: 1,
                qp_access_flags: 0xe,
                path_mtu: 1,
                dest_qp_num: peer.number,
                ah_attr,
                // The sequence numbers wrap within the run.
                rq_psn: 0xff_fff0,
                sq_psn: 0xff_fff0,
                max_rd_atomic: 2,
                max_dest_rd_atomic: 2,
                min_rnr_timer: 1,
                timeout: 10,
                retry_cnt: 7,
                rnr_retry: 7,
                ..QpAttr::default()
            };
            self.create(
                rank,
                Call::ModifyQp {
                    qp: own.qp,
                    attr: Box::new(attr),
                    mask: mask::STATE | common | masks[index],
                },
            );
        }
    }

    fn send(&self, rank: usize, opcode: u32, (wr_id, addr, length): (u64, u64, u32)) -> Call {
        let (own, peer) = (self.sides[rank], self.sides[1 - rank]);
        let request = SendRequest {
            wr_id,
            opcode,
            flags: send_flag::SIGNALED,
            num_sge: 1,
            sges: vec![Sge {
                addr,
                length,
                lkey: own.key,
            }],
            rkey: peer.key,
            compare_add: 1,
            ah: own.ah,
            remote_qpn: peer.number,
            ..SendRequest::default()
        };
        Call::PostSend {
            qp: own.qp,
            requests: vec![request],
            batch: None,
        }
    }

    fn receive(&self, rank: usize, (wr_id, addr, length): (u64, u64, u32)) -> Call {
        let request = RecvRequest {
            wr_id,
            num_sge: 1,
            sges: vec![Sge {
                addr,
                length,
                lkey: self.sides[rank].key,
            }],
        };
        Call::PostRecv {
            queue: self.sides[rank].qp,
            is_shared: false,
            requests: vec![request],
        }
    }

    fn poll(&mut self, rank: usize) -> Vec<Wc> {
        match self.call(
            rank,
            Call::Poll {
                cq: self.sides[rank].cq,
                count: 64,
            },
        ) {
            Reply::Completions { entries, .. } => entries.iter().map(|it| it.wc).collect(),
            other => panic!("{other:?}"),
        }
    }

    /// Returns whether anything was due.
    fn step(&mut self) -> bool {
        while self.fabric.next_woken().is_some() {}
        self.fabric.step()
    }

    /// Any call, of the connection manager's too.
    fn any_call(&mut self, rank: usize) -> Call {
        let (own, buffer) = (
            self.sides[rank],
            (
                0,
                8 * self.pick(64),
                [0, 8, 8, 100, 5000][self.pick(5) as usize],
            ),
        );
        let (handle, address) = (self.pick(24) as Handle, ([127, 0, 0, 1], 7).into());
        let cm_calls = [
            CmCall::Bind { address },
            CmCall::Listen,
            CmCall::ResolveAddr {
                source: None,
                destination: address,
            },
            CmCall::ResolveRoute,
            CmCall::Connect {
                param: ConnParam::default(),
            },
            CmCall::Accept { param: None },
            CmCall::Attach { qp: own.qp },
            CmCall::Reject {
                private_data: Vec::new(),
            },
            CmCall::Establish,
            CmCall::Notify,
            CmCall::Disconnect,
            CmCall::Migrate {
                channel: handle - handle % 2,
            },
            CmCall::InitQpAttr {
                state: self.pick(5) as u32,
            },
        ];
        let kinds = [
            Kind::Context,
            Kind::Pd,
            Kind::Mr,
            Kind::Channel,
            Kind::Cq,
            Kind::Srq,
            Kind::Qp,
            Kind::Ah,
            Kind::CmChannel,
            Kind::CmId,
        ];
        let kind = kinds[self.pick(10) as usize];
        match self.pick(100) {
            0..30 => {
                let opcode = self.pick(7) as u32;
                self.send(rank, opcode, buffer)
            }
            30..45 => self.receive(rank, buffer),
            45..58 => Call::Poll {
                cq: own.cq,
                count: self.pick(4) as usize,
            },
            58..60 => Call::ModifyQp {
                qp: own.qp,
                attr: Box::new(QpAttr {
                    qp_state: self.pick(7) as u32,
                    ..QpAttr::default()
                }),
                mask: mask::STATE,
            },
            60..63 => Call::Destroy { kind, handle },
            63 => Call::Register {
                spec: RegionSpec {
                    pd: own.pd,
                    len: 100,
                    ..RegionSpec::default()
                },
                former: Some(own.mr),
            },
            64 => Call::ResizeCq {
                cq: own.cq,
                size: self.pick(8) as u32,
            },
            65 => Call::CreateSrq {
                pd: own.pd,
                attr: SrqAttr {
                    max_wr: 2,
                    ..SrqAttr::default()
                },
            },
            66 => Call::ModifySrq {
                srq: handle,
                attr: SrqAttr {
                    max_wr: 1,
                    max_sge: 1,
                    srq_limit: 1,
                },
                mask: self.pick(4) as u32,
            },
            67 => Call::CreateQp {
                spec: QpSpec {
                    pd: own.pd,
                    send_cq: own.cq,
                    recv_cq: own.cq,
                    srq: Some(handle),
                    qp_type: qp_type::RC,
                    ..QpSpec::default()
                },
            },
            68 => Call::Notify {
                cq: own.cq,
                is_solicited_only: false,
            },
            69..74 => Call::NextEvent {
                kind,
                source: handle,
            },
            _ => Call::Cm {
                id: 15 + self.pick(5) as Handle,
                call: cm_calls[self.pick(13) as usize].clone(),
            },
        }
    }

    /// The call with one of its words overwritten, if it is still a call.
    fn scribbled(&mut self, call: &Call) -> Option<Call> {
        let mut words = Vec::new();
        call.put(&mut words);
        let (place, values) = (
            self.pick(words.len() as u64),
            [
                self.pick(24),
                1 << self.pick(64),
                u64::MAX - self.pick(8),
                u32::MAX.into(),
            ],
        );
        words[place as usize] = values[self.pick(4) as usize];
        Call::take(&mut &words[..])
    }
}

const TARGETS: [(&str, u32); 6] = [
    ("roce", qp_type::RC),
    ("soft-roce", qp_type::RC),
    ("ib", qp_type::UC),
    ("ib", qp_type::UD),
    ("efa", qp_type::DRIVER),
    ("efa", qp_type::UD),
];

/// Returns how many completions were polled.
fn swarm(seed: u64) -> usize {
    let faults = Vec::from_iter(FaultKind::ALL[1..].iter().map(ToString::to_string));
    let (device, qp_type) = TARGETS[seed as usize % TARGETS.len()];
    let (mut job, mut completions) = (
        Job::new(
            device,
            qp_type,
            seed,
            &faults[..faults.len() * (seed as usize / 6 % 2)],
        ),
        0,
    );
    for rank in RANKS {
        job.call(rank, Call::CreateCmChannel);
    }
    for (rank, channel) in RANKS.into_iter().zip([13, 14]) {
        job.create(
            rank,
            Call::CreateCmId {
                channel,
                port_space: port_space::TCP,
                qp_type: qp_type::RC,
            },
        );
    }
    for _ in 0..600 {
        let rank = job.pick(2) as usize;
        let call = job.any_call(rank);
        let call = if job.pick(12) == 0 {
            job.scribbled(&call)
        } else {
            Some(call)
        };
        if let Some(Reply::Completions { entries, .. }) = call
            .filter(|_| !job.fabric.is_killed(rank))
            .map(|it| job.call(rank, it))
        {
            completions += entries.len();
        }
        (0..job.pick(3)).for_each(|_| _ = job.step());
    }
    RANKS.into_iter().for_each(|rank| job.fabric.end_rank(rank));
    assert!(
        (0..10_000).any(|_| !job.step()),
        "seed {seed} never comes to rest"
    );
    job.fabric.findings(false, Vec::new());
    completions
}

#[test]
fn any_calls_under_any_faults_keep_the_invariants() {
    assert!((0..240).map(swarm).sum::<usize>() > 2400);
}

#[test]
#[ignore = "takes long"]
fn slow_many_more_calls_keep_the_invariants() {
    assert!((240..2400).map(swarm).sum::<usize>() > 21_600);
}

/// Rank 0 alternates numbered sends with increments of one word. Receives are posted late.
fn reliable_run(device: &str, qp_type: u32, seed: u64) -> (Vec<u64>, Job) {
    const MESSAGES: u64 = 60;
    let faults = [
        "lost-message:chance=1/10",
        "late-message:chance=1/10,for=30us",
        "partition:chance=1/40,for=50us",
        "link-down:chance=1/40,for=50us",
    ];
    let mut job = Job::new(device, qp_type, seed, &faults.map(String::from));
    let (mut posted, mut awaited, mut finished, mut received) = (0, 0, 0, Vec::new());
    let slot = |number: u64| (number, 8 + 8 * number, 8);
    while finished < 2 * MESSAGES || received.len() < MESSAGES as usize {
        if posted < 2 * MESSAGES {
            job.fabric
                .memory()
                .write(0, slot(posted).1, &posted.to_le_bytes());
            let other = if qp_type == qp_type::RC {
                opcode::ATOMIC_FETCH_AND_ADD
            } else {
                opcode::RDMA_READ
            };
            let call = job.send(
                0,
                if posted % 2 == 0 { opcode::SEND } else { other },
                slot(posted),
            );
            posted += u64::from(matches!(job.call(0, call), Reply::Done));
        }
        if awaited < MESSAGES && job.pick(6) == 0 {
            awaited += u64::from(matches!(
                job.call(1, job.receive(1, slot(awaited))),
                Reply::Done
            ));
        }
        job.step();
        for (rank, wc) in RANKS
            .map(|rank| (rank, job.poll(rank)))
            .into_iter()
            .flat_map(|(rank, all)| all.into_iter().map(move |it| (rank, it)))
        {
            assert_eq!(wc.status, status::SUCCESS, "seed {seed}");
            assert!(
                rank == 1 || qp_type != qp_type::RC || wc.wr_id == finished,
                "seed {seed} completes out of order"
            );
            let bytes = job.fabric.memory().part(1, slot(wc.wr_id).1, 8).unwrap();
            received.extend((rank == 1).then(|| u64::from_le_bytes(bytes.try_into().unwrap()) / 2));
            finished += u64::from(rank == 0);
        }
    }
    (received, job)
}

#[test]
fn rc_carries_out_each_request_once_and_in_order_whatever_is_lost() {
    for seed in 1..60 {
        let (received, mut job) = reliable_run("roce", qp_type::RC, seed);
        assert_eq!(received, Vec::from_iter(0..60), "seed {seed}");
        assert_eq!(job.fabric.memory().0[1][0], 60, "seed {seed}");
    }
}

#[test]
fn srd_delivers_each_message_once_and_in_any_order() {
    for seed in 1..60 {
        let (mut received, _) = reliable_run("efa", qp_type::DRIVER, seed);
        assert!(!received.is_sorted(), "seed {seed}");
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..60), "seed {seed}");
    }
}
