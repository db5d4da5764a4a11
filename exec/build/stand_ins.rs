//! Links the libraries that stand in for rdma-core's. Each of their functions is one jump.
//!
//! They are assembly, since rustc cannot give a symbol a version.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

const SYMBOLS: &str = include_str!("../data/verbs-symbols.txt");
/// The releases of rdma-core whose drivers can be loaded.
const RELEASES: RangeInclusive<u32> = 17..=99;

#[derive(Default)]
struct Library {
    assembly: String,
    /// The functions of each version.
    versions: BTreeMap<String, String>,
}

fn expanded(word: &str) -> Vec<String> {
    match word.contains('#') {
        true => RELEASES
            .map(|release| word.replace('#', &release.to_string()))
            .collect(),
        false => vec![word.into()],
    }
}

fn function(name: &str, action: &str) -> String {
    let body = match action {
        "own" => format!("jmp *muslin_{name}@GOTPCREL(%rip)"),
        "null" | "errno" | "minus_one" => {
            format!(
                "lea 1f(%rip), %rdi\njmp *muslin_refuse_{action}@GOTPCREL(%rip)\n1: .asciz \"{name}\""
            )
        }
        _ => format!(
            "jmp *muslin_{}@GOTPCREL(%rip)",
            action.strip_prefix('=').expect("a known action")
        ),
    };
    format!(
        ".globl {name}\n.type {name}, @function\n{name}:\n.cfi_startproc\n{body}\n.cfi_endproc\n.size {name}, . - {name}\n"
    )
}

pub fn link(linker: &str, out: &Path) {
    let (mut libraries, text) = (BTreeMap::<_, Library>::new(), SYMBOLS.replace("\n ", " "));
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let [soname, version, action, names @ ..] = &Vec::from_iter(line.split_whitespace())[..]
        else {
            continue;
        };
        let (library, names) = (
            libraries.entry(*soname).or_default(),
            Vec::from_iter(names.iter().flat_map(|it| expanded(it))),
        );
        library
            .assembly
            .extend(names.iter().map(|name| function(name, action)));
        for version in expanded(version).into_iter().filter(|it| it != "-") {
            library
                .versions
                .entry(version)
                .or_default()
                .extend(names.iter().map(|name| format!("{name}; ")));
        }
    }
    for (soname, library) in libraries {
        let (source, script) = (
            out.join(format!("{soname}.s")),
            out.join(format!("{soname}.map")),
        );
        let mut versions = String::new();
        library
            .versions
            .iter()
            .for_each(|(version, names)| _ = writeln!(versions, "{version} {{ {names}}};"));
        std::fs::write(&script, versions).expect("OUT_DIR can be written");
        std::fs::write(
            &source,
            library.assembly + ".section .note.GNU-stack,\"\",@progbits\n",
        )
        .expect("OUT_DIR can be written");
        let status = Command::new(linker)
            .args(["-shared", "-nostdlib", &format!("-Wl,-soname,{soname}")])
            .args(["-Xlinker", "--version-script", "-Xlinker"])
            .args([script, source, "-o".into(), out.join(soname)])
            .status();
        assert!(
            status.is_ok_and(|it| it.success()),
            "`{linker}` could not link {soname}"
        );
    }
}
