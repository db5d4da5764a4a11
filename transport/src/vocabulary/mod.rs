//! Plain values, named as libfabric names them.

#[macro_use]
mod names;

mod atomic;
mod code;
mod completion;
mod few;
mod flags;
mod info;
mod op;
mod remote;

pub use atomic::{Atomic, AtomicOp, Datatype};
pub use code::Code;
pub use completion::{Buf, Completion, Count, Event, EventKind};
pub use flags::{Access, Caps, Flags, Mode, MrMode, Order};
pub use info::{
    AddrFormat, AvType, EndpointType, Hints, Info, Progress, Threading, Version, WireProtocol,
};
pub use names::UnknownName;
pub use op::{Op, OpKind};
pub use remote::{Addr, RemoteSpan};
