//! Writing down what happens on the adapter, for the report and the timeline.

use muslin_models::random::Serial;
use muslin_transport::OpKind;
use muslin_verbs::{SendRequest, opcode, total_length};

use super::Engine;
use crate::faults::{Kind, Step};
use crate::history::Posting;
use crate::nic::{Caller, Problem, Receive, Topic, Work};
use crate::trace::{MarkKind, StepKind};

/// Such as `Rank 0's send of 64 bytes`.
pub fn title(work: &Work) -> String {
    let bytes = muslin_text::counted(work.request.size() as usize, "byte", "bytes");
    format!(
        "Rank {}'s {} of {bytes}",
        work.caller.rank,
        work.request.name()
    )
}

/// Where a call was made, in brackets after a space, if that is known.
pub fn at(e: &Engine, caller: Caller) -> String {
    let name = caller
        .place
        .name(|code| e.memory.name_code(caller.rank, code));
    name.map_or_else(String::new, |name| format!(" ({name})"))
}

pub fn kind_of(request: &SendRequest) -> OpKind {
    match request.opcode {
        _ if request.is_send() => OpKind::Send,
        _ if request.is_atomic() => OpKind::FetchAtomic,
        opcode::RDMA_READ => OpKind::Read,
        _ => OpKind::Write,
    }
}

/// Gives an operation its serial, and adds it to the journal that a replay is compared with.
pub fn count(
    e: &mut Engine,
    caller: Caller,
    call: &'static str,
    peer: Option<u32>,
    size: u64,
) -> Serial {
    let (rank, serial) = (caller.rank, e.ranks.next_serial(caller.rank));
    e.ranks.count_operation(rank);
    if e.policy.faults.notes_steps() {
        let step = Step {
            number: serial.number + 1,
            time: e.net.now(),
            call,
            peer,
            site: None,
            mark: 0,
        };
        e.policy
            .faults
            .note_step(rank, caller.place, step, &[e.ranks[rank].digest, size]);
    }
    serial
}

/// Starts an operation's row in the timeline.
pub fn begin(e: &mut Engine, serial: Serial, caller: Caller, posting: impl FnOnce() -> Posting) {
    if let Some(recorder) = &mut e.history.recorder {
        recorder.begin_posting(e.net.now(), serial, caller.place, posting());
    }
}

pub fn begin_receive(e: &mut Engine, receive: &Receive) {
    let (call, size) = (receive.call, total_length(&receive.request.sges) as usize);
    let posting = || Posting {
        kind: OpKind::Recv,
        call,
        peer: None,
        size,
        tag: None,
        data: None,
        flags: String::new(),
    };
    begin(e, receive.serial, receive.caller, posting);
}

pub fn step(e: &mut Engine, serial: Serial, kind: StepKind, text: &str) {
    if let Some(recorder) = &mut e.history.recorder {
        recorder.step(serial, e.net.now(), kind, text);
        if matches!(
            kind,
            StepKind::Completed | StepKind::Ended | StepKind::Failed
        ) {
            recorder.end(serial);
        }
    }
}

fn mark(e: &mut Engine, (serial, call): (Serial, &str), topic: Topic, text: &str) {
    if let Some(recorder) = &mut e.history.recorder {
        let (kind, name) = match topic.words() {
            Ok(words) if words.blame == muslin_transport::Blame::Program => {
                (MarkKind::Misuse, words.kind.into())
            }
            Ok(words) => (MarkKind::Error, words.kind.into()),
            Err(kind) => (MarkKind::Fault, format!("fault:{kind}")),
        };
        recorder.mark(e.net.now(), (serial, call), kind, &name, text);
    }
}

/// Something has happened to a request. `what` continues its title.
pub fn of_work(e: &mut Engine, work: &Work, topic: Topic, what: &str) {
    mark(e, (work.serial, work.request.name()), topic, what);
    e.nic
        .log
        .add(topic, work.caller, None, format!("{} {what}.", title(work)));
}

pub fn of_fault(e: &mut Engine, work: &Work, kind: Kind, what: &str) {
    of_work(e, work, Topic::Fault(kind), what);
}

/// Something has happened to a rank, or to what it made in a call. `what` continues `Rank N`.
pub fn of_rank(e: &mut Engine, caller: Caller, topic: Topic, what: &str) {
    mark(
        e,
        (e.ranks.next_serial(caller.rank), "process"),
        topic,
        what.trim_start_matches("'s").trim_start(),
    );
    e.nic
        .log
        .add(topic, caller, None, format!("Rank {}{what}.", caller.rank));
}

pub fn of_call(e: &mut Engine, caller: Caller, call: &'static str, errno: i32, problem: &Problem) {
    let what = format!(
        "failed with {}: {}",
        muslin_verbs::errno::name(errno),
        problem.why
    );
    // How often a post is retried may depend on wall time.
    if !matches!(problem.topic, Topic::QueueFull | Topic::Unsignalled) {
        mark(
            e,
            (e.ranks.next_serial(caller.rank), call),
            problem.topic,
            &what,
        );
    }
    e.nic.log.add(
        problem.topic,
        caller,
        Some(call),
        format!("Rank {}'s {call} {what}.", caller.rank),
    );
}
