//! Every part of the library once. It compiles on any system, and says so where it cannot work.

use heapstats_dumper as heapstats;
use heapstats_dumper::{Config, Counters, Error, Event, GraphWriter, Signal, Tracked};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Tracked = Tracked::new(std::alloc::System);
static LARGEST: AtomicUsize = AtomicUsize::new(0);

fn count() {
    heapstats::set_hook(|event| {
        if let Event::Allocated { size, .. } = event {
            LARGEST.fetch_max(size, Relaxed);
        }
    });
    Counters::reset_thread();
    Counters::reset_process();
    let (_, usage) = heapstats::measure(|| std::hint::black_box(vec![0u8; 5000]));
    heapstats::clear_hook();
    println!("counting: {}, peak {}, largest {}", heapstats::is_counting(), usage.peak, LARGEST.load(Relaxed));
    let task = std::pin::pin!(heapstats::measure_future(async { Box::new(7) }));
    println!("{:?}", task.poll(&mut Context::from_waker(Waker::noop())));
    println!("{:?}, {:?}", Counters::of_thread(), Counters::of_process());
}

fn dump() -> Result<(), Error> {
    let config = Config::new().signal(Signal::USR2).dir("dumps").debug_dir("debug");
    config.every(Duration::from_secs(3600)).above(8 << 30).keep(5).pass_signal(true).install()?;

    let arena = vec![0u8; 4096];
    let start = arena.as_ptr() as usize;
    heapstats::name_type(start + 1024, "Arena")?;
    heapstats::declare_block(start, 64, "Token")?;
    heapstats::add_root(start, 64, "first token")?;
    heapstats::register_code(start + 2048, 16, "fib", &[(0, "fib.lisp", 1)])?;
    heapstats::move_code(start + 2048, start + 3072)?;
    println!("{}", heapstats::dump()?.display());
    heapstats::unload_code(start + 3072)?;
    heapstats::remove_root(start)?;
    heapstats::forget_blocks(start, arena.len())?;
    if std::env::args().any(|argument| argument == "--perf") {
        heapstats::publish_code_to_perf("dumps")?;
    }

    let mut graph = GraphWriter::create("dumps/lisp.heap", "my-lisp")?;
    graph.root("*queue*")?.edge(1, "")?;
    graph.object(1, 16, "cons")?.weak_edge(1, ".cache")?;
    graph.finish()
}

fn main() {
    count();
    if let Err(error) = dump() {
        println!("{:?}: {error}", error.kind());
    }
}
