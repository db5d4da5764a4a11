//! How this program was started, and so how to start it again.

use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;

/// The interpreter's arguments that start this program, and the program's own.
static INTERPRETED: OnceLock<[Vec<OsString>; 2]> = OnceLock::new();

/// Says that an interpreter runs this program: `command` starts it again, and `arguments` are its own.
pub fn set_interpreted(command: Vec<OsString>, arguments: Vec<OsString>) {
    let _ = INTERPRETED.set([command, arguments]);
}

/// A command that starts this program again, with no arguments of its own yet.
pub fn this_program() -> std::io::Result<Command> {
    let Some((interpreter, flags)) = INTERPRETED.get().and_then(|[it, _]| it.split_first()) else {
        return Ok(Command::new(env::current_exe()?));
    };
    let mut command = Command::new(interpreter);
    command.args(flags);
    Ok(command)
}

/// This program's arguments, without its name.
pub fn arguments() -> Vec<OsString> {
    let given = INTERPRETED.get().map(|[_, arguments]| arguments.clone());
    given.unwrap_or_else(|| env::args_os().skip(1).collect())
}
