//! Identifies a benchmark from the lines above its table. Many benchmarks print the same header,
//! and only a title or a command line tells them apart.

use std::collections::{BTreeMap, BTreeSet};

use super::benchmarks::{Benchmark, FABTESTS, Method, OSU, PERFTEST_DEPTH, PERFTESTS};
use super::pattern::regex;
use super::prefix;

/// A benchmark, or why its table is not read, as words that follow "this table".
pub type Identity = Result<Benchmark, String>;

/// More labels or programs than this above one table are not remembered.
const MAX_REMEMBERED: usize = 256;

/// What has been seen since the last table.
#[derive(Default)]
pub struct Banner {
    /// The latest title under each label.
    titles: BTreeMap<String, String>,
    /// The benchmarks that command lines and the like have named.
    programs: BTreeSet<String>,
    /// What followed the latest of those names.
    arguments: String,
    /// Whether buffers were in a device, if any line has said where they were.
    is_on_device: Option<bool>,
    /// The messages that one queue has in flight, perftest's queues, and OSU's pairs, if lines gave them.
    window: Option<u32>,
    queues: Option<u32>,
    pairs: Option<u32>,
}

impl Banner {
    /// Takes note of a line. Returns the label if it is a title, which ends that label's table.
    pub fn read(&mut self, line: &str) -> Option<String> {
        let has_any = |words: &[&str]| words.iter().any(|word| line.contains(word));
        if has_any(&["osu_", "ib_", "fi_"]) {
            self.read_command(line);
        }
        if has_any(&["buffer on ", "memory on "]) && has_any(&["host (", "device (", "managed ("]) {
            self.is_on_device = Some(has_any(&["device (", "managed ("]));
        } else if has_any(&PERFTEST_DEVICE_WORDS) && !line.contains("deallocating") {
            self.is_on_device = Some(true);
        }
        if has_any(&["tx depth", "number of qps", "window size", "pairs:"]) {
            let setting = regex!(r"(tx depth|number of qps|window size|pairs) ?: (\d+)");
            for found in setting.captures_iter(line) {
                *match &found[1] {
                    "number of qps" => &mut self.queues,
                    "pairs" => &mut self.pairs,
                    _ => &mut self.window,
                } = found[2].parse().ok().filter(|it| *it > 0);
            }
        }
        if !line.contains(" test") {
            return None;
        }
        let title = regex!(
            r"(?:# ?)?\b((?:osu|omb) .*? test)\b|\b((?:send|rdma_write|rdma_read|atomic)(?:_imm)?(?: \w+)* test)$"
        );
        let found = title.captures(line)?;
        let label = prefix::label(&line[..found.get(0)?.start()]);
        if self.titles.len() < MAX_REMEMBERED || self.titles.contains_key(&label) {
            let title = found.get(1).or(found.get(2))?;
            self.titles.insert(label.clone(), title.as_str().to_owned());
        }
        Some(label)
    }

    fn read_command(&mut self, line: &str) {
        let program = regex!(
            r"\b(osu_[a-z_]+|ib_[a-z]+_(?:lat|bw)|fi_[a-z_]*(?:pingpong|_bw)[a-z_]*)(?:[\s:,;]|$)"
        );
        for found in program.captures_iter(line) {
            if self.programs.len() < MAX_REMEMBERED {
                self.programs.insert(found[1].to_owned());
                self.arguments = format!("{} ", &line[found.get(1).map_or(0, |name| name.end())..]);
            }
        }
    }

    /// Forgets the command lines, once their table's rows begin. Titles stay, since another rank's
    /// header may still come.
    pub fn end(&mut self) {
        self.programs.clear();
        self.arguments.clear();
        (self.is_on_device, self.window, self.queues, self.pairs) = (None, None, None, None);
    }

    pub fn take_title(&mut self, label: &str) -> Option<String> {
        self.titles.remove(label)
    }

    /// The benchmark that was named, unless several were.
    fn program(&self) -> Option<&str> {
        let only = self.programs.first().filter(|_| self.programs.len() == 1);
        only.map(String::as_str)
    }

    fn has_device_option(&self) -> bool {
        let option = regex!(
            r" --use_(cuda|rocm|neuron|hl|mlu|musa|opencl|ib_dm)| -d (cuda|ze|rocr|rocm|neuron|synapseai|openacc|managed) "
        );
        option.is_match(&self.arguments)
    }

    /// Gives a stream the window and the pairs that the banner or the command line names.
    fn loaded(&self, mut benchmark: Benchmark, option: &regex_lite::Regex) -> Benchmark {
        if let Method::Stream {
            window, senders, ..
        } = &mut benchmark.method
        {
            let given = (option.captures(&self.arguments)).and_then(|it| it[1].parse().ok());
            let each = self
                .window
                .or(given.filter(|it| *it > 0))
                .unwrap_or(*window);
            *window = each.saturating_mul(self.queues.unwrap_or(1));
            *senders = self.pairs.unwrap_or(1);
            if *senders > 1 {
                benchmark.op = "tagged-pairs";
            }
        }
        benchmark
    }

    pub fn osu(&self, title: Option<&str>) -> Identity {
        let parts =
            regex!(r"^osu (?:mpi(-\w+)? )?(?:one sided )?(?:(mpi_[a-z_]+)(-\w+)? )?(.*) test$");
        let by_title = |title| {
            let found = parts.captures(title)?;
            let call = found
                .get(2)
                .map_or(String::new(), |it| format!("{} ", it.as_str()));
            let known = OSU.iter().find(|it| it.0 == call.clone() + &found[4])?;
            Some((known.1, found.get(1).or(found.get(3)).is_some()))
        };
        let by_program = |program| {
            let known = OSU.iter().find(|it| it.1.tool == program)?;
            let has_device = regex!(r" [dm][dh]? ").is_match(&self.arguments);
            Some((known.1, has_device || self.has_device_option()))
        };
        let (known, has_accelerator) = match (title, self.program()) {
            (Some(title), _) => by_title(title).ok_or_else(|| other_osu(title))?,
            (None, Some(program)) => by_program(program).ok_or_else(|| other_osu(program))?,
            (None, None) => {
                return Err(
                    "has no title, and several OSU benchmarks print the same header; put its \
                    title, such as `# OSU MPI Latency Test`, or the program's name above it"
                        .to_owned(),
                );
            }
        };
        Ok(Benchmark {
            // Newer releases name the accelerator in the title, and say nothing of the buffers.
            is_on_device: self.is_on_device.unwrap_or(has_accelerator),
            ..self.loaded(known, regex!(r" (?:-w ?|--window-size[ =])(\d+) "))
        })
    }

    pub fn perftest(&self, title: Option<&str>) -> Identity {
        let describe =
            |known: &(&str, [&'static str; 2], &'static str), is_stream, is_bidirectional| {
                let benchmark = Benchmark::new(known.1[usize::from(is_stream)], known.2);
                match is_stream {
                    true => benchmark.stream(PERFTEST_DEPTH, is_bidirectional),
                    false => benchmark,
                }
            };
        let by_title = |title: &str| {
            let is_stream = title.ends_with(" bw test");
            let verb = title
                .split(' ')
                .next()
                .filter(|_| is_stream || title.ends_with(" latency test"))?;
            let known = PERFTESTS.iter().find(|it| it.0 == verb)?;
            Some(describe(
                known,
                is_stream,
                title.contains(" bidirectional "),
            ))
        };
        let by_program = |program: &str| {
            let has_data = self.arguments.contains("--write_with_imm");
            let mut known = PERFTESTS.iter().filter(|it| it.1.contains(&program));
            let is_bidirectional = regex!(r" (-b|--bidirectional) ").is_match(&self.arguments);
            Some(describe(
                known.nth(has_data.into())?,
                program.ends_with("_bw"),
                is_bidirectional,
            ))
        };
        let found = match title {
            Some(title) => by_title(title).ok_or_else(|| {
                format!("is from perftest's `{title}`, which is no ping-pong or stream")
            })?,
            None => self.program().and_then(by_program).ok_or(
                "has no title, and only that tells ib_read_lat's whole round trips from \
                 ib_write_lat's halves; paste the banner too, or put the program's name above it",
            )?,
        };
        // Lines are read in lower case, in which `-t` could also be `-T`.
        Ok(self.placed(self.loaded(found, regex!(r" --tx-depth[ =](\d+) "))))
    }

    /// `None` if no line names the program.
    pub fn fabtests(&self) -> Option<Identity> {
        let program = self.program()?;
        let Some(mut known) = FABTESTS.into_iter().find(|known| known.tool == program) else {
            let why = format!("is from {program}, which is not one of fabtests' ping-pongs");
            return Some(Err(why));
        };
        if known.op == "write" && self.arguments.contains("writedata") {
            known.op = "writedata";
        }
        Some(Ok(self.placed(known)))
    }

    fn placed(&self, benchmark: Benchmark) -> Benchmark {
        Benchmark {
            is_on_device: self.is_on_device == Some(true) || self.has_device_option(),
            ..benchmark
        }
    }
}

/// What perftest prints when it puts its buffers in a device.
const PERFTEST_DEVICE_WORDS: [&str; 8] = [
    "initializing cuda",
    "initializing mlu",
    "using rocm device",
    "use rocm memory : on",
    "use musa memory : on",
    "gpu buffer",
    "musa buffer",
    "bytes of device memory",
];

fn other_osu(name: &str) -> String {
    format!(
        "is from `{name}`, and of the OSU benchmarks only those of two MPI ranks, and osu_mbw_mr, can be imported"
    )
}
