//! Traces, and the timeline in a real browser.

use std::process::Command;

use muslin_sim::Trace;
use muslin_transport::*;
use serde_json::{Value, json};

use crate::sim;

const HOSTILE: &str = "</script><!--<img src=x onerror='document.title=1'>/* data */";

/// Each rank passes `laps` messages to the next, and then rank 0 waits for one more.
async fn ring(job: Job, laps: u64) -> Result {
    let endpoint = job.open(Caps::TAGGED).await?;
    let (inbox, outbox) = (endpoint.buffer(8)?, endpoint.buffer(8)?);
    let next = Addr::rank((job.rank() + 1) % job.size());
    for lap in 0..laps {
        let arrival = endpoint.trecv(&inbox, lap);
        endpoint.tsend(&outbox, next, lap).await?;
        arrival.await?;
    }
    if job.rank() == 0 {
        endpoint.trecv(&inbox, 0xdead).await?;
    }
    endpoint.barrier().await
}

fn data_of(trace: &Trace) -> Value {
    let page = trace.to_html();
    let (_, rest) = page.split_once("type=\"application/json\">").unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn a_trace_tells_the_run_and_leaves_it_as_it_was() {
    let trace = || sim("strict").seed(3).trace(|job| ring(job, 20));
    assert_eq!(
        trace().report(),
        &sim("strict").seed(3).run(|job| ring(job, 20))
    );
    assert_eq!(trace().to_html(), trace().to_html());

    let data = data_of(&sim("ideal").trace(|job| ring(job, 1)));
    assert_eq!(data["format"], 1);
    let operations = data["operations"].as_array().unwrap();
    let send = operations.iter().find(|it| it["family"] == "send").unwrap();
    let steps: Vec<_> = send["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it[1])
        .collect();
    assert_eq!(
        steps,
        [
            "posted",
            "sent",
            "arrived",
            "delivered",
            "completed",
            "read"
        ]
    );
    assert_eq!((&send["number"], &send["receive"]), (&json!(2), &json!(1)));
    let unfinished: Vec<_> = operations.iter().filter(|it| it["over"] == false).collect();
    assert_eq!(
        (unfinished.len(), &unfinished[0]["tag"]),
        (1, &json!("0xdead"))
    );
}

#[test]
fn perfetto_gets_whole_slices_and_arrows() {
    let trace = sim("strict").ranks(3).trace(|job| ring(job, 10));
    let file: Value = serde_json::from_str(&trace.to_perfetto()).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let count = |key: &str, value: &str| events.iter().filter(|it| it[key] == value).count();
    assert_eq!(
        ["M", "b", "e", "s", "f"].map(|phase| count("ph", phase)),
        [3, 61, 61, 30, 30]
    );
    assert!(count("cat", "again") > 0 && count("name", "hang") > 0);
    assert_eq!(file["otherData"]["format"], 1);
}

#[test]
fn perfetto_ends_a_receive_whose_endpoint_was_closed() {
    let trace = sim("ideal").ranks(1).trace(async |job: Job| {
        let endpoint = job.open(Caps::MSG).await?;
        endpoint.post(&Op::recv(&endpoint.buffer(8)?))?;
        endpoint.close()
    });
    assert!(trace.to_perfetto().contains("\"finished\":true"));
}

#[test]
#[ignore = "takes long"]
fn slow_a_long_trace_keeps_its_end_and_what_is_unfinished() {
    let trace = sim("ideal").trace(async |job: Job| {
        let other = job.open(Caps::TAGGED).await?;
        let _early = other.trecv(&other.buffer(8)?, 0xea51);
        ring(job, 55_000).await
    });
    let data = data_of(&trace);
    let operations = data["operations"].as_array().unwrap();
    assert!(operations.len() <= 200_000);
    assert_eq!(
        operations.len() as u64 + data["omitted_operations"].as_u64().unwrap(),
        220_003
    );
    for tag in ["0xea51", "0xdead"] {
        assert!(
            operations
                .iter()
                .any(|it| it["tag"] == tag && it["over"] == false),
            "{tag}"
        );
    }
}

/// Opens the timeline in Chromium, and gives what the function body `script` returns there.
fn in_browser(trace: &Trace, script: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("run.html");
    let user = include_str!("user.js").replace("/* actions */", script);
    std::fs::write(&page, format!("{}<script>{user}</script>", trace.to_html())).unwrap();
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom \
        --disable-background-networking --disable-component-update --window-size=1300,700";
    let is_root = Command::new("id")
        .arg("-u")
        .output()
        .is_ok_and(|it| it.stdout == b"0\n");
    let output = Command::new(std::env::var("CHROMIUM").unwrap_or("chromium".into()))
        .args(
            flags
                .split_whitespace()
                .chain(is_root.then_some("--no-sandbox")),
        )
        .arg(format!(
            "--user-data-dir={}",
            folder.path().join("profile").display()
        ))
        .arg(&page)
        .output()
        .expect("chromium is on the PATH");
    let [dom, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let (_, rest) = dom
        .rsplit_once("<script id=\"answer\" type=\"text/plain\">")
        .expect(&log);
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
#[ignore = "needs Chromium"]
fn at_100_000_events_a_user_zooms_filters_and_clicks() {
    let trace = sim("strict").ranks(4).trace(|job| ring(job, 2500));
    let seen = in_browser(
        &trace,
        r#"const seen = { events: times.length, drawn: targets.length, inked: inked() };
        const whole = view.span;
        for (let turn = 0; turn < 12; turn++) wheel(500, 200, -300);
        seen.zoom = whole / view.span;
        const arrow = targets.find(([x0, y0, x1, y1]) => y0 !== y1 && x0 > 100 && x1 < view.width);
        click((arrow[0] + arrow[2]) / 2, (arrow[1] + arrow[3]) / 2);
        seen.story = text("story");
        type("tag:0x7 rank:2 fi_tsend");
        seen.filtered = text("count");
        type("");
        document.querySelector("aside section + section button").click();
        seen.stuck = text("story");
        return seen;"#,
    );
    let number = |key: &str| seen[key].as_f64().unwrap_or_else(|| panic!("{seen}"));
    assert!(
        number("events") > 100_000.0 && number("zoom") > 1000.0,
        "{seen}"
    );
    assert!(
        number("drawn") < 10_000.0 && number("inked") > 10_000.0,
        "{seen}"
    );
    for (key, words) in [
        ("story", "fi_tsend to rank"),
        ("story", "traces.rs:"),
        ("story", "The program read its entry."),
        ("filtered", "2 of 20,001 operations"),
        ("stuck", "0xdead"),
        ("stuck", "Still unfinished."),
    ] {
        assert!(
            seen[key].as_str().unwrap().contains(words),
            "no {words} in {seen}"
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_programs_text_stays_text_in_a_run_with_no_operations() {
    let trace = sim("ideal").trace(async |_| Err(Error::wrong(HOSTILE)));
    let script = "return [text('findings'), document.images.length, document.title, inked() > 0];";
    let seen = in_browser(&trace, script);
    assert!(seen[0].as_str().unwrap().contains(HOSTILE), "{seen}");
    assert_eq!(
        seen.as_array().unwrap()[1..],
        [json!(0), json!("wrong on sim:ideal · Muslin"), json!(true)]
    );
}
