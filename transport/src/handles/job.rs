use std::cell::{Cell, RefCell};
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::backlog::Backlog;
use super::tickets::Tickets;
use crate::layer::Layered;
use crate::owner::Close;
use crate::{
    Awaited, Gathered, Hints, Info, Layer, Object, Region, RemoteSpan, Result, Site, Transport,
};

/// One rank's handle on its job, and the way to everything else.
///
/// The barrier, the exchange and `sleep` work outside the fabric, and drive no progress on it.
#[derive(Clone)]
pub struct Job(pub(super) Rc<Shared>);

pub(super) struct Shared {
    pub transport: Rc<dyn Transport>,
    pub tickets: RefCell<Tickets>,
    /// The unlayered job, whose backlog all its layers share. `None` for that job itself.
    base: Option<Job>,
    backlog: Backlog,
    /// How many awaited peeks in a row have found nothing.
    pub missed_peeks: Cell<u32>,
}

impl Job {
    /// Wraps a transport. Runners do this for each rank.
    pub fn new(transport: Rc<dyn Transport>) -> Self {
        Self::over(transport, None)
    }

    /// The same job, with `layer` between it and the transport for all that is opened from it.
    pub fn layer(&self, layer: impl Layer + 'static) -> Self {
        let inner = self.0.transport.clone();
        Self::over(Rc::new(Layered { inner, layer }), Some(self.base().clone()))
    }

    fn over(transport: Rc<dyn Transport>, base: Option<Self>) -> Self {
        Self(Rc::new(Shared {
            transport,
            tickets: RefCell::default(),
            base,
            backlog: Backlog::default(),
            missed_peeks: Cell::new(0),
        }))
    }

    #[inline(always)]
    fn base(&self) -> &Self {
        self.0.base.as_ref().unwrap_or(self)
    }

    #[inline(always)]
    pub(super) fn backlog(&self) -> &Backlog {
        &self.base().0.backlog
    }

    #[inline]
    pub(super) fn transport(&self) -> &dyn Transport {
        &*self.0.transport
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.transport().rank()
    }

    /// How many ranks the job has.
    pub fn size(&self) -> usize {
        self.transport().size()
    }

    /// The seed of this run, for a program that makes choices of its own.
    pub fn seed(&self) -> u64 {
        self.transport().seed()
    }

    /// The time since this rank started: virtual in the simulator, and monotonic otherwise.
    #[track_caller]
    pub fn now(&self) -> Duration {
        self.transport().now()
    }

    /// Adds a named value to the run's [`Report`](crate::Report), or replaces it.
    pub fn observe(&self, name: &str, value: impl fmt::Display) {
        self.transport().observe(name, &value.to_string());
    }

    /// `fi_getinfo`: the provider's best answer, or `FI_ENODATA` with the reason.
    #[track_caller]
    pub fn get_info(&self, hints: &Hints) -> Result<Info> {
        self.transport().get_info(hints)
    }

    /// Gives every rank the bytes of every rank. All ranks must call it, in the same order.
    #[track_caller]
    pub fn exchange(&self, bytes: &[u8]) -> impl Future<Output = Result<Gathered>> + use<> {
        self.exchange_at(bytes, Site::caller())
    }

    pub(super) fn exchange_at(
        &self,
        bytes: &[u8],
        site: Site,
    ) -> impl Future<Output = Result<Gathered>> + use<> {
        let job = self.clone();
        let round = job.transport().contribute(bytes);
        poll_fn(move |cx| {
            let round = round.clone()?;
            if let Some(gathered) = job.transport().gathered(round)? {
                return Poll::Ready(Ok(gathered));
            }
            job.transport()
                .wait(Awaited::Exchange(round), site, cx.waker());
            Poll::Pending
        })
    }

    /// Waits for all ranks. [`Endpoint::barrier`](crate::Endpoint::barrier) also drives progress.
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result> + use<> {
        let exchange = self.exchange(&[]);
        async { exchange.await.map(drop) }
    }

    /// Exchanges addresses and keys: returns every rank's region, for RMA and atomics.
    #[track_caller]
    pub fn share(&self, region: &Region) -> impl Future<Output = Result<Vec<RemoteSpan>>> + use<> {
        let exchange = self.exchange(&region.remote().to_bytes());
        async { exchange.await?.iter().map(RemoteSpan::from_bytes).collect() }
    }

    /// Lets time pass, as computation would.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + use<> {
        let (job, site) = (self.clone(), Site::caller());
        let until = job.now().saturating_add(duration);
        poll_fn(move |cx| {
            if job.now() >= until {
                return Poll::Ready(());
            }
            job.transport().wait(Awaited::Time(until), site, cx.waker());
            Poll::Pending
        })
    }

    /// Awaits `future` for at most this long. An operation that is dropped goes on, so pass
    /// `&mut pending` in order to [cancel](crate::Pending::cancel) it or to await it again.
    #[track_caller]
    pub fn timeout<F: Future>(
        &self,
        limit: Duration,
        future: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        until(future, self.sleep(limit))
    }

    /// Makes a value, such as a server's name, known to every rank, or replaces it. Unlike an
    /// exchange, it waits for nobody.
    pub fn publish(&self, key: &str, value: &[u8]) -> Result {
        self.transport().publish(key, value)
    }

    /// The latest value that any rank has published under this key. It waits for the first.
    #[track_caller]
    pub fn lookup(&self, key: &str) -> impl Future<Output = Result<Vec<u8>>> + use<> {
        let (job, key) = (self.clone(), key.to_owned());
        self.poll_until(Awaited::Published, Site::caller(), move || {
            job.transport().published(&key)
        })
    }

    /// Runs a server that would wait for requests for ever, and stops it once every other rank
    /// has ended or is a server too. That is no hang.
    #[track_caller]
    pub fn serve<F: Future<Output = Result>>(
        &self,
        server: F,
    ) -> impl Future<Output = Result> + use<F> {
        let (job, site) = (self.clone(), Site::caller());
        job.transport().serve();
        let clients_end = poll_fn(move |cx| {
            if job.transport().serve() {
                return Poll::Ready(());
            }
            job.transport().wait(Awaited::Clients, site, cx.waker());
            Poll::Pending
        });
        async { until(server, clients_end).await.unwrap_or(Ok(())) }
    }

    /// How often a `restart` fault has killed this rank and started its program again.
    pub fn restarts(&self) -> u32 {
        self.transport().restarts()
    }

    /// Ends one turn of a polling loop. The simulator resumes it when something may have changed.
    ///
    /// Every loop that polls must await this: without it virtual time stands still, and the run
    /// ends with a `spin` finding.
    #[track_caller]
    pub fn idle(&self) -> impl Future<Output = ()> + use<> {
        let (job, site) = (self.clone(), Site::caller());
        let mut has_waited = false;
        poll_fn(move |cx| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            job.retry_posts();
            job.transport().wait(Awaited::Change, site, cx.waker());
            Poll::Pending
        })
    }

    /// A future that tries `attempt` whenever `awaited` may have come.
    pub(super) fn poll_until<T, F: FnMut() -> Result<Option<T>>>(
        &self,
        awaited: Awaited,
        site: Site,
        mut attempt: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let job = self.clone();
        poll_fn(move |cx| {
            job.retry_posts();
            if let Some(value) = attempt()? {
                return Poll::Ready(Ok(value));
            }
            // The attempt drove progress, which may have made room.
            job.retry_posts();
            job.transport().wait(awaited, site, cx.waker());
            Poll::Pending
        })
    }
}

/// The output of `future`, or `None` if `end` comes first.
async fn until<F: Future>(future: F, end: impl Future<Output = ()>) -> Option<F::Output> {
    let (mut future, mut end) = (pin!(future), pin!(end));
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => end.as_mut().poll(cx).map(|()| None),
    })
    .await
}

impl Close for Job {
    fn close_object(&self, object: Object) -> Result {
        self.transport().close(object)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank(), self.size())
    }
}
