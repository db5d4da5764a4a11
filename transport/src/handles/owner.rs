use std::cell::Cell;
use std::fmt;

use crate::{Job, Object, Result};

/// Closes an object once: when asked to, or else when dropped.
pub(super) struct Owner {
    pub job: Job,
    object: Object,
    is_closed: Cell<bool>,
}

impl Owner {
    pub fn new(job: &Job, object: Object) -> Self {
        Self {
            job: job.clone(),
            object,
            is_closed: Cell::new(false),
        }
    }

    pub fn close(&self) -> Result {
        if !self.is_closed.get() {
            self.job.transport().close(self.object)?;
            self.is_closed.set(true);
        }
        Ok(())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // There is nobody to tell; a transport releases what is left when it is dropped itself.
        let _ = self.close();
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.object.fmt(f)
    }
}
