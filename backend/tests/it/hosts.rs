//! Jobs whose ranks start apart.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use muslin_backend::Libfabric;
use muslin_transport::{Caps, Outcome, Report};

use crate::support::{again_as, ends_with, eventually, on, passes, ring, role, text_of};

const BRIEF: Duration = Duration::from_millis(300);

/// A port below those that the kernel hands out, on a loopback address that is this process's own.
fn address(port: u16) -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}:{}", high + 1, 20_000 + port)
}

fn both(listener: Libfabric, caller: Libfabric) -> [Report; 2] {
    thread::scope(|scope| {
        let caller = scope.spawn(|| caller.run(ring));
        [listener.run(ring), caller.join().unwrap()]
    })
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_listener_outlives_strangers_and_every_side_gets_the_report() {
    let (address, runner) = (address(1), on("tcp-rxm").ranks(3));
    thread::scope(|scope| {
        let listener = scope.spawn(|| runner.clone().listen(&address).run(ring));
        eventually("it listens", || TcpStream::connect(&address).is_ok());
        let strays: [&[u8]; 4] = [
            b"",
            b"GET / HTTP/1.1\r\n\r\n",
            b"MUSLIN\r\n\xff\xff\xff\xff",
            b"MUSLIN\r\n\x02\0\0\0{}",
        ];
        let _open = strays.map(|bytes| {
            let mut stray = TcpStream::connect(&address).unwrap();
            stray.write_all(bytes).map(|()| stray).unwrap()
        });
        let callers = [(); 2].map(|()| scope.spawn(|| runner.clone().connect(&address).run(ring)));
        let report = listener.join().unwrap();
        assert!(
            report.is_ok() && report.observed("rank0") == Some("2"),
            "{report}"
        );
        for caller in callers {
            assert_eq!(caller.join().unwrap(), report);
        }
    });
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm and shm"]
fn sides_that_disagree_both_say_on_what() {
    let listener = on("tcp-rxm").listen(address(2));
    let callers = [
        (
            on("tcp-rxm").seed(64),
            "the seed: the listener has `0`, and a caller `64`",
        ),
        (on("shm"), "the provider"),
        (on("tcp-rxm").ranks(3), "the number of ranks"),
    ];
    for (caller, words) in callers {
        for report in both(listener.clone(), caller.connect(address(2))) {
            ends_with(&report, Outcome::Error, "launch", words);
        }
    }
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_peer_that_never_comes_is_an_error() {
    let runner = || on("tcp-rxm").hang_after(BRIEF);
    ends_with(
        &runner().listen(address(3)).run(ring),
        Outcome::Error,
        "launch",
        "0 of 1 other ranks came",
    );
    ends_with(
        &runner().connect(address(3)).run(ring),
        Outcome::Error,
        "launch",
        "not reached within 300ms",
    );
    ends_with(
        &runner().listen("127.0.0.1").run(ring),
        Outcome::Error,
        "launch",
        "is not a host and port",
    );
    let _mute = TcpListener::bind(address(3)).unwrap();
    ends_with(
        &runner().connect(address(3)).run(ring),
        Outcome::Error,
        "launch",
        "did not answer in time",
    );
    ends_with(
        &runner().listen(address(3)).run(ring),
        Outcome::Error,
        "launch",
        "cannot listen on",
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_listener_that_sends_garbage_is_an_error() {
    let welcome = b"MUSLIN\r\n\x16\0\0\0{\"Welcome\":{\"rank\":1}}";
    let answers = [
        (b"220 ready to talk\r\n".to_vec(), "launch"),
        ([&welcome[..], b"\xff\xff\xff\xff"].concat(), "lost"),
    ];
    let fake_listener = TcpListener::bind(address(4)).unwrap();
    for (answer, kind) in answers {
        thread::scope(|scope| {
            scope.spawn(|| {
                let (mut socket, _) = fake_listener.accept().unwrap();
                socket.write_all(&answer).unwrap();
                let _ = socket.read_to_end(&mut Vec::new());
            });
            ends_with(
                &on("tcp-rxm").connect(address(4)).run(ring),
                Outcome::Error,
                kind,
                "sent garbage",
            );
        });
    }
}

/// The other side is a process that gives itself `signal` once the job runs.
fn survive_peer(port: u16, is_listener: bool, signal: i32) -> Report {
    let address = role().unwrap_or(address(port));
    let runner = on("tcp-rxm").hang_after(Duration::from_secs(if signal == libc::SIGSTOP {
        5
    } else {
        60
    }));
    let runner = if is_listener == role().is_none() {
        runner.listen(&address)
    } else {
        runner.connect(&address)
    };
    let victim = role()
        .is_none()
        .then(|| again_as(&address, &[]).spawn().unwrap());
    let report = runner.run(|job| async move {
        let endpoint = job.open(Caps::MSG).await?;
        if role().is_some() {
            // SAFETY: it touches no memory.
            unsafe { libc::raise(signal) };
        }
        endpoint.recv(&endpoint.buffer(8)?).await.map(drop)
    });
    victim
        .into_iter()
        .for_each(|mut victim| _ = victim.kill().and(victim.wait()));
    report
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_caller_that_dies_is_an_error() {
    ends_with(
        &survive_peer(5, true, libc::SIGKILL),
        Outcome::Error,
        "lost",
        "rank 1",
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_listener_that_dies_is_an_error() {
    ends_with(
        &survive_peer(6, false, libc::SIGKILL),
        Outcome::Error,
        "lost",
        "rank 0",
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm"]
fn a_caller_that_falls_silent_is_an_error() {
    ends_with(
        &survive_peer(7, true, libc::SIGSTOP),
        Outcome::Error,
        "lost",
        "no sign of life",
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm, and network namespaces"]
fn ranks_in_two_network_namespaces_use_the_link_between_them() {
    const ADDRESS: &str = "10.77.0.1:47000";
    const WIRING: &str = r#"
        ip link set lo up
        MUSLIN_TEST_ROLE=caller unshare -n sh -ec '
            ip link set lo up; ip link add far type veth peer name near netns $PPID
            ip addr add 10.77.0.2/24 dev far; ip link set far up
            until ip link show far | grep -q state.UP; do sleep 0.02; done
            exec "$0" "$@"' "$0" "$@" &
        until ip addr add 10.77.0.1/24 dev near 2>/dev/null; do kill -0 $!; sleep 0.02; done
        ip link set near up
        until ip link show near | grep -q state.UP; do kill -0 $!; sleep 0.02; done
        "$0" "$@"; wait $!"#;
    let runner = match role().as_deref() {
        Some("listener") => on("tcp-rxm").listen(ADDRESS),
        Some(_) => on("tcp-rxm").connect(ADDRESS),
        None => {
            let wrapper = ["timeout", "120", "unshare", "-rn", "sh", "-ec", WIRING];
            let text = text_of(again_as("listener", &wrapper).output().unwrap());
            return assert_eq!(text.matches("1 passed").count(), 2, "{text}");
        }
    };
    let report = passes(runner, ring);
    assert_eq!(
        (report.observed("rank0"), report.observed("domain")),
        (Some("1"), Some("far"))
    );
}

#[test]
#[ignore = "needs libfabric: tcp;ofi_rxm, and Open MPI's mpirun"]
fn ranks_under_mpirun_meet_by_themselves() {
    if role().is_some() {
        let runner = on("tcp-rxm").launched();
        let is_first = runner.is_first_rank();
        let report = passes(runner, ring);
        return println!(
            "first={is_first} rank0={}",
            report.observed("rank0").unwrap()
        );
    }
    ends_with(
        &on("tcp-rxm").launched().run(ring),
        Outcome::Error,
        "launch",
        "not started by mpirun",
    );
    let folder = tempfile::tempdir().unwrap();
    let mpirun = "ip link set lo up; exec mpirun --allow-run-as-root --oversubscribe --bind-to none -np 3 \"$0\" \"$@\"";
    let mut command = again_as("rank", &["unshare", "-rn", "sh", "-ec", mpirun]);
    let text = text_of(command.current_dir(&folder).output().unwrap());
    let count = |line| text.matches(line).count();
    assert_eq!(
        [count("first=true rank0=2"), count("first=false rank0=2")],
        [1, 2],
        "{text}"
    );
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}
