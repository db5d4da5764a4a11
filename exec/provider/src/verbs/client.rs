//! What all the functions share: asking the launcher, C's ways of failing, and the life of an object.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use muslin_verbs::errno::{EIO, EOPNOTSUPP};
use muslin_verbs::{Call, Event, Handle, Kind, Reply};

use crate::protocol::{self, Request};
use crate::{link, os};

/// A value, or an `errno`.
pub type Result<T = ()> = std::result::Result<T, c_int>;

/// `pthread_mutex_t` and then `pthread_cond_t`. All zeros is how both start.
pub type Locks = std::cell::UnsafeCell<[u64; 11]>;

/// Destroyed objects are freed only after so many others, so that using one gets an error, and no crash.
const QUARANTINE: usize = 256;

/// The address of each live object, for the events that name it.
static OBJECTS: Mutex<BTreeMap<Handle, usize>> = Mutex::new(BTreeMap::new());
static DESTROYED: Mutex<VecDeque<(usize, Free)>> = Mutex::new(VecDeque::new());

/// Frees the object at an address.
type Free = unsafe fn(usize);

/// The descriptor of each thread that waits for an event.
static AWAITED: Mutex<Vec<c_int>> = Mutex::new(Vec::new());

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unwrap(reply: link::Result<protocol::Reply>) -> Result<Reply> {
    match reply? {
        protocol::Reply::Verbs {
            reply: Reply::Failed { errno },
        } => Err(errno),
        protocol::Reply::Verbs { reply } => Ok(reply),
        _ => Err(EIO),
    }
}

pub fn ask(call: Call) -> Result<Reply> {
    unwrap(link::call(&Request::Verbs { call }))
}

/// A poll, whose empty answer the thread may repeat by itself.
pub fn poll(cq: Handle, count: usize) -> Result<Reply> {
    unwrap(link::poll(
        cq.into(),
        &Request::Verbs {
            call: Call::Poll { cq, count },
        },
    ))
}

/// Asks, and takes the expected reply apart.
macro_rules! ask_for {
    ($call:expr, $reply:pat => $value:expr) => {
        match $crate::verbs::client::ask($call) {
            Ok($reply) => Ok($value),
            other => Err(other.err().unwrap_or(muslin_verbs::errno::EIO)),
        }
    };
}
pub(super) use ask_for;

/// Asks for a new object. Returns its handle and its number.
pub fn create(call: Call) -> Result<(Handle, u32)> {
    ask_for!(call, Reply::Created { handle, number } => (handle, number))
}

/// Fails a call that the adapter does not have, and has the report say so.
pub fn unsupported<T>(name: &str) -> Result<T> {
    Err(ask(Call::Unsupported { name: name.into() })
        .err()
        .unwrap_or(EOPNOTSUPP))
}

/// 0, or the error number, as most of libibverbs returns it.
pub fn or_errno(work: impl FnOnce() -> Result) -> c_int {
    work()
        .err()
        .inspect(|errno| os::set_errno(*errno))
        .unwrap_or(0)
}

/// 0, or -1 with `errno` set, as librdmacm returns it.
pub fn or_minus_one(work: impl FnOnce() -> Result) -> c_int {
    -c_int::from(or_errno(work) != 0)
}

pub fn or_null<T>(work: impl FnOnce() -> Result<*mut T>) -> *mut T {
    work()
        .inspect_err(|errno| os::set_errno(*errno))
        .unwrap_or(null_mut())
}

/// An array that C gives by its start and its length.
///
/// # Safety
/// `start` is null, or points to so many items.
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(start, len) }
    }
}

/// A C structure that stands for one of the launcher's objects.
pub trait Object: Sized + 'static {
    const KIND: Kind;

    fn handle(&self) -> Handle;

    fn acks(&self) -> Option<&Acks> {
        None
    }
}

macro_rules! object {
    ($type:ident is $kind:ident $(with $acks:ident)?) => {
        impl $crate::verbs::client::Object for $type {
            const KIND: muslin_verbs::Kind = muslin_verbs::Kind::$kind;

            fn handle(&self) -> muslin_verbs::Handle {
                self.handle
            }

            $(fn acks(&self) -> Option<&$crate::verbs::client::Acks> {
                Some(&self.$acks)
            })?
        }
    };
}
pub(super) use object;

pub fn handle_of<T: Object>(object: Option<&T>) -> Handle {
    object.map_or(0, T::handle)
}

pub fn pointer_to<T>(object: Option<&T>) -> *const T {
    object.map_or(std::ptr::null(), std::ptr::from_ref)
}

/// Hands a new object to the program.
pub fn publish<T: Object>(object: T) -> *mut T {
    let (handle, object) = (object.handle(), Box::into_raw(Box::new(object)));
    locked(&OBJECTS).insert(handle, object.expose_provenance());
    object
}

pub fn address_of(handle: Handle) -> Result<usize> {
    locked(&OBJECTS).get(&handle).copied().ok_or(EIO)
}

/// # Safety
/// The launcher has said that the handle is that of a `T`.
pub unsafe fn find<T: Object>(handle: Handle) -> Result<&'static T> {
    let address = address_of(handle)?;
    // SAFETY: `publish` stored it, and it is taken out before it is freed.
    Ok(unsafe { &*std::ptr::with_exposed_provenance(address) })
}

/// Destroys an object, and then waits until its events have been acknowledged, as the real libraries do.
pub fn destroy<T: Object>(object: Option<&T>) -> Result {
    unsafe fn free<T>(address: usize) {
        // SAFETY: `publish` made the box.
        drop(unsafe { Box::from_raw(std::ptr::with_exposed_provenance_mut::<T>(address)) });
    }
    let handle = handle_of(object);
    ask(Call::Destroy {
        kind: T::KIND,
        handle,
    })?;
    object
        .and_then(T::acks)
        .inspect(|acks| acks.await_all(T::KIND));
    let address = locked(&OBJECTS).remove(&handle);
    let mut destroyed = locked(&DESTROYED);
    destroyed.extend(address.map(|it| (it, free::<T> as unsafe fn(usize))));
    let oldest = (destroyed.len() > QUARANTINE)
        .then(|| destroyed.pop_front())
        .flatten();
    drop(destroyed);
    // SAFETY: the function is the one for that object, and nothing else frees it.
    oldest.inspect(|(address, free)| unsafe { free(*address) });
    Ok(())
}

/// The events of an object that the program has taken, and not acknowledged.
#[derive(Default)]
pub struct Acks {
    owed: Mutex<i64>,
    change: Condvar,
}

impl Acks {
    pub fn add(&self, events: i64) {
        *locked(&self.owed) += events;
        if events < 0 {
            self.change.notify_all();
        }
    }

    fn await_all(&self, kind: Kind) {
        let count = *locked(&self.owed);
        if count > 0 {
            let _ = ask(Call::AwaitAcks {
                kind,
                count: count as u32,
            });
            drop(self.change.wait_while(locked(&self.owed), |owed| *owed > 0));
            let _ = ask(Call::AwaitAcks { kind, count: 0 });
        }
    }
}

/// Makes a source of events, with a descriptor that the launcher keeps readable while there are any.
pub fn create_source(call: Call) -> Result<(Handle, c_int)> {
    let mut ends = [-1; 2];
    // SAFETY: the call fills the array.
    if unsafe { os::pipe2(&mut ends, os::O_CLOEXEC) } != 0 {
        return Err(os::errno());
    }
    let handle = create(call).and_then(|(handle, _)| {
        link::call(&Request::WaitFd {
            fid: handle.into(),
            fd: ends[1],
        })
        .map(|_| handle)
    });
    close(ends[1]);
    handle
        .map(|it| (it, ends[0]))
        .inspect_err(|_| close(ends[0]))
}

/// A descriptor that a thread waits on stays open, or that thread could read from its successor.
pub fn close(fd: c_int) {
    if !locked(&AWAITED).contains(&fd) {
        // SAFETY: the call touches no memory.
        unsafe { os::raw_call(os::CLOSE, [fd as u64, 0, 0, 0, 0, 0]) };
    }
}

/// Takes an event. It waits in a real `read`, so that it heeds `O_NONBLOCK`, signals and cancellation.
pub fn next_event(kind: Kind, source: Handle, fd: c_int) -> Result<Event> {
    loop {
        if let Some(event) =
            ask_for!(Call::NextEvent { kind, source }, Reply::Event { event } => event)?
        {
            return Ok(event);
        }
        locked(&AWAITED).push(fd);
        // SAFETY: the buffer has that one byte.
        let (count, errno) = (unsafe { crate::mpi::read(fd, &mut 0, 1) }, os::errno());
        let mut awaited = locked(&AWAITED);
        awaited
            .iter()
            .position(|it| *it == fd)
            .map(|place| awaited.swap_remove(place));
        drop(awaited);
        match count {
            1 => {}
            // The source has been destroyed. The kernel would go on waiting, and rping counts on that.
            0 => loop {
                os::pause();
            },
            _ => return Err(errno),
        }
    }
}

fn refuse<T>(name: *const c_char) -> Result<T> {
    // SAFETY: the jump that leads here passes the function's name.
    unsupported(&unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

#[unsafe(no_mangle)]
extern "C" fn muslin_refuse_null(name: *const c_char) -> *mut u8 {
    or_null(|| refuse(name))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_refuse_errno(name: *const c_char) -> c_int {
    or_errno(|| refuse(name))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_refuse_minus_one(name: *const c_char) -> isize {
    or_minus_one(|| refuse(name)) as isize
}

/// For the calls that programs make only to learn whether an adapter has a feature.
#[unsafe(no_mangle)]
extern "C" fn muslin_refuse_quietly() -> c_int {
    or_errno(|| Err(EOPNOTSUPP))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_refuse_null_quietly() -> *mut u8 {
    or_null(|| Err(EOPNOTSUPP))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_do_nothing() -> usize {
    0
}
