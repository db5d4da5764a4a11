//! Plays a few posts between two ranks, and writes down all that either can see.

use std::time::Duration;

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::*;

const COUNTED: [Flags; 6] = [
    Flags::SEND,
    Flags::RECV,
    Flags::READ,
    Flags::WRITE,
    Flags::REMOTE_READ,
    Flags::REMOTE_WRITE,
];

/// Rank 1 is the sender, whose memory holds 1 2 3 4. Rank 0 is the target, and holds 10 20 30 40.
#[derive(Clone, Copy)]
pub struct Scene {
    /// The target acts before the sender does, and after its operations have arrived.
    pub before: fn(&Node),
    pub sender: fn(&Node),
    pub after: fn(&Node),
}

pub struct Node {
    job: Job,
    pub endpoint: Endpoint,
    pub memory: Region,
    /// The target's memory.
    pub window: RemoteSpan,
    counters: Vec<Counter>,
}

impl Scene {
    pub fn play(&self, model: Model) -> String {
        let report = Sim::new(model).run(|job| self.run(job));
        let lines = report
            .observations()
            .map(|(name, value)| format!("{name}: {value}\n"));
        format!("{}outcome: {}", lines.collect::<String>(), report.outcome).replace("FI_", "")
    }

    async fn run(&self, job: Job) -> Result {
        let node = Node::open(&job).await?;
        for (rank, act) in [(0, self.before), (1, self.sender), (0, self.after)] {
            if job.rank() == rank {
                act(&node);
            }
            job.sleep(Duration::from_millis(1)).await;
        }
        node.look("")?;
        job.sleep(Duration::from_secs(10)).await;
        node.look("later ")?;
        job.barrier().await?;
        node.endpoint.close()
    }
}

impl Node {
    async fn open(job: &Job) -> Result<Self> {
        let messages =
            Caps::MSG | Caps::TAGGED | Caps::SOURCE | Caps::DIRECTED_RECV | Caps::MULTI_RECV;
        let info = job.get_info(&Hints::new(
            messages | Caps::RMA | Caps::ATOMIC | Caps::RMA_EVENT,
        ))?;
        let domain = job.domain(&info)?;
        let (endpoint, av) = (domain.endpoint(&info)?, domain.av()?);
        endpoint.bind_av(&av)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::SEND)?;
        endpoint.bind_cq(&domain.cq(0)?, Flags::RECV)?;
        let bind = |kind| {
            let counter = domain.counter()?;
            endpoint.bind_counter(&counter, kind).map(|()| counter)
        };
        let counters = COUNTED.into_iter().map(bind).collect::<Result<_>>()?;
        endpoint.enable()?;
        av.insert_all(&job.exchange(&endpoint.name()?).await?)?;
        let memory = endpoint.register(32, Access::LOCAL | Access::REMOTE)?;
        for word in 0..4 {
            memory.write_u64(8 * word, (word as u64 + 1) * [10, 1][job.rank()])?;
        }
        let window = job.share(&memory).await?[0];
        Ok(Self {
            job: job.clone(),
            endpoint,
            memory,
            window,
            counters,
        })
    }

    /// Some of the four words of its memory.
    pub fn words(&self, words: std::ops::Range<usize>) -> Span {
        self.memory.span(8 * words.start..8 * words.end)
    }

    /// Posts once, and notes a refusal.
    pub fn post(&self, op: Op) {
        if let Err(error) = self.endpoint.post(&op.context(1)) {
            self.note("refused", error.code().unwrap());
        }
    }

    fn note(&self, what: &str, value: impl std::fmt::Display) {
        self.job.observe(
            &format!("{} {what}", ["target", "sender"][self.job.rank()]),
            value,
        );
    }

    fn look(&self, when: &str) -> Result {
        for (name, cq) in [
            ("tx", self.endpoint.tx_cq()?),
            ("rx", self.endpoint.rx_cq()?),
        ] {
            let entries = std::iter::from_fn(|| cq.poll().transpose());
            let entries: Vec<_> = entries
                .map(|entry| entry.map(describe))
                .collect::<Result<_>>()?;
            self.note(
                &format!("{when}{name}"),
                format_args!("[{}]", entries.join("; ")),
            );
        }
        let mut counts = Vec::new();
        for (kind, counter) in COUNTED.iter().zip(&self.counters) {
            let Count { successes, errors } = counter.read()?;
            counts.extend((successes + errors > 0).then(|| format!("{kind} {successes}/{errors}")));
        }
        self.note(
            &format!("{when}counts"),
            format_args!("[{}]", counts.join("; ")),
        );
        let words: Vec<_> = (0..4)
            .map(|word| self.memory.read_u64(8 * word))
            .collect::<Result<_>>()?;
        self.note(&format!("{when}memory"), format_args!("{words:?}"));
        Ok(())
    }
}

/// An entry's status and flags, and those of its other fields that say something.
fn describe(entry: Completion) -> String {
    let status = entry.error.map_or("ok".into(), |code| code.to_string());
    let fields = [
        (entry.len != 0).then(|| format!(" len={}", entry.len)),
        (entry.olen != 0).then(|| format!(" olen={}", entry.olen)),
        (entry.tag != 0).then(|| format!(" tag={:#x}", entry.tag)),
        (entry.data != 0).then(|| format!(" data={:#x}", entry.data)),
        (entry.source != Addr::NOTAVAIL).then(|| format!(" source={}", entry.source)),
        (entry.buf != Buf::Null).then(|| " buf".into()),
        entry.context.is_none().then(|| " no-context".into()),
    ];
    format!(
        "{status} {}{}",
        entry.flags,
        fields.into_iter().flatten().collect::<String>()
    )
}
