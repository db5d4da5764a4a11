//! Macros that declare the words of the rule language. One line gives a word's name, its meaning and,
//! after `=>`, where it may be used. The parser, the checker and the manual's tables all come from it.

/// A row of the manual's tables.
#[derive(Clone, Debug)]
pub struct Word {
    /// How a file spells it.
    pub name: String,
    /// Its doc comment.
    pub meaning: &'static str,
    /// Where it may be used, or for a setting its default. It may be empty.
    pub detail: String,
}

impl Word {
    pub(super) fn new(name: impl ToString, meaning: &'static str) -> Self {
        let (name, detail) = (name.to_string(), String::new());
        Self {
            name,
            meaning: meaning.trim(),
            detail,
        }
    }

    pub(super) fn with_detail(self, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { detail, ..self }
    }
}

/// Declares an enum of the words that one key may have as its value.
macro_rules! choices {
    ($(#[$meta:meta])* $name:ident {
        $($(#[doc = $doc:literal])+ $(#[serde $serde:tt])? $variant:ident $(=> $usage:expr)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[doc = $doc])+ $(#[serde $serde])? $variant,)* }

        impl $name {
            /// Every choice, for the manual.
            pub fn words() -> Vec<super::words::Word> {
                vec![$(super::words::Word::new(Self::$variant, concat!($($doc),+))$(.with_detail($usage))?),*]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        super::words::choices!(@usage $name $($($variant => $usage,)?)*);
    };
    (@usage $name:ident) => {};
    (@usage $name:ident $($variant:ident => $usage:expr,)+) => {
        impl $name {
            pub(super) fn usage(self) -> Usage {
                match self { $(Self::$variant => $usage,)+ }
            }
        }
    };
}
pub(super) use choices;

/// Declares a table of a file whose keys are all optional.
macro_rules! keys {
    ($(#[$meta:meta])* $name:ident {
        $($(#[doc = $doc:literal])+ $(#[serde $serde:tt])? $key:ident: $type:ty $(=> $usage:expr)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[doc = $doc])+ $(#[serde $serde])? pub $key: $type,)* }

        impl $name {
            /// Every key, for the manual.
            pub fn words() -> Vec<super::words::Word> {
                vec![$(super::words::Word::new(stringify!($key).trim_start_matches("r#"), concat!($($doc),+))$(.with_detail($usage))?),*]
            }
        }

        super::words::keys!(@usage $name $($($key: $type => $usage,)?)*);
    };
    (@usage $name:ident) => {};
    (@usage $name:ident $($key:ident: $type:ty => $usage:expr,)+) => {
        impl $name {
            /// The keys that are given, except those whose usage depends on their value.
            fn key_usages(&self) -> impl Iterator<Item = (String, Usage)> {
                let all = [$((self.$key != <$type>::default()).then_some((stringify!($key), $usage))),+];
                all.into_iter().flatten().map(|(key, usage)| (key.to_owned(), usage))
            }
        }
    };
}
pub(super) use keys;
