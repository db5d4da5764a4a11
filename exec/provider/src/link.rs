//! A thread's connection to the launcher.
//!
//! Each thread has its own, so a blocking read in one holds up no other. A forked child drops the
//! one that it inherits and makes a new one when it needs it.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use muslin_sys::{FI_E2BIG, FI_EBUSY, FI_EIO};

use crate::mailbox::{Mailbox, Spinner};
use crate::protocol::{FRAMES, Fid, Opening, Patience, Reply, Request, SOCKET_VARIABLE};
use crate::{os, stack};

/// A value, or a positive `FI_E…` code.
pub type Result<T> = std::result::Result<T, c_int>;

/// How many clock reads in a row count as waiting for time to pass.
const IDLE_READS: u32 = 64;
/// A short sleep counts as this many clock reads.
const READS_PER_SLEEP: u32 = 8;

/// Unless the compiler inlines it, libfabric's header puts a function between a call and its caller.
const SHALLOW_FRAMES: usize = 2;
/// After this many empty replies in a row, a poll includes its return addresses. Unwinding is slow.
const LOOPING_REQUESTS: u32 = 4;

/// What Linux adds to any sleep.
const TIMER_SLACK_NS: u64 = 50_000;

thread_local! {
    // No destructor, so that it still works in `atexit` handlers.
    static LINK: ManuallyDrop<RefCell<Option<Link>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static IS_REFUSED: Cell<bool> = const { Cell::new(false) };
}

/// An empty reply that the launcher lets the thread reuse without asking.
struct Remembered {
    fid: Fid,
    repeats: u64,
    reply: Reply,
}

pub struct Link {
    mailbox: NonNull<Mailbox>,
    socket: UnixStream,
    requests: u32,
    spinner: Spinner,
    scratch: Vec<u64>,
    epoch: u64,
    remembered: Vec<Remembered>,
    idle_reads: u32,
    pace: Pace,
    /// The mailbox's count when the launcher last heard of a nap.
    stirs: u64,
    fruitless_requests: u32,
    has_opened_domain: bool,
}

/// How much a thread's calls since its last progress look like a loop that polls and sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Working,
    Polled,
    Napped,
    Looping,
}

pub fn socket_path() -> Option<&'static Path> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| std::env::var_os(SOCKET_VARIABLE).map(PathBuf::from))
        .as_deref()
}

/// Runs `work` on this thread's link, which is made on first use. A signal handler that interrupts
/// a call gets `FI_EBUSY`.
pub fn with<T>(work: impl FnOnce(&mut Link) -> Result<T>) -> Result<T> {
    LINK.with(|link| {
        let mut link = link.try_borrow_mut().map_err(|_| FI_EBUSY)?;
        if link.is_none() && !IS_REFUSED.get() {
            let path = socket_path().ok_or(FI_EIO)?;
            match Link::connect(path) {
                Ok(made) => *link = Some(made),
                Err(error) => {
                    IS_REFUSED.set(true);
                    let _ = writeln!(io::stderr(), "muslin: cannot reach the launcher: {error}");
                }
            }
        }
        work(link.as_mut().ok_or(FI_EIO)?)
    })
}

pub fn call(request: &Request) -> Result<Reply> {
    with(|link| link.call(request))
}

/// Makes a call, or reuses its cached reply if that was empty and is still valid.
pub fn poll(fid: Fid, request: &Request) -> Result<Reply> {
    with(|link| link.poll(fid, request))
}

/// The socket's path goes through the launcher's directory in /proc.
fn is_orphaned() -> bool {
    socket_path().is_some_and(|path| !path.exists())
}

fn failure_as_error(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Failed { code } => Err(code),
        reply => Ok(reply),
    }
}

/// A real provider's fork handlers run here, so rules may act.
extern "C" fn announce_fork() {
    LINK.with(|link| {
        if let Ok(mut link) = link.try_borrow_mut()
            && let Some(link) = link.as_mut().filter(|link| link.has_opened_domain)
        {
            let _ = os::keeping_errno(|| link.call(&Request::Fork));
        }
    });
}

extern "C" fn forget_after_fork() {
    LINK.with(|link| drop(link.try_borrow_mut().map(|mut link| link.take())));
}

extern "C" fn hang_up_at_thread_exit(_: *mut c_void) {
    LINK.with(|link| {
        if let Some(link) = link.try_borrow_mut().ok().and_then(|mut link| link.take()) {
            // SAFETY: the socket is open. A forked child may share it, so it must stop signalling.
            unsafe { os::fcntl(link.socket.as_raw_fd(), os::F_SETFL, 0) };
        }
    });
}

fn arrange_clean_up() {
    static KEY: OnceLock<Option<c_uint>> = OnceLock::new();
    // SAFETY: the handlers live as long as the process, since the library is never unloaded.
    let key = KEY.get_or_init(|| unsafe {
        os::pthread_atfork(Some(announce_fork), None, Some(forget_after_fork));
        let mut key = 0;
        (os::pthread_key_create(&mut key, hang_up_at_thread_exit) == 0).then_some(key)
    });
    if let Some(key) = key {
        // SAFETY: the key was created above. The value only has to be other than null.
        unsafe { os::pthread_setspecific(*key, std::ptr::dangling()) };
    }
}

impl Link {
    /// Sends the thread's id. The launcher answers with the path of a mailbox, or with `!` and the
    /// reason why not, in one line.
    fn connect(path: &Path) -> io::Result<Self> {
        let mut socket = UnixStream::connect(path)?;
        // SAFETY: gettid takes no arguments.
        let thread = unsafe { os::syscall(os::number::GETTID) } as i32;
        socket.write_all(&thread.to_ne_bytes())?;
        let mut line = String::new();
        io::BufRead::read_line(&mut io::BufReader::new(&socket), &mut line)?;
        if let Some(reason) = line.strip_prefix('!') {
            return Err(io::Error::other(reason.trim_end()));
        }
        let segment = OpenOptions::new()
            .read(true)
            .write(true)
            .open(line.trim_end())?;
        // SAFETY: a new mapping of a segment that the launcher made this large.
        let mapped = unsafe {
            os::mmap(
                null_mut(),
                size_of::<Mailbox>(),
                os::PROT_READ_WRITE,
                os::MAP_SHARED,
                segment.as_raw_fd(),
                0,
            )
        };
        let mailbox = NonNull::new(mapped.cast())
            .filter(|_| mapped as isize != -1)
            .ok_or_else(io::Error::last_os_error)?;
        arrange_clean_up();
        Ok(Self {
            mailbox,
            socket,
            requests: 0,
            spinner: Spinner::default(),
            scratch: Vec::new(),
            epoch: 0,
            remembered: Vec::new(),
            idle_reads: 0,
            pace: Pace::Working,
            stirs: 0,
            fruitless_requests: 0,
            has_opened_domain: false,
        }
        .armed())
    }

    /// The launcher sends nothing more, so the socket's next event is the launcher's death. Has the
    /// kernel kill this process then, wherever it is waiting.
    fn armed(mut self) -> Self {
        // One empty round trip, after which the launcher's own write cannot raise the signal.
        self.exchange();
        let socket = self.socket.as_raw_fd();
        // SAFETY: the socket is open, and each command takes one integer.
        unsafe {
            os::fcntl(socket, os::F_SETOWN, std::process::id());
            os::fcntl(socket, os::F_SETSIG, os::SIGKILL);
            os::fcntl(socket, os::F_SETFL, os::O_ASYNC);
        }
        self
    }

    pub fn mailbox(&self) -> &Mailbox {
        // SAFETY: it is mapped until this link is dropped, and all of it is atomic.
        unsafe { self.mailbox.as_ref() }
    }

    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.ask(request).and_then(failure_as_error)
    }

    /// How many return addresses a request needs for a report to name its line.
    fn frames_for(&self, request: &Request) -> usize {
        match request {
            Request::CqRead {
                patience: Patience::Poll,
                ..
            }
            | Request::EqRead {
                patience: Patience::Poll,
                ..
            }
            | Request::CounterRead { .. }
            | Request::CqReadError { .. }
            | Request::Idle
                if self.fruitless_requests < LOOPING_REQUESTS =>
            {
                0
            }
            Request::GetInfo { .. } | Request::Open { .. } | Request::Fork => FRAMES,
            _ => SHALLOW_FRAMES,
        }
    }

    fn ask(&mut self, request: &Request) -> Result<Reply> {
        // SAFETY: as in `mailbox`, which would borrow all of the link.
        let mailbox = unsafe { self.mailbox.as_ref() };
        if !mailbox.write(request, &mut self.scratch) {
            return Err(FI_E2BIG);
        }
        for (slot, address) in mailbox
            .callers
            .iter()
            .zip(stack::callers(self.frames_for(request)))
        {
            slot.store(address, Relaxed);
        }
        self.has_opened_domain |= matches!(
            request,
            Request::Open {
                what: Opening::Domain { .. },
                ..
            }
        );
        self.exchange();
        self.idle_reads = 0;
        let reply = mailbox.read(&mut self.scratch).ok_or(FI_EIO)?;
        let is_fruitless = matches!(reply, Reply::Failed { .. })
            || matches!(request, Request::Idle | Request::Nap { .. })
            || mailbox.repeats.load(Relaxed) > 0;
        self.fruitless_requests = self.fruitless_requests.saturating_add(1);
        if !is_fruitless {
            (self.pace, self.fruitless_requests) = (Pace::Working, 0);
        }
        Ok(reply)
    }

    fn exchange(&mut self) {
        // SAFETY: as in `mailbox`, which would borrow all of the link.
        let mailbox = unsafe { self.mailbox.as_ref() };
        self.requests = self.requests.wrapping_add(1);
        let request = self.requests;
        mailbox.asked.ring(request);
        self.spinner
            .spin(|| mailbox.answered.count() == request || mailbox.held.load(Relaxed) == request);
        loop {
            let answered = mailbox.answered.count();
            if answered == request {
                return;
            }
            mailbox.answered.wait(answered, Duration::from_secs(1));
            // The signal does not come if the launcher died before it was armed.
            if mailbox.answered.count() != request && is_orphaned() {
                os::_exit(1);
            }
        }
    }

    fn poll(&mut self, fid: Fid, request: &Request) -> Result<Reply> {
        self.mailbox().polls.fetch_add(1, Relaxed);
        self.pace = match self.pace {
            Pace::Working | Pace::Polled => Pace::Polled,
            Pace::Napped | Pace::Looping => Pace::Looping,
        };
        self.forget_if_stale();
        let place = self.remembered.iter().position(|known| known.fid == fid);
        if let Some(place) = place {
            let known = &mut self.remembered[place];
            if known.repeats > 0 {
                known.repeats -= 1;
                return failure_as_error(known.reply.clone());
            }
            self.remembered.swap_remove(place);
        }
        let reply = self.ask(request)?;
        self.forget_if_stale();
        let repeats = self.mailbox().repeats.load(Relaxed);
        if repeats > 0 {
            self.remembered.push(Remembered {
                fid,
                repeats,
                reply: reply.clone(),
            });
        }
        failure_as_error(reply)
    }

    fn forget_if_stale(&mut self) {
        let epoch = self.mailbox().epoch.load(Relaxed);
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.remembered.clear();
        }
    }

    /// The virtual time, in nanoseconds. It moves on for a thread that does nothing but ask.
    pub fn read_clock(&mut self) -> u64 {
        self.idle(1);
        self.mailbox().now.load(Relaxed)
    }

    /// Notes a short sleep, which the thread is about to take in real time.
    ///
    /// A loop of the program's own may count its rounds, so while the fabric is busy for it each
    /// lasts its whole sleep. Otherwise sleeps add up, and pass when the thread is next parked.
    pub fn nap(&mut self, nanoseconds: u64, is_programs_own: bool) {
        let nanoseconds = nanoseconds + TIMER_SLACK_NS;
        let is_looping = self.pace == Pace::Looping;
        if self.pace != Pace::Working {
            self.pace = Pace::Napped;
        }
        let stirs = self.mailbox().stirs.load(Relaxed);
        if is_looping && is_programs_own && std::mem::replace(&mut self.stirs, stirs) != stirs {
            return drop(self.call(&Request::Nap { nanoseconds }));
        }
        self.mailbox().slept.fetch_add(nanoseconds, Relaxed);
        self.idle(READS_PER_SLEEP);
    }

    fn idle(&mut self, reads: u32) {
        self.mailbox().polls.fetch_add(1, Relaxed);
        self.idle_reads += reads;
        if self.idle_reads >= IDLE_READS {
            let _ = os::keeping_errno(|| self.call(&Request::Idle));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: this link made the mapping, and nothing borrows it any more.
        unsafe { os::munmap(self.mailbox.as_ptr().cast(), size_of::<Mailbox>()) };
    }
}
