//! A thread's requests to the launcher, and the empty replies that it may reuse.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use muslin_sys::{FI_E2BIG, FI_EBUSY, FI_EFAULT, FI_EIO};

use crate::mailbox::{Mailbox, WORDS, state, watch};
use crate::protocol::{Answer, Fid, Opening, Reply, Request, Wire};
use crate::trap::{AWAIT_AGAIN, IN_MAILBOX, Trap, trap, yield_core};
use crate::{os, session, stack};

/// A value, or a positive `FI_E…` code.
pub type Result<T> = std::result::Result<T, c_int>;

/// How often a thread offers its core to others, or looks without that, before it traps.
const MOST_YIELDS: usize = 32;
const MOST_SPINS: usize = 1000;

thread_local! {
    static LINK: RefCell<Link> = const { RefCell::new(Link::NEW) };
    /// The process in which this thread opened a domain, or 0. A forked child inherits the value.
    static DOMAIN_OWNER: Cell<u32> = const { Cell::new(0) };
}

/// An empty reply that the launcher lets the thread reuse without asking.
struct Remembered {
    fid: Fid,
    repeats: u64,
    reply: Reply,
}

struct Link {
    words: Vec<u64>,
    epoch: u64,
    remembered: Vec<Remembered>,
}

/// Runs `work` on this thread's link. A signal handler that interrupts a call gets `FI_EBUSY`.
fn with(work: impl Fn(&mut Link, &Mailbox) -> Result<Reply>) -> Result<Reply> {
    let Some(mailbox) = session::mailbox() else {
        static WARNING: Once = Once::new();
        let warning = "muslin: this process is not part of a job of `muslin exec`";
        WARNING.call_once(|| drop(writeln!(io::stderr(), "{warning}")));
        return Err(FI_EIO);
    };
    let kept =
        LINK.try_with(|link| work(&mut *link.try_borrow_mut().map_err(|_| FI_EBUSY)?, mailbox));
    // An `atexit` handler runs after the thread's own link has been dropped.
    match kept.unwrap_or_else(|_| work(&mut { Link::NEW }, mailbox))? {
        Reply::Failed { code } => Err(code),
        Reply::Poisoned {
            address,
            len,
            is_write,
        } => Err(report_poison(address, len, is_write)),
        reply => Ok(reply),
    }
}

pub fn call(request: &Request) -> Result<Reply> {
    if let Request::Open {
        what: Opening::Domain { .. },
        ..
    } = request
    {
        watch_forks();
    }
    with(|link, mailbox| Ok(link.ask(mailbox, request, false)?.1))
}

/// Makes a call, or reuses its cached reply if that was empty and is still valid.
pub fn poll(fid: Fid, request: &Request) -> Result<Reply> {
    with(|link, mailbox| link.poll(mailbox, fid, request))
}

/// Uses up one repeat of an object's empty reply, if the thread has one. That is quicker than [`poll`].
#[inline]
pub fn repeats_empty(fid: Fid) -> bool {
    let take = |link: &RefCell<Link>| {
        link.try_borrow_mut()
            .ok()?
            .take_repeat(session::mailbox()?, fid)
            .map(drop)
    };
    LINK.try_with(take).is_ok_and(|it| it.is_some())
}

/// Has AddressSanitizer describe an access of the fabric's, which normally ends the process.
#[cold]
fn report_poison(address: u64, len: usize, is_write: bool) -> c_int {
    let name = if is_write {
        c"__asan_storeN"
    } else {
        c"__asan_loadN"
    };
    // SAFETY: the name is a C string, and AddressSanitizer defines it with this signature.
    unsafe {
        let check = os::dlsym(os::RTLD_DEFAULT, name.as_ptr());
        if !check.is_null() {
            std::mem::transmute::<*mut c_void, extern "C" fn(u64, usize)>(check)(address, len);
        }
    }
    FI_EFAULT
}

/// A real provider's fork handlers run at a fork, so rules may act there.
fn watch_forks() {
    extern "C" fn announce_fork() {
        if DOMAIN_OWNER.get() == std::process::id() {
            let _ = with(|link, mailbox| Ok(link.ask(mailbox, &Request::Fork, false)?.1));
        }
    }
    static HANDLER: Once = Once::new();
    DOMAIN_OWNER.set(std::process::id());
    // SAFETY: the handler lives as long as the process, since the library is never unloaded.
    HANDLER.call_once(|| _ = unsafe { os::pthread_atfork(Some(announce_fork), None, None) });
}

impl Link {
    const NEW: Self = Self {
        words: Vec::new(),
        epoch: 0,
        remembered: Vec::new(),
    };

    /// `will_wait` says that the launcher is sure to park the thread, so that it had better trap.
    fn ask(&mut self, mailbox: &Mailbox, request: &Request, will_wait: bool) -> Result<Answer> {
        let callers = stack::callers();
        let words = &mut self.words;
        words.clear();
        words.reserve(WORDS);
        callers.put(words);
        request.put(words);
        if words.len() > WORDS {
            return Err(FI_E2BIG);
        }
        session::reset_idle();
        let room = words.as_mut_ptr().expose_provenance() as u64;
        // valgrind makes system calls of its own at any moment, and other threads may run at those.
        let watch = mailbox.watch.load(Relaxed);
        let may_post =
            (watch == watch::FAR || watch == watch::NEAR && !will_wait) && !os::is_under_valgrind();
        let mut result = if may_post {
            post(mailbox, words, watch == watch::FAR)
        } else {
            trap(Trap::Ask, [room, words.len() as u64, 0, 0])
        };
        while result == AWAIT_AGAIN {
            result = trap(Trap::Await, [room, 0, 0, 0]);
        }
        if result == IN_MAILBOX {
            mailbox.read(words);
            mailbox.state.store(state::EMPTY, Release);
        } else {
            // SAFETY: there is room for `WORDS`, and the launcher has written this many.
            unsafe { words.set_len((result as usize).min(WORDS)) };
        }
        Answer::take(&mut &words[..]).ok_or(FI_EIO)
    }

    #[inline]
    fn take_repeat(&mut self, mailbox: &Mailbox, fid: Fid) -> Option<&Reply> {
        self.forget_if_stale(mailbox);
        let known = self.remembered.iter_mut().find(|known| known.fid == fid)?;
        known.repeats = known.repeats.checked_sub(1)?;
        Some(&known.reply)
    }

    fn poll(&mut self, mailbox: &Mailbox, fid: Fid, request: &Request) -> Result<Reply> {
        if let Some(reply) = self.take_repeat(mailbox, fid) {
            return Ok(reply.clone());
        }
        let place = self.remembered.iter().position(|known| known.fid == fid);
        place.map(|place| self.remembered.swap_remove(place));
        let (repeats, reply) = self.ask(mailbox, request, place.is_some())?;
        self.forget_if_stale(mailbox);
        if repeats > 0 {
            self.remembered.push(Remembered {
                fid,
                repeats,
                reply: reply.clone(),
            });
        }
        Ok(reply)
    }

    fn forget_if_stale(&mut self, mailbox: &Mailbox) {
        let epoch = mailbox.epoch.load(Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.remembered.clear();
        }
    }
}

/// Leaves a request in the mailbox, and waits a little for the answer. Returns as a trap would.
fn post(mailbox: &Mailbox, words: &[u64], is_far: bool) -> i64 {
    let ticket = mailbox.tickets.load(Relaxed).wrapping_add(1);
    mailbox.tickets.store(ticket, Relaxed);
    mailbox.ticket.store(ticket, Relaxed);
    mailbox.write(words);
    mailbox.state.store(state::ASKED, Release);
    let (mut spins, mut yields) = (if is_far { MOST_SPINS } else { 0 }, MOST_YIELDS);
    while yields > 0 {
        // The state is read again after the ticket, or it could be that of another thread's answer.
        let found = mailbox.state.load(Acquire);
        match (mailbox.ticket.load(Acquire) == ticket, found) {
            (true, state::ANSWERED) if mailbox.state.load(Acquire) == found => return IN_MAILBOX,
            (true, state::ASKED | state::TAKEN) if spins > 0 => {
                spins -= 1;
                std::hint::spin_loop();
                continue;
            }
            (true, state::ASKED) if mailbox.watch.load(Relaxed) != watch::NONE => {}
            _ if mailbox.linger_from.load(Relaxed) <= ticket => {}
            _ => break,
        }
        yields -= 1;
        yield_core();
    }
    AWAIT_AGAIN
}
