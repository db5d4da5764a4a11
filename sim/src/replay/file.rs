//! The replay file. It may come from anyone, so it opens no other file and names no program to run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use muslin_models::device::Device;
use muslin_models::source::{self, Source};
use muslin_models::units::Picos;
use muslin_models::variables::is_storable;
use muslin_models::{Model, ModelError};
use muslin_text::counted;
use muslin_transport::{Code, Outcome};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Checkpoints, Program, Replay, Setting};
use crate::fabric::Limits;
use crate::faults::{Cause, Kind, Stage, SwitchPoint, Trigger};
use crate::sim::MOST_RANKS;

/// Format 2 added the delays of threads, variables, and jobs on real providers and on simulated adapters.
const FORMAT: u32 = 2;
/// The largest integer of TOML.
const LARGEST_INTEGER: u64 = i64::MAX as u64;
const HEADING: &str = "# A failure that Muslin found. Run it again with `muslin replay`.\n";

/// Why a file or a text is not a [`Replay`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct ReplayError(ModelError);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: u32,
    /// The release that wrote it, for people.
    #[serde(default)]
    muslin: String,
    seed: u64,
    ranks: Spanned<usize>,
    ranks_per_host: Spanned<usize>,
    /// On each host, where that is more than one.
    nics: Option<Spanned<usize>>,
    /// The limits, where they are not the defaults.
    max_operations: Option<u64>,
    hang_after_ns: Option<u64>,
    outcome: Outcome,
    digest: String,
    #[serde(default)]
    ending: String,
    #[serde(default)]
    shrunk_from: usize,
    program: Program,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    variables: BTreeMap<String, Spanned<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cause: Vec<Spanned<Row>>,
    trail: Option<Spanned<Checkpoints>>,
    /// Absent for a job on a real provider or a simulated adapter.
    model: Option<Embedded>,
    device: Option<Embedded>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Embedded {
    text: Spanned<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    #[serde(default)]
    story: String,
    kind: String,
    rank: u32,
    operation: Option<u64>,
    stage: Option<Stage>,
    barrier: Option<u64>,
    at: Option<Picos>,
    thread: Option<u32>,
    round: Option<u32>,
    point: Option<u32>,
    #[serde(rename = "for")]
    duration: Option<Picos>,
    code: Option<Code>,
    peer: Option<u32>,
}

impl Row {
    fn new((cause, story): &(Cause, String)) -> Self {
        let mut row = Self {
            story: story.clone(),
            kind: cause.kind.to_string(),
            rank: cause.rank,
            duration: cause.kind.lasts().then_some(Picos(cause.duration)),
            code: cause.code,
            peer: cause.peer,
            ..Self::default()
        };
        match cause.trigger {
            Trigger::Operation(number, stage) => {
                (row.operation, row.stage) = (Some(number), Some(stage))
            }
            Trigger::Barrier(number) => row.barrier = Some(number),
            Trigger::At(time) => row.at = Some(Picos(time)),
            Trigger::Thread(at) => {
                (row.thread, row.round, row.point) =
                    (Some(at.thread), Some(at.round), Some(at.index))
            }
        }
        row
    }

    /// `ranks` is the size of the job, if the file knows it.
    fn cause(&self, ranks: Option<usize>) -> Result<Cause, String> {
        let kind: Kind = self.kind.parse()?;
        let of_thread = [self.thread, self.round, self.point];
        let trigger = match (self.operation, self.stage, self.barrier, self.at, of_thread) {
            (Some(number @ 1..), Some(stage), None, None, [None, None, None]) => {
                Trigger::Operation(number, stage)
            }
            (None, None, Some(number @ 1..), None, [None, None, None]) => Trigger::Barrier(number),
            (None, None, None, Some(time), [None, None, None]) => Trigger::At(time.0),
            (None, None, None, None, [Some(thread), Some(round), Some(index)]) => {
                Trigger::Thread(SwitchPoint {
                    thread,
                    round,
                    index,
                })
            }
            _ => {
                let keys = "`operation` with `stage`, `barrier`, `at`, and `thread` with `round` and `point`";
                return Err(format!(
                    "a cause has one of {keys}; operations and barriers count from 1"
                ));
            }
        };
        let is_possible = match trigger {
            Trigger::At(_) => kind.strikes_ranks(),
            Trigger::Barrier(_) | Trigger::Operation(_, Stage::Wait) => {
                kind.strikes_ranks() || kind == Kind::Delay
            }
            Trigger::Operation(_, Stage::Entry | Stage::TargetEntry) => kind.strikes_entries(),
            Trigger::Operation(_, Stage::Post) => !kind.strikes_ranks() && !kind.strikes_entries(),
            Trigger::Operation(..) | Trigger::Thread(_) => kind == Kind::Delay,
        };
        if !is_possible {
            return Err(format!("{kind} cannot strike at that moment"));
        }
        if self.duration.is_some() != kind.lasts() {
            let verb = if kind.lasts() { "needs" } else { "takes no" };
            return Err(format!("{kind} {verb} `for`"));
        }
        if self.code.is_some() && !kind.has_code() {
            return Err(format!("{kind} takes no `code`"));
        }
        if self.peer.is_some() && kind != Kind::Partition {
            return Err(format!("{kind} takes no `peer`"));
        }
        let highest = self.rank.max(self.peer.unwrap_or(0));
        if let Some(ranks) = ranks.filter(|ranks| highest as usize >= *ranks) {
            let ranks = counted(ranks, "rank", "ranks");
            return Err(format!(
                "it names rank {highest}, and the job has only {ranks}"
            ));
        }
        Ok(Cause {
            kind,
            rank: self.rank,
            trigger,
            duration: self.duration.unwrap_or_default().0,
            code: self.code,
            peer: self.peer,
        })
    }
}

fn unplaced<T>(value: T) -> Spanned<T> {
    Spanned::new(0..0, value)
}

impl Replay {
    /// The replay in a file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ReplayError> {
        let text = source::read(path.as_ref()).map_err(ReplayError)?;
        Self::from_toml(&text, &path.as_ref().display().to_string())
    }

    /// The replay in a text. `origin` names it in errors.
    pub fn from_toml(text: &str, origin: &str) -> Result<Self, ReplayError> {
        parse(&Source::new(text, origin)).map_err(ReplayError)
    }

    /// The text of its file.
    pub fn to_toml(&self) -> String {
        let file = File {
            format: FORMAT,
            muslin: env!("CARGO_PKG_VERSION").to_owned(),
            seed: self.seed,
            ranks: unplaced(self.setting.ranks),
            ranks_per_host: unplaced(self.setting.ranks_per_host),
            nics: (self.setting.nics > 1).then(|| unplaced(self.setting.nics)),
            max_operations: self
                .setting
                .limits
                .operations
                .map(|it| it.min(LARGEST_INTEGER)),
            hang_after_ns: (self.setting.limits.hang_after)
                .map(|it| it.as_nanos().min(LARGEST_INTEGER.into()) as u64),
            outcome: self.outcome,
            digest: self.digest.clone(),
            ending: self.ending.clone(),
            shrunk_from: self.shrunk_from,
            program: self.setting.program.clone(),
            variables: (self.setting.variables.iter())
                .map(|(name, value)| (name.clone(), unplaced(value.clone())))
                .collect(),
            cause: self.causes.iter().map(Row::new).map(unplaced).collect(),
            trail: Some(unplaced(self.trail.clone())),
            device: self.setting.device.as_ref().map(|it| Embedded {
                text: unplaced(it.to_toml()),
            }),
            model: (!self.setting.program.is_real() && self.setting.device.is_none()).then(|| {
                Embedded {
                    text: unplaced(self.setting.model.to_toml()),
                }
            }),
        };
        let text = toml::to_string(&file).expect("a replay is tables of text and numbers");
        format!("{HEADING}{text}")
    }
}

fn parse(source: &Source) -> Result<Replay, ModelError> {
    let mut file: File = source.parse_as(|format| match format {
        None => Err(source.error(0..0, "this is not a replay file: it has no `format`")),
        Some(format) => source.check_format(Some(&format), FORMAT),
    })?;
    if let Program::Exec {
        numbers_by_arrival, ..
    } = &mut file.program
    {
        *numbers_by_arrival |= file.format == 1;
    }
    let count = |count: &Spanned<usize>| match *count.get_ref() {
        count @ 1..=MOST_RANKS => Ok(count),
        _ => Err(source.error(count.span(), format!("expected 1 to {MOST_RANKS}"))),
    };
    if let Some(trail) = file.trail.as_ref().filter(|it| !it.get_ref().is_valid()) {
        return Err(source.error(trail.span(), "the trail is damaged; it may be left out"));
    }
    let ranks = count(&file.ranks)?;
    if let Some(nics) = &file.nics {
        muslin_models::nics::check_count(*nics.get_ref())
            .map_err(|why| source.error(nics.span(), why))?;
    }
    // Under `exec` the programs may start any number of ranks.
    let size = Some(ranks).filter(|_| file.program.command().is_none());
    let (model, device) = target(source, &file)?;
    let variable = |(name, value): (String, Spanned<String>)| match is_storable(
        &name,
        value.get_ref(),
        &model,
    ) {
        true => Ok((name, value.into_inner())),
        false => Err(source.error(
            value.span(),
            "a replay sets only providers' variables, to numbers or plain words",
        )),
    };
    let variables = file
        .variables
        .into_iter()
        .map(variable)
        .collect::<Result<_, _>>()?;
    let cause = |row: Spanned<Row>| match row.get_ref().cause(size) {
        Ok(cause) => Ok((cause, row.into_inner().story)),
        Err(why) => Err(source.error(row.span(), why)),
    };
    Ok(Replay {
        setting: Setting {
            program: file.program,
            variables,
            model,
            device,
            ranks,
            ranks_per_host: count(&file.ranks_per_host)?,
            nics: file.nics.map_or(1, Spanned::into_inner),
            limits: Limits {
                operations: file.max_operations,
                hang_after: file.hang_after_ns.map(Duration::from_nanos),
            },
        },
        seed: file.seed,
        outcome: file.outcome,
        digest: file.digest,
        causes: file
            .cause
            .into_iter()
            .map(cause)
            .collect::<Result<_, _>>()?,
        ending: file.ending,
        shrunk_from: file.shrunk_from,
        trail: file.trail.map(Spanned::into_inner).unwrap_or_default(),
    })
}

/// What the job ran on.
fn target(source: &Source, file: &File) -> Result<(Model, Option<Device>), ModelError> {
    let misplaced = |it: &Embedded, key: &str| {
        Err(source.error(it.text.span(), format!("this kind of job takes no `{key}`")))
    };
    let is_on_device = matches!(file.program, Program::ExecDevice { .. });
    match (&file.model, &file.device) {
        (Some(model), _) if is_on_device || file.program.is_real() => misplaced(model, "model"),
        (_, Some(device)) if !is_on_device => misplaced(device, "device"),
        (Some(Embedded { text }), _) => {
            Ok((embedded_model(source, text.span(), text.get_ref())?, None))
        }
        (None, Some(Embedded { text })) => {
            let device =
                Device::from_toml(text.get_ref(), &format!("the device in {}", source.origin))?;
            Ok((device.stand_in_model(), Some(device)))
        }
        (None, None) if file.program.is_real() => Ok((Setting::stand_in_model(), None)),
        (None, None) => Err(source.error(
            0..0,
            if is_on_device {
                "missing field `device`"
            } else {
                "missing field `model`"
            },
        )),
    }
}

fn embedded_model(source: &Source, span: Range<usize>, text: &str) -> Result<Model, ModelError> {
    let origin = format!("the model in {}", source.origin);
    let keys: toml::Table = Source::new(text, &origin).parse()?;
    let cites = |key| {
        keys.get(key)
            .is_some_and(|it| it.as_array().is_none_or(|it| !it.is_empty()))
    };
    if cites("extends") || cites("rules") {
        let why = "a replay's model stands alone: it has no `extends` and no `rules`";
        return Err(source.error(span, why));
    }
    Model::from_toml(text, &origin)
}
