//! The place in a program that made a call.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;

type FindLine = fn() -> Option<Site>;

thread_local! {
    /// Finds the line of the script that is calling, while one is.
    static FIND_LINE: Cell<Option<FindLine>> = const { Cell::new(None) };
}

/// The place in a program that made a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site(Language);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Language {
    Rust(&'static Location<'static>),
    Script(&'static (String, u32)),
}

impl Site {
    /// The caller's line: in a script if one is calling, and otherwise in Rust.
    #[track_caller]
    #[inline]
    pub fn caller() -> Self {
        match FIND_LINE.get().and_then(|find| find()) {
            Some(site) => site,
            None => Self::rust_caller(),
        }
    }

    /// The caller's line in Rust, which costs nothing to find.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub fn rust_caller() -> Self {
        Self(Language::Rust(Location::caller()))
    }

    /// A file and line of a script.
    #[doc(hidden)]
    pub fn in_script(line: &'static (String, u32)) -> Self {
        Self(Language::Script(line))
    }

    /// Makes a script's call, during which [`Self::caller`] asks `find` for the line.
    #[doc(hidden)]
    pub fn during_script_call<T>(find: FindLine, call: impl FnOnce() -> T) -> T {
        struct Restore(Option<FindLine>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FIND_LINE.set(self.0);
            }
        }
        let _restore = Restore(FIND_LINE.replace(Some(find)));
        call()
    }

    /// The source file.
    pub fn file(self) -> &'static str {
        match self.0 {
            Language::Rust(location) => location.file(),
            Language::Script((file, _)) => file,
        }
    }

    /// The line, from 1.
    pub fn line(self) -> u32 {
        match self.0 {
            Language::Rust(location) => location.line(),
            Language::Script((_, line)) => *line,
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Language::Rust(location) => location.fmt(f),
            Language::Script((file, line)) => write!(f, "{file}:{line}"),
        }
    }
}
