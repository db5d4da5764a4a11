//! Watching what passes through the side channels.

use std::hash::{DefaultHasher, Hasher};

use muslin_sim::fabric::Place;
use procfs_core::process::MMPermissions;

use super::job::Job;
use crate::linux::kernel::Channel;
use crate::linux::units::ThreadId;
use crate::linux::{os, procfs};

pub fn note(job: &mut Job, id: ThreadId, channel: &Channel, bytes: u64) {
    let process = job.table[id].process;
    let is_rank = job.table[process].mpi.is_some();
    let usage = job
        .side_channels
        .channels
        .entry(channel.clone())
        .or_default();
    usage.bytes += bytes;
    usage.is_exempt |= !is_rank;
    if usage.is_exempt || usage.users.iter().any(|(user, _)| *user == process) {
        return;
    }
    let (ids, stack) = job.stack_of(id);
    let places = &mut job.service.fabric.memory().places;
    let usage = job
        .side_channels
        .channels
        .entry(channel.clone())
        .or_default();
    usage.is_exempt = places.is_in_libfabric(ids, &stack);
    usage.users.push((process, places.of_stack(ids, &stack)));
    if let Channel::Process(pid) = *channel {
        let target = job
            .table
            .process_with(pid)
            .filter(|it| usage.users.iter().all(|user| user.0 != *it));
        usage.users.extend(target.map(|it| (it, Place::Unknown)));
    }
}

/// Whether memory that ranks share has changed since the last call. The ranks of one host may be
/// exchanging messages through it while every poll of the fabric finds nothing.
pub fn has_shared_memory_changed(job: &mut Job) -> bool {
    const CHUNK: u64 = 1 << 20;
    let mut hasher = None;
    for (channel, usage) in &job.side_channels.channels {
        let live = usage
            .users
            .iter()
            .find(|(it, _)| job.table[*it].status.is_none());
        let (Channel::Memory { inode, .. }, Some((process, _)), false, 2..) =
            (channel, live, usage.is_exempt, usage.users.len())
        else {
            continue;
        };
        let (pid, mut bytes) = (job.table[*process].pid, vec![0; CHUNK as usize]);
        let maps = procfs::maps(pid).into_iter();
        for map in maps.filter(|it| it.inode == *inode && it.perms.contains(MMPermissions::SHARED))
        {
            for start in (map.address.0..map.address.1).step_by(CHUNK as usize) {
                let part = &mut bytes[..CHUNK.min(map.address.1 - start) as usize];
                if os::read_memory(pid, start, part).is_ok() {
                    hasher.get_or_insert_with(DefaultHasher::new).write(part);
                }
            }
        }
    }
    let contents = hasher.map(|it| it.finish());
    std::mem::replace(&mut job.side_channels.contents, contents) != contents
}
