//! The errors that people find in their logs, and what each may come from.

mod calls;

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use muslin_transport::Code;
use serde::Deserialize;

use crate::files::data;
use crate::files::error::ModelError;
use crate::files::source::Source;

/// How many bytes before and after a text are searched for the words that must be beside it.
fn near() -> usize {
    600
}

/// The file whose symptoms come after all the others'.
const GENERAL: &str = "general";

/// Everything that is known.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Symptoms {
    #[serde(rename = "format")]
    _format: u32,
    providers: BTreeMap<String, Provider>,
    /// What `fi_strerror` says for each code.
    errors: BTreeMap<Code, String>,
    #[serde(rename = "call")]
    calls: Vec<calls::NamedCall>,
    /// The specific ones come first.
    #[serde(rename = "symptom")]
    pub all: Vec<Symptom>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    /// The words that show a log to be from it.
    texts: Vec<String>,
    models: Vec<String>,
}

/// One error.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symptom {
    /// A name for scripts.
    pub name: String,
    /// A log shows it if it has any of these, in either case and however it is wrapped.
    pub texts: Vec<String>,
    /// If there are any, one of these must be near that text.
    #[serde(default)]
    pub beside: Vec<String>,
    #[serde(skip, default = "near")]
    near: usize,
    /// Whether it was made from the rules, and not written down.
    #[serde(skip)]
    pub is_derived: bool,
    /// What the error says.
    pub meaning: String,
    /// The likeliest first.
    #[serde(rename = "cause")]
    pub causes: Vec<Cause>,
}

/// One cause: a rule, a bundled case, or its own words.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cause {
    /// The providers that have it, with spaces between them. By default, any.
    pub on: Option<String>,
    /// The rule of the catalogue that describes it.
    pub rule: Option<String>,
    /// The case that shows it. By default, that of its rule.
    pub case: Option<String>,
    /// The `VARIABLE=VALUE` with which that case passes.
    pub r#try: Option<String>,
    /// What happens, in place of its rule's summary.
    pub summary: Option<String>,
    /// What to do, in place of its rule's advice.
    pub advice: Option<String>,
    /// Its source, in place of its rule's.
    pub link: Option<String>,
    /// The command that shows it, in place of its case.
    pub command: Option<String>,
}

/// A symptom that a log shows.
#[derive(Debug)]
pub struct Sighting<'a> {
    /// Which.
    pub symptom: &'a Symptom,
    /// The first line that shows it, from 0.
    pub line: usize,
    /// How many lines do.
    pub count: usize,
    /// Those of its causes that fit the log's provider. If none does, all of a written symptom's.
    pub causes: Vec<&'a Cause>,
}

/// A log in lower case with single spaces, so that a wrapped message is whole again.
struct Flattened {
    text: String,
    line_starts: Vec<usize>,
}

impl Flattened {
    fn new(log: &str) -> Self {
        let (mut text, mut line_starts) = (String::with_capacity(log.len()), Vec::new());
        for line in log.lines() {
            line_starts.push(text.len());
            text.extend(line.split_whitespace().flat_map(|word| [word, " "]));
        }
        text.make_ascii_lowercase();
        Self { text, line_starts }
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset) - 1
    }

    fn around(&self, offset: usize, near: usize) -> &[u8] {
        &self.text.as_bytes()[offset.saturating_sub(near)..self.text.len().min(offset + near)]
    }
}

fn searcher<'a>(texts: impl IntoIterator<Item = &'a String>) -> AhoCorasick {
    let texts = texts.into_iter().map(|it| it.to_ascii_lowercase());
    AhoCorasick::new(texts).expect("a few short texts fit any searcher")
}

impl Symptoms {
    /// The built-in ones.
    pub fn built_in() -> Result<Self, ModelError> {
        let mut files = Vec::from_iter(data::SYMPTOMS);
        files.sort_by_key(|file| file.name == GENERAL);
        let mut known = Self::default();
        for file in files {
            let mut next: Self = Source::new(file.text, file.name).parse()?;
            known.all.append(&mut next.all);
            known.providers.append(&mut next.providers);
            known.errors.append(&mut next.errors);
            known.calls.append(&mut next.calls);
        }
        let derived = calls::symptoms(&known.calls, &known.errors, &known.providers)?;
        known.all.extend(derived);
        Ok(known)
    }

    /// The symptoms in a log, in the order in which they first appear.
    pub fn find_in(&self, log: &str) -> Vec<Sighting<'_>> {
        let log = Flattened::new(log);
        let owners = Vec::from_iter(
            (0..)
                .zip(&self.all)
                .flat_map(|(index, it)| it.texts.iter().map(move |_| index)),
        );
        let beside = Vec::from_iter(self.all.iter().map(|it| searcher(&it.beside)));
        let mut by_line = BTreeMap::<usize, usize>::new();
        for hit in
            searcher(self.all.iter().flat_map(|it| &it.texts)).find_overlapping_iter(&log.text)
        {
            let index: usize = owners[hit.pattern().as_usize()];
            let around = log.around(hit.start(), self.all[index].near);
            if self.all[index].beside.is_empty() || beside[index].is_match(around) {
                let first = by_line.entry(log.line_at(hit.start())).or_insert(index);
                *first = index.min(*first);
            }
        }
        let is_named = |it: &(&String, &Provider)| searcher(&it.1.texts).is_match(&log.text);
        let providers = Vec::from_iter(
            self.providers
                .iter()
                .filter(is_named)
                .map(|it| it.0.as_str()),
        );
        let mut found = Vec::<Sighting>::new();
        for (line, index) in by_line {
            let symptom = &self.all[index];
            match found.iter_mut().find(|it| it.symptom.name == symptom.name) {
                Some(known) => known.count += 1,
                None => found.push(Sighting {
                    symptom,
                    line,
                    count: 1,
                    causes: symptom.causes_on(&providers),
                }),
            }
        }
        found.retain(|it| !it.causes.is_empty());
        found
    }
}

impl Symptom {
    fn causes_on(&self, providers: &[&str]) -> Vec<&Cause> {
        let fits = |it: &&Cause| {
            it.on
                .as_ref()
                .is_none_or(|on| on.split(' ').any(|it| providers.contains(&it)))
        };
        match Vec::from_iter(self.causes.iter().filter(fits)) {
            some if some.is_empty() && !self.is_derived || providers.is_empty() => {
                self.causes.iter().collect()
            }
            some => some,
        }
    }
}
