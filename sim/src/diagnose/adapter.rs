//! Explaining a run on the simulated adapter.

use muslin_text::counted;
use muslin_transport::{Awaited, Blame, Finding};
use muslin_verbs::{Handle, state};

use super::words::{MOST_CLUES, finding};
use crate::base::Place;
use crate::nic::{Caller, Cq, Held, Nic, Phase, Progress, Topic};
use crate::parts::Parts;
use crate::verbs::title;

/// How many problems one report lists.
const MOST_PROBLEMS: usize = 12;

fn explain(p: &Parts, topic: Topic, caller: Caller, message: String) -> Finding {
    let words = match topic.words() {
        Ok(words) => words,
        Err(fault) => {
            return finding(
                p,
                "quirk",
                Some(fault.rule()),
                message,
                (caller.rank, caller.place),
            );
        }
    };
    let mut it = finding(p, words.kind, None, message, (caller.rank, caller.place));
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    it.cause = given(words.cause);
    it.link = given(words.page).map(|page| {
        format!("https://github.com/linux-rdma/rdma-core/blob/v64.0/libibverbs/man/{page}")
    });
    // A library makes calls of its own, so neither the blame nor the advice is sure to be for the program.
    if caller.is_direct {
        (it.blame, it.advice) = (words.blame, given(words.advice));
    }
    it
}

/// A run that went well has only the program's own mistakes.
pub fn findings(p: &Parts, nic: &Nic, went_well: bool) -> Vec<Finding> {
    let is_mistake = |topic: Topic, caller: Caller| {
        caller.is_direct && topic.words().is_ok_and(|it| it.blame == Blame::Program)
    };
    let records = nic
        .log
        .records()
        .iter()
        .filter(|it| !went_well || is_mistake(it.topic, it.caller));
    let told = records.take(MOST_PROBLEMS).map(|it| {
        let more = (it.count > 1 && it.call.is_none()).then(|| {
            format!(
                " The like happened {}.",
                counted(it.count - 1, "more time", "more times")
            )
        });
        explain(
            p,
            it.topic,
            it.caller,
            it.message.clone() + &more.unwrap_or_default(),
        )
    });
    told.collect()
}

/// The requests that will never finish, whoever waits for them.
fn stuck_requests(p: &Parts, nic: &Nic) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (_, qp) in nic.qps.iter() {
        let Some((slot, problem)) = qp
            .slots
            .iter()
            .find_map(|it| Some((it, it.obstacle.as_ref()?)))
        else {
            continue;
        };
        let ending = match (problem.topic, &slot.progress) {
            (_, Progress::Finished(_)) => continue,
            (Topic::NoReceive | Topic::Backpressure, _) if qp.attr.rnr_retry == 7 => {
                ". With an rnr_retry of 7 it is tried again for ever"
            }
            _ if qp.transport.is_connected() && qp.attr.timeout == 0 => {
                ". With a timeout of 0 it is never tried again"
            }
            _ => "",
        };
        let message = format!(
            "{} cannot finish: {}{ending}.",
            title(&slot.work),
            problem.why.replace(" had no ", " has no ")
        );
        let it = explain(p, problem.topic, slot.work.caller, message);
        if findings.len() < MOST_CLUES && findings.iter().all(|known| known.site != it.site) {
            findings.push(it);
        }
    }
    findings
}

/// Why nothing comes to a CQ.
fn clues_of_cq(nic: &Nic, handle: Handle, cq: &Held<Cq>) -> Vec<String> {
    let mut clues = Vec::from_iter(cq.has_overrun.then(|| "The CQ has overflowed.".to_owned()));
    let (mut queues, mut is_used) = (Vec::new(), false);
    for (_, qp) in nic
        .qps
        .iter()
        .filter(|(_, it)| [it.spec.send_cq, it.spec.recv_cq].contains(&handle))
    {
        let name = format!("Queue pair {:#x}", qp.address.1);
        is_used = true;
        queues.extend(
            (qp.spec.recv_cq == handle && !queues.contains(&qp.receive_queue))
                .then_some(qp.receive_queue),
        );
        if let Some(why) = &qp.breakage {
            clues.push(format!("{name} is in the error state, since {why}."));
        } else if qp.state() < state::RTR || qp.state() == state::SQD {
            clues.push(format!("{name} is in {}.", state::name(qp.state())));
        } else if qp.spec.send_cq == handle && qp.unsignalled_slots > 0 && qp.maker.is_direct {
            let sends = counted(qp.unsignalled_slots as usize, "send was", "sends were");
            clues.push(format!(
                "{name}'s last {sends} not signalled, and so left no completion."
            ));
        }
    }
    clues.truncate(MOST_CLUES);
    let receives: usize = queues
        .iter()
        .map(|it| nic.receive_queues[*it].receives.len())
        .sum();
    clues.extend(match receives {
        _ if !is_used => Some("No queue pair uses the CQ.".into()),
        0 => (!queues.is_empty()).then(|| "No receive is posted for the CQ.".into()),
        _ => Some(format!(
            "{} posted for the CQ, and no message is on its way.",
            counted(receives, "receive is", "receives are")
        )),
    });
    clues
}

fn clues_of_channel(nic: &Nic, channel: Handle) -> Vec<String> {
    let cqs = Vec::from_iter(nic.cqs.iter().filter(|(_, it)| it.channel == Some(channel)));
    let subject = if cqs.len() > 1 {
        "One of its CQs"
    } else {
        "Its CQ"
    };
    let clues = cqs.into_iter().flat_map(|(handle, cq)| {
        let held = counted(cq.entries.len(), "completion", "completions");
        match (cq.armed, cq.entries.len()) {
            (None, _) => vec![format!("{subject} holds {held}, and is not armed: each event needs a new ibv_req_notify_cq.")],
            (Some(_), 1..) => vec![format!("{subject} holds {held}, but only a later one raises an event. Poll the CQ empty after arming it.")],
            _ => clues_of_cq(nic, handle, cq),
        }
    });
    clues.take(MOST_CLUES).collect()
}

fn clues_of_manager(nic: &Nic, channel: Handle) -> Vec<String> {
    let ids = nic.cm_ids.iter().filter(|(_, it)| it.channel == channel);
    let clues = ids.filter_map(|(_, id)| {
        let peer = id.peer.and_then(|it| nic.cm_ids.get(it)).map(Held::rank);
        Some(match id.phase {
            Phase::Listening => format!("It listens on port {}.", id.source?.port()),
            Phase::Connecting => format!("Rank {} has not accepted its request.", peer?),
            Phase::Accepted => format!(
                "Rank {} has not read its own channel, which would confirm the connection.",
                peer?
            ),
            Phase::Established => format!("It is connected to rank {}.", peer?),
            _ => return None,
        })
    });
    clues.take(MOST_CLUES).collect()
}

pub fn explain_hang(p: &Parts, nic: &Nic, waits: &[(usize, Awaited, Place)]) -> Vec<Finding> {
    let is_awaited = |rank: usize, channel: Handle| {
        waits.iter().any(|it| {
            it.0 == rank && matches!(it.1, Awaited::Event(source) if source.0 as Handle == channel)
        })
    };
    let mut findings = stuck_requests(p, nic);
    for &(rank, awaited, place) in waits {
        let (what, clues) = match awaited {
            Awaited::Entry(cq) => match nic.cqs.get(cq.0 as Handle) {
                // The wait for its channel says the same.
                Some(it) if it.channel.is_some_and(|channel| is_awaited(rank, channel)) => continue,
                Some(it) => ("polls an empty CQ", clues_of_cq(nic, cq.0 as Handle, it)),
                None => continue,
            },
            Awaited::Event(source) => match source.0 as Handle {
                it if nic.channels.get(it).is_some() => {
                    ("waits for a completion event", clues_of_channel(nic, it))
                }
                it if nic.cm_channels.get(it).is_some() => (
                    "waits for the connection manager",
                    clues_of_manager(nic, it),
                ),
                _ => ("waits for an asynchronous event", Vec::new()),
            },
            _ if place == Place::Unknown => continue,
            _ => {
                let is_quiet = nic.qps.iter().all(|(_, it)| it.slots.is_empty());
                (
                    "keeps looking for completions or events",
                    Vec::from_iter(
                        is_quiet.then(|| "No request is unfinished on any adapter.".into()),
                    ),
                )
            }
        };
        let message = [format!("Rank {rank} {what}.")].into_iter().chain(clues);
        findings.push(finding(
            p,
            "hang",
            None,
            Vec::from_iter(message).join(" "),
            (rank, place),
        ));
    }
    findings
}
