//! The transcript of a run.

use muslin_provider::protocol::{Entry, Opening, Post, Reply, Request};
use muslin_transport::{Code, Flags};

use super::Service;
use super::posts::call_name;
use crate::transcript::Step;

fn post_text(post: &Post) -> String {
    let mut text = format!("{} of {} bytes", call_name(post), post.size());
    for (name, value) in [
        ("peer", Some(post.peer).filter(|peer| *peer != u64::MAX)),
        ("tag", post.tag),
        ("data", post.data),
    ] {
        text.extend(value.map(|value| format!(", {name} {value:#x}")));
    }
    text
}

fn entry_text(entry: &Entry) -> String {
    let status = if entry.error == 0 {
        "success".into()
    } else {
        Code(entry.error).to_string()
    };
    format!(
        "{status} ({}, len {}, tag {:#x}, data {:#x})",
        Flags::from_bits_retain(entry.flags),
        entry.len,
        entry.tag,
        entry.data
    )
}

pub fn opening_text(what: &Opening) -> &'static str {
    match what {
        Opening::Fabric { .. } => "fi_fabric",
        Opening::Domain { .. } => "fi_domain",
        Opening::Av { .. } => "fi_av_open",
        Opening::Cq { .. } => "fi_cq_open",
        Opening::Counter { .. } => "fi_cntr_open",
        Opening::Eq => "fi_eq_open",
        Opening::Endpoint { .. } => "fi_endpoint",
        Opening::Listener { .. } => "fi_passive_ep",
        Opening::Region { .. } => "fi_mr_reg",
    }
}

fn text(request: &Request, reply: &Reply) -> Option<String> {
    Some(match (request, reply) {
        (Request::Post { post }, _) => post_text(post),
        (Request::Open { what, .. }, _) => opening_text(what).into(),
        (Request::Close { .. }, _) => "fi_close".into(),
        (Request::Cancel { .. }, _) => "fi_cancel".into(),
        (Request::AvInsert { address, .. }, _) => format!("fi_av_insert of {address}"),
        (_, Reply::Entries { entries }) => format!(
            "read {}",
            entries
                .iter()
                .map(entry_text)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        (_, Reply::Count { successes, errors }) => {
            format!("read a count of {successes}, and {errors} errors")
        }
        (_, Reply::Event { event }) => format!("read event {}, error {}", event.kind, event.error),
        _ => return None,
    })
}

impl Service<'_> {
    pub(super) fn record(&mut self, rank: usize, request: &Request, reply: &Reply) {
        if let Some(transcript) = &mut self.transcript
            && let Some(text) = text(request, reply)
        {
            transcript.add(Step {
                picoseconds: self.fabric.clock(rank),
                rank,
                text,
            });
        }
    }

    pub(super) fn record_deliveries(&mut self) {
        let Some((transcript, deliveries)) = self
            .transcript
            .as_mut()
            .zip(self.fabric.memory().deliveries.as_mut())
        else {
            return;
        };
        for delivery in std::mem::take(deliveries) {
            let text = format!(
                "got {} bytes with hash {:016x}",
                delivery.len, delivery.hash
            );
            transcript.add(Step {
                picoseconds: self.fabric.clock(delivery.rank),
                rank: delivery.rank,
                text,
            });
        }
    }
}
