//! The tables of docs/reference/commands.md are written from the definitions of the arguments.

use std::fmt::Write;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/commands.md");
const MARK: &str =
    "<!-- The rest is generated: MUSLIN_BLESS=1 cargo test -p muslin-cli --lib reference -->\n";

fn row(argument: &Arg) -> String {
    let mut help = argument
        .get_help()
        .map_or(String::new(), ToString::to_string);
    assert!(!help.is_empty(), "{argument} has no help");
    if argument.get_action().takes_values() {
        let choices = argument.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        if !choices.is_empty() {
            write!(help, ": {}", choices.join(", ")).unwrap();
        }
        for value in argument.get_default_values() {
            write!(help, " [default: {}]", value.display()).unwrap();
        }
    }
    let name = argument.to_string().replace('|', "\\|");
    format!("| `{name}` | {} |\n", help.replace('|', "\\|"))
}

fn describe(parent: &Command, page: &mut String) {
    let is_shown = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    for command in parent.get_subcommands().filter(is_shown) {
        let name = command.get_bin_name().unwrap();
        let about = command.get_about().unwrap();
        let usage = command.clone().render_usage().to_string();
        let usage = usage
            .trim_start_matches("Usage: ")
            .replace("\n       ", "\n");
        write!(page, "\n## {name}\n\n{about}.\n\n```text\n{usage}\n```\n").unwrap();
        let is_shown = |argument: &&Arg| !argument.is_hide_set() && argument.get_id() != "help";
        let rows: String = command.get_arguments().filter(is_shown).map(row).collect();
        if !rows.is_empty() {
            write!(page, "\n| Argument | Meaning |\n|---|---|\n{rows}").unwrap();
        }
        describe(command, page);
    }
}

#[test]
fn the_page_lists_every_command_and_flag() {
    let committed = fs::read_to_string(PATH).unwrap().replace("\r\n", "\n");
    let (preface, _) = committed.split_once(MARK).unwrap();
    let (mut page, mut command) = (format!("{preface}{MARK}"), super::Cli::command());
    command.build();
    describe(&command, &mut page);
    if env::var_os("MUSLIN_BLESS").is_some() {
        fs::write(PATH, page).unwrap();
    } else {
        assert!(
            page == committed,
            "docs/reference/commands.md is out of date. {MARK}"
        );
    }
}
