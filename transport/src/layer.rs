//! Wrappers around a transport.

use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use crate::{
    Addr, AtomicOp, AvId, Awaited, Binding, Completion, Count, CounterId, CqId, Datatype, DomainId,
    EndpointId, EndpointOption, EqId, Event, Gathered, Hints, Info, ListenerId, Memory, Object, Op,
    OpKind, RegionId, RegionSpec, Registration, RequestId, Result, Site, Transport,
};

pub(crate) struct Layered<L> {
    pub inner: Rc<dyn Transport>,
    pub layer: L,
}

macro_rules! layered {
    (hooked { $(fn $hook:ident($($arg:ident: $type:ty),*) -> $returns:ty;)* }
     passed { $(fn $pass:ident($($pass_arg:ident: $pass_type:ty),*) $(-> $pass_returns:ty)?;)* }) => {
        /// Watches or changes some calls on their way to any transport. See [`Job::layer`](crate::Job::layer).
        pub trait Layer {
            $(
                #[doc = concat!("Stands in for [`Transport::", stringify!($hook), "`].")]
                #[track_caller]
                fn $hook(&self, inner: &dyn Transport, $($arg: $type),*) -> $returns {
                    inner.$hook($($arg),*)
                }
            )*
        }

        impl<L: Layer> Transport for Layered<L> {
            $(fn $hook(&self, $($arg: $type),*) -> $returns {
                self.layer.$hook(&*self.inner, $($arg),*)
            })*
            $(fn $pass(&self, $($pass_arg: $pass_type),*) $(-> $pass_returns)? {
                self.inner.$pass($($pass_arg),*)
            })*
            // `watch_connection` is not forwarded, since a layer may change peers. This is, because
            // the unlayered job shares the backlog.
            fn next_connected(&self) -> Option<(EndpointId, Addr)> {
                self.inner.next_connected()
            }
        }
    };
}

layered! {
    hooked {
        fn get_info(hints: &Hints) -> Result<Info>;
        fn open_endpoint(domain: DomainId, info: &Info) -> Result<EndpointId>;
        fn bind(endpoint: EndpointId, binding: Binding) -> Result;
        fn enable(endpoint: EndpointId) -> Result;
        fn close(object: Object) -> Result;
        fn post(endpoint: EndpointId, op: &Op) -> Result;
        fn cq_read(cq: CqId, entries: &mut [Completion], sources: bool) -> Result<usize>;
        fn cq_read_error(cq: CqId) -> Result<Option<Completion>>;
    }
    passed {
        fn rank() -> usize;
        fn size() -> usize;
        fn seed() -> u64;
        fn now() -> Duration;
        fn contribute(bytes: &[u8]) -> Result<u64>;
        fn gathered(round: u64) -> Result<Option<Gathered>>;
        fn publish(key: &str, value: &[u8]) -> Result;
        fn published(key: &str) -> Result<Option<Vec<u8>>>;
        fn serve() -> bool;
        fn restarts() -> u32;
        fn observe(name: &str, value: &str);
        fn wait(awaited: Awaited, site: Site, waker: &Waker);
        fn wake();
        fn open_domain(info: &Info) -> Result<DomainId>;
        fn open_av(domain: DomainId, count: usize) -> Result<AvId>;
        fn open_cq(domain: DomainId, size: usize) -> Result<CqId>;
        fn open_counter(domain: DomainId) -> Result<CounterId>;
        fn open_eq(domain: DomainId) -> Result<EqId>;
        fn set_option(endpoint: EndpointId, option: EndpointOption) -> Result;
        fn name(object: Object) -> Result<Vec<u8>>;
        fn av_insert(av: AvId, name: &[u8]) -> Result<Addr>;
        fn av_insert_all(av: AvId, names: &Gathered) -> Result;
        fn av_remove(av: AvId, addr: Addr) -> Result;
        fn register(domain: DomainId, spec: &RegionSpec) -> Result<Registration>;
        fn register_memory(domain: DomainId, spec: &RegionSpec, memory: &Memory) -> Result<Registration>;
        fn copy_out(region: RegionId, offset: usize, into: &mut [u8]) -> Result;
        fn copy_in(region: RegionId, offset: usize, from: &[u8]) -> Result;
        fn cancel(endpoint: EndpointId, context: u64) -> Result;
        fn atomic_limit(endpoint: EndpointId, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize>;
        fn counter_read(counter: CounterId) -> Result<Count>;
        fn counter_set(counter: CounterId, count: Count) -> Result;
        fn eq_read(eq: EqId) -> Result<Option<Event>>;
        fn listen(domain: DomainId, info: &Info, eq: EqId) -> Result<ListenerId>;
        fn connect(endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result;
        fn accept(endpoint: EndpointId, data: &[u8]) -> Result;
        fn reject(listener: ListenerId, request: RequestId, data: &[u8]) -> Result;
        fn shutdown(endpoint: EndpointId) -> Result;
    }
}
