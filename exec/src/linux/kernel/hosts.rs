//! The calls by which a process learns its host's name, or uses what only one host's processes share.

use std::fs;
use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;

use muslin_provider::protocol::Placement;

use super::call::{Caller, Channel, Effect, Handled, Verdict, checked};
use crate::linux::procfs;

/// `uname`
pub fn name(caller: &mut Caller) -> Handled {
    let Some(host) = caller.host else {
        return Ok(Verdict::Pass);
    };
    checked(caller.run()?)?;
    let mut name = Placement::host_name(host).into_bytes();
    name.resize(
        offset_of!(libc::utsname, release) - offset_of!(libc::utsname, nodename),
        0,
    );
    caller.write(
        caller.call.arguments[0] + offset_of!(libc::utsname, nodename) as u64,
        &name,
    )?;
    Ok(Verdict::Done(0))
}

fn mapped_file(caller: &mut Caller) -> Option<Channel> {
    let link = format!(
        "/proc/{}/fd/{}",
        caller.tracee.id, caller.call.arguments[4] as i32
    );
    let (path, inode) = (fs::read_link(&link).ok()?, fs::metadata(&link).ok()?.ino());
    caller
        .effects
        .extend(procfs::device_of(&path).map(|_| Effect::MapsDevice));
    let name = path
        .to_string_lossy()
        .trim_end_matches(" (deleted)")
        .to_owned();
    (!name.starts_with("/memfd:muslin")).then_some(Channel::Memory { inode, name })
}

/// A shared and writable `mmap`, `shmat`, `process_vm_readv` or `process_vm_writev`.
pub fn note_sharing(caller: &mut Caller) -> Verdict {
    let first = caller.call.arguments[0];
    let channel = match caller.call.number {
        libc::SYS_mmap => mapped_file(caller),
        libc::SYS_shmat => Some(Channel::Memory {
            inode: first,
            name: "a System V segment".into(),
        }),
        _ => Some(Channel::Process(first as i32)),
    };
    caller.effects.extend(channel.map(|it| Effect::Used(it, 0)));
    Verdict::Pass
}
