//! The transcript of a run.

use muslin_provider::protocol::{Entry, Post, Reply, Request};
use muslin_transport::{Code, Flags};

use super::call_names;
use super::memory::Fabric;
use crate::transcript::{Step, Transcript};

fn post_text(post: &Post) -> String {
    let mut text = format!("{} of {} bytes", call_names::of_post(post), post.size());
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

fn text(request: &Request, reply: &Reply) -> Option<String> {
    Some(match (request, reply) {
        (Request::Post { post }, _) => post_text(post),
        (Request::Open { .. } | Request::Close { .. } | Request::Cancel { .. }, _) => {
            call_names::of(request)?.into()
        }
        (Request::AvInsert { name, .. }, _) => format!("fi_av_insert of {name:02x?}"),
        (_, Reply::Entries { entries }) => format!(
            "read {}",
            entries
                .iter()
                .map(entry_text)
                .collect::<Vec<_>>()
                .join(", ")
        ),
        (_, Reply::Error { entry, .. }) => format!("read {}", entry_text(entry)),
        (_, Reply::Count { successes, errors }) => {
            format!("read a count of {successes}, and {errors} errors")
        }
        (_, Reply::Event { event }) => format!("read event {}, error {}", event.kind, event.error),
        _ => return None,
    })
}

pub fn add(transcript: &mut Transcript, fabric: &Fabric, rank: usize, text: String) {
    let picoseconds = fabric.clock(rank);
    transcript.add(Step {
        picoseconds,
        rank,
        text,
    });
}

pub fn call(
    transcript: &mut Transcript,
    fabric: &Fabric,
    rank: usize,
    request: &Request,
    reply: &Reply,
) {
    if let Some(text) = text(request, reply) {
        add(transcript, fabric, rank, text);
    }
}

pub fn deliveries(transcript: &mut Transcript, fabric: &mut Fabric) {
    let deliveries = fabric.memory().deliveries.as_mut().map(std::mem::take);
    for it in deliveries.into_iter().flatten() {
        let text = format!("got {} bytes with hash {:016x}", it.len, it.hash);
        add(transcript, fabric, it.rank, text);
    }
}
