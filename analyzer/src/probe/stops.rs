//! Stops a thread at each of its hits, so that its interpreter's frames can be read.
//!
//! An event sends the thread a signal that the program ignores, and ptrace reports that first. If this process dies, the
//! kernel lets the thread go on and drops the signal. No thread is ever interrupted: they are let go when the tracer ends.

use heapstats_dumper::internal::sys::Deadline;
use heapstats_dumper::internal::{status, take_registers, thread_status};
use heapstats_inspect::Address;
use std::ffi::c_int;
use std::io;
use std::time::Duration;

/// The signals that are ignored unless a program handles them, and those that interpreters set to be ignored.
const IGNORED_BY_DEFAULT: [c_int; 2] = [libc::SIGURG, libc::SIGWINCH];
const OFTEN_IGNORED: [c_int; 2] = [libc::SIGXFSZ, libc::SIGPIPE];
/// A signal that libc keeps for itself, and lets no program block.
const LIBC_SIGNAL: c_int = 32;
/// The most time that a program is given to start a thread.
const THREAD_START: Duration = Duration::from_millis(500);
/// The code of a signal that an event has sent.
const POLL_IN: c_int = 1;

/// What a traced thread has done.
pub enum Change {
    /// It stands still at a hit, and has this thread pointer.
    Hit(Address),
    /// It is new, and stands still before its first instruction.
    Started,
    /// It stands still for a reason of its own.
    Other,
    Ended,
}

/// The threads that the calling thread traces.
pub struct Stops {
    pid: i32,
    /// The signal for the events to send.
    pub signal: c_int,
    known: Vec<i32>,
}

fn has_signal(mask: Option<String>, signal: c_int) -> bool {
    mask.and_then(|mask| u64::from_str_radix(&mask, 16).ok()).is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
}

fn ignores(pid: i32, signal: c_int) -> bool {
    let is_default = IGNORED_BY_DEFAULT.contains(&signal) && !has_signal(status(pid, "SigCgt"), signal);
    is_default || has_signal(status(pid, "SigIgn"), signal)
}

fn request(request: libc::c_uint, tid: i32, number: c_int) -> io::Result<()> {
    // SAFETY: the requests that come here take no pointer.
    let result = unsafe { libc::ptrace(request, tid, 0usize, number as usize) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Stops {
    /// Chooses a signal that would do nothing to process `pid`, if there is one. One that it blocks may be waited for.
    pub fn new(pid: i32) -> Option<Self> {
        let mut blocked = None;
        // libc blocks every signal while it starts a thread, even its own.
        Deadline::after(THREAD_START).poll(|| {
            blocked = status(pid, "SigBlk");
            !has_signal(blocked.clone(), LIBC_SIGNAL)
        });
        let is_harmless = |&signal: &c_int| ignores(pid, signal) && !has_signal(blocked.clone(), signal);
        let signal = IGNORED_BY_DEFAULT.into_iter().chain(OFTEN_IGNORED).find(is_harmless)?;
        Some(Self { pid, signal, known: Vec::new() })
    }

    /// Whether the program still ignores the signal.
    pub fn is_harmless(&self) -> bool {
        ignores(self.pid, self.signal)
    }

    /// Whether the thread `tid` would take the signal at once. It was chosen so that the first one does.
    pub fn can_stop(&self, tid: i32) -> bool {
        tid == self.pid || !has_signal(thread_status(self.pid, tid, "SigBlk"), self.signal)
    }

    /// Whether `tid` is a thread of the program, and not a process that it has started.
    pub fn has_thread(&self, tid: i32) -> bool {
        thread_status(self.pid, tid, "Tgid").is_some()
    }

    /// Traces the thread `tid`, and those that it starts. That does not stop it.
    pub fn seize(&mut self, tid: i32) -> io::Result<()> {
        request(libc::PTRACE_SEIZE, tid, libc::PTRACE_O_TRACECLONE).map(|()| self.known.push(tid))
    }

    /// Hands one change of one thread to `handle`, and then lets that thread go on. Returns whether there was one.
    pub fn next(&mut self, handle: impl FnOnce(&Self, i32, Change)) -> bool {
        // A signal of the program's stays on record, so that the kernel delivers it if this process dies now.
        const FLAGS: c_int = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD;
        // SAFETY: zeros are a valid `siginfo_t`, which outlives each call. After the first it has a child's fields.
        let (tid, code, status, signal_code) = unsafe {
            let [mut info, mut signal]: [libc::siginfo_t; 2] = std::mem::zeroed();
            libc::waitid(libc::P_ALL, 0, &mut info, FLAGS | libc::WNOWAIT);
            let (tid, code, status) = (info.si_pid(), info.si_code, info.si_status());
            match code {
                libc::CLD_TRAPPED => _ = libc::ptrace(libc::PTRACE_GETSIGINFO, tid, 0usize, &raw mut signal),
                // The end of the process is left for its parent to see.
                _ if tid == 0 || tid == self.pid => return false,
                _ => _ = libc::waitid(libc::P_PID, tid as u32, &mut info, FLAGS),
            }
            (tid, code, status, signal.si_code)
        };
        let (event, signal) = (status >> 8, status & 0xff);
        let is_hit = event == 0 && signal == self.signal && signal_code == POLL_IN;
        let change = match code {
            libc::CLD_TRAPPED if !self.known.contains(&tid) => Change::Started,
            libc::CLD_TRAPPED if is_hit => Change::Hit(take_registers(tid).map_or(0, |it| it.thread_pointer)),
            libc::CLD_TRAPPED => Change::Other,
            _ => Change::Ended,
        };
        match change {
            Change::Started => self.known.push(tid),
            Change::Ended => self.known.retain(|&other| other != tid),
            _ => {}
        }
        handle(self, tid, change);
        let _ = match event {
            // The program has been suspended, and stays so.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => request(libc::PTRACE_LISTEN, tid, 0),
            _ => request(libc::PTRACE_CONT, tid, if event == 0 && !is_hit { signal } else { 0 }),
        };
        true
    }
}

#[test]
fn a_thread_that_starts_another_is_waited_for() {
    use heapstats_dumper::internal::sys;
    let (tid, blocked) = (sys::tid(), sys::SignalsBlocked::new());
    assert!(has_signal(status(tid, "SigBlk"), libc::SIGURG));
    let chooser = std::thread::spawn(move || Stops::new(tid).map(|stops| stops.signal));
    std::thread::sleep(Duration::from_millis(20));
    drop(blocked);
    assert_eq!(chooser.join().unwrap(), Some(libc::SIGURG));
}
