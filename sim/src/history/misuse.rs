//! The ways in which a program can break the man pages' rules, and those that it did.

use muslin_models::random::Serial;

use crate::base::{Origin, Place};

/// How many different places are reported.
const MOST_PLACES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Misuse {
    BufferReused,
    ContextReused,
    BadContext,
    BadDescriptor,
    LocalRegionClosed,
    TargetReleased,
    KeyRevoked,
    VectorReused,
    Unallocated,
    UnreadyRegion,
    EndpointFirst,
    WideData,
    WideTag,
    UnfinishedBatch,
    AddressRemoved,
    DeviceWithoutHmem,
    UndeclaredDevice,
    InjectedDevice,
}

impl Misuse {
    /// The kind of its finding, what the man page says, the advice, and that page.
    pub fn words(self) -> [&'static str; 4] {
        match self {
            Self::BufferReused => [
                "buffer-reused",
                "A posted buffer belongs to the provider until its completion, or until the endpoint closes.",
                "Wait for the completion first, give each operation a buffer of its own, or send with FI_INJECT.",
                "fi_endpoint.3.md#fi_close",
            ],
            Self::ContextReused => [
                "context-reused",
                "Under FI_CONTEXT and FI_CONTEXT2 the provider keeps its own state in the context until the operation completes.",
                "Give each operation a struct fi_context2 of its own, which outlives it.",
                "fi_getinfo.3.md#mode",
            ],
            Self::BadContext => [
                "bad-context",
                "Under FI_CONTEXT and FI_CONTEXT2 the provider writes to the context of every operation that has a completion.",
                "Pass a struct fi_context2, or leave the bit out of hints->mode.",
                "fi_getinfo.3.md#mode",
            ],
            Self::BadDescriptor => [
                "bad-descriptor",
                "Under FI_MR_LOCAL each buffer needs the descriptor of a region that covers it and allows its use.",
                "Register the buffer and pass fi_mr_desc of that region, or leave FI_MR_LOCAL out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::LocalRegionClosed => [
                "released-memory",
                "The program must see to it that no operation still needs a region that it closes.",
                "Close the region after the completion, or after the endpoint.",
                "fi_mr.3.md#fi_close",
            ],
            Self::TargetReleased | Self::KeyRevoked => [
                "released-memory",
                "The program must see to it that no operation still needs a region that it closes or frees.",
                "Release the memory only once each peer has seen FI_DELIVERY_COMPLETE for its last access, and has said so.",
                "fi_mr.3.md#fi_close",
            ],
            Self::VectorReused => [
                "vector-reused",
                "Under FI_ASYNC_IOV a vector of several buffers, and its descriptors, belong to the provider until the operation completes.",
                "Keep both arrays until the completion, or leave the bit out of hints->mode.",
                "fi_getinfo.3.md#mode",
            ],
            Self::Unallocated => [
                "bad-region",
                "Under FI_MR_ALLOCATED all of a region must be backed by memory when it is registered.",
                "Register only what is allocated, or leave FI_MR_ALLOCATED out of the hints.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::UnreadyRegion => [
                "bad-region",
                "Under FI_MR_ENDPOINT a region starts out disabled, and belongs to the endpoint that it is bound to.",
                "Call fi_mr_bind and then fi_mr_enable before fi_mr_key, and before giving out the key.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::EndpointFirst => [
                "bad-region",
                "Under FI_MR_ENDPOINT a region must be closed before the endpoint that it is bound to.",
                "Close the regions first.",
                "fi_mr.3.md#fi_close",
            ],
            Self::WideData => [
                "wide-data",
                "Only cq_data_size bytes of remote CQ data reach the target.",
                "Ask for 8 in domain_attr->cq_data_size, or keep the data within what was granted.",
                "fi_domain.3.md#cq-data-size-cq_data_size",
            ],
            Self::WideTag => [
                "wide-tag",
                "The upper bits that are 0 in mem_tag_format are the provider's, and must be 0 in every tag.",
                "Ask for the bits in ep_attr->mem_tag_format, or fit the tags to the answer; `muslin tags` checks a layout.",
                "fi_endpoint.3.md#mem_tag_format---memory-tag-format",
            ],
            Self::AddressRemoved => [
                "address-removed",
                "What becomes of an operation in progress is undefined once its address is removed.",
                "Wait for the completions of all operations to a peer before fi_av_remove.",
                "fi_av.3.md#fi_av_remove",
            ],
            Self::DeviceWithoutHmem => [
                "device-memory",
                "Only a domain and an endpoint with FI_HMEM may be given device memory. Any other takes it for the host's.",
                "Ask for FI_HMEM in hints->caps, or copy the data through a host buffer.",
                "fi_getinfo.3.md#capabilities",
            ],
            Self::UndeclaredDevice => [
                "device-memory",
                "Under FI_MR_HMEM the provider knows device memory only by the descriptor of a region that was registered with its iface.",
                "Register the buffer with fi_mr_regattr, giving iface and device, and pass fi_mr_desc of that region.",
                "fi_mr.3.md#memory-registration-modes",
            ],
            Self::InjectedDevice => [
                "device-memory",
                "Under FI_MR_HMEM the inject calls and FI_INJECT take only host memory, whatever inject_size says.",
                "Post it without injecting, with its descriptor, and wait for the completion.",
                "fi_msg.3.md#fi_inject",
            ],
            Self::UnfinishedBatch => [
                "unfinished-batch",
                "FI_MORE promises another post at once, and a provider may start nothing until that comes.",
                "Leave FI_MORE off the last post of each batch.",
                "fi_msg.3.md#flags",
            ],
        }
    }

    /// Whether it is a reuse of memory, which a wrong or early entry could have invited.
    pub fn is_early_reuse(self) -> bool {
        matches!(
            self,
            Self::BufferReused
                | Self::ContextReused
                | Self::LocalRegionClosed
                | Self::TargetReleased
                | Self::VectorReused
        )
    }

    /// Whether it breaks a `mode` or `mr_mode` bit in a way that the provider does not survive.
    pub fn breaks_mode(self) -> bool {
        matches!(
            self,
            Self::ContextReused | Self::BadContext | Self::VectorReused
        )
    }
}

pub struct Accusation {
    pub misuse: Misuse,
    pub serial: Serial,
    pub call: &'static str,
    pub place: Place,
    /// The rest of a sentence that begins "Rank 0's fi_send".
    pub detail: String,
    /// Where the other operation was posted, if two are involved.
    pub other: Place,
}

impl Accusation {
    pub fn of_post(misuse: Misuse, origin: &Origin, detail: String) -> Self {
        Self {
            misuse,
            serial: origin.serial,
            call: origin.call,
            place: origin.place,
            detail,
            other: Place::Unknown,
        }
    }
}

/// The first misuse of each kind at each place, and how many there were.
#[derive(Default)]
pub struct Misuses(Vec<(Accusation, usize)>);

impl Misuses {
    pub fn add(&mut self, new: Accusation) {
        match self
            .0
            .iter()
            .position(|(it, _)| (it.misuse, it.call, it.place) == (new.misuse, new.call, new.place))
        {
            Some(index) => self.0[index].1 += 1,
            None if self.0.len() < MOST_PLACES => self.0.push((new, 1)),
            None => {}
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Accusation, usize)> {
        self.0.iter()
    }
}
