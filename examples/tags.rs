//! Lesson 2: a receive chooses its message by tag, and an early message waits for its receive.

mod course;

use muslin::{Addr, Caps, Job, Op, Result, ensure};

// The upper half of a tag says what a message is, and the lower half numbers it.
const GREETING: u64 = 1 << 32;
const READING: u64 = 2 << 32;
const NUMBER: u64 = 0xffff_ffff;

async fn tags(job: Job) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    if job.rank() == 1 {
        // An inject copies its few bytes at once, so it needs no buffer and has no completion.
        for (text, tag) in [(b"21 C", READING | 7), (b"hiya", GREETING)] {
            endpoint
                .submit(Op::inject(text, Addr::rank(0)).tag(tag))
                .await?;
        }
        return endpoint.barrier().await;
    }
    let inbox = endpoint.buffer(4)?;
    // The reading arrives first. No receive matches it, so the provider keeps it as "unexpected".
    endpoint.trecv(&inbox, GREETING).await?;
    ensure!(
        inbox.span(..).to_vec()? == b"hiya",
        "the wrong message matched"
    );

    // The ignore mask makes any reading match. The completion has the message's whole tag.
    let entry = endpoint
        .start(Op::recv(&inbox).tag(READING).ignore(NUMBER))
        .await?;
    ensure!(entry.tag & NUMBER == 7, "the tag is {:#x}", entry.tag);
    job.observe(
        "reading",
        String::from_utf8_lossy(&inbox.span(..).to_vec()?),
    );
    endpoint.barrier().await
}

fn main() {
    course::run(2, tags)
}
