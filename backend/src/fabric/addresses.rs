//! Address vectors, and the names that go into them.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Addr, AvId, AvType, Code, DomainId, EndpointId, Error, Object, Result};
use rustc_hash::FxHashMap;

use super::objects::{Av, AvEntry, Wait};
use super::providers::Quirk;
use super::returned::require;
use super::state::Fabric;

/// Far above any provider's address.
const MAX_NAME: usize = 1024;
const MAX_COUNT_HINT: usize = 1 << 24;

impl Fabric {
    pub fn open_av(&mut self, domain: DomainId, count: usize) -> Result<AvId> {
        let parent = self.domains.get(domain.0, "fi_av_open")?;
        let mut attr = sys::fi_av_attr {
            type_: parent.granted.av_type.unwrap_or(AvType::Table) as u32,
            count: count.min(MAX_COUNT_HINT),
            ..Default::default()
        };
        let (parent, mut av) = (parent.fid, null_mut());
        // SAFETY: the domain is open.
        let opened = unsafe {
            invoke!(
                self.activity,
                "fi_av_open",
                (*parent).ops,
                av_open(parent, &mut attr, &mut av, null_mut())
            )
        };
        let (fid, entries) = (opened.opened(av)?, FxHashMap::default());
        Ok(AvId(self.avs.insert(Av {
            fid,
            domain,
            entries,
            has_had_removal: false,
        })))
    }

    pub fn av_insert(&mut self, id: AvId, name: &[u8], rank: Option<usize>) -> Result<Addr> {
        const CALL: &str = "fi_av_insert";
        let &Av { fid, domain, .. } = self.avs.get(id.0, CALL)?;
        let is_blank = name.iter().all(|byte| *byte == 0);
        let padded = self.padded_name(domain, name, CALL)?;
        let parent = self.domains.get(domain.0, CALL)?;
        if parent.quirks.has(Quirk::SharesMappings) {
            parent.neighbours.note_peer(name);
        }
        let mut addr = Addr::NOTAVAIL;
        // SAFETY: the vector is open, and the padding covers whatever length the provider reads.
        let inserted = unsafe {
            invoke!(
                self.activity,
                "fi_av_insert",
                (*fid).ops,
                insert(fid, padded.as_ptr().cast(), 1, &mut addr.0, 0, null_mut())
            )
        };
        let is_inserted = inserted.count()? == 1 && addr != Addr::NOTAVAIL;
        require(
            is_inserted,
            CALL,
            Code::EINVAL,
            "the provider did not accept the name",
        )?;
        let av = self.avs.get(id.0, CALL)?;
        if av.entries.contains_key(&addr) {
            return Ok(addr);
        }
        // After a removal, this peer may be an earlier one that is still connected.
        let contact = (!av.has_had_removal)
            .then(|| self.make_contact(id, name, addr))
            .flatten();
        let entry = AvEntry {
            rank,
            is_blank,
            contact,
        };
        self.avs.get_mut(id.0, CALL)?.entries.insert(addr, entry);
        Ok(addr)
    }

    pub fn av_remove(&mut self, id: AvId, mut addr: Addr) -> Result {
        const CALL: &str = "fi_av_remove";
        let av = self.avs.get(id.0, CALL)?;
        self.guard(
            av.entries.contains_key(&addr),
            CALL,
            Code::EINVAL,
            "the address is not in the vector",
        )?;
        let is_in_use = self.operations.pending().any(|operation| {
            let endpoint = self.endpoints.find(operation.endpoint.0);
            operation.peer == addr && endpoint.is_some_and(|endpoint| endpoint.av == Some(id))
        });
        self.guard(
            !is_in_use,
            CALL,
            Code::EBUSY,
            "an operation with that peer is pending",
        )?;
        let fid = av.fid;
        // SAFETY: the vector is open and holds the address.
        unsafe {
            invoke!(
                self.activity,
                "fi_av_remove",
                (*fid).ops,
                remove(fid, &mut addr.0, 1, 0)
            )
        }
        .ok()?;
        let av = self.avs.get_mut(id.0, CALL)?;
        av.entries.remove(&addr);
        av.has_had_removal = true;
        let is_bound = |endpoint: EndpointId| {
            self.endpoints
                .find(endpoint.0)
                .is_some_and(|it| it.av == Some(id))
        };
        (self.failures.retries)
            .retain(|(endpoint, peer), _| *peer != Some(addr) || !is_bound(*endpoint));
        Ok(())
    }

    /// Aligns a peer's name and pads it with zeros, since libfabric takes a name without a length.
    pub(super) fn padded_name(
        &self,
        domain: DomainId,
        name: &[u8],
        call: &'static str,
    ) -> Result<Vec<u64>> {
        let is_sized = (1..=MAX_NAME).contains(&name.len());
        require(
            is_sized,
            call,
            Code::EINVAL,
            "a name has from 1 to 1024 bytes",
        )?;
        let family = name
            .first_chunk()
            .map(|bytes| i32::from(u16::from_ne_bytes(*bytes)));
        let fits = match self.domains.get(domain.0, call)?.raw.head().addr_format {
            sys::FI_SOCKADDR_IN => family == Some(libc::AF_INET) && name.len() >= 16,
            sys::FI_SOCKADDR_IN6 => family == Some(libc::AF_INET6) && name.len() >= 28,
            _ => true,
        };
        self.guard(
            fits,
            call,
            Code::EINVAL,
            "the name is not in the domain's address format",
        )?;
        let mut bytes = name.to_vec();
        bytes.resize(2 * MAX_NAME, 0);
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect())
    }

    pub fn name(&mut self, object: Object) -> Result<Vec<u8>> {
        const CALL: &str = "fi_getname";
        let fid: *mut sys::fid_pep = match object {
            Object::Listener(id) => self.listeners.get(id.0, CALL)?.fid,
            Object::Endpoint(id) => {
                let endpoint = self.endpoints.get(id.0, CALL)?;
                self.guard(
                    endpoint.is_enabled,
                    CALL,
                    Code::EOPBADSTATE,
                    "the endpoint is not enabled",
                )?;
                let domain = self.domains.get_mut(endpoint.domain.0, CALL)?;
                if domain.quirks.has(Quirk::SharesMappings) {
                    domain.deferred.wait = Some(Wait::ForPeers);
                }
                // An endpoint starts with the fields of a passive one.
                endpoint.fid.cast()
            }
            _ => {
                return Err(Error::refused(
                    CALL,
                    Code::EINVAL,
                    "only endpoints and listeners have names",
                ));
            }
        };
        let (mut name, mut len) = (vec![0; MAX_NAME], MAX_NAME);
        // SAFETY: the object is open, and the buffer is as long as `len` says.
        unsafe {
            invoke!(
                self.activity,
                "fi_getname",
                (*fid).cm,
                getname(fid.cast(), name.as_mut_ptr().cast(), &mut len)
            )
        }
        .ok()?;
        name.truncate(len);
        if let Object::Endpoint(id) = object {
            let endpoint = self.endpoints.get(id.0, CALL)?;
            endpoint.publish_name(&name);
            if endpoint.quirks.has(Quirk::SharesMappings) {
                self.domains
                    .get(endpoint.domain.0, CALL)?
                    .neighbours
                    .note_own_name(&name);
            }
        }
        Ok(name)
    }
}
