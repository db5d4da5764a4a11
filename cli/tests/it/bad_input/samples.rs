//! Good input for each target, to be damaged. `fuzz/` includes this.

use muslin::{Model, Sim};
use muslin_cases::Case;
use muslin_latency::bench::{Operation, Plan};
use muslin_models::catalogue;
use muslin_sim::replay::{Program, Replay};

/// A file of the repository.
pub fn file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn model_of(case: &Case) -> &str {
    case.target.trim_start_matches("sim:")
}

/// Each rule of the catalogue, with a case to meet it.
pub fn model() -> Vec<String> {
    let cases = muslin_cases::all();
    let with_case = |(index, rule): (usize, &muslin_models::rules::Rule)| {
        let own = cases.iter().find(|case| case.rule() == Some(&rule.name));
        let case = own.unwrap_or(&cases[index * 7 % cases.len()]);
        let mut rule = rule.clone();
        (rule.summary, rule.advice, rule.link) = ("It does.".into(), None, None);
        let (name, base, rule) = (&case.name, model_of(case), catalogue::to_toml(&rule));
        format!("# {name}\nextends = \"{base}\"\n{rule}")
    };
    let rules = catalogue::all().unwrap().into_iter().enumerate();
    let mut samples: Vec<_> = rules.map(with_case).collect();
    let whole = file("models/tests/fixtures/model-format-1.toml");
    let under = |case: &Case| format!("# {}\n{whole}", case.name);
    samples.extend(cases.iter().step_by(12).map(under));
    samples.extend((0..7).map(|padding| " ".repeat(padding) + &whole));
    samples
}

pub fn device() -> Vec<String> {
    let paths = "models/tests/fixtures/device-format-1.toml models/data/devices/efa.toml models/data/devices/soft-roce.toml";
    words(paths).iter().map(|path| file(path)).collect()
}

pub fn devinfo() -> Vec<String> {
    vec![file("models/tests/fixtures/ibv_devinfo-soft-roce.txt")]
}

pub fn hint_file() -> Vec<String> {
    let paths = "models/tests/fixtures/hints-format-1.toml models/data/hints/openmpi-5.0.toml";
    words(paths).iter().map(|path| file(path)).collect()
}

pub fn fi_info() -> Vec<String> {
    let read = |name| file(&format!("models/tests/fixtures/fi_info-{name}.txt"));
    let [shm, tcp] = ["shm-2.6", "tcp-1.17"].map(read);
    // Each provider leads to another base, whose variants the import must undo.
    let providers = words("gni psm2 cxi efa verbs verbs;ofi_rxm udp;ofi_rxd novel");
    let named = |name: &String| shm.replace("prov_name: shm", &format!("prov_name: {name}"));
    let mut samples: Vec<_> = providers.iter().map(named).collect();
    let of_two_ranks = |line| format!("0: {line}\n1: {line}\n");
    samples.push(
        shm.replace("FI_READ, ", "FI_READ,\n")
            .lines()
            .map(of_two_ranks)
            .collect(),
    );
    samples.push(named(&"udp".into()).replace("FI_EP_RDM", "FI_EP_DGRAM"));
    samples.extend([shm, tcp]);
    samples
}

pub fn replay() -> Vec<String> {
    let fixture = file("sim/tests/fixtures/replay-format-1.toml");
    let of_case = |case: &Case| {
        let program = format!("kind = 'case'\nname = '{}'\nfixed = false", case.name);
        let text = fixture.replace("kind = \"library\"", &program);
        let text = text.replace("ranks = 2", &format!("ranks = {}", case.ranks));
        text.replace("\"MSG ", "\"MSG TAGGED RMA ATOMIC SOURCE ")
    };
    let cases = muslin_cases::all().iter().step_by(12);
    let cases = cases.chain(muslin_cases::planted());
    let mut samples: Vec<_> = cases.map(of_case).collect();
    samples.push(file("sim/tests/fixtures/replay-format-2.toml"));
    let case = muslin_cases::find("lost-completion").unwrap();
    let sim = Sim::new(Model::named(model_of(case)).unwrap()).ranks(case.ranks);
    let (name, fixed) = (case.name.clone(), false);
    let setting = sim.setting(Program::Case { name, fixed });
    let subject = sim.subject(|job| case.program.run(job));
    let Ok(saved) = Replay::of(&subject, setting, &sim.schedule(), Some(1));
    samples.extend(saved.map(|(replay, _)| replay.to_toml()));
    samples
}

pub fn record() -> Vec<String> {
    let whole = file("latency/tests/fixtures/version-1.rec");
    let bare = whole
        .split_inclusive('\n')
        .filter(|line| !line.contains("HISTF"));
    let bare = bare
        .collect::<String>()
        .replace("\"unfinished\": 0,", "\"unfinished\": 0");
    let loaded = bare.replacen("\"window\": 1", "\"window\": 4", 1);
    let paced = whole.replacen("\"rate\": null", "\"rate\": 1000", 1);
    vec![
        whole,
        bare,
        loaded,
        paced,
        file("latency/tests/fixtures/version-2.rec"),
    ]
}

pub fn histogram() -> Vec<String> {
    let counts = [
        "6 1 3 -900 2",
        "1 -5000 1",
        "9223372036854775807 -10 9223372036854775807",
    ];
    let with_header = |counts: &str| counts.replacen(' ', " 478450451 3 1 65536 ", 1);
    counts.map(with_header).into()
}

pub fn benchmark() -> Vec<String> {
    let read = |tool| file(&format!("latency/tests/fixtures/{tool}.txt"));
    let tails = "# OSU MPI Latency Test v7.4\n\
        # Size  Avg Latency(us)  P50 Tail Lat(us)  P90 Tail Lat(us)  P99 Tail Lat(us)\n\
        8  1.50  1.40  1.70  3.00\n64  1.50  1.40  1.70  3.00\n";
    let tools = ["osu_latency", "ib_write_lat", "fi_pingpong"].map(read);
    let rates = "# OSU MPI Multiple Bandwidth / Message Rate Test\n# [ pairs: 1 ] [ window size: 64 ]\n\
        # Size  MB/s  Messages/s\n8  80.00  10000000.00\n";
    tools
        .into_iter()
        .chain([tails, rates].map(String::from))
        .collect()
}

pub fn calibration() -> Vec<String> {
    [record(), benchmark()].concat()
}

pub fn answers() -> Vec<String> {
    let read = |name| file(&format!("cases/recordings/{name}-1.17.txt"));
    ["udp", "tcp-msg"].map(read).into()
}

pub fn fault() -> Vec<String> {
    words(
        "lost-completion:op=recv,chance=1/3 late-completion:for=5ms,nth=2..=4 \
         doubled-completion:limit=2,chance=50% failed-completion:code=EIO,rank=1,nth=1 \
         dropped-source:peer=0,after=1us failed-operation:op=write,before=1ms lost-message:nth=>2 \
         late-message:for=1s,chance=1/1 eagain:for=20us,chance=1/2 broken-connection:at=5us,rank=0 \
         partition:rank=1,at=10us,for=2ms pause:rank=0,nth=3,for=1ms death:rank=1,at=10us",
    )
}

pub fn value() -> Vec<String> {
    words(
        "8..1M 4KiB 1.5s 2m30s 200us 0..1_000 3..=4 3/8 p99.9=1.5 10% 12/18/2/32 \
         0xfff0000000000000/0xffffc00000000/0x300000000/0xffffffff",
    )
}

pub fn bench_peer() -> Vec<String> {
    let plan = Plan {
        sizes: vec![8, 20_000],
        iters: Some(2),
        ..Plan::new(Operation::Write)
    };
    let terms = serde_json::json!({ "protocol": 1, "plan": plan });
    let machine = r#"{"host":"a","cpu":"b","core":1,"timer_ns":20,"env":{"FI_A":"1"}}"#;
    let rest = "0123456789abcdef\n".repeat(4);
    vec![format!("{terms}\n{machine}\n{rest}")]
}
