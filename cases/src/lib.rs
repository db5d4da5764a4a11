//! Small programs that each show one behaviour of a libfabric provider.
