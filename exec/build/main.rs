//! Compiles the provider into a shared library, for the launcher to embed. Cargo installs only
//! binaries, and cannot yet hand one crate's library to another.

mod stand_ins;

use std::env;
use std::path::Path;
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn compile(name: &str, manifest_dir: &str, options: &[&str]) {
    let source = Path::new(manifest_dir).join("src");
    println!("cargo::rerun-if-changed={}", source.display());
    let out = variable("OUT_DIR");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .env("CARGO_MANIFEST_DIR", manifest_dir)
        .arg(source.join("lib.rs"))
        .args(["--crate-name", name, "--edition=2024", "--cap-lints=allow"])
        .args(["--target", &variable("TARGET"), "-Copt-level=2"])
        .args(["--out-dir", &out, "-L", &out])
        .args(options);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc can be started");
    assert!(status.success(), "rustc could not compile {name}");
}

fn main() {
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=data/verbs-symbols.txt");
    println!("cargo::rustc-check-cfg=cfg(launcher)");
    let is_supported = variable("CARGO_CFG_TARGET_OS") == "linux"
        && variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && variable("CARGO_CFG_TARGET_ARCH") == "x86_64";
    if !is_supported {
        return;
    }
    println!("cargo::rustc-cfg=launcher");
    let linker = env::var("RUSTC_LINKER").unwrap_or_else(|_| "cc".into());
    stand_ins::link(&linker, variable("OUT_DIR").as_ref());
    let library = ["--crate-type=rlib", "--extern=muslin_wire"];
    compile("muslin_wire", muslin_wire::MANIFEST_DIR, &library[..1]);
    compile("muslin_sys", muslin_sys::MANIFEST_DIR, &library);
    compile("muslin_verbs", muslin_verbs::MANIFEST_DIR, &library);
    let options = [
        "--crate-type=cdylib",
        "--cfg=loadable",
        "--extern=muslin_sys",
        "--extern=muslin_verbs",
        "--extern=muslin_wire",
        "-Cstrip=debuginfo",
        // stack.rs follows them to the program's return address.
        "-Cforce-frame-pointers=yes",
        // The interposed functions must not enter the dynamic linker from inside malloc.
        "-Clink-arg=-Wl,-z,now",
        // Threads and forks keep pointers into it after libfabric has let it go.
        "-Clink-arg=-Wl,-z,nodelete",
    ];
    compile("muslin_provider", muslin_provider::MANIFEST_DIR, &options);
}
