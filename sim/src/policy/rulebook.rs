//! A model, with a cache of what has been worked out from it. The runs on one thread share it.

use std::cell::RefCell;
use std::rc::Rc;

use muslin_models::Model;
use muslin_models::rules::{Rule, RuleId};
use muslin_transport::{Error, Hints, Info, Result};

use super::profile::Profile;

/// How many different hints and infos are cached.
const CACHED: usize = 16;

/// A model, ready to run.
pub struct Rulebook {
    model: Model,
    answers: RefCell<Vec<(Hints, Info)>>,
    profiles: RefCell<Vec<Rc<Profile>>>,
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

    /// One of the model's rules, or the rule that stands for a fault in reports.
    #[inline]
    pub(crate) fn rule(&self, id: RuleId) -> &Rule {
        let rule = self.model.rules().get(usize::from(id.0));
        rule.unwrap_or_else(|| crate::faults::rule(id))
    }

    pub(crate) fn is_fault(&self, id: RuleId) -> bool {
        usize::from(id.0) >= self.model.rules().len()
    }

    pub(crate) fn get_info(&self, hints: &Hints) -> Result<Info> {
        let mut answers = self.answers.borrow_mut();
        if let Some((_, info)) = answers.iter().find(|(asked, _)| asked == hints) {
            return Ok(info.clone());
        }
        let info = self.model.get_info(hints);
        let info = info.map_err(|why| Error::refused("fi_getinfo", why.code, why.to_string()))?;
        answers.truncate(CACHED);
        answers.insert(0, (hints.clone(), info.clone()));
        Ok(info)
    }

    pub(crate) fn profile(&self, info: &Info) -> Rc<Profile> {
        if info.request.is_some() || info.domain != self.model.name() {
            let mut general = info.clone();
            (general.request, general.domain) = (None, self.model.name().to_owned());
            return self.profile(&general);
        }
        let mut profiles = self.profiles.borrow_mut();
        if let Some(profile) = profiles.iter().find(|profile| profile.info == *info) {
            return profile.clone();
        }
        let profile = Rc::new(Profile::new(info, self.model.compiled().narrowed_to(info)));
        profiles.truncate(CACHED);
        profiles.insert(0, profile.clone());
        profile
    }
}
