//! Starting the job's programs, in the environment that leads them to the simulator.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::OpenOptions;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use muslin_provider::protocol::{
    FOLDER_VARIABLE, HOOK_NAME, HOOKED_VARIABLE, LIBRARIES_VARIABLE, NAME_VARIABLE, NEUTRAL_NAME,
};

use super::process_settings::SettingsGuard;
use super::run_dir::RunDir;
use super::stdin::Stdin;
use super::tracer::{Invocation, Stops, Tracee, spawn};
use super::units::{ProcessId, Time};
use crate::error::cannot;
use crate::software::{SOFTWARE, Variables};
use crate::{Error, Launch};

/// The variable that numbers the programs that the launcher starts.
const RANK_VARIABLE: &str = "MUSLIN_RANK";

pub struct Programs<'a> {
    launch: &'a Launch,
    environment: BTreeMap<OsString, OsString>,
    /// Each started copy of a program, and when it started.
    pub started: Vec<(ProcessId, Time)>,
    pub stdin: Stdin<'a>,
}

/// `ours` in front of what the variable already holds.
fn prepended(name: &'static str, ours: &str) -> (&'static str, OsString) {
    let mut value = OsString::from(ours);
    if let Some(theirs) = env::var_os(name).filter(|theirs| !theirs.is_empty()) {
        value.extend([":".into(), theirs]);
    }
    (name, value)
}

/// A launcher's variables, with their blanks filled in.
pub fn filled<'v>(
    variables: &'v Variables,
    launch: &Launch,
    run_dir: &RunDir,
) -> impl Iterator<Item = (&'v str, String)> {
    let scratch = run_dir.scratch().to_string_lossy();
    variables.iter().map(move |(name, value)| {
        let core = launch.provider.split(';').next().unwrap_or_default();
        let value = value
            .replace("{provider}", &launch.provider)
            .replace("{core}", core);
        (name.as_str(), value.replace("{scratch}", &scratch))
    })
}

/// The variables that lead a program's libfabric or libibverbs to the target.
fn way_to_target(launch: &Launch, folder: &str) -> Vec<(&'static str, OsString)> {
    if launch.device.is_some() {
        return vec![
            (FOLDER_VARIABLE, folder.into()),
            ("SYSFS_PATH", format!("{folder}/sys").into()),
            prepended("LD_LIBRARY_PATH", &format!("{folder}/lib")),
        ];
    }
    let visible = match launch.is_real || launch.provider == NEUTRAL_NAME {
        true => launch.provider.clone(),
        false => format!("{},{NEUTRAL_NAME}", launch.provider),
    };
    let mut settings = vec![
        ("FI_PROVIDER", visible.into()),
        prepended("FI_PROVIDER_PATH", folder),
    ];
    if launch.is_real {
        // libfabric matches no name that holds a `;`, so the provider takes the last part.
        let registered = launch.provider.rsplit(';').next().unwrap_or_default();
        settings.extend([
            (HOOKED_VARIABLE, registered.into()),
            ("FI_HOOK", HOOK_NAME.into()),
        ]);
        let interfaces = ["FI_TCP_IFACE", "FI_UDP_IFACE", "FI_NET_IFACE"].into_iter();
        settings.extend(
            interfaces
                .filter(|name| env::var_os(name).is_none() && !launch.variables.contains_key(*name))
                .map(|name| (name, "lo".into())),
        );
    } else {
        settings.push((NAME_VARIABLE, launch.provider.as_str().into()));
    }
    settings
}

impl<'a> Programs<'a> {
    pub fn new(launch: &'a Launch, run_dir: &RunDir) -> Self {
        let size = launch.programs.len() * launch.copies;
        let mut settings = vec![
            ("MUSLIN_EXEC", "1".into()),
            ("MUSLIN_SIZE", size.to_string().into()),
            // AddressSanitizer refuses to start behind another preloaded library. Its search for
            // leaks needs ptrace, and a thread can have only one tracer.
            prepended("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0"),
        ];
        settings.extend(way_to_target(launch, &run_dir.provider_path()));
        let mut preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
        preloaded.extend([" ".into(), OsString::from(run_dir.libraries())]);
        settings.push(("LD_PRELOAD", preloaded));
        let libraries = [
            &SOFTWARE.libraries.runtimes[..],
            &SOFTWARE.libraries.middleware,
        ]
        .concat();
        settings.push((LIBRARIES_VARIABLE, libraries.join(":").into()));
        // A script may start any launcher, so all get their variables. The user's own values win.
        let tables = SOFTWARE.launchers.iter().map(|it| &it.job);
        let on_adapter = launch.device.as_ref().map(|_| &SOFTWARE.adapter);
        let defaults = (tables.chain([&SOFTWARE.job]).chain(on_adapter))
            .flat_map(|it| filled(it, launch, run_dir));
        let defaults = defaults.filter(|(name, _)| env::var_os(name).is_none());
        settings.extend(defaults.map(|(name, value)| (name, value.into())));
        let settings = settings
            .into_iter()
            .map(|(name, value)| (name.into(), value));
        Self {
            launch,
            environment: launch.environment().into_iter().chain(settings).collect(),
            started: Vec::new(),
            stdin: Stdin::default(),
        }
    }

    fn words(&self, number: usize) -> Option<&'a [OsString]> {
        self.launch
            .programs
            .get(number / self.launch.copies)
            .map(Vec::as_slice)
    }

    pub fn name(&self, number: usize) -> String {
        self.words(number)
            .map_or_else(String::new, |words| words[0].to_string_lossy().into_owned())
    }

    pub fn has_more(&self) -> bool {
        self.words(self.started.len()).is_some()
    }

    /// Starts one copy of the next program. `reserved` is as in [`Invocation`].
    pub fn start_next(
        &mut self,
        settings: &SettingsGuard,
        reserved: (BorrowedFd, i32),
        stops: &Rc<Stops>,
    ) -> Result<Tracee, Error> {
        let number = self.started.len();
        self.environment
            .insert(RANK_VARIABLE.into(), number.to_string().into());
        let setting = |(name, value): (&OsString, &OsString)| {
            [name.clone(), value.clone()].join("=".as_ref())
        };
        let null = OpenOptions::new()
            .read(true)
            .write(true)
            .open("/dev/null")
            .map_err(cannot("open /dev/null"))?;
        let input = match number {
            0 => {
                let programs_end;
                (self.stdin, programs_end) = Stdin::open(self.launch)?;
                programs_end
            }
            _ => Some(null.try_clone().map_err(cannot("open /dev/null"))?.into()),
        };
        let kept = self
            .launch
            .output
            .as_ref()
            .map(|path| OpenOptions::new().append(true).open(path));
        let kept = kept
            .transpose()
            .map_err(cannot("open the file for the job's output"))?;
        let output = self
            .launch
            .is_muted
            .then_some(kept.as_ref().unwrap_or(&null).as_fd());
        let invocation = Invocation {
            words: self.words(number).expect("a program is left to start"),
            environment: &self.environment.iter().map(setting).collect::<Vec<_>>(),
            streams: [input.as_ref().map(AsFd::as_fd), output, output],
            reserved,
            open_files: settings.open_files,
            sees_unmaps: self.launch.device.is_some()
                || self.launch.model.compiled().settings().pins_memory,
        };
        spawn(&invocation, stops)
    }
}
