//! The `regex!` macro.

/// A pattern that is compiled at its first use.
macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new($pattern).expect("the pattern is a valid constant")
        });
        &*REGEX
    }};
}
pub(super) use regex;
