//! A timer that interrupts the launcher's waits, so that it can look at a thread that keeps running.

use std::io;
use std::time::Duration;

use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// By default it is ignored, and nothing else in Muslin uses it.
const SIGNAL: Signal = Signal::SIGURG;

/// Ticks for the thread that made it.
pub struct Ticker(Timer);

impl Ticker {
    pub const PERIOD: Duration = Duration::from_millis(1);

    pub fn start() -> io::Result<Self> {
        extern "C" fn ignore(_: libc::c_int) {}
        // Without SA_RESTART, so that a wait ends with EINTR.
        let action = SigAction::new(
            SigHandler::Handler(ignore),
            SaFlags::empty(),
            SigSet::empty(),
        );
        // SAFETY: the handler does nothing.
        unsafe { sigaction(SIGNAL, &action) }?;
        SigSet::from(SIGNAL).thread_unblock()?;
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: nix::unistd::gettid().as_raw(),
            si_value: 0,
        });
        let mut ticker = Self(Timer::new(ClockId::CLOCK_MONOTONIC, event)?);
        ticker.tick_in(Self::PERIOD);
        Ok(ticker)
    }

    /// Moves the next tick. The later ones follow at the usual period.
    pub fn tick_in(&mut self, delay: Duration) {
        let expiration = Expiration::IntervalDelayed(delay.into(), Self::PERIOD.into());
        self.0
            .set(expiration, TimerSetTimeFlags::empty())
            .expect("the timer and its times are valid");
    }
}
