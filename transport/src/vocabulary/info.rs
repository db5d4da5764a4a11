use std::fmt;
use std::str::FromStr;

use super::{Caps, Flags, Mode, MrMode, Order, UnknownName};
use crate::RequestId;

named_enum! {
    /// Connected, datagram, or reliable and unconnected. See `fi_endpoint(3)`.
    EndpointType, "endpoint type", "FI_EP_" { Msg = 1 "MSG", Dgram = 2 "DGRAM", Rdm = 3 "RDM" }
}

named_enum! {
    /// Whether transfers advance by themselves, or only inside calls. See `fi_domain(3)`.
    Progress, "progress model", "FI_PROGRESS_" { Auto = 1 "AUTO", Manual = 2 "MANUAL" }
}

named_enum! {
    /// Whether addresses count up from 0, or are opaque. See `fi_av(3)`.
    AvType, "address vector type", "FI_AV_" { Map = 1 "MAP", Table = 2 "TABLE" }
}

named_enum! {
    /// Which calls the program keeps from running at once. See `fi_domain(3)`.
    Threading, "threading model", "FI_THREAD_" {
        Safe = 1 "SAFE", Fid = 2 "FID", Domain = 3 "DOMAIN", Completion = 4 "COMPLETION",
        Endpoint = 5 "ENDPOINT",
    }
}

named_enum! {
    /// Whose memory a buffer is: the host's, or a device's. See `fi_mr(3)`.
    Iface, "memory interface", "FI_HMEM_" {
        System = 0 "SYSTEM", Cuda = 1 "CUDA", Rocr = 2 "ROCR", Ze = 3 "ZE", Neuron = 4 "NEURON",
        Synapseai = 5 "SYNAPSEAI",
    }
}

named_enum! {
    /// The form of an endpoint's name. See `fi_getinfo(3)`.
    AddrFormat, "address format", "FI_" {
        Sockaddr = 1 "SOCKADDR", SockaddrIn = 2 "SOCKADDR_IN", SockaddrIn6 = 3 "SOCKADDR_IN6",
        SockaddrIb = 4 "SOCKADDR_IB", Psmx = 5 "ADDR_PSMX", Gni = 6 "ADDR_GNI", Bgq = 7 "ADDR_BGQ",
        Mlx = 8 "ADDR_MLX", Str = 9 "ADDR_STR", Psmx2 = 10 "ADDR_PSMX2", IbUd = 11 "ADDR_IB_UD",
        Efa = 12 "ADDR_EFA", Psmx3 = 13 "ADDR_PSMX3", Opx = 14 "ADDR_OPX", Cxi = 15 "ADDR_CXI",
        Ucx = 16 "ADDR_UCX", SockaddrIp = 17 "SOCKADDR_IP",
    }
}

named_enum! {
    /// An endpoint's wire protocol. See `fi_endpoint(3)`.
    WireProtocol, "wire protocol", "FI_PROTO_" {
        IbRc = 1 "RDMA_CM_IB_RC", Iwarp = 2 "IWARP", IbUd = 3 "IB_UD", Psmx = 4 "PSMX",
        Udp = 5 "UDP", SockTcp = 6 "SOCK_TCP", Mxm = 7 "MXM", IwarpRdm = 8 "IWARP_RDM",
        IbRdm = 9 "IB_RDM", Gni = 10 "GNI", Rxm = 11 "RXM", Rxd = 12 "RXD", Mlx = 13 "MLX",
        NetworkDirect = 14 "NETWORKDIRECT", Psmx2 = 15 "PSMX2", Shm = 16 "SHM", Mrail = 17 "MRAIL",
        Rstream = 18 "RSTREAM", IbXrc = 19 "RDMA_CM_IB_XRC", Efa = 20 "EFA", Psmx3 = 21 "PSMX3",
        RxmTcp = 22 "RXM_TCP", Opx = 23 "OPX", Cxi = 24 "CXI", Xnet = 25 "XNET", Coll = 26 "COLL",
        Ucx = 27 "UCX", Sm2 = 28 "SM2", CxiRnr = 29 "CXI_RNR", Lpp = 30 "LPP", Lnx = 31 "LNX",
    }
}

/// A version of libfabric or of its API, such as 1.17.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u16, pub u16);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Version {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        text.trim()
            .split_once('.')
            .and_then(|(major, minor)| Some(Self(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| UnknownName::new("version", text, "; write it like \"1.17\"".into()))
    }
}

serde_as_text!(Version);

/// What a program asks of `fi_getinfo`. As in libfabric, 0, no flags and `None` ask for nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Hints {
    /// The API version to request. By default, the newest that the library and Muslin both know.
    pub api: Option<Version>,
    /// `ep_attr->type`
    pub endpoint: Option<EndpointType>,
    /// `caps`
    pub caps: Caps,
    /// `tx_attr->caps`
    pub tx_caps: Caps,
    /// `rx_attr->caps`
    pub rx_caps: Caps,
    /// `mode`: the requirements that the program accepts.
    pub mode: Mode,
    /// `domain_attr->mr_mode`: the demands that the program can meet.
    pub mr_mode: MrMode,
    /// `msg_order`, in both directions.
    pub order: Order,
    /// `tx_attr->op_flags`: the flags of a post that gives none.
    pub tx_flags: Flags,
    /// `rx_attr->op_flags`
    pub rx_flags: Flags,
    /// `domain_attr->data_progress`
    pub progress: Option<Progress>,
    /// `domain_attr->threading`
    pub threading: Option<Threading>,
    /// Whether `domain_attr->resource_mgmt` is `FI_RM_ENABLED`.
    pub resource_mgmt: Option<bool>,
    /// `domain_attr->av_type`
    pub av_type: Option<AvType>,
    /// `tx_attr->inject_size`
    pub inject_size: usize,
    /// `tx_attr->size`
    pub tx_size: usize,
    /// `rx_attr->size`
    pub rx_size: usize,
    /// `tx_attr->iov_limit`, and also that of `rx_attr` unless [`Self::rx_iov_limit`] is set.
    pub iov_limit: usize,
    /// `rx_attr->iov_limit`
    pub rx_iov_limit: Option<usize>,
    /// `tx_attr->rma_iov_limit`
    pub rma_iov_limit: usize,
    /// `domain_attr->cq_data_size`
    pub cq_data_size: usize,
    /// `ep_attr->max_msg_size`
    pub max_msg_size: u64,
    /// `ep_attr->max_order_raw_size`
    pub max_order_raw_size: u64,
    /// `ep_attr->max_order_war_size`
    pub max_order_war_size: u64,
    /// `ep_attr->max_order_waw_size`
    pub max_order_waw_size: u64,
    /// `ep_attr->mem_tag_format`
    pub tag_format: u64,
    /// Which of the host's NICs to use, from 0: the answer is that of the provider's domain with
    /// this index. Beyond the last, `fi_getinfo` gives `FI_ENODATA`.
    pub nic: usize,
}

impl Hints {
    /// Hints for an RDM endpoint with ordered sends and these capabilities.
    ///
    /// They accept every mode and registration bit that Muslin's handles honour by themselves, so
    /// they suit gni, verbs, efa and cxi as well as the software providers.
    pub fn new(caps: Caps) -> Self {
        let mut for_devices = MrMode::empty();
        for_devices.set(MrMode::HMEM, caps.contains(Caps::HMEM));
        Self {
            endpoint: Some(EndpointType::Rdm),
            caps,
            mode: Mode::CONTEXT | Mode::CONTEXT2,
            mr_mode: MrMode::LOCAL
                | MrMode::VIRT_ADDR
                | MrMode::ALLOCATED
                | MrMode::PROV_KEY
                | MrMode::ENDPOINT
                | for_devices,
            order: Order::SAS,
            resource_mgmt: Some(true),
            av_type: Some(AvType::Table),
            ..Self::default()
        }
    }

    /// The same hints for another type of endpoint. Datagrams are asked for no ordering.
    #[must_use]
    pub fn endpoint(mut self, endpoint: EndpointType) -> Self {
        self.endpoint = Some(endpoint);
        match endpoint {
            EndpointType::Dgram => self.order = Order::empty(),
            EndpointType::Msg => self.av_type = None,
            EndpointType::Rdm => {}
        }
        self
    }

    /// The same hints for another of the host's NICs.
    #[must_use]
    pub fn nic(mut self, index: usize) -> Self {
        self.nic = index;
        self
    }
}

/// What `fi_getinfo` granted. A program may narrow it before it opens an endpoint.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Info {
    /// `fabric_attr->prov_name`, such as `tcp;ofi_rxm`.
    pub provider: String,
    /// `fabric_attr->name`, such as `efa-direct`. A model leaves it empty.
    pub fabric: String,
    /// `domain_attr->name`
    pub domain: String,
    /// The API version that was requested.
    pub api: Version,
    /// `ep_attr->type`
    pub endpoint: EndpointType,
    /// `caps`
    pub caps: Caps,
    /// `mode`: the requirements that the provider puts on the program.
    pub mode: Mode,
    /// `domain_attr->mr_mode`
    pub mr_mode: MrMode,
    /// `tx_attr->msg_order`
    pub order: Order,
    /// `tx_attr->op_flags`
    pub tx_flags: Flags,
    /// `rx_attr->op_flags`
    pub rx_flags: Flags,
    /// `domain_attr->data_progress`
    pub progress: Progress,
    /// `domain_attr->av_type`, where the provider settled on one.
    pub av_type: Option<AvType>,
    /// `tx_attr->inject_size`
    pub inject_size: usize,
    /// `tx_attr->size`
    pub tx_size: usize,
    /// `rx_attr->size`
    pub rx_size: usize,
    /// `tx_attr->iov_limit`
    pub iov_limit: usize,
    /// `rx_attr->iov_limit`
    pub rx_iov_limit: usize,
    /// `tx_attr->rma_iov_limit`
    pub rma_iov_limit: usize,
    /// `domain_attr->cq_data_size`
    pub cq_data_size: usize,
    /// `ep_attr->max_msg_size`
    pub max_msg_size: u64,
    /// `ep_attr->max_order_raw_size`: the largest read that is sure to see an earlier write's data.
    pub max_order_raw_size: u64,
    /// `ep_attr->max_order_war_size`: the same for a write after a read.
    pub max_order_war_size: u64,
    /// `ep_attr->max_order_waw_size`: the same for a write after a write.
    pub max_order_waw_size: u64,
    /// `ep_attr->msg_prefix_size`: room to leave before each message under `FI_MSG_PREFIX`.
    pub prefix_size: usize,
    /// `ep_attr->mem_tag_format`
    pub tag_format: u64,
    /// `handle`: the connection request that an endpoint opened from this will accept.
    pub request: Option<RequestId>,
    /// The transport's own number for this answer.
    pub entry: u32,
}

impl Info {
    /// An answer that grants nothing, for a transport to fill in.
    pub fn new(provider: impl Into<String>, endpoint: EndpointType) -> Self {
        Self {
            provider: provider.into(),
            fabric: String::new(),
            domain: String::new(),
            api: Version::default(),
            endpoint,
            caps: Caps::empty(),
            mode: Mode::empty(),
            mr_mode: MrMode::empty(),
            order: Order::empty(),
            tx_flags: Flags::empty(),
            rx_flags: Flags::empty(),
            progress: Progress::Manual,
            av_type: None,
            inject_size: 0,
            tx_size: 0,
            rx_size: 0,
            iov_limit: 0,
            rx_iov_limit: 0,
            rma_iov_limit: 0,
            cq_data_size: 0,
            max_msg_size: 0,
            max_order_raw_size: 0,
            max_order_war_size: 0,
            max_order_waw_size: 0,
            prefix_size: 0,
            tag_format: 0,
            request: None,
            entry: 0,
        }
    }
}

/// Converts a name to libfabric's spelling: `tcp-rxm` and `tcp;rxm` become `tcp;ofi_rxm`.
#[doc(hidden)]
pub fn full_provider_name(typed: &str) -> String {
    let name = typed.trim().to_ascii_lowercase();
    match name.rsplit_once([';', '-']) {
        Some((core, layer)) => match layer.strip_prefix("ofi_").unwrap_or(layer) {
            layer @ ("rxm" | "rxd") => format!("{core};ofi_{layer}"),
            _ => name,
        },
        None => name,
    }
}
