//! A rank, as the hub knows it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use indexmap::IndexMap;

use super::child::Child;
use super::config::{Config, Place};
use super::link::{Bytes, Link, MAX_FRAME, ToHub};
use super::watchdog;
use super::watchdog::Watchdog;
use crate::settings::Settings;

type Incoming = (usize, io::Result<ToHub>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Busy,
    /// It waits for `Proceed`.
    Ready,
    /// It said goodbye, and its process has yet to exit.
    Leaving,
    Gone,
}

pub(super) struct Member {
    pub link: Arc<Link>,
    pub place: Place,
    pub child: Option<Child>,
    pub state: State,
    /// Whether its program has neither returned nor become a server.
    pub is_client: bool,
    pub watch: Watchdog,
    pub contributions: VecDeque<Bytes>,
    pub observed: IndexMap<String, String>,
}

impl Member {
    pub fn new(link: Link, place: Place, child: Option<Child>) -> Self {
        Self {
            link: Arc::new(link),
            place,
            child,
            state: State::Busy,
            is_client: true,
            watch: Watchdog::default(),
            contributions: VecDeque::new(),
            observed: IndexMap::new(),
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.child.as_ref().is_some_and(Child::is_suspended)
    }

    /// How long the rank may go without a heartbeat. A process gets longer while it starts, exits
    /// or makes a set-up call, which can stall all its threads. A thread cannot freeze unless the
    /// hub does too.
    pub fn silence_limit(&self, settings: &Settings) -> Duration {
        let may_be_slow = match self.place {
            Place::Thread => true,
            Place::Process => {
                let is_busy = self.state == State::Leaving || self.watch.is_setting_up();
                is_busy && !self.is_suspended()
            }
            Place::Host => false,
        };
        match may_be_slow {
            true => settings.set_up_timeout(),
            false => watchdog::silence_limit(settings),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link.close();
    }
}

/// Starts a reader thread for each link, which ends when the link closes.
pub(super) fn listen_to(config: &Config, members: &[Member]) -> io::Result<Receiver<Incoming>> {
    let (sender, incoming) = channel();
    for (rank, member) in members.iter().enumerate() {
        let (link, sender) = (member.link.clone(), sender.clone());
        link.limit_writes(match member.place {
            Place::Thread => config.settings.set_up_timeout(),
            Place::Process | Place::Host => watchdog::silence_limit(&config.settings),
        });
        std::thread::Builder::new().spawn(move || {
            loop {
                let message = link.receive(MAX_FRAME, None);
                let is_last = message.is_err();
                if sender.send((rank, message)).is_err() || is_last {
                    break;
                }
            }
        })?;
    }
    Ok(incoming)
}
