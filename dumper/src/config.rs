//! What causes a dump, and where it goes. The environment overrides the code, so that an operator needs no rebuild.

use crate::environment::parse_switch;
use crate::snapshot::folders::{FixedPath, Folders};
use crate::snapshot::schedule::{self, Schedule};
use crate::snapshot::{self, handler, sandbox};
use crate::tracker::sampler;
use crate::{Error, Signal, environment};
use heapstats_notation::units::{parse_duration, parse_size};
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

/// Settings other than the defaults. A variable overrides each: `HEAPSTATS_SIGNAL`, `HEAPSTATS_PASS_SIGNAL`,
/// `HEAPSTATS_DIR`, `HEAPSTATS_DEBUG_DIR`, `HEAPSTATS_EVERY`, `HEAPSTATS_ABOVE`, `HEAPSTATS_KEEP`, `HEAPSTATS_SAMPLE`,
/// `HEAPSTATS_VALUES`. `HEAPSTATS_HINTS` names a file of hints.
///
/// ```
/// use heapstats_dumper::{Config, Signal};
///
/// Config::new().signal(Signal::USR2).dir("/var/tmp").install()?;
/// # Ok::<(), heapstats_dumper::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    signal: Option<Signal>,
    pass_signal: Option<bool>,
    dir: Option<PathBuf>,
    debug_dir: Option<PathBuf>,
    schedule: Schedule,
    keep: Option<NonZeroU32>,
    sample: Option<u64>,
    values: Option<bool>,
}

impl Config {
    /// SIGHUP, and the current folder; or whatever an earlier `install` chose.
    pub fn new() -> Self {
        Self::default()
    }

    /// The signal that asks for a dump.
    pub fn signal(self, signal: Signal) -> Self {
        Self { signal: Some(signal), ..self }
    }

    /// Whether the handler that the program had for the signal runs too, after each snapshot. By default it does not.
    pub fn pass_signal(self, passes: bool) -> Self {
        Self { pass_signal: Some(passes), ..self }
    }

    /// The folder for dumps. It is created when it is first needed.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// More folders with debug info, separated by colons.
    pub fn debug_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { debug_dir: Some(dir.into()), ..self }
    }

    /// Makes `install` start a thread that dumps at this interval.
    pub fn every(self, interval: Duration) -> Self {
        Self { schedule: Schedule { every: Some(interval), ..self.schedule }, ..self }
    }

    /// Makes `install` start a thread that dumps when resident memory passes `bytes`, and at each further quarter.
    pub fn above(self, bytes: u64) -> Self {
        Self { schedule: Schedule { above: Some(bytes), ..self.schedule }, ..self }
    }

    /// Deletes all but this many of the newest dumps that this process has written. 0 keeps all.
    pub fn keep(self, dumps: u32) -> Self {
        Self { keep: NonZeroU32::new(dumps), ..self }
    }

    /// Makes `install` set the mean bytes between the allocations whose stacks are kept. It is 256 KiB, and 0 keeps none.
    pub fn sample(self, bytes: u64) -> Self {
        Self { sample: Some(bytes), ..self }
    }

    /// Whether a dump keeps the plain fields of objects and the start of their strings. By default it has no data.
    pub fn values(self, keeps: bool) -> Self {
        Self { values: Some(keeps), ..self }
    }

    /// Like [`install`](crate::install).
    pub fn install(self) -> Result<(), Error> {
        let signal = match std::env::var("HEAPSTATS_SIGNAL").ok().filter(|name| !name.is_empty()) {
            Some(name) => name.parse()?,
            None => self.signal.or(handler::signal().map(Signal)).unwrap_or(Signal::HUP),
        };
        let every = parsed("HEAPSTATS_EVERY", parse_duration)?.or(self.schedule.every);
        let above = parsed("HEAPSTATS_ABOVE", crate::guard::cgroup::parse_size_or_share)?.or(self.schedule.above);
        if let Some(bytes) = parsed("HEAPSTATS_SAMPLE", parse_size)?.or(self.sample) {
            sampler::set_interval(bytes);
        }
        if let Some(passes) = parsed("HEAPSTATS_PASS_SIGNAL", parse_switch)?.or(self.pass_signal) {
            handler::set_passes_on(passes);
        }
        Box::leak(Box::new(self.folders()?)).install();
        handler::install(signal.0, libc::sigaction);
        sandbox::accept_present_filters();
        schedule::start(Schedule { every, above });
        Ok(())
    }

    /// Like [`dump`](crate::dump).
    pub fn dump(self) -> Result<PathBuf, Error> {
        snapshot::dump_and_wait(&self.folders()?)
    }

    fn folders(&self) -> Result<Folders, Error> {
        snapshot::malloc_redirect::prepare()?;
        let mut folders = Folders::installed().cloned().unwrap_or(Folders::EMPTY);
        if let Some(keep) = parsed("HEAPSTATS_KEEP", parse_count)?.or(self.keep) {
            folders.keep = Some((keep, folders.keep.map_or_else(SystemTime::now, |(_, since)| since)));
        }
        folders.keeps_values =
            parsed("HEAPSTATS_VALUES", parse_switch)?.or(self.values).unwrap_or(folders.keeps_values);
        let chosen = |variable, ours: &Option<PathBuf>| {
            std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from).or(ours.clone())
        };
        let dumps = chosen("HEAPSTATS_DIR", &self.dir).or(Folders::installed().is_none().then(|| ".".into()));
        // Absolute, because services change their working directory.
        let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        let dumps = dumps.map(absolute);
        for (slot, path) in [
            (&mut folders.dumps, dumps),
            (&mut folders.debug, chosen("HEAPSTATS_DEBUG_DIR", &self.debug_dir)),
            (&mut folders.hints, chosen("HEAPSTATS_HINTS", &None).map(absolute)),
        ] {
            if let Some(path) = path {
                *slot =
                    FixedPath::new(path.as_os_str().as_bytes()).ok_or(Error::failed("a folder's name is too long"))?;
            }
        }
        Ok(folders)
    }
}

type Parser<T> = fn(&str) -> Result<T, &'static str>;

fn parse_count(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "write a number of dumps, 1 or more")
}

fn parsed<T>(name: &str, parse: Parser<T>) -> Result<Option<T>, Error> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| parse(&text).map_err(|advice| Error::failed(format!("{name} is {text:?}; {advice}")))).transpose()
}

/// Installs what `heapstats run` has put in the environment. It is for the preload library, and allocates nothing.
pub fn install_from_environment(sigaction: handler::Sigaction) {
    static FOLDERS: OnceLock<Folders> = OnceLock::new();
    FOLDERS.get_or_init(Folders::from_environment).install();
    let signal = environment::parsed(c"HEAPSTATS_SIGNAL", |name| Signal::parse(name).ok_or(()));
    handler::set_passes_on(environment::parsed(c"HEAPSTATS_PASS_SIGNAL", parse_switch) == Some(true));
    handler::install_with_listener(signal.unwrap_or(Signal::HUP).0, sigaction);
    let every = environment::parsed(c"HEAPSTATS_EVERY", parse_duration);
    schedule::start(Schedule { every, above: environment::parsed(c"HEAPSTATS_ABOVE", parse_size) });
}
