//! The ordinary set-up, in one call.

use crate::{
    Caps, Code, Endpoint, EndpointOption, EndpointType, Error, Flags, Hints, Job, Result, Site,
};

/// The choices that [`Job::open`] offers. [`Caps`] and [`Hints`] convert to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// What to ask of the provider.
    pub hints: Hints,
    /// The size of each CQ, or 0 for the provider's default.
    pub cq_size: usize,
    /// The directions, `FI_SEND` and `FI_RECV`, whose CQ is bound with `FI_SELECTIVE_COMPLETION`.
    pub selective: Flags,
    /// Options to set before the endpoint is enabled. shm 1.17 crashes at that: its model does too,
    /// while the backend sets them afterwards.
    pub options: Vec<EndpointOption>,
}

impl From<Hints> for Setup {
    fn from(hints: Hints) -> Self {
        Self {
            hints,
            cq_size: 0,
            selective: Flags::empty(),
            options: Vec::new(),
        }
    }
}

impl From<Caps> for Setup {
    fn from(caps: Caps) -> Self {
        Hints::new(caps).into()
    }
}

impl Job {
    /// Opens and enables an RDM or datagram endpoint, with a domain, an address vector and a CQ for
    /// each direction. All ranks must call it, and rank `n` is then `Addr::rank(n)`.
    #[track_caller]
    pub fn open<S: Into<Setup>>(
        &self,
        setup: S,
    ) -> impl Future<Output = Result<Endpoint>> + use<S> {
        let opened = self.endpoint(setup);
        let (job, site) = (self.clone(), Site::caller());
        async move {
            let endpoint = opened?;
            let names = job.exchange_at(&endpoint.name()?, site).await?;
            endpoint.av()?.insert_all(&names)?;
            // No message may reach a rank that does not know its sender yet.
            job.exchange_at(&[], site).await?;
            Ok(endpoint)
        }
    }

    /// As [`Self::open`], with no other rank taking part. The address vector starts empty, and
    /// peers [join it](crate::Av::insert) whenever their names come.
    #[track_caller]
    pub fn endpoint(&self, setup: impl Into<Setup>) -> Result<Endpoint> {
        let mut setup = setup.into();
        if *setup.hints.endpoint.get_or_insert(EndpointType::Rdm) == EndpointType::Msg {
            let reason = "a connected endpoint is set up with listen, connect and accept";
            return Err(Error::refused("Job::open", Code::EINVAL, reason));
        }
        setup.hints.av_type = Some(crate::AvType::Table);
        let info = self.get_info(&setup.hints)?;
        let domain = self.domain(&info)?;
        let endpoint = domain.endpoint(&info)?;
        endpoint.bind_av(&domain.av()?)?;
        for direction in [Flags::SEND, Flags::RECV] {
            let cq = domain.cq(setup.cq_size)?;
            endpoint.bind_cq_as(&cq, direction, setup.selective.contains(direction))?;
        }
        for option in setup.options {
            endpoint.set_option(option)?;
        }
        endpoint.enable()?;
        Ok(endpoint)
    }
}
