//! The process that `heapstats run` leaves as the parent of a program that it dumps from outside.

use heapstats_dumper::internal::status;

/// How the name of such a parent starts. The program's id follows.
pub const NAME_PREFIX: &str = "hs-run:";

/// The program that process `pid` runs from outside, or else `pid` itself.
pub fn program_behind(pid: i32) -> i32 {
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    let child = name.strip_prefix(NAME_PREFIX).and_then(|digits| digits.trim().parse().ok());
    // In another pid namespace the number means another process.
    child.filter(|&child| status(child, "PPid") == Some(pid.to_string())).unwrap_or(pid)
}

/// The descendants of process `pid`. A parent that stands in for a program is left out, since the program is one too.
pub fn descendants(pid: i32) -> Vec<i32> {
    let all = heapstats_dumper::internal::descendants(program_behind(pid));
    all.into_iter().filter(|&other| program_behind(other) == other).collect()
}
