use std::cell::Cell;
use std::fmt;

use crate::{Object, Result, Site};

/// What an [`Owner`] closes its object through.
pub(crate) trait Close {
    #[track_caller]
    fn close_object(&self, object: Object) -> Result;
}

/// Closes an object once: when asked to, or else when dropped.
pub(crate) struct Owner<J: Close> {
    /// The rank's `Job`. A region, which the `Transport` trait names, holds only the transport.
    pub job: J,
    /// `None` once closed.
    object: Cell<Option<Object>>,
}

impl<J: Close + Clone> Owner<J> {
    pub fn new(job: &J, object: Object) -> Self {
        Self {
            job: job.clone(),
            object: Cell::new(Some(object)),
        }
    }
}

impl<J: Close> Owner<J> {
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.object.get().is_none()
    }

    #[track_caller]
    pub fn close(&self) -> Result {
        if let Some(object) = self.object.get() {
            self.job.close_object(object)?;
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

impl<J: Close> Drop for Owner<J> {
    fn drop(&mut self) {
        // A drop cannot report an error. The transport frees what is left when it is dropped
        // itself.
        let _ = self.close();
    }
}

impl<J: Close> fmt::Debug for Owner<J> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.object.get() {
            Some(object) => object.fmt(f),
            None => f.write_str("closed"),
        }
    }
}
