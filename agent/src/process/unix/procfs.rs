//! What `/proc` says of processes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::SocketAddr;

use crate::process::Sighting;

pub(super) struct Process {
    pub(super) pid: i32,
    pub(super) parent: i32,
    /// With the pid, this tells it from a later process that gets the same one.
    pub(super) born: u64,
    /// Its wait status, if it has ended and nobody has reaped it.
    pub(super) ended: Option<i32>,
}

pub(super) fn our_pid() -> i32 {
    std::process::id().cast_signed()
}

impl Process {
    pub(super) fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
        let fields: Vec<_> = after_name.split_ascii_whitespace().collect();
        let (state, threads) = (*fields.first()?, *fields.get(17)?);
        let status = fields.get(49).and_then(|status| status.parse().ok()).unwrap_or(0);
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            born: fields.get(19)?.parse().ok()?,
            ended: (state == "Z" && threads == "1").then_some(status),
        })
    }

    pub(super) fn is_alive(&self) -> bool {
        self.ended.is_none()
    }

    fn has_mark(&self, mark: &str) -> bool {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry.strip_prefix(mark.as_bytes()) == Some(b"=1"))
    }
}

/// Every process that started after this one. No other can be ours.
pub(super) fn younger() -> Vec<Process> {
    let our_birth = Process::read(our_pid()).map_or(0, |ours| ours.born);
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let processes = pids.filter(|&pid| pid != our_pid()).filter_map(Process::read);
    processes.filter(|process| process.born >= our_birth).collect()
}

/// `root` and the processes that carry `mark`, with all their descendants that are alive.
pub(super) fn family(root: Option<i32>, mark: Option<&str>) -> Vec<i32> {
    let processes = younger();
    let young: HashSet<_> = processes.iter().map(|process| process.pid).collect();
    // Only an orphan, whose new parent is not among these, needs its mark to be known by.
    let is_marked_orphan = |process: &Process| {
        !young.contains(&process.parent) && mark.is_some_and(|mark| process.has_mark(mark))
    };
    descendants(&processes, |process| Some(process.pid) == root || is_marked_orphan(process), &[])
}

/// The living roots among `processes` and what lies below them, leaving out the branches in `except`.
pub(super) fn descendants(
    processes: &[Process],
    is_root: impl Fn(&Process) -> bool,
    except: &[u32],
) -> Vec<i32> {
    let (mut family, mut children) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for process in processes {
        if !process.is_alive() || except.contains(&process.pid.cast_unsigned()) {
            continue;
        }
        if is_root(process) {
            family.push(process.pid);
        } else {
            children.entry(process.parent).or_default().push(process.pid);
        }
    }
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(children.remove(&parent).unwrap_or_default());
        next += 1;
    }
    family
}

pub(super) fn sighting(pid: i32) -> Option<Sighting> {
    let strings = |file: &str| {
        let bytes =
            fs::read(format!("/proc/{pid}/{file}")).ok().filter(|bytes| !bytes.is_empty())?;
        Some(String::from_utf8_lossy(&bytes).split('\0').map(str::to_owned).collect())
    };
    Some(Sighting {
        id: pid.cast_unsigned(),
        arguments: strings("cmdline")?,
        environment: strings("environ")?,
    })
}

/// The process that has connected from `client` to `server`, both on IPv4's loopback.
pub(crate) fn tcp_client(client: SocketAddr, server: SocketAddr) -> Option<Sighting> {
    let [from, to] = [client, server].map(|address| format!(":{:04X}", address.port()));
    let table = fs::read_to_string("/proc/net/tcp").ok()?;
    let socket = table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let is_it = fields.get(1)?.ends_with(&from) && fields.get(2)?.ends_with(&to);
        fields.get(9).filter(|_| is_it).map(|inode| format!("socket:[{inode}]"))
    })?;
    let owner = younger().into_iter().find(|process| {
        let files = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten();
        files.flatten().any(|file| fs::read_link(file.path()).is_ok_and(|link| link == *socket))
    })?;
    sighting(owner.pid)
}
