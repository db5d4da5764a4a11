//! Which attributes each change of a queue pair's state takes, as in ibv_modify_qp(3) and chapter 11 of
//! the InfiniBand specification.

use muslin_models::device::Transport;
use muslin_verbs::mask::*;
use muslin_verbs::state::{ERR, INIT, RESET, RTR, RTS, SQD};

/// The required and the optional bits of the mask, besides `IBV_QP_STATE`. `None` if there is no such change.
pub fn attributes(transport: Transport, from: u32, to: u32) -> Option<(u32, u32)> {
    let (is_connected, is_rc) = (transport.is_connected(), transport == Transport::Rc);
    let given = |is_so: bool, bits: u32| if is_so { bits } else { 0 };
    let rights = if is_connected { ACCESS_FLAGS } else { QKEY };
    let migration = given(is_connected, ALT_PATH | PATH_MIG_STATE);
    let in_rts = CUR_STATE | rights | migration | given(is_rc, MIN_RNR_TIMER);
    let retries = TIMEOUT | RETRY_CNT | RNR_RETRY | MAX_QP_RD_ATOMIC;
    let responder = MAX_DEST_RD_ATOMIC | MIN_RNR_TIMER;
    Some(match (from, to) {
        (_, RESET) | (INIT.., ERR) => (0, 0),
        (RESET, INIT) => (PKEY_INDEX | PORT | rights, 0),
        (INIT, INIT) => (0, PKEY_INDEX | PORT | rights),
        (INIT, RTR) => (
            given(is_connected, AV | PATH_MTU | DEST_QPN | RQ_PSN) | given(is_rc, responder),
            PKEY_INDEX | rights | given(is_connected, ALT_PATH),
        ),
        (RTR, RTS) => (
            SQ_PSN | given(is_rc, retries),
            in_rts | given(transport == Transport::Srd, RNR_RETRY),
        ),
        (RTS | SQD, RTS) => (0, in_rts),
        (RTS, SQD) => (0, EN_SQD_ASYNC_NOTIFY),
        (SQD, SQD) => (
            0,
            PKEY_INDEX
                | rights
                | migration
                | given(is_connected, AV)
                | given(is_rc, PORT | retries | responder),
        ),
        _ => return None,
    })
}

/// The names of a mask's bits, as a list in a sentence.
pub fn names(bits: u32) -> String {
    let known = NAMES
        .iter()
        .filter(|it| bits & it.0 != 0)
        .map(|it| it.1.to_owned());
    let unknown = NAMES.iter().fold(bits, |rest, it| rest & !it.0);
    let all: Vec<_> = known
        .chain((unknown != 0).then(|| format!("the unknown bits {unknown:#x}")))
        .collect();
    match all.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => all.concat(),
    }
}
