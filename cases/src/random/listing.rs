//! A script as text, a line for each step.

use std::fmt;

use muslin_transport::{AvType, Flags};

use super::script::{Bindings, Call, Key, Polling, Post, Script, Step, Verb, letter};
use crate::harness::format::list;

impl Call {
    pub(super) fn name(&self) -> String {
        let name = match self {
            Self::Post(post) => return post.name(),
            Self::Open(_) | Self::OpenSender => "fi_endpoint",
            Self::SetMinMultiRecv(_) => "fi_setopt",
            Self::Insert(_) => "fi_av_insert",
            Self::Remove(_) => "fi_av_remove",
            Self::Register { .. } => "fi_mr_reg",
            Self::Fill(Some(_)) => "fi_send",
            Self::Fill(None) => "fi_recv",
            Self::Cancel(_) => "fi_cancel",
            Self::SetCounters(_) => "fi_cntr_set",
            Self::Deregister(_) | Self::Close | Self::CloseBoundCq => "fi_close",
            Self::Listen => "fi_listen",
            Self::Connect { .. } => "fi_connect",
            Self::Accept(_) => "fi_accept",
            Self::Reject(_) => "fi_reject",
            Self::Shutdown => "fi_shutdown",
        };
        name.to_owned()
    }
}

impl Post {
    fn name(&self) -> String {
        let stem = match (self.verb, self.is_inject) {
            (Verb::Send, false) => "send",
            (Verb::Send, true) => "inject",
            (Verb::Recv, _) => "recv",
            (Verb::Write, false) => "write",
            (Verb::Write, true) => "inject_write",
            (Verb::Read, _) => "read",
            (Verb::Atomic(..), _) => "atomic",
            (Verb::Fetch(..), _) => "fetch_atomic",
            (Verb::Compare(..), _) => "compare_atomic",
        };
        let form = match (self.flags, self.data, self.sizes.len()) {
            (Some(_), ..) | (_, Some(_), 2..) => "msg",
            (_, Some(_), _) => "data",
            (.., 2..) => "v",
            _ => "",
        };
        let tagged = if self.tag.is_some() { "t" } else { "" };
        format!("fi_{tagged}{stem}{form}")
    }
}

impl fmt::Display for Post {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some((op, datatype)) = self.verb.atomic() {
            write!(f, "{op} on {datatype}, ")?;
        }
        let sizes = list(&self.sizes).replace(',', "+");
        match self.sizes[..] {
            [] => f.write_str("no buffer")?,
            _ if self.is_inject || self.has(Flags::INJECT) => {
                write!(f, "{sizes} bytes (at most inject_size)")?;
            }
            _ => write!(f, "{sizes} bytes")?,
        }
        if let Some(peer) = self.peer {
            let is_inward = matches!(self.verb, Verb::Recv | Verb::Read);
            let way = if is_inward { "from" } else { "to" };
            write!(f, " {way} {}", letter(peer))?;
        }
        if let Some(target) = self.target {
            write!(f, ", region #{} at {}", target.region, target.offset)?;
            if target.is_split {
                f.write_str(" in two spans")?;
            }
            match target.key {
                Key::Right => {}
                Key::Unknown => f.write_str(", a wrong key")?,
                Key::Of(region) => write!(f, ", the key of #{region}")?,
            }
        }
        let ignore = Some(self.ignore).filter(|mask| *mask != 0);
        for (name, value) in [("tag", self.tag), ("ignore", ignore), ("data", self.data)] {
            if let Some(value) = value {
                write!(f, ", {name} {value:#x}")?;
            }
        }
        if let Some(flags) = self.flags {
            write!(f, ", flags {flags}")?;
        }
        if let Some(peek) = self.claims {
            write!(f, ", the context of #{peek}")?;
        }
        if self.repeats > 0 {
            write!(f, ", {} times", self.repeats + 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Bindings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.shares_cq { "one CQ" } else { "two CQs" })?;
        if !self.selective.is_empty() {
            write!(f, ", selective for {}", self.selective)?;
        }
        if !self.counted.is_empty() {
            write!(f, ", counters for {}", self.counted)?;
        }
        if let Some(min) = self.min_multi_recv {
            write!(f, ", FI_OPT_MIN_MULTI_RECV {min} before fi_enable")?;
        }
        Ok(())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let arguments = match &self.call {
            Call::Open(bindings) => bindings.to_string(),
            Call::OpenSender => "a second one, that only sends and has no receive CQ".into(),
            Call::SetMinMultiRecv(min) => format!("FI_OPT_MIN_MULTI_RECV {min}"),
            Call::Insert(peer) | Call::Remove(peer) => letter(*peer).into(),
            Call::Register { len, access, key } => {
                let key = key.map_or(String::new(), |key| format!(", key {key}"));
                format!("{len} bytes, {access}{key}")
            }
            Call::Deregister(region) => format!("region #{region}"),
            Call::Post(post) => post.to_string(),
            Call::Fill(Some(peer)) => format!("8 bytes to {}, until refused", letter(*peer)),
            Call::Fill(None) => "8 bytes, until refused".into(),
            Call::Cancel(post) => format!("#{post}"),
            Call::SetCounters(value) => format!("every counter to {value}"),
            Call::Close => "the endpoint".into(),
            Call::CloseBoundCq => "a CQ that is still bound".into(),
            Call::Connect { peer, data } => format!("{}, {data} bytes of data", letter(*peer)),
            Call::Accept(data) | Call::Reject(data) => format!("{data} bytes of data"),
            Call::Listen | Call::Shutdown => String::new(),
        };
        let (id, node) = (self.id, letter(self.node));
        write!(f, "#{id:<3}{node}: {}({arguments})", self.call.name())?;
        match self.then {
            Polling::Nobody => f.write_str("; nobody polls"),
            Polling::CallerFirst => write!(f, "; {node} polls alone first"),
            Polling::All => Ok(()),
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let request = &self.request;
        write!(f, "fi_getinfo({}, caps {}", request.endpoint, request.caps)?;
        write!(f, ", order {}", request.order)?;
        if !request.tx_flags.is_empty() {
            write!(f, ", op_flags {}", request.tx_flags)?;
        }
        if let Some(progress) = request.progress {
            write!(f, ", {progress}")?;
        }
        if request.av_type != AvType::Table {
            write!(f, ", {}", request.av_type)?;
        }
        if request.prefers_offsets {
            f.write_str(", no FI_MR_VIRT_ADDR")?;
        }
        let place = match self.is_spread {
            true => "each node is a process",
            false => "one process has all nodes",
        };
        write!(f, "); {place}")?;
        (self.steps.iter()).try_for_each(|step| write!(f, "\n{step}"))
    }
}
