use muslin_text::printable;
use muslin_transport::Version;

/// Why a real provider cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LibfabricError {
    /// libfabric could not be loaded.
    #[error(
        "cannot load libfabric ({}). Install it with `apt install libfabric1`, `dnf install \
         libfabric` or `conda install -c conda-forge libfabric`, or put the folder that holds \
         libfabric.so.1 in LD_LIBRARY_PATH. The simulator does not need it",
        printable(cause)
    )]
    #[non_exhaustive]
    NoLibrary {
        /// What the loader said.
        cause: String,
    },
    /// The library offers no provider of that name on this machine.
    #[error(
        "libfabric {version} offers no provider `{}` here (it has {}){}",
        printable(name),
        if available.is_empty() { "none".into() } else { available.join(", ") },
        printable(hint)
    )]
    #[non_exhaustive]
    NoProvider {
        /// The name that was asked for.
        name: String,
        /// The library's version.
        version: Version,
        /// The providers that it does offer.
        available: Vec<String>,
        /// A likely cause or a near name, with its leading punctuation.
        #[doc(hidden)]
        hint: String,
    },
    /// A rule is unknown, or cannot be laid over a real provider.
    #[error("{}", printable(message))]
    #[non_exhaustive]
    Rule {
        /// Which rule, and why.
        message: String,
    },
    /// This is not Linux.
    #[error("real providers need Linux; on this system, use a `sim:` target")]
    Unsupported,
}
