//! Calls of verbs, which go to the simulated adapter as they are.

use muslin_provider::protocol::Reply;
use muslin_sim::fabric::{Caller, Place, VerbsEffect};
use muslin_verbs::Call;

use super::answer::Yield;
use super::memory::Fabric;
use super::waiting::WaitFd;
use crate::linux::os;

pub fn answer(
    fabric: &mut Fabric,
    wait_fds: &mut Vec<WaitFd>,
    (rank, place): (usize, Place),
    call: &Call,
) -> (Reply, Yield) {
    let caller = Caller {
        rank,
        place,
        is_direct: fabric.memory_ref().is_direct(place),
    };
    let (reply, effect) = match *call {
        // The limit that the job has inherited is this machine's, and would make a run depend on that.
        Call::Register { mut spec, former } if spec.locked_limit == os::locked_memory_limit() => {
            spec.locked_limit = None;
            fabric.call_verbs(caller, &Call::Register { spec, former })
        }
        _ => fabric.call_verbs(caller, call),
    };
    match *call {
        Call::NextEvent { source, .. } => wait_fds
            .iter_mut()
            .filter(|it| it.fid == u64::from(source))
            .for_each(WaitFd::lower),
        Call::Destroy { .. } => {
            wait_fds.retain(|it| fabric.has_verbs_event(it.fid as u32).is_some())
        }
        _ => {}
    }
    let yielded = match effect {
        VerbsEffect::Advanced => Yield::Something,
        VerbsEffect::Empty(handle) => Yield::Empty(handle.into()),
        VerbsEffect::None => Yield::Futile,
    };
    (Reply::Verbs { reply }, yielded)
}

/// What a transcript says of a call that has got somewhere.
pub fn text(call: &Call, reply: &muslin_verbs::Reply) -> String {
    let list = |items: Vec<String>| format!("{} of {}", call.name(), items.join(", "));
    match (call, reply) {
        (Call::PostSend { requests, .. }, _) => list(
            requests
                .iter()
                .map(|it| format!("a {} of {} bytes", it.name(), it.size()))
                .collect(),
        ),
        (_, muslin_verbs::Reply::Completions { entries, .. }) => {
            let entry = |it: &muslin_verbs::Completion| {
                format!(
                    "{} ({} bytes, data {:#x})",
                    muslin_verbs::status::name(it.wc.status),
                    it.wc.byte_len,
                    it.wc.imm_data
                )
            };
            list(entries.iter().map(entry).collect())
        }
        _ => call.name().into(),
    }
}
