use muslin_transport::{Addr, Caps, Op};

use super::scenes::*;
use super::{Trial, model_with, try_all};

#[rustfmt::skip]
pub const TRIALS: &[Trial] = &[
    ("when.op = 'send'\nthen.refuse = 'EIO'", MESSAGE, "sender refused: EIO"),
    ("when.op = 'recv'\nthen.refuse = 'ENOMEM'", MESSAGE, "target refused: ENOMEM"),
    ("when.op = 'cq-read'\nthen.refuse = 'EAGAIN'", MESSAGE, "target rx: []"),
    ("when.op = 'bind'\nthen.refuse = 'EINVAL'", MESSAGE, "outcome: error"),
    ("when.op = 'close-endpoint'\nthen.refuse = 'EBUSY'", MESSAGE, "outcome: error"),
    ("when.op = 'getinfo'\nthen.refuse = 'ENODATA'", MESSAGE, "outcome: error"),
    ("when.op = 'send'\nthen.fail = 'EIO'", MESSAGE, "sender tx: [EIO"),
    ("when.op = 'send'\nthen.error_all = 'EIO'", MESSAGE, "sender rx: [EIO"),
    ("when.op = 'recv'\nthen.repeat_per = 4", TOO_LONG, "; ETRUNC"),
    ("when.op = 'send'\nthen.complete = 'never'", MESSAGE, "sender tx: []"),
    ("when = { op = 'send', nth = 1 }\nthen.kill = 'sequence'", TWO_MESSAGES, "target memory: [1, 20,"),
    ("when.op = 'recv'\nthen.edit.flags_echo = 'COMPLETION'", MESSAGE, "COMPLETION"),
    ("when.op = 'recv'\nthen.fail = 'EIO'", MESSAGE, "target rx: [EIO"),
    ("at = 'arrival'\nthen.fail = 'EIO'", WRITE, "sender tx: [EIO"),
    ("when.is = 'response'\nthen.fail = 'EIO'", READ, "sender tx: [EIO"),
    ("when.op = 'send'\nthen.drop = 'operation'", MESSAGE, "sender tx: []"),
    ("when.op = 'cancel'\nthen.drop = 'operation'", CANCEL, "target rx: []"),
    ("when.op = 'write'\nthen.drop = 'message'", WRITE, "sender tx: []"),
    ("when.op = 'write'\nthen.drop = 'data'", WRITE, "target memory: [10,"),
    ("when.is = 'truncated'\nthen.drop = 'data'", TOO_LONG_AND_UNEXPECTED, "target rx: []"),
    ("when.op = 'recv'\nthen.drop = 'entry'", MESSAGE, "target rx: []"),
    ("when.op = 'send'\nthen.die = 'crash'", MESSAGE, "died: crash"),
    ("when.op = 'enable'\nthen.die = 'abort'", MESSAGE, "died: abort"),
    ("at = 'arrival'\nthen.die = 'hang'", MESSAGE, "died: hang"),
    ("when.op = 'write'\nthen.kill = 'connection'", WRITE, "sender tx: [ECANCELED"),
    ("when.op = 'send'\nthen.kill = 'reset'", MESSAGE, "sender tx: [ECANCELED"),
    ("when.op = 'recv'\nthen.kill = 'cq'", MESSAGE, "outcome: error"),
    ("when.op = 'send'\nthen.kill = 'heap'", MESSAGE, "died: abort"),
    ("when.op = 'send'\nthen.hold = '1s'", MESSAGE, "target later rx: [ok"),
    ("at = 'arrival'\nthen.hold = '1s'", MESSAGE, "target later rx: [ok"),
    ("when.op = 'recv'\nthen.hold = '1s'", MESSAGE, "target later rx: [ok"),
    ("when.op = 'send'\nthen.hold = 'forever'", MESSAGE, "target later memory: [10,"),
    ("when.is = 'unexpected'\nthen.hold = 'until-matched'", BEHIND_UNEXPECTED, "target rx: []"),
    ("when.op = 'send'\nthen = { hold = '500us', hold_per = 1 }", MESSAGE, "target later rx: [ok"),
    ("when = { op = 'send', nth = 1 }\nthen = { hold = '100us', overtake = true }", TWO_MESSAGES, "target memory: [2, 1,"),
    ("when.op = 'recv'\nthen.edit.status = 'EIO'", MESSAGE, "target rx: [EIO"),
    ("when.op = 'recv'\nthen.edit.context = 'none'", MESSAGE, "no-context"),
    ("when.op = 'recv'\nthen.edit = { len = 'posted', tag = 'posted' }", MESSAGE, "len=32 tag=0x10"),
    ("when.op = 'recv'\nthen.edit = { len = '- 4', olen = 'size' }", MESSAGE, "len=12 olen=16"),
    ("when.op = 'recv'\nthen.edit = { tag = '& 0xf', data = 5, source = 0, buf = 'address' }", MESSAGE, "tag=0x2 data=0x5 source=0 buf"),
    ("when.op = 'send'\nthen.edit.queue = 'rx'", MESSAGE, "sender rx: [ok"),
    ("when.op = 'recv'\nthen.edit.queue = 'tx'", MESSAGE, "target tx: [ok"),
    ("when.op = 'send'\nthen.edit.queue = 'both'", MESSAGE, "SEND]\nsender rx: [ok"),
    ("when.op = 'cq-read'\nthen.edit.data = 9", MESSAGE, "data=0x9"),
    ("at = 'post'\nwhen.op = 'send'\nthen.edit.tag = 0x13", MESSAGE, "tag=0x13"),
    ("at = 'post'\nwhen.op = 'send'\nthen.edit.flags_remove = 'DELIVERY_COMPLETE'", UNRECEIVED_DELIVERY, "sender tx: [ok"),
    ("when.op = 'recv'\nthen.edit.ignore = 0", MESSAGE, "target rx: []"),
    ("at = 'post'\nwhen.op = 'recv'\nthen.edit.source = 'none'", FROM_ANOTHER, "target rx: [ok"),
    ("when.op = 'send'\nthen.extra = 'success'", MESSAGE, "SEND; ok TAGGED|SEND]"),
    ("when.op = 'send'\nthen = { refuse = 'EIO', extra = 'EIO' }", MESSAGE, "sender tx: [EIO"),
    ("when.is = ['inject', 'silent']\nthen.extra = 'EIO'", INJECT, "sender tx: [EIO"),
    ("when.is = 'inject'\nthen.signal = true", INJECT, "sender tx: [ok"),
    ("when.op = 'send'\nthen.count = 'none'", MESSAGE, "sender counts: []"),
    ("when.op = 'send'\nthen.count = 'error'", MESSAGE, "SEND 0/1"),
    ("when.op = 'recv'\nthen.count = 'success'", CANCEL, "RECV 1/0"),
    ("when = { op = 'write', is = 'target' }\nthen.count = 'twice'", WRITE, "[REMOTE_WRITE 2/0]"),
    ("when = { op = 'write', is = 'target' }\nthen.count = 'none'", WRITE_WITH_DATA, "target counts: []"),
    ("when.op = 'write'\nthen.count_as = 'SEND'", WRITE, "sender counts: [SEND 1/0]"),
    ("when.op = 'send'\nthen.payload = 'first-segment'", GATHERED, "target memory: [1, 0,"),
    ("when.op = 'send'\nthen.payload = 'read-late'", REUSED_BUFFER, "target memory: [99,"),
    ("when.op = 'write'\nthen.payload = 'none'", WRITE, "target memory: [10,"),
    ("when.op = 'read'\nthen.payload = 'none'", READ, "sender memory: [1,"),
    ("when.is = 'unexpected'\nthen.payload = 'none'", UNEXPECTED, "target memory: [10,"),
    ("when.is = 'truncated'\nthen.payload = 'overrun'", TOO_LONG, "target memory: [1, 2,"),
    ("when.op = 'send'\nthen.cut = 8", MESSAGE, "len=8"),
    ("when.op = 'recv'\nthen.cut = 8", MESSAGE, "target rx: [ETRUNC"),
    ("when.op = 'send'\nthen.complete = 'delivered'", UNRECEIVED, "sender tx: []"),
    ("when.op = 'send'\nthen.complete = 'posted'", UNRECEIVED_DELIVERY, "sender tx: [ok"),
    ("when.op = 'send'\nthen.protocol = 'rendezvous'", UNRECEIVED, "sender tx: []"),
    ("when.op = 'send'\nthen.protocol = 'pull'", UNRECEIVED, "sender tx: []"),
    ("then.protocol = 'direct'\n[[rule.also]]\nwhen.is = 'direct'\nthen.fail = 'EIO'", WRITE, "sender tx: [EIO"),
    ("then.protocol = 'early-fetch'", TWO_FETCHES, "sender memory: [1, 2, 10, 10]"),
    ("set.pools.p = { size = 1, taken_by = 'rules' }\nwhen.op = 'send'\nthen.take.p = true", TWO_MESSAGES, "sender refused: EAGAIN"),
    ("when.is = 'oversize'\nthen.unchecked = true", OVERSIZE_INJECT, "target rx: [ETRUNC"),
    ("then.set.tx_limit = 1", TWO_MESSAGES, "sender refused: EAGAIN"),
];

#[test]
fn each_effect_changes_what_a_program_sees() {
    try_all(TRIALS);
}

#[test]
fn garbage_follows_from_the_seed() {
    let model = model_with("when.op = 'write'\nthen.payload = 'garbage'").unwrap();
    let transcript = WRITE.play(model.clone());
    assert!(
        !transcript.contains("target memory: [1,") && !transcript.contains("target memory: [10,")
    );
    assert_eq!(transcript, WRITE.play(model));
}

#[test]
fn a_word_that_would_be_passed_over_is_an_error() {
    #[rustfmt::skip]
    let refusals = [
        ("when = { op = 'send', is = 'target' }\nthen.drop = 'entry'", "`target` applies only to recv"),
        ("when = { op = 'recv', is = 'inject' }\nthen.drop = 'entry'", "`inject` applies only to send"),
        ("when = { op = 'recv', is = 'same-host' }\nthen.refuse = 'EIO'", "no common point"),
        ("when = { op = 'enable', is = 'same-host' }\nthen.refuse = 'EIO'", "no common point"),
        ("when = { op = 'cq-read', peer_rank = 1 }\nthen.refuse = 'EIO'", "no common point"),
        ("when.op = 'recv'\nthen.complete = 'posted'", "`complete` applies only to"),
        ("when.op = 'recv'\nthen.drop = 'message'", "`drop` applies only to"),
        ("when.op = 'write'\nthen.protocol = 'rendezvous'", "`protocol` applies only to send"),
        ("when.op = 'read'\nthen.payload = 'garbage'", "`payload` applies only to"),
        ("when.is = 'response'\nthen.hold = '1us'", "cannot be held"),
        ("then = { refuse = 'EIO', fail = 'EIO' }", "only one of"),
        ("then.edit.data = 'posted'", "only `len` and `tag`"),
        ("then.count_as = 'RMA'", "`count_as` is one of"),
        ("at = 'post'\nwhen.op = 'send'\nthen.edit.source = 0", "no meaning at post"),
    ];
    for (rule, words) in refusals {
        let error = model_with(rule).unwrap_err().to_string();
        assert!(error.contains(words), "{rule}\n{error}");
    }
}

#[test]
fn the_post_after_a_refused_one_is_counted_as_another() {
    for (when, expected) in [("nth = '2..4'", "1001"), ("every = 2", "1010")] {
        let model = model_with(&format!(
            "when = {{ op = 'send', {when} }}\nthen.refuse = 'EIO'"
        ));
        let report = muslin_sim::Sim::new(model.unwrap())
            .ranks(1)
            .run(async |job| {
                let endpoint = job.open(Caps::MSG).await?;
                let post = |_| {
                    u8::from(endpoint.post(&Op::inject(b"x", Addr::rank(0))).is_ok()).to_string()
                };
                job.observe("accepted", (0..4).map(post).collect::<String>());
                Ok(())
            });
        assert_eq!(report.observed("accepted"), Some(expected), "{when}");
    }
}
