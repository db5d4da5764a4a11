//! Protection domains and memory regions.

use std::cell::Cell;
use std::ffi::c_int;

use muslin_verbs::errno::EINVAL;
use muslin_verbs::{Call, Handle, RegionSpec};

use super::client::{
    Result, create, destroy, handle_of, object, or_errno, or_minus_one, or_null, pointer_to,
    publish,
};
use super::device::Context;
use crate::os;

/// `ibv_pd`
#[repr(C)]
pub struct Pd {
    pub context: *const Context,
    pub handle: Handle,
}

/// `ibv_mr`
#[repr(C)]
pub struct Mr {
    context: *const Context,
    pd: Cell<*const Pd>,
    addr: Cell<u64>,
    length: Cell<u64>,
    handle: Handle,
    keys: [u32; 2],
    spec: Cell<RegionSpec>,
}

object!(Pd is Pd);
object!(Mr is Mr);

pub fn context_of(pd: Option<&Pd>) -> *const Context {
    pd.map_or(std::ptr::null(), |it| it.context)
}

#[unsafe(no_mangle)]
pub extern "C" fn muslin_ibv_alloc_pd(context: Option<&Context>) -> *mut Pd {
    or_null(|| {
        Ok(publish(Pd {
            context: pointer_to(context),
            handle: create(Call::AllocPd {
                context: handle_of(context),
            })?
            .0,
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_dealloc_pd(pd: Option<&Pd>) -> c_int {
    or_errno(|| destroy(pd))
}

fn locked_limit() -> Option<u64> {
    const GETRLIMIT: i64 = 97;
    const MEMLOCK: u64 = 8;
    let mut limits = [0u64; 2];
    // SAFETY: the call fills the array.
    let result = unsafe {
        os::raw_call(
            GETRLIMIT,
            [
                MEMLOCK,
                limits.as_mut_ptr().expose_provenance() as u64,
                0,
                0,
                0,
                0,
            ],
        )
    };
    (result == 0).then_some(limits[0])
}

fn register(spec: RegionSpec, former: Option<Handle>) -> Result<(Handle, u32)> {
    create(Call::Register {
        spec: RegionSpec {
            locked_limit: locked_limit(),
            ..spec
        },
        former,
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_reg_mr_iova2(
    pd: Option<&Pd>,
    address: u64,
    len: u64,
    iova: u64,
    access: u32,
) -> *mut Mr {
    or_null(|| {
        let spec = RegionSpec {
            pd: handle_of(pd),
            address,
            len,
            iova,
            access,
            locked_limit: None,
        };
        let (handle, key) = register(spec, None)?;
        Ok(publish(Mr {
            context: context_of(pd),
            pd: pointer_to(pd).into(),
            addr: address.into(),
            length: len.into(),
            handle,
            keys: [key; 2],
            spec: spec.into(),
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_reg_mr(pd: Option<&Pd>, address: u64, len: u64, access: u32) -> *mut Mr {
    muslin_ibv_reg_mr_iova2(pd, address, len, address, access)
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_rereg_mr(
    mr: Option<&Mr>,
    flags: u32,
    pd: Option<&Pd>,
    address: u64,
    len: u64,
    access: u32,
) -> c_int {
    let [translates, moves, changes_access] = [1, 2, 4].map(|bit| flags & bit != 0);
    or_minus_one(|| {
        let mr = mr.filter(|_| flags < 8).ok_or(EINVAL)?;
        let mut spec = mr.spec.get();
        if translates {
            (spec.address, spec.iova, spec.len) = (address, address, len);
        }
        spec.pd = if moves { handle_of(pd) } else { spec.pd };
        spec.access = if changes_access { access } else { spec.access };
        register(spec, Some(mr.handle))?;
        mr.spec.set(spec);
        mr.addr.set(spec.address);
        mr.length.set(spec.len);
        mr.pd.set(if moves { pointer_to(pd) } else { mr.pd.get() });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_dereg_mr(mr: Option<&Mr>) -> c_int {
    or_errno(|| destroy(mr))
}
