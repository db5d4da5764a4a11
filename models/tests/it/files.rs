//! Model and hint files: their formats, `extends`, and the messages for their mistakes.

use std::fs;

use muslin_models::negotiate::Field;
use muslin_models::rules::{AfterRemove, BreakKeeps, Channel, FailOn};
use muslin_models::schema::Path;
use muslin_models::{Model, diff, hints};
use muslin_transport::{Caps, EndpointType, Evidence, Hints, Mode, MrMode, Order};

use crate::{HINTS, MODEL, MODEL_2, assert_holds, assert_mistakes, model};

fn own_rules(model: &Model) -> Vec<&str> {
    let names = model.rules().iter().map(|rule| rule.name.as_str());
    names.filter(|name| name.starts_with("fixture")).collect()
}

#[test]
fn a_model_of_format_1_opens_whole() {
    let fixture = model(MODEL).unwrap();
    assert_eq!((fixture.name(), fixture.provider()), ("fixture", "fix"));
    assert_eq!(
        own_rules(&fixture),
        ["fixture-first", "fixture-second", "fixture-third"]
    );
    assert!(fixture.without("order-hint-unchecked").is_err());
    let types: Vec<_> = fixture
        .offers()
        .iter()
        .map(|offer| offer.endpoint)
        .collect();
    assert_eq!(
        types,
        [EndpointType::Rdm, EndpointType::Dgram, EndpointType::Rdm]
    );
    assert_eq!(
        fixture.timing().piece(Path::Host, 4096).latency.0,
        3_000_000
    );

    let mut hints = Hints::new(Caps::TAGGED);
    let info = fixture.get_info(&hints).unwrap();
    assert_eq!(
        info.caps,
        Caps::TAGGED | Caps::SEND | Caps::RECV | Caps::FENCE
    );
    assert_eq!(
        (info.mode, info.mr_mode),
        (Mode::CONTEXT, MrMode::ALLOCATED)
    );
    assert_eq!(
        (info.inject_size, info.tx_size, info.rx_size),
        (32, 100, 300)
    );
    assert_eq!(
        (info.iov_limit, info.rma_iov_limit, info.max_msg_size),
        (2, 3, 1 << 20)
    );
    hints.cq_data_size = 4;
    let info = fixture.get_info(&hints).unwrap();
    assert_eq!(
        (info.mode, info.mr_mode, info.order),
        (Mode::CONTEXT2, MrMode::LOCAL, Order::SAS)
    );
    assert_eq!((info.inject_size, info.tag_format), (16, 0xffff_ffff));
    assert_eq!(model(&fixture.to_toml()), Ok(fixture));
}

#[test]
fn a_model_of_format_2_opens_whole() {
    let fixture = model(MODEL_2).unwrap();
    assert_eq!(fixture.offers()[0].tx_size.0, 16);
    let settings = fixture.compiled().settings();
    let pools: Vec<_> = settings
        .pools
        .iter()
        .map(|it| (it.name.as_str(), it.size))
        .collect();
    assert_eq!(
        pools,
        [
            ("inbox", 4),
            ("receives", 3),
            ("window", 1024),
            ("spare", 1)
        ]
    );
    assert_eq!(
        (
            settings.channel,
            settings.break_keeps,
            settings.after_remove,
            settings.fail_on
        ),
        (
            Channel::Socket,
            BreakKeeps::Rendezvous,
            AfterRemove::Disconnect,
            FailOn::Misuse
        )
    );
    assert_eq!(model(&fixture.to_toml()), Ok(fixture));
}

#[test]
fn the_keys_that_format_2_replaced_are_migrated() {
    const EXCLUSIVE: &str = "set.pools.exclusive = { size = 1, per = 'peer', taken_by = 'rules' }";
    let with = |format: &str, rule: &str| {
        model(&format!(
            "{format}\nextends = 'ideal'\n[[rule]]\nname = 'r'\n{rule}"
        ))
    };
    for (old, new) in [
        (
            "set.peer_limit = 3",
            "set.pools.peer-queue = { size = 3, per = 'peer' }",
        ),
        (
            "set.peer_limit = 'advertised'",
            "set.pools.peer-queue = { size = 'none', per = 'peer' }",
        ),
        (
            "when.is = 'rdm'\nthen.set.inbox_limit = '1K'",
            "when.is = 'rdm'\nthen.set.pools.inbox = { size = 1024, per = 'target', held = 'until-processed' }",
        ),
        (
            "also = [{ then.set.stream_buffer = 0 }]",
            "also = [{ then.set.pools.stream-buffer = { size = 0, per = 'peer', held = 'until-processed', unit = 'bytes', when_empty = 'complete-late' } }]",
        ),
        (
            "then.exclusive = true",
            &format!("{EXCLUSIVE}\nthen.take.exclusive = true"),
        ),
        (
            "set.audit = true\nalso = [{ then.exclusive = false }]",
            &format!("set.audit = true\n{EXCLUSIVE}\nalso = [{{ then.take.exclusive = false }}]"),
        ),
        ("set.fail_on_findings = true", "set.fail_on = 'findings'"),
        ("set.fail_on_findings = false", "set.fail_on = 'nothing'"),
    ] {
        let expected = with("format = 2", new).unwrap();
        assert_eq!(with("format = 1", old).as_ref(), Ok(&expected), "{old}");
        assert_eq!(with("", old).as_ref(), Ok(&expected), "{old}");
        assert_holds(with("format = 2", old).unwrap_err(), &["only format 1 has"]);
    }
    assert_mistakes(&[
        (
            "[[rule]]\nname = 'r'\nset.peer_limit = 'few'",
            (4, 18),
            "is not a number",
        ),
        (
            "[[rule]]\nname = 'r'\nthen.exclusive = 1",
            (4, 18),
            "expected a boolean",
        ),
    ]);
}

#[test]
fn hints_of_format_1_open_whole() {
    let hints = hints::from_toml(HINTS, "hints.toml").unwrap();
    let values: Vec<_> = Field::ALL.iter().map(|field| field.value(&hints)).collect();
    assert_eq!(
        values.join(" "),
        "1.9 FI_EP_RDM FI_RMA|FI_TAGGED FI_TAGGED FI_RMA FI_CONTEXT FI_MR_LOCAL|FI_MR_ALLOCATED \
         FI_ORDER_SAS FI_DELIVERY_COMPLETE FI_COMPLETION FI_PROGRESS_AUTO FI_THREAD_SAFE \
         FI_RM_ENABLED FI_AV_TABLE 1 2 3 4 unspecified 5 6 7168 0 0 0 0xaaaaaaaaaaaaaaaa"
    );
}

#[test]
fn files_are_read_as_people_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.toml");
    let forms: [fn(&str) -> Vec<u8>; 5] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace("FI_", "").into(),
        |text| {
            text.replace("FI_TAGGED", "fi_tagged")
                .replace("FI_ORDER_SAS", "sas")
                .into()
        },
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
    ];
    for form in forms {
        fs::write(&path, form(MODEL)).unwrap();
        assert_eq!(Model::from_file(&path), model(MODEL));
        fs::write(&path, form(HINTS)).unwrap();
        assert_eq!(
            hints::load(path.to_str().unwrap()),
            hints::from_toml(HINTS, "")
        );
    }
}

const RULE: &str = "[[rule]]\nname = 'r'\nthen = { refuse = 'EIO' }\n";

#[test]
fn a_mistake_is_pointed_at() {
    assert_mistakes(&[
        (
            "nmae = 'x'",
            (2, 1),
            "unknown key `nmae`; did you mean `name`?",
        ),
        ("name = ", (2, 8), "mine.toml:2:8:"),
        (
            "format = 3\nnovelty = 1",
            (2, 10),
            "format 3 needs a newer Muslin",
        ),
        ("format = 3", (2, 10), "format 3 needs a newer Muslin"),
        (
            "rules = ['order-hint-uncheked']",
            (2, 10),
            "did you mean `order-hint-unchecked`?",
        ),
        ("without = ['x']", (2, 12), "has no rule `x`"),
        ("timing = 'nomnal'", (2, 10), "did you mean `nominal`?"),
        (
            "[timing]\npoll = '1ns'",
            (2, 1),
            "at least one `network` piece",
        ),
        ("[timing]\npol = '1ns'", (3, 1), "did you mean `poll`?"),
        ("endpoints = []", (2, 13), "offers no endpoint"),
        (
            "[[offer]]\ncaps = 'MSG TAGED'",
            (3, 8),
            "did you mean `FI_TAGGED`?",
        ),
        (
            "[[offer]]\ntx_size = 0",
            (2, 1),
            "`tx_size` must be at least 1",
        ),
        ("[[offer]]\ntx_size = -1", (3, 11), "is not a number"),
        (
            "[[offer]]\n[[offer]]",
            (3, 1),
            "already has an offer of FI_EP_RDM",
        ),
        (
            "[[offer]]\nmax_tx_size = 4",
            (2, 1),
            "`max_tx_size` is below `tx_size`",
        ),
    ]);
}

#[test]
fn a_mistake_in_a_rule_is_pointed_at() {
    assert_mistakes(&[
        ("\n[[rule]]\nname = 'r'", (3, 1), "rule `r` can never fire"),
        (
            "[[rule]]\nname = 'r'\nlax = 'ordr'",
            (2, 1),
            "did you mean `order`?",
        ),
        (
            &format!("{RULE}when = {{ caps = 'RMA', caps_lack = 'RMA' }}"),
            (2, 1),
            "can never fire",
        ),
        (
            &format!("{RULE}when = {{ opp = 'send' }}"),
            (5, 10),
            "did you mean `op`?",
        ),
        (&format!("{RULE}{RULE}"), (5, 1), "already has a rule `r`"),
        (&format!("{RULE}when.op = []"), (5, 11), "empty list"),
        (
            &format!("{RULE}when.order = ''"),
            (2, 1),
            "names no ordering",
        ),
        (&format!("{RULE}when.before = 0"), (2, 1), "must be later"),
        (
            &format!("{RULE}when.counted_from = 5"),
            (2, 1),
            "needs `nth`",
        ),
        (
            &format!("{RULE}when = {{ nth = 3, every = 2 }}"),
            (2, 1),
            "a multiple of `every`",
        ),
        (&format!("{RULE}set = {{}}"), (2, 1), "it has no effect"),
        (&format!("{RULE}lax = 'endpoint'"), (2, 1), "always checked"),
        (
            "[[rule]]\nname = 'r'\nthen.edit.source = -1",
            (4, 20),
            "write \"0xffffffffffffffff\"",
        ),
    ]);
}

#[test]
fn a_refusal_may_have_the_sign_that_c_programs_see() {
    let refusing =
        |code| model(&format!("extends = 'ideal'\n{}", RULE.replace("EIO", code))).unwrap();
    assert_eq!(refusing("-FI_EAGAIN"), refusing("FI_EAGAIN"));
}

#[test]
fn a_size_may_pass_the_ceiling_of_its_base() {
    let wide = model("extends = 'ideal'\n[[offer]]\ntx_size = '1MB'").unwrap();
    assert_eq!(
        wide.get_info(&Hints::new(Caps::MSG)).unwrap().tx_size,
        1 << 20
    );
    assert_eq!(model(&wide.to_toml()), Ok(wide));
}

#[test]
fn a_mistake_in_extends_or_in_hints_is_pointed_at() {
    assert_holds(
        model("extends = 'idael'").unwrap_err(),
        &["mine.toml:1:11:", "did you mean `ideal`?"],
    );
    assert_holds(
        model("extends = 'no.toml'").unwrap_err(),
        &["mine.toml:1:11: cannot read no.toml"],
    );
    assert_holds(
        hints::from_toml("\ncap = 'MSG'", "h").unwrap_err(),
        &["h:2:1:", "`caps`"],
    );
}

#[test]
fn an_empty_file_is_not_hints_that_ask_for_nothing() {
    assert_holds(
        hints::from_toml("\n", "h").unwrap_err(),
        &["h:1:1: the file is empty"],
    );
}

#[test]
fn an_error_cannot_drive_a_terminal() {
    let error = model("\"\\u001b[2J\" = 1 # \x1b[2J")
        .unwrap_err()
        .to_string();
    assert!(!error.contains('\x1b'), "{error:?}");
}

#[test]
fn a_path_in_extends_is_relative_to_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("site")).unwrap();
    write("base.toml", MODEL);
    write(
        "site/mine.toml",
        "extends = '../base.toml'\n[[offer]]\ninject_size = 7\n\
         [[rule]]\nname = 'fixture-last'\nlax = 'order'\n\
         [[rule]]\nname = 'fixture-first'\nlax = 'caps'\n",
    );
    let mine = Model::from_file(folder.path().join("site/mine.toml")).unwrap();
    assert_eq!(mine.name(), "mine");
    assert_eq!(
        own_rules(&mine),
        [
            "fixture-first",
            "fixture-second",
            "fixture-third",
            "fixture-last"
        ]
    );
    let info = mine.get_info(&Hints::new(Caps::MSG)).unwrap();
    assert_eq!((info.inject_size, info.tx_size), (7, 100));

    write("base.toml", "\nextends = 'site/mine.toml'");
    let cycle = Model::from_file(folder.path().join("site/mine.toml")).unwrap_err();
    assert_holds(
        cycle,
        &["base.toml:2:11: `extends` forms a cycle", "mine.toml -> "],
    );
}

#[test]
fn a_changed_model_is_not_called_measured() {
    assert_eq!(Model::named("shm").unwrap().evidence(), Evidence::Measured);
    assert_eq!(
        model("extends = 'shm'").unwrap().evidence(),
        Evidence::Reported
    );
}

#[test]
fn limits_are_stated() {
    let folder = tempfile::tempdir().unwrap();
    let path = |number: usize| folder.path().join(format!("{number}.toml"));
    for number in 0..40 {
        fs::write(path(number), format!("extends = '{}.toml'", number + 1)).unwrap();
    }
    assert_holds(
        Model::from_file(path(0)).unwrap_err(),
        &["more than 32 files deep"],
    );
    fs::File::create(path(0))
        .unwrap()
        .set_len(17 << 20)
        .unwrap();
    assert_holds(Model::from_file(path(0)).unwrap_err(), &["limit of 16 MiB"]);
    let rules: String = (0..4097)
        .map(|n| format!("[[rule]]\nname='r{n}'\nlax='order'\n"))
        .collect();
    assert_holds(
        model(&format!("extends='ideal'\n{rules}")).unwrap_err(),
        &["at most 4096 rules"],
    );
}

#[test]
fn with_and_without_undo_each_other() {
    let ideal = Model::named("ideal").unwrap();
    let lax = ideal.with("order-hint-unchecked").unwrap();
    assert_ne!(lax, ideal);
    assert_eq!(lax.with("order-hint-unchecked").as_ref(), Ok(&lax));
    assert_eq!(lax.without("order-hint-unchecked"), Ok(ideal));
    assert_holds(
        lax.without("order-hint").unwrap_err(),
        &["did you mean `order-hint-unchecked`?"],
    );
}

#[test]
fn a_diff_holds_only_what_differs() {
    let base = model("extends = 'ideal'").unwrap();
    assert_eq!(diff::between(&base, &base), []);
    let changed = "extends = 'ideal'\nrules = ['order-hint-unchecked']\n\
                   [[offer]]\ntx_size = 7\nrx_flags = 'COMPLETION MORE'";
    let found = diff::between(&base, &model(changed).unwrap());
    let rows: Vec<_> = found
        .iter()
        .map(|d| (d.key.as_str(), d.left.as_deref(), d.right.as_deref()))
        .collect();
    assert_eq!(
        rows,
        [
            (
                "offer.FI_EP_RDM.rx_flags",
                Some("FI_MULTI_RECV"),
                Some("FI_MORE")
            ),
            ("offer.FI_EP_RDM.tx_size", Some("1K"), Some("7")),
            ("rule.order-hint-unchecked", None, Some("present")),
        ]
    );
}

#[test]
fn a_rule_has_a_name_that_the_command_can_be_given() {
    for name in ["", "two words", "a,b"] {
        let text = format!("extends = 'ideal'\n[[rule]]\nname = '{name}'\nlax = 'order'");
        let error = Model::from_toml(&text, "mine.toml").unwrap_err();
        assert!(error.to_string().contains("must be one word"), "{error}");
    }
}
