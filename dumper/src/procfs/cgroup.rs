//! The limit on memory that a control group, such as a container's, sets for this process.

use heapstats_notation::units::parse_size;
use std::path::Path;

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

/// The lowest limit of the `groups` that `/proc/<pid>/cgroup` lists, and of those above them. They are mounted at `root`.
///
/// A container may have its own group mounted there, whatever path the list gives. So every ancestor is tried.
fn memory_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.into(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |folder: &Path| std::fs::read_to_string(mount.join(folder).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).filter(|&limit| limit < UNLIMITED).min()
}

#[test]
fn the_lowest_limit_above_a_process_counts() {
    let root = tempfile::tempdir().unwrap();
    for (path, limit) in [
        ("pod/memory.max", "5000\n"),
        ("pod/app/memory.max", "max\n"),
        ("pod/small/memory.max", "70\n"),
        ("memory/memory.limit_in_bytes", "900\n"),
    ] {
        std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(path), limit).unwrap();
    }
    let limits = ["0::/pod/app\n", "0::/pod/small\n", "0::/\n", "3:cpu:/pod\n4:memory:/docker/1f\n"];
    assert_eq!(limits.map(|groups| memory_limit(groups, root.path())), [Some(5000), Some(70), None, Some(900)]);
    assert!(
        ["0%", "101%", "%", "nan%"]
            .iter()
            .all(|text| parse_size_or_share(text).is_err_and(|error| error.contains("90%")))
    );
}
