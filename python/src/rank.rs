//! The Rust objects of one Python rank.
//!
//! Rust's handles must stay on their rank's thread, while a Python object may be freed anywhere and
//! outlive its run. So the rank keeps the handles, and Python objects hold only keys to them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::{PyBaseException, PyRuntimeError};
use pyo3::prelude::*;
use slotmap::{DefaultKey, SlotMap};

pyo3::create_exception!(
    muslin,
    Stopped,
    PyBaseException,
    "Muslin is ending this rank."
);

thread_local! {
    /// The rank whose turn it is.
    static CURRENT: RefCell<Option<Rc<Rank>>> = const { RefCell::new(None) };
}

/// The keys whose Python objects have been freed.
type Freed = Arc<Mutex<Vec<DefaultKey>>>;

#[derive(Default)]
pub(crate) struct Rank {
    objects: RefCell<SlotMap<DefaultKey, Rc<dyn Any>>>,
    freed: Freed,
    /// The simulator unwinds a rank that spins. This carries that past the rank's Python frames.
    unwinding: Cell<Option<Box<dyn Any + Send>>>,
}

impl Rank {
    fn current() -> PyResult<Rc<Self>> {
        let outside = || PyRuntimeError::new_err("this works only in a rank, while its run lasts");
        CURRENT.with_borrow(Clone::clone).ok_or_else(outside)
    }

    /// Runs `turn` as this rank.
    pub fn take_turn<T>(self: &Rc<Self>, turn: impl FnOnce() -> T) -> T {
        struct Restore(Option<Rc<Rank>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        let result = turn();
        self.drop_freed();
        result
    }

    fn drop_freed(&self) {
        let next = || {
            self.freed
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .pop()
        };
        while let Some(key) = next() {
            // Dropping may run Python code, so the table must not be borrowed then.
            let object = self.objects.borrow_mut().remove(key);
            drop(object);
        }
    }

    /// All that it keeps of one type.
    pub fn all<T: 'static>(&self) -> Vec<Rc<T>> {
        let objects = self.objects.borrow();
        Vec::from_iter(objects.values().filter_map(|it| it.clone().downcast().ok()))
    }

    /// Called when Python code has yielded: drops what it freed, and goes on unwinding if need be.
    pub fn after_python() {
        if let Ok(rank) = Self::current() {
            if let Some(payload) = rank.unwinding.take() {
                resume_unwind(payload);
            }
            rank.drop_freed();
        }
    }
}

/// A Python object's share of a `T` that its rank keeps.
pub(crate) struct Held<T> {
    key: DefaultKey,
    freed: Freed,
    kind: PhantomData<fn() -> T>,
}

impl<T: 'static> Held<T> {
    pub fn new(object: T) -> PyResult<Self> {
        let rank = Rank::current()?;
        let key = rank.objects.borrow_mut().insert(Rc::new(object));
        Ok(Self {
            key,
            freed: rank.freed.clone(),
            kind: PhantomData,
        })
    }

    pub fn get(&self) -> PyResult<Rc<T>> {
        self.of(&*Rank::current()?)
    }

    fn of(&self, rank: &Rank) -> PyResult<Rc<T>> {
        let object =
            Arc::ptr_eq(&rank.freed, &self.freed).then(|| rank.objects.borrow()[self.key].clone());
        object.and_then(|it| it.downcast().ok()).ok_or_else(|| {
            PyRuntimeError::new_err(
                "this object belongs to another rank or run; ranks share nothing but the fabric",
            )
        })
    }

    /// Runs `call` on the Rust handle. Reports give the current line of Python as its place.
    pub fn call<R>(&self, call: impl FnOnce(&T) -> muslin::Result<R>) -> PyResult<R> {
        let rank = Rank::current()?;
        rank.drop_freed();
        let object = self.of(&rank)?;
        let call =
            || muslin::transport::Site::during_script_call(crate::lines::current, || call(&object));
        match catch_unwind(AssertUnwindSafe(call)) {
            Ok(result) => result.map_err(crate::errors::to_python),
            Err(payload) => {
                rank.unwinding.set(Some(payload));
                Err(Stopped::new_err(()))
            }
        }
    }

    /// The same, for a call that gives an object to hold.
    pub fn open<R: 'static>(
        &self,
        call: impl FnOnce(&T) -> muslin::Result<R>,
    ) -> PyResult<Held<R>> {
        Held::new(self.call(call)?)
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.freed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(self.key);
    }
}
