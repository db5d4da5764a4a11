//! Accepting new threads, identifying their processes, and dropping those that have exited.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, io};

use super::backoff::Backoff;
use super::caller::{Caller, Client, Identity, State};
use super::job::Job;
use super::os;
use super::os::Pid;
use super::process_settings::interruption;
use super::programs::RANK_VARIABLE;
use super::segment::Segment;
use super::threads::name_of;
use crate::Error;
use crate::error::cannot;

const MPI_RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

/// A number in an environment as /proc gives it.
fn number_in(environment: &[u8], name: &str) -> Option<usize> {
    let mut settings = environment.split(|byte| *byte == 0);
    let value =
        settings.find_map(|setting| setting.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    str::from_utf8(value).ok()?.parse().ok()
}

fn environment_of(process: Pid) -> Vec<u8> {
    fs::read(format!("/proc/{process}/environ")).unwrap_or_default()
}

/// A process's rank under an mpirun that is part of the job.
pub fn mpi_rank_of(process: Pid) -> Option<usize> {
    let environment = environment_of(process);
    // The launcher may itself run under mpirun, and then all inherit its rank.
    let inherited = |name: &str| std::env::var(name).ok()?.parse().ok();
    MPI_RANK_VARIABLES.iter().find_map(|name| {
        number_in(&environment, name).filter(|rank| Some(*rank) != inherited(name))
    })
}

impl Job<'_> {
    /// Gives a mailbox to each thread that has connected.
    pub fn accept_callers(&mut self) -> Result<(), Error> {
        loop {
            match self.run_dir.listener.accept() {
                Ok((socket, _)) => self.handshake(socket)?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(cannot("accept a rank")(error)),
            }
        }
    }

    fn handshake(&mut self, mut socket: UnixStream) -> Result<(), Error> {
        self.threads
            .discover()
            .map_err(cannot("watch the job's threads"))?;
        let Some(pid) = os::peer_of(&socket).filter(|pid| self.threads.processes.contains_key(pid))
        else {
            let _ = socket.write_all(b"!this process is not part of its job\n");
            return Ok(());
        };
        let mut thread = [0; 4];
        let greeting = socket
            .set_read_timeout(Some(Duration::from_secs(5)))
            .and_then(|()| socket.read_exact(&mut thread));
        let thread = Pid::from_ne_bytes(thread);
        if greeting.is_err()
            || self
                .threads
                .tasks
                .get(&thread)
                .is_none_or(|task| task.process != pid)
        {
            let _ = socket.write_all(
                b"!this thread is not part of its job; is it in another PID namespace?\n",
            );
            return Ok(());
        }
        self.check_clients();
        let Some(client) = self.client_for(pid)? else {
            return Ok(());
        };
        let (mailbox, file) = Segment::new().map_err(cannot("make a mailbox in /dev/shm"))?;
        for (slot, origin) in mailbox.origins.iter().zip(self.origins) {
            slot.store(origin, Relaxed);
        }
        let line = format!("{}\n", os::path_of(&file));
        let caller = Caller {
            thread,
            client,
            mailbox,
            segment_file: Some(file),
            state: State::Away,
            backoff: Backoff::default(),
            requests: 0,
            activity_seen: None,
            kept_deadline: None,
            epoch: 0,
        };
        caller.show_time(self.service.clock(self.clients[client].rank));
        // If this fails the thread is gone, and the next pass says so.
        let _ = socket.write_all(line.as_bytes());
        self.clients[client].sockets.push(socket);
        self.callers.retain(|earlier| earlier.thread != thread);
        self.callers.push(caller);
        self.sort_callers();
        if let Some(task) = self.threads.tasks.get_mut(&thread) {
            (task.is_caller, task.is_held, task.exemption) = (true, false, None);
        }
        Ok(())
    }

    /// The index of the process's client, which is made on first use. `None` if it has just died.
    fn client_for(&mut self, pid: Pid) -> Result<Option<usize>, Error> {
        if let Some(known) = self
            .clients
            .iter()
            .position(|client| client.pid == pid && client.memory.is_some())
        {
            return Ok(Some(known));
        }
        // Address 0 is never mapped, so a permitted read of it faults.
        let memory = match os::read_memory(pid, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
            _ => File::open(format!("/proc/{pid}/mem")),
        };
        let memory = match memory {
            Ok(memory) => memory,
            Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT)) => {
                return Ok(None);
            }
            Err(error) => {
                return Err(cannot(
                    "reach a rank's memory with process_vm_readv, which needs ptrace to be allowed",
                )(error));
            }
        };
        let identity = self.identify(pid);
        self.clients.push(Client {
            pid,
            name: name_of(pid),
            identity,
            rank: None,
            first_thread: None,
            sockets: Vec::new(),
            memory: Some(memory),
        });
        Ok(Some(self.clients.len() - 1))
    }

    fn identify(&self, pid: Pid) -> Identity {
        let lineage = self
            .threads
            .processes
            .get(&pid)
            .map(|process| process.lineage.clone())
            .unwrap_or_default();
        let environment = environment_of(pid);
        let root = self
            .programs
            .started
            .iter()
            .position(|program| program.birth == lineage.first().copied());
        Identity {
            program: root
                .or_else(|| number_in(&environment, RANK_VARIABLE))
                .filter(|number| *number < self.programs.started.len())
                .unwrap_or(0),
            mpi_rank: mpi_rank_of(pid),
            is_orphan: root.is_none(),
            lineage,
        }
    }

    /// Puts the callers in the order in which they are served: ranks first, then those to come.
    pub fn sort_callers(&mut self) {
        let clients = &self.clients;
        self.callers.sort_by_key(|caller| {
            let client = &clients[caller.client];
            (client.rank.unwrap_or(usize::MAX), &client.identity)
        });
    }

    /// Makes a client a rank, at its first call of libfabric.
    pub fn register(&mut self, client: usize) -> usize {
        let Client {
            pid,
            identity,
            name,
            ..
        } = &self.clients[client];
        let placement = (identity.program, identity.mpi_rank);
        let is_ambiguous = |other: &&Client| {
            other.pid != *pid
                && other.rank.is_none()
                && other.memory.is_some()
                && (other.identity.program, other.identity.mpi_rank) == placement
                && (other.identity.is_orphan || identity.is_orphan)
        };
        if let Some(rival) = self.clients.iter().find(is_ambiguous) {
            let why = format!(
                "`{name}` and `{}` have no identity to order them by, as a parent ended before it was seen",
                rival.name
            );
            self.notes.unreplayable(why);
        }
        let known = self.placements.iter().position(|known| *known == placement);
        let number = known.unwrap_or_else(|| {
            self.placements.push(placement);
            self.placements.len() - 1
        });
        let rank = self
            .service
            .add_rank(*pid, number / self.launch.ranks_per_host);
        self.exits.watch(rank, *pid);
        self.clients[client].rank = Some(rank);
        rank
    }

    /// Detaches the clients whose process has exited or called `exec`.
    pub fn check_clients(&mut self) {
        (0..self.clients.len()).for_each(|client| self.check_client(client));
    }

    pub fn check_client(&mut self, index: usize) {
        let client = &mut self.clients[index];
        if client.memory.is_none() || client.is_present() {
            return;
        }
        client.memory = None;
        if let Some(rank) = client.rank {
            self.service.detach(rank);
            if interruption().is_none() {
                self.exits.note_gone(rank);
            }
        }
        for caller in self.callers.extract_if(.., |caller| caller.client == index) {
            if let Some(task) = self.threads.tasks.get_mut(&caller.thread) {
                (task.is_caller, task.is_held) = (false, false);
            }
        }
    }

    /// Drops the state of threads and processes that have exited.
    pub fn drop_exited(&mut self) {
        self.callers
            .retain(|caller| self.threads.tasks.contains_key(&caller.thread));
        self.check_clients();
        for client in &mut self.clients {
            if !self.threads.processes.contains_key(&client.pid) {
                client.sockets.clear();
            }
        }
        self.reap();
    }

    /// Collects the status of each program that has ended. Ctrl-C reaches the programs too, so what
    /// becomes of them after it is no failure of theirs.
    pub fn reap(&mut self) {
        for (pid, status) in self.threads.reap() {
            if interruption().is_none() {
                self.programs.note_end(pid, status);
            }
        }
    }
}
