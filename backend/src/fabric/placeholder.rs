//! verbs resolves a connection's destination in `fi_endpoint`, before a program has named one.
//!
//! So the endpoint is first opened towards its own address, as a placeholder that answers set-up
//! calls. `connect` opens the real endpoint, and repeats the program's bindings and receives on it.

use std::ptr::null_mut;

use muslin_sys as sys;
use muslin_transport::{Code, Error, Flags, Result};

use super::calls::Buffers;
use super::domains::Domain;
use super::endpoints::Endpoint;
use super::invoker::Invoker;
use super::operations::Operations;

/// If the endpoint is a placeholder, replaces it by one opened for the destination `name`.
pub(super) fn replace_placeholder(
    invoker: &Invoker,
    domain: &Domain,
    operations: &Operations,
    endpoint: &mut Endpoint,
    name: &[u8],
) -> Result {
    let Some(placeholder) = &endpoint.placeholder else {
        return Ok(());
    };
    let (domain, mut raw) = (domain.fid, endpoint.raw.copy()?);
    raw.set_destination(name)?;
    let mut fid = null_mut();
    // SAFETY: the domain is open, and so is all that is bound to the placeholder. Whichever of
    // the two endpoints is closed is then forgotten.
    unsafe {
        invoke!(
            invoker.activity,
            "fi_endpoint",
            (*domain).ops,
            endpoint(domain, raw.as_ptr(), &mut fid, null_mut())
        )
        .opened(fid)?;
        let ops = (*fid).fid.ops;
        (placeholder.bindings.iter())
            .try_for_each(|&(target, flags)| {
                invoke!(
                    invoker.activity,
                    "fi_ep_bind",
                    ops,
                    bind(fid.cast(), target, flags)
                )
                .ok()
            })
            .and_then(|()| {
                invoke!(
                    invoker.activity,
                    "fi_enable",
                    ops,
                    control(fid.cast(), sys::FI_ENABLE, null_mut())
                )
                .ok()
            })
            .and_then(|()| invoker.close_fid(endpoint.fid.cast()))
            .inspect_err(|_| _ = invoker.close_fid(fid.cast()))?;
    }
    (endpoint.fid, endpoint.raw) = (fid, raw);
    for (index, mut buffers, flags) in endpoint.placeholder.take().unwrap_or_default().receives {
        let message = buffers.as_receive(operations.block(index));
        // SAFETY: the endpoint is open, and the operation holds its block and its regions.
        unsafe {
            invoke!(
                invoker.activity,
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
pub(super) fn postpone(endpoint: &mut Endpoint, receive: (usize, Buffers, Flags)) -> Result {
    match &mut endpoint.placeholder {
        Some(placeholder) if placeholder.receives.len() < endpoint.info.rx_size => {
            placeholder.receives.push(receive);
            Ok(())
        }
        _ => Err(Error::call("fi_recv", Code::EAGAIN)),
    }
}
