//! verbs resolves a connection's destination in `fi_endpoint`, before a program has named one.
//!
//! So such an endpoint is first opened towards its own address, where it answers set-up calls as
//! the real one would. `connect` opens the real one, and repeats on it what the program has done.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Code, EndpointId, Error, Flags, Result};

use super::Fabric;
use super::calls::Buffers;

/// What has been done to a stand-in endpoint.
#[derive(Default)]
pub(super) struct StandIn {
    pub bindings: Vec<(*mut sys::fid, u64)>,
    /// The provider has not seen these: closing the stand-in would cancel them.
    pub receives: Vec<(usize, Buffers, Flags)>,
}

impl Fabric {
    /// Replaces a stand-in by an endpoint for this destination. Others are left as they are.
    pub(super) fn aim(&mut self, id: EndpointId, name: &[u8]) -> Result {
        const CALL: &str = "fi_connect";
        let endpoint = self.endpoints.get(id.0, CALL)?;
        let Some(stand_in) = &endpoint.stand_in else {
            return Ok(());
        };
        let (domain, mut raw) = (
            self.domains.get(endpoint.domain.0, CALL)?.fid,
            endpoint.raw.copy()?,
        );
        raw.set_destination(name)?;
        let mut fid = null_mut();
        // SAFETY: the domain is open, and so is all that is bound to the stand-in. Whichever of the
        // two endpoints is closed is then forgotten.
        unsafe {
            invoke!(
                self.pulse,
                "fi_endpoint",
                (*domain).ops,
                endpoint(domain, raw.as_ptr(), &mut fid, null_mut())
            )
            .opened(fid)?;
            let ops = (*fid).fid.ops;
            (stand_in.bindings.iter())
                .try_for_each(|&(target, flags)| {
                    invoke!(
                        self.pulse,
                        "fi_ep_bind",
                        ops,
                        bind(fid.cast(), target, flags)
                    )
                    .ok()
                })
                .and_then(|()| {
                    invoke!(
                        self.pulse,
                        "fi_enable",
                        ops,
                        control(fid.cast(), sys::FI_ENABLE, null_mut())
                    )
                    .ok()
                })
                .and_then(|()| self.close_fid(endpoint.fid.cast()))
                .inspect_err(|_| _ = self.close_fid(fid.cast()))?;
        }
        let endpoint = self.endpoints.get_mut(id.0, CALL)?;
        (endpoint.fid, endpoint.raw) = (fid, raw);
        for (index, mut buffers, flags) in endpoint.stand_in.take().unwrap_or_default().receives {
            let message = buffers.as_receive(self.operations.block(index));
            // SAFETY: the endpoint is open, and the operation holds its block and its regions.
            unsafe {
                invoke!(
                    self.pulse,
                    "fi_recvmsg",
                    (*fid).msg,
                    recvmsg(fid, &message, flags.bits())
                )
            }
            .ok()?;
        }
        Ok(())
    }

    /// Keeps a receive for the real endpoint.
    pub(super) fn postpone(&mut self, id: EndpointId, receive: (usize, Buffers, Flags)) -> Result {
        let endpoint = self.endpoints.get_mut(id.0, "fi_recv")?;
        match &mut endpoint.stand_in {
            Some(stand_in) if stand_in.receives.len() < endpoint.info.rx_size => {
                stand_in.receives.push(receive);
                Ok(())
            }
            _ => Err(Error::call("fi_recv", Code::EAGAIN)),
        }
    }
}
