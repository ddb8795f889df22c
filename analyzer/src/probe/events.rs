//! Page faults and watchpoints from `perf_event_open`, each hit with its thread's registers and the top of its stack.
//!
//! All of it hangs on descriptors of this process. So if this process dies, the kernel takes it off the program.

use super::processor;
use heapstats_inspect::{Address, Registers};
use perf_event::data::Record;
use perf_event::events::{Breakpoint, Software};
use perf_event::{Builder, Counter, SampleFlag, Sampler};
use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

/// The bytes of the stack that a hit carries.
const STACK_BYTES: u32 = 32 << 10;
/// The sizes to try for the buffer of a processor. That of a thread has the last, which is room for one hit.
pub const BUFFER_BYTES: [usize; 4] = [512 << 10, 256 << 10, 128 << 10, 64 << 10];

/// So many threads are taken to be running at a time.
const RUNNING_THREADS: usize = 4;

/// What `libc` lacks of `<linux/perf_event.h>` and `<fcntl.h>`.
const PERF_EVENT_IOC_SET_OUTPUT: libc::Ioctl = 0x2405;
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;

/// What an event reports.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// One page fault in so many.
    Faults(u64),
    /// Each write to so many bytes at an address.
    Writes(Address, u64),
    /// Where a thread is, each time that it has run for so long. Such a hit has only one word of the stack.
    Running(Duration),
}

/// One page fault, or one write.
pub struct Hit {
    pub source: Source,
    /// The address that was touched.
    pub address: Address,
    /// The program counter is inside the instruction that touched it.
    pub registers: Registers,
    /// The bytes from the stack pointer on.
    pub stack: Vec<u8>,
    /// Whether its buffer was full, so that other hits may have been lost.
    pub has_filled_buffer: bool,
}

/// A buffer that hits go into, and the events that write to it.
struct Buffer {
    sampler: Sampler,
    /// So many hits fill it. That of a thread is never full, since the thread stops at each.
    capacity: usize,
    /// The buffer is of one processor and all of these threads, or else of one thread.
    processor: Option<usize>,
    /// A processor has one for watchpoints and one for the rest, so that a burst of faults crowds out no write.
    is_for_writes: bool,
    threads: Vec<i32>,
    events: Vec<(Source, Counter)>,
}

/// The events on one process.
#[derive(Default)]
pub struct Events {
    buffers: Vec<Buffer>,
    /// The signal that a thread with a buffer of its own gets at each hit.
    signal: Option<c_int>,
    sources: Vec<Source>,
    /// How many events have been put on a running thread, or copied for a new one.
    pub installed: usize,
}

impl Events {
    /// Prepares events that stop no thread. They are on these `threads` of process `pid`, and on all that those start.
    ///
    /// The buffers have the first of these `sizes` that is to be had, since the kernel limits how much each user may lock.
    pub fn by_processor(pid: i32, threads: &[i32], processors: &[usize], sizes: &[usize]) -> io::Result<Self> {
        let buffer = |bytes, processor, is_for_writes| {
            let sampler = settings(Software::DUMMY, pid, Some(processor)).build()?.sampled(bytes)?;
            Ok(Buffer {
                sampler,
                // A hit is a little larger than its stack.
                capacity: (bytes / STACK_BYTES as usize).saturating_sub(1),
                processor: Some(processor),
                is_for_writes,
                threads: threads.into(),
                events: Vec::new(),
            })
        };
        let all = |&bytes: &usize| -> io::Result<Vec<Buffer>> {
            let kind = |is_for_writes| processors.iter().map(move |&it| buffer(bytes, it, is_for_writes));
            kind(false).chain(kind(true)).collect()
        };
        let buffers = sizes[1..].iter().fold(all(&sizes[0]), |it, bytes| it.or_else(|_| all(bytes)))?;
        Ok(Self { buffers, ..Self::default() })
    }

    /// Prepares events that send `signal` to the thread that hits them. Each thread must then be [added](Self::add_thread).
    pub fn by_thread(signal: c_int) -> Self {
        Self { signal: Some(signal), ..Self::default() }
    }

    /// Puts the events on the thread `tid` too.
    pub fn add_thread(&mut self, tid: i32) -> io::Result<()> {
        let sampler = settings(Software::DUMMY, tid, None).build()?.sampled(BUFFER_BYTES[BUFFER_BYTES.len() - 1])?;
        let (threads, events) = (vec![tid], Vec::new());
        let mut buffer =
            Buffer { sampler, capacity: usize::MAX, processor: None, is_for_writes: true, threads, events };
        self.sources.iter().try_for_each(|&source| buffer.open(source, self.signal))?;
        self.buffers.push(buffer);
        Ok(())
    }

    /// Forgets the thread `tid`, which has ended.
    pub fn remove_thread(&mut self, tid: i32) {
        self.buffers.retain(|buffer| buffer.processor.is_some() || buffer.threads != [tid]);
    }

    /// Starts to report `source`.
    pub fn open(&mut self, source: Source) -> io::Result<()> {
        self.sources.push(source);
        // Only a thread that is on a processor is interrupted.
        self.installed += self.copies().min(RUNNING_THREADS);
        let opened = self.buffers.iter_mut().try_for_each(|buffer| buffer.open(source, self.signal));
        opened.inspect_err(|_| _ = self.close(source))
    }

    /// The number of buffers that one source writes to.
    fn copies(&self) -> usize {
        self.buffers.iter().filter(|buffer| buffer.is_for_writes).count()
    }

    /// Stops reporting `source`. Returns how many hits it has had, with those that a full buffer has lost.
    pub fn close(&mut self, source: Source) -> u64 {
        self.sources.retain(|&other| other != source);
        let own = self.buffers.iter_mut().flat_map(|buffer| buffer.events.extract_if(.., move |it| it.0 == source));
        own.map(|(_, mut counter)| counter.disable().and_then(|()| counter.read()).unwrap_or(0)).sum()
    }

    /// What is being reported.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Waits for a hit, for at most so long. Returns whether there may be one.
    pub fn wait(&self, timeout: Duration) -> bool {
        let waiting =
            |buffer: &Buffer| libc::pollfd { fd: buffer.sampler.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let mut files = Vec::from_iter(self.buffers.iter().map(waiting));
        let time = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
        // SAFETY: the pointer and the length are those of `files`, which outlives the call, as `time` does.
        unsafe { libc::ppoll(files.as_mut_ptr(), files.len() as _, &time, std::ptr::null()) };
        let has_hit = files.iter().any(|file| file.revents & libc::POLLIN != 0);
        // The buffer of a thread that has ended is always ready.
        if !has_hit && files.iter().any(|file| file.revents != 0) {
            std::thread::sleep(timeout.min(Duration::from_millis(1)));
        }
        has_hit
    }

    /// Takes the hits so far: all of them, or those of one `thread` that has a buffer of its own.
    pub fn take(&mut self, thread: Option<i32>) -> Vec<Hit> {
        let (mut hits, processors) = (Vec::new(), self.copies());
        for Buffer { sampler, capacity, events, .. } in
            self.buffers.iter_mut().filter(|it| thread.is_none_or(|tid| it.threads == [tid]))
        {
            // A busy program fills the buffer as fast as it is emptied.
            let (first, mut samples) = (hits.len(), 0);
            for _ in 0..BUFFER_BYTES[0] / 64 {
                let Some(record) = sampler.next_record() else { break };
                let sample = match record.parse_record() {
                    Ok(Record::Sample(sample)) => sample,
                    // Each source reports it on one processor, and is copied for all.
                    Ok(Record::Fork(_)) => {
                        self.installed += processors;
                        continue;
                    }
                    _ => continue,
                };
                let hit = || {
                    let &(source, _) = events.iter().find(|(_, counter)| Some(counter.id()) == sample.id())?;
                    let mut registers = processor::registers(&sample.regs_user()?.regs)?;
                    let is_past = processor::REPORTS_AFTER_WRITE && matches!(source, Source::Writes(..));
                    registers.pc = registers.pc.wrapping_sub(is_past.into());
                    let (address, stack) = (sample.addr()?, sample.stack_user()?.into());
                    Some(Hit { source, address, registers, stack, has_filled_buffer: false })
                };
                hits.extend(hit());
                samples += 1;
                if hits.len() - first == BUFFER_BYTES[0] / STACK_BYTES as usize {
                    break;
                }
            }
            hits[first..].iter_mut().for_each(|hit| hit.has_filled_buffer = samples >= *capacity);
        }
        hits
    }
}

impl Buffer {
    /// Has `source` write to this buffer, if it belongs there. If there is a `signal`, each hit sends that to its thread.
    fn open(&mut self, source: Source, signal: Option<c_int>) -> io::Result<()> {
        if self.processor.is_some() && self.is_for_writes != matches!(source, Source::Writes(..)) {
            return Ok(());
        }
        for &tid in &self.threads {
            let mut builder = match source {
                Source::Faults(period) => {
                    settings(Software::PAGE_FAULTS, tid, self.processor).sample_period(period).clone()
                }
                Source::Writes(address, bytes) => settings(Breakpoint::write(address, bytes), tid, self.processor),
                Source::Running(time) => {
                    let mut builder = settings(Software::TASK_CLOCK, tid, self.processor);
                    builder.sample_period(time.as_nanos() as u64).sample_stack_user(8).clone()
                }
            };
            builder.inherit(signal.is_none()).inherit_thread(signal.is_none()).task(signal.is_none());
            // A `read` into new memory faults in the kernel. Only root may see that, and a signal would cut the call short.
            let with_kernel = signal.is_none() && matches!(source, Source::Faults(_));
            let first = with_kernel.then(|| builder.clone().include_kernel().build().ok()).flatten();
            let mut counter = match first.map_or_else(|| builder.build(), Ok) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                opened => opened?,
            };
            let file = counter.as_raw_fd();
            // SAFETY: both descriptors are open, and the owner is the two integers of a `f_owner_ex`.
            let has_failed = unsafe {
                libc::ioctl(file, PERF_EVENT_IOC_SET_OUTPUT, self.sampler.as_raw_fd()) != 0
                    || signal.is_some_and(|signal| {
                        libc::fcntl(file, F_SETSIG, signal) != 0
                            || libc::fcntl(file, F_SETOWN_EX, [F_OWNER_TID, tid].as_ptr()) != 0
                            || libc::fcntl(file, libc::F_SETFL, libc::O_ASYNC) != 0
                    })
            };
            if has_failed {
                return Err(io::Error::last_os_error());
            }
            counter.enable()?;
            self.events.push((source, counter));
        }
        Ok(())
    }
}

/// The settings for an `event` on the thread `tid`. All hits have the same fields, so that they can share a buffer.
fn settings(event: impl perf_event::events::Event, tid: i32, processor: Option<usize>) -> Builder<'static> {
    let mut builder = Builder::new(event);
    builder.observe_pid(tid).sample_period(1).wakeup_events(1).remove_on_exec(true);
    builder.sample(SampleFlag::ID | SampleFlag::ADDR | SampleFlag::REGS_USER | SampleFlag::STACK_USER);
    builder.sample_regs_user(processor::REGISTERS).sample_stack_user(STACK_BYTES);
    processor.inspect(|&processor| _ = builder.one_cpu(processor));
    builder
}
