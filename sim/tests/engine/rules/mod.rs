//! The vocabulary of rules, tried as a user would: one inline rule over `ideal`.

mod calls;
mod effects;
mod history;
mod pools;
mod reference;
mod scenes;
mod stage;

use muslin_models::Model;

use stage::Scene;

/// A rule's text, a scene, and words that its transcript has with the rule and lacks without.
type Trial = (&'static str, Scene, &'static str);

fn model_with(rule: &str) -> Result<Model, muslin_models::ModelError> {
    let text =
        format!("format = 2\nname = 'mine'\nextends = 'ideal'\n[[rule]]\nname = 'tried'\n{rule}");
    Model::from_toml(&text, "mine.toml")
}

fn try_all(trials: &[Trial]) {
    let ideal = Model::named("ideal").unwrap();
    let mut faults = String::new();
    for (rule, scene, words) in trials {
        let with = match model_with(rule) {
            Ok(model) => scene.play(model),
            Err(error) => error.to_string(),
        };
        let without = scene.play(ideal.clone());
        if !with.contains(words) || without.contains(words) {
            faults +=
                &format!("{rule}\n-- wanted: {words}\n-- with\n{with}\n-- without\n{without}\n\n");
        }
    }
    assert!(faults.is_empty(), "{faults}");
}
