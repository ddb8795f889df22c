//! The memory that a process can still take before the kernel kills something, or refuses an `mmap`.

use super::cgroup::{Group, Groups, number_in, sum_of};
use crate::sys::{self, RawFile};

/// The value of `vm.overcommit_memory` with which the kernel refuses a mapping that it could not fill.
const STRICT_OVERCOMMIT: u64 = 2;
/// What the kernel needs for a process besides its page tables.
const KERNEL_RECORDS: u64 = 512 << 10;

/// The open files that tell the headroom of one process: on the machine, and in each of its control groups.
#[derive(Default)]
pub struct Headroom {
    machine: Option<RawFile>,
    /// Under strict overcommit, the part of the kernel's limit that does not count as headroom.
    spared_commit: Option<u64>,
    groups: Groups,
    /// Whether `groups` are those of a neighbour, whose limit this process's memory may count against unseen.
    pub borrows_limit: bool,
}

impl Headroom {
    /// The headroom of this process. If its control groups are not mounted, only the machine's is known.
    pub fn own() -> Self {
        Self::in_groups(Groups::of(sys::pid(), sys::pid()).unwrap_or_default())
    }

    /// The headroom of process `pid`, unless it is in a control group that cannot be seen.
    ///
    /// A container mounts only its own group, so a neighbour's is found in the neighbour's mounts.
    pub fn of(pid: i32) -> Option<Self> {
        Groups::of(pid, sys::pid()).or_else(|| Groups::of(pid, pid)).map(Self::in_groups)
    }

    /// The headroom of this process while it dumps process `pid`.
    ///
    /// A container does not see its pod's limit. One without a limit of its own, as `kubectl debug` starts, takes its
    /// memory out of what the pod has for its neighbour.
    pub fn beside(pid: i32) -> Self {
        let own = Self::own();
        if !own.groups.may_hide_limit || Groups::of(pid, sys::pid()).is_some() {
            return own;
        }
        let as_they_see_it = Groups::of(sys::pid(), pid).filter(|ours| !ours.may_hide_limit);
        match (as_they_see_it, Groups::of(pid, pid).filter(|theirs| theirs.limit().is_some())) {
            (Some(ours), _) => Self::in_groups(ours),
            (None, Some(theirs)) => Self { borrows_limit: true, ..Self::in_groups(theirs) },
            (None, None) => own,
        }
    }

    fn in_groups(groups: Groups) -> Self {
        let overcommit = RawFile::open(format_args!("/proc/sys/vm/overcommit_memory")).ok();
        let is_strict = overcommit.and_then(|file| number_in(&file)) == Some(STRICT_OVERCOMMIT);
        let machine = RawFile::open(format_args!("/proc/meminfo")).ok();
        let mut headroom = Self { machine, spared_commit: is_strict.then_some(0), groups, borrows_limit: false };
        // One `mmap` takes its memory at once, with no time to give way. So most of that is never touched.
        headroom.spared_commit = headroom.on_machine().1.map(|commit| commit / 4 * 3);
        headroom
    }

    /// Counts what was spared for the program's `mmap` as headroom again, since the program stands still.
    pub fn spare_no_commit(&mut self) {
        self.spared_commit = self.spared_commit.map(|_| 0);
    }

    /// The machine's available bytes, and under strict overcommit those that can still be mapped.
    fn on_machine(&self) -> (u64, Option<u64>) {
        let mut buffer = [0; 4096];
        let figures = self.machine.as_ref().map_or(&[][..], |file| file.read_at(0, &mut buffer));
        let bytes = |key| sum_of(figures, &[key]).map(|kibibytes| kibibytes << 10);
        let commit = |spared| Some(bytes("CommitLimit:")?.saturating_sub(bytes("Committed_AS:")? + spared));
        (bytes("MemAvailable:").unwrap_or(UNKNOWN), self.spared_commit.and_then(commit))
    }

    /// The headroom now, in bytes.
    pub fn bytes(&self) -> u64 {
        self.after(0, 0, |_| true)
    }

    /// The limit that leaves the least room: a control group's, or else the machine's memory.
    pub fn nearest_limit(&self) -> Limit {
        let mut buffer = [0; 4096];
        let figures = self.machine.as_ref().map_or(&[][..], |file| file.read_at(0, &mut buffer));
        let bytes = sum_of(figures, &["MemTotal:"]).map_or(UNKNOWN, |kibibytes| kibibytes << 10);
        let machine = Limit { bytes, free: self.on_machine().0, is_machine: true };
        let groups =
            self.groups.iter().map(|it| Limit { bytes: it.limit, free: it.headroom(u64::MAX), is_machine: false });
        groups.min_by_key(|group| group.free).filter(|group| group.free <= machine.free).unwrap_or(machine)
    }

    /// The headroom that would be left if process `pid` forked now.
    pub fn after_fork_of(&self, pid: i32) -> u64 {
        let (status, mut buffer) = (RawFile::open(format_args!("/proc/{pid}/status")), [0; 4096]);
        let status = status.map_or(&[][..], |file| file.read(&mut buffer));
        let bytes = |keys| sum_of(status, keys).unwrap_or(0) << 10;
        self.after(bytes(&["VmPTE:"]) + KERNEL_RECORDS, bytes(&["VmData:", "VmStk:"]), |_| true)
    }

    /// The headroom that this process has in common with `other`: the machine's, and that of the groups that have both.
    pub fn shared_with(&self, other: &Self) -> u64 {
        self.after(0, 0, |group| other.groups.iter().any(|theirs| theirs.id == group.id))
    }

    /// The headroom once `used` more bytes are in use and `mapped` more are mapped, in the groups that `count`.
    fn after(&self, used: u64, mapped: u64, count: impl Fn(&Group) -> bool) -> u64 {
        let (available, commit) = self.on_machine();
        let borrowed = if self.borrows_limit { resident().anonymous } else { 0 };
        let groups = self.groups.iter().filter(|group| count(group));
        let in_groups = groups.map(|group| group.headroom(available).saturating_sub(borrowed));
        let memory = in_groups.fold(available, u64::min).saturating_sub(used);
        commit.map_or(memory, |commit| memory.min(commit.saturating_sub(mapped)))
    }
}

/// A limit on memory.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The most bytes that may be in use.
    pub bytes: u64,
    /// The headroom below it, with the caches that the kernel would drop.
    pub free: u64,
    /// Whether it is the machine's memory, and no control group's limit.
    pub is_machine: bool,
}

/// The headroom of a machine that does not tell it.
const UNKNOWN: u64 = 1 << 60;

/// The bytes that this process has in RAM.
#[derive(Clone, Copy)]
pub struct Resident {
    /// All of them.
    pub all: u64,
    /// Those that are not of a file.
    pub anonymous: u64,
}

/// This process's resident memory. The calling thread must have descriptors that are not the program's.
pub fn resident() -> Resident {
    let (file, mut buffer) = (RawFile::open(format_args!("/proc/self/statm")), [0; 128]);
    let pages = str::from_utf8(file.map_or(&[][..], |file| file.read(&mut buffer))).unwrap_or_default();
    let mut bytes = pages.split(' ').skip(1).map(|count| count.parse().unwrap_or(0u64) * sys::page_size() as u64);
    let (all, of_files) = (bytes.next().unwrap_or(0), bytes.next().unwrap_or(0));
    Resident { all, anonymous: all.saturating_sub(of_files) }
}
