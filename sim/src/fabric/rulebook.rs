//! A model, made ready for the endpoints that programs open on it. Runs on one thread share it.

use std::cell::RefCell;
use std::rc::Rc;

use muslin_models::Model;
use muslin_models::rules::{Point, Rule, RuleId, RuleSet, Settings, Traffic};
use muslin_transport::{Error, Finding, Hints, Info, Progress, Result};

/// How many different hints and infos are remembered.
const REMEMBERED: usize = 16;

/// A model, with what has been worked out from it so far.
pub struct Rulebook {
    model: Model,
    answers: RefCell<Vec<(Hints, Info)>>,
    profiles: RefCell<Vec<Rc<Profile>>>,
}

/// What all endpoints that were opened from one info have in common.
pub(super) struct Profile {
    pub info: Info,
    pub rules: RuleSet,
    pub settings: Settings,
    pub tx_limit: u64,
    pub rx_limit: u64,
    unaided: u8,
}

impl Profile {
    /// Whether this traffic advances while the program makes no call.
    #[inline]
    pub fn is_unaided(&self, traffic: Traffic) -> bool {
        self.unaided & 1 << traffic as u8 != 0
    }
}

impl Rulebook {
    /// A rulebook for a model.
    pub fn new(model: Model) -> Rc<Self> {
        Rc::new(Self {
            model,
            answers: RefCell::default(),
            profiles: RefCell::default(),
        })
    }

    /// The model.
    #[inline]
    pub fn model(&self) -> &Model {
        &self.model
    }

    #[inline]
    pub(super) fn rule(&self, id: RuleId) -> &Rule {
        let rule = self.model.rules().get(usize::from(id.0));
        rule.unwrap_or_else(|| crate::faults::rule(id))
    }

    pub(super) fn get_info(&self, hints: &Hints) -> Result<Info> {
        let mut answers = self.answers.borrow_mut();
        if let Some((_, info)) = answers.iter().find(|(asked, _)| asked == hints) {
            return Ok(info.clone());
        }
        let info = self.model.get_info(hints);
        let info = info.map_err(|why| Error::refused("fi_getinfo", why.code, why.to_string()))?;
        answers.truncate(REMEMBERED);
        answers.insert(0, (hints.clone(), info.clone()));
        Ok(info)
    }

    /// A finding for each rule without which `fi_getinfo` would decide otherwise on these hints.
    pub(super) fn findings_on(&self, hints: &Hints) -> Vec<Finding> {
        let accepts = |model: &Model| model.answers(hints).next().is_some();
        let acts_on_hints = |rule: &&Rule| {
            !rule.lax.is_empty() || rule.clauses().any(|it| it.point() == Ok(Point::Getinfo))
        };
        let finding = |rule: &Rule| {
            let message = match (
                accepts(&self.model),
                accepts(&self.model.without(&rule.name).ok()?),
            ) {
                (true, false) => "fi_getinfo accepted hints that the provider does not meet.",
                (false, true) => "fi_getinfo refused hints that the provider could meet.",
                _ => return None,
            };
            Some(rule.finding("quirk", message.into()))
        };
        let suspects = self.model.rules().iter().filter(acts_on_hints);
        suspects.filter_map(finding).collect()
    }

    pub(super) fn profile(&self, info: &Info) -> Rc<Profile> {
        if info.request.is_some() {
            let mut general = info.clone();
            general.request = None;
            return self.profile(&general);
        }
        let mut profiles = self.profiles.borrow_mut();
        if let Some(profile) = profiles.iter().find(|profile| profile.info == *info) {
            return profile.clone();
        }
        let rules = self.model.compiled().narrowed_to(info);
        let settings = rules.settings();
        let automatic = settings
            .automatic
            .iter()
            .filter(|_| info.progress == Progress::Auto);
        let profile = Rc::new(Profile {
            unaided: settings
                .unaided
                .iter()
                .chain(automatic)
                .fold(0, |bits, kind| bits | 1 << *kind as u8),
            tx_limit: settings.tx_limit.resolve(info.tx_size),
            rx_limit: settings.rx_limit.resolve(info.rx_size),
            info: info.clone(),
            rules,
            settings,
        });
        profiles.truncate(REMEMBERED);
        profiles.insert(0, profile.clone());
        profile
    }
}
