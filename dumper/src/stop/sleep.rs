//! What `/proc` tells of a sleeping thread without waking it.

use super::harm::Harm;
use crate::sys::RawFile;
use heapstats_inspect::Registers;
use std::ffi::c_long;
use std::time::Duration;

/// The bytes that a pipe holds by default.
const PIPE_CAPACITY: u64 = 64 << 10;

/// A system call that a thread sleeps in.
#[derive(Clone, Copy, PartialEq)]
pub struct SystemCall {
    pub number: c_long,
    pub arguments: [u64; 6],
    stack_pointer: u64,
    pc: u64,
}

impl SystemCall {
    /// The registers that the call gives away.
    pub fn registers(&self) -> Registers {
        Registers::of_sleeping_thread(crate::arch::NATIVE, self.stack_pointer, self.pc, self.arguments)
    }
}

/// What a thread is doing.
#[derive(PartialEq)]
pub enum Activity {
    /// It runs or is about to, in the program or in the kernel.
    Running,
    Sleeping(SystemCall),
    /// It waits outside a system call, or `/proc` does not say.
    Unknown,
}

/// A sleep in a call that a stop would harm, with the counts that tell whether it has ended.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub call: SystemCall,
    pub harm: Harm,
    context_switches: u64,
    /// The writes that the thread had finished, if this call will count as one.
    finished_writes: Option<u64>,
}

/// One thread of a process.
#[derive(Clone, Copy)]
pub struct Task {
    pub pid: i32,
    pub tid: i32,
}

impl Task {
    fn open(self, name: &str) -> Option<RawFile> {
        RawFile::open(format_args!("/proc/{}/task/{}/{name}", self.pid, self.tid)).ok()
    }

    pub fn activity(self) -> Activity {
        let mut buffer = [0; 256];
        match self.open("syscall").map(|file| file.read(&mut buffer)) {
            Some(b"running\n") => Activity::Running,
            line => line.and_then(parse_call).map_or(Activity::Unknown, Activity::Sleeping),
        }
    }

    /// Starts to watch a sleep in `call`. Returns `None` if the thread may have left it already.
    ///
    /// `earlier_writes` is what [`finished_writes`](Self::finished_writes) gave before the call was seen, if it was asked.
    pub fn watch(self, call: SystemCall, harm: Harm, earlier_writes: Option<u64>) -> Option<Sleep> {
        let is_write = [libc::SYS_write, libc::SYS_writev].contains(&call.number);
        let finished_writes = is_write.then(|| earlier_writes.or_else(|| self.finished_writes())).flatten();
        let sleep = Sleep { call, harm, context_switches: self.context_switches()?, finished_writes };
        let is_counted = is_write && earlier_writes.is_some();
        (is_counted || self.activity() == Activity::Sleeping(call)).then_some(sleep)
    }

    /// Whether the thread has run none of the program's code since it was found in `sleep`.
    pub fn is_still_in(self, sleep: &Sleep) -> bool {
        // In this order: a thread that has woken is either running, or has been switched out once more.
        let never_woke = self.activity() == Activity::Sleeping(sleep.call)
            && self.context_switches() == Some(sleep.context_switches);
        // A long write wakes inside the kernel whenever its reader makes room.
        never_woke || sleep.finished_writes.is_some_and(|writes| self.finished_writes() == Some(writes))
    }

    fn context_switches(self) -> Option<u64> {
        self.sum("status", &["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"])
    }

    /// The number of the thread's writes that have returned.
    pub fn finished_writes(self) -> Option<u64> {
        self.sum("io", &["syscw"])
    }

    /// Whether the thread's writes are so long, on average, that they wait for a pipe or a socket.
    pub fn writes_at_length(self) -> bool {
        let average = || self.sum("io", &["wchar"])?.checked_div(self.finished_writes()?);
        average().is_some_and(|bytes| bytes > PIPE_CAPACITY)
    }

    /// The time that the thread has spent on a processor.
    pub fn processor_time(self) -> Option<Duration> {
        let mut buffer = [0; 64];
        let line = str::from_utf8(self.open("schedstat")?.read(&mut buffer)).ok()?;
        line.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    }

    /// The sum of some fields of one of the thread's files, if it has any of them.
    fn sum(self, file: &str, keys: &[&str]) -> Option<u64> {
        let mut sum = None;
        self.open(file)?.for_each_field(|key, value| {
            if let (true, Ok(count)) = (keys.contains(&key), value.parse::<u64>()) {
                sum = Some(sum.unwrap_or(0) + count);
            }
        });
        sum
    }
}

/// Parses a call's number, and then in hexadecimal its six arguments, the stack pointer and the program counter.
fn parse_call(line: &[u8]) -> Option<SystemCall> {
    let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace();
    let number = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let arguments = [next()?, next()?, next()?, next()?, next()?, next()?];
    Some(SystemCall { number, arguments, stack_pointer: next()?, pc: next()? })
}
