//! How a run ended, and why.

use std::fmt;

use indexmap::IndexMap;
use muslin_text::{paragraph, printable};
use serde::{Deserialize, Serialize};

use crate::cost::Cost;
use crate::pool_level::PoolLevel;

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

words! {
    /// How a run ended.
    Outcome {
        /// Every rank returned `Ok`.
        Ok = "ok",
        /// The run could not advance. On a real provider, it timed out.
        Hang = "hang",
        /// A rank found a wrong result, or panicked.
        Wrong = "wrong",
        /// A rank returned another error, or the provider crashed.
        Error = "error",
        /// A time limit or a signal ended the run while it might still have finished.
        Stopped = "stopped",
    }
}

words! {
    /// Whose fault a finding is.
    Blame {
        /// The program breaks the man pages.
        Program = "program",
        /// The provider breaks the man pages.
        Provider = "provider",
        /// The man pages do not say, or the cause is not known.
        Unspecified = "unspecified",
    }
}

words! {
    /// Whether the man pages allow a provider's behaviour.
    Standing {
        /// They allow it.
        Legal = "legal",
        /// The provider's own page, or its maintainers, describe it.
        Documented = "documented",
        /// They forbid it.
        Bug = "bug",
    }
}

words! {
    /// How a modelled behaviour is known.
    Evidence {
        /// It was seen on the real provider.
        Measured = "measured",
        /// It was seen on the real provider's code, running on Muslin's simulated adapter.
        Emulated = "emulated",
        /// It was read in the provider's source or manual, and never run.
        Source = "source",
        /// Someone reported it in public.
        Reported = "reported",
    }
}

/// One problem or notable behaviour that a run found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// A stable name for the sort of finding, such as `hang` or `unread-errors`.
    pub kind: String,
    /// Whose fault it is.
    pub blame: Blame,
    /// The rule or mechanism behind it.
    pub rule: Option<String>,
    /// What happened.
    pub message: String,
    /// The rank that it happened to.
    pub rank: Option<usize>,
    /// The place in the program.
    pub site: Option<String>,
    /// The lines that the real provider logs about it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logged: Vec<String>,
    /// What the rule does, or what the man page says.
    pub cause: Option<String>,
    /// How to get round it.
    pub advice: Option<String>,
    /// Whether the man pages allow the rule's behaviour.
    pub standing: Option<Standing>,
    /// How the rule is known.
    pub evidence: Option<Evidence>,
    /// The public source.
    pub link: Option<String>,
}

impl Finding {
    /// A finding with no rule, rank or place.
    #[doc(hidden)]
    pub fn new(kind: &str, blame: Blame, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            blame,
            rule: None,
            message: message.into(),
            rank: None,
            site: None,
            logged: Vec::new(),
            cause: None,
            advice: None,
            standing: None,
            evidence: None,
            link: None,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} (blame: {})", printable(&self.kind), self.blame)?;
        f.write_str(&paragraph("  ", &self.message))?;
        // Not wrapped, so that a search for the line finds it.
        for line in &self.logged {
            write!(f, "\n  logs:   {}", printable(line))?;
        }
        let rule = self
            .rule
            .as_ref()
            .map(|name| match (self.standing, self.evidence) {
                (Some(standing), Some(evidence)) => {
                    format!("{name} ({standing}; evidence: {evidence})")
                }
                _ => name.clone(),
            });
        let rows = [
            ("  at:     ", &self.site),
            ("  rule:   ", &rule),
            ("  cause:  ", &self.cause),
            ("  advice: ", &self.advice),
            ("  see:    ", &self.link),
        ];
        for (lead, text) in rows {
            if let Some(text) = text {
                write!(f, "\n{}", paragraph(lead, text))?;
            }
        }
        Ok(())
    }
}

/// The result of one run. `Display` gives the text that the `muslin` command prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use = "a run may have hung or gone wrong; see `is_ok`"]
pub struct Report {
    /// What it ran on, such as `sim:gni-1.11` or `ofi:tcp;ofi_rxm`.
    pub target: String,
    /// How the model is known. A real provider has none.
    pub evidence: Option<Evidence>,
    /// The seed.
    pub seed: u64,
    /// How it ended.
    pub outcome: Outcome,
    /// Its findings.
    pub findings: Vec<Finding>,
    /// A hash of every result and entry that the ranks got, with its time. A real provider has
    /// none.
    pub digest: Option<String>,
    /// Virtual time, operations and bytes. Only a Rust or Python program on a model has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// The pools that came within a fifth of their limit, fullest first. With the rule `headroom`,
    /// every pool that was used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolLevel>,
    observed: IndexMap<String, String>,
}

impl Report {
    /// A report with nothing in it, for a transport to fill in.
    #[doc(hidden)]
    pub fn new(target: impl Into<String>, seed: u64, outcome: Outcome) -> Self {
        Self {
            target: target.into(),
            evidence: None,
            seed,
            outcome,
            findings: Vec::new(),
            digest: None,
            cost: None,
            pools: Vec::new(),
            observed: IndexMap::new(),
        }
    }

    /// Whether the outcome is [`Outcome::Ok`].
    pub fn is_ok(&self) -> bool {
        self.outcome == Outcome::Ok
    }

    /// Adds a named value, or replaces it.
    #[doc(hidden)]
    pub fn observe(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.observed.insert(name.into(), value.into());
    }

    /// The value that a rank gave to [`Job::observe`](crate::Job::observe) under this name.
    pub fn observed(&self, name: &str) -> Option<&str> {
        self.observed.get(name).map(String::as_str)
    }

    /// All observed values: by rank, and then in the order in which they were first given.
    pub fn observations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.observed
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.outcome, printable(&self.target))?;
        let is_adapter = self.target.starts_with("nic:");
        let basis = match self.evidence {
            None => "a real provider",
            Some(Evidence::Measured) if is_adapter => {
                "a simulated adapter, checked against Soft-RoCE"
            }
            Some(Evidence::Source) if is_adapter => {
                "a simulated adapter, read from source and never measured"
            }
            Some(_) if is_adapter => "a simulated adapter, never measured",
            Some(Evidence::Emulated) => {
                "a model checked against the real provider, on a simulated adapter"
            }
            Some(Evidence::Measured) => "a model checked against the real provider",
            Some(Evidence::Source) => "a model read from source or manual, never measured",
            Some(Evidence::Reported) => "a model of what someone reported, never measured",
        };
        write!(f, " ({basis})")?;
        if let Some(digest) = &self.digest {
            write!(f, "\nseed {}, digest {}", self.seed, printable(digest))?;
        }
        if let Some(cost) = &self.cost {
            write!(f, "\n{cost}")?;
        }
        if !self.observed.is_empty() {
            f.write_str("\n\nobserved")?;
        }
        for (name, value) in self.observations() {
            write!(f, "\n  {} = {}", printable(name), printable(value))?;
        }
        for (index, finding) in self.findings.iter().enumerate() {
            let mut shown = finding.clone();
            let has_same_rule =
                |other: &Finding| other.rule.is_some() && other.rule == finding.rule;
            if self.findings[..index].iter().any(has_same_rule) {
                (shown.cause, shown.advice, shown.link) = (None, None, None);
            }
            write!(f, "\n\n{shown}")?;
        }
        if !self.pools.is_empty() {
            f.write_str("\n\nheadroom")?;
        }
        self.pools.iter().try_for_each(|it| write!(f, "\n{it}"))
    }
}
