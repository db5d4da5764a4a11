//! libfabric's names for the calls behind requests.

use muslin_provider::protocol::{Opening, OptionPath, Patience, Post, Request, Verb};

/// A vector of one buffer passes for the plain form.
#[rustfmt::skip]
pub fn of_post(post: &Post) -> &'static str {
    let [plain, vector, message, data, inject, inject_data] = match (post.verb, post.tag.is_some()) {
        (Verb::Send, false) => ["fi_send", "fi_sendv", "fi_sendmsg", "fi_senddata", "fi_inject", "fi_injectdata"],
        (Verb::Send, true) => ["fi_tsend", "fi_tsendv", "fi_tsendmsg", "fi_tsenddata", "fi_tinject", "fi_tinjectdata"],
        (Verb::Recv, false) => ["fi_recv", "fi_recvv", "fi_recvmsg", "", "", ""],
        (Verb::Recv, true) => ["fi_trecv", "fi_trecvv", "fi_trecvmsg", "", "", ""],
        (Verb::Write, _) => ["fi_write", "fi_writev", "fi_writemsg", "fi_writedata", "fi_inject_write", "fi_inject_writedata"],
        (Verb::Read, _) => ["fi_read", "fi_readv", "fi_readmsg", "", "", ""],
        (Verb::Atomic, _) => ["fi_atomic", "fi_atomicv", "fi_atomicmsg", "", "fi_inject_atomic", ""],
        (Verb::FetchAtomic, _) => ["fi_fetch_atomic", "fi_fetch_atomicv", "fi_fetch_atomicmsg", "", "", ""],
        (Verb::CompareAtomic, _) => ["fi_compare_atomic", "fi_compare_atomicv", "fi_compare_atomicmsg", "", "", ""],
    };
    match (post.inject, post.data.is_some()) {
        _ if post.flags.is_some() => message,
        (true, true) => inject_data,
        (true, false) => inject,
        (false, true) => data,
        (false, false) if post.local.len() == 1 => plain,
        (false, false) => vector,
    }
}

fn of_opening(what: &Opening) -> &'static str {
    match what {
        Opening::Fabric { .. } => "fi_fabric",
        Opening::Domain { .. } => "fi_domain",
        Opening::Av { .. } => "fi_av_open",
        Opening::Cq { .. } => "fi_cq_open",
        Opening::Counter { .. } => "fi_cntr_open",
        Opening::Eq { .. } => "fi_eq_open",
        Opening::WaitSet => "fi_wait_open",
        Opening::SharedReceives { .. } => "fi_srx_context",
        Opening::Endpoint { .. } => "fi_endpoint",
        Opening::Listener { .. } => "fi_passive_ep",
        Opening::Region { .. } => "fi_mr_reg",
    }
}

/// `None` for a call whose failure is routine.
pub fn of(request: &Request) -> Option<&'static str> {
    Some(match request {
        Request::Post { post } => of_post(post),
        Request::Verbs { call } => call.name(),
        Request::Open { what, .. } => of_opening(what),
        Request::Close { .. } => "fi_close",
        Request::Bind { .. } => "fi_ep_bind",
        Request::Enable { .. } => "fi_enable",
        Request::AccessOption { access, .. } => match (access.path, access.is_set) {
            (OptionPath::Endpoint, Some(true)) => "fi_setopt",
            (OptionPath::Endpoint, _) => "fi_getopt",
            _ => return None,
        },
        Request::SetUserId { .. } => "fi_av_set_user_id",
        Request::InsertAuthKey { .. } => "fi_av_insert_auth_key",
        Request::SetName { .. } => "fi_setname",
        Request::Listen { .. } => "fi_listen",
        Request::Connect { .. } => "fi_connect",
        Request::Accept { .. } => "fi_accept",
        Request::Reject { .. } => "fi_reject",
        Request::Shutdown { .. } => "fi_shutdown",
        Request::AvInsert { .. } => "fi_av_insert",
        Request::AvRemove { .. } => "fi_av_remove",
        Request::Cancel { .. } => "fi_cancel",
        Request::AvLookup { .. } => "fi_av_lookup",
        Request::AtomicLimit { .. } => "fi_atomicvalid",
        Request::CqRead { .. } => "fi_cq_read",
        Request::CounterWait { .. } => "fi_cntr_wait",
        _ => return None,
    })
}

/// As [`of`], for any call.
pub fn any(request: &Request) -> &'static str {
    match request {
        Request::CqRead {
            patience: Patience::For { .. } | Patience::Forever,
            ..
        } => "fi_cq_sread",
        Request::CqReadError { .. } => "fi_cq_readerr",
        Request::CounterRead { .. } => "fi_cntr_read",
        Request::CounterChange { .. } => "fi_cntr_add or fi_cntr_set",
        Request::EqRead { .. } => "fi_eq_read",
        Request::GetInfo { .. } => "fi_getinfo",
        Request::TryWait { .. } => "fi_trywait",
        Request::Wait { .. } => "fi_wait",
        _ => of(request).unwrap_or("a call of libfabric"),
    }
}
