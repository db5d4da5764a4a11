//! Completion queues and counters.

use muslin_provider::protocol::{Entry, Fid, MAX_ENTRIES, Patience, Reply};
use muslin_sim::fabric;
use muslin_transport::{Code, Error};

use super::objects::Counter;
use super::{Result, Service, Yield, failed};

fn translate(entry: &fabric::Entry) -> Entry {
    let it = &entry.completion;
    Entry {
        context: it.context.unwrap_or(0),
        flags: it.flags.bits(),
        len: it.len,
        buf: entry.buf,
        data: it.data,
        tag: it.tag,
        source: (!entry.leaves_source).then_some(it.source.0),
        error: it.error.map_or(0, |code| code.0),
        olen: it.olen,
    }
}

impl Service<'_> {
    pub(super) fn cq_read(
        &mut self,
        rank: usize,
        fid: Fid,
        count: usize,
        patience: Patience,
    ) -> Result<(Reply, Yield)> {
        let cq = self.cq(rank, fid)?;
        let (id, mut entries) = (cq.id, Vec::new());
        let has_wait_object = cq.has_wait_object;
        if patience == Patience::Poll || self.fabric.admit_cq_wait(rank, id, has_wait_object)? {
            let take = |entry: &_, _: &dyn fabric::Memory| entries.push(translate(entry));
            self.fabric
                .cq_read(rank, id, count.min(MAX_ENTRIES), take)?;
        }
        if !entries.is_empty() {
            self.stall = None;

            return Ok((Reply::Entries { entries }, Yield::Something));
        }
        // A read of no entries only drives progress, and says whether there are any.
        if count == 0 && self.fabric.cq_is_ready(id) {
            return Ok((Reply::Entries { entries }, Yield::Futile));
        }
        let is_signalled =
            patience != Patience::Poll && std::mem::take(&mut self.cq(rank, fid)?.is_signalled);
        Ok((
            failed(Code::EAGAIN),
            if is_signalled {
                Yield::Futile
            } else {
                Yield::Empty(fid)
            },
        ))
    }

    pub(super) fn cq_read_error(&mut self, rank: usize, fid: Fid) -> Result<(Reply, Yield)> {
        let id = self.cq(rank, fid)?.id;
        let entry = self.fabric.cq_read_error(rank, id)?.ok_or(Code::EAGAIN)?;

        let is_missed_peek = entry.completion.error == Some(Code::ENOMSG);
        Ok((
            Reply::Entries {
                entries: vec![translate(&entry)],
            },
            if is_missed_peek {
                Yield::Futile
            } else {
                Yield::Something
            },
        ))
    }

    pub(super) fn cq_signal(&mut self, rank: usize, fid: Fid) -> Result {
        self.cq(rank, fid)?.is_signalled = true;
        self.fabric.wake(rank);
        Ok(Reply::Done)
    }

    pub(super) fn counter_read(&mut self, rank: usize, fid: Fid) -> Result<(Reply, Yield)> {
        let id = self.counter(rank, fid)?.id;
        let count = self.fabric.counter_read(rank, id)?;
        let is_new = std::mem::replace(&mut self.counter(rank, fid)?.seen, count) != count;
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

    pub(super) fn counter_wait(
        &mut self,
        rank: usize,
        fid: Fid,
        threshold: u64,
        is_last_chance: bool,
    ) -> Result<(Reply, Yield)> {
        let &mut Counter {
            id,
            seen,
            has_wait_object,
        } = self.counter(rank, fid)?;
        let Some(count) = self
            .fabric
            .counter_wait(rank, id, threshold, has_wait_object)?
        else {
            return Ok((Reply::Done, Yield::Futile));
        };
        self.counter(rank, fid)?.seen = count;
        if count.successes >= threshold {
            self.fabric.forget_failure(rank, "fi_cntr_wait");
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
                self.fabric
                    .note_failed_call(rank, &error, self.place, false);
            }
            Ok((failed(Code::ETIMEDOUT), Yield::Empty(fid)))
        }
    }

    pub(super) fn counter_change(
        &mut self,
        rank: usize,
        fid: Fid,
        errors: bool,
        add: bool,
        value: u64,
    ) -> Result {
        let id = self.counter(rank, fid)?.id;
        self.fabric.counter_update(rank, id, |count| {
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
}
