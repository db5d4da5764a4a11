//! Values as 64-bit words. Decoding trusts nothing: a rank may have overwritten its mailbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// Where this crate's source is, for the build script that compiles it.
pub const MANIFEST_DIR: &str = env!("CARGO_MANIFEST_DIR");

/// A value that can cross the mailbox.
pub trait Wire: Sized {
    /// Appends the value.
    fn put(&self, words: &mut Vec<u64>);
    /// Takes a value from the front, unless the words do not hold one.
    fn take(words: &mut &[u64]) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, words: &mut Vec<u64>) {
                words.push(*self as u64);
            }

            fn take(words: &mut &[u64]) -> Option<Self> {
                words.split_off_first().map(|word| *word as Self)
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i32);

impl Wire for bool {
    fn put(&self, words: &mut Vec<u64>) {
        words.push(u64::from(*self));
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        Some(u64::take(words)? != 0)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, words: &mut Vec<u64>) {
        self.is_some().put(words);
        if let Some(value) = self {
            value.put(words);
        }
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        Some(if bool::take(words)? {
            Some(T::take(words)?)
        } else {
            None
        })
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, words: &mut Vec<u64>) {
        self.0.put(words);
        self.1.put(words);
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        Some((A::take(words)?, B::take(words)?))
    }
}

impl<T: Wire> Wire for Box<T> {
    fn put(&self, words: &mut Vec<u64>) {
        T::put(self, words);
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        T::take(words).map(Box::new)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, words: &mut Vec<u64>) {
        self.len().put(words);
        self.iter().for_each(|item| item.put(words));
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        let count = usize::take(words).filter(|count| *count <= words.len())?;
        (0..count).map(|_| T::take(words)).collect()
    }
}

impl<const N: usize> Wire for [u8; N] {
    fn put(&self, words: &mut Vec<u64>) {
        self.iter().for_each(|byte| byte.put(words));
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        let (bytes, rest) = words.split_first_chunk::<N>()?;
        *words = rest;
        Some(bytes.map(|word| word as u8))
    }
}

impl Wire for SocketAddr {
    fn put(&self, words: &mut Vec<u64>) {
        (self.port(), self.is_ipv4()).put(words);
        match self.ip() {
            IpAddr::V4(ip) => ip.octets().put(words),
            IpAddr::V6(ip) => ip.octets().put(words),
        }
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        Some(match Wire::take(words)? {
            (port, true) => (Ipv4Addr::from(<[u8; 4]>::take(words)?), port).into(),
            (port, false) => (Ipv6Addr::from(<[u8; 16]>::take(words)?), port).into(),
        })
    }
}

impl Wire for String {
    fn put(&self, words: &mut Vec<u64>) {
        self.as_bytes().to_vec().put(words);
    }

    fn take(words: &mut &[u64]) -> Option<Self> {
        Self::from_utf8(Vec::take(words)?).ok()
    }
}

/// Sends the listed fields of a struct, and leaves the others at their defaults.
#[macro_export]
macro_rules! wire_fields {
    ($($name:ident { $($field:ident),* $(,)? })*) => {$(
        impl $crate::Wire for $name {
            fn put(&self, words: &mut Vec<u64>) {
                $($crate::Wire::put(&self.$field, words);)*
            }

            #[allow(clippy::needless_update)]
            fn take(words: &mut &[u64]) -> Option<Self> {
                Some(Self { $($field: $crate::Wire::take(words)?,)* ..Self::default() })
            }
        }
    )*};
}

/// Declares structs that can cross the mailbox.
#[macro_export]
macro_rules! wire_structs {
    ($($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        pub struct $name { $($(#[$doc])* pub $field: $type),* }

        $crate::wire_fields!($name { $($field),* });
    )*};
}

/// Declares enums that can cross the mailbox.
#[macro_export]
macro_rules! wire_enums {
    ($($(#[$meta:meta])* $name:ident {
        $($(#[$doc:meta])* $variant:ident $({ $($field:ident: $type:ty),* $(,)? })?),* $(,)?
    })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub enum $name { $($(#[$doc])* $variant $({ $($field: $type),* })?),* }

        const _: () = {
            enum Tag { $($variant),* }

            impl $crate::Wire for $name {
                fn put(&self, words: &mut Vec<u64>) {
                    match self {$(
                        Self::$variant $({ $($field),* })? => {
                            words.push(Tag::$variant as u64);
                            $($($crate::Wire::put($field, words);)*)?
                        }
                    )*}
                }

                fn take(words: &mut &[u64]) -> Option<Self> {
                    let tag = *words.split_off_first()?;
                    $(if tag == Tag::$variant as u64 {
                        return Some(Self::$variant $({ $($field: $crate::Wire::take(words)?),* })?);
                    })*
                    None
                }
            }
        };
    )*};
}
