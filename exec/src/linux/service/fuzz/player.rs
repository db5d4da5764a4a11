//! A sound program of two ranks, as the requests that it makes.

use std::process::{Child, Command, Stdio};

use muslin_provider::protocol::{
    Buffer, Description, Opening, OptionAccess, Patience, Post, Query, Remote, Reply, Request,
    Verb, Wire,
};
use muslin_sys::*;
use muslin_transport::Outcome;
use proptest::sample::Index;

use procfs_core::FromRead;
use procfs_core::process::{MMapPath, MemoryMaps};

use crate::Launch;
use crate::linux::os::Pid;
use crate::linux::service::Service;

use crate::transcript::Transcript;

const FABRIC: u64 = 1;
const DOMAIN: u64 = 2;
const AV: u64 = 3;
const CQ: u64 = 4;
const COUNTER: u64 = 5;
const EQ: u64 = 6;
const ENDPOINT: u64 = 7;
const REGION: u64 = 8;
const LISTENER: u64 = 9;
const REGION_BYTES: usize = 4096;

/// A process that lends the ranks its memory, and never runs again.
pub struct Lender {
    process: Child,
    address: u64,
}

impl Lender {
    pub fn new() -> Self {
        let mut command = Command::new("sleep");
        command.arg("3600").stdin(Stdio::null());
        let process = command.stdout(Stdio::null()).spawn().unwrap();
        let pid = process.id() as Pid;
        // SAFETY: the process is our child, and no status is asked for.
        unsafe {
            libc::kill(pid, libc::SIGSTOP);
            libc::waitpid(pid, std::ptr::null_mut(), libc::WUNTRACED);
        }
        let maps = MemoryMaps::from_file(format!("/proc/{pid}/maps")).unwrap();
        let stack = maps.iter().find(|map| map.pathname == MMapPath::Stack);
        let address = stack.unwrap().address.0;
        Self { process, address }
    }
}

impl Drop for Lender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Which word of which request becomes what.
pub type Scribble = (usize, Index, u64);

/// Plays both ranks of a sound program, and garbles some of its requests on their way.
struct Player<'a> {
    service: Service<'a>,
    memory: u64,
    /// The length of a buffer.
    len: usize,
    scribbles: &'a [Scribble],
    asked: usize,
    successes: usize,
}

impl Player<'_> {
    fn ask(&mut self, rank: usize, request: Request) -> Reply {
        let mut words = Vec::new();
        request.put(&mut words);
        for (which, word, value) in self.scribbles {
            if *which == self.asked {
                *word.get_mut(&mut words) = *value;
            }
        }
        self.asked += 1;
        // The launcher serves nobody once the model's provider has died.
        let request = Request::take(&mut &words[..]).filter(|_| self.service.death().is_none());
        let Some(request) = request else {
            return Reply::Done;
        };
        let reply = self.service.answer(rank, &request, true).reply;
        if let Reply::Entries { entries } = &reply {
            self.successes += entries.iter().filter(|entry| entry.error == 0).count();
        }
        reply
    }

    fn open(&mut self, rank: usize, fid: u64, parent: u64, what: Opening) -> Reply {
        self.ask(rank, Request::Open { fid, parent, what })
    }

    fn bind(&mut self, rank: usize, fid: u64, to: u64, flags: u64) {
        self.ask(rank, Request::Bind { fid, to, flags });
    }

    fn name(&mut self, rank: usize, fid: u64) -> Vec<u8> {
        match self.ask(rank, Request::GetName { fid }) {
            Reply::Bytes { bytes } => bytes,
            _ => Vec::new(),
        }
    }

    /// Opens all but the endpoint. Gives the info, and the region as peers see it.
    fn open_domain(&mut self, rank: usize, kind: u32) -> (Box<Description>, Remote) {
        let api = fi_version(1, 11);
        let mut hints = Description {
            caps: FI_MSG
                | FI_RMA
                | if kind == FI_EP_RDM {
                    FI_TAGGED | FI_ATOMIC
                } else {
                    0
                },
            mode: FI_ASYNC_IOV,
            ..Description::default()
        };
        (hints.ep.type_, hints.rx.iov_limit) = (kind, 2);
        hints.domain.mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
        let query = Box::new(Query {
            api,
            hints: Some(hints),
            ..Query::default()
        });
        let info = match self.ask(rank, Request::GetInfo { query }) {
            Reply::Infos { mut infos, .. } => Box::new(infos.remove(0)),
            _ => Box::default(),
        };
        self.open(rank, FABRIC, 0, Opening::Fabric { api });
        self.open(rank, DOMAIN, FABRIC, Opening::Domain { info: info.clone() });
        self.open(
            rank,
            AV,
            DOMAIN,
            Opening::Av {
                kind: FI_AV_TABLE,
                count: 2,
                flags: 0,
            },
        );
        self.open(
            rank,
            CQ,
            DOMAIN,
            Opening::Cq {
                size: 64,
                format: FI_CQ_FORMAT_DATA,
                wait_obj: FI_WAIT_UNSPEC,
                wait_set: None,
            },
        );
        self.open(
            rank,
            COUNTER,
            DOMAIN,
            Opening::Counter {
                wait_obj: FI_WAIT_UNSPEC,
                wait_set: None,
            },
        );
        self.open(rank, EQ, FABRIC, Opening::Eq { wait_set: None });
        let region = Opening::Region {
            iface: 0,
            dmabuf: None,
            address: self.memory,
            len: REGION_BYTES,
            access: FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
            key: 1,
            buffers: 1,
        };
        let (address, key) = match self.open(rank, REGION, DOMAIN, region) {
            Reply::Registered { key, base } => (base, key),
            _ => (0, 0),
        };
        let len = REGION_BYTES;
        (info, Remote { address, len, key })
    }

    fn open_endpoint(&mut self, rank: usize, info: Box<Description>, addresses: u64) {
        self.open(rank, ENDPOINT, DOMAIN, Opening::Endpoint { info });
        self.bind(rank, ENDPOINT, addresses, 0);
        self.bind(rank, ENDPOINT, CQ, FI_SEND | FI_RECV);
        self.bind(rank, ENDPOINT, COUNTER, FI_WRITE);
        self.ask(rank, Request::Enable { fid: ENDPOINT });
        self.ask(rank, self.min_multi_recv(true));
        self.bind(rank, REGION, ENDPOINT, 0);
        self.ask(rank, Request::Enable { fid: REGION });
    }

    fn min_multi_recv(&self, is_set: bool) -> Request {
        let access = OptionAccess {
            number: FI_OPT_MIN_MULTI_RECV,
            is_set: Some(is_set),
            address: self.memory + REGION_BYTES as u64,
            room: Some(8),
            ..OptionAccess::default()
        };
        Request::AccessOption {
            fid: ENDPOINT,
            access,
        }
    }

    fn pass_time(&mut self) {
        for _ in 0..1000 {
            if self.service.death().is_some() || !self.service.step(None) {
                break;
            }
            while self.service.fabric.next_woken().is_some() {}
        }
    }

    fn next_event(&mut self, rank: usize) -> Reply {
        self.pass_time();
        let (fid, room, peek, patience) = (EQ, 256, false, Patience::Poll);
        self.ask(
            rank,
            Request::EqRead {
                fid,
                room,
                peek,
                patience,
            },
        )
    }

    fn connect(&mut self, [server, client]: [Box<Description>; 2]) {
        self.open(0, LISTENER, FABRIC, Opening::Listener { info: server });
        self.bind(0, LISTENER, EQ, 0);
        self.ask(0, Request::Listen { fid: LISTENER });
        let (fid, name) = (ENDPOINT, Some(self.name(0, LISTENER)));
        self.open_endpoint(1, client, EQ);
        self.ask(
            1,
            Request::Connect {
                fid,
                name,
                data: vec![1, 2],
            },
        );
        self.next_event(1);
        let info = match self.next_event(0) {
            Reply::Event { event } => event.info,
            _ => None,
        };
        self.open_endpoint(0, info.unwrap_or_default(), EQ);
        self.ask(0, Request::Accept { fid, data: vec![3] });
        self.next_event(1);
        self.next_event(0);
    }

    fn introduce(&mut self, infos: [Box<Description>; 2]) {
        for (rank, info) in infos.into_iter().enumerate() {
            self.open_endpoint(rank, info, AV);
        }
        for rank in 0..2 {
            let (fid, name) = (AV, self.name(1 - rank, ENDPOINT));
            self.ask(
                rank,
                Request::AvInsert {
                    fid,
                    name,
                    flags: 0,
                    given: 0,
                },
            );
        }
    }

    fn post(&mut self, rank: usize, verb: Verb, flags: u64, target: Remote) {
        let (memory, is_message) = (self.memory, matches!(verb, Verb::Send | Verb::Recv));
        let buffers = |count, len| {
            let buffer = |index: u64| Buffer {
                address: memory + 512 * (index + 1),
                len,
                desc: REGION + muslin_provider::protocol::DESCRIPTOR_OFFSET,
                vector: memory,
                descs: memory,
            };
            (0..count).map(buffer).collect()
        };
        let len = self.len;
        let is_multi = flags & FI_MULTI_RECV != 0;
        let post = Post {
            endpoint: ENDPOINT,
            verb,
            tag: (flags & FI_TAGGED != 0).then_some(7),
            data: (flags & FI_REMOTE_CQ_DATA != 0).then_some(9),
            flags: Some(flags | FI_COMPLETION),
            context: memory + 64 * (self.asked as u64 % 32),
            local: match verb {
                Verb::Recv if is_multi => buffers(1, 256),
                Verb::Send | Verb::Recv | Verb::Write => buffers(2, len),
                _ => buffers(1, len),
            },
            remote: Vec::from_iter((!is_message).then_some(target)),
            // FI_UINT64, with FI_CSWAP or FI_SUM.
            datatype: 7,
            op: if verb == Verb::CompareAtomic { 12 } else { 2 },
            compare: buffers(u64::from(verb == Verb::CompareAtomic), 8),
            result: buffers(
                u64::from(matches!(verb, Verb::FetchAtomic | Verb::CompareAtomic)),
                8,
            ),
            ..Post::default()
        };
        self.ask(rank, Request::Post { post });
    }

    fn poll(&mut self) {
        for rank in [1, 0] {
            self.pass_time();
            let (fid, count, patience) = (CQ, 8, Patience::Poll);
            if let Reply::Failed { .. } = self.ask(
                rank,
                Request::CqRead {
                    fid,
                    count,
                    patience,
                },
            ) {
                self.ask(rank, Request::CqReadError { fid });
            }
        }
    }

    fn transfer(&mut self, target: Remote) {
        for (rank, verb, flags) in [
            (1, Verb::Recv, 0),
            (0, Verb::Send, 0),
            (0, Verb::Send, FI_INJECT),
            (0, Verb::Send, FI_TAGGED),
            (1, Verb::Recv, FI_TAGGED | FI_PEEK),
            (1, Verb::Recv, FI_TAGGED),
            (1, Verb::Recv, FI_MULTI_RECV),
            (0, Verb::Send, FI_REMOTE_CQ_DATA),
            (0, Verb::Write, FI_REMOTE_CQ_DATA),
            (0, Verb::Read, 0),
            (0, Verb::Atomic, 0),
            (0, Verb::FetchAtomic, 0),
            (0, Verb::CompareAtomic, FI_DELIVERY_COMPLETE),
        ] {
            self.post(rank, verb, flags, target);
            self.poll();
        }
    }

    /// The other calls, and then an end with a write in flight.
    fn ask_the_rest(&mut self) {
        let (fid, patience, name) = (ENDPOINT, Patience::Poll, self.name(1, ENDPOINT));
        for request in [
            Request::Cancel {
                fid,
                context: self.memory,
            },
            Request::AtomicLimit {
                fid,
                verb: Verb::Atomic,
                datatype: 7,
                op: 2,
            },
            self.min_multi_recv(false),
            Request::OpenOps {
                fid: DOMAIN,
                name: "ops".into(),
            },
            Request::Spell {
                fid: AV,
                name: name.clone(),
            },
            Request::SetUserId {
                fid: AV,
                addr: 0,
                user_id: 5,
                flags: 0,
            },
            Request::InsertAuthKey {
                fid: AV,
                key: vec![1; 8],
            },
            Request::LookUpAuthKey { fid: AV, addr: 0 },
            Request::Fork,
            Request::GetPeer { fid },
            Request::SetName { fid, name },
            Request::CounterChange {
                fid: COUNTER,
                errors: false,
                add: true,
                value: 1,
            },
            Request::CounterWait {
                fid: COUNTER,
                threshold: 99,
                patience,
            },
            Request::CqSignal { fid: CQ },
            Request::TryWait { fid: CQ },
            Request::EqWrite {
                fid: EQ,
                kind: 1,
                data: vec![1],
            },
            Request::EqReadError {
                fid: EQ,
                peek: false,
            },
            Request::Reject {
                fid: LISTENER,
                request: 0,
                data: Vec::new(),
            },
            Request::AvInsert {
                fid: AV,
                name: vec![0; 16],
                flags: 0,
                given: 0,
            },
            Request::AvLookup { fid: AV, addr: 0 },
            Request::AvRemove { fid: AV, addr: 1 },
            Request::Resolve {
                fid: AV,
                node: Some("a:1".into()),
                service: None,
            },
        ] {
            self.ask(0, request);
        }
    }

    fn finish(&mut self, target: Remote) {
        self.ask_the_rest();
        self.post(0, Verb::Write, 0, target);
        self.ask(1, Request::Shutdown { fid: ENDPOINT });
        for fid in (FABRIC..=REGION).rev() {
            self.ask(1, Request::Close { fid });
        }
        self.pass_time();
        self.service.explain_hang(0..2);
        self.service.detach(0);
        self.service.end_detached_ranks();
        self.pass_time();
        let mut report = self.service.report(Outcome::Hang, Vec::new());
        self.service.fabric.close_journal(&mut report);
    }
}

/// Returns how many requests were made, and how many operations succeeded.
pub fn play(
    launch: &Launch,
    lender: &Lender,
    len: usize,
    scribbles: &[Scribble],
) -> (usize, usize) {
    let mut transcript = Transcript::default();
    let mut player = Player {
        service: Service::new(launch, Some(&mut transcript)),
        memory: lender.address,
        len,
        scribbles,
        asked: 0,
        successes: 0,
    };
    let is_connected = launch.model.name().contains("msg");
    let [(first, _), (second, target)] = [0, 1].map(|rank| {
        player.service.add_rank(0);
        player
            .service
            .attach(rank, lender.process.id() as Pid, None);
        player.open_domain(rank, if is_connected { FI_EP_MSG } else { FI_EP_RDM })
    });
    if is_connected {
        player.connect([first, second]);
    } else {
        player.introduce([first, second]);
    }
    player.transfer(target);
    player.finish(target);
    (player.asked, player.successes)
}
