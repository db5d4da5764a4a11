//! `FI_HMEM`: which buffers are device memory, and whether the provider can tell.

use muslin_models::rules::{Fact, Facts};
use muslin_transport::{Caps, Flags, Iface, Info, MrMode};

use super::record::{accuse, accuse_call};
use crate::base::Origin;
use crate::history::Misuse;
use crate::ledger::Post;
use crate::memory::{Region, Segment};
use crate::parts::Parts;

/// Whose memory an address really is. A program with no GPU may say so by registering it alone.
fn iface_at(p: &mut Parts, rank: usize, address: u64) -> Iface {
    match p.memory.iface(rank, address) {
        Iface::System => p.regions.device_at(rank, address).unwrap_or(Iface::System),
        device => device,
    }
}

/// Whether the provider asks the device's runtime about each address: `fi_mr(3)`, `FI_MR_HMEM`.
fn detects_devices(info: &Info) -> bool {
    info.caps.contains(Caps::HMEM) && !info.mr_mode.contains(MrMode::HMEM)
}

/// Settles whose memory the provider takes a new region to be. `told` is the program's `iface`.
pub fn classify(p: &mut Parts, region: &mut Region, told: Iface) {
    let real = match region.len {
        0 => Iface::System,
        _ => iface_at(p, region.rank as usize, region.address),
    };
    let info = &p.domains[region.domain].profile.info;
    region.iface = match told {
        _ if !info.caps.contains(Caps::HMEM) => Iface::System,
        Iface::System if detects_devices(info) => real,
        told => told,
    };
    region.is_undeclared = real != Iface::System && region.iface == Iface::System;
}

/// Reports the `fi_mr_reg` of a region that [`classify`] found undeclared.
pub fn accuse_of_region(p: &mut Parts, region: &Region, call: &'static str) {
    let rank = region.rank as usize;
    let real = iface_at(p, rank, region.address);
    let (misuse, how) = match p.domains[region.domain]
        .profile
        .info
        .caps
        .contains(Caps::HMEM)
    {
        true => (Misuse::UndeclaredDevice, "without that iface"),
        false => (Misuse::DeviceWithoutHmem, "in a domain without FI_HMEM"),
    };
    accuse_call(
        p,
        misuse,
        rank,
        call,
        format!("was of {real} memory, {how}"),
    );
}

/// The facts about a post's buffers. Reports a device buffer that the man pages do not allow.
#[inline(never)]
pub fn inspect(p: &mut Parts, origin: &Origin, post: &Post) -> Facts {
    let (rank, profile) = (origin.rank(), p.endpoints[origin.ep].profile.clone());
    let (info, flags) = (&profile.info, p.endpoints[origin.ep].describe(post, 0).0);
    let mut facts = Facts::default();
    if !post.uses_buffers(flags) {
        return facts;
    }
    let (compare, results) = post
        .atomic
        .map_or((&[][..], &[][..]), |it| (it.compare, it.result));
    let operands = post.local.iter().chain(compare).map(|it| (it, true));
    let buffers = operands.chain(results.iter().map(|it| (it, false)));
    let mut mistake = None;
    for (buffer, is_operand) in buffers.filter(|(it, _)| it.len > 0) {
        facts = facts.with(Fact::NoDescriptor, buffer.region.is_none());
        let iface = iface_at(p, rank, buffer.address);
        if iface == Iface::System {
            continue;
        }
        let has_hmem = info.caps.contains(Caps::HMEM);
        let is_known = detects_devices(info) || has_hmem && is_declared(p, rank, buffer);
        facts = facts
            .with(Fact::Device, is_operand)
            .with(Fact::Undeclared, !is_known);
        // Providers copy an injected buffer correctly if it has a descriptor, but need not.
        let is_injected = is_operand && flags.contains(Flags::INJECT) && !detects_devices(info);
        mistake = mistake.or(if !has_hmem {
            Some((
                Misuse::DeviceWithoutHmem,
                format!("has a buffer of {iface} memory, and its endpoint lacks FI_HMEM"),
            ))
        } else if is_injected && (post.is_inject || profile.settings.audit) {
            Some((Misuse::InjectedDevice, format!("injects {iface} memory")))
        } else if !is_known {
            Some((
                Misuse::UndeclaredDevice,
                format!("has a buffer of {iface} memory, and no descriptor that says so"),
            ))
        } else {
            None
        });
    }
    if let Some((misuse, detail)) = mistake {
        accuse(p, misuse, origin, detail);
    }
    facts
}

fn is_declared(p: &Parts, rank: usize, buffer: &Segment) -> bool {
    let region = buffer.region.and_then(|key| p.regions.find(rank, key));
    region.is_some_and(|it| it.iface != Iface::System)
}
