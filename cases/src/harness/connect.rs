//! The steps by which A connects to B.

use muslin_transport::{Code, Error, Event, EventKind, Info, Listener, Result};

use super::node::{A, B};
use super::state::{Harness, timed_out};

impl Harness {
    pub fn listen(&self) -> Result<Listener> {
        self[B].domain.listen(self[B].eq()?)
    }

    /// A asks to connect. Returns the request and its data, as B sees them.
    pub async fn request(&self, listener: &Listener, data: &[u8]) -> Result<(Box<Info>, Vec<u8>)> {
        let endpoint = self[A].open_endpoint(&self.info)?;
        endpoint.connect(&listener.name()?, data)?;
        let Event { kind, data, .. } = self.event(B).await.ok_or(timed_out("request"))?;
        match kind {
            EventKind::Request(info) => Ok((info, data)),
            other => Err(unexpected("request", &other)),
        }
    }

    pub(super) async fn connect(&self) -> Result {
        let listener = self.listen()?;
        let (request, _) = self.request(&listener, &[]).await?;
        self[B].open_endpoint(&request)?.accept(&[])?;
        for who in [A, B] {
            match self.event(who).await.ok_or(timed_out("connect"))?.kind {
                EventKind::Connected => {}
                other => return Err(unexpected("connect", &other)),
            }
        }
        Ok(())
    }
}

fn unexpected(step: &'static str, event: &EventKind) -> Error {
    match event {
        EventKind::Error(code) => Error::call(step, *code),
        _ => Error::call(step, Code::EOTHER),
    }
}
