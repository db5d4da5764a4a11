//! Which domains have a peer in this process, for [`SharesMappings`](super::Quirk::SharesMappings).
//! One that has none can close without crashing anybody.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// The names that this process's endpoints have given out, each with its domain's flag.
type Names = BTreeMap<Vec<u8>, Weak<AtomicBool>>;

fn names() -> MutexGuard<'static, Names> {
    static NAMES: Mutex<Names> = Mutex::new(BTreeMap::new());
    NAMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether one domain has had such a peer.
#[derive(Default)]
pub(super) struct Neighbours(Arc<AtomicBool>);

/// Keeps other threads from inserting a name while its endpoint closes.
pub(super) struct Alone {
    _names: MutexGuard<'static, Names>,
}

impl Neighbours {
    pub fn note_own_name(&self, name: &[u8]) {
        let mut names = names();
        names.retain(|_, flag| flag.strong_count() > 0);
        names.insert(key_of(name), Arc::downgrade(&self.0));
    }

    pub fn note_peer(&self, name: &[u8]) {
        let names = names();
        let theirs = names.get(&key_of(name)).and_then(Weak::upgrade);
        if let Some(theirs) = theirs.filter(|it| !Arc::ptr_eq(it, &self.0)) {
            theirs.store(true, Relaxed);
            self.0.store(true, Relaxed);
        }
    }

    pub fn alone(&self) -> Option<Alone> {
        let _names = names();
        (!self.0.load(Relaxed)).then_some(Alone { _names })
    }
}

/// shm's names are C strings, so it ignores whatever follows their end.
fn key_of(name: &[u8]) -> Vec<u8> {
    let is_text = name.starts_with(b"fi_");
    name.iter()
        .copied()
        .take_while(|byte| !is_text || *byte != 0)
        .collect()
}
