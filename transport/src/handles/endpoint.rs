use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use super::tickets::Ticket;
use crate::owner::Owner;
use crate::{
    Access, Addr, AtomicOp, Av, Awaited, Binding, Code, Counter, Cq, Datatype, Domain, EndpointId,
    EndpointOption, Error, EventQueue, Flags, Info, Job, Memory, Object, Op, OpKind, Pending,
    Region, RegionSpec, RemoteSpan, Result, Site, Span, Submitted,
};

/// An endpoint of any type. [`Job::open`] gives one that is ready to use.
///
/// There are three ways to post an [`Op`]:
///
/// | Method | After `FI_EAGAIN` | Gives |
/// |---|---|---|
/// | [`post`](Self::post) | returns it | what the call returned |
/// | [`submit`](Self::submit) | retries | a future of the post's acceptance |
/// | [`start`](Self::start) | retries | a future of the completion |
///
/// All three post at once, not when awaited. [`send`](Self::send) and the like are short for
/// `start`.
#[derive(Clone, Debug)]
pub struct Endpoint(Rc<Inner>);

/// Fields drop in order. `owner` is first, so that the endpoint closes before what it is bound to.
#[derive(Debug)]
struct Inner {
    owner: Owner<Job>,
    id: EndpointId,
    info: Rc<Info>,
    bound: RefCell<Bound>,
    domain: Domain,
}

#[derive(Debug, Default)]
struct Bound {
    /// The transmit and the receive CQ, and whether each is selective.
    cqs: [Option<(Cq, bool)>; 2],
    av: Option<Av>,
    eq: Option<EventQueue>,
    counters: Vec<Counter>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.owner.job.abandon_posts(self.id);
        if let Some(av) = &self.bound.get_mut().av {
            av.endpoints().borrow_mut().retain(|id| *id != self.id);
        }
    }
}

/// Set-up and teardown.
impl Endpoint {
    #[inline]
    pub(super) fn job(&self) -> &Job {
        &self.0.owner.job
    }

    /// The transport's number for it.
    #[inline]
    pub fn id(&self) -> EndpointId {
        self.0.id
    }

    /// The [`Info`] that it was opened with.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// The domain that it belongs to.
    pub fn domain(&self) -> &Domain {
        &self.0.domain
    }

    /// Binds an address vector.
    #[track_caller]
    pub fn bind_av(&self, av: &Av) -> Result {
        self.job()
            .transport()
            .bind(self.id(), Binding::Av(av.id()))?;
        self.0.bound.borrow_mut().av = Some(av.clone());
        av.endpoints().borrow_mut().push(self.id());
        Ok(())
    }

    /// Binds a CQ for `FI_SEND` (which is `FI_TRANSMIT`), `FI_RECV` or both.
    #[track_caller]
    pub fn bind_cq(&self, cq: &Cq, directions: Flags) -> Result {
        self.bind_cq_as(cq, directions, false)
    }

    /// Binds a CQ with `FI_SELECTIVE_COMPLETION`: a success is reported only with `FI_COMPLETION`.
    #[track_caller]
    pub fn bind_selective_cq(&self, cq: &Cq, directions: Flags) -> Result {
        self.bind_cq_as(cq, directions, true)
    }

    #[track_caller]
    pub(super) fn bind_cq_as(&self, cq: &Cq, directions: Flags, selective: bool) -> Result {
        self.job().transport().bind(
            self.id(),
            Binding::Cq {
                cq: cq.id(),
                directions,
                selective,
            },
        )?;
        let mut bound = self.0.bound.borrow_mut();
        for (slot, direction) in bound.cqs.iter_mut().zip([Flags::SEND, Flags::RECV]) {
            if directions.contains(direction) {
                *slot = Some((cq.clone(), selective));
            }
        }
        Ok(())
    }

    /// Binds a counter for the kinds of operation that the flags name, such as `FI_SEND`.
    #[track_caller]
    pub fn bind_counter(&self, counter: &Counter, operations: Flags) -> Result {
        self.job()
            .transport()
            .bind(self.id(), Binding::Counter(counter.id(), operations))?;
        self.0.bound.borrow_mut().counters.push(counter.clone());
        Ok(())
    }

    /// Binds the event queue that a connected endpoint needs.
    #[track_caller]
    pub fn bind_eq(&self, eq: &EventQueue) -> Result {
        self.job()
            .transport()
            .bind(self.id(), Binding::Eq(eq.id()))?;
        self.0.bound.borrow_mut().eq = Some(eq.clone());
        Ok(())
    }

    /// `fi_setopt`
    #[track_caller]
    pub fn set_option(&self, option: EndpointOption) -> Result {
        self.job().transport().set_option(self.id(), option)
    }

    /// `fi_enable`
    #[track_caller]
    pub fn enable(&self) -> Result {
        self.job().transport().enable(self.id())
    }

    /// `fi_getname`: what a peer inserts into its address vector.
    pub fn name(&self) -> Result<Vec<u8>> {
        self.job().transport().name(Object::Endpoint(self.id()))
    }

    /// Its transmit CQ, or `FI_ENOCQ`.
    pub fn tx_cq(&self) -> Result<Cq> {
        self.cq_for(false)
            .ok_or(Error::call("Endpoint::tx_cq", Code::ENOCQ))
    }

    /// Its receive CQ, or `FI_ENOCQ`.
    pub fn rx_cq(&self) -> Result<Cq> {
        self.cq_for(true)
            .ok_or(Error::call("Endpoint::rx_cq", Code::ENOCQ))
    }

    /// Its address vector, or `FI_ENOAV`.
    pub fn av(&self) -> Result<Av> {
        self.0
            .bound
            .borrow()
            .av
            .clone()
            .ok_or(Error::call("Endpoint::av", Code::ENOAV))
    }

    #[inline]
    pub(super) fn cq_for(&self, is_receive: bool) -> Option<Cq> {
        self.0.bound.borrow().cqs[usize::from(is_receive)]
            .as_ref()
            .map(|(cq, _)| cq.clone())
    }

    /// The default flags of a direction, if its CQ is selective.
    #[inline]
    pub(super) fn selective_defaults(&self, is_receive: bool) -> Option<Flags> {
        match self.0.bound.borrow().cqs[usize::from(is_receive)] {
            Some((_, true)) if is_receive => Some(self.0.info.rx_flags),
            Some((_, true)) => Some(self.0.info.tx_flags),
            _ => None,
        }
    }

    /// Allocates and registers `len` zeroed bytes, bound to this endpoint if the provider wants that.
    #[track_caller]
    pub fn register(&self, len: usize, access: Access) -> Result<Region> {
        self.register_with(&RegionSpec::new(len, access))
    }

    /// As [`Self::register`], with every choice.
    #[track_caller]
    pub fn register_with(&self, spec: &RegionSpec) -> Result<Region> {
        let spec = RegionSpec {
            endpoint: Some(self.id()),
            ..*spec
        };
        self.domain().register_with(&spec)
    }

    /// Registers memory that the program owns, bound to this endpoint if the provider wants that.
    #[track_caller]
    pub fn register_memory(&self, memory: &Memory, access: Access) -> Result<Region> {
        self.domain()
            .register_bound(memory, access, Some(self.id()))
    }

    /// Registers `len` zeroed bytes for this rank's own operations.
    #[track_caller]
    pub fn buffer(&self, len: usize) -> Result<Region> {
        self.register(len, Access::LOCAL)
    }

    /// `fi_connect`, to a listener's name. The outcome comes on the event queue.
    #[track_caller]
    pub fn connect(&self, name: &[u8], data: &[u8]) -> Result {
        self.job().transport().connect(self.id(), name, data)
    }

    /// `fi_accept`, on an endpoint that was opened from a request's info.
    #[track_caller]
    pub fn accept(&self, data: &[u8]) -> Result {
        self.job().transport().accept(self.id(), data)
    }

    /// `fi_shutdown`
    #[track_caller]
    pub fn shutdown(&self) -> Result {
        self.job().transport().shutdown(self.id())
    }

    /// `fi_close`, now. Operations in flight are discarded, and their futures end with `FI_ECANCELED`.
    #[track_caller]
    pub fn close(&self) -> Result {
        self.0.owner.close()?;
        self.job().abandon_posts(self.id());
        if self.job().0.tickets.borrow().is_any_waiting() {
            self.job().transport().wake();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.0.owner.is_closed()
    }
}

/// Transfers.
impl Endpoint {
    /// Posts once, and may return `FI_EAGAIN`. The caller reads the completion from the CQ.
    ///
    /// It never overtakes an operation to the same peer that `submit` or `start` is still retrying.
    #[inline]
    pub fn post(&self, op: &Op) -> Result {
        Ticket::check_context(op)?;
        if self.job().backlog().is_blocked(self.id(), op) {
            self.job().retry_posts();
        }
        self.job().post_in_turn(self.id(), op)
    }

    /// Posts, and retries until the post is accepted. The caller reads the completion from the CQ.
    #[inline(always)]
    pub fn submit(&self, op: Op) -> Submitted {
        Submitted::start(self, &op)
    }

    /// Posts with a context of its own, and with `FI_COMPLETION` if the CQ is selective. An
    /// operation that has a context, or `FI_CLAIM`, is refused: [`Self::submit`] takes those.
    #[inline(always)]
    pub fn start(&self, mut op: Op) -> Pending {
        Pending::start(self, &mut op)
    }

    /// `fi_send`
    #[track_caller]
    #[inline]
    pub fn send(&self, from: impl Into<Span>, to: Addr) -> Pending {
        self.start(Op::send(from, to))
    }

    /// `fi_recv`, from any peer.
    #[track_caller]
    #[inline]
    pub fn recv(&self, into: impl Into<Span>) -> Pending {
        self.start(Op::recv(into))
    }

    /// `fi_tsend`
    #[track_caller]
    #[inline]
    pub fn tsend(&self, from: impl Into<Span>, to: Addr, tag: u64) -> Pending {
        self.start_tagged(&mut Op::send(from, to), tag)
    }

    /// `fi_trecv`, from any peer.
    #[track_caller]
    #[inline]
    pub fn trecv(&self, into: impl Into<Span>, tag: u64) -> Pending {
        self.start_tagged(&mut Op::recv(into), tag)
    }

    /// Sets the tag in place, since moving an `Op` is a copy that shows in profiles.
    #[inline(always)]
    fn start_tagged(&self, op: &mut Op, tag: u64) -> Pending {
        op.tag = Some(tag);
        Pending::start(self, op)
    }

    /// `fi_write`
    #[track_caller]
    pub fn write(&self, from: impl Into<Span>, to: Addr, target: RemoteSpan) -> Pending {
        self.start(Op::write(from, to, target))
    }

    /// `fi_read`
    #[track_caller]
    pub fn read(&self, into: impl Into<Span>, from: Addr, origin: RemoteSpan) -> Pending {
        self.start(Op::read(into, from, origin))
    }

    /// `fi_cancel`, of an operation that was posted with this context.
    #[track_caller]
    pub fn cancel(&self, context: u64) -> Result {
        self.job().transport().cancel(self.id(), context)
    }

    /// `fi_atomicvalid` and its variants: how many elements one such atomic may have.
    #[track_caller]
    pub fn atomic_limit(&self, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize> {
        self.job()
            .transport()
            .atomic_limit(self.id(), kind, op, datatype)
    }

    /// Waits for all ranks, and meanwhile drives progress on this endpoint's CQs. Entries are kept
    /// for later reads. End with this where peers may still need this rank.
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result> + use<> {
        let (endpoint, site) = (self.clone(), Site::caller());
        let exchange = self.job().exchange_at(&[], site);
        async move {
            let mut exchange = pin!(exchange);
            poll_fn(|cx| {
                endpoint.job().retry_posts();
                let cqs = [false, true].map(|is_receive| endpoint.cq_for(is_receive));
                cqs.iter().flatten().try_for_each(Cq::progress)?;
                let done = exchange.as_mut().poll(cx)?;
                if done.is_pending() {
                    endpoint
                        .job()
                        .transport()
                        .wait(Awaited::Progress, site, cx.waker());
                    return Poll::Pending;
                }
                Poll::Ready(Ok(()))
            })
            .await
        }
    }
}

impl Domain {
    /// `fi_endpoint`. Bind and enable it next.
    #[track_caller]
    pub fn endpoint(&self, info: &Info) -> Result<Endpoint> {
        let id = self.job().transport().open_endpoint(self.id(), info)?;
        Ok(Endpoint(Rc::new(Inner {
            owner: Owner::new(self.job(), Object::Endpoint(id)),
            id,
            info: super::domain::shared(info),
            bound: RefCell::default(),
            domain: self.clone(),
        })))
    }
}
