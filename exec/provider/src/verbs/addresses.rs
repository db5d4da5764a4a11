//! Address handles.

use std::ffi::c_int;
use std::net::Ipv4Addr;

use muslin_verbs::errno::EINVAL;
use muslin_verbs::{AhAttr, Call, GRH_BYTES, Gid, Handle, Wc, completion_flag};

use super::client::{
    Result, create, destroy, handle_of, object, or_errno, or_minus_one, or_null, pointer_to,
    publish,
};
use super::device::{Context, gid_index};
use super::memory::{Pd, context_of};

/// `ibv_ah`
#[repr(C)]
pub struct Ah {
    context: *const Context,
    pd: *const Pd,
    handle: Handle,
    /// What efa's completions call its peer.
    pub number: u16,
}

object!(Ah is Ah);

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_create_ah(pd: Option<&Pd>, attr: Option<&AhAttr>) -> *mut Ah {
    or_null(|| {
        let (handle, number) = create(Call::CreateAh {
            pd: handle_of(pd),
            attr: *attr.ok_or(EINVAL)?,
        })?;
        Ok(publish(Ah {
            context: context_of(pd),
            pd: pointer_to(pd),
            handle,
            number: number as u16,
        }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_destroy_ah(ah: Option<&Ah>) -> c_int {
    or_errno(|| destroy(ah))
}

/// The source and the destination in a datagram's header.
fn ends(header: &[u8; GRH_BYTES]) -> [Gid; 2] {
    let is_ipv6 = header[0] >> 4 == 6;
    [0, 1].map(|end| match is_ipv6 {
        true => std::array::from_fn(|index| header[8 + 16 * end + index]),
        false => Ipv4Addr::from(std::array::from_fn(|index| header[32 + 4 * end + index]))
            .to_ipv6_mapped()
            .octets(),
    })
}

fn path_back(
    context: Option<&Context>,
    port_num: u8,
    wc: Option<&Wc>,
    header: Option<&[u8; GRH_BYTES]>,
) -> Result<AhAttr> {
    let wc = wc.ok_or(EINVAL)?;
    let mut attr = AhAttr {
        dlid: wc.slid,
        sl: wc.sl,
        src_path_bits: wc.dlid_path_bits,
        port_num,
        ..AhAttr::default()
    };
    if wc.wc_flags & completion_flag::GRH != 0 {
        let [source, own] = ends(header.ok_or(EINVAL)?);
        (attr.is_global, attr.grh.dgid, attr.grh.hop_limit) = (1, source, u8::MAX);
        attr.grh.sgid_index = gid_index(context, port_num, own)?;
    }
    Ok(attr)
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_init_ah_from_wc(
    context: Option<&Context>,
    port: u8,
    wc: Option<&Wc>,
    header: Option<&[u8; GRH_BYTES]>,
    attr: &mut AhAttr,
) -> c_int {
    or_minus_one(|| path_back(context, port, wc, header).map(|it| *attr = it))
}

#[unsafe(no_mangle)]
extern "C" fn muslin_ibv_create_ah_from_wc(
    pd: Option<&Pd>,
    wc: Option<&Wc>,
    header: Option<&[u8; GRH_BYTES]>,
    port: u8,
) -> *mut Ah {
    // SAFETY: a protection domain's context outlives it.
    let context = unsafe { context_of(pd).as_ref() };
    or_null(|| {
        Ok(muslin_ibv_create_ah(
            pd,
            Some(&path_back(context, port, wc, header)?),
        ))
    })
}
