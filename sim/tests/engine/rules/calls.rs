//! Rules on the calls that are not posts, and the mode bits that a model enforces by itself.

use muslin_models::Model;
use muslin_sim::Sim;
use muslin_transport::*;

use super::model_with;

/// Opens one of each object, with three regions of which one is remote, and closes them again.
async fn life(job: Job) -> Result {
    let info = job.get_info(&Hints::new(Caps::TAGGED | Caps::RMA))?;
    let domain = job.domain(&info)?;
    let (av, cq, counter) = (domain.av()?, domain.cq(4096)?, domain.counter()?);
    let endpoint = domain.endpoint(&info)?;
    let regions = [
        (100, Access::SEND),
        (200, Access::REMOTE_WRITE),
        (300, Access::RECV),
    ];
    let regions = regions.map(|(len, access)| domain.register(len, access));
    let regions = regions.into_iter().collect::<Result<Vec<_>>>()?;
    let addr = av.insert(&endpoint.name()?)?;
    av.insert(&endpoint.name()?)?;
    av.remove(addr)?;
    counter.read()?;
    regions.iter().try_for_each(Region::close)?;
    counter.close()?;
    cq.close()?;
    av.close()
}

#[test]
fn a_rule_refuses_each_call_and_the_report_gives_its_line() {
    let trials = [
        ("op = 'open-domain'", "fi_domain"),
        ("op = 'open-endpoint', outstanding = 0", "fi_endpoint"),
        ("op = 'open-av'", "fi_av_open"),
        (
            "op = 'open-cq', size = '>1K', is = 'tagged-format'",
            "fi_cq_open",
        ),
        (
            "op = 'open-counter', is_not = 'wait-object'",
            "fi_cntr_open",
        ),
        (
            "op = 'register', flags = 'REMOTE_WRITE', size = 200",
            "fi_mr_reg",
        ),
        (
            "op = 'register', outstanding = 2, registered = 600",
            "fi_mr_reg",
        ),
        ("op = 'register', nth = 3", "fi_mr_reg"),
        ("op = 'av-insert', is = 'duplicate'", "fi_av_insert"),
        ("op = 'av-remove'", "fi_av_remove"),
        ("op = 'counter-read'", "fi_cntr_read"),
        ("op = 'close-counter'", "fi_close"),
        ("op = 'close-av'", "fi_close"),
        ("op = 'close-cq', is_not = 'in-use'", "fi_close"),
    ];
    for (when, call) in trials {
        let model = model_with(&format!("when = {{ {when} }}\nthen.refuse = 'FI_ENOSPC'")).unwrap();
        let report = Sim::new(model).ranks(1).run(life);
        assert!(!report.is_ok(), "{when}");
        let first = &report.findings[0];
        assert!(
            first
                .message
                .contains(&format!("{call} returned FI_ENOSPC")),
            "{when}: {report}"
        );
        assert_eq!(first.rule.as_deref(), Some("tried"), "{when}: {report}");
        assert!(
            first.site.as_ref().unwrap().contains("calls.rs:"),
            "{when}: {report}"
        );
    }
}

#[test]
fn a_rule_leaves_the_calls_that_it_does_not_describe() {
    for when in [
        "op = 'open-cq', size = '>4K'",
        "op = 'register', flags = 'REMOTE_READ'",
        "op = 'register', registered = '>600'",
        "op = 'register', is = 'overlapping'",
        "op = 'close-region', is = 'in-use'",
        "op = 'close-cq'",
        "op = 'fork'",
    ] {
        let model = model_with(&format!("when = {{ {when} }}\nthen.die = 'abort'")).unwrap();
        let report = Sim::new(model).ranks(1).run(life);
        assert!(report.is_ok(), "{when}: {report}");
    }
}

#[test]
fn a_word_that_a_call_lacks_is_an_error() {
    for (clause, words) in [
        (
            "when = { op = 'open-av', flags = 'SEND' }\nthen.refuse = 'FI_EIO'",
            "`flags` needs an `op` that names one of register,",
        ),
        (
            "when.op = 'register'\nthen.drop = 'operation'",
            "cannot be dropped",
        ),
        ("when.op = 'fork'\nthen.refuse = 'FI_EIO'", "cannot refuse"),
        (
            "when.is = 'read-only'\nthen.refuse = 'FI_EIO'",
            "needs an `op`",
        ),
    ] {
        let error = model_with(clause).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn cxi_has_keys_of_four_bytes_and_none_for_local_regions() {
    let register = |keys: [(u64, Access); 2]| {
        let sim = Sim::new(Model::named("cxi").unwrap()).ranks(1);
        let report = sim.run(async |job: Job| {
            let mut hints = Hints::new(Caps::RMA);
            hints.mr_mode -= MrMode::PROV_KEY;
            let endpoint = job.open(hints).await?;
            let regions = keys.map(|(key, access)| {
                let mut spec = RegionSpec::new(8, access);
                (spec.key, spec.endpoint) = (Some(key), Some(endpoint.id()));
                endpoint.domain().register_with(&spec)
            });
            let code = regions.iter().find_map(|it| it.as_ref().err()?.code());
            job.observe("code", format!("{code:?}"));
            Ok(())
        });
        report.observed("code").unwrap().to_owned()
    };
    let (local, remote) = (Access::SEND, Access::REMOTE_READ);
    for (keys, code) in [
        ([(1, remote), (1 << 32, remote)], Some(Code::EKEYREJECTED)),
        ([(1, remote), (1, remote)], Some(Code::ENOKEY)),
        ([(1, remote), (1 << 32, local)], None),
        ([(1, local), (1, remote)], None),
        ([(1, remote), (1, local)], None),
    ] {
        assert_eq!(register(keys), format!("{code:?}"), "{keys:?}");
    }
}
