//! libfabric's calls. Each goes to its step of the protocol.

use std::ops::Range;
use std::rc::Rc;

use muslin_models::rules::Entry;
use muslin_transport::{
    Addr, AtomicOp, AvId, AvType, Binding, Count, CounterId, CqId, Datatype, DomainId, EndpointId,
    EndpointOption, EqId, Event, Hints, Info, ListenerId, Object, OpKind, RegionId, Registration,
    RequestId, Result,
};

use super::run::Fabric;
use crate::base::Place;
use crate::endpoint::{Name, Roster};
use crate::ledger::Post;
use crate::memory::Memory;
use crate::protocol::opening::QueueAttr;
use crate::protocol::registration::RegionAttr;
use crate::protocol::{
    addresses, authorization, closing, connecting, lookup, opening, pinning, post, reads,
    registration,
};

/// Makes each function of a protocol module a method of the same name.
macro_rules! calls {
    ($($(#[$doc:meta])* $module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(&mut self, $($argument: $type),*) $(-> $output)? {
            let output = $module::$name(&mut self.parts, $($argument),*);
            self.settle();
            output
        }
    )*};
}

impl<M: Memory> Fabric<M> {
    calls! {
        /// `fi_getinfo`
        opening::get_info(rank: usize, hints: &Hints) -> Result<Info>;
        /// `fi_fabric` and `fi_domain`
        opening::open_domain(rank: usize, info: &Info) -> Result<DomainId>;
        /// `fi_cq_open`
        opening::open_cq(rank: usize, domain: DomainId, attr: QueueAttr) -> Result<CqId>;
        /// `fi_cntr_open`
        opening::open_counter(rank: usize, domain: DomainId, attr: QueueAttr) -> Result<CounterId>;
        /// `fi_eq_open`
        opening::open_eq(rank: usize) -> EqId;
        /// `fi_endpoint`
        opening::open_endpoint(rank: usize, domain: DomainId, info: &Info) -> Result<EndpointId>;
        /// `fi_srx_context`. Receives are posted to it as to an endpoint.
        opening::open_shared_receives(rank: usize, domain: DomainId, info: &Info) -> Result<EndpointId>;
        /// `fi_ep_bind`, to a shared receive context.
        opening::bind_shared_receives(rank: usize, endpoint: EndpointId, shared: EndpointId) -> Result;
        /// `fi_ep_bind`
        opening::bind(rank: usize, endpoint: EndpointId, binding: Binding) -> Result;
        /// `fi_enable`
        opening::enable(rank: usize, endpoint: EndpointId) -> Result;
        /// `fi_setopt`
        opening::set_option(rank: usize, endpoint: EndpointId, option: EndpointOption) -> Result;
        /// `fi_setopt` of an option that the engine lacks. It succeeds only if a rule drops it.
        opening::set_unknown_option(rank: usize, endpoint: EndpointId, option: u64) -> Result;
        /// Runs the rules on an `fi_getopt`. Returns `FI_OPT_MIN_MULTI_RECV` and `FI_OPT_CM_DATA_SIZE`.
        opening::get_options(rank: usize, endpoint: EndpointId, option: u64) -> Result<(usize, usize)>;
        /// `fi_atomicvalid` and its kin: how many elements one such atomic may have.
        opening::atomic_limit(rank: usize, endpoint: EndpointId, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize>;
        /// `fi_query_atomic`: the same, for a domain that was opened from this info.
        opening::query_atomic(info: &Info, kind: OpKind, op: AtomicOp, datatype: Datatype) -> Result<usize>;

        /// `fi_getname`: 16 bytes.
        addresses::name(rank: usize, object: Object) -> Result<Vec<u8>>;
        /// A name at which no endpoint listens. Real providers insert any address, and fail only later.
        addresses::name_of_absent_peer(rank: usize, av: AvId) -> Result<Vec<u8>>;
        /// A new endpoint has taken the address of a closed one, as a server that restarts on its
        /// port does. Every entry for the old name now leads to the new endpoint.
        addresses::take_over_name(old: &[u8], new: &[u8]);
        /// `fi_av_open`, for `count` addresses. Without a type it takes the domain's, or else is a table.
        addresses::open_av(rank: usize, domain: DomainId, kind: Option<AvType>, count: usize) -> Result<AvId>;
        /// `fi_av_insert`
        addresses::av_insert(rank: usize, av: AvId, name: &[u8]) -> Result<Addr>;
        /// Resolves many names once, for [`Self::av_insert_roster`].
        addresses::roster(names: &mut dyn Iterator<Item = &[u8]>) -> Result<Rc<Roster>>;
        /// Inserts a whole roster. An empty address vector shares it, at no cost per name.
        addresses::av_insert_roster(rank: usize, av: AvId, roster: &Rc<Roster>) -> Result;
        /// `fi_av_lookup`
        addresses::av_lookup(rank: usize, av: AvId, addr: Addr) -> Result<Vec<u8>>;
        /// `fi_av_set_user_id`
        addresses::av_set_user_id(rank: usize, av: AvId, addr: Addr, user_id: Addr) -> Result;
        /// Gives a new endpoint its authorization key.
        authorization::set_auth_key(rank: usize, endpoint: EndpointId, key: u64) -> Result;
        /// `fi_av_insert_auth_key`. A source error for a message with that key reports `id`.
        authorization::av_insert_auth_key(rank: usize, av: AvId, key: u64, id: Addr) -> Result;
        /// Says which key an address is reached with, for `fi_av_insert` with `FI_AUTH_KEY`.
        authorization::av_set_auth_key(rank: usize, av: AvId, addr: Addr, key: u64) -> Result;
        /// `fi_av_remove`
        addresses::av_remove(rank: usize, av: AvId, addr: Addr) -> Result;
        /// Watches the connection to a peer, if posts get `FI_EAGAIN` while that is being made.
        addresses::watch_connection(rank: usize, endpoint: EndpointId, peer: Addr) -> bool;
        /// A watched peer that is no longer being connected.
        addresses::next_connected(rank: usize) -> Option<(EndpointId, Addr)>;

        /// `fi_mr_regattr`. Under `FI_MR_ENDPOINT`, a key that the fabric picks is known only from
        /// [`Self::enable_region`].
        registration::register(rank: usize, domain: DomainId, attr: &RegionAttr) -> Result<Registration>;
        /// An id for an address and a length that are not registered.
        registration::add_unregistered(rank: usize, domain: DomainId, memory: (u64, usize)) -> Result<Registration>;
        /// A rank is about to unmap a range. `is_raw` says that it bypasses the C library to do so.
        pinning::unmap(rank: usize, range: Range<u64>, is_raw: bool, place: Place);
        /// `fi_mr_bind`, to an endpoint. It has an effect only under `FI_MR_ENDPOINT`.
        registration::bind_region(rank: usize, region: RegionId, endpoint: EndpointId) -> Result;
        /// `fi_mr_bind`, to a counter.
        registration::bind_region_counter(rank: usize, region: RegionId, counter: CounterId) -> Result;
        /// `fi_mr_enable`. Returns the region's key.
        registration::enable_region(rank: usize, region: RegionId) -> Result<u64>;
        /// A rank calls `fork`.
        registration::fork(rank: usize) -> Result;

        /// `fi_passive_ep`, `fi_pep_bind` and `fi_listen`
        connecting::listen(rank: usize, info: &Info, eq: EqId) -> Result<ListenerId>;
        /// `fi_connect`. A name that no listener has is refused on the event queue.
        connecting::connect(rank: usize, endpoint: EndpointId, name: &[u8], data: &[u8]) -> Result;
        /// `fi_accept`
        connecting::accept(rank: usize, endpoint: EndpointId, data: &[u8]) -> Result;
        /// `fi_reject`
        connecting::reject(rank: usize, listener: ListenerId, request: RequestId, data: &[u8]) -> Result;
        /// `fi_shutdown`
        connecting::shutdown(rank: usize, endpoint: EndpointId) -> Result;
        /// `fi_getpeer`
        connecting::peer_name(rank: usize, endpoint: EndpointId) -> Result<Vec<u8>>;
        /// The name of the endpoint that made a connection request.
        connecting::requester_name(request: RequestId) -> Option<Vec<u8>>;

        /// Any call that starts a transfer or posts a receive.
        post::post(rank: usize, endpoint: EndpointId, post: &Post) -> Result;
        /// `fi_cancel`
        post::cancel(rank: usize, endpoint: EndpointId, context: u64) -> Result;

        /// `fi_cq_readfrom`: gives `take` up to `most` entries and returns how many, or `FI_EAVAIL`.
        reads::cq_read(rank: usize, cq: CqId, most: usize, take: impl FnMut(&Entry, &dyn Memory)) -> Result<usize>;
        /// `fi_cq_readerr`
        reads::cq_read_error(rank: usize, cq: CqId) -> Result<Option<Entry>>;
        /// Runs the rules on one try of `fi_cq_sread`. False if it is to find nothing, and drive nothing.
        reads::admit_cq_wait(rank: usize, cq: CqId, has_wait_object: bool) -> Result<bool>;
        /// `fi_cntr_read` and `fi_cntr_readerr`
        reads::counter_read(rank: usize, counter: CounterId) -> Result<Count>;
        /// One try of `fi_cntr_wait`. `None` if a rule makes the call return 0 at once.
        reads::counter_wait(rank: usize, counter: CounterId, threshold: u64, has_wait_object: bool) -> Result<Option<Count>>;
        /// `fi_cntr_set`, `fi_cntr_add` and their kin for errors.
        reads::counter_update(rank: usize, counter: CounterId, update: impl FnOnce(&mut Count)) -> Result;
        /// `fi_eq_read`, or `fi_eq_readerr` if the next event is an error.
        reads::eq_read(rank: usize, eq: EqId, is_peek: bool) -> Result<Option<Event>>;

        /// `fi_close`
        closing::close(rank: usize, object: Object) -> Result;
        /// A process has ended. Closes the endpoints and listeners that it left open.
        closing::end_rank(rank: usize);
    }

    /// Says that posts may have buffers with no descriptor, or of device memory.
    pub fn inspect_buffers(&mut self) {
        self.parts.inspects_buffers = true;
    }

    /// Whether a provider has pinned some of a rank's range.
    pub fn is_pinned(&self, rank: usize, range: &Range<u64>) -> bool {
        !self.parts.pins.over(rank, range).is_empty()
    }

    /// The name of the sender behind a source error.
    pub fn name_of_stranger(&self, entry: &Entry) -> Option<Vec<u8>> {
        entry.stranger.map(|it| Name::Endpoint.of(it.get() - 1))
    }

    /// Whether a read of this CQ now could find or do anything.
    #[inline(always)]
    pub fn cq_is_ready(&self, cq: CqId) -> bool {
        reads::cq_is_ready(&self.parts, cq)
    }

    /// Whether a read of this counter now could find or do anything new.
    pub fn counter_is_ready(&self, counter: CounterId) -> bool {
        reads::counter_is_ready(&self.parts, counter)
    }

    /// Whether a read of this event queue now could find or do anything.
    pub fn eq_is_ready(&self, eq: EqId) -> bool {
        reads::eq_is_ready(&self.parts, eq)
    }

    /// `FI_OPT_CM_DATA_SIZE`: the most bytes that connect, accept and reject carry.
    pub fn cm_data_size(&self, info: &Info) -> usize {
        self.parts
            .policy
            .rulebook
            .profile(info)
            .settings
            .cm_data_size
            .0 as usize
    }

    /// What an open domain was opened from.
    pub(crate) fn domain_info(&self, rank: usize, domain: DomainId) -> Option<&Info> {
        Some(
            &self.parts.domains[lookup::domain(&self.parts, rank, domain, "").ok()?]
                .profile
                .info,
        )
    }

    /// How long a read that finds something keeps its rank busy.
    #[inline]
    pub(crate) fn poll_cost(&self) -> crate::base::Time {
        self.parts.net.poll_cost()
    }
}
