//! Completion queues and counters.

use muslin_models::Model;
use muslin_provider::protocol::{Entry, Fid, MAX_ENTRIES, Patience, Reply};
use muslin_sim::fabric::{self, Place};
use muslin_transport::{Code, Error};

use super::answer::{Result, Yield, failed};
use super::memory::Fabric;
use super::names::Names;
use super::objects::{Counter, Cq, Objects};

fn translate(entry: &fabric::Entry, memory: &dyn fabric::Memory) -> Entry {
    let it = &entry.completion;
    Entry {
        context: it.context.unwrap_or(0),
        flags: it.flags.bits(),
        len: it.len,
        buf: memory.own_address(entry.buf),
        data: it.data,
        tag: it.tag,
        source: (!entry.leaves_source).then_some(it.source.0),
        error: it.error.map_or(0, |code| code.0),
        olen: it.olen,
    }
}

pub fn cq_read(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    count: usize,
    patience: Patience,
) -> Result<(Reply, Yield)> {
    let cq = objects.cq(fid)?;
    let (id, mut entries) = (cq.id, Vec::new());
    let has_wait_object = cq.has_wait_object;
    if patience == Patience::Poll || fabric.admit_cq_wait(objects.rank, id, has_wait_object)? {
        let take = |entry: &_, memory: &dyn fabric::Memory| entries.push(translate(entry, memory));
        fabric.cq_read(objects.rank, id, count.min(MAX_ENTRIES), take)?;
    }
    if !entries.is_empty() {
        return Ok((Reply::Entries { entries }, Yield::Something));
    }
    // A read of no entries only drives progress, and says whether there are any.
    if count == 0 && fabric.cq_is_ready(id) {
        return Ok((Reply::Entries { entries }, Yield::Futile));
    }
    let is_signalled =
        patience != Patience::Poll && std::mem::take(&mut objects.cq(fid)?.is_signalled);
    Ok((
        failed(Code::EAGAIN),
        if is_signalled {
            Yield::Futile
        } else {
            Yield::Empty(fid)
        },
    ))
}

pub fn cq_read_error(
    fabric: &mut Fabric,
    objects: &mut Objects,
    (names, model): (&Names, &Model),
    fid: Fid,
) -> Result<(Reply, Yield)> {
    let Cq { id, format, .. } = *objects.cq(fid)?;
    let entry = fabric
        .cq_read_error(objects.rank, id)?
        .ok_or(Code::EAGAIN)?;
    let is_missed_peek = entry.completion.error == Some(Code::ENOMSG);
    let sender = fabric.name_of_stranger(&entry);
    let sender = sender.and_then(|name| names.address_of(&name));
    Ok((
        Reply::Error {
            entry: translate(&entry, fabric.memory_ref()),
            detail: (entry.prov_errno != 0).then(|| {
                let code = entry.prov_errno.to_string();
                let text = model
                    .identity()
                    .errors
                    .as_ref()
                    .and_then(|it| it.get(&code));
                (entry.prov_errno.into(), text.cloned().unwrap_or(code))
            }),
            data: sender.map_or_else(Vec::new, |address| format.encode(address)),
        },
        Yield::futile_if(is_missed_peek),
    ))
}

pub fn counter_read(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
) -> Result<(Reply, Yield)> {
    let id = objects.counter(fid)?.id;
    let count = fabric.counter_read(objects.rank, id)?;
    let is_new = std::mem::replace(&mut objects.counter(fid)?.seen, count) != count;
    Ok((
        Reply::Count {
            successes: count.successes,
            errors: count.errors,
        },
        if is_new {
            Yield::Something
        } else {
            Yield::Empty(fid)
        },
    ))
}

pub fn counter_wait(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    threshold: u64,
    is_last_chance: bool,
    place: Place,
) -> Result<(Reply, Yield)> {
    let &mut Counter {
        id,
        seen,
        has_wait_object,
    } = objects.counter(fid)?;
    let Some(count) = fabric.counter_wait(objects.rank, id, threshold, has_wait_object)? else {
        return Ok((Reply::Done, Yield::Futile));
    };
    objects.counter(fid)?.seen = count;
    if count.successes >= threshold {
        fabric.forget_failure(objects.rank, "fi_cntr_wait");
        Ok((Reply::Done, Yield::Something))
    } else if count.errors != seen.errors {
        Err(Code::EAVAIL.into())
    } else {
        if is_last_chance {
            let why = format!(
                "the counter stood at {}, and not at {threshold}",
                count.successes
            );
            let error = Error::refused("fi_cntr_wait", Code::ETIMEDOUT, why);
            fabric.note_failed_call(objects.rank, &error, place, false);
        }
        Ok((failed(Code::ETIMEDOUT), Yield::Empty(fid)))
    }
}

pub fn counter_change(
    fabric: &mut Fabric,
    objects: &mut Objects,
    fid: Fid,
    errors: bool,
    add: bool,
    value: u64,
) -> Result {
    let id = objects.counter(fid)?.id;
    fabric.counter_update(objects.rank, id, |count| {
        let field = if errors {
            &mut count.errors
        } else {
            &mut count.successes
        };
        *field = if add {
            field.wrapping_add(value)
        } else {
            value
        };
    })?;
    Ok(Reply::Done)
}
