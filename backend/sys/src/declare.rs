//! The macros that declare C's items and list them for the test against the headers.

use std::ffi::{c_char, c_int};

/// How Rust lays out one of libfabric's structures.
#[derive(Debug)]
pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    /// Each field's name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

/// A constant's name and value.
pub type Constant = (&'static str, u64);

/// What a call that is not implemented returns.
pub(crate) trait Unsupported {
    const ANSWER: Self;
}

impl Unsupported for c_int {
    const ANSWER: Self = -crate::FI_ENOSYS;
}

impl Unsupported for isize {
    const ANSWER: Self = -crate::FI_ENOSYS as isize;
}

impl Unsupported for u64 {
    const ANSWER: Self = 0;
}

impl Unsupported for *const c_char {
    const ANSWER: Self = c"not implemented".as_ptr();
}

macro_rules! layout {
    ($name:ident { $($field:ident: $type:ty),* }) => {
        crate::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$(
                (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>())
            ),*],
        }
    };
}

/// Plain structures. `ZERO` and `Default` are C's `{0}`.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name { $(pub $field: $type),* }

            impl $name {
                // SAFETY: every field is an integer, a raw pointer or an optional function.
                pub const ZERO: Self = unsafe { std::mem::zeroed() };
            }

            impl Default for $name {
                fn default() -> Self {
                    Self::ZERO
                }
            }
        )*

        pub(crate) const STRUCTS: &[crate::Layout] = &[$(layout!($name { $($field: $type),* })),*];
    };
}

/// Tables of calls. An older library's table may be shorter, as its `size` tells.
macro_rules! tables {
    ($($name:ident { $($call:ident($($arg:ident: $type:ty),* $(,)?) -> $returns:ty;)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug)]
            pub struct $name {
                pub size: usize,
                $(pub $call: Option<unsafe extern "C" fn($($arg: $type),*) -> $returns>),*
            }

            impl $name {
                /// A full table whose every call answers `-FI_ENOSYS`, for a provider to start from.
                pub const UNSUPPORTED: Self = Self {
                    size: size_of::<Self>(),
                    $($call: {
                        extern "C" fn refuse($(_: $type),*) -> $returns {
                            crate::declare::Unsupported::ANSWER
                        }
                        Some(refuse)
                    }),*
                };
            }
        )*

        pub(crate) const TABLES: &[crate::Layout] =
            &[$(layout!($name { size: usize $(, $call: fn())* })),*];
    };
}

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        /// Every constant declared here, to check against the C headers.
        pub const CONSTANTS: &[crate::Constant] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}
