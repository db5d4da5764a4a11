//! Queue pairs and shared receive queues.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};

use muslin_verbs::errno::{EINVAL, EOPNOTSUPP};
use muslin_verbs::{Call, Handle, QpAttr, QpCap, QpSpec, Reply, SendRequest, SrqAttr, qp_type};

use super::client::{
    Acks, Locks, Result, ask_for, destroy, handle_of, object, or_errno, or_null, pointer_to,
    publish,
};
use super::cq::Cq;
use super::device::Context;
use super::memory::{Pd, context_of};

/// The bits of `ibv_qp_init_attr_ex`'s mask that the adapter has.
pub const WITH_PD: u32 = 1;
const WITH_CREATE_FLAGS: u32 = 1 << 2;
const WITH_SEND_OPS: u32 = 1 << 6;

/// `ibv_srq`
#[repr(C)]
pub struct Srq {
    context: *const Context,
    srq_context: *mut c_void,
    pd: *const Pd,
    pub handle: Handle,
    locks: Locks,
    events_completed: u32,
    pub acks: Acks,
}

/// `ibv_srq_init_attr`
#[repr(C)]
pub struct SrqInit {
    srq_context: *mut c_void,
    attr: SrqAttr,
}

/// `ibv_srq_init_attr_ex`. Its mask lies in the padding of the shorter form.
#[repr(C)]
pub struct SrqInitEx {
    srq_context: *mut c_void,
    attr: SrqAttr,
    comp_mask: u32,
    srq_type: u32,
    pd: Option<&'static Pd>,
}

/// `ibv_qp`
#[repr(C)]
pub struct Base {
    context: *const Context,
    qp_context: *mut c_void,
    pd: *const Pd,
    send_cq: Option<&'static Cq>,
    recv_cq: Option<&'static Cq>,
    srq: Option<&'static Srq>,
    handle: Handle,
    qp_num: u32,
    pub state: Cell<u32>,
    qp_type: u32,
    pub locks: Locks,
    events_completed: u32,
}

/// The requests since `ibv_wr_start`, and the copies of their inline data.
#[derive(Default)]
pub struct Batch {
    pub requests: Vec<SendRequest>,
    pub inline_data: Vec<Vec<u8>>,
    pub error: Option<c_int>,
}

/// `ibv_qp_ex`
#[repr(C)]
pub struct Qp {
    pub base: Base,
    comp_mask: u64,
    pub wr_id: Cell<u64>,
    pub wr_flags: Cell<u32>,
    /// From `wr_atomic_cmp_swp` to `wr_flush`. `ibv_qp_to_qp_ex` fills them.
    pub builders: Cell<[usize; 22]>,
    pub handle: Handle,
    pub is_extended: bool,
    pub batch: RefCell<Batch>,
    pub acks: Acks,
}

/// `ibv_qp_init_attr`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct QpInit {
    qp_context: *mut c_void,
    pub send_cq: Option<&'static Cq>,
    pub recv_cq: Option<&'static Cq>,
    pub srq: Option<&'static Srq>,
    pub cap: QpCap,
    pub qp_type: u32,
    sq_sig_all: c_int,
}

/// `ibv_qp_init_attr_ex`. Its mask lies in the padding of the shorter form, so it cannot hold one.
#[repr(C)]
pub struct QpInitEx {
    start: [u32; 15],
    pub comp_mask: u32,
    pub pd: Option<&'static Pd>,
    xrcd: usize,
    create_flags: u32,
    unused: [u64; 5],
    send_ops_flags: u64,
}

const _: () =
    assert!(size_of::<Base>() == 160 && size_of::<QpInit>() == 64 && size_of::<QpInitEx>() == 136);

object!(Srq is Srq with acks);
object!(Qp is Qp with acks);

impl Qp {
    pub fn is_connected(&self) -> bool {
        matches!(self.base.qp_type, qp_type::RC | qp_type::UC)
    }
}

impl QpInitEx {
    /// Lends the fields that it shares with the shorter form. `work` must assign them one by one.
    pub fn with_start<T>(&mut self, work: impl FnOnce(&mut QpInit) -> T) -> T {
        let comp_mask = self.comp_mask;
        // SAFETY: the two structures begin alike, and this one is longer.
        let result = work(unsafe { &mut *std::ptr::from_mut(self).cast() });
        self.comp_mask = comp_mask;
        result
    }

    /// The opcodes for the extended calls, if it asks for those.
    pub fn opcodes(&self) -> Result<Option<u64>> {
        let has = |bit| self.comp_mask & bit != 0;
        if has(!(WITH_PD | WITH_CREATE_FLAGS | WITH_SEND_OPS))
            || has(WITH_CREATE_FLAGS) && self.create_flags != 0
        {
            return Err(EOPNOTSUPP);
        }
        Ok(has(WITH_SEND_OPS).then_some(self.send_ops_flags))
    }

    pub fn create(&mut self, takes_unsolicited_writes: bool) -> Result<*mut Qp> {
        let (pd, opcodes) = (
            self.pd.filter(|_| self.comp_mask & WITH_PD != 0),
            self.opcodes()?,
        );
        self.with_start(|init| create(pd, init, opcodes, takes_unsolicited_writes))
    }
}

pub fn create(
    pd: Option<&Pd>,
    init: &mut QpInit,
    opcodes: Option<u64>,
    takes_unsolicited_writes: bool,
) -> Result<*mut Qp> {
    let spec = QpSpec {
        pd: handle_of(pd),
        send_cq: handle_of(init.send_cq),
        recv_cq: handle_of(init.recv_cq),
        srq: init.srq.map(|it| it.handle),
        cap: init.cap,
        qp_type: init.qp_type,
        signals_all: init.sq_sig_all != 0,
        opcodes: opcodes.unwrap_or(0),
        takes_unsolicited_writes,
    };
    let (handle, qp_num, attr) = ask_for!(Call::CreateQp { spec }, Reply::Qp { handle, number, attr, .. } => (handle, number, attr))?;
    init.cap = attr.cap;
    let QpInit {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        qp_type,
        ..
    } = *init;
    let (context, pd, state, locks) = (
        context_of(pd),
        pointer_to(pd),
        Cell::default(),
        Locks::default(),
    );
    Ok(publish(Qp {
        base: Base {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
            srq,
            handle,
            qp_num,
            state,
            qp_type,
            locks,
            events_completed: 0,
        },
        comp_mask: 0,
        wr_id: Cell::default(),
        wr_flags: Cell::default(),
        builders: Cell::default(),
        handle,
        is_extended: opcodes.is_some(),
        batch: RefCell::default(),
        acks: Acks::default(),
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_create_qp(pd: Option<&Pd>, init: Option<&mut QpInit>) -> *mut Qp {
    or_null(|| create(pd, init.ok_or(EINVAL)?, None, false))
}

pub extern "C" fn create_qp_ex(_: Option<&Context>, init: Option<&mut QpInitEx>) -> *mut Qp {
    or_null(|| init.ok_or(EINVAL)?.create(false))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_modify_qp(qp: Option<&Qp>, attr: Option<&QpAttr>, mask: u32) -> c_int {
    or_errno(|| {
        let call = Call::ModifyQp {
            qp: handle_of(qp),
            attr: Box::new(*attr.ok_or(EINVAL)?),
            mask,
        };
        ask_for!(call, Reply::Qp { attr, .. } => qp.into_iter().for_each(|it| it.base.state.set(attr.qp_state)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_query_qp(
    qp: Option<&Qp>,
    into: &mut QpAttr,
    _: u32,
    init: &mut std::mem::MaybeUninit<QpInit>,
) -> c_int {
    or_errno(|| {
        let (attr, signals_all) = ask_for!(Call::QueryQp { qp: handle_of(qp) }, Reply::Qp { attr, signals_all, .. } => (*attr, signals_all))?;
        let &Base {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            qp_type,
            ref state,
            ..
        } = &qp.ok_or(EINVAL)?.base;
        state.set(attr.qp_state);
        *into = attr;
        init.write(QpInit {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap: attr.cap,
            qp_type,
            sq_sig_all: signals_all.into(),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_destroy_qp(qp: Option<&Qp>) -> c_int {
    or_errno(|| destroy(qp))
}

fn create_srq(pd: Option<&Pd>, srq_context: *mut c_void, wanted: &mut SrqAttr) -> Result<*mut Srq> {
    let (handle, attr) = ask_for!(Call::CreateSrq { pd: handle_of(pd), attr: *wanted }, Reply::Srq { handle, attr } => (handle, attr))?;
    (wanted.max_wr, wanted.max_sge) = (attr.max_wr, attr.max_sge);
    let (context, pd) = (context_of(pd), pointer_to(pd));
    Ok(publish(Srq {
        context,
        srq_context,
        pd,
        handle,
        locks: Locks::default(),
        events_completed: 0,
        acks: Acks::default(),
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_create_srq(pd: Option<&Pd>, init: Option<&mut SrqInit>) -> *mut Srq {
    or_null(|| {
        init.ok_or(EINVAL)
            .and_then(|it| create_srq(pd, it.srq_context, &mut it.attr))
    })
}

pub extern "C" fn create_srq_ex(_: Option<&Context>, init: &mut SrqInitEx) -> *mut Srq {
    const WITH_TYPE: u32 = 1;
    const WITH_PD: u32 = 2;
    or_null(
        || match init.comp_mask & WITH_TYPE != 0 && init.srq_type != 0 {
            true => super::client::unsupported("ibv_create_srq_ex for XRC or tag matching"),
            false => create_srq(
                init.pd.filter(|_| init.comp_mask & WITH_PD != 0),
                init.srq_context,
                &mut init.attr,
            ),
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_modify_srq(srq: Option<&Srq>, attr: &mut SrqAttr, mask: u32) -> c_int {
    or_errno(
        || ask_for!(Call::ModifySrq { srq: handle_of(srq), attr: *attr, mask }, Reply::Srq { attr: now, .. } => *attr = now),
    )
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_query_srq(srq: Option<&Srq>, attr: &mut SrqAttr) -> c_int {
    muslin_ibv_modify_srq(srq, attr, 0)
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_destroy_srq(srq: Option<&Srq>) -> c_int {
    or_errno(|| destroy(srq))
}
