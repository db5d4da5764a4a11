//! A model, made ready for the endpoints that programs open on it. Runs on one thread share it.

use std::cell::RefCell;
use std::rc::Rc;

use muslin_models::Model;
use muslin_models::rules::{ClauseFilter, Fact, Point, Rule, RuleId, RuleSet, Settings, Traffic};
use muslin_transport::{Error, Finding, Hints, Info, Mode, MrMode, OpKind, Progress, Result};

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
    pub peer_limit: u64,
    pub inbox_limit: u64,
    pub stream_buffer: u64,
    pub send_window: u64,
    /// The bits of remote CQ data that arrive.
    pub data_mask: u64,
    /// The bytes of each context that the provider uses, under `FI_CONTEXT` or `FI_CONTEXT2`.
    pub context_size: usize,
    /// Whether each buffer needs a descriptor: `FI_MR_LOCAL`.
    pub demands_descriptors: bool,
    /// Whether what one operation leaves in its record matters to the next.
    pub reuses_records: bool,
    unaided: u8,
    /// By kind of operation: at the post, on arrival, and at the entry.
    sieves: [[ClauseFilter; 3]; OPERATIONS.len()],
}

/// In the order of [`OpKind`].
const OPERATIONS: [OpKind; 7] = [
    OpKind::Send,
    OpKind::Recv,
    OpKind::Write,
    OpKind::Read,
    OpKind::Atomic,
    OpKind::FetchAtomic,
    OpKind::CompareAtomic,
];

impl Profile {
    fn new(info: &Info, rules: RuleSet) -> Self {
        let settings = rules.settings();
        let automatic = (settings.automatic.iter()).filter(|_| info.progress == Progress::Auto);
        let unaided = settings.unaided.iter().chain(automatic);
        let points = [Point::Post, Point::Arrival, Point::Entry];
        let sieves =
            OPERATIONS.map(|kind| points.map(|at| ClauseFilter::new(rules.at(at, kind.into()))));
        let reuses_records = !settings.masks_unexpected
            || rules.asks_for_stale_size()
            || sieves[OpKind::Recv as usize][2].asks_for(&[Fact::StaleTag]);
        let tx_limit = settings.tx_limit.resolve(info.tx_size);
        let inbox_limit = settings.inbox_limit.resolve(usize::MAX);
        let send_window = settings.send_window.resolve(usize::MAX);
        Self {
            reuses_records,
            unaided: unaided.fold(0, |bits, kind| bits | 1 << *kind as u8),
            tx_limit,
            rx_limit: settings.rx_limit.resolve(info.rx_size),
            peer_limit: settings.peer_limit.resolve(usize::MAX),
            inbox_limit,
            stream_buffer: settings.stream_buffer.resolve(usize::MAX),
            send_window,
            data_mask: match info.cq_data_size {
                bytes @ 1..8 => (1 << (8 * bytes)) - 1,
                _ => u64::MAX,
            },
            context_size: match info.mode {
                mode if mode.contains(Mode::CONTEXT2) => 64,
                mode if mode.contains(Mode::CONTEXT) => 32,
                _ => 0,
            },
            demands_descriptors: info.mr_mode.contains(MrMode::LOCAL)
                || info.mode.contains(Mode::LOCAL_MR),
            sieves,
            info: info.clone(),
            rules,
            settings,
        }
    }

    #[inline]
    pub fn at_post(&self, kind: OpKind) -> &ClauseFilter {
        &self.sieves[kind as usize][0]
    }

    #[inline]
    pub fn on_arrival(&self, kind: OpKind) -> &ClauseFilter {
        &self.sieves[kind as usize][1]
    }

    #[inline]
    pub fn at_entry(&self, kind: OpKind) -> &ClauseFilter {
        &self.sieves[kind as usize][2]
    }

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

    /// Whether an id stands for an injected fault, and not for one of the model's rules.
    pub(super) fn is_fault(&self, id: RuleId) -> bool {
        usize::from(id.0) >= self.model.rules().len()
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

    /// A finding for each rule without which `fi_getinfo` would not have accepted these hints, or
    /// else would not have refused them.
    pub(super) fn findings_on(&self, hints: &Hints, were_accepted: bool) -> Vec<Finding> {
        let accepts = |model: &Model| model.answers(hints).next().is_some();
        let acts_on_hints = |rule: &&Rule| {
            !rule.lax.is_empty() || rule.clauses().any(|it| it.point() == Ok(Point::Getinfo))
        };
        let finding = |rule: &Rule| {
            let message = match (
                accepts(&self.model),
                accepts(&self.model.without(&rule.name).ok()?),
            ) {
                (true, false) if were_accepted => {
                    "fi_getinfo accepted hints that the provider does not meet."
                }
                (false, true) if !were_accepted => {
                    "fi_getinfo refused hints that the provider could meet."
                }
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
        let profile = Rc::new(Profile::new(info, rules));
        profiles.truncate(REMEMBERED);
        profiles.insert(0, profile.clone());
        profile
    }
}
