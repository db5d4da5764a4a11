//! `fi_getinfo` on a model.

use muslin_transport::{Code, EndpointType, Hints, Info};

use super::explain::{self, Candidate, Mismatch, Negotiation, Refusal};
use super::matching::Request;
use super::search;
use crate::model::Model;
use crate::rules::{Call, Facts, Point, Rule, Situation};
use crate::schema::bits::{MESSAGING, ONE_SIDED};
use crate::schema::field::Field;
use crate::schema::{Offer, Utility};

#[doc(hidden)]
impl Model {
    /// `fi_getinfo`: the first offer that accepts the hints.
    pub fn get_info(&self, hints: &Hints) -> Result<Info, Refusal> {
        let first = self.answers(hints).next();
        first.ok_or_else(|| Refusal::new(self.negotiate(hints)))
    }

    /// The answer of every offer that accepts the hints, in order.
    pub fn answers(&self, hints: &Hints) -> impl Iterator<Item = Info> {
        (0..self.offers().len()).filter_map(|entry| self.answer(entry, hints).ok())
    }

    /// Whether a rule says that the provider does not check this field.
    pub fn is_lax(&self, field: Field) -> bool {
        self.lax_rule(field).is_some()
    }

    /// What each offer says to the hints, and why.
    pub fn negotiate(&self, hints: &Hints) -> Negotiation {
        let entries = 0..self.offers().len();
        let mut candidates: Vec<_> = entries.map(|entry| self.candidate(entry, hints)).collect();
        for &layer in self.layers() {
            let mut made = self.offers().iter().filter_map(|offer| offer.layered);
            if !made.any(|(by, _)| by == layer) {
                candidates.push(self.layer_without_core(layer, hints));
            }
        }
        Negotiation { candidates }
    }
}

impl Model {
    fn candidate(&self, entry: usize, hints: &Hints) -> Candidate {
        let offer = &self.offers()[entry];
        let mut candidate = Candidate {
            provider: self.provider_under(offer.layered.map(|(layer, _)| layer)),
            endpoint: Some(offer.endpoint),
            granted: None,
            mismatches: Vec::new(),
            changes: Vec::new(),
            warnings: Vec::new(),
        };
        match self.answer(entry, hints) {
            Ok(info) => {
                candidate.warnings = explain::warnings(hints, &info, |field| self.lax_rule(field));
                candidate.granted = Some(info);
            }
            Err(mismatches) => candidate.mismatches = mismatches,
        }
        // A change of the type of endpoint is never suggested: it would need another program.
        if candidate.granted.is_none() && hints.endpoint.is_none_or(|asked| asked == offer.endpoint)
        {
            let nearest = search::nearest(hints, &|hints| self.answer(entry, hints).is_ok());
            let is_useless = |passing: &Hints| {
                let kinds = MESSAGING | ONE_SIDED;
                offer.layered.is_some()
                    && hints.caps.intersects(kinds)
                    && !passing.caps.intersects(kinds)
            };
            let nearest = nearest.filter(|passing| !is_useless(passing));
            let changes = nearest.map(|passing| search::changes(hints, &passing, self.version()));
            candidate.changes = changes.unwrap_or_default();
        }
        candidate
    }

    /// The refusal of a utility provider for which the model has no suitable core endpoint.
    fn layer_without_core(&self, layer: Utility, hints: &Hints) -> Candidate {
        let own = self.definition().offers.iter();
        let types: Vec<_> = own.map(|it| it.offer.endpoint.to_string()).collect();
        let core_hints = layer.core_hints(hints, self.version());
        let mut mismatch = Mismatch::new(Field::Endpoint, &core_hints, types.join(" and "));
        mismatch.asked_by = Some(layer.name());
        Candidate {
            provider: self.provider_under(Some(layer)),
            endpoint: Some(EndpointType::Rdm),
            granted: None,
            mismatches: vec![mismatch],
            changes: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn provider_under(&self, layer: Option<Utility>) -> String {
        match layer {
            Some(layer) => format!("{};{}", self.provider(), layer.name()),
            None => self.provider().to_owned(),
        }
    }

    fn is_over_rxm(&self) -> bool {
        self.provider().ends_with(Utility::Rxm.name())
    }

    fn answer(&self, entry: usize, asked: &Hints) -> Result<Info, Vec<Mismatch>> {
        let offer = self.offers()[entry].for_hints(asked);
        let (hints, mut mismatches) = self.checked(&offer, asked);
        if let Some((layer, core)) = offer.layered
            && hints.endpoint.is_none_or(|asked| asked == offer.endpoint)
        {
            mismatches.extend(self.core_mismatches(layer, core, &hints, &mismatches));
        }
        if !mismatches.is_empty() {
            return Err(mismatches);
        }
        let request = Request {
            hints: &hints,
            offer: &offer,
            library: self.version(),
            is_over_rxm: self.is_over_rxm(),
        };
        let mut info = request.grant(&self.provider_under(offer.layered.map(|(layer, _)| layer)));
        info.domain = self.name().to_owned();
        info.entry = entry as u32;
        self.rule_refusal(&info)
            .map_or(Ok(info), |mismatch| Err(vec![mismatch]))
    }

    /// Compares hints with an offer. A mismatch that a `lax` rule excuses is dropped, and its field
    /// is relaxed in the hints that are returned.
    fn checked(&self, offer: &Offer, asked: &Hints) -> (Hints, Vec<Mismatch>) {
        let library = self.version();
        let mut mismatches = Request {
            hints: asked,
            offer,
            library,
            is_over_rxm: self.is_over_rxm(),
        }
        .mismatches();
        let is_other_type = mismatches
            .iter()
            .any(|one| one.field == Some(Field::Endpoint));
        if asked.api > Some(library) && !is_other_type {
            let mut too_new = Mismatch::new(Field::Api, asked, format!("up to {library}"));
            too_new.code = Code::ENOSYS;
            mismatches.insert(0, too_new);
        }
        let mut ignored = search::lenient();
        ignored.caps = asked.caps & offer.caps;
        ignored.tx_flags = asked.tx_flags & offer.tx_flags;
        ignored.rx_flags = asked.rx_flags & offer.rx_flags;
        let mut hints = asked.clone();
        mismatches.retain(|mismatch| {
            let unchecked = mismatch
                .field
                .filter(|field| self.lax_rule(*field).is_some());
            unchecked
                .inspect(|field| field.copy(&ignored, &mut hints))
                .is_none()
        });
        (hints, mismatches)
    }

    /// The core provider's mismatches with the hints that a layer passes to it. Fields that are
    /// already in `known` are left out, except the capabilities.
    fn core_mismatches(
        &self,
        layer: Utility,
        core: usize,
        hints: &Hints,
        known: &[Mismatch],
    ) -> Vec<Mismatch> {
        let core_hints = layer.core_hints(hints, self.version());
        let mut found = self.answer(core, &core_hints).err().unwrap_or_default();
        found.retain(|new| {
            new.field == Some(Field::Caps) || known.iter().all(|old| old.field != new.field)
        });
        for mismatch in &mut found {
            mismatch.asked_by = Some(layer.name());
            if let (Utility::Rxm, Some(Field::Caps), Some(why)) =
                (layer, mismatch.field, &mut mismatch.why)
                && why.contains("FI_RMA")
            {
                why.push_str(
                    ", which rxm needs for large messages even if the program uses no RMA",
                );
            }
        }
        found
    }

    fn lax_rule(&self, field: Field) -> Option<&Rule> {
        let is_lax = |rule: &&Rule| rule.lax.iter().any(|word| word.parse() == Ok(field));
        self.rules().iter().find(is_lax)
    }

    /// The refusal of the first rule at `getinfo` whose conditions the answer meets.
    fn rule_refusal(&self, info: &Info) -> Option<Mismatch> {
        if self.compiled().at(Point::Getinfo, Call::Getinfo).is_empty() {
            return None;
        }
        let situation = Situation {
            facts: Facts::of(info),
            ..Situation::default()
        };
        let narrowed = self.compiled().narrowed_to(info);
        let clauses = narrowed.at(Point::Getinfo, Call::Getinfo).iter();
        let (id, code) = clauses
            .filter(|clause| clause.matches(&situation))
            .find_map(|clause| Some((clause.rule, clause.then.refuse?)))?;
        let rule = &self.rules()[usize::from(id.0)];
        let advice = rule.advice.as_deref().unwrap_or_default();
        Some(Mismatch {
            field: None,
            asked: String::new(),
            offered: String::new(),
            why: Some(format!("{} {advice}", rule.summary).trim().to_owned()),
            asked_by: None,
            rule: Some(rule.name.clone()),
            code,
        })
    }
}
