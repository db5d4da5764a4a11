//! The tables of a device's file. Each comes whole, and as a patch that names only some keys.

use std::collections::BTreeMap;

use muslin_transport::Evidence;
use muslin_verbs::{MOST_SGES, opcode, qp_type, status};
use serde::{Deserialize, Serialize};

use crate::files::units::{Number, Picos};

macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident, $patch:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $default:expr,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $patch { $($field: Option<$type>,)* }

        impl $patch {
            pub(super) fn apply_to(self, whole: &mut $name) {
                $(if let Some(value) = self.$field {
                    whole.$field = value;
                })*
            }
        }
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    /// RoCE: a port is addressed by its GID.
    Ethernet,
    /// A port is addressed by its LID.
    Infiniband,
    /// As Ethernet, but with libefa's calls, and no connection manager.
    Efa,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Rc,
    Uc,
    Ud,
    Srd,
}

impl Transport {
    pub fn of(qp_type: u32) -> Option<Self> {
        Some(match qp_type {
            qp_type::RC => Self::Rc,
            qp_type::UC => Self::Uc,
            qp_type::UD => Self::Ud,
            qp_type::DRIVER => Self::Srd,
            _ => return None,
        })
    }

    /// Whether a queue pair has one peer.
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc)
    }

    /// Whether the target acknowledges each request.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Srd)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Srd => "SRD",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Send,
    Write,
    Read,
    Atomic,
}

impl Operation {
    pub fn of(code: u32) -> Option<Self> {
        Some(match code {
            opcode::SEND | opcode::SEND_WITH_IMM => Self::Send,
            opcode::RDMA_WRITE | opcode::RDMA_WRITE_WITH_IMM => Self::Write,
            opcode::RDMA_READ => Self::Read,
            opcode::ATOMIC_CMP_AND_SWP | opcode::ATOMIC_FETCH_AND_ADD => Self::Atomic,
            _ => return None,
        })
    }
}

/// The size that a queue gets, given the size that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rounding {
    Exact,
    PowerOfTwo,
    /// A ring whose size is a power of two, and which keeps one slot empty.
    PowerOfTwoLessOne,
}

impl Rounding {
    pub fn of(self, size: u32) -> u32 {
        match self {
            Self::Exact => size,
            Self::PowerOfTwo if size == 0 => 0,
            Self::PowerOfTwo => size.next_power_of_two(),
            Self::PowerOfTwoLessOne => (size + 1).next_power_of_two() - 1,
        }
    }
}

tables! {
    /// What the adapter is, and what it can do.
    Identity, IdentityPatch {
        /// Its name, less the index that follows.
        name: String = "nic".into(),
        /// The kernel driver that sysfs names.
        driver: String = "muslin".into(),
        firmware: String = "0.0.0".into(),
        vendor_id: Number = Number(0xff_ffff),
        vendor_part_id: Number = Number(0),
        hw_ver: Number = Number(0),
        link_layer: LinkLayer = LinkLayer::Ethernet,
        /// On Ethernet, whether each GID is listed twice, for RoCE v1 and then v2, as a ConnectX does.
        has_roce_v1: bool = false,
        /// In bytes.
        mtu: Number = Number(4096),
        /// As `ibv_query_port` encodes them. They change no timing.
        active_width: u8 = 2,
        active_speed: u8 = 32,
        transports: Vec<Transport> = vec![Transport::Rc, Transport::Uc, Transport::Ud],
        operations: Vec<Operation> = vec![Operation::Send, Operation::Write, Operation::Read, Operation::Atomic],
        /// How long a call takes that goes through the kernel to the adapter.
        command_time: Picos = Picos(20_000_000),
    }

    /// Named as `ibv_devinfo -v` has them, where it does.
    Limits, LimitsPatch {
        max_qp: Number = Number(1 << 17),
        max_qp_wr: Number = Number(1 << 15),
        max_recv_wr: Number = Number(1 << 15),
        max_sge: Number = Number(30),
        max_recv_sge: Number = Number(30),
        max_sge_rd: Number = Number(30),
        max_inline_data: Number = Number(512),
        max_cq: Number = Number(1 << 20),
        max_cqe: Number = Number((1 << 22) - 1),
        max_mr: Number = Number(1 << 19),
        max_mr_size: Number = Number(u64::MAX),
        max_pd: Number = Number(1 << 20),
        max_ah: Number = Number((1 << 15) - 1),
        max_srq: Number = Number(1 << 19),
        max_srq_wr: Number = Number((1 << 15) - 1),
        max_srq_sge: Number = Number(30),
        max_qp_rd_atom: Number = Number(16),
        max_qp_init_rd_atom: Number = Number(16),
        /// Of a send. One on UD is limited by the MTU too, unless the link layer is efa.
        max_msg_sz: Number = Number(1 << 30),
        /// Of a write or a read.
        max_rdma_size: Number = Number(1 << 30),
        /// The bytes that a process may have registered, as `ulimit -l` limits them.
        locked_memory: Number = Number(u64::MAX),
    }

    /// Where adapters differ. The defaults are what the manual of verbs says.
    Behaviour, BehaviourPatch {
        cq_rounding: Rounding = Rounding::Exact,
        queue_rounding: Rounding = Rounding::Exact,
        /// A send's slot is free once it is done, and not only once a completion has been polled.
        frees_slots_unpolled: bool = false,
        /// A send that is not signalled is refused.
        needs_signalling: bool = false,
        /// A read's completion has the opcode of a send.
        reports_reads_as_sends: bool = false,
        /// The target of a write or read must have an address handle for the requester.
        needs_reverse_address: bool = false,
        /// A queue pair can ask that a write with immediate data consume no receive.
        has_unsolicited_writes: bool = false,
        /// A datagram that is longer than the MTU completes well, and is not sent.
        drops_long_datagrams: bool = false,
        /// A receive that is too short or has a bad key fails with `IBV_WC_LOC_QP_OP_ERR`.
        calls_bad_receives_malformed: bool = false,
        /// In a datagram's completion on RoCE, `sl` says whether it came over IPv6 (1) or IPv4 (2).
        reports_packet_type: bool = false,
        /// The `vendor_err` that goes with a status such as `IBV_WC_LOC_LEN_ERR`.
        vendor_errors: BTreeMap<String, u32> = BTreeMap::new(),
    }
}

/// One named behaviour of a device, with the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    #[serde(default)]
    pub summary: String,
    pub evidence: Option<Evidence>,
    pub link: Option<String>,
    pub set: BehaviourPatch,
}

impl Identity {
    pub(super) fn check(&self) -> Result<(), String> {
        let is_word = |text: &str| {
            (1..=32).contains(&text.len())
                && text
                    .bytes()
                    .all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        let ids = [self.vendor_id, self.vendor_part_id, self.hw_ver];
        let is_efa = self.link_layer == LinkLayer::Efa;
        Err(if !is_word(&self.name) || !is_word(&self.driver) {
            "`name` and `driver` are each up to 32 letters, digits, `_` and `-`"
        } else if self.firmware.len() > 63 || self.firmware.contains(char::is_control) {
            "`firmware` is one line of at most 63 bytes"
        } else if ids.iter().any(|it| it.0 > u32::MAX.into()) {
            "`vendor_id`, `vendor_part_id` and `hw_ver` have at most 32 bits"
        } else if ![256, 512, 1024, 2048, 4096].contains(&self.mtu.0) {
            "`mtu` is one of 256, 512, 1024, 2048 and 4096"
        } else if self.transports.contains(&Transport::Srd) && !is_efa {
            "the transport `srd` needs `link_layer = \"efa\"`"
        } else if self.transports.is_empty() {
            "`transports` is empty"
        } else {
            return Ok(());
        }
        .into())
    }
}

impl Limits {
    /// The most entries in a queue, so that no program can exhaust the launcher's memory.
    pub const LONGEST_QUEUE: u64 = 1 << 24;

    /// Each limit that has a ceiling: its name, its value and that ceiling.
    pub fn bounded(&mut self) -> [(&'static str, &mut Number, u64); 19] {
        let (queue, sges, int) = (Self::LONGEST_QUEUE, MOST_SGES as u64, i32::MAX as u64);
        [
            ("max_qp", &mut self.max_qp, 1 << 23),
            ("max_qp_wr", &mut self.max_qp_wr, queue),
            ("max_recv_wr", &mut self.max_recv_wr, queue),
            ("max_sge", &mut self.max_sge, sges),
            ("max_recv_sge", &mut self.max_recv_sge, sges),
            ("max_sge_rd", &mut self.max_sge_rd, sges),
            ("max_inline_data", &mut self.max_inline_data, 4096),
            ("max_cq", &mut self.max_cq, int),
            ("max_cqe", &mut self.max_cqe, queue),
            ("max_mr", &mut self.max_mr, int),
            ("max_pd", &mut self.max_pd, int),
            ("max_ah", &mut self.max_ah, int),
            ("max_srq", &mut self.max_srq, int),
            ("max_srq_wr", &mut self.max_srq_wr, queue),
            ("max_srq_sge", &mut self.max_srq_sge, sges),
            ("max_qp_rd_atom", &mut self.max_qp_rd_atom, 255),
            ("max_qp_init_rd_atom", &mut self.max_qp_init_rd_atom, 255),
            ("max_msg_sz", &mut self.max_msg_sz, 1 << 31),
            ("max_rdma_size", &mut self.max_rdma_size, 1 << 31),
        ]
    }

    pub(super) fn check(&mut self) -> Result<(), String> {
        match self
            .bounded()
            .into_iter()
            .find(|(_, value, most)| value.0 > *most)
        {
            Some((name, _, most)) => Err(format!("`{name}` is at most {most}")),
            None => Ok(()),
        }
    }
}

impl Rule {
    pub(super) fn check(&self) -> Result<(), String> {
        let known = || status::NAMES.iter().map(|it| it.1);
        let mut names = self.set.vendor_errors.iter().flat_map(BTreeMap::keys);
        match names.find(|name| known().all(|it| it != *name)) {
            Some(name) => Err(format!(
                "unknown status `{name}`{}",
                muslin_text::suggestion(name, known())
            )),
            None => Ok(()),
        }
    }
}
