//! A running process. Its threads are stopped with ptrace only while its memory is copied. Nothing is written to it, so
//! if this process dies at any moment the kernel lets the other go on.

use super::copy::{self, Copy};
use super::job_control::NotSuspended;
use super::shared;
use crate::procfs::{self, Pagemap, ProcessMemory};
use crate::stop::{self, Hold, Method, State, Threads};
use crate::sys;
use crate::{Error, arch};
use heapstats_format::{CodeRegion, figure};
use heapstats_inspect::{Bytes, FileLocator, Inspection, Mapping, Memory, Snapshot, Thread, module_files};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

/// How long threads get to stop. One that is stuck in the kernel never does.
const PATIENCE: Duration = Duration::from_secs(1);
/// Room for threads that start while the others are being stopped.
const SPARE_SLOTS: usize = 1024;
/// Copies to make of a heap that is in the middle of a change.
const TRIES: usize = 3;

/// Copies process `pid`, and finds its heap. `files` and `code` are what the user knows of its files and its generated
/// code. `spill` is a folder for the copy, for when memory is short.
pub fn inspect(pid: i32, files: &FileLocator, code: &[CodeRegion], spill: &Path) -> Result<Inspection, Error> {
    check(pid)?;
    // If memory runs out, the kernel should take this process and spare the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut earlier_faults = Vec::new();
    for tries in 1.. {
        // On a thread of its own: when that ends, the kernel also lets go of a thread that never stopped.
        let not_suspended = NotSuspended::begin();
        let taken = std::thread::scope(|scope| {
            let files = files.clone();
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || snapshot(pid, files, spill))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        drop(not_suspended);
        let mut snapshot = taken.map_err(|error| explain(pid, &error))?;
        snapshot.code = code.into();
        let inspection = Inspection::new(snapshot);
        let faults = inspection.faults();
        if faults.is_empty() || faults == earlier_faults || tries == TRIES {
            return Ok(inspection);
        }
        earlier_faults = faults;
    }
    unreachable!()
}

fn check(pid: i32) -> Result<(), Error> {
    let status = |key| procfs::status(pid, key);
    let problem: String = match status("Tgid") {
        _ if !stop::proc_is_ours() => stop::FOREIGN_PROC.into(),
        None => "there is no such process; check the pid".into(),
        Some(group) if group != pid.to_string() => format!("that is a thread; pass its process, {group}"),
        _ if pid as u32 == std::process::id() => "that is heapstats itself".into(),
        _ if status("VmRSS").is_none() => {
            "it is a kernel thread, or its main thread has ended; pass a running program".into()
        }
        _ => return Ok(()),
    };
    Err(Error::failed(problem))
}

/// Why ptrace or /proc said no, and what to do.
fn explain(pid: i32, error: &io::Error) -> Error {
    let user = |pid| procfs::status(pid, "Uid");
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let own = std::process::id() as i32;
    let capabilities = procfs::status(own, "CapEff").and_then(|bits| u64::from_str_radix(&bits, 16).ok()).unwrap_or(0);
    let may_trace_all = capabilities >> 19 & 1 != 0;
    let instead = "or start the program with `heapstats run`";
    Error::failed(match (error.kind(), procfs::status(pid, "TracerPid"), scope.trim()) {
        (_, None, _) => "the process has ended".into(),
        (io::ErrorKind::PermissionDenied, Some(tracer), _) if tracer != "0" => {
            format!(
                "ptrace is denied, because another tracer, process {tracer}, is attached; detach that debugger first"
            )
        }
        (io::ErrorKind::PermissionDenied, _, "3") => {
            format!("ptrace is turned off until a reboot (Yama's ptrace_scope is 3); take a core, {instead}")
        }
        (io::ErrorKind::PermissionDenied, ..) if !may_trace_all && user(pid) != user(own) => {
            format!(
                "ptrace is denied: the process is another user's, and we lack the capability CAP_SYS_PTRACE; use sudo, {instead}"
            )
        }
        (io::ErrorKind::PermissionDenied, _, level @ ("1" | "2")) if !may_trace_all => format!(
            "ptrace is denied by Yama (ptrace_scope is {level}); use sudo, `sysctl kernel.yama.ptrace_scope=0`, {instead}"
        ),
        (io::ErrorKind::PermissionDenied, ..) => format!(
            "ptrace is denied: the process is not dumpable, or a sandbox forbids it; use sudo, give the container the \
             capability (--cap-add SYS_PTRACE), {instead}"
        ),
        (io::ErrorKind::OutOfMemory | io::ErrorKind::WouldBlock, ..) => {
            format!("out of memory, or of threads, for a copy of it: {error}; raise the limits (ulimit -v, -d, -u)")
        }
        (io::ErrorKind::FileTooLarge, ..) => {
            format!("memory is short, and its copy is past the limit on file size: {error}; raise `ulimit -f`")
        }
        _ => format!("cannot copy its memory: {error}; free some memory, or choose a folder with room for -o"),
    })
}

/// What is left before the machine, or the control group that this process is in, has to kill something.
fn available_bytes() -> u64 {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let machine =
        read("/proc/meminfo".into()).lines().find_map(|line| procfs::kibibytes(line.strip_prefix("MemAvailable:")?));
    let group = read("/proc/self/cgroup".into())
        .lines()
        .find_map(|line| Some(line.strip_prefix("0::")?.to_owned()))
        .unwrap_or_default();
    let left = |folder: &Path, names: [&str; 2]| {
        let [limit, used] =
            names.map(|name| read(format!("/sys/fs/cgroup{}/{name}", folder.display())).trim().parse::<u64>().ok());
        Some(limit?.saturating_sub(used?))
    };
    let groups = Path::new(&group).ancestors().filter_map(|folder| left(folder, ["memory.max", "memory.current"]));
    let old_group = left("/memory".as_ref(), ["memory.limit_in_bytes", "memory.usage_in_bytes"]);
    groups.chain(old_group).chain(machine).min().unwrap_or(u64::MAX)
}

/// Stops the process, copies it, and lets it go on.
fn snapshot(pid: i32, files: FileLocator, spill: &Path) -> io::Result<Snapshot> {
    let (process, mut info) = (pid.to_string(), procfs::info(pid));
    let mappings = procfs::mappings(&process)?;
    let is_short = 2 * mappings.iter().map(|mapping| mapping.resident).sum::<u64>() > available_bytes();
    let mut copy = Copy::new(pid, is_short.then_some(spill));
    let started = Instant::now();
    copy.make_room(&mappings)?;
    // Filling the room takes about half as long as making it.
    let expected_pause = started.elapsed() / 2;

    let count = procfs::status(pid, "Threads").and_then(|count| count.parse().ok()).unwrap_or(0usize);
    let table = Threads::with_capacity(2 * count + SPARE_SLOTS)?;
    let hold = Hold {
        pid,
        except: 0,
        method: Method::Ptrace,
        threads: &table,
        patience: PATIENCE,
        expected_pause,
        may_borrow_sockets: may_borrow_sockets(pid),
    };
    hold.survey(stop::GLANCE)?;
    let ((time, mappings), pause) = hold.during(|| {
        let (time, mappings) = (SystemTime::now(), procfs::mappings(&process)?);
        copy.fill(&mappings).map(|()| (time, mappings))
    })?;
    let pagemap = Pagemap::open(&process);
    let pages =
        pagemap.iter().flat_map(|pagemap| mappings.iter().flat_map(|mapping| pagemap.pages(mapping, true))).collect();
    let slots = table.slots().iter().filter(|slot| slot.state() != State::Gone);
    let threads = slots
        .map(|slot| Thread { tid: slot.tid, name: procfs::thread_name(pid, slot.tid), registers: slot.registers() })
        .collect();
    info.figures.push((figure::PAUSE_MICROSECONDS.into(), pause.as_micros() as u64));
    info.time_ms = heapstats_notation::units::milliseconds(time);

    let mut copied = copy.finish();
    shared::add_to(&mut copied, pid, &mappings)?;
    let mut snapshot = Snapshot::new(arch::NATIVE, Memory::new(copied.regions, copied.blank.into_iter().collect()));
    (snapshot.info, snapshot.mappings, snapshot.threads) = (info, mappings, threads);
    (snapshot.page_size, snapshot.unreadable) = (sys::page_size() as u64, copied.unreadable);
    snapshot.pages = pages;
    snapshot.files = procfs::locate_files(&process, files);
    add_modules(&mut snapshot, pid);
    if procfs::status(pid, "VmRSS").is_none() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(snapshot)
}

/// Adds the code and the constants of the modules: from their files, or else from the running process `pid`.
fn add_modules(snapshot: &mut Snapshot, pid: i32) {
    let memory = ProcessMemory::open(pid);
    let read = |mapping: &Mapping, length: u64| {
        let mut bytes = vec![0; length as usize];
        let lost = memory.read(mapping.start, &mut bytes);
        bytes.truncate(lost.first().map_or(length, |hole| hole.start - mapping.start) as usize);
        (mapping.start, Bytes::from(bytes))
    };
    // The headers say which files the modules are.
    let has_headers =
        |first: &&Mapping| first.offset == 0 && first.readable && !first.is_device() && !copy::is_needed(first);
    let firsts = procfs::module_mappings(&snapshot.mappings).filter(has_headers);
    snapshot.memory.extend(firsts.map(|first| read(first, snapshot.page_size)));
    let missing = module_files::add_to(snapshot);
    snapshot.memory.extend(missing.iter().map(|mapping| read(mapping, mapping.end - mapping.start)));
}

/// Whether borrowing a socket of `pid` leaves it as it was. Old control groups give it the borrower's traffic class.
fn may_borrow_sockets(pid: i32) -> bool {
    let traffic_groups = |process: &str| {
        let groups = std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default();
        groups.lines().filter(|line| line.contains("net_cls") || line.contains("net_prio")).collect::<String>()
    };
    traffic_groups(&pid.to_string()) == traffic_groups("self")
}
