//! The attributes that a program of `muslin exec` sends to its launcher, less their pointers.

use crate::{fi_domain_attr, fi_ep_attr, fi_rx_attr, fi_tx_attr};

muslin_wire::wire_fields! {
    fi_tx_attr {
        caps, mode, op_flags, msg_order, comp_order, inject_size, size, iov_limit, rma_iov_limit,
        tclass,
    }
    fi_rx_attr { caps, mode, op_flags, msg_order, comp_order, total_buffered_recv, size, iov_limit }
    fi_ep_attr {
        type_, protocol, protocol_version, max_msg_size, msg_prefix_size, max_order_raw_size,
        max_order_war_size, max_order_waw_size, mem_tag_format, tx_ctx_cnt, rx_ctx_cnt,
        auth_key_size,
    }
    fi_domain_attr {
        threading, control_progress, data_progress, resource_mgmt, av_type, mr_mode, mr_key_size,
        cq_data_size, cq_cnt, ep_cnt, tx_ctx_cnt, rx_ctx_cnt, max_ep_tx_ctx, max_ep_rx_ctx,
        max_ep_stx_ctx, max_ep_srx_ctx, cntr_cnt, mr_iov_limit, caps, mode, max_err_data, mr_cnt,
        auth_key_size, tclass,
    }
}
