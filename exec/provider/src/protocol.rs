//! What a rank asks of the launcher, and what it is told. Both ends come from one build, so the
//! format has no version. Fields are named after the arguments of libfabric's calls.

#![allow(missing_docs)]

use muslin_sys::{
    FI_ADDR_STR, FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IB, FI_SOCKADDR_IN6, fi_domain_attr,
    fi_ep_attr, fi_rx_attr, fi_tx_attr,
};
pub use muslin_wire::Wire;
use muslin_wire::{wire_enums, wire_structs};

/// The variable that holds the provider's name, such as `tcp;ofi_rxm`.
pub const NAME_VARIABLE: &str = "MUSLIN_PROVIDER";
/// The name under which any model answers, without its provider's identity.
pub const NEUTRAL_NAME: &str = "muslin";
/// How many times libfabric must load the library. It registers one provider each time.
pub const REGISTRATIONS: usize = 3;
/// The variable that lists how the names of libfabric, MPI and the like start, with `:` between.
pub const LIBRARIES_VARIABLE: &str = "MUSLIN_LIBRARIES";
/// For a job on a real provider, the variable that holds the name of that provider's top layer.
pub const HOOKED_VARIABLE: &str = "MUSLIN_HOOKED";
/// The name under which libfabric's `FI_HOOK` finds the wrappers of a real provider's calls.
pub const HOOK_NAME: &str = "ofi_hook_muslin";

/// For a job on a simulated adapter, the variable that holds the folder of the job's own files.
pub const FOLDER_VARIABLE: &str = "MUSLIN_FOLDER";

/// The most entries that one read of a CQ returns.
pub const MAX_ENTRIES: usize = 128;
/// The most buffers in one vector.
pub const MAX_VECTOR: usize = 256;
/// The most bytes of connection data, or of an event that the program writes.
pub const MAX_EVENT_DATA: usize = 1024;
/// The most bytes of an address or an authorization key.
pub const MAX_NAME: usize = 256;
/// The most return addresses that a call brings.
pub const FRAMES: usize = 24;

/// A region's descriptor lies this far past its `struct fid_mr`, so that the two can be told apart.
pub const DESCRIPTOR_OFFSET: u64 = 8;

/// An object, named by the address of its `struct fid`.
pub type Fid = u64;

wire_structs! {
    /// What a rank of an MPI launcher is told as it starts.
    Placement {
        rank: usize,
        size: usize,
        ranks_per_host: usize,
        /// The socket on which it speaks PMI.
        pmi_fd: Option<i32>,
        /// The libraries that are to see a process id which follows from the rank.
        fixed_pid_libraries: Vec<String>,
        /// Shared memory whose name starts like one of these is kept in `private_folder`.
        private_files: Vec<String>,
        private_folder: String,
        /// What it is to set, unless the user has.
        variables: Vec<(String, String)>,
    }

    /// A `fid_nic`.
    Nic {
        /// The fields of `fi_device_attr`, in their order.
        device: Vec<Option<String>>,
        address: Option<String>,
        mtu: usize,
        speed: usize,
        network_type: Option<String>,
    }

    /// A call that gets or sets an option.
    #[derive(Copy)]
    OptionAccess {
        path: OptionPath,
        number: i32,
        /// Absent if the number says so.
        is_set: Option<bool>,
        /// Where the program keeps the value, and its size if the call has one.
        address: u64,
        room: Option<usize>,
    }

    /// An `fi_info`, less its pointers.
    Description {
        caps: u64,
        mode: u64,
        addr_format: u32,
        source: Option<Vec<u8>>,
        destination: Option<Vec<u8>>,
        /// The connection request or the passive endpoint that `handle` stands for.
        request: Option<u64>,
        listener: Option<Fid>,
        tx: fi_tx_attr,
        rx: fi_rx_attr,
        ep: fi_ep_attr,
        domain: fi_domain_attr,
        domain_auth_key: Vec<u8>,
        ep_auth_key: Vec<u8>,
        max_ep_auth_key: usize,
        nic: Option<Box<Nic>>,
        domain_name: Option<String>,
        fabric_name: Option<String>,
        /// In hints, the provider wanted. In an answer, the core under a utility provider's name.
        provider: Option<String>,
        api: u32,
    }

    /// The arguments of `fi_getinfo`.
    Query {
        api: u32,
        /// The release of the program's libfabric.
        library: u32,
        node: Option<String>,
        service: Option<String>,
        flags: u64,
        hints: Option<Description>,
        /// Whether the program has asked for [`NEUTRAL_NAME`].
        is_neutral: bool,
        /// The variables that a provider may read, as `NAME=VALUE`.
        variables: Vec<String>,
    }

    /// Local bytes.
    #[derive(Copy)]
    Buffer {
        address: u64,
        len: usize,
        /// What the program passed, which may be anything.
        desc: Fid,
        /// Where the program keeps the vector and the descriptors that list it, or 0.
        vector: u64,
        descs: u64,
    }

    /// A peer's bytes.
    #[derive(Copy)]
    Remote { address: u64, len: usize, key: u64 }

    /// Any call that starts a transfer.
    Post {
        endpoint: Fid,
        verb: Verb,
        /// Whether it is one of the inject calls, which have no completion.
        inject: bool,
        peer: u64,
        tag: Option<u64>,
        ignore: u64,
        data: Option<u64>,
        /// The flags of a `fi_*msg` call.
        flags: Option<u64>,
        context: u64,
        local: Vec<Buffer>,
        remote: Vec<Remote>,
        datatype: u32,
        op: u32,
        compare: Vec<Buffer>,
        result: Vec<Buffer>,
    }

    /// An entry of a CQ.
    #[derive(Copy)]
    Entry {
        context: u64,
        flags: u64,
        len: usize,
        buf: u64,
        data: u64,
        tag: u64,
        /// Absent where the provider leaves the program's variable as it was.
        source: Option<u64>,
        error: i32,
        olen: usize,
    }

    /// An entry of an EQ.
    Event {
        kind: u32,
        fid: Fid,
        error: i32,
        info: Option<Box<Description>>,
        data: Vec<u8>,
        /// Whether the program wrote it, so that `data` is the whole entry.
        verbatim: bool,
    }
}

wire_enums! {
    /// The family of calls that a [`Post`] belongs to.
    #[derive(Copy, Default, PartialEq, Eq)]
    Verb { #[default] Send, Recv, Write, Read, Atomic, FetchAtomic, CompareAtomic }

    /// How long a read may block, in virtual time.
    #[derive(Copy, PartialEq, Eq)]
    Patience { Poll, For { milliseconds: u32 }, Forever }

    /// Why the provider fails a call without asking the launcher.
    #[derive(Copy)]
    Refusal { ShortNameBuffer, NoWaitDescriptor }

    /// The calls through which a program reaches an option.
    #[derive(Copy, Default)]
    OptionPath { #[default] Endpoint, Control, DomainOps }

    /// An object to open.
    Opening {
        Fabric { api: u32 },
        Domain { info: Box<Description> },
        Av { kind: u32, count: usize, flags: u64 },
        Cq { size: usize, format: u32, wait_obj: u32, wait_set: Option<Fid> },
        Counter { wait_obj: u32, wait_set: Option<Fid> },
        Eq { wait_set: Option<Fid> },
        WaitSet,
        SharedReceives { size: usize, op_flags: u64 },
        Endpoint { info: Box<Description> },
        Listener { info: Box<Description> },
        /// The first of so many buffers. `dmabuf` is its descriptor, under `FI_MR_DMABUF`.
        Region {
            address: u64, len: usize, access: u64, key: u64, buffers: usize, iface: u32,
            dmabuf: Option<i32>,
        },
    }

    /// A call.
    Request {
        GetInfo { query: Box<Query> },
        Open { fid: Fid, parent: Fid, what: Opening },
        Close { fid: Fid },
        Bind { fid: Fid, to: Fid, flags: u64 },
        Enable { fid: Fid },
        AccessOption { fid: Fid, access: OptionAccess },
        OpenOps { fid: Fid, name: String },
        GetName { fid: Fid },
        SetName { fid: Fid, name: Vec<u8> },
        GetPeer { fid: Fid },
        Listen { fid: Fid },
        Connect { fid: Fid, name: Option<Vec<u8>>, data: Vec<u8> },
        Accept { fid: Fid, data: Vec<u8> },
        Reject { fid: Fid, request: u64, data: Vec<u8> },
        Shutdown { fid: Fid },
        Resolve { fid: Fid, node: Option<String>, service: Option<String> },
        /// `fi_av_straddr`
        Spell { fid: Fid, name: Vec<u8> },
        /// `given` is what `fi_addr` held: a user id, or the handle of an authorization key.
        AvInsert { fid: Fid, name: Vec<u8>, flags: u64, given: u64 },
        SetUserId { fid: Fid, addr: u64, user_id: u64, flags: u64 },
        InsertAuthKey { fid: Fid, key: Vec<u8> },
        LookUpAuthKey { fid: Fid, addr: u64 },
        AvRemove { fid: Fid, addr: u64 },
        AvLookup { fid: Fid, addr: u64 },
        Post { post: Post },
        Cancel { fid: Fid, context: u64 },
        /// On an endpoint or a domain.
        AtomicLimit { fid: Fid, verb: Verb, datatype: u32, op: u32 },
        CqRead { fid: Fid, count: usize, patience: Patience },
        CqReadError { fid: Fid },
        CqSignal { fid: Fid },
        CounterRead { fid: Fid },
        CounterWait { fid: Fid, threshold: u64, patience: Patience },
        CounterChange { fid: Fid, errors: bool, add: bool, value: u64 },
        EqRead { fid: Fid, room: usize, peek: bool, patience: Patience },
        EqReadError { fid: Fid, peek: bool },
        EqWrite { fid: Fid, kind: u32, data: Vec<u8> },
        /// The launcher is to keep this pipe readable while the object needs attention.
        WaitFd { fid: Fid, fd: i32 },
        TryWait { fid: Fid },
        Wait { fid: Fid, patience: Patience },
        /// The process is about to fork.
        Fork,
        Unsupported { call: String },
        /// The provider itself is failing a call.
        Refused { why: Refusal },
        /// A call of the simulated adapter.
        Verbs { call: muslin_verbs::Call },
    }

    /// An answer.
    Reply {
        Done,
        /// A positive `FI_E…` code.
        Failed { code: i32 },
        Value { value: u64 },
        Registered { key: u64, base: u64 },
        /// With the provider's version.
        Infos { infos: Vec<Description>, version: u32 },
        Bytes { bytes: Vec<u8> },
        Entries { entries: Vec<Entry> },
        /// An error entry, with its `err_data`.
        Error { entry: Entry, data: Vec<u8>, detail: Option<(i32, String)> },
        Count { successes: u64, errors: u64 },
        Event { event: Event },
        Verbs { reply: muslin_verbs::Reply },
        /// In place of any answer: the fabric has touched memory that AddressSanitizer has poisoned.
        Poisoned { address: u64, len: usize, is_write: bool },
    }
}

/// A request, with the return addresses of its call, innermost first.
pub type Question = (Vec<u64>, Request);
/// How many more times the thread may give a reply by itself within its epoch, and that reply.
pub type Answer = (u64, Reply);

impl Placement {
    /// The room for one.
    pub const WORDS: usize = 1024;
    /// What a launcher is told in place of one, if it is to have a fixed process id.
    pub const FIX_PID: i64 = -2;
    const HOST_PREFIX: &str = "node";

    /// What a simulated host of an MPI job is called.
    pub fn host_name(host: usize) -> String {
        format!("{}{host}", Self::HOST_PREFIX)
    }

    pub fn is_host_name(name: &str) -> bool {
        (name.strip_prefix(Self::HOST_PREFIX)).is_some_and(|number| number.parse::<u32>().is_ok())
    }
}

impl Post {
    /// The bytes in its local buffers.
    pub fn size(&self) -> usize {
        let lengths = self.local.iter().map(|buffer| buffer.len);
        lengths.fold(0, usize::saturating_add)
    }
}

pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const AF_IB: u16 = 27;

/// The size of a name in an `addr_format`, unless that is text or any `sockaddr`.
pub fn fixed_name_len(format: u32) -> Option<usize> {
    const ADDR_GNI: u32 = 6;
    const ADDR_IB_UD_TO_PSMX3: std::ops::RangeInclusive<u32> = 11..=13;
    const ADDR_OPX_AND_CXI: std::ops::RangeInclusive<u32> = 14..=15;
    const SOCKADDR_IP: u32 = 17;
    match format {
        FI_FORMAT_UNSPEC | FI_SOCKADDR | FI_ADDR_STR | SOCKADDR_IP.. => None,
        FI_SOCKADDR_IN6 => Some(28),
        FI_SOCKADDR_IB | ADDR_GNI => Some(48),
        _ if ADDR_IB_UD_TO_PSMX3.contains(&format) => Some(32),
        _ if ADDR_OPX_AND_CXI.contains(&format) => Some(8),
        _ => Some(16),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(value: &impl Wire) -> Vec<u64> {
        let mut words = Vec::new();
        value.put(&mut words);
        words
    }

    fn sample() -> Request {
        let hints = Description {
            caps: 8,
            domain_name: Some("é".into()),
            ..Default::default()
        };
        let query = Query {
            library: 0,
            service: Some("9228".into()),
            hints: Some(hints),
            ..Default::default()
        };
        Request::GetInfo {
            query: Box::new(query),
        }
    }

    #[test]
    fn a_request_survives_the_wire() {
        let words = words_of(&sample());
        let decoded = Request::take(&mut &words[..]).unwrap();
        assert_eq!(format!("{decoded:?}"), format!("{:?}", sample()));
    }

    #[test]
    fn cut_words_are_refused() {
        let words = words_of(&sample());
        assert!((0..words.len()).all(|len| Request::take(&mut &words[..len]).is_none()));
    }

    #[test]
    fn a_huge_count_allocates_nothing() {
        assert!(Vec::<u8>::take(&mut &[u64::MAX, 1][..]).is_none());
    }
}
