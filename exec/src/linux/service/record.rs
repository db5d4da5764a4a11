//! The transcript of a run.

use std::collections::BTreeMap;

use muslin_provider::protocol::{Entry, Post, Reply, Request, Verb};
use muslin_sim::fabric::Place;
use muslin_transport::{Code, Flags};

use super::call_names;
use super::memory::{Delivery, Fabric};
use crate::linux::os;
use crate::transcript::{Payload, Step, Transcript};

/// A longer buffer is compared only as it is delivered.
const LARGEST_PAYLOAD: usize = 1 << 26;
const MOST_BUFFERS: usize = 1 << 18;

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
        (Request::Verbs { call }, Reply::Verbs { reply }) => super::adapter::text(call, reply),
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

pub struct Recorder<'a> {
    transcript: &'a mut Transcript,
    /// The buffers of recent receives and reads, by rank and address, with their ends and places.
    buffers: BTreeMap<(usize, u64), (u64, Place)>,
}

impl<'a> Recorder<'a> {
    pub fn new(transcript: &'a mut Transcript) -> Self {
        Self {
            transcript,
            buffers: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, fabric: &Fabric, rank: usize, text: String, payload: Option<Payload>) {
        let step = Step {
            picoseconds: fabric.clock(rank),
            rank,
            text,
        };
        self.transcript
            .add(step, payload, |place| fabric.name_place(rank, place));
    }

    /// The bytes of a send, write or atomic, as they are at its post.
    fn sent(fabric: &mut Fabric, rank: usize, post: &Post) -> Vec<u8> {
        let (mut bytes, pid) = (Vec::new(), fabric.memory().pids[rank]);
        for buffer in post
            .local
            .iter()
            .chain(&post.compare)
            .filter(|it| it.len <= LARGEST_PAYLOAD)
        {
            let start = bytes.len();
            bytes.resize(start + buffer.len, 0);
            // The fabric itself reports a buffer that cannot be read.
            let _ = pid.map(|pid| os::read_memory(pid, buffer.address, &mut bytes[start..]));
        }
        bytes
    }

    pub fn call(
        &mut self,
        fabric: &mut Fabric,
        (rank, place): (usize, Place),
        request: &Request,
        reply: &Reply,
    ) {
        let mut payload = None;
        if let Request::Post { post } = request {
            let is_incoming = matches!(post.verb, Verb::Recv | Verb::Read);
            if self.buffers.len() > MOST_BUFFERS {
                self.buffers.clear();
            }
            for buffer in if is_incoming {
                &post.local
            } else {
                &post.result
            } {
                let end = buffer.address.saturating_add(buffer.len as u64);
                self.buffers.insert((rank, buffer.address), (end, place));
            }
            payload = (!is_incoming).then(|| Payload {
                bytes: Self::sent(fabric, rank, post),
                sender: Some(rank),
                place,
            });
        }
        if let Some(text) = text(request, reply) {
            self.add(fabric, rank, text, payload);
        }
    }

    /// Most bytes were compared at their post. These also cover reads, and buffers that changed since.
    pub fn deliveries(&mut self, fabric: &mut Fabric) {
        let deliveries = fabric.memory().deliveries.as_mut().map(std::mem::take);
        for Delivery {
            rank,
            address,
            bytes,
            sender,
        } in deliveries.into_iter().flatten()
        {
            let below = self.buffers.range((rank, 0)..=(rank, address)).next_back();
            let place = below
                .filter(|(_, (end, _))| address < *end)
                .map_or(Place::Unknown, |(_, it)| it.1);
            let text = format!("got {} bytes", bytes.len());
            self.add(
                fabric,
                rank,
                text,
                Some(Payload {
                    bytes,
                    sender,
                    place,
                }),
            );
        }
    }
}
