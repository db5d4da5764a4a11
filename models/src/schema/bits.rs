//! Groups of libfabric's capability and mode bits, and what they imply.

use muslin_transport::{Caps, MrMode, Version};

pub const MESSAGING: Caps = Caps::MSG.union(Caps::TAGGED);
pub const ONE_SIDED: Caps = Caps::RMA.union(Caps::ATOMIC);
/// Roles are what fi_getinfo(3) calls primary modifiers.
pub const MESSAGE_ROLES: Caps = Caps::SEND.union(Caps::RECV);
pub const INITIATOR_ROLES: Caps = Caps::READ.union(Caps::WRITE);
pub const TARGET_ROLES: Caps = Caps::REMOTE_READ.union(Caps::REMOTE_WRITE);
pub const ROLES: Caps = MESSAGE_ROLES.union(INITIATOR_ROLES).union(TARGET_ROLES);
/// Whether peers may be on the same host, and on others.
pub const REACH: Caps = Caps::LOCAL_COMM.union(Caps::REMOTE_COMM);

/// The first API in which `mr_mode` is a set of bits.
pub const MODE_BITS_API: Version = Version(1, 5);
/// The values of `mr_mode` from before [`MODE_BITS_API`].
pub const LEGACY: MrMode = MrMode::BASIC.union(MrMode::SCALABLE);

/// Adds the roles that `caps` implies: naming no role means all of them.
pub fn with_roles(mut caps: Caps) -> Caps {
    for (kinds, roles) in [
        (MESSAGING, MESSAGE_ROLES),
        (ONE_SIDED, INITIATOR_ROLES | TARGET_ROLES),
    ] {
        if caps.intersects(kinds) && !caps.intersects(roles) {
            caps |= roles;
        }
    }
    caps
}

/// Whether peers may read or write the memory of an endpoint with these capabilities.
pub fn is_target(caps: Caps) -> bool {
    caps.intersects(ONE_SIDED) && with_roles(caps).intersects(TARGET_ROLES)
}

/// How many bits of a tag a `mem_tag_format` leaves usable.
pub fn tag_bits(format: u64) -> u32 {
    u64::BITS - format.leading_zeros()
}
