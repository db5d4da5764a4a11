//! The one table of what is particular to a provider.
//!
//! Where possible, guards depend on capabilities and attributes, not on names. An unlisted provider
//! gets all such guards. `SurvivesMissingCapability` and `ChecksKeys` switch one off where it is
//! known to be unnecessary.

use std::ops::Range;

use muslin_transport::Version;

/// A property of a provider that `fi_getinfo` does not report. In each variant's comment, "it" is
/// the provider, and paths are in libfabric's source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    /// libfabric lists it only where it finds the hardware.
    NeedsHardware,
    /// It has no address to bind: all endpoints would get that one name, and crash on contact.
    HasNoAddress,
    /// Two ranks in one process lose each other's messages, and crash when they close.
    NeedsProcessPerRank,
    /// It has RDM endpoints only, but its answer repeats whichever type the hints name
    /// (`prov/opx/src/fi_opx_init.c`).
    EchoesEndpointType,
    /// It comes first in `fi_getinfo`'s list, but has small messages only, and no tags or atomics.
    /// Taking it where it fits would put one program's endpoints on two fabrics.
    IsLastChoice,
    /// It performs or refuses an operation for which the endpoint lacks the capability. psm2 and
    /// psm3 do neither: they follow a null transmit or receive context.
    SurvivesMissingCapability,
    /// It checks an RMA's key and bounds at the target. Under `FI_MR_VIRT_ADDR`, shm copies to the
    /// address straight from the initiator (`prov/shm/src/smr_rma.c`).
    ChecksKeys,
    /// Within a host it hands RMA to shm under `FI_MR_VIRT_ADDR`, whatever its own `mr_mode` is
    /// (`prov/efa/src/efa_shm.c`).
    HandsRmaToShm,
    /// The endpoints of one process use each other's mappings, so one that closes crashes its peers.
    SharesMappings,
    /// Within one process, an endpoint that made first contact crashes at the peer's first large
    /// message, unless that peer has made contact too (`smr_map_to_region`).
    NeedsContactFromBothSides,
    /// It keeps a pointer to a registration while a peer's transfer is under way.
    ReadsClosedRegistrations,
    /// It stores options in a receive context that it makes only in `fi_enable`.
    NeedsOptionsAfterEnable,
    /// `fi_enable` uses the receive CQ without looking whether there is one.
    NeedsReceiveCq,
    /// As `NeedsReceiveCq`, but with CQ data the provider refuses such an endpoint by itself.
    NeedsReceiveCqWithoutCqData,
    /// Closing an endpoint while a large message is being fetched follows a null context.
    CrashesClosingInRendezvous,
    /// Under rxm, closing an endpoint reposts the buffers of unread messages to a dead connection.
    CrashesClosingWithUnreadMessages,
    /// It resolves a connection's destination in `fi_endpoint`.
    NeedsDestinationAtOpen,
    /// It resends lost packets only inside reads of a queue, and its wait descriptor does not say when.
    NeedsPolling,
}

const ALWAYS: Range<Version> = Version(0, 0)..NEVER;
const NEVER: Version = Version(u16::MAX, 0);

/// efa and lnx reach peers on their own host through shm, and so share its faults.
const WITH_SHM: &[&str] = &["shm", "efa", "lnx"];

/// Fabrics that share nothing but the name with the rest of their provider.
const SEPARATE_FABRICS: &[&str] = &["efa-direct"];

/// Each quirk, the providers or layers that have it, and in which releases of libfabric.
#[rustfmt::skip]
const TABLE: &[(Quirk, &[&str], Range<Version>)] = &[
    (Quirk::NeedsHardware,
        &["verbs", "gni", "efa", "cxi", "psm", "psm2", "psm3", "opx", "usnic"], ALWAYS),
    (Quirk::HasNoAddress, &["shm"], ALWAYS),
    (Quirk::NeedsProcessPerRank, &["psm3"], ALWAYS),
    (Quirk::EchoesEndpointType, &["opx"], ALWAYS),
    (Quirk::IsLastChoice, &["efa-direct"], ALWAYS),
    (Quirk::SurvivesMissingCapability,
        &["tcp", "net", "udp", "shm", "ofi_rxm", "ofi_rxd", "gni"], ALWAYS),
    (Quirk::ChecksKeys,
        &["tcp", "net", "ofi_rxd", "verbs", "gni", "cxi", "psm2", "psm3", "efa-direct"], ALWAYS),
    (Quirk::HandsRmaToShm, &["efa"], ALWAYS),
    (Quirk::SharesMappings, WITH_SHM, ALWAYS),
    // Its guard relies on how these releases answer a first post, so it ends with them.
    (Quirk::NeedsContactFromBothSides, &["shm"], Version(2, 5)..Version(2, 7)),
    (Quirk::ReadsClosedRegistrations, WITH_SHM, Version(2, 0)..NEVER),
    (Quirk::NeedsOptionsAfterEnable, &["shm"], Version(0, 0)..Version(2, 0)),
    (Quirk::NeedsReceiveCq, &["shm"], ALWAYS),
    // In 1.17, efa gave its shm endpoint a CQ of its own.
    (Quirk::NeedsReceiveCq, WITH_SHM, Version(1, 18)..NEVER),
    (Quirk::NeedsReceiveCqWithoutCqData, &["ofi_rxm"], Version(2, 0)..NEVER),
    (Quirk::CrashesClosingInRendezvous, &["ofi_rxm"], ALWAYS),
    (Quirk::CrashesClosingWithUnreadMessages, &["verbs"], ALWAYS),
    (Quirk::NeedsDestinationAtOpen, &["verbs"], ALWAYS),
    (Quirk::NeedsPolling, &["ofi_rxd"], ALWAYS),
];

/// The quirks of one provider.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks(u32);

impl Quirks {
    /// `provider` may have layers, as in `verbs;ofi_rxm`. `fabric` is empty where it is not known.
    pub fn of(provider: &str, fabric: &str, library: Version) -> Self {
        let name = if SEPARATE_FABRICS.contains(&fabric) {
            fabric
        } else {
            provider
        };
        let rows = TABLE.iter().filter(|(_, names, releases)| {
            releases.contains(&library) && name.split(';').any(|layer| names.contains(&layer))
        });
        Self(rows.fold(0, |bits, row| bits | 1 << row.0 as u32))
    }

    #[inline]
    pub fn has(self, quirk: Quirk) -> bool {
        self.0 & 1 << quirk as u32 != 0
    }
}
