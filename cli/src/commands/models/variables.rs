//! `muslin models variables`

use muslin_models::{Model, Parameter};
use muslin_text::{paragraph, printable};
use serde_json::json;

use crate::exit::Result;
use crate::output::Format;

pub fn list(format: Format, model: &Model) -> Result<()> {
    let (variables, pools) = (model.variables(), model.pool_names());
    let as_text = |(name, it): (&&str, &&Parameter)| {
        let words = Vec::from_iter(it.words.keys().map(String::as_str)).join(", ");
        let choices = if words.is_empty() {
            words
        } else {
            format!(" ({words})")
        };
        let summary = paragraph("    ", it.summary.as_deref().unwrap_or_default());
        format!(
            "  {name}={}\n{summary}",
            printable(&format!("{}{choices}", it.default))
        )
    };
    let mut lines = vec![match variables.is_empty() {
        true => format!("{} honours no variable.", model.name()),
        false => format!(
            "{} honours these variables, shown with their defaults:",
            model.name()
        ),
    }];
    lines.extend(variables.iter().map(as_text));
    let pool_list = Vec::from_iter(pools.iter().copied()).join(", ");
    lines.push(format!("\n{}", paragraph("Its pools: ", &pool_list)));
    let object = json!({ "model": model.name(), "variables": variables, "pools": pools });
    format.print(&object, lines.join("\n"))
}
