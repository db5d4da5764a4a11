//! One pool of memory, registered on each NIC.

use muslin::{Access, Caps, Code, Endpoint, Hints, Job, Memory, Region, Result};

use crate::protocol::{NICS, Names};

pub(crate) struct Nic {
    pub endpoint: Endpoint,
    pub pool: Region,
}

impl Nic {
    pub fn open_all(job: &Job, pool: &Memory, access: Access) -> Result<[Self; NICS]> {
        let open = |index| {
            let mut hints = Hints::new(
                Caps::MSG | Caps::RMA | Caps::SEND | Caps::RECV | Caps::WRITE | Caps::REMOTE_WRITE,
            );
            hints.cq_data_size = 4;
            let endpoint = match job.endpoint(hints.clone().nic(index)) {
                // A host with one NIC gets a second domain on that.
                Err(error) if error.code() == Some(Code::ENODATA) => job.endpoint(hints)?,
                opened => opened?,
            };
            let pool = endpoint.register_memory(pool, access)?;
            Result::<_>::Ok(Self { endpoint, pool })
        };
        Ok([open(0)?, open(1)?])
    }
}

pub(crate) fn names([first, second]: &[Nic; NICS]) -> Result<Names> {
    Ok([first.endpoint.name()?, second.endpoint.name()?])
}

impl Drop for Nic {
    fn drop(&mut self) {
        // Before the pool, and at once: from here on no late write can land.
        let _ = self.endpoint.close();
    }
}
