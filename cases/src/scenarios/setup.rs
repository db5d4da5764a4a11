//! Attributes, enabling and closing.

use muslin_transport::{Caps, Flags, Hints, Progress, Result};

use crate::harness::format::{hex, list, outcome, returned};
use crate::harness::{A, B, BIG, Harness};

pub(crate) async fn attributes(harness: &Harness) -> Result {
    let info = &harness.info;
    harness.observe("inject", info.inject_size);
    harness.observe("tx_size", info.tx_size);
    harness.observe("rx_size", info.rx_size);
    harness.observe("iov", info.iov_limit);
    harness.observe("cq_data", info.cq_data_size);
    let is_auto = info.progress == Progress::Auto;
    harness.observe("progress", if is_auto { "auto" } else { "manual" });
    harness.observe("mode", hex(info.mode.bits()));
    harness.observe("mr_mode", hex(info.mr_mode.bits()));
    harness.observe("tag_format", hex(info.tag_format));
    harness.observe_bool("unasked_source", info.caps.contains(Caps::SOURCE));
    harness.observe_bool("unasked_directed", info.caps.contains(Caps::DIRECTED_RECV));
    Ok(())
}

/// Asks for each capability in turn, beside `FI_MSG`.
pub(crate) async fn capabilities(harness: &Harness) -> Result {
    let asked = [
        ("tagged", Caps::TAGGED),
        ("rma", Caps::RMA),
        ("atomic", Caps::ATOMIC),
        ("multi_recv", Caps::MULTI_RECV),
        ("source", Caps::SOURCE),
        ("directed_recv", Caps::DIRECTED_RECV),
        ("fence", Caps::FENCE),
        ("rma_event", Caps::RMA | Caps::RMA_EVENT),
    ];
    for (key, caps) in asked {
        let hints = Hints::new(Caps::MSG | caps).endpoint(harness.info.endpoint);
        harness.observe(key, returned(&harness.job.get_info(&hints)));
    }
    Ok(())
}

pub(crate) async fn enable_with_tx_cq_only(harness: &Harness) -> Result {
    harness.observe_bool("granted_recv", harness.info.caps.contains(Caps::RECV));
    let domain = harness.job.domain(&harness.info)?;
    let (av, cq) = (domain.av()?, domain.cq(0)?);
    let endpoint = domain.endpoint(&harness.info)?;
    endpoint.bind_av(&av)?;
    endpoint.bind_cq(&cq, Flags::SEND)?;
    harness.stage("enable");
    harness.observe_result("enable", &endpoint.enable());
    harness.stage("close");
    Ok(())
}

/// Teardown then closes the CQ again, in the proper order.
pub(crate) async fn close_bound_cq(harness: &Harness) -> Result {
    harness.observe_result("close", &harness[B].rx.cq.close());
    Ok(())
}

pub(crate) async fn close_bound_av(harness: &Harness) -> Result {
    harness.observe_result("close", &harness[B].av()?.close());
    Ok(())
}

pub(crate) async fn close_bound_counter(harness: &Harness) -> Result {
    harness.observe_result("close", &harness[B].counters[1].close());
    Ok(())
}

pub(crate) async fn close_with_receives(harness: &Harness) -> Result {
    for context in 0..2 {
        harness
            .recv(B, 64 * context as usize, 64, 5, context)
            .await?;
    }
    harness.observe_result("close", &harness[B].endpoint()?.close());
    harness[A].is_idle.set(true);
    harness.settle().await;
    let entries = harness[B].rx.entries().into_iter();
    harness.observe("entries", list(entries.map(|entry| outcome(Some(entry)))));
    Ok(())
}

/// B closes while a large message from A waits for a receive.
pub(crate) async fn close_under_send(harness: &Harness) -> Result {
    harness.send(A, B, BIG, 5, 1).await?;
    harness.settle().await;
    harness.observe("tx_before", outcome(harness[A].tx.find(1)));
    harness.observe_result("close", &harness[B].endpoint()?.close());
    harness[B].is_idle.set(true);
    harness.observe("tx", outcome(harness.tx(A, 1).await));
    Ok(())
}
