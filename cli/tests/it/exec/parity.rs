//! The same calls, through the Rust API and through `exec`, give the same entries at the same
//! virtual times. tests/c/script.c is the other interpreter of these scripts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use muslin::{Access, Addr, Caps, Cq, Endpoint, Flags, Hints, Job, Model, Op, Region, Result, Sim};
use muslin_models::random::mix;
use muslin_sim::faults;
use serde_json::Value;

use super::exec;

const MODELS: [&str; 7] = [
    "ideal",
    "strict",
    "tcp-rxm-1.17",
    "tcp-2.6",
    "shm-2.6",
    "verbs-rxm-1.17",
    "efa-2.6",
];
/// Writes and reads reach this many bytes at the start of a rank's region.
const LARGE: usize = 300_000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Send,
    Inject,
    Recv,
    Write,
    Read,
    Poll,
    Block,
}

#[derive(Clone, Copy)]
struct Step {
    kind: Kind,
    peer: usize,
    /// For a wait, how many entries the rank has read at its end.
    len: usize,
    offset: usize,
    /// A write's CQ data, or a tag. A message with 0 is untagged.
    tag: u64,
    spoils_key: bool,
}

#[derive(Clone)]
struct Script {
    steps: Vec<Step>,
    /// How many entries its steps bring, unless something fails.
    entries: usize,
    bytes: usize,
}

impl Script {
    fn add(&mut self, kind: Kind, peer: usize, len: usize, tag: u64, spoils_key: bool) {
        let offset = self.bytes;
        self.steps.push(Step {
            kind,
            peer,
            len,
            offset,
            tag,
            spoils_key,
        });
        if !matches!(kind, Kind::Poll | Kind::Block) {
            self.bytes += len;
            self.entries += usize::from(kind != Kind::Inject);
        }
    }

    fn text(&self) -> String {
        let line = |it: &Step| {
            let (kind, spoils_key) = (it.kind as u8, u8::from(it.spoils_key));
            format!(
                "{kind} {} {} {} {} {spoils_key}\n",
                it.peer, it.len, it.offset, it.tag
            )
        };
        self.steps.iter().map(line).collect()
    }
}

/// A script for each rank. A wait comes only after both sides of what it waits for.
fn scripts(seed: u64) -> Vec<Script> {
    let mut state = seed;
    let mut below = |limit: usize| {
        state = mix(state, 1);
        (state % limit as u64) as usize
    };
    let size = 2 + below(3);
    let mut ranks = vec![
        Script {
            steps: Vec::new(),
            entries: 0,
            bytes: LARGE
        };
        size
    ];
    for _ in 0..12 + below(24) {
        let from = below(size);
        let to = (from + 1 + below(size - 1)) % size;
        let kind = [
            Kind::Send,
            Kind::Send,
            Kind::Inject,
            Kind::Write,
            Kind::Read,
        ][below(5)];
        let len = [8, 32, 2000, 20_000, LARGE][below(if kind == Kind::Inject { 2 } else { 5 })];
        let (tag, is_spoilt) = (below(3) as u64, below(30) == 0);
        ranks[from].add(kind, to, len, tag, is_spoilt);
        match kind {
            Kind::Write => ranks[to].entries += usize::from(!is_spoilt),
            Kind::Read => {}
            _ => ranks[to].add(
                Kind::Recv,
                from,
                if is_spoilt { 4 } else { LARGE },
                tag,
                false,
            ),
        }
        if below(2) == 0 {
            let rank = &mut ranks[below(size)];
            let entries = rank.entries.saturating_sub(below(3));
            rank.add([Kind::Poll, Kind::Block][below(2)], 0, entries, 0, false);
        }
    }
    // Each rank tells the others that it is done, and drives progress until they are.
    for (rank, script) in ranks.iter_mut().enumerate() {
        let wait = [Kind::Poll, Kind::Block][below(2)];
        script.add(wait, 0, script.entries, 0, false);
        for peer in (0..size).filter(|peer| *peer != rank) {
            script.add(Kind::Recv, peer, 8, 9, false);
            script.add(Kind::Send, peer, 8, 9, false);
        }
        script.add(wait, 0, script.entries, 0, false);
    }
    // The C programs share one command line, and a registration's time depends on its size.
    let bytes = ranks.iter().map(|it| it.bytes).max().unwrap();
    ranks.iter_mut().for_each(|it| it.bytes = bytes);
    ranks
}

struct Reader {
    job: Job,
    cq: Cq,
    entries: usize,
    was_empty: bool,
}

impl Reader {
    /// A C program yields by polling an empty queue again, so that is where this one does.
    async fn poll(&mut self) -> Result {
        if self.was_empty {
            self.job.idle().await;
        }
        self.was_empty = self.cq.poll()?.is_none();
        self.entries += usize::from(!self.was_empty);
        Ok(())
    }

    async fn block(&mut self) -> Result {
        self.cq.next().await?;
        (self.entries, self.was_empty) = (self.entries + 1, false);
        Ok(())
    }
}

/// Each rank's name and objects. They outlive the run, since a dropped handle makes a call.
type Cards = RefCell<Vec<(Vec<u8>, Region, Endpoint)>>;

async fn interpret(job: Job, script: &Script, cards: &Cards) -> Result {
    let mut hints = Hints::new(Caps::MSG | Caps::TAGGED | Caps::RMA | Caps::SOURCE);
    hints.cq_data_size = 4;
    let info = job.get_info(&hints)?;
    let domain = job.domain(&info)?;
    let (endpoint, av) = (domain.endpoint(&info)?, domain.av()?);
    endpoint.bind_av(&av)?;
    let cq = domain.cq(0)?;
    endpoint.bind_cq(&cq, Flags::SEND | Flags::RECV)?;
    endpoint.enable()?;
    let region = endpoint.register(script.bytes, Access::LOCAL | Access::REMOTE)?;

    // Sleeps take the place of barriers, which faults can strike and which a C program lacks.
    cards
        .borrow_mut()
        .push((endpoint.name()?, region.clone(), endpoint.clone()));
    job.sleep(Duration::from_millis(1)).await;
    for (name, ..) in cards.borrow().iter() {
        av.insert(name)?;
    }
    job.sleep(Duration::from_millis(1)).await;

    let mut reader = Reader {
        job,
        cq,
        entries: 0,
        was_empty: false,
    };
    for (context, step) in (1..).zip(&script.steps) {
        let (peer, bytes) = (Addr::rank(step.peer), || {
            region.span(step.offset..step.offset + step.len)
        });
        let mut remote = cards.borrow()[step.peer].1.remote().at(0, step.len);
        remote.key ^= u64::from(step.spoils_key) << 20;
        let tagged = |op: Op<'static>| if step.tag == 0 { op } else { op.tag(step.tag) };
        let op = match step.kind {
            Kind::Send => tagged(Op::send(bytes(), peer)).context(context),
            Kind::Inject => tagged(Op::inject(&[0; 32][..step.len], peer)),
            Kind::Recv => tagged(Op::recv(bytes())).context(context),
            Kind::Write => Op::write(bytes(), peer, remote)
                .data(step.tag)
                .context(context),
            Kind::Read => Op::read(bytes(), peer, remote).context(context),
            Kind::Poll | Kind::Block => {
                while reader.entries < step.len {
                    match step.kind {
                        Kind::Poll => reader.poll().await?,
                        _ => reader.block().await?,
                    }
                }
                continue;
            }
        };
        loop {
            match endpoint.post(&op) {
                Err(error) if error.is_again() => reader.poll().await?,
                Err(_) => break,
                Ok(()) => break reader.was_empty = false,
            }
        }
    }
    _ = region.close();
    endpoint.close()
}

fn data_in(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

/// When each operation was posted, and each of its entries written and read, in picoseconds.
fn timeline(trace: &Value) -> Vec<(u64, String)> {
    const KINDS: [&str; 6] = [
        "posted",
        "completed",
        "failed",
        "announced",
        "read",
        "heard",
    ];
    let text = |index: &Value| &trace["texts"][index.as_u64().unwrap() as usize];
    let mut lines = Vec::new();
    for op in trace["operations"].as_array().unwrap() {
        let steps = op["steps"].as_array().unwrap().iter();
        for step in steps.filter(|step| KINDS.iter().any(|kind| step[1] == *kind)) {
            let (rank, number) = (&op["rank"], &op["number"]);
            let line = format!("{rank}#{number} {} {}", step[1], text(&step[2]));
            lines.push((step[0].as_u64().unwrap(), line.replace('"', "")));
        }
    }
    lines.sort();
    lines
}

/// The traces of one seed, through the Rust API and through `exec`.
fn traces(seed: u64) -> [Value; 2] {
    let (_, model, fault) = conditions(seed);
    let (scripts, cards) = (scripts(seed), Cards::default());
    let (size, per_host) = (
        scripts.len(),
        if model.starts_with("shm") {
            4
        } else {
            1 + seed as usize % 2
        },
    );
    // A fault at a fixed time must strike after the sleeps, since only the C program's drive progress.
    const COST: &str = "registration-takes-time";
    let whole = Model::named(model).unwrap();
    let is_timed = fault.as_ref().is_some_and(|it| it.contains("at="));
    let free = whole.without(COST).ok().filter(|_| is_timed);
    let without = free.as_ref().map(|_| format!("--without {COST}"));
    let sim = Sim::new(free.unwrap_or(whole))
        .ranks(size)
        .ranks_per_host(per_host)
        .seed(seed);
    let sim = fault
        .iter()
        .fold(sim, |sim, it| sim.fault(it.parse().unwrap()));
    let trace = sim.trace(|job| interpret(job.clone(), &scripts[job.rank()], &cards));

    let folder = tempfile::tempdir().unwrap();
    for (rank, script) in scripts.iter().enumerate() {
        fs::write(folder.path().join(format!("steps-{rank}")), script.text()).unwrap();
    }
    let (folder, fault) = (
        folder.path().display(),
        fault.map(|it| format!("--fault {it}")),
    );
    let bytes = scripts[0].bytes;
    let options = format!(
        "--on sim:{model} -n {size} --ranks-per-host {per_host} --seed {seed} --trace {folder}/trace.html {} {}",
        fault.unwrap_or_default(),
        without.unwrap_or_default()
    );
    let output = exec(&options, &format!("@script {folder} {bytes}"))
        .output()
        .unwrap();
    let page = fs::read_to_string(format!("{folder}/trace.html"));
    [
        data_in(&trace.to_html()),
        data_in(&page.unwrap_or_else(|_| panic!("{output:?}"))),
    ]
}

/// The kind of fault, the model and the fault of a seed. 98 seeds in a row have each pair of the
/// first two.
fn conditions(seed: u64) -> (faults::Kind, &'static str, Option<String>) {
    use faults::Kind::{Death, Delay, Partition, Pause};
    let kinds = kinds();
    let kind = kinds[seed as usize % kinds.len()];
    let fault = match kind {
        // Each seed brings its own.
        Delay => None,
        Pause | Partition | Death if seed.is_multiple_of(3) => {
            Some(format!("{kind}:rank=1,at=2050us"))
        }
        _ => Some(format!("{kind}:chance=1/10")),
    };
    (
        kind,
        MODELS[seed as usize / kinds.len() % MODELS.len()],
        fault,
    )
}

/// Known differences. In the first, shm copies with no check of the key, and gets `FI_EFAULT` only in
/// Rust, where closing a region frees its memory. In the second, a rank that was held up reads the
/// same entries 1.5 µs later under `exec`, for a reason that is not known.
const DIFFERING_SEEDS: [u64; 2] = [273, 1055];

fn compare(seeds: Range<u64>) {
    let (mut struck, mut differences) = (BTreeSet::new(), Vec::new());
    let (mut entries, mut errors, mut retries, mut finished, mut deaths) = (0, 0, 0, 0, 0);
    // A short job mostly waits for its processes to start, so several run at once.
    let run_batch = |batch: &[u64]| {
        thread::scope(|scope| {
            let runs = Vec::from_iter(
                batch
                    .iter()
                    .map(|&seed| scope.spawn(move || (seed, traces(seed)))),
            );
            Vec::from_iter(runs.into_iter().map(|run| run.join().unwrap()))
        })
    };
    for (seed, [rust, c]) in Vec::from_iter(seeds.clone()).chunks(7).flat_map(run_batch) {
        let (kind, model, fault) = conditions(seed);
        let (one, other) = (timeline(&rust), timeline(&c));
        // The digest covers every field of each entry, and the order in which a rank read them.
        let summary = |trace: &Value| {
            (
                trace["report"]["digest"].clone(),
                trace["report"]["observed"]["faults"].clone(),
            )
        };
        // When the provider crashes or hangs, exec ends at once, but a Rust rank can be stopped only at
        // its next wait. So that run may have more steps at its end.
        let died = [&rust, &c].map(|trace| &trace["report"]["observed"]["died"]);
        let agree = match died[0] {
            Value::Null => one == other && summary(&rust) == summary(&c),
            _ => !other.is_empty() && other.iter().all(|step| one.contains(step)),
        };
        deaths += u64::from(!died[0].is_null());
        if (agree && died[0] == died[1]) == DIFFERING_SEEDS.contains(&seed) {
            let same = one.iter().zip(&other).take_while(|(a, b)| a == b).count();
            differences.push(format!(
                "seed {seed} on {model} with {fault:?}, after {same} steps:\n  Rust: {:?} {:?}\n  exec: {:?} {:?}",
                one.get(same), summary(&rust), other.get(same), summary(&c),
            ));
        }
        let count = |word: &str| one.iter().filter(|(_, line)| line.contains(word)).count();
        entries += count(" read ") + count(" heard ");
        errors += count(" failed ");
        retries += (rust["marks"].as_array().unwrap().iter())
            .filter(|mark| mark["kind"] == "again")
            .count();
        finished += u64::from(rust["report"]["outcome"] == "ok");
        if summary(&rust)
            .1
            .as_str()
            .is_some_and(|it| it.contains(kind.name()))
        {
            struck.insert(kind.name());
        }
    }
    let runs = seeds.end - seeds.start;
    println!(
        "{runs} programs, {finished} ended well, {deaths} died: {entries} entries, {errors} errors, {retries} retries"
    );
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences.join("\n")
    );
    assert_eq!(struck.len(), kinds().len() - 1, "only {struck:?} struck");
    assert!(
        entries as u64 > 10 * runs
            && errors > 0
            && retries > 0
            && finished > runs / 4
            && deaths < runs / 10
    );
}

#[test]
#[ignore = "needs libfabric"]
fn rust_and_c_get_the_same_entries_at_the_same_times() {
    compare(0..98);
}

#[test]
#[ignore = "needs libfabric"]
fn slow_rust_and_c_agree_on_many_programs() {
    compare(98..1078);
}

/// The faults that both drivers have.
fn kinds() -> Vec<faults::Kind> {
    Vec::from_iter(
        faults::Kind::ALL
            .into_iter()
            .filter(|it| *it != faults::Kind::Restart),
    )
}
