//! The connection manager's channels and ids, as C sees them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use muslin_verbs::errno::{EINVAL, ENODEV};
use muslin_verbs::{Call, CmCall, Gid, Handle, Reply, Route};

use super::client::{
    self, Acks, Result, ask_for, create_source, destroy, locked, object, or_null, publish,
};
use super::cq::{Channel, Cq};
use super::device::{self, Context};
use super::memory::{Pd, muslin_ibv_alloc_pd};
use super::open::muslin_ibv_open_device;
use super::qp::{Qp, QpInit, Srq};
use super::sockaddr::{Storage, stored};
use crate::os;

/// `rdma_event_channel`
#[repr(C)]
pub struct EventChannel {
    pub fd: c_int,
    pub handle: Handle,
}

/// `ibv_sa_path_rec`
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
struct PathRecord {
    dgid: Gid,
    sgid: Gid,
    dlid: u16,
    slid: u16,
    raw_traffic: c_int,
    flow_label: u32,
    hop_limit: u8,
    traffic_class: u8,
    reversible: c_int,
    numb_path: u8,
    pkey: u16,
    sl: u8,
    mtu_selector: u8,
    mtu: u8,
    rate_and_lifetime: [u8; 5],
}

/// A CQ that librdmacm has made for an id.
#[repr(C)]
#[derive(Default)]
pub struct OwnCq {
    pub channel: Cell<Option<&'static Channel>>,
    pub cq: Cell<Option<&'static Cq>>,
}

/// `rdma_cm_id`. The program may change some of its fields.
#[repr(C)]
pub struct Id {
    pub verbs: Cell<Option<&'static Context>>,
    pub channel: Cell<&'static EventChannel>,
    pub context: Cell<*mut c_void>,
    pub qp: Cell<Option<&'static Qp>>,
    pub ends: Cell<[Storage; 2]>,
    gids: Cell<[Gid; 2]>,
    pkey: u16,
    path_rec: Cell<*const PathRecord>,
    /// With the padding of `rdma_route` above it.
    num_paths: Cell<u64>,
    pub ps: u32,
    port_num: Cell<u8>,
    /// The last `rdma_cm_event` of a synchronous id.
    pub event: Cell<*mut c_void>,
    /// For sends, then for receives.
    pub cqs: [OwnCq; 2],
    pub srq: Cell<Option<&'static Srq>>,
    pub pd: Cell<Option<&'static Pd>>,
    pub qp_type: u32,
    pub handle: Handle,
    /// Whether it has a channel of its own, on which each call waits for its event.
    pub is_synchronous: Cell<bool>,
    /// For a passive endpoint, how to make the queue pair of each request.
    pub qp_template: Cell<Option<QpInit>>,
    path: Cell<PathRecord>,
    pub acks: Acks,
}

const _: () = assert!(std::mem::offset_of!(Id, qp_type) == 408 && size_of::<PathRecord>() == 64);

object!(EventChannel is CmChannel);
object!(Id is CmId with acks);

/// By adapter, the context and the protection domain that all ids share.
static OPENED: Mutex<BTreeMap<usize, (usize, usize)>> = Mutex::new(BTreeMap::new());

/// An object that a function of this library has just returned.
pub fn made<T>(object: *mut T) -> Result<&'static T> {
    // SAFETY: it is null, or lives until the program destroys it.
    unsafe { object.as_ref() }.ok_or_else(os::errno)
}

pub fn shared(adapter: usize) -> Result<(&'static Context, &'static Pd)> {
    let mut opened = locked(&OPENED);
    let (context, pd) = match opened.get(&adapter) {
        Some(known) => *known,
        None => {
            let context = muslin_ibv_open_device(Some(device::list()?.get(adapter).ok_or(ENODEV)?));
            let pd = muslin_ibv_alloc_pd(Some(made(context)?));
            *opened.entry(adapter).or_insert((
                context.expose_provenance(),
                made(pd).map(|_| pd.expose_provenance())?,
            ))
        }
    };
    made(std::ptr::with_exposed_provenance_mut(context))
        .and_then(|it| Ok((it, made(std::ptr::with_exposed_provenance_mut(pd))?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_rdma_create_event_channel() -> *mut EventChannel {
    or_null(|| {
        device::list()?;
        create_source(Call::CreateCmChannel)
            .map(|(handle, fd)| publish(EventChannel { fd, handle }))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_rdma_destroy_event_channel(channel: Option<&EventChannel>) {
    if let (Ok(()), Some(it)) = (destroy(channel), channel) {
        client::close(it.fd);
    }
}

impl Id {
    pub fn publish(
        handle: Handle,
        channel: &'static EventChannel,
        context: *mut c_void,
        ps: u32,
        qp_type: u32,
    ) -> Result<&'static Self> {
        made(publish(Self {
            verbs: Cell::default(),
            channel: channel.into(),
            context: context.into(),
            qp: Cell::default(),
            ends: [stored(None); 2].into(),
            gids: Cell::default(),
            pkey: u16::MAX,
            path_rec: null::<PathRecord>().into(),
            num_paths: Cell::default(),
            ps,
            port_num: Cell::default(),
            event: null_mut::<c_void>().into(),
            cqs: Default::default(),
            srq: Cell::default(),
            pd: Cell::default(),
            qp_type,
            handle,
            is_synchronous: Cell::default(),
            qp_template: Cell::default(),
            path: Cell::default(),
            acks: Acks::default(),
        }))
    }

    /// Shows the program what the launcher knows of the id.
    pub fn update(&self, route: &Route, qp_state: Option<u32>) -> Result {
        const EXACTLY: u8 = 2;
        self.ends.set([route.source, route.destination].map(stored));
        self.qp
            .get()
            .zip(qp_state)
            .inspect(|(qp, state)| qp.base.state.set(*state));
        if let Some(adapter) = route.adapter.filter(|_| self.verbs.get().is_none()) {
            let (context, pd) = shared(adapter)?;
            self.verbs.set(Some(context));
            self.pd.set(self.pd.get().or(Some(pd)));
            self.port_num.set(1);
        }
        self.gids
            .set([route.sgid, route.path.unwrap_or_default().grh.dgid]);
        if let Some(path) = route.path {
            self.path.set(PathRecord {
                dgid: path.grh.dgid,
                sgid: route.sgid,
                dlid: path.dlid.to_be(),
                slid: route.slid.to_be(),
                hop_limit: if path.is_global == 0 {
                    0
                } else {
                    path.grh.hop_limit
                },
                reversible: 1,
                numb_path: 1,
                pkey: u16::MAX,
                mtu_selector: EXACTLY,
                mtu: route.mtu,
                ..PathRecord::default()
            });
            self.path_rec.set(self.path.as_ptr());
            self.num_paths.set(1);
        }
        Ok(())
    }

    pub fn call(&self, call: CmCall) -> Result {
        ask_for!(Call::Cm { id: self.handle, call }, Reply::Route { route, qp_state } => self.update(&route, qp_state)?)
    }

    /// Moves it to a channel, or with none makes it synchronous.
    pub fn migrate(&self, channel: Option<&'static EventChannel>) -> Result {
        let (former, was_synchronous) = (self.channel.get(), self.is_synchronous.get());
        let new = match channel {
            Some(channel) => channel,
            None if was_synchronous => return Err(EINVAL),
            None => made(muslin_rdma_create_event_channel())?,
        };
        self.call(CmCall::Migrate {
            channel: new.handle,
        })?;
        self.channel.set(new);
        self.is_synchronous.set(channel.is_none());
        if was_synchronous {
            muslin_rdma_destroy_event_channel(Some(former));
        }
        Ok(())
    }
}
