//! Work that other threads submit to a rank's thread.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::{mpsc, oneshot};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use muslin_transport::{Error, Result};

type Work<S> = Box<dyn FnOnce(S) -> LocalBoxFuture<'static, ()> + Send>;

/// Lets any thread use `S`, such as an [`Endpoint`](crate::Endpoint), which stays on its own thread.
///
/// Threads race, so a simulated run repeats only if the rank itself submits the work.
///
/// ```no_run
/// use muslin::{Caps, Endpoint, Handle, Libfabric};
///
/// let job = Libfabric::new("tcp-rxm")?.attach()?;
/// let (handle, worker) = Handle::new(job.endpoint(Caps::MSG)?);
/// let other = std::thread::spawn(move || {
///     handle.submit(async |endpoint: Endpoint| endpoint.name()).wait()
/// });
/// pollster::block_on(worker); // or any other executor
/// println!("{:?}", other.join().unwrap()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Handle<S>(mpsc::UnboundedSender<Work<S>>);

impl<S: Clone + 'static> Handle<S> {
    /// A handle, and the future that does its work. Await that on this thread. It runs all that is
    /// submitted concurrently, and ends when the last handle has gone and the work is done.
    pub fn new(state: S) -> (Self, impl Future<Output = ()>) {
        let (sender, mut submitted) = mpsc::unbounded::<Work<S>>();
        let mut running = FuturesUnordered::new();
        let worker = poll_fn(move |cx| {
            // A batch is bounded, so that a busy thread cannot keep the earlier work from running.
            const BATCH: usize = 256;
            let (mut taken, mut is_closed) = (0, false);
            while !is_closed && let Poll::Ready(work) = submitted.poll_next_unpin(cx) {
                is_closed = work.is_none();
                running.extend(work.map(|work| work(state.clone())));
                taken += 1;
                if taken == BATCH {
                    cx.waker().wake_by_ref();
                    break;
                }
            }
            loop {
                match running.poll_next_unpin(cx) {
                    Poll::Ready(Some(())) => {}
                    Poll::Ready(None) if is_closed => return Poll::Ready(()),
                    _ => return Poll::Pending,
                }
            }
        });
        (Self(sender), worker)
    }

    /// Runs `work` on the worker's thread, whether or not the reply is awaited.
    pub fn submit<T, F>(&self, work: impl FnOnce(S) -> F + Send + 'static) -> Reply<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
    {
        let (sender, reply) = oneshot::channel();
        let work: Work<S> = Box::new(|state| {
            let running = work(state);
            Box::pin(async { _ = sender.send(running.await) })
        });
        // If the worker has gone, `sender` is dropped here, and the reply says so.
        let _ = self.0.unbounded_send(work);
        Reply(reply)
    }
}

impl<S> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Handle")
    }
}

/// The result of [`Handle::submit`]. Await it on any thread.
#[derive(Debug)]
#[must_use = "the work runs anyway, but only the reply shows how it ended"]
pub struct Reply<T>(oneshot::Receiver<Result<T>>);

impl<T> Reply<T> {
    /// Blocks until the work is done. On the worker's own thread that would be for ever.
    pub fn wait(self) -> Result<T> {
        pollster::block_on(self)
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Result<T>> {
        let gone = |_| Err(Error::Job("the handle's worker has been dropped".into()));
        (Pin::new(&mut self.0).poll(cx)).map(|reply| reply.unwrap_or_else(gone))
    }
}
