//! Damaged files: each is read or refused, and whatever is read can be used and written back.

use muslin_models::{Model, hints, import};
use muslin_transport::{Caps, Hints, TagField, TagLayout};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{HINTS, MODEL, MODEL_2, SHM_INFO, TCP_INFO, seeded};

const SCRAPS: &[&str] = &[
    "",
    "0",
    "-1",
    "1.5",
    "\"\"",
    "[]",
    "{}",
    "true",
    "\"0xffffffffffffffff\"",
    "18446744073709551615",
    "9223372036854775807",
    "\n",
    "\r",
    "é",
    "\0",
    "\x1b",
    "\u{feff}",
    "[",
    "]",
    "\"",
    "#",
    ":",
    "\"${depth - 9}\"",
    "[[rule]]\n",
    "[[offer]]\n",
    "fi_info:\n",
];

/// `text` with a few words replaced, lines dropped or lines moved.
fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), any::<Index>(), select(SCRAPS), 0..4);
    prop::collection::vec(edit, 1..4).prop_map(move |edits| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        for (line, other, scrap, kind) in edits {
            let (at, to) = (line.index(lines.len()), other.index(lines.len()));
            let mut words: Vec<_> = lines[at].split(' ').collect();
            let word = if kind == 0 {
                words.len() - 1
            } else {
                other.index(words.len())
            };
            words[word] = scrap;
            match kind {
                0 | 1 => lines[at] = words.join(" "),
                2 => lines[at].clear(),
                _ => lines.swap(at, to),
            }
        }
        lines.join("\n")
    })
}

fn exercise(model: &Model) {
    assert_eq!(
        Model::from_toml(&model.to_toml(), "copy.toml").as_ref(),
        Ok(model)
    );
    let hints = Hints::new(Caps::TAGGED | Caps::ATOMIC);
    assert_eq!(
        model.negotiate(&hints).granted(),
        model.get_info(&hints).ok().as_ref()
    );
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn models(text in damaged(MODEL).boxed().prop_union(damaged(MODEL_2).boxed())) {
        match Model::from_toml(&text, "damaged.toml") {
            Ok(model) => exercise(&model),
            Err(error) => prop_assert!(error.position().is_some(), "{error}"),
        }
    }

    #[test]
    fn hint_files(text in damaged(HINTS)) {
        match hints::from_toml(&text, "damaged.toml") {
            Ok(hints) => {
                let negotiation = Model::named("udp").unwrap().negotiate(&hints);
                let mut candidates = negotiation.candidates.iter();
                prop_assert!(candidates.all(|one| one.granted.is_some() == one.mismatches.is_empty()));
            }
            Err(error) => prop_assert!(error.position().is_some(), "{error}"),
        }
    }

    #[test]
    fn tag_layouts(text in "([0-9]{1,2}/){3}[0-9]{1,3}|(0x[0f]{1,17}/){3}0x[0f8]{1,16}|.{0,12}", format: u64) {
        if let Ok(layout) = text.parse::<TagLayout>()
            && layout.problems().is_empty()
            && let Ok(fitted) = layout.fitted_to(format >> (format % 24))
        {
            let [comm, source, proto, tag] = [0, 1, 2, 3].map(|field| fitted.limit(TagField::ALL[field]));
            let fullest = fitted.pack(comm, source, proto, tag).unwrap();
            prop_assert!(fullest.leading_zeros() >= (format >> (format % 24)).leading_zeros());
        }
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn fi_info_text(text in damaged(SHM_INFO).boxed().prop_union(damaged(TCP_INFO).boxed())) {
        match import::from_text(&text, "damaged.txt", import::Choice::default()) {
            Ok(imported) => exercise(&imported.model),
            Err(error) => prop_assert!(error.to_string().starts_with("damaged.txt"), "{error}"),
        }
    }
}
