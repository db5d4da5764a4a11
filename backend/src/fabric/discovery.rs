//! `fi_getinfo`, and the answers that later calls refer to.

use muslin_transport::{Code, Error, Flags, Hints, Info, ListenerId, Mode, MrMode, Result};

use super::device::Device;
use super::info::RawInfo;
use super::invoker::Invoker;
use super::table::Table;

/// What `fi_getinfo` answered. [`Info::entry`] is its index.
struct Answer {
    hints: Hints,
    raw: RawInfo,
    granted: Info,
}

/// A connection request, which comes with an `fi_info` of its own.
pub(super) struct Request {
    pub listener: ListenerId,
    pub raw: RawInfo,
    pub granted: Info,
}

pub(super) struct Discovery {
    pub device: Device,
    answers: Vec<Answer>,
}

impl Discovery {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            answers: Vec::new(),
        }
    }

    pub fn get_info(&mut self, invoker: &Invoker, hints: &Hints) -> Result<Info> {
        if let Some(answer) = self.answers.iter().find(|answer| answer.hints == *hints) {
            return Ok(answer.granted.clone());
        }
        check_default_flags(invoker, hints.tx_flags | hints.rx_flags, "fi_getinfo")?;
        let mut asked = hints.clone();
        // Drop the mode bits that Muslin does not know, since the backend does not meet them.
        asked.mode &= Mode::all();
        // The requested version decides how large the library takes our structures to be.
        asked.api = hints.api.map(|api| {
            if api > self.device.library.version {
                api
            } else {
                api.min(self.device.library.api())
            }
        });
        let ask = || {
            self.device
                .ask(&asked)
                .map_err(|error| self.device.explain(&asked, error))
        };
        let (raw, mut granted) = invoker.activity.during(&"fi_getinfo", ask)?;
        check_demands(invoker, &asked, &granted)?;
        granted.entry = self.answers.len() as u32;
        self.answers.push(Answer {
            hints: hints.clone(),
            raw,
            granted: granted.clone(),
        });
        Ok(granted)
    }

    /// The `fi_info` behind `wanted` with the program's changes applied, and what was granted.
    pub fn raw_info(
        &self,
        invoker: &Invoker,
        requests: &Table<Request>,
        wanted: &Info,
        call: &'static str,
    ) -> Result<(RawInfo, Info)> {
        let request = wanted.request.and_then(|id| requests.find(id.0));
        let answer = self.answers.get(wanted.entry as usize);
        let (raw, granted) = (request.map(|request| (&request.raw, &request.granted)))
            .or(answer.map(|answer| (&answer.raw, &answer.granted)))
            .filter(|(_, granted)| {
                granted.provider == wanted.provider && granted.endpoint == wanted.endpoint
            })
            .ok_or_else(|| {
                Error::refused(
                    call,
                    Code::EINVAL,
                    "this rank's fi_getinfo gave no such info",
                )
            })?;
        let added = (wanted.tx_flags - granted.tx_flags) | (wanted.rx_flags - granted.rx_flags);
        check_default_flags(invoker, added, call)?;
        let mut raw = raw.copy()?;
        raw.narrow(granted, wanted);
        Ok((raw, granted.clone()))
    }
}

/// Some providers return mode bits that the hints did not offer. Refuses those that the backend
/// does not meet by itself.
fn check_demands(invoker: &Invoker, hints: &Hints, granted: &Info) -> Result {
    let met = Mode::CONTEXT | Mode::CONTEXT2 | Mode::ASYNC_IOV | Mode::LOCAL_MR;
    let mode = granted.mode - hints.mode - met;
    let demand = if !mode.is_empty() {
        mode.to_string()
    } else if (granted.mr_mode - hints.mr_mode).contains(MrMode::RAW) {
        MrMode::RAW.to_string()
    } else {
        return Ok(());
    };
    let reason = format!(
        "{} demands {demand}, which the hints do not accept",
        granted.provider
    );
    invoker.guard(false, "fi_getinfo", Code::ENODATA, &reason)
}

/// Under a flag such as `FI_TRIGGER`, a provider would follow pointers in every context block.
fn check_default_flags(invoker: &Invoker, flags: Flags, call: &'static str) -> Result {
    let reason = "a default flag is unknown to Muslin";
    invoker.guard(Flags::all().contains(flags), call, Code::EBADFLAGS, reason)
}
