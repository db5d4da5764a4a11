//! Shell completions.

use crate::command::{assert_holds, assert_refused, muslin, stdout};

#[test]
fn every_shell_gets_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = stdout(&format!("completions {shell}"), 0);
        assert_holds(&script, &["calibrate", "hold-out"]);
    }
    assert_refused(&mut muslin("completions csh"), &["bash"]);
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_a_flag() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(muslin bench --siz) COMP_CWORD=2
        _muslin muslin --siz bench
        echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", script, env!("CARGO_BIN_EXE_muslin")]);
    assert_eq!(crate::command::ended(&mut bash, 0).0, "--sizes\n");
}
