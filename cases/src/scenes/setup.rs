//! Attributes, enabling and closing.

use muslin_transport::{Caps, Flags, Hints, Progress, Result};

use crate::rig::words::{hex, list, outcome, returned};
use crate::rig::{A, B, BIG, Rig};

pub(crate) async fn attributes(rig: &Rig) -> Result {
    let info = &rig.info;
    rig.say("inject", info.inject_size);
    rig.say("tx_size", info.tx_size);
    rig.say("rx_size", info.rx_size);
    rig.say("iov", info.iov_limit);
    rig.say("cq_data", info.cq_data_size);
    let is_auto = info.progress == Progress::Auto;
    rig.say("progress", if is_auto { "auto" } else { "manual" });
    rig.say("mode", hex(info.mode.bits()));
    rig.say("mr_mode", hex(info.mr_mode.bits()));
    rig.say("tag_format", hex(info.tag_format));
    rig.say_whether("unasked_source", info.caps.contains(Caps::SOURCE));
    rig.say_whether("unasked_directed", info.caps.contains(Caps::DIRECTED_RECV));
    Ok(())
}

/// Asks for each capability in turn, beside `FI_MSG`.
pub(crate) async fn capabilities(rig: &Rig) -> Result {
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
        let hints = Hints::new(Caps::MSG | caps).endpoint(rig.info.endpoint);
        rig.say(key, returned(&rig.job.get_info(&hints)));
    }
    Ok(())
}

pub(crate) async fn enable_with_tx_cq_only(rig: &Rig) -> Result {
    rig.say_whether("granted_recv", rig.info.caps.contains(Caps::RECV));
    let domain = rig.job.domain(&rig.info)?;
    let (av, cq) = (domain.av()?, domain.cq(0)?);
    let endpoint = domain.endpoint(&rig.info)?;
    endpoint.bind_av(&av)?;
    endpoint.bind_cq(&cq, Flags::SEND)?;
    rig.stage("enable");
    rig.say_returned("enable", &endpoint.enable());
    rig.stage("close");
    Ok(())
}

/// Teardown then closes the CQ again, in the proper order.
pub(crate) async fn close_bound_cq(rig: &Rig) -> Result {
    rig.say_returned("close", &rig[B].rx.cq.close());
    Ok(())
}

pub(crate) async fn close_bound_av(rig: &Rig) -> Result {
    rig.say_returned("close", &rig[B].av()?.close());
    Ok(())
}

pub(crate) async fn close_bound_counter(rig: &Rig) -> Result {
    rig.say_returned("close", &rig[B].counters[1].close());
    Ok(())
}

pub(crate) async fn close_with_receives(rig: &Rig) -> Result {
    for context in 0..2 {
        rig.recv(B, 64 * context as usize, 64, 5, context).await?;
    }
    rig.say_returned("close", &rig[B].endpoint()?.close());
    rig[A].is_idle.set(true);
    rig.settle().await;
    let entries = rig[B].rx.entries().into_iter();
    rig.say("entries", list(entries.map(|entry| outcome(Some(entry)))));
    Ok(())
}

/// B closes while a large message from A waits for a receive.
pub(crate) async fn close_under_send(rig: &Rig) -> Result {
    rig.send(A, B, BIG, 5, 1).await?;
    rig.settle().await;
    rig.say("tx_before", outcome(rig[A].tx.find(1)));
    rig.say_returned("close", &rig[B].endpoint()?.close());
    rig[B].is_idle.set(true);
    rig.say("tx", outcome(rig.tx(A, 1).await));
    Ok(())
}
