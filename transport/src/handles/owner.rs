use std::cell::Cell;
use std::fmt;

use crate::{Job, Object, Result, Site};

/// Closes an object once: when asked to, or else when dropped.
pub(super) struct Owner {
    pub job: Job,
    /// `None` once closed.
    object: Cell<Option<Object>>,
}

impl Owner {
    pub fn new(job: &Job, object: Object) -> Self {
        Self {
            job: job.clone(),
            object: Cell::new(Some(object)),
        }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.object.get().is_none()
    }

    #[track_caller]
    pub fn close(&self) -> Result {
        if let Some(object) = self.object.get() {
            self.job.transport().close(object)?;
            self.object.set(None);
        }
        Ok(())
    }
}

/// Whether a call came from dropping a handle, so that the program never sees its result.
#[doc(hidden)]
pub fn is_drop(site: Site) -> bool {
    site.file() == file!()
}

impl Drop for Owner {
    fn drop(&mut self) {
        // There is nobody to tell; a transport releases what is left when it is dropped itself.
        let _ = self.close();
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.object.get() {
            Some(object) => object.fmt(f),
            None => f.write_str("closed"),
        }
    }
}
