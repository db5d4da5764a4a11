//! libibverbs, librdmacm and libefa, as a thin client of the launcher's simulated adapter.
//!
//! Each function is exported with `muslin_` before its name. Small libraries with the real sonames and
//! symbol versions jump to these: see `exec/data/verbs-symbols.txt`.
//!
//! A pointer that C passes is declared as an optional reference. A null one becomes handle 0, which the
//! launcher refuses with a finding.

mod addresses;
mod client;
mod cm;
mod cm_events;
mod cm_id;
mod cm_queues;
mod cq;
mod device;
mod efa;
mod extended;
mod memory;
mod open;
mod post;
mod qp;
mod sockaddr;
mod system;
mod words;
