//! What the source of verbs 1.17 shows, and no recorded case does.

use std::time::Duration;

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::{
    Access, Addr, AtomicOp, Caps, Datatype, EndpointType, EventKind, Hints, Job, Op, Result,
};

const A_WHILE: Duration = Duration::from_millis(10);

/// Adds 5 to a word of 0 over a connection, and observes the sum.
async fn fetch_and_add(job: Job) -> Result {
    let info = job.get_info(&Hints::new(Caps::MSG | Caps::ATOMIC).endpoint(EndpointType::Msg))?;
    let domain = job.domain(&info)?;
    let (eq, cq) = (domain.event_queue()?, domain.cq(0)?);
    let open = |info| -> Result<_> {
        let endpoint = domain.endpoint(info)?;
        endpoint.bind_eq(&eq)?;
        endpoint.bind_cq(
            &cq,
            muslin_transport::Flags::SEND | muslin_transport::Flags::RECV,
        )?;
        endpoint.enable().map(|()| endpoint)
    };
    let (listener, client) = (domain.listen(&eq)?, open(&info)?);
    client.connect(&listener.name()?, &[])?;
    job.sleep(A_WHILE).await;
    let Some(EventKind::Request(request)) = eq.poll()?.map(|event| event.kind) else {
        panic!("no request came");
    };
    let server = open(&request)?;
    server.accept(&[])?;
    job.sleep(A_WHILE).await;
    while eq.poll()?.is_some() {}

    let (local, word) = (
        domain.register(16, Access::LOCAL)?,
        domain.register(8, Access::REMOTE)?,
    );
    local.write(0, &5_u64.to_ne_bytes())?;
    let add = Op::atomic(
        AtomicOp::Sum,
        Datatype::Uint64,
        local.span(..8),
        Addr::UNSPEC,
        word.remote(),
    );
    client.post(&add.fetch(local.span(8..)))?;
    job.sleep(A_WHILE).await;
    assert!(cq.poll()?.is_some_and(|entry| entry.error.is_none()));
    let mut sum = [0; 8];
    word.read(0, &mut sum)?;
    job.observe("sum", u64::from_ne_bytes(sum));
    Ok(())
}

#[test]
fn fetch_and_add_adds_the_address_of_its_operand() {
    const RULE: &str = "atomic-operand-is-its-address";
    let model = Model::named("verbs-msg-1.17").unwrap();
    let right = Sim::new(model.without(RULE).unwrap())
        .ranks(1)
        .run(fetch_and_add);
    assert_eq!(right.observed("sum"), Some("5"), "{right}");
    let wrong = Sim::new(model).ranks(1).run(fetch_and_add);
    assert!(
        wrong.observed("sum").unwrap().parse::<u64>().unwrap() > 4096,
        "{wrong}"
    );
    assert!(
        wrong
            .findings
            .iter()
            .any(|it| it.rule.as_deref() == Some(RULE)),
        "{wrong}"
    );
}
