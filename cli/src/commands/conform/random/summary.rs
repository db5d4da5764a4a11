//! The result of comparing generated programs, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use muslin_cases::random::{Difference, Place, Script, Verdict};
use muslin_text::{counted, paragraph, shell_word};
use serde_json::{Value, json};

use super::Trial;
use crate::commands::conform::args::Args;
use crate::commands::conform::side::Side;

/// The most seeds that a line of the text names, and the most lines that it gives to a side.
const MOST_SEEDS: usize = 20;
const MOST_LINES: usize = 8;

pub struct Differing {
    pub seed: u64,
    pub script: Script,
    pub difference: Difference,
    pub is_shrunk: bool,
}

pub struct Summary {
    sides: [String; 2],
    /// The command line, without `--random`.
    command: String,
    seeds: Range<u64>,
    listed: usize,
    compared: usize,
    matched: usize,
    /// The matching programs that needed patient runs, and those that both sides die in.
    rerun: Vec<u64>,
    died: Vec<u64>,
    varying: Vec<(u64, Place)>,
    pub differing: Vec<Differing>,
    /// How often each call was made on the second side.
    calls: BTreeMap<String, usize>,
}

impl Summary {
    pub fn new(args: &Args, sides: [&Side; 2], seeds: Range<u64>) -> Self {
        let [left, right] = sides.map(|side| shell_word(&side.text));
        let mut command = format!("muslin conform {left} {right}");
        let device = &args.conditions.device;
        for (flag, value) in [
            ("--fabric", &device.fabric),
            ("--domain", &device.domain),
            ("--bind", &device.bind),
        ] {
            if let Some(value) = value {
                command += &format!(" {flag} {}", shell_word(value));
            }
        }
        Self {
            sides: sides.map(|side| side.name.clone()),
            command,
            seeds,
            listed: args.shrink,
            compared: 0,
            matched: 0,
            rerun: Vec::new(),
            died: Vec::new(),
            varying: Vec::new(),
            differing: Vec::new(),
            calls: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, trial: &Trial) {
        let seed = trial.seed;
        self.compared += 1;
        for call in trial.script.calls_made(&trial.answers[1]) {
            *self.calls.entry(call).or_default() += 1;
        }
        match trial.verdict() {
            Verdict::Same => {
                self.matched += 1;
                self.rerun.extend(trial.was_rerun.then_some(seed));
                self.died.extend(trial.answers[1].death().map(|_| seed));
            }
            Verdict::Varies(place) => self.varying.push((seed, place)),
            Verdict::Differs(difference) => self.differing.push(Differing {
                seed,
                script: trial.script.up_to(&difference),
                difference,
                is_shrunk: false,
            }),
        }
    }

    fn rerun_command(&self, seed: u64) -> String {
        format!("{} --random {seed}..={seed}", self.command)
    }

    pub fn to_json(&self) -> Value {
        let differing = self.differing.iter().map(|it| {
            json!({
                "seed": it.seed,
                "at": it.difference.place().to_string(),
                "left": it.difference.sides[0],
                "right": it.difference.sides[1],
                "program": Vec::from_iter(it.script.to_string().lines()),
                "shrunk": it.is_shrunk,
                "command": self.rerun_command(it.seed),
            })
        });
        let varying = self.varying.iter();
        let varying = varying.map(|(seed, place)| json!({ "seed": seed, "at": place.to_string() }));
        json!({
            "targets": self.sides,
            "seeds": [self.seeds.start, self.seeds.end],
            "compared": self.compared,
            "matched": self.matched,
            "differing": Vec::from_iter(differing),
            "timing_dependent": Vec::from_iter(varying),
            "matched_on_rerun": self.rerun,
            "died": self.died,
            "calls": self.calls,
        })
    }

    fn write_differing(&self, f: &mut fmt::Formatter, it: &Differing) -> fmt::Result {
        let form = if it.is_shrunk {
            "Shrunk"
        } else {
            "Up to there"
        };
        writeln!(
            f,
            "seed {} differs at {}. {form}:",
            it.seed,
            it.difference.place()
        )?;
        for line in it.script.to_string().lines() {
            writeln!(f, "    {line}")?;
        }
        for (side, lines) in self.sides.iter().zip(&it.difference.sides) {
            writeln!(f, "  only on {side}:")?;
            for line in lines.iter().take(MOST_LINES) {
                writeln!(f, "    {line}")?;
            }
            match lines.len() {
                0 => writeln!(f, "    nothing")?,
                1..=MOST_LINES => {}
                count => writeln!(f, "    and {} more", count - MOST_LINES)?,
            }
        }
        writeln!(f, "  again: {}\n", self.rerun_command(it.seed))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (self.differing.iter().take(self.listed)).try_for_each(|it| self.write_differing(f, it))?;
        let [left, right] = &self.sides;
        writeln!(f, "{left} against {right}, seeds {:?}", self.seeds)?;
        let calls = counted(self.calls.values().sum(), "call", "calls");
        let (matched, compared) = (self.matched, self.compared);
        writeln!(
            f,
            "  {matched} of {compared} programs match; they made {calls}"
        )?;
        let lists = [
            (
                "differ",
                Vec::from_iter(self.differing.iter().map(|it| it.seed)),
            ),
            (
                "depend on timing, and do not count as matching",
                Vec::from_iter(self.varying.iter().map(|(seed, _)| *seed)),
            ),
            ("match only when given more time", self.rerun.clone()),
            ("match, and crash or hang on both sides", self.died.clone()),
        ];
        for (what, seeds) in lists.iter().filter(|(_, seeds)| !seeds.is_empty()) {
            let named = Vec::from_iter(seeds.iter().take(MOST_SEEDS).map(u64::to_string));
            let more = if seeds.len() > MOST_SEEDS {
                ", ..."
            } else {
                ""
            };
            let text = format!("{what}: {} (seed {}{more})", seeds.len(), named.join(", "));
            writeln!(f, "{}", paragraph("  ", &text))?;
        }
        Ok(())
    }
}
