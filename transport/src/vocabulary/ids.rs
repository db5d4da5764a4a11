//! The ids by which a transport names its objects.

macro_rules! ids {
    ($($name:ident: $what:literal),* $(,)?) => {$(
        #[doc = concat!("A transport's own number for ", $what, ".")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);
    )*};
}

ids! {
    DomainId: "a domain and its fabric",
    AvId: "an address vector",
    CqId: "a completion queue",
    CounterId: "a counter",
    EqId: "an event queue",
    EndpointId: "an endpoint",
    ListenerId: "a passive endpoint",
    RegionId: "a region of registered memory",
    RequestId: "a connection request",
}

/// Anything that can be closed: `fid`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Object {
    /// A domain and its fabric.
    Domain(DomainId),
    /// An address vector.
    Av(AvId),
    /// A completion queue.
    Cq(CqId),
    /// A counter.
    Counter(CounterId),
    /// An event queue.
    Eq(EqId),
    /// An endpoint.
    Endpoint(EndpointId),
    /// A passive endpoint.
    Listener(ListenerId),
    /// Registered memory.
    Region(RegionId),
}
