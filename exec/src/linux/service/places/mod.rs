//! Return addresses, as places in the program's own code.
//!
//! An address is tied to its object file while the process lives, and is named only when shown.

mod files;
mod names;

use std::cell::OnceCell;
use std::fmt;

use muslin_sim::fabric::Place;
use rustc_hash::FxHashMap;

use crate::linux::os::Pid;
use files::{Frame, ObjectFiles, Owner};
use names::Symbols;

const MOST_PLACES: usize = 1 << 16;

/// A place, as a report shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// A file and line, or else an object and offset.
    pub place: String,
    pub function: Option<String>,
    /// What the program called there, if that was a call of MPI or other middleware.
    pub call: Option<String>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.place)?;
        match (&self.call, &self.function) {
            (Some(call), Some(function)) => write!(f, " ({call} in {function})"),
            (Some(call), None) => write!(f, " ({call})"),
            (None, Some(function)) if self.place.contains("+0x") => write!(f, " (in {function})"),
            (None, _) => Ok(()),
        }
    }
}

/// Where a thread is inside a real provider.
pub struct ProviderStack {
    /// Up to the program's own, innermost first.
    pub frames: Vec<String>,
    /// Whether it is beyond the function that was called, and not in one such as `memcpy`. Those are
    /// where a bad argument usually faults.
    pub is_deep: bool,
}

/// The frames that a place is named from, each list innermost first.
struct Stack {
    /// Where a stopped thread is inside libfabric.
    in_libfabric: Vec<Frame>,
    /// The outermost frame of the middleware that the program has called.
    entry: Option<Frame>,
    own: Vec<Frame>,
    /// Whether it is all of a stopped thread's stack, and not only the top of a call's.
    is_whole: bool,
    /// Whether its innermost frame is the program's own.
    is_direct: bool,
}

/// How many frames come before the program's own.
fn count_foreign(frames: &[Frame]) -> usize {
    let first = frames.iter().position(|it| it.file.owner == Owner::Program);
    let Some(first) = first else {
        // A thread of the middleware's own.
        return (frames
            .iter()
            .position(|it| it.file.owner == Owner::Middleware))
        .unwrap_or(0);
    };
    let is_call = |it: &&Frame| it.linked_call().is_some();
    let inside = frames[first..]
        .iter()
        .take_while(|it| it.has_linked_calls() && !is_call(it));
    let start = first + inside.count();
    match frames[start..].iter().take_while(is_call).count() {
        0 => first,
        calls => (start + calls).min(frames.len() - 1),
    }
}

impl Stack {
    fn new(mut frames: Vec<Frame>, is_whole: bool) -> Self {
        let is_direct = frames
            .first()
            .is_some_and(|it| it.file.owner == Owner::Program);
        let mut own = frames.split_off(count_foreign(&frames));
        let is_middleware =
            |it: &&Frame| matches!(it.file.owner, Owner::Middleware | Owner::Program);
        let entry = frames.last().filter(is_middleware).cloned();
        own.retain(|it| !is_whole || it.file.owner != Owner::Runtime);
        own.truncate(if is_whole && entry.is_none() {
            usize::MAX
        } else {
            2
        });
        // Inside MPI, the user has no use for the place in libfabric.
        frames.retain(|it| is_whole && entry.is_none() && it.file.owner == Owner::Libfabric);
        Self {
            in_libfabric: frames,
            entry,
            own,
            is_whole,
            is_direct,
        }
    }

    fn key(&self) -> Vec<(usize, u64)> {
        let frames = self.in_libfabric.iter().chain(&self.own).map(Frame::key);
        frames
            .chain([(
                self.entry.is_some().into(),
                u64::from(self.is_whole) + 2 * u64::from(self.is_direct),
            )])
            .collect()
    }
}

#[derive(Default)]
pub struct Places {
    files: ObjectFiles,
    symbols: Symbols,
    seen: FxHashMap<Pid, FxHashMap<Vec<u64>, Place>>,
    /// Ranks that run one program share its places, wherever it was loaded.
    numbers: FxHashMap<Vec<(usize, u64)>, u64>,
    places: Vec<(Stack, OnceCell<Site>)>,
}

impl Places {
    pub fn of_call(&mut self, ids @ (process, _): (Pid, Pid), addresses: &[u64]) -> Place {
        let seen = self.seen.entry(process).or_default();
        if let Some(place) = seen.get(addresses) {
            return *place;
        } else if seen.len() == MOST_PLACES {
            seen.clear();
        }
        let stack = Stack::new(self.files.frames(ids, addresses), false);
        let place = self.number(stack);
        self.seen
            .entry(process)
            .or_default()
            .insert(addresses.to_vec(), place);
        place
    }

    pub fn of_stack(&mut self, ids: (Pid, Pid), addresses: &[u64]) -> Place {
        let stack = Stack::new(self.files.frames(ids, addresses), true);
        self.number(stack)
    }

    /// How many frames of a stack come before the program's own.
    pub fn frames_in_libraries(&mut self, ids: (Pid, Pid), addresses: &[u64]) -> usize {
        count_foreign(&self.files.frames(ids, addresses))
    }

    /// Whether the program's own code makes a system call: by the instruction, or through `syscall(2)`.
    /// MPI and UCX do so too, but from hooks of their own on the C library's functions.
    pub fn is_raw_system_call(&mut self, ids: (Pid, Pid), addresses: &[u64]) -> bool {
        let frames = self.files.frames(ids, addresses);
        let is_own = |it: &Frame| it.file.owner == Owner::Program && !it.has_linked_calls();
        match &frames[..] {
            [first, ..] if is_own(first) => true,
            [_, caller, ..] => is_own(caller) && caller.callee().as_deref() == Some("syscall"),
            _ => false,
        }
    }

    pub fn is_in_libfabric(&mut self, ids: (Pid, Pid), addresses: &[u64]) -> bool {
        self.files
            .frames(ids, addresses)
            .iter()
            .any(Frame::is_providers)
    }

    /// Present if a thread has stopped in libfabric's code, or in the C library's on its behalf.
    pub fn provider_stack(&mut self, ids: (Pid, Pid), addresses: &[u64]) -> Option<ProviderStack> {
        const MOST_FRAMES: usize = 16;
        let frames = self.files.frames(ids, addresses);
        if !frames
            .iter()
            .find(|it| it.file.owner != Owner::Runtime)
            .is_some_and(Frame::is_providers)
        {
            return None;
        }
        let foreign = frames
            .iter()
            .take_while(|it| it.is_providers() || it.file.owner != Owner::Program)
            .count();
        Some(ProviderStack {
            frames: frames
                .iter()
                .take(MOST_FRAMES.min(foreign + 1))
                .map(|it| self.symbols.frame_name(it))
                .collect(),
            is_deep: frames.iter().take_while(|it| it.is_providers()).count() > 1,
        })
    }

    fn number(&mut self, stack: Stack) -> Place {
        let key = stack.key();
        if key.len() == 1 || self.places.len() == MOST_PLACES && !self.numbers.contains_key(&key) {
            return Place::Unknown;
        }
        Place::Code(*self.numbers.entry(key).or_insert_with(|| {
            self.places.push((stack, OnceCell::new()));
            self.places.len() as u64 - 1
        }))
    }

    pub fn is_direct(&self, number: u64) -> bool {
        self.places
            .get(number as usize)
            .is_some_and(|(stack, _)| stack.is_direct)
    }

    /// Whether any call has come through middleware.
    pub fn has_middleware(&self) -> bool {
        self.places.iter().any(|(stack, _)| stack.entry.is_some())
    }

    pub fn forget(&mut self, process: Pid) {
        self.seen.remove(&process);
        self.files.forget(process);
    }

    pub fn site(&self, number: u64) -> Option<&Site> {
        let (stack, site) = self.places.get(number as usize)?;
        Some(site.get_or_init(|| self.symbols.site(stack)))
    }
}
