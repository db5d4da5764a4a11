//! What releases after 1.17 added, or removed. A provider may touch a field only if the loaded
//! library is new enough to have it.

use std::ffi::{c_int, c_void};

use crate::{fi_addr_t, fi_domain_attr, fi_mr_attr, fi_ops_av, fid_av};

pub const FI_AV_USER_ID: u64 = 1 << 41;
pub const FI_PEER: u64 = 1 << 43;
pub const FI_BUFFERED_RECV: u64 = 1 << 51;
pub const FI_AUTH_KEY: u64 = 1 << 57;
pub const FI_AV_AUTH_KEY: usize = usize::MAX;
pub const FI_MR_DMABUF: u64 = 1 << 40;
pub const FI_HMEM_HOST_ALLOC: u64 = 1 << 45;

/// What `fi_mr_attr.mr_iov` points to under `FI_MR_DMABUF`, since 1.20.
#[repr(C)]
pub struct fi_mr_dmabuf {
    pub fd: c_int,
    pub offset: u64,
    pub len: usize,
    pub base_addr: *mut c_void,
}

/// `fi_mr_attr`, as of 2.6.
#[repr(C)]
pub struct fi_mr_attr_2 {
    pub base: fi_mr_attr,
    /// `hmem_data`, `page_size`, `base_mr` and `sub_mr_cnt`.
    pub later: [usize; 4],
}

/// `fi_domain_attr`, as of 2.6.
#[repr(C)]
pub struct fi_domain_attr_2 {
    pub base: fi_domain_attr,
    /// Since 1.20.
    pub max_ep_auth_key: usize,
    /// Since 2.0.
    pub max_group_id: u32,
    /// Since 2.5.
    pub max_cntr_value: u64,
    pub max_err_cntr_value: u64,
}

/// `fi_ops_av`, as of 1.20.
#[repr(C)]
pub struct fi_ops_av_2 {
    pub base: fi_ops_av,
    pub insert_auth_key:
        unsafe extern "C" fn(*mut fid_av, *const c_void, usize, *mut fi_addr_t, u64) -> c_int,
    pub lookup_auth_key:
        unsafe extern "C" fn(*mut fid_av, fi_addr_t, *mut c_void, *mut usize) -> c_int,
    pub set_user_id: unsafe extern "C" fn(*mut fid_av, fi_addr_t, fi_addr_t, u64) -> c_int,
}
