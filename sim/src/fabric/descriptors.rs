//! `FI_MR_LOCAL`: every buffer comes with the descriptor of a region that covers it.

use muslin_transport::{Access, AtomicOp, Code, Error, Flags, Mode, MrMode, OpKind, Result};

use super::ledger::{Origin, Post};
use super::misuse::Misuse;
use super::{Fabric, Memory, Segment};

impl<M: Memory> Fabric<M> {
    pub(super) fn needs_descriptors(&self, origin: &Origin) -> bool {
        let info = &self.endpoints[origin.ep].profile.info;
        self.is_audited(origin)
            && (info.mr_mode.contains(MrMode::LOCAL) || info.mode.contains(Mode::LOCAL_MR))
    }

    #[cold]
    pub(super) fn check_descriptors(&mut self, origin: &Origin, post: &Post) -> Result {
        if post.is_inject || !self.needs_descriptors(origin) {
            return Ok(());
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
        let flaw = needed.find_map(|(segments, access, role, _)| {
            let mut used = segments.iter().filter(|segment| segment.len > 0);
            let flaw = used.find_map(|segment| self.descriptor_flaw(origin, segment, *access))?;
            Some(format!("has a {role} {flaw}"))
        });
        let Some(flaw) = flaw else { return Ok(()) };
        let error = Error::refused(post.call, Code::EINVAL, format!("it {flaw}"));
        self.accuse(
            Misuse::BadDescriptor,
            origin,
            flaw + ", and returned FI_EINVAL",
        );
        Err(error)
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
        let end = (segment.address.checked_sub(region.address))
            .and_then(|offset| offset.checked_add(segment.len as u64));
        if region.domain != self.endpoints[origin.ep].domain {
            Some("that was registered in another domain".into())
        } else if end.is_none_or(|end| end > region.len as u64) {
            Some("that does not lie within the region of its descriptor".into())
        } else if !region.access.contains(access) {
            Some(format!("that was registered without {access}"))
        } else {
            None
        }
    }
}
