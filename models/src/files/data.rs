//! The files under `data/`, built into the binary.

use muslin_transport::Version;

/// One file, named without its folder and extension.
pub struct File {
    pub name: &'static str,
    pub text: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/data.rs"));

/// The file of that name, or else the newest that is called `name-VERSION`.
pub fn find(files: &'static [File], name: &str) -> Option<&'static File> {
    let name = name.trim().to_ascii_lowercase();
    let name = name.replace(";ofi_", "-").replace('_', "-");
    let version = |file: &File| {
        let suffix = file.name.strip_prefix(&name)?.strip_prefix('-')?;
        suffix.parse::<Version>().ok()
    };
    files.iter().find(|file| file.name == name).or_else(|| {
        let versions = files.iter().filter(|file| version(file).is_some());
        versions.max_by_key(|file| version(file))
    })
}

/// The error for an unknown name, with the nearest name or else all of them.
pub fn unknown(files: &'static [File], what: &str, name: &str) -> String {
    let names = || files.iter().map(|file| file.name);
    let unversioned = names().filter_map(|name| {
        let (stem, version) = name.rsplit_once('-')?;
        version.parse::<Version>().is_ok().then_some(stem)
    });
    match muslin_text::closest(name, names().chain(unversioned)) {
        Some(best) => format!("unknown {what} `{name}`; did you mean `{best}`?"),
        None => {
            let known = names().collect::<Vec<_>>().join(", ");
            format!("unknown {what} `{name}`; the built-in ones are {known}")
        }
    }
}
