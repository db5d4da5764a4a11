//! The smallest change to refused hints, found by calling `fi_getinfo` on a model or a real library.

use muslin_transport::{Hints, Mode, MrMode, Version};
use serde::Serialize;

use crate::schema::bits::{LEGACY, MODE_BITS_API, tag_bits};
use crate::schema::field::Field;

/// A change to one field of the hints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The field.
    pub field: Field,
    /// A value that passes.
    pub value: String,
    /// The change in words, such as `drop FI_ATOMIC from caps`.
    pub text: String,
}

/// Hints that ask for nothing, and accept every `mode` and `mr_mode` bit.
pub fn lenient() -> Hints {
    let mut hints = Hints::default();
    hints.mode = Mode::all();
    hints.mr_mode = MrMode::all() - LEGACY;
    hints
}

/// Accepted hints that keep as much of `asked` as they can, or `None` if nothing is accepted.
///
/// It starts from hints that ask for nothing and puts back what was asked, piece by piece, keeping
/// each piece that the provider takes. Where two pieces exclude each other, the earlier one stays.
pub fn nearest(asked: &Hints, accepts: &dyn Fn(&Hints) -> bool) -> Option<Hints> {
    let mut typed = lenient();
    typed.endpoint = asked.endpoint;
    // Empty `caps` asks for every capability, so hints with just one may pass where empty ones fail.
    let single = asked
        .caps
        .iter()
        .map(|cap| Field::Caps.set(&typed, cap.bits()));
    let kept = std::iter::once(typed.clone())
        .chain(single)
        .chain([lenient()])
        .find(accepts)?;
    let mut search = Search {
        asked,
        accepts,
        kept,
    };
    // These come last because their meaning depends on the capabilities and on each other.
    let last = [Field::MrMode, Field::Mode, Field::Api];
    let first = Field::ALL.iter().filter(|field| !last.contains(field));
    for &field in first.chain(&last) {
        search.restore(field);
    }
    // A field that failed earlier may pass now that the later fields are restored.
    for &field in Field::ALL {
        search.restore_whole(field);
    }
    Some(search.kept)
}

struct Search<'a> {
    asked: &'a Hints,
    accepts: &'a dyn Fn(&Hints) -> bool,
    kept: Hints,
}

impl Search<'_> {
    fn attempt(&mut self, hints: Hints) -> bool {
        let passes = hints == self.kept || (self.accepts)(&hints);
        if passes {
            self.kept = hints;
        }
        passes
    }

    fn restore_whole(&mut self, field: Field) -> bool {
        let mut hints = self.kept.clone();
        field.copy(self.asked, &mut hints);
        self.attempt(hints)
    }

    fn restore(&mut self, field: Field) {
        if self.restore_whole(field) {
            return;
        }
        if let Some(asked) = field.bits(self.asked) {
            for bit in (0..u64::BITS).map(|shift| 1 << shift) {
                let kept = field.bits(&self.kept).unwrap_or_default();
                self.attempt(field.set(&self.kept, kept & !bit | asked & bit));
            }
        } else if let Some(asked) = field.size(self.asked) {
            self.bisect(asked, |kept, size| field.set(kept, size));
        } else if field == Field::TagFormat {
            let (format, bits) = (
                self.asked.tag_format,
                u64::from(tag_bits(self.asked.tag_format)),
            );
            self.bisect(bits, |kept, fewer| {
                field.set(kept, format >> (bits - fewer))
            });
        } else if field == Field::Api && self.asked.api < Some(MODE_BITS_API) {
            let mut hints = self.kept.clone();
            hints.api = Some(MODE_BITS_API);
            self.attempt(hints);
        }
    }

    /// Keeps the largest value below `refused` that passes, given that 0 does.
    fn bisect(&mut self, mut refused: u64, with: impl Fn(&Hints, u64) -> Hints) {
        let mut passing = 0;
        while refused - passing > 1 {
            let middle = passing.midpoint(refused);
            if self.attempt(with(&self.kept, middle)) {
                passing = middle;
            } else {
                refused = middle;
            }
        }
    }
}

/// The changes that turn `asked` into `passing`. `newest` is the API of hints that name none.
pub fn changes(asked: &Hints, passing: &Hints, newest: Version) -> Vec<Change> {
    let differing = Field::ALL
        .iter()
        .filter(|field| field.value(asked) != field.value(passing));
    let change = |&field: &Field| {
        let mut value = field.value(passing);
        let text = match (field, field.bits(asked).zip(field.bits(passing))) {
            (_, Some((old, new))) => match (old & !new, new & !old) {
                (dropped, 0) => format!("drop {} from {field}", field.flag_names(dropped)),
                (0, added) => format!("add {} to {field}", field.flag_names(added)),
                _ => format!("set {field} to {value}"),
            },
            (Field::Api, _) => {
                value = passing.api.unwrap_or(newest).to_string();
                format!("request API {value}")
            }
            _ if value == "unspecified" => format!("leave {field} unspecified"),
            _ => format!("lower {field} to {value}"),
        };
        Change { field, value, text }
    };
    differing.map(change).collect()
}
