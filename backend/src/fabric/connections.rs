//! Connecting, accepting and shutting down an `FI_EP_MSG` endpoint.

use muslin_sys as sys;
use muslin_transport::{Code, Error, Result};

use super::domains::Domain;
use super::endpoints::{Endpoint, Role};
use super::events::check_data;
use super::invoker::Invoker;
use super::operations::Operations;
use super::placeholder::replace_placeholder;

pub(super) fn connect(
    invoker: &Invoker,
    domain: &Domain,
    operations: &Operations,
    endpoint: &mut Endpoint,
    name: &[u8],
    data: &[u8],
    rank: Option<usize>,
) -> Result {
    const CALL: &str = "fi_connect";
    let padded = domain.padded_name(invoker, name, CALL)?;
    ready_as(invoker, Role::Connector, endpoint, data, CALL)?;
    replace_placeholder(invoker, domain, operations, endpoint, name)?;
    let fid = endpoint.fid;
    let (name, bytes) = (padded.as_ptr().cast(), data.as_ptr().cast());
    // SAFETY: the endpoint is open, the name is padded, and the data is copied during the call.
    unsafe {
        invoke!(
            invoker.activity,
            "fi_connect",
            (*fid).cm,
            connect(fid, name, bytes, data.len())
        )
    }
    .ok()?;
    (endpoint.role, endpoint.peer_rank) = (Role::Started, rank);
    Ok(())
}

pub(super) fn accept(invoker: &Invoker, endpoint: &mut Endpoint, data: &[u8]) -> Result {
    let fid = ready_as(invoker, Role::Acceptor, endpoint, data, "fi_accept")?;
    // SAFETY: the endpoint is open, and the data is copied during the call.
    unsafe {
        invoke!(
            invoker.activity,
            "fi_accept",
            (*fid).cm,
            accept(fid, data.as_ptr().cast(), data.len())
        )
    }
    .ok()?;
    endpoint.role = Role::Started;
    Ok(())
}

/// Checks an endpoint before it connects or accepts, and enables it, as `fi_cm(3)` promises.
fn ready_as(
    invoker: &Invoker,
    role: Role,
    endpoint: &mut Endpoint,
    data: &[u8],
    call: &'static str,
) -> Result<*mut sys::fid_ep> {
    let (code, reason) = match endpoint.role {
        Role::Unconnected => (Code::ENOSYS, "only FI_EP_MSG connects"),
        Role::Connector => (
            Code::EOPBADSTATE,
            "the endpoint was not opened from a request",
        ),
        Role::Acceptor => (Code::EOPBADSTATE, "the endpoint was opened from a request"),
        Role::Started => (Code::EOPBADSTATE, "an endpoint connects only once"),
    };
    invoker.guard(endpoint.role == role, call, code, reason)?;
    let fid = endpoint.fid;
    // SAFETY: it is open, and an endpoint starts with the fields of a passive one.
    unsafe { check_data(invoker, fid.cast(), data, call) }?;
    if !endpoint.is_enabled {
        endpoint.enable(invoker)?;
    }
    Ok(fid)
}

pub(super) fn shutdown(invoker: &Invoker, endpoint: &Endpoint) -> Result {
    if invoker.is_guarded && endpoint.role != Role::Started {
        return Err(Error::refused(
            "fi_shutdown",
            Code::ENOTCONN,
            "the endpoint never connected",
        ));
    }
    let fid = endpoint.fid;
    // SAFETY: the endpoint is open.
    unsafe { invoke!(invoker.activity, "fi_shutdown", (*fid).cm, shutdown(fid, 0)) }.ok()
}
