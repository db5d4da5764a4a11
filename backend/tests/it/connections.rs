//! Connected endpoints.

use muslin_transport::{
    Addr, Caps, Code, Domain, Endpoint, EndpointType, EventKind, EventQueue, Flags, Hints, Info,
    Job, Listener, Object, Op, Result,
};

use crate::support::{chosen_provider, on, passes, pattern, refused};

struct Side {
    domain: Domain,
    eq: EventQueue,
    listener: Listener,
    /// The name of rank 0's listener.
    server: Vec<u8>,
}

impl Side {
    async fn open(job: &Job) -> Result<Self> {
        let domain =
            job.domain(&job.get_info(&Hints::new(Caps::MSG).endpoint(EndpointType::Msg))?)?;
        let eq = domain.event_queue()?;
        let listener = domain.listen(&eq)?;
        let server = job.exchange(&listener.name()?).await?[0].to_vec();
        Ok(Self {
            domain,
            eq,
            listener,
            server,
        })
    }

    fn endpoint(&self, info: &Info) -> Result<Endpoint> {
        let endpoint = self.domain.endpoint(info)?;
        endpoint.bind_eq(&self.eq)?;
        endpoint.bind_cq(&self.domain.cq(0)?, Flags::SEND | Flags::RECV)?;
        endpoint.enable()?;
        Ok(endpoint)
    }

    async fn request(&self) -> Result<Box<Info>> {
        let event = self.eq.next().await?;
        assert_eq!(event.object, Some(Object::Listener(self.listener.id())));
        assert!(event.data.starts_with(b"hello"), "{event:?}");
        match event.kind {
            EventKind::Request(info) => Ok(info),
            other => panic!("{other:?}"),
        }
    }
}

fn provider() -> String {
    chosen_provider().unwrap_or("tcp".into())
}

#[test]
#[ignore = "needs libfabric: tcp"]
fn a_connection_carries_a_message_and_shuts_down() {
    let _ = passes(on(&provider()), |job| async move {
        let side = Side::open(&job).await?;
        let is_server = job.rank() == 0;
        let info = if is_server {
            *side.request().await?
        } else {
            side.domain.info().clone()
        };
        let endpoint = side.endpoint(&info)?;
        let region = endpoint.buffer(64)?;
        refused(
            endpoint.post(&Op::send(&region, Addr::UNSPEC)),
            Code::EOPBADSTATE,
        );
        if is_server {
            refused(side.domain.endpoint(&info), Code::EINVAL);
            refused(side.listener.reject(&info, b""), Code::EINVAL);
            let received = endpoint.recv(&region);
            endpoint.accept(b"welcome")?;
            assert_eq!(side.eq.next().await?.kind, EventKind::Connected);
            assert_eq!(
                (received.await?.len, region.span(..).to_vec()?),
                (64, pattern(64, 0))
            );
            endpoint.send(region.span(..8), Addr::UNSPEC).await?;
            endpoint.barrier().await?;
            let event = loop {
                endpoint.rx_cq()?.progress()?;
                match side.eq.poll()? {
                    Some(event) => break event,
                    None => job.idle().await,
                }
            };
            assert_eq!(
                (event.kind, event.object),
                (EventKind::Shutdown, Some(Object::Endpoint(endpoint.id())))
            );
        } else {
            refused(endpoint.accept(b""), Code::EOPBADSTATE);
            refused(endpoint.connect(&side.server, &[0; 5000]), Code::EINVAL);
            let reply = endpoint.buffer(64)?;
            let replied = endpoint.recv(&reply);
            endpoint.connect(&side.server, b"hello")?;
            let event = side.eq.next().await?;
            assert!(
                event.kind == EventKind::Connected && event.data.starts_with(b"welcome"),
                "{event:?}"
            );
            region.write(0, &pattern(64, 0))?;
            endpoint.send(&region, Addr::UNSPEC).await?;
            assert_eq!(
                (replied.await?.len, reply.span(..8).to_vec()?),
                (8, pattern(8, 0))
            );
            endpoint.barrier().await?;
            endpoint.shutdown()?;
        }
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp"]
fn a_rejection_reaches_the_caller_with_its_data() {
    let _ = passes(on(&provider()), |job| async move {
        let side = Side::open(&job).await?;
        if job.rank() == 0 {
            let request = side.request().await?;
            side.listener.reject(&request, b"full")?;
            refused(side.listener.reject(&request, b"full"), Code::EINVAL);
            refused(side.eq.close(), Code::EBUSY);
        } else {
            let endpoint = side.endpoint(side.domain.info())?;
            endpoint.connect(&side.server, b"hello")?;
            let event = side.eq.next().await?;
            assert_eq!(event.kind, EventKind::Error(Code::ECONNREFUSED));
            assert!(event.data.starts_with(b"full"), "{event:?}");
        }
        job.barrier().await
    });
}

#[test]
#[ignore = "needs libfabric: tcp"]
fn a_request_dies_with_its_listener() {
    let _ = passes(on(&provider()), |job| async move {
        let side = Side::open(&job).await?;
        if job.rank() == 0 {
            let request = side.request().await?;
            side.listener.close()?;
            refused(side.domain.endpoint(&request), Code::EINVAL);
        } else {
            let endpoint = side.endpoint(side.domain.info())?;
            endpoint.connect(&side.server, b"hello")?;
            assert_eq!(
                side.eq.next().await?.kind,
                EventKind::Error(Code::ECONNREFUSED)
            );
        }
        job.barrier().await
    });
}
