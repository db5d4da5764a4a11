//! `FI_MR_LOCAL`: every buffer comes with the descriptor of a region that covers it.

use muslin_models::rules::{CompiledClause, Fact};
use muslin_transport::{Access, AtomicOp, Code, Error, Flags, OpKind, Result};

use super::ledger::{Origin, Post};
use super::memory::total_len;
use super::misuse::Misuse;
use super::regions::WRITABLE;
use super::{Fabric, Memory, Segment};

impl<M: Memory> Fabric<M> {
    /// Refuses a post with a bad descriptor. Returns true for one that a rule has its own way with.
    pub(super) fn check_descriptors(&mut self, origin: &Origin, post: &Post) -> Result<bool> {
        let Some(flaw) = self.flaw_in_descriptors(origin, post) else {
            return Ok(false);
        };
        let endpoint = &self.endpoints[origin.ep];
        let size = total_len(post.local);
        let (flags, facts) = match post.kind {
            OpKind::Recv => endpoint.describe_receive(post.flags, post.tag.is_some()),
            kind => {
                let shape = (post.tag.is_some(), post.data.is_some(), post.is_inject);
                endpoint.describe(kind, post.flags, shape, size)
            }
        };
        let handles_it = |clause: &&CompiledClause| {
            clause.when.is.contains(&Fact::BadDescriptor)
                && clause.may_match(facts.with(Fact::BadDescriptor, true), flags, size as u64)
        };
        let clause = endpoint
            .profile
            .at_post(post.kind)
            .all()
            .iter()
            .find(handles_it);
        let Some(is_tolerated) = clause.map(|clause| clause.then.unchecked == Some(true)) else {
            let error = Error::refused(post.call, Code::EINVAL, format!("it {flaw}"));
            self.accuse(
                Misuse::BadDescriptor,
                origin,
                flaw + ", and returned FI_EINVAL",
            );
            return Err(error);
        };
        if !is_tolerated || self.is_audited(origin) {
            self.accuse(Misuse::BadDescriptor, origin, flaw);
        }
        Ok(true)
    }

    fn flaw_in_descriptors(&self, origin: &Origin, post: &Post) -> Option<String> {
        if post.is_inject {
            return None;
        }
        let info = &self.endpoints[origin.ep].profile.info;
        let (access, defaults) = match post.kind {
            OpKind::Send => (Access::SEND, info.tx_flags),
            OpKind::Recv => (Access::RECV, info.rx_flags),
            OpKind::Read => (Access::READ, Flags::empty()),
            _ => (Access::WRITE, info.tx_flags),
        };
        // No device touches a buffer that is copied during the call, or that is never used.
        let is_spared = match post.kind {
            OpKind::Read => false,
            OpKind::Recv => {
                (post.flags.unwrap_or(defaults)).intersects(Flags::PEEK | Flags::DISCARD)
            }
            _ => post.flags.unwrap_or(defaults).contains(Flags::INJECT),
        };
        let has_operands = post.atomic.is_none_or(|it| it.op != AtomicOp::Read);
        let compare = post.atomic.map_or(&[][..], |it| it.compare);
        let result = post.atomic.map_or(&[][..], |it| it.result);
        let uses = [
            (post.local, access, "buffer", !is_spared && has_operands),
            (compare, Access::empty(), "compare buffer", !is_spared),
            (result, Access::READ, "result buffer", true),
        ];
        let mut needed = uses.iter().filter(|(.., is_needed)| *is_needed);
        needed.find_map(|(segments, access, role, _)| {
            let mut used = segments.iter().filter(|segment| segment.len > 0);
            let flaw = used.find_map(|segment| self.descriptor_flaw(origin, segment, *access))?;
            Some(format!("has a {role} {flaw}"))
        })
    }

    fn descriptor_flaw(
        &self,
        origin: &Origin,
        segment: &Segment,
        access: Access,
    ) -> Option<String> {
        let Some(id) = segment.region else {
            return Some("with no descriptor".into());
        };
        let Ok(key) = self.find_region(origin.serial.rank as usize, id, origin.call) else {
            return Some("whose descriptor is not that of an open region".into());
        };
        let region = &self.regions[key];
        // A device only tells memory that it may write from memory that it may not.
        let is_allowed = match self.is_audited(origin) {
            true => region.access.contains(access),
            false => !access.intersects(WRITABLE) || region.access.intersects(WRITABLE),
        };
        if region.domain != self.endpoints[origin.ep].domain {
            Some("that was registered in another domain".into())
        } else if !region.holds(segment.address.wrapping_sub(region.address), segment.len) {
            Some("that does not lie within the region of its descriptor".into())
        } else if !is_allowed {
            Some(format!("that was registered without {access}"))
        } else {
            None
        }
    }
}
