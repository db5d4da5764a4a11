//! The calls that name a code or convert a rate. Programs print and compare these texts, so they are
//! part of the interface.

use std::ffi::{CStr, c_char, c_int};

macro_rules! names {
    ($($function:ident from $first:literal [$($name:literal),* $(,)?])*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function(code: c_int) -> *const c_char {
            let names: &[&CStr] = &[$($name),*];
            names.get(code.wrapping_sub($first) as usize).unwrap_or(&c"unknown").as_ptr()
        }
    )*};
}

names! {
    muslin_ibv_node_type_str from 1 [
        c"InfiniBand channel adapter", c"InfiniBand switch", c"InfiniBand router", c"iWARP NIC", c"usNIC", c"usNIC UDP",
        c"unspecified",
    ]
    muslin_ibv_port_state_str from 0 [c"no state change (NOP)", c"down", c"init", c"armed", c"active", c"active defer"]
    muslin_ibv_event_type_str from 0 [
        c"CQ error", c"local work queue catastrophic error", c"invalid request local work queue error",
        c"local access violation work queue error", c"communication established", c"send queue drained",
        c"path migrated", c"path migration request error", c"local catastrophic error", c"port active", c"port error",
        c"LID change", c"P_Key change", c"SM change", c"SRQ catastrophic error", c"SRQ limit reached",
        c"last WQE reached", c"client reregistration", c"GID table change", c"WQ fatal",
    ]
    muslin_ibv_wc_status_str from 0 [
        c"success", c"local length error", c"local QP operation error", c"local EE context operation error",
        c"local protection error", c"Work Request Flushed Error", c"memory management operation error",
        c"bad response error", c"local access error", c"remote invalid request error", c"remote access error",
        c"remote operation error", c"transport retry counter exceeded", c"RNR retry counter exceeded",
        c"local RDD violation error", c"remote invalid RD request", c"aborted error", c"invalid EE context number",
        c"invalid EE context state", c"fatal error", c"response timeout error", c"general error", c"TM error",
        c"TM software rendezvous",
    ]
    muslin_ibv_wr_opcode_str from 0 [
        c"rdma-write", c"rdma-write-with-imm", c"send", c"send-with-imm", c"rdma-read", c"atomic-cmp-and-swp",
        c"atomic-fetch-and-add",
    ]
    muslin_rdma_event_str from 0 [
        c"RDMA_CM_EVENT_ADDR_RESOLVED", c"RDMA_CM_EVENT_ADDR_ERROR", c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR", c"RDMA_CM_EVENT_CONNECT_REQUEST", c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR", c"RDMA_CM_EVENT_UNREACHABLE", c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED", c"RDMA_CM_EVENT_DISCONNECTED", c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN", c"RDMA_CM_EVENT_MULTICAST_ERROR", c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    ]
}

/// For each `ibv_rate` from 2 on, its Mb/s, and its multiple of 2.5 Gb/s if it has one.
#[rustfmt::skip]
const RATES: [[c_int; 2]; 23] = [
    [2500, 1], [10_000, 4], [30_000, 12], [5000, 2], [20_000, 8], [40_000, 16], [60_000, 24], [80_000, 32],
    [120_000, 48], [14_062, -1], [56_250, -1], [112_500, -1], [168_750, -1], [25_781, -1], [103_125, -1],
    [206_250, -1], [309_375, -1], [28_125, 11], [53_125, 20], [425_000, 160], [637_500, 240], [850_000, 320],
    [1_275_000, 480],
];

macro_rules! rates {
    ($($from_rate:ident, $to_rate:ident: $column:literal;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $from_rate(rate: c_int) -> c_int {
            RATES.get(rate.wrapping_sub(2) as usize).map_or(-1, |it| it[$column])
        }

        #[unsafe(no_mangle)]
        extern "C" fn $to_rate(value: c_int) -> c_int {
            RATES.iter().position(|it| value > 0 && it[$column] == value).map_or(0, |it| it as c_int + 2)
        }
    )*};
}

rates! {
    muslin_ibv_rate_to_mbps, muslin_mbps_to_ibv_rate: 0;
    muslin_ibv_rate_to_mult, muslin_mult_to_ibv_rate: 1;
}
