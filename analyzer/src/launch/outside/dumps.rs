//! Takes one dump after another. Each is a `heapstats dump` of its own, so that a failure cannot end the program's parent.

use crate::{output, subprocess};
use heapstats_dumper::internal::publish;
use std::ffi::OsString;
use std::io;
use std::num::NonZeroU32;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;
use std::time::SystemTime;

/// The signal that the program is to get after the next dump, or 0.
static TO_PASS_ON: AtomicI32 = AtomicI32::new(0);

/// Where dumps go, and what they read.
pub struct Settings {
    pub folder: PathBuf,
    /// How many of the newest dumps are kept.
    pub keep: Option<NonZeroU32>,
    /// Whether they have the values of their objects.
    pub keeps_values: bool,
    /// The environment variables that `heapstats dump` gets.
    pub variables: Vec<(&'static str, OsString)>,
}

/// The thread that takes the dumps.
pub struct Dumper {
    requests: SyncSender<()>,
    thread: io::Result<JoinHandle<()>>,
}

impl Dumper {
    /// Starts to wait for requests to dump process `pid`.
    pub fn start(pid: i32, settings: Settings) -> Self {
        let ((requests, received), since) = (mpsc::sync_channel(1), SystemTime::now());
        let thread = std::thread::Builder::new().spawn(move || {
            let mut last_number = 0;
            for () in received {
                let signal = TO_PASS_ON.swap(0, SeqCst);
                match dump(pid, &settings, last_number + 1, since) {
                    Ok(number) => last_number = number,
                    Err(error) => output::advise(format_args!("heapstats: no dump: {error}")),
                }
                if signal != 0 {
                    super::signals::send_if_used(pid, signal);
                }
            }
        });
        Self { requests, thread }
    }

    /// Asks for a dump. All the requests that come during one make one more.
    ///
    /// Afterwards the program gets `signal`, if it has a use for it.
    pub fn request(&self, signal: Option<i32>) {
        TO_PASS_ON.fetch_max(signal.unwrap_or(0), SeqCst);
        match &self.thread {
            Ok(_) => _ = self.requests.try_send(()),
            Err(error) => output::advise(format_args!("heapstats: no dump: {error}; raise `ulimit -u`")),
        }
    }

    /// Waits for the dump that is being written.
    pub fn finish(self) {
        drop(self.requests);
        let _ = self.thread.map(JoinHandle::join);
    }
}

/// Dumps process `pid`. The file is named after this process, which is the one that the user has started.
///
/// Returns the number in that name. Only files from `since` on are pruned.
fn dump(
    pid: i32,
    Settings { folder, keep, keeps_values, variables }: &Settings,
    least_number: u32,
    since: SystemTime,
) -> io::Result<u32> {
    let (own, mut command) = (std::process::id() as i32, Command::new("/proc/self/exe"));
    command
        .arg0("heapstats")
        .args(["dump", &pid.to_string(), "-o", "-"])
        .args(keeps_values.then_some("--values"))
        .envs(variables.iter().cloned())
        .current_dir(folder);
    let (number, _) = subprocess::write_image(command, folder, own, least_number)?;
    keep.inspect(|keep| publish::prune(folder, own, number.saturating_sub(keep.get()), since));
    Ok(number)
}
