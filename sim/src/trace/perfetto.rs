//! Chrome's JSON trace format. A rank is a process, and an operation a slice of its own.

use serde_json::{Value, json};

use super::{Contents, Family, Operation, Step, StepKind, Time};

fn event(phase: &str, name: &str, category: Value, rank: u32, time: Time, more: Value) -> Value {
    // Perfetto takes process 0 for the kernel's idle task.
    let process = rank + 1;
    let microseconds = time as f64 / 1e6;
    let mut event = json!({
        "ph": phase, "name": name, "cat": category, "pid": process, "tid": process, "ts": microseconds,
    });
    if let (Some(event), Value::Object(more)) = (event.as_object_mut(), more) {
        event.extend(more);
    }
    event
}

pub(super) fn render(trace: &Contents) -> String {
    let texts = &trace.texts;
    let steps = trace.operations.iter().flat_map(|it| &it.steps);
    let times = steps
        .map(|step| step.0)
        .chain(trace.marks.iter().map(|it| it.time));
    let end = times.max().unwrap_or(0);
    let mut ranks: Vec<_> = (trace
        .operations
        .iter()
        .flat_map(|it| [Some(it.rank), it.peer])
        .flatten())
    .chain(trace.marks.iter().map(|it| it.rank))
    .collect();
    ranks.sort_unstable();
    ranks.dedup();

    let names = ranks.into_iter().map(|rank| {
        let args = json!({ "args": { "name": format!("rank {rank}") } });
        event("M", "process_name", json!("__metadata"), rank, 0, args)
    });
    let operations =
        (trace.operations.iter().enumerate()).flat_map(|(id, it)| events_of(trace, it, id, end));
    let marks = trace.marks.iter().map(|mark| {
        let what = format!("{} {}", texts.at(mark.call), texts.at(mark.text));
        let name = if mark.name == 0 {
            &what
        } else {
            texts.at(mark.name)
        };
        let more = json!({ "s": "t", "args": { "what": what, "operation": mark.number } });
        event("i", name, json!(mark.kind), mark.rank, mark.time, more)
    });
    let findings = trace.report.findings.iter().map(|finding| {
        let (rank, scope) = finding.rank.map_or((0, "g"), |rank| (rank as u32, "p"));
        let more = json!({ "s": scope, "args": finding });
        event("i", &finding.kind, json!("finding"), rank, end, more)
    });
    let events = names.chain(operations).chain(marks).chain(findings);
    let lines: Vec<_> = events.map(|event| event.to_string()).collect();
    let about = json!({
        "format": trace.format,
        "report": trace.report,
        "omitted_operations": trace.omitted_operations,
        "omitted_marks": trace.omitted_marks,
    });
    format!(
        "{{\"traceEvents\":[\n{}\n],\"displayTimeUnit\":\"ns\",\"otherData\":{about}}}\n",
        lines.join(",\n")
    )
}

/// Operations overlap, so each is an asynchronous slice. An arrow needs a plain slice at each end.
fn events_of(trace: &Contents, it: &Operation, id: usize, end: Time) -> Vec<Value> {
    let texts = &trace.texts;
    let (call, family) = (texts.at(it.call), json!(it.family));
    let time_of = |kinds: &[StepKind]| {
        let mut steps = it.steps.iter().rev();
        steps
            .find(|step| kinds.contains(&step.1))
            .map(|step| step.0)
    };
    let start = it.steps.first().map_or(0, |step| step.0);
    let last = it.steps.last().filter(|_| it.is_over).map(|step| step.0);
    let finish = time_of(&[StepKind::Completed, StepKind::Ended, StepKind::Failed]).or(last);
    let story: Vec<_> = (it.steps.iter())
        .map(|Step(time, kind, text)| json!({ "ns": time / 1000, "step": kind, "detail": texts.at(*text) }))
        .collect();
    let args = json!({
        "operation": it.number, "peer": it.peer, "size": it.size, "tag": it.tag, "data": it.data,
        "flags": texts.at(it.flags), "site": texts.at(it.site), "finished": finish.is_some(), "story": story,
    });
    let at =
        |phase, name: &str, rank, time, more| event(phase, name, family.clone(), rank, time, more);
    let key = json!({ "local": format!("{id:#x}") });
    let mut events = vec![
        at(
            "b",
            call,
            it.rank,
            start,
            json!({ "id2": key, "args": args }),
        ),
        at(
            "e",
            call,
            it.rank,
            finish.unwrap_or(end).max(start),
            json!({ "id2": key }),
        ),
    ];
    let arrival = time_of(&[StepKind::Arrived]).or(time_of(&[StepKind::Delivered]));
    if let Some((peer, arrival)) = it
        .peer
        .zip(arrival)
        .filter(|_| it.family != Family::Receive)
    {
        events.extend([
            at("X", call, it.rank, start, json!({ "dur": 0.001 })),
            at("s", call, it.rank, start, json!({ "id": id })),
            at(
                "X",
                &format!("{call} arrives"),
                peer,
                arrival,
                json!({ "dur": 0.001 }),
            ),
            at("f", call, peer, arrival, json!({ "id": id, "bp": "e" })),
        ]);
    }
    events
}
