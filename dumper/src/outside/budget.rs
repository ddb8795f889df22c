//! How much memory a dump from outside may take, and whether the program can run on meanwhile.

use super::copy::is_needed;
use crate::guard::{self, Attempt, Guard, Headroom, LEAST_TO_RUN, Shortage};
use crate::pager::{self, Limits, Store};
use crate::{Error, procfs, sys};
use heapstats_inspect::Mapping;
use heapstats_notation::units::bytes;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The headroom that a dump needs for any program.
const LEAST_HEADROOM: u64 = 8 << 20;
/// The resident bytes that it needs for any program, which include its own code.
const LEAST_RESIDENT: u64 = 32 << 20;
/// How often the mapped files are looked at, under a limit on resident memory.
const INTERVAL: Duration = Duration::from_millis(1);

/// What the user and the earlier attempts ask of a dump's memory.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The most resident bytes that this process may have.
    pub max_memory: Option<u64>,
    /// How much this attempt may ask for.
    pub attempt: Attempt,
    /// Ends this process, or replaces it, at once. It gets the reason, and the attempt that may still succeed.
    pub give_way: fn(&str, Option<Attempt>) -> !,
}

/// The memory for one dump.
pub struct Budget {
    pid: i32,
    terms: Terms,
    /// Whether the program must stand still until the image is written.
    pub holds: bool,
    /// Whether the memory that the dump takes is short for the program too.
    is_shared: bool,
    store: Arc<Store>,
    program_size: u64,
}

impl Budget {
    /// The budget for process `pid`, which has these `mappings`. `folder` is that of the image.
    ///
    /// Fails, with the figures, if the dump could not keep to the `terms` or to what is free.
    pub fn new(pid: i32, mappings: &[Mapping], terms: Terms, folder: &Path) -> Result<Self, Error> {
        let copy: u64 = mappings.iter().filter(|mapping| is_needed(mapping)).map(|mapping| mapping.resident).sum();
        let (size, mut headroom) = (mappings.iter().map(|mapping| mapping.rss).sum::<u64>(), Headroom::beside(pid));
        let shared = Headroom::of(pid).map_or(headroom.bytes(), |theirs| headroom.shared_with(&theirs));
        let is_shared = shared < headroom.bytes() + LEAST_TO_RUN;
        let holds = is_shared && (terms.attempt.holds || shared < LEAST_TO_RUN);
        if holds {
            headroom.spare_no_commit();
        }
        let store = Store::new(&[folder, &std::env::temp_dir(), "/var/tmp".as_ref()], copy);
        // The blocks' list and the edges take about as much again as the copy.
        let (free, whole) = (headroom.bytes(), 2 * copy);
        let remedy =
            if headroom.borrows_limit { "give this container a memory limit of its own" } else { "free some memory" };
        let by_headroom = (free, LEAST_HEADROOM, format!("{} is free; {remedy}", bytes(free)));
        let by_user = |most| (most, LEAST_RESIDENT, format!("--max-memory is {}; raise it", bytes(most)));
        for (limit, least, remedy) in terms.max_memory.map(by_user).into_iter().chain([by_headroom]) {
            let (need, disk) = match least + copy / 256 {
                least if limit < least => (format!("at least {}", bytes(least)), String::new()),
                _ if limit / 4 * 3 < least + whole && !store.exists() => (
                    format!("about {}", bytes((least + whole) / 3 * 4)),
                    format!(", or set TMPDIR to a folder on a disk with {} free", bytes(store.needed_disk())),
                ),
                _ => continue,
            };
            let need = format!("a dump of its {} needs {need} of memory", bytes(size));
            return Err(Error::failed(format!("{need}, and {remedy}{disk}. The process was not stopped")));
        }
        log::info!(
            "the copy takes {}; {} is free, and {} for the program too",
            bytes(copy),
            bytes(free),
            bytes(shared)
        );
        Ok(Self { pid, terms, holds, is_shared, store: Arc::new(store), program_size: copy })
    }

    /// Keeps this process to the budget from now on, by what is free now. Returns the guard that sees to that.
    pub fn enforce(&self) -> io::Result<Arc<Guard>> {
        let (mut headroom, Terms { max_memory, attempt, give_way }) = (Headroom::beside(self.pid), self.terms);
        if self.holds {
            headroom.spare_no_commit();
        }
        let free = headroom.bytes();
        let guard = Arc::new(Guard::new(headroom, free));
        // Holding the program gains nothing if it is the dump's own control group that is full.
        let attempt = Attempt { holds: self.holds || !self.is_shared, ..attempt };
        let (watched, needed_disk, holds) = (guard.clone(), self.store.needed_disk(), self.holds);
        start_thread(move || {
            if let Some(shortage) = watched.watch() {
                if holds {
                    pager::abandon();
                }
                give_way(&explain(shortage, max_memory.unwrap_or(0), needed_disk), attempt.after(shortage));
            }
        })?;
        let limits = Limits {
            guard: guard.clone(),
            most_resident: max_memory,
            store: self.store.clone(),
            program_size: self.program_size,
            is_patient: max_memory.is_some() || !attempt.is_typed,
            catch_faults: pager::catch_faults,
        };
        match (pager::start(limits), max_memory) {
            (Some(earlier), _) => earlier.end(),
            (None, Some(most)) => start_thread(move || limit_mapped_files(most))?,
            (None, None) => {}
        }
        Ok(guard)
    }
}

/// Runs `work` on a thread that needs little stack, and that nobody waits for.
pub fn start_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop)
}

/// The cause and the remedy of a `shortage`.
fn explain(shortage: Shortage, max_memory: u64, needed_disk: u64) -> String {
    let elsewhere = "free some memory, or run heapstats outside the program's control group, as from a sidecar";
    match shortage {
        Shortage::Headroom => format!("memory ran short, so the dump gave way to the program; {elsewhere}"),
        Shortage::Time => format!("the dump took too long in the memory that is free; {elsewhere}"),
        Shortage::Program => "the process has ended".into(),
        Shortage::Limit => {
            format!("the dump needs more memory than it may take: --max-memory is {}; raise it", bytes(max_memory))
        }
        Shortage::Disk(libc::EFBIG) => {
            "memory is short, and its copy is past the limit on file size; raise `ulimit -f`".into()
        }
        Shortage::Disk(errno) => format!(
            "memory is short, and the file for the rest has failed: {}; set TMPDIR to a folder on a disk with {} free",
            io::Error::from_raw_os_error(errno),
            bytes(needed_disk)
        ),
    }
}

/// Gives back the pages of large mapped files, such as debug info, whenever they have a third of the `most` bytes.
fn limit_mapped_files(most: u64) {
    loop {
        sys::sleep(INTERVAL);
        let resident = guard::resident();
        if resident.all - resident.anonymous > most / 3 && resident.all > most / 4 * 3 {
            let mappings = procfs::mappings_without_details("self").unwrap_or_default();
            let is_data = |it: &&Mapping| it.is_file() && !it.writable && !it.executable;
            for mapping in mappings.iter().filter(is_data).filter(|it| it.end - it.start > most / 8) {
                // This changes no byte of whatever may be mapped there by now.
                sys::advise(mapping.start as *mut u8, (mapping.end - mapping.start) as usize, libc::MADV_PAGEOUT);
            }
        }
    }
}
