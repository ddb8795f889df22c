//! The control groups, such as a container's, that limit a process's memory.

use crate::sys::{self, RawFile, Text};
use heapstats_notation::units::{parse_percent, parse_size};
use std::ffi::CStr;

/// The first version of control groups gives a number at least this large for no limit.
const UNLIMITED: u64 = 1 << 60;
/// How far below its mount a group is searched for.
const DEEPEST: usize = 8;
/// Groups with a limit past this many, counted upwards from a process's own, are not watched.
const MOST_GROUPS: usize = 6;

/// Parses a size such as `2GiB`, or a share of this process's limit such as `90%`.
pub fn parse_size_or_share(text: &str) -> Result<u64, &'static str> {
    let Some(percent) = parse_percent(text).transpose()? else { return parse_size(text) };
    let limit = Groups::of(sys::pid(), sys::pid()).and_then(|groups| groups.limit());
    let limit = limit.ok_or("no control group limits the memory here; write a size such as 2GiB")?;
    Ok((limit as f64 * percent / 100.0) as u64)
}

/// What one version of control groups calls things.
struct Version {
    mount: &'static str,
    limit: &'static CStr,
    usage: &'static CStr,
    /// The keys in `memory.stat` of the caches that the kernel drops before it kills.
    caches: &'static [&'static str],
    /// The keys of the parts of those that it must first write to a disk, which it does not always wait for.
    unwritten: [&'static str; 2],
}

const FIRST: Version = Version {
    mount: "sys/fs/cgroup/memory",
    limit: c"memory.limit_in_bytes",
    usage: c"memory.usage_in_bytes",
    caches: &["total_inactive_file", "total_active_file"],
    unwritten: ["total_dirty", "total_writeback"],
};

const SECOND: Version = Version {
    mount: "sys/fs/cgroup",
    limit: c"memory.max",
    usage: c"memory.current",
    caches: &["inactive_file", "active_file", "slab_reclaimable"],
    unwritten: ["file_dirty", "file_writeback"],
};

/// A control group that has a limit.
pub struct Group {
    /// The device and the inode of its folder, which are the same in every mount.
    pub id: (u64, u64),
    pub limit: u64,
    usage: RawFile,
    stat: RawFile,
    version: &'static Version,
}

impl Group {
    /// Opens the group in `folder`, which has that `limit`.
    fn open(folder: &RawFile, version: &'static Version, limit: u64) -> Option<Self> {
        let file = |name| RawFile::open_at(folder.0, name).ok();
        let id = sys::file_status(folder.0, c"").map(|folder| (folder.st_dev, folder.st_ino)).ok()?;
        Some(Self { id, limit, usage: file(version.usage)?, stat: file(c"memory.stat")?, version })
    }

    /// The bytes that the group can still take before the kernel kills in it. Past `enough`, the figure may be too low.
    pub fn headroom(&self, enough: u64) -> u64 {
        let unused = self.limit.saturating_sub(number_in(&self.usage).unwrap_or(0));
        if unused >= enough {
            return unused;
        }
        let mut buffer = [0; 4096];
        let stat = self.stat.read_at(0, &mut buffer);
        let [caches, unwritten] = [self.version.caches, &self.version.unwritten].map(|keys| sum_of(stat, keys));
        unused + caches.unwrap_or(0).saturating_sub(unwritten.unwrap_or(0))
    }
}

/// The groups that have a limit, of a process's own and those above it.
#[derive(Default)]
pub struct Groups {
    limited: [Option<Group>; MOST_GROUPS],
    /// Whether none that is mounted has a limit of its own, and one above them may have.
    pub may_hide_limit: bool,
}

impl Groups {
    /// Finds the groups of process `pid` in the mounts of process `viewer`. There is no answer if those lack its group.
    pub fn of(pid: i32, viewer: i32) -> Option<Self> {
        let (list, mut buffer) = (RawFile::open(format_args!("/proc/{pid}/cgroup")), [0; 8192]);
        let root = match viewer == sys::pid() {
            true => RawFile::open(format_args!("/")),
            false => RawFile::open(format_args!("/proc/{viewer}/root")),
        };
        Self::below(&root.ok()?, list.map_or(&[], |list| list.read(&mut buffer)), pid)
    }

    /// The same for the file system at `root`, and the `list` in `/proc/<pid>/cgroup`.
    fn below(root: &RawFile, list: &[u8], pid: i32) -> Option<Self> {
        let Some((version, path)) = memory_group(list) else { return Some(Self::default()) };
        let Some(mut folder) = find_folder(root, version, path, pid) else {
            // Without any mount, the root of our namespace is taken for the machine's.
            let is_mounted =
                sys::file_status(root.0, Text::<64>::join(&[version.mount.as_bytes(), b"/cgroup.procs"]).c_str());
            return (path == "/" && is_mounted.is_err()).then(Self::default);
        };
        let (mut groups, mut count) = (Self::default(), 0);
        while count < MOST_GROUPS {
            let is_group = |parent: &RawFile| sys::file_status(parent.0, c"cgroup.procs").is_ok();
            let parent = RawFile::open_at(folder.0, c"..").ok().filter(is_group);
            let file = |name| RawFile::open_at(folder.0, name).ok();
            let own = file(version.limit).map(|file| number_in(&file).unwrap_or(u64::MAX));
            // Only the first version tells the limits of the groups above the mount.
            let inherited = || sum_of(file(c"memory.stat")?.read_at(0, &mut [0; 4096]), &["hierarchical_memory_limit"]);
            let inherited = parent.is_none().then(inherited).flatten();
            let is_unlimited = count == 0 && own.is_some_and(|own| own >= UNLIMITED);
            groups.may_hide_limit = is_unlimited && inherited.is_none_or(|limit| limit < UNLIMITED);
            let limit = inherited.or(own).filter(|&limit| limit < UNLIMITED);
            groups.limited[count] = limit.and_then(|limit| Group::open(&folder, version, limit));
            count += usize::from(groups.limited[count].is_some());
            let Some(parent) = parent else { break };
            folder = parent;
        }
        Some(groups)
    }

    /// The groups, from the innermost on.
    pub fn iter(&self) -> impl Iterator<Item = &Group> {
        self.limited.iter().flatten()
    }

    /// The lowest of the limits.
    pub fn limit(&self) -> Option<u64> {
        self.iter().map(|group| group.limit).min()
    }
}

/// The version and the path of the group that counts memory, of those in a `list` such as `/proc/self/cgroup`.
fn memory_group(list: &[u8]) -> Option<(&'static Version, &str)> {
    let lines = list.split(|&byte| byte == b'\n').filter_map(|line| str::from_utf8(line).ok());
    let mut groups = lines.filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let first = groups.clone().find(|(controllers, _)| controllers.split(',').any(|name| name == "memory"));
    let second = || groups.find(|(controllers, _)| controllers.is_empty()).map(|(_, path)| (&SECOND, path));
    first.map(|(_, path)| (&FIRST, path)).or_else(second)
}

/// The folder of the group that process `pid` is in.
///
/// Its `path` starts at the root of our cgroup namespace, and the mount may start anywhere. So the path is only tried first.
fn find_folder(root: &RawFile, version: &Version, path: &str, pid: i32) -> Option<RawFile> {
    let open = |path| RawFile::open_at(root.0, Text::<2048>::new(format_args!("{}{path}", version.mount)).c_str()).ok();
    open(path).filter(|folder| has_member(folder, pid)).or_else(|| search(open("")?, pid, DEEPEST))
}

/// The group at `folder`, or at most `depth` levels below it, that process `pid` is in.
fn search(folder: RawFile, pid: i32, depth: usize) -> Option<RawFile> {
    if has_member(&folder, pid) {
        return Some(folder);
    }
    let mut found = None;
    folder.for_each_entry(|name, kind| {
        if found.is_none() && depth > 0 && kind == libc::DT_DIR && !name.to_bytes().starts_with(b".") {
            found = RawFile::open_at(folder.0, name).ok().and_then(|below| search(below, pid, depth - 1));
        }
    });
    found
}

fn has_member(folder: &RawFile, pid: i32) -> bool {
    let (wanted, mut is_listed) = (Text::<16>::new(format_args!("{pid}")), false);
    if let Ok(members) = RawFile::open_at(folder.0, c"cgroup.procs") {
        members.for_each_line(|line| is_listed |= line == wanted.bytes());
    }
    is_listed
}

/// The number that is all of `file`.
pub(super) fn number_in(file: &RawFile) -> Option<u64> {
    str::from_utf8(file.read_at(0, &mut [0; 32])).ok()?.trim().parse().ok()
}

/// The sum of the numbers that follow any of these `keys` at the start of a line of `text`, if there is one.
pub(super) fn sum_of(text: &[u8], keys: &[&str]) -> Option<u64> {
    let number = |line: &[u8]| {
        let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
        keys.contains(&words.next()?).then(|| words.next()?.parse::<u64>().ok())?
    };
    text.split(|&byte| byte == b'\n').filter_map(number).reduce(u64::saturating_add)
}

#[test]
fn a_group_is_found_wherever_it_is_mounted_and_the_lowest_limit_counts() {
    let root = tempfile::tempdir().unwrap();
    let stat = "anon 4000\nactive_file 7\ninactive_file 300\nfile_dirty 50\nfile_writeback 2\n";
    for (group, member, limit) in [("", 1, "max"), ("pod", 0, "5000"), ("pod/app", 2, "max"), ("pod/small", 3, "70")] {
        let folder = root.path().join(SECOND.mount).join(group);
        std::fs::create_dir_all(&folder).unwrap();
        let members = &*format!("22\n{member}\n");
        for file in
            [("cgroup.procs", members), ("memory.max", limit), ("memory.current", "4900"), ("memory.stat", stat)]
        {
            std::fs::write(folder.join(file.0), file.1).unwrap();
        }
    }
    let groups = |list: &str, pid| {
        let root = RawFile::open(format_args!("{}", root.path().display())).unwrap();
        Groups::below(&root, list.as_bytes(), pid)
    };
    for (list, pid, limit) in [
        ("0::/pod/app\n", 2, Some(Some(5000))),
        ("0::/pod/small\n", 3, Some(Some(70))),
        ("0::/\n", 1, Some(None)),
        // From another cgroup namespace.
        ("0::/../small\n", 3, Some(Some(70))),
        ("0::/\n", 2, Some(Some(5000))),
        // A group that is not mounted is unknown, which is not the same as unlimited.
        ("0::/../other\n", 4, None),
        ("4:cpu,memory:/docker/1f\n0::/pod/app\n", 2, None),
    ] {
        assert_eq!(groups(list, pid).map(|groups| groups.limit()), limit, "{list}");
    }
    assert_eq!(Vec::from_iter(groups("0::/pod/app", 2).unwrap().iter().map(|it| it.headroom(u64::MAX))), [355]);
    assert!(
        ["0%", "101%", "%", "nan%"]
            .iter()
            .all(|text| parse_size_or_share(text).is_err_and(|error| error.contains("90%")))
    );
}
