//! Rust's futures as Python's awaitables, and back.
//!
//! A [`Pending`] yields itself. Whatever drives the coroutine then polls the Rust future, without the
//! interpreter, and resumes the coroutine once that is ready.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use pyo3::exceptions::{
    PyRecursionError, PyRuntimeError, PyStopIteration, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use pyo3::types::iterator::PySendResult;
use pyo3::{IntoPyObjectExt, intern};

use crate::errors::to_python;
use crate::queues::Completion;
use crate::rank::{Held, Rank};

pub(crate) type Outcome = PyResult<Py<PyAny>>;

enum State {
    /// Its spans keep their regions open, as a variable would in Rust.
    Operation(muslin::Pending, #[allow(dead_code)] Vec<muslin::Span>),
    Other(Pin<Box<dyn Future<Output = Outcome>>>),
    Done(Outcome),
}

struct Slot {
    state: RefCell<State>,
    /// How many coroutines are suspended on it.
    waiters: Cell<usize>,
}

impl Slot {
    fn poll(&self, cx: &mut Context) -> Poll<()> {
        // It is borrowed only if it awaits itself, which never ends.
        let Ok(mut state) = self.state.try_borrow_mut() else {
            return Poll::Pending;
        };
        let outcome = match &mut *state {
            State::Operation(pending, _) => {
                to_outcome(ready!(Pin::new(pending).poll(cx)).map(Completion))
            }
            State::Other(future) => ready!(future.as_mut().poll(cx)),
            State::Done(_) => return Poll::Ready(()),
        };
        let finished = std::mem::replace(&mut *state, State::Done(outcome));
        drop((state, finished));
        if self.waiters.get() > 1 {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(())
    }
}

/// Closes the coroutines that a rank's combinators still hold.
pub(crate) fn abandon_all(rank: &Rank) {
    for slot in rank.all::<Slot>() {
        let ended = State::Done(Err(PyRuntimeError::new_err("its rank has ended")));
        let old = slot
            .state
            .try_borrow_mut()
            .map(|mut it| std::mem::replace(&mut *it, ended));
        drop(old);
    }
}

fn to_outcome<T: for<'py> IntoPyObject<'py>>(result: muslin::Result<T>) -> Outcome {
    Python::attach(|py| result.map_err(to_python)?.into_py_any(py))
}

/// An operation or a wait. Awaiting it gives its result, as often as you like.
#[pyclass(frozen, generic, module = "muslin")]
pub(crate) struct Pending(Held<Slot>);

impl Pending {
    fn new(state: State) -> PyResult<Self> {
        let (state, waiters) = (RefCell::new(state), Cell::new(0));
        Held::new(Slot { state, waiters }).map(Self)
    }

    pub fn operation(pending: muslin::Pending, spans: Vec<muslin::Span>) -> PyResult<Self> {
        Self::new(State::Operation(pending, spans))
    }

    pub fn of<T: for<'py> IntoPyObject<'py>>(
        future: impl Future<Output = muslin::Result<T>> + 'static,
    ) -> PyResult<Self> {
        Self::of_outcome(async { to_outcome(future.await) })
    }

    /// For a future of nothing, which Python calls `None`.
    pub fn of_unit(future: impl Future<Output = muslin::Result> + 'static) -> PyResult<Self> {
        Self::of(async { future.await.map(|()| None::<bool>) })
    }

    pub fn of_outcome(future: impl Future<Output = Outcome> + 'static) -> PyResult<Self> {
        Self::new(State::Other(Box::pin(future)))
    }
}

#[pymethods]
impl Pending {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        let (slot, py) = (this.get().0.get()?, this.py());
        match slot.state.try_borrow().as_deref() {
            Ok(State::Done(Ok(value))) => Err(PyStopIteration::new_err((value.clone_ref(py),))),
            Ok(State::Done(Err(error))) => Err(error.clone_ref(py)),
            _ => Ok(this),
        }
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// `fi_cancel`. If it succeeds, awaiting the operation raises `FI_ECANCELED`.
    fn cancel(&self) -> PyResult<()> {
        let is_operation = self
            .0
            .call(|slot| match slot.state.try_borrow().as_deref() {
                Ok(State::Operation(pending, _)) => pending.cancel().map(|()| true),
                Ok(State::Done(_)) => Ok(true),
                _ => Ok(false),
            })?;
        is_operation.then_some(()).ok_or_else(|| {
            PyTypeError::new_err("only an operation that was started can be cancelled")
        })
    }
}

/// One level of nested combinators. Each takes room on the thread's stack, which Python does not guard.
struct Level;

thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });

impl Level {
    fn enter() -> PyResult<Self> {
        const DEEPEST: u32 = 200;
        DEPTH.set(DEPTH.get() + 1);
        let too_deep = || {
            PyRecursionError::new_err(format!(
                "timeouts, gathers and the like are nested more than {DEEPEST} deep"
            ))
        };
        Some(Self)
            .filter(|_| DEPTH.get() <= DEEPEST)
            .ok_or_else(too_deep)
    }
}

impl Drop for Level {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// Any Python awaitable, as a future. Dropping it closes a coroutine.
pub(crate) struct Task {
    steps: Py<PyIterator>,
    awaited: Option<Rc<Slot>>,
}

impl Task {
    pub fn new(awaitable: &Bound<PyAny>) -> PyResult<Self> {
        let Some(start) = awaitable.getattr_opt(intern!(awaitable.py(), "__await__"))? else {
            let kind = awaitable.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "`{kind}` cannot be awaited; is an `async`, a call or a `*` missing?"
            )));
        };
        Ok(Self {
            steps: start.call0()?.try_iter()?.unbind(),
            awaited: None,
        })
    }

    fn set_awaited(&mut self, slot: Option<Rc<Slot>>) {
        slot.iter()
            .for_each(|it| it.waiters.update(|count| count + 1));
        let old = std::mem::replace(&mut self.awaited, slot);
        old.iter()
            .for_each(|it| it.waiters.update(|count| count - 1));
    }

    /// Runs the coroutine until it awaits, or gives `Some` when it returns.
    fn resume(&mut self, py: Python) -> PyResult<Option<Py<PyAny>>> {
        self.set_awaited(None);
        let steps = self.steps.bind(py);
        let yielded = match steps.send(&py.None().into_bound(py))? {
            PySendResult::Return(value) => return Ok(Some(value.unbind())),
            PySendResult::Next(yielded) => yielded,
        };
        let Ok(pending) = yielded.cast::<Pending>() else {
            let foreign = PyRuntimeError::new_err(
                "a rank can await only Muslin's operations, not asyncio's; use job.sleep, job.timeout, muslin.gather and muslin.first",
            );
            // Thrown in, so that its traceback has the line of the `await`.
            return Err(steps
                .call_method1("throw", (foreign.value(py),))
                .err()
                .unwrap_or(foreign));
        };
        self.set_awaited(Some(pending.get().0.get()?));
        Ok(None)
    }
}

impl Future for Task {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Outcome> {
        let _level = Level::enter()?;
        loop {
            if let Some(slot) = &self.awaited {
                ready!(slot.poll(cx));
            }
            let resumed = Python::attach(|py| self.resume(py));
            Rank::after_python();
            if let Some(outcome) = resumed.transpose() {
                return Poll::Ready(outcome);
            }
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.set_awaited(None);
        Python::attach(|py| {
            // What its `finally` blocks raise no longer matters.
            if let Ok(Some(close)) = self.steps.bind(py).getattr_opt(intern!(py, "close")) {
                let _ = close.call0();
            }
        });
    }
}

/// Awaits them all at once, and gives their results in order. The first exception ends it.
#[pyfunction(signature = (*awaitables))]
pub(crate) fn gather(awaitables: Vec<Bound<PyAny>>) -> PyResult<Pending> {
    let tasks = awaitables.iter().map(|it| Task::new(it).map(Err));
    let mut tasks = tasks.collect::<PyResult<Vec<Result<Py<PyAny>, Task>>>>()?;
    Pending::of_outcome(poll_fn(move |cx| {
        for entry in &mut tasks {
            if let Err(task) = entry
                && let Poll::Ready(value) = Pin::new(task).poll(cx)?
            {
                *entry = Ok(value);
            }
        }
        match tasks
            .iter()
            .map(|it| it.as_ref().ok())
            .collect::<Option<Vec<_>>>()
        {
            Some(values) => Poll::Ready(Python::attach(|py| values.into_py_any(py))),
            None => Poll::Pending,
        }
    }))
}

/// Awaits them all at once, and gives the index and result of the first to end. The other
/// coroutines are closed, while operations go on and may be awaited again.
#[pyfunction(signature = (*awaitables))]
pub(crate) fn first(awaitables: Vec<Bound<PyAny>>) -> PyResult<Pending> {
    if awaitables.is_empty() {
        return Err(PyValueError::new_err("`first` needs something to await"));
    }
    let mut tasks = awaitables
        .iter()
        .map(Task::new)
        .collect::<PyResult<Vec<_>>>()?;
    Pending::of_outcome(poll_fn(move |cx| {
        for (index, task) in tasks.iter_mut().enumerate() {
            if let Poll::Ready(value) = Pin::new(task).poll(cx)? {
                return Poll::Ready(Python::attach(|py| (index, value).into_py_any(py)));
            }
        }
        Poll::Pending
    }))
}
