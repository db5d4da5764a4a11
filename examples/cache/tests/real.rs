//! The cache's own processes, over TCP on loopback.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use muslin_cache::LEASE;
use procfs_core::FromRead;
use procfs_core::process::{Stat, Status};
use tempfile::TempDir;

const FOR_EVER: &str = "1000000000";

/// A process that is killed when it is dropped.
struct Process(Child);

impl Process {
    fn start(folder: &TempDir, role: &str, count: Option<&str>) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muslin-cache"));
        command
            .args([role, "tcp-rxm"])
            .arg(folder.path().join("address"))
            .args(count);
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    fn server(folder: &TempDir) -> Self {
        let mut server = Self::start(folder, "serve", None);
        while !folder.path().join("address").exists() {
            server.assert_is_running();
            sleep(Duration::from_millis(10));
        }
        server
    }

    fn assert_is_running(&mut self) {
        assert_eq!(self.0.try_wait().unwrap(), None);
    }

    fn assert_fetches(mut self, blocks: u64) {
        let mut printed = String::new();
        self.0
            .stdout
            .take()
            .unwrap()
            .read_to_string(&mut printed)
            .unwrap();
        assert_eq!(printed, format!("fetched {blocks} blocks\n"));
    }

    fn stat(&self) -> Stat {
        Stat::from_file(format!("/proc/{}/stat", self.0.id())).unwrap()
    }

    /// Resident memory is no measure of a leak: it rises as rxm first touches buffers that it already has.
    fn allocated_kib(&self) -> u64 {
        let status = Status::from_file(format!("/proc/{}/status", self.0.id()));
        status.unwrap().vmdata.unwrap()
    }

    fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0.id()))
            .unwrap()
            .count()
    }

    /// Waits until a client has its threads, and so is about to connect.
    fn await_threads(&mut self) {
        while self.stat().num_threads < 4 {
            self.assert_is_running();
            sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Kills clients two at a time: some as they connect, and most in the middle of a transfer.
fn kill_clients(folder: &TempDir, count: u64) {
    for pair in 0..count / 2 {
        let mut clients = [(); 2].map(|()| Process::start(folder, "fetch", Some(FOR_EVER)));
        clients.iter_mut().for_each(Process::await_threads);
        for (index, mut client) in (2 * pair..).zip(clients) {
            sleep(Duration::from_millis(index * 7919 % 151));
            client.assert_is_running();
        }
    }
    Process::start(folder, "fetch", Some("200")).assert_fetches(400);
    sleep(4 * LEASE);
}

fn outlives(clients: u64, idle_seconds: u64) {
    let folder = TempDir::new().unwrap();
    let mut server = Process::server(&folder);
    let unused = server.descriptors();
    // rxm's buffers grow in steps of 16 MiB to the most connections that it has had at once.
    let crowd = [(); 8].map(|()| Process::start(&folder, "fetch", Some("500")));
    crowd.into_iter().for_each(|it| it.assert_fetches(1000));
    kill_clients(&folder, 2);
    let warm = server.allocated_kib();
    kill_clients(&folder, clients);
    let before = server.stat();
    sleep(Duration::from_secs(idle_seconds));
    let after = server.stat();
    server.assert_is_running();
    // A tick is a hundredth of a second.
    let ticks = after.utime + after.stime - before.utime - before.stime;
    let allocated = server.allocated_kib();
    println!(
        "{unused} descriptors, then {}; {warm} KiB allocated, then {allocated}; {ticks} ticks in {idle_seconds} idle seconds",
        server.descriptors(),
    );
    assert_eq!(server.descriptors(), unused);
    assert!(allocated <= warm + 512 && ticks < idle_seconds);
}

#[test]
#[ignore = "needs libfabric"]
fn the_server_outlives_its_clients_and_then_sleeps() {
    outlives(10, 5);
}

#[test]
#[ignore = "needs libfabric"]
fn slow_the_server_outlives_a_hundred_clients() {
    outlives(100, 20);
}

#[test]
#[ignore = "needs libfabric"]
fn a_client_outlives_its_server() {
    let folder = TempDir::new().unwrap();
    let server = Process::server(&folder);
    let mut client = Process::start(&folder, "fetch", Some("2000"));
    let unused = server.descriptors();
    while server.descriptors() < unused + 2 {
        client.assert_is_running();
        sleep(Duration::from_millis(1));
    }
    drop(server);
    let _successor = Process::start(&folder, "serve", None);
    client.assert_fetches(4000);
}
