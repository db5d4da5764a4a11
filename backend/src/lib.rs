//! Muslin's transport on the installed libfabric.
