//! Our declarations against libfabric's headers: those under `MUSLIN_LIBFABRIC_INCLUDE`, or else
//! the system's.

use std::fmt::Write;
use std::process::Command;

use muslin_transport::{
    Access, AtomicOp, AvType, Caps, Code, Datatype, EndpointType, Flags, Mode, MrMode, Order,
    Progress, Threading,
};

/// The structures to which a release after 1.17 added fields.
const GROWN: [&str; 4] = [
    "fi_domain_attr",
    "fi_cq_err_entry",
    "fi_mr_attr",
    "fi_ops_av",
];

fn transport_constants() -> Vec<(String, u64)> {
    let mut constants = Vec::new();
    macro_rules! add {
        (flags: $($flags:ty),*; enums: $($enum:ty),*) => {
            $(constants.extend(<$flags>::all().iter().map(|flag| (flag.to_string(), flag.bits())));)*
            $(constants.extend(<$enum>::ALL.iter().map(|value| (value.to_string(), *value as u64)));)*
        };
    }
    add!(flags: Caps, Flags, Access, Mode, MrMode, Order;
         enums: AtomicOp, AvType, Datatype, EndpointType, Progress, Threading);
    let codes = (1..512).map(|code| (Code(code).to_string(), code as u64));
    constants.extend(codes.filter(|(name, _)| name.starts_with("FI_")));
    constants
}

fn assertions() -> String {
    let mut source = String::new();
    for header in [
        "fabric",
        "fi_atomic",
        "fi_cm",
        "fi_tagged",
        "providers/fi_prov",
    ] {
        writeln!(source, "#include <rdma/{header}.h>").unwrap();
    }
    let mut check =
        |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
    for layout in muslin_sys::layouts() {
        let (name, size) = (layout.name, layout.size);
        let is_newer = "FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) > FI_VERSION(1, 17)";
        let may_grow = if GROWN.contains(&name) { is_newer } else { "0" };
        check(format!(
            "sizeof(struct {name}) == {size} || ({may_grow} && sizeof(struct {name}) > {size})"
        ));
        for (field, offset, size) in layout.fields {
            let field = field.trim_end_matches('_');
            check(format!("offsetof(struct {name}, {field}) == {offset}"));
            check(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    let own = muslin_sys::CONSTANTS
        .iter()
        .map(|(name, value)| ((*name).to_owned(), *value));
    for (name, value) in own.chain(transport_constants()) {
        check(format!("(uint64_t)({name}) == {value}ULL"));
    }
    source
}

#[test]
#[ignore = "needs libfabric: its headers, and a C compiler"]
fn sizes_offsets_and_constants_are_those_of_the_headers() {
    let folder = tempfile::tempdir().unwrap();
    let (path, source) = (folder.path().join("abi.c"), assertions());
    assert!(source.lines().count() > 1000);
    std::fs::write(&path, source).unwrap();
    let mut compiler = Command::new("cc");
    if let Some(include) = std::env::var_os("MUSLIN_LIBFABRIC_INCLUDE") {
        assert!(
            std::path::Path::new(&include)
                .join("rdma/fabric.h")
                .exists(),
            "{include:?} has no rdma/fabric.h"
        );
        compiler.arg("-I").arg(include);
    }
    let output = compiler
        .args(["-fsyntax-only", "-w"])
        .arg(path)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
