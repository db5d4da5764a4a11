//! Plain values, named as libfabric names them.

#[macro_use]
mod names;

mod atomic;
mod code;
mod completion;
mod error;
mod flags;
mod info;

mod gathered;
mod ids;
mod remote;
mod site;

pub use atomic::{AtomicOp, Datatype};
pub use code::Code;
pub use completion::{Buf, Completion, Count, Event, EventKind};
pub use error::{Error, Result};
pub use flags::{Access, Caps, Flags, Mode, MrMode, Order};
pub use gathered::Gathered;
pub use ids::{
    AvId, CounterId, CqId, DomainId, EndpointId, EqId, ListenerId, Object, RegionId, RequestId,
};
pub use info::{
    AddrFormat, AvType, EndpointType, Hints, Iface, Info, Progress, Threading, Version,
    WireProtocol, full_provider_name,
};
pub use names::UnknownName;
pub use remote::{Addr, RemoteSpan};
pub use site::Site;
