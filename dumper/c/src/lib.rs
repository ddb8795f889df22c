//! The C API. `include/heapstats.h` documents it, and says what each pointer must be.
#![cfg(target_os = "linux")]

mod boundary;

use boundary::{Text, copy_text, given, status};
use heapstats_dumper::internal::{Measurement, Mode, in_mode, is_tracking};
use heapstats_dumper::{self as dumper, Config, Counters, Error, Event, GraphWriter, Untracked};
use heapstats_interpose::malloc;
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

#[global_allocator]
static ALLOCATOR: Untracked<std::alloc::System> = Untracked::new(std::alloc::System);

/// Whether this library stands in front of the program's malloc, which it does not after `dlopen`.
fn check_interposed() -> Result<(), Error> {
    static STARTED: std::sync::Once = std::sync::Once::new();
    STARTED.call_once(|| {
        // SAFETY: libc allocates the copy with the program's malloc, and it is only freed.
        in_mode(Mode::InHook, || unsafe {
            libc::free(std::hint::black_box(libc::strdup(std::hint::black_box(c"".as_ptr()))).cast())
        });
        is_tracking().then(malloc::start);
    });
    let advice =
        "libheapstats does not see this program's malloc; link it before libc and any other allocator, not by dlopen";
    if is_tracking() { Ok(()) } else { Err(Error::failed(advice)) }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        in_mode(Mode::Ours, || drop(check_interposed()));
    }
    start
};

/// Each body returns a `Result`, and each function a status.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> c_int {
            status(|| $body)
        }
    )*};
}

#[repr(C)]
struct Line<'a> {
    offset: usize,
    file: Text<'a>,
    line: u32,
}

/// `heapstats_measurement`.
#[repr(C)]
struct Pending {
    /// The thread, mixed with a constant so that memory that was never set is unlikely to pass.
    thread: u64,
    measurement: MaybeUninit<Measurement>,
}

fn this_thread() -> u64 {
    const { assert!(size_of::<Pending>() <= 64) };
    // SAFETY: takes no arguments.
    unsafe { libc::pthread_self() as u64 ^ 0xa5c3_0000_0000_0001 }
}

type Hook = Option<extern "C" fn(usize, usize, usize)>;
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn config(folder: Text) -> Config {
    let _ = check_interposed();
    folder.path().map_or(Config::new(), |folder| Config::new().dir(folder))
}

fn put_counters(out: Out<[u64; 3]>, read: fn() -> Counters) -> Result<(), Error> {
    let Counters { allocated, allocations, freed, .. } = check_interposed().map(|()| read())?;
    given(out).map(|out| _ = out.write([allocated, allocations, freed]))
}

#[unsafe(no_mangle)]
extern "C" fn heapstats_error() -> *const c_char {
    boundary::message()
}

#[unsafe(no_mangle)]
extern "C" fn heapstats_graph_discard(graph: Option<Box<GraphWriter>>) {
    in_mode(Mode::Ours, || drop(graph));
}

api! {
    fn heapstats_install(signal: c_int, folder: Text) {
        let config = config(folder);
        if signal == 0 { config } else { config.signal(signal.to_string().parse()?) }.install()
    }

    fn heapstats_dump(folder: Text, path: *mut u8, size: usize) {
        let written = config(folder).dump()?;
        if !path.is_null() {
            // SAFETY: the caller promises `size` bytes there.
            copy_text(written.as_os_str().as_encoded_bytes(), unsafe { std::slice::from_raw_parts_mut(path, size) });
        }
        Ok(())
    }

    fn heapstats_measure_begin(pending: Out<Pending>) {
        let pending = check_interposed().and(given(pending))?;
        Ok(pending.write(Pending { thread: this_thread(), measurement: MaybeUninit::new(Measurement::start()) }))
    }

    fn heapstats_measure_end(pending: Option<&mut Pending>, out: Out<[u64; 4]>) {
        let (pending, out) = (given(pending)?, given(out)?);
        if pending.thread != this_thread() {
            return Err(Error::invalid("the measurement was not begun on this thread, or has ended"));
        }
        pending.thread = 0;
        // SAFETY: `thread` said that it was begun, and now says that it is gone.
        let usage = unsafe { pending.measurement.assume_init_read() }.finish();
        Ok(out.write([usage.allocated, usage.allocations, usage.freed, usage.peak]))
    }

    fn heapstats_thread_counters(out: Out<[u64; 3]>) { put_counters(out, Counters::of_thread) }
    fn heapstats_process_counters(out: Out<[u64; 3]>) { put_counters(out, Counters::of_process) }
    fn heapstats_reset_thread_counters() { check_interposed().map(|()| Counters::reset_thread()) }
    fn heapstats_reset_process_counters() { check_interposed().map(|()| Counters::reset_process()) }

    fn heapstats_set_hooks(on_allocation: Hook, on_free: Hook, context: usize) {
        let call = move |event| match (event, on_allocation, on_free) {
            (Event::Allocated { address, size }, Some(hook), _) | (Event::Freed { address, size }, _, Some(hook)) => hook(address, size, context),
            _ => {}
        };
        check_interposed().map(|()| if on_allocation.or(on_free).is_some() { dumper::set_hook(call) } else { dumper::clear_hook() })
    }

    fn heapstats_register_code(start: usize, size: usize, name: Text, lines: *const Line, count: usize) {
        given((count == 0 || !lines.is_null()).then_some(()))?;
        // SAFETY: the caller promises `count` lines there.
        let lines = (0..count).map(|index| unsafe { &*lines.add(index) });
        let lines = lines.map(|line| Ok((line.offset, line.file.name()?, line.line))).collect::<Result<Vec<_>, Error>>()?;
        dumper::register_code(start, size, name.name()?, &lines)
    }

    fn heapstats_move_code(from: usize, to: usize) { dumper::move_code(from, to) }
    fn heapstats_unload_code(start: usize) { dumper::unload_code(start) }
    fn heapstats_publish_code_to_perf(folder: Text) { dumper::publish_code_to_perf(given(folder.path())?) }

    fn heapstats_declare_block(start: usize, size: usize, name: Text) { dumper::declare_block(start, size, name.name()?) }
    fn heapstats_name_type(address: usize, name: Text) { dumper::name_type(address, name.name()?) }
    fn heapstats_forget_blocks(start: usize, size: usize) { dumper::forget_blocks(start, size) }
    fn heapstats_add_root(start: usize, size: usize, name: Text) { dumper::add_root(start, size, name.name()?) }
    fn heapstats_remove_root(start: usize) { dumper::remove_root(start) }

    fn heapstats_graph_create(path: Text, program: Text, out: Out<Option<Box<GraphWriter>>>) {
        let out = given(out)?.write(None);
        Ok(out.insert(Box::new(GraphWriter::create(given(path.path())?, program.name()?)?)))
    }

    fn heapstats_graph_object(graph: Option<&mut GraphWriter>, id: u64, size: u64, name: Text) {
        given(graph)?.object(id, size, name.name()?)
    }

    fn heapstats_graph_root(graph: Option<&mut GraphWriter>, name: Text) { given(graph)?.root(name.name()?) }

    fn heapstats_graph_edge(graph: Option<&mut GraphWriter>, target: u64, label: Text, is_weak: c_int) {
        let (graph, label) = (given(graph)?, label.name_or_empty()?);
        if is_weak == 0 { graph.edge(target, label) } else { graph.weak_edge(target, label) }
    }

    fn heapstats_graph_finish(graph: Option<Box<GraphWriter>>) { given(graph)?.finish() }
}
