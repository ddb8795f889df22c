//! The limit on memory that a control group, such as a container's, sets for a process.

use heapstats_notation::units::parse_size;
use std::path::{Path, PathBuf};

/// The first version of control groups gives a number at least this large for no limit.
const UNLIMITED: u64 = 1 << 60;

/// Parses a size such as `2GiB`, or a share of this process's limit such as `90%`.
pub fn parse_size_or_share(text: &str) -> Result<u64, &'static str> {
    let Some(percent) = text.strip_suffix('%') else { return parse_size(text) };
    let percent = percent.trim().parse::<f64>().ok().filter(|percent| *percent > 0.0 && *percent <= 100.0);
    let percent = percent.ok_or("write a share above 0% and up to 100%, such as 90%")?;
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = memory_limit(&groups, "/sys/fs/cgroup".as_ref());
    let limit = limit.ok_or("no control group limits the memory here; write a size such as 2GiB")?;
    Ok((limit as f64 * percent / 100.0) as u64)
}

/// What the control groups of `process`, which is a pid or `self`, leave it before they have to kill something.
pub fn free_bytes(process: &str) -> Option<u64> {
    free_in(&std::fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?, "/sys/fs/cgroup".as_ref())
}

/// The folder of a group, and what its version calls its limit, its use, and the cached files that it would drop first.
struct Group(PathBuf, [&'static str; 3]);

impl Group {
    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.0.join(name)).ok()
    }

    fn limit(&self) -> Option<u64> {
        self.read(self.1[0])?.trim().parse().ok().filter(|&limit| limit < UNLIMITED)
    }

    fn free(&self) -> Option<u64> {
        let (limit, used) = (self.limit()?, self.read(self.1[1])?.trim().parse::<u64>().ok()?);
        let figures = self.read("memory.stat").unwrap_or_default();
        let cached = figures.lines().find_map(|line| line.strip_prefix(self.1[2])?.trim().parse().ok());
        Some(limit.saturating_sub(used.saturating_sub(cached.unwrap_or(0))))
    }
}

/// The memory `groups` that `/proc/<pid>/cgroup` lists, and those above them. They are mounted at `root`.
///
/// A container may have its own group mounted there, whatever path the list gives. So every ancestor is tried.
fn with_ancestors(groups: &str, root: &Path) -> Vec<Group> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, names) = match controllers {
            "" => (root.into(), ["memory.max", "memory.current", "inactive_file"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"])
            }
            _ => return None,
        };
        Some(Vec::from_iter(
            Path::new(group.trim_start_matches('/')).ancestors().map(|it| Group(mount.join(it), names)),
        ))
    };
    groups.lines().filter_map(of_line).flatten().collect()
}

fn memory_limit(groups: &str, root: &Path) -> Option<u64> {
    with_ancestors(groups, root).iter().filter_map(Group::limit).min()
}

fn free_in(groups: &str, root: &Path) -> Option<u64> {
    with_ancestors(groups, root).iter().filter_map(Group::free).min()
}

#[test]
fn the_lowest_limit_above_a_process_counts() {
    let root = tempfile::tempdir().unwrap();
    for (path, limit) in [
        ("pod/memory.max", "5000\n"),
        ("pod/memory.current", "4900\n"),
        ("pod/memory.stat", "active_file 7\ninactive_file 300\n"),
        ("pod/app/memory.max", "max\n"),
        ("pod/small/memory.max", "70\n"),
        ("memory/memory.limit_in_bytes", "900\n"),
    ] {
        std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(path), limit).unwrap();
    }
    let limits = ["0::/pod/app\n", "0::/pod/small\n", "0::/\n", "3:cpu:/pod\n4:memory:/docker/1f\n"];
    assert_eq!(limits.map(|groups| memory_limit(groups, root.path())), [Some(5000), Some(70), None, Some(900)]);
    assert_eq!(free_in("0::/pod/app\n", root.path()), Some(400));
    assert!(
        ["0%", "101%", "%", "nan%"]
            .iter()
            .all(|text| parse_size_or_share(text).is_err_and(|error| error.contains("90%")))
    );
}
