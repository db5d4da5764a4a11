//! Lists the files under `data/`, so that adding one needs no registration.

use std::fmt::Write as _;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=data");
    let mut code = String::new();
    for folder in [
        "models",
        "rules",
        "layers",
        "timing",
        "hints",
        "devices",
        "variables",
        "symptoms",
    ] {
        let mut names = Vec::new();
        for entry in fs::read_dir(Path::new("data").join(folder))? {
            let file = entry?.file_name().to_string_lossy().into_owned();
            let name = file.strip_suffix(".toml");
            names.extend(
                name.filter(|name| !name.starts_with('.'))
                    .map(str::to_owned),
            );
        }
        names.sort();
        let _ = writeln!(code, "pub const {}: &[File] = &[", folder.to_uppercase());
        for name in names {
            let path = format!("/data/{folder}/{name}.toml");
            let text = format!("include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))");
            let _ = writeln!(code, "File {{ name: {name:?}, text: {text} }},");
        }
        code.push_str("];\n");
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("data.rs"), code)
}
