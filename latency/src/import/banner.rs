//! Identifies a benchmark from the lines above its table. Many benchmarks print the same header,
//! and only a title or a command line tells them apart.

use std::collections::{BTreeMap, BTreeSet};

use super::pattern::regex;
use super::prefix;

/// The benchmark that printed a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Benchmark {
    pub tool: &'static str,
    pub op: &'static str,
    pub is_on_device: bool,
}

impl Benchmark {
    pub const fn new(tool: &'static str, op: &'static str) -> Self {
        Self {
            tool,
            op,
            is_on_device: false,
        }
    }

    pub fn is_osu(&self) -> bool {
        self.tool == OSU_LATENCY.tool
    }
}

/// A benchmark, or why its table is not read, as words that follow "this table".
pub type Identity = Result<Benchmark, String>;

const OSU_LATENCY: Benchmark = Benchmark::new("osu_latency", "tagged");
const PERFTESTS: [(&str, Benchmark); 6] = [
    ("send", Benchmark::new("ib_send_lat", "send")),
    ("send_imm", Benchmark::new("ib_send_lat", "send")),
    ("rdma_write", Benchmark::new("ib_write_lat", "write")),
    (
        "rdma_write_imm",
        Benchmark::new("ib_write_lat", "writedata"),
    ),
    ("rdma_read", Benchmark::new("ib_read_lat", "read")),
    ("atomic", Benchmark::new("ib_atomic_lat", "atomic")),
];
const FABTESTS: [Benchmark; 6] = [
    Benchmark::new("fi_msg_pingpong", "send"),
    Benchmark::new("fi_rdm_pingpong", "send"),
    Benchmark::new("fi_dgram_pingpong", "send"),
    Benchmark::new("fi_rdm_cntr_pingpong", "send"),
    Benchmark::new("fi_rdm_tagged_pingpong", "tagged"),
    Benchmark::new("fi_rma_pingpong", "write"),
];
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
        self.is_on_device = None;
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

    pub fn osu(&self, title: Option<&str>) -> Identity {
        let latency = regex!(r"^osu (?:mpi(-\w+)? )?latency test$");
        let has_accelerator = match (title, self.program()) {
            (Some(title), _) => match latency.captures(title) {
                Some(found) => found.get(1).is_some(),
                None => return Err(other_osu(title)),
            },
            (None, Some("osu_latency")) => {
                self.has_device_option() || regex!(r" [dm][dh]? ").is_match(&self.arguments)
            }
            (None, Some(program)) => return Err(other_osu(program)),
            (None, None) => {
                return Err(
                    "has no title, and the one-sided, multi-pair and collective OSU \
                    benchmarks print the same header; if it is osu_latency's, put \
                    `# OSU MPI Latency Test` above it"
                        .to_owned(),
                );
            }
        };
        Ok(Benchmark {
            // Newer releases name the accelerator in the title, and say nothing of the buffers.
            is_on_device: self.is_on_device.unwrap_or(has_accelerator),
            ..OSU_LATENCY
        })
    }

    pub fn perftest(&self, title: Option<&str>) -> Identity {
        let by_title = |title: &str| {
            let verb = title.strip_suffix(" latency test")?.split(' ').next()?;
            PERFTESTS.iter().find(|(known, _)| *known == verb)
        };
        let by_program = |program| {
            let has_data = self.arguments.contains("--write_with_imm");
            let mut known = PERFTESTS.iter().filter(move |(_, one)| one.tool == program);
            known.nth(has_data.into())
        };
        let found = match title {
            Some(title) => by_title(title)
                .ok_or_else(|| format!("is from perftest's `{title}`, which is no ping-pong"))?,
            None => self.program().and_then(by_program).ok_or(
                "has no title, and only that tells ib_read_lat's whole round trips from \
                 ib_write_lat's halves; paste the banner too, or put the program's name above it",
            )?,
        };
        Ok(self.placed(found.1))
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
    format!("is from `{name}`, and of the OSU benchmarks only osu_latency can be imported")
}
