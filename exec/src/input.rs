//! Standard input for a job that runs more than once.

use std::io::{self, Read};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::Error;

const MAX_MIB: usize = 64;

/// A stream that is kept as it arrives, so that every run can read it from the start.
#[derive(Clone, Default)]
pub struct Input(Arc<(Mutex<Received>, Condvar)>);

#[derive(Default)]
struct Received {
    bytes: Vec<u8>,
    /// Present once no more will come. It holds the reason if that is not the end of the stream.
    end: Option<Result<(), String>>,
}

impl Input {
    /// Reads `source` to its end, in the background.
    pub fn keep(source: impl Read + Send + 'static) -> Self {
        let input = Self::default();
        let shared = input.clone();
        std::thread::spawn(move || {
            let end = shared.receive(source);
            shared.with(|received| received.end = Some(end));
            shared.0.1.notify_all();
        });
        input
    }

    fn with<T>(&self, work: impl FnOnce(&mut Received) -> T) -> T {
        work(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn receive(&self, mut source: impl Read) -> Result<(), String> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let len = match source.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(len) => len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(format!("cannot read standard input: {error}")),
            };
            let total = self.with(|received| {
                received.bytes.extend(&buffer[..len]);
                received.bytes.len()
            });
            if total > MAX_MIB << 20 {
                return Err(format!(
                    "standard input is over {MAX_MIB} MiB, the most that is kept for a job that runs \
                     more than once; let the program open a file"
                ));
            }
        }
    }

    /// Waits at most this long for the stream to end, and says whether it has.
    pub fn ends_within(&self, limit: Duration) -> bool {
        let (received, changed) = &*self.0;
        let received = received.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = changed.wait_timeout_while(received, limit, |it| it.end.is_none());
        waited.is_ok_and(|(received, _)| received.end.is_some())
    }

    /// Calls `look` with the bytes so far, and whether they are the whole stream.
    pub(crate) fn so_far<T>(&self, look: impl FnOnce(&[u8], bool) -> T) -> Result<T, Error> {
        self.with(|received| match &received.end {
            Some(Err(why)) => Err(Error::Usage(why.clone())),
            end => Ok(look(&received.bytes, end.is_some())),
        })
    }
}
