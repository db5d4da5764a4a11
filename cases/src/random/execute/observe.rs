//! Reads a node's queues, counters and memory, and puts what it finds into words.

use muslin_transport::{Addr, Buf, Caps, Code, Completion, Event, EventKind, Flags, Result};

use super::bytes::{common_prefix, describe, hex};
use super::node::Node;
use super::posts::{CONTEXTS_PER_STEP, Operation};
use crate::harness::format;
use crate::random::script::{ATOMIC_AREA, StepId, Verb, letter};

/// A provider that repeats an entry for ever must not keep the program reading.
const MAX_OBSERVATIONS: usize = 1 << 17;

impl Node {
    /// Reads each queue until it is empty. True if anything came.
    pub fn poll(&mut self) -> bool {
        let before = self.observations.len();
        for (index, cq) in self.cqs.clone().iter().enumerate() {
            let name = if self.cqs.len() == 1 {
                "cq"
            } else {
                ["tx", "rx"][index]
            };
            while self.observations.len() < MAX_OBSERVATIONS {
                let words = match cq.poll() {
                    Ok(None) => break,
                    Ok(Some(entry)) => self.take_entry(&entry),
                    failed => {
                        let words = format!("{name},read={}", format::returned(&failed));
                        self.observations
                            .extend((!self.observations.contains(&words)).then_some(words));
                        break;
                    }
                };
                self.observations.push(format!("{name},{words}"));
            }
        }
        if let Some(Ok(Some(event))) = self.eq.as_ref().map(|eq| eq.poll()) {
            self.take_event(event);
        }
        self.observations.len() > before
    }

    fn take_event(&mut self, event: Event) {
        // Providers may pad the data.
        let end = event.data.iter().rposition(|byte| *byte != 0);
        // Only the side that connects is sent data with FI_CONNECTED. tcp 2.6 gives the other side
        // bytes of its stack, which differ from run to run.
        let has_accepted = self.listener.is_some() && matches!(event.kind, EventKind::Connected);
        let end = end.filter(|_| !has_accepted);
        let data = describe(&event.data[..end.map_or(0, |last| last + 1)]);
        (self.observations).push(format!("eq,{},data={data}", format::event(Some(&event))));
        self.saw_error_or_event = true;
        match event.kind {
            EventKind::Request(info) => self.request = Some(info),
            EventKind::Connected => self.may_transmit = self.endpoint.is_some(),
            _ => {}
        }
    }

    fn take_entry(&mut self, entry: &Completion) -> String {
        let step = (entry.context).and_then(|it| StepId::try_from(it / CONTEXTS_PER_STEP).ok());
        let name = step.map_or_else(|| format::context(entry), |step| format!("#{step}"));
        let mut fields = vec![
            name,
            format::outcome(Some(*entry)),
            format::bare(entry.flags),
        ];
        self.saw_error_or_event |=
            !matches!(entry.error, None | Some(Code::ENOMSG | Code::ECANCELED));
        let is_truncated = entry
            .error
            .is_some_and(|code| code.0.abs() == Code::ETRUNC.0);
        if is_truncated {
            fields.push(format!("len={},olen={}", entry.len, entry.olen));
        } else if entry.error.is_none() && entry.flags != Flags::MULTI_RECV {
            fields.extend(self.fields_of_success(entry));
        }
        if let Some(operation) = step.and_then(|step| self.operations.get_mut(&step)) {
            let is_multiple = operation.post.has(Flags::MULTI_RECV);
            let has_message = entry.error.is_none() && entry.flags != Flags::MULTI_RECV;
            if has_message || is_truncated && !is_multiple {
                fields.extend(operation.delivered(entry).unwrap_or_default());
            }
            let is_cancelled = entry.error == Some(Code::ECANCELED);
            if !is_multiple || is_cancelled || entry.flags.contains(Flags::MULTI_RECV) {
                operation.unfinished = operation.unfinished.saturating_sub(1);
            }
            operation.holds_claim = entry.error.is_none()
                && (operation.post.flags).is_some_and(|it| it.contains(Flags::PEEK | Flags::CLAIM));
        }
        fields.join(",")
    }

    fn fields_of_success(&self, entry: &Completion) -> Vec<String> {
        let mut fields = vec![format!("len={}", entry.len)];
        if !entry.flags.intersects(Flags::RECV | Flags::REMOTE_WRITE) {
            return fields;
        }
        if entry.flags.contains(Flags::TAGGED) {
            fields.push(format!("tag={}", format::hex(entry.tag)));
        }
        if entry.flags.contains(Flags::REMOTE_CQ_DATA) {
            fields.push(format!("data={}", format::hex(entry.data)));
        }
        if self.info().caps.contains(Caps::SOURCE) {
            let peer = self.peers.iter().find(|(_, it)| it.0 == entry.source);
            fields.push(match peer {
                Some((peer, _)) => format!("src={}", letter(*peer)),
                None if entry.source == Addr::NOTAVAIL => "src=NOTAVAIL".into(),
                None => "src=other".into(),
            });
        }
        let mut windows = self.windows.values();
        let landed = windows.find_map(|window| window.region.offset_of(entry.buf));
        fields.extend(landed.map(|offset| format!("buf=+{offset}")));
        fields
    }

    /// Notes the counters that have changed. Reading them drives progress.
    pub fn look_at_counters(&mut self) -> Result {
        for (counter, kind, seen) in &mut self.counters {
            let count = counter.read()?;
            if std::mem::replace(seen, count) != count {
                let (kind, good, bad) = (format::bare(*kind), count.successes, count.errors);
                self.observations
                    .push(format!("counter,{kind}={good},errors={bad}"));
            }
        }
        Ok(())
    }

    /// Notes the bytes that peers have changed.
    pub fn look_at_windows(&mut self) -> Result {
        for (id, window) in &mut self.windows {
            let mut now = vec![0; window.seen.len()];
            window.region.read(0, &mut now)?;
            if now != window.seen {
                let start = common_prefix(&now, &window.seen);
                let chunks = now.rchunks(256).zip(window.seen.rchunks(256));
                let mut end = now.len() - 256 * chunks.take_while(|(a, b)| a == b).count();
                while now[end - 1] == window.seen[end - 1] {
                    end -= 1;
                }
                let spell = if end <= ATOMIC_AREA { hex } else { describe };
                let bytes = spell(&now[start..end]);
                self.observations
                    .push(format!("region,#{id},at={start},bytes={bytes}"));
                window.seen = now;
            }
        }
        Ok(())
    }

    /// Notes what is in the buffers of operations that have had no entry, as under selective
    /// completion. The endpoint has been closed.
    pub fn look_at_buffers(&mut self, steps: &[StepId]) -> Result {
        for operation in steps.iter().filter_map(|step| self.operations.get(step)) {
            let words = operation.buffer(0)?.into_iter();
            (self.observations)
                .extend(words.map(|words| format!("buffer,#{},{words}", operation.id)));
        }
        Ok(())
    }

    /// Takes its pending observations as one string. They are sorted, since entries come in no
    /// promised order.
    pub fn report(&mut self) -> Option<String> {
        let mut observations = std::mem::take(&mut self.observations);
        observations.sort_unstable();
        let counted = observations.chunk_by(|a, b| a == b).map(|same| match same {
            [only] => only.clone(),
            _ => format!("{},times={}", same[0], same.len()),
        });
        (!observations.is_empty()).then(|| counted.collect::<Vec<_>>().join(";"))
    }
}

impl Operation {
    /// What the operation has put into one part of its region, if it is of a kind that does.
    fn buffer(&self, part: usize) -> Result<Option<String>> {
        let spell = match self.post.verb {
            _ if self.post.sizes.is_empty() => return Ok(None),
            Verb::Recv | Verb::Read => describe,
            Verb::Fetch(..) | Verb::Compare(..) => hex,
            _ => return Ok(None),
        };
        let (bytes, is_contained) = self.contents(part)?;
        let overrun = if is_contained { "" } else { ",overrun" };
        Ok(Some(format!("bytes={}{overrun}", spell(&bytes))))
    }

    /// Where an entry says that its data is, and what is there.
    fn delivered(&self, entry: &Completion) -> Result<Vec<String>> {
        let offset = self.region.offset_of(entry.buf);
        if self.post.has(Flags::MULTI_RECV) {
            let is_inside = |offset: &usize| offset.saturating_add(entry.len) <= self.region.len();
            let Some(offset) = offset.filter(is_inside) else {
                let place = if entry.buf == Buf::Null {
                    "none"
                } else {
                    "outside"
                };
                return Ok(vec![format!("buf={place}")]);
            };
            let bytes = self
                .region
                .span(offset..offset.saturating_add(entry.len))
                .to_vec()?;
            return Ok(vec![format!("buf=+{offset},bytes={}", describe(&bytes))]);
        }
        let is_receive = self.post.verb == Verb::Recv;
        let repeat = entry.context.filter(|_| is_receive).unwrap_or(0) % CONTEXTS_PER_STEP;
        let part = (repeat as usize).min(self.post.repeats);
        let mut fields = Vec::from_iter(self.buffer(part)?);
        if is_receive && entry.error.is_none() && entry.buf != Buf::Null {
            let start = self.spans(part).first().map(|span| span.offset());
            fields.extend((start.is_some() && start == offset).then(|| "buf=start".into()));
        }
        Ok(fields)
    }
}
