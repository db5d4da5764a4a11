//! What is known about MPI launchers and middleware. It all comes from `data/software.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;

pub static SOFTWARE: LazyLock<Software> = LazyLock::new(|| {
    toml::from_str(include_str!("../data/software.toml")).expect("the built-in data is valid")
});

pub type Variables = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Software {
    pub job: Variables,
    pub adapter: Variables,
    #[serde(rename = "launcher")]
    pub launchers: Vec<Launcher>,
    pub libraries: Libraries,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launcher {
    pub name: String,
    commands: Vec<String>,
    marker: String,
    rank: String,
    size: String,
    pmi_fd: Option<String>,
    #[serde(default)]
    pub pids: Pids,
    #[serde(default)]
    pub job: Variables,
    #[serde(default)]
    ranks: Variables,
    #[serde(default)]
    instead: Vec<Alternative>,
    #[serde(default)]
    tag_variables: Vec<String>,
    #[serde(default)]
    tags: Vec<TagLayout>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Alternative {
    when: Variables,
    ranks: Variables,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pids {
    launcher: Option<String>,
    pub libraries: Vec<String>,
    pub shared_memory: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Libraries {
    pub runtimes: Vec<String>,
    pub middleware: Vec<String>,
    pub calls: Vec<String>,
    pub linked_if_defined: Vec<String>,
}

/// The lowest bit and the width of a part of a tag.
type Field = (u32, u32);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TagLayout {
    /// The core providers that it is for. By default, all.
    #[serde(default)]
    providers: Vec<String>,
    #[serde(default)]
    cq_data: bool,
    comm: Field,
    source: Option<Field>,
    tag: Field,
}

/// What a tag says in MPI's terms. A part that a receive ignores is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub comm: u64,
    /// The rank in that communicator, if the tag holds it.
    pub source: Option<u64>,
    pub tag: Option<i32>,
}

/// A process's place among those that one launcher has started.
#[derive(Clone, Copy)]
pub struct Membership {
    pub launcher: &'static Launcher,
    pub rank: usize,
    pub size: usize,
    pub pmi_fd: Option<i32>,
    has_usual_tags: bool,
    alternative: Option<&'static Alternative>,
}

impl Software {
    /// Whether a command is an MPI launcher, which has a use of its own for `:`.
    pub fn is_launcher(&self, command: &Path) -> bool {
        let name = command.file_stem().unwrap_or_default();
        let mut known = self.launchers.iter().flat_map(|it| &it.commands);
        known.any(|known| name == known.as_str())
    }

    pub fn has_fixed_pid(&self, executable: &Path) -> bool {
        let mut known = self.launchers.iter().flat_map(|it| &it.pids.launcher);
        known.any(|known| executable.ends_with(known))
    }

    /// `variable` reads the process's environment.
    pub fn membership<'a>(
        &'static self,
        variable: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Membership> {
        self.launchers.iter().find_map(|launcher| {
            variable(&launcher.marker)?;
            let number = |name: &str| variable(name)?.parse::<usize>().ok();
            let (rank, size) = (number(&launcher.rank)?, number(&launcher.size)?);
            (rank < size).then(|| Membership {
                launcher,
                rank,
                size,
                pmi_fd: (launcher.pmi_fd.as_deref()).and_then(|name| variable(name)?.parse().ok()),
                alternative: launcher.instead.iter().find(|it| {
                    it.when
                        .iter()
                        .all(|(name, value)| variable(name) == Some(value))
                }),
                has_usual_tags: launcher
                    .tag_variables
                    .iter()
                    .all(|it| variable(it).is_none()),
            })
        })
    }
}

impl Membership {
    /// What the rank is to set. Of two values for one name, the first wins.
    pub fn variables(&self) -> impl Iterator<Item = &'static Variables> {
        self.alternative
            .map(|it| &it.ranks)
            .into_iter()
            .chain([&self.launcher.ranks])
    }

    /// `has_cq_data` says that the endpoint can carry a sender's rank outside the tag.
    pub fn tag_layout(&self, provider: &str, has_cq_data: bool) -> Option<&'static TagLayout> {
        let core = provider.split(';').next().unwrap_or_default();
        let fits = |it: &&TagLayout| {
            (it.providers.is_empty() || it.providers.iter().any(|it| it == core))
                && (has_cq_data || !it.cq_data)
        };
        (self.launcher.tags.iter().find(fits)).filter(|_| self.has_usual_tags)
    }
}

impl TagLayout {
    pub fn decode(&self, tag: u64, ignore: u64) -> Envelope {
        let bits = |word: u64, (lowest, width): Field| word >> lowest & ((1 << width) - 1);
        let part = |field| (bits(ignore, field) & 1 == 0).then(|| bits(tag, field));
        Envelope {
            comm: bits(tag, self.comm),
            source: self.source.and_then(part),
            tag: part(self.tag).map(|tag| tag as i32),
        }
    }
}

impl std::fmt::Display for Envelope {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.tag {
            None => write!(f, "any tag")?,
            Some(..0) => write!(f, "a tag of MPI's own")?,
            Some(tag) => write!(f, "tag {tag}")?,
        }
        match (self.comm, self.source) {
            (0, _) => write!(f, " on MPI_COMM_WORLD"),
            (comm, None) => write!(f, " on communicator {comm}"),
            (comm, Some(source)) => write!(f, " on communicator {comm}, from its rank {source}"),
        }
    }
}

impl Libraries {
    fn is_among(prefixes: &[String], file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        prefixes.iter().any(|it| name.starts_with(it.as_bytes()))
    }

    pub fn is_runtime(&self, file: &Path) -> bool {
        Self::is_among(&self.runtimes, file)
    }

    pub fn is_middleware(&self, file: &Path) -> bool {
        Self::is_among(&self.middleware, file)
    }

    pub fn is_call(&self, symbol: &str) -> bool {
        self.calls.iter().any(|it| symbol.starts_with(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(variables: &[(&str, &'static str)]) -> Option<Membership> {
        SOFTWARE.membership(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1))
    }

    #[test]
    fn a_rank_is_known_by_its_launchers_variables() {
        let hydra = [("PMI_RANK", "2"), ("PMI_SIZE", "4"), ("PMI_FD", "9")];
        let it = member(&hydra).unwrap();
        assert_eq!(
            (&*it.launcher.name, it.rank, it.size, it.pmi_fd),
            ("MPICH", 2, 4, Some(9))
        );
        assert!(member(&[("PMI_RANK", "4"), ("PMI_SIZE", "4")]).is_none());
        assert!(member(&[("PMI_RANK", "0")]).is_none());
    }

    #[test]
    fn a_tag_is_decoded_unless_the_user_has_changed_its_layout() {
        let ranks = [("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", "2")];
        let layout = member(&ranks).unwrap().tag_layout("efa", false).unwrap();
        let tag = 3 << 52 | 5 << 34 | 7;
        assert_eq!(
            layout.decode(tag, 0).to_string(),
            "tag 7 on communicator 3, from its rank 5"
        );
        assert_eq!(
            layout.decode(7, 0x7fff_ffff).to_string(),
            "any tag on MPI_COMM_WORLD"
        );
        let changed = [
            ranks[0],
            ranks[1],
            ("OMPI_MCA_mtl_ofi_tag_mode", "ofi_tag_2"),
        ];
        assert!(member(&changed).unwrap().tag_layout("efa", false).is_none());
    }
}
