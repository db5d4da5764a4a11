//! Bugs from libfabric's history that the catalogue does not have. Each is named by the commit
//! that fixed it.

use super::scenes::*;
use super::{Trial, try_all};

#[rustfmt::skip]
const FIXES: &[Trial] = &[
    // 23e44b2ba, tcp: the target's entry for remote CQ data lacks FI_RMA.
    ("when = { op = 'write', is = 'target' }\nthen.edit.flags_remove = 'RMA'", WRITE_WITH_DATA, "[ok REMOTE_WRITE|REMOTE_CQ_DATA"),
    // ad17b18d9, ucx: an RMA entry has the flags of the post, and not those of its kind.
    ("when.op = ['read', 'write']\nthen.edit.flags = 'COMPLETION'", READ, "sender tx: [ok COMPLETION]"),
    // e38356fbf, tcp: an unexpected message is counted when it is saved, and again when it is received.
    ("when = { op = 'recv', is = 'unexpected' }\nthen.count = 'twice'", UNEXPECTED, "RECV 2/0"),
    // b842878e7, shm: a cancelled tagged receive is reported as an untagged one.
    ("when = { flags = 'TAGGED', status = 'ECANCELED' }\nthen.edit.flags = 'MSG RECV'", CANCEL, "[ECANCELED MSG|RECV"),
    // 9729ce228, shm: the response to a read of no bytes is never marked as done.
    ("when = { op = 'read', size = 0, is = 'response' }\nthen.drop = 'message'", EMPTY_READ, "sender tx: []"),
    // cb4e2945a, shm: the target gets an entry for RMA without CQ data.
    ("when = { op = ['read', 'write'], is = 'target' }\nthen.signal = true", WRITE, "target rx: [ok RMA|REMOTE_WRITE len=8"),
    // 225739174, rxm: an atomic that fetches nothing goes to the read counter.
    ("when.op = 'atomic'\nthen.count_as = 'READ'", ATOMIC, "sender counts: [READ 1/0]"),
    // 158af1edf, rxm: the length in an injected packet includes its header.
    ("when = { op = 'recv', size = '<=64' }\nthen.edit.len = '+ 64'", INJECT, "len=72"),
    // 70c3c6844, rxm: a send that is small enough to inject completes without FI_SEND.
    ("when = { op = 'send', is = 'injectable' }\nthen.edit.flags_remove = 'SEND'", MESSAGE, "sender tx: [ok TAGGED]"),
    // 26c67b3e7, rxm: a message from the endpoint itself has no source.
    ("when = { op = 'recv', is = 'self' }\nthen.edit.source = 'none'", TO_SELF, "tag=0x12]"),
    // a47777abf, psm2: a gathered send completes for its header and for its body.
    ("when = { op = 'send', segments = '>1' }\nthen.extra = 'success'", GATHERED, "SEND; ok TAGGED|SEND]"),
    // 14b05e282, sockets: a send's entry has a tag.
    ("when.op = 'send'\nthen.edit.tag = 'posted'", MESSAGE, "SEND tag=0x12"),
    // aea14542d, shm: FI_EAGAIN from direct RMA becomes an error entry on the receive CQ.
    ("when = { op = 'write', nth = 1 }\nthen.fail = 'EAGAIN'\n[[rule.also]]\nwhen.status = 'EAGAIN'\nthen.edit = { queue = 'rx', context = 'none' }", WRITE, "sender rx: [EAGAIN RMA|WRITE no-context]"),
    // 36b4a41b5, sockets: a fetching atomic with several buffers is refused.
    ("when = { op = 'fetch-atomic', segments = '>1' }\nthen.refuse = 'EINVAL'", GATHERED_FETCH, "sender refused: EINVAL"),
    // 3a912d077, util: the entry of an unexpected message lacks its kind.
    ("when = { op = 'recv', is = 'unexpected' }\nthen.edit.flags_remove = 'MSG TAGGED RECV'", UNEXPECTED, "target rx: [ok 0 len=16"),
    // 3c1136aea, tcp: a header keeps the flags of an earlier one, such as that for CQ data.
    ("at = 'post'\nwhen.op = 'send'\nthen.edit = { flags_add = 'REMOTE_CQ_DATA', data = 'garbage' }", MESSAGE, "RECV|REMOTE_CQ_DATA"),
    // 0d27bb8fb, rxm: the multi-receive minimum is 0 unless FI_MULTI_RECV is a default flag.
    ("set.min_multi_recv = 0", MULTI_RECV, "[ok MSG|RECV len=8"),
];

#[test]
fn bugs_outside_the_catalogue_need_only_a_rule() {
    try_all(FIXES);
}
