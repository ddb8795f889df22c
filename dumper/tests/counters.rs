//! Counters and hooks, in a program that is tracked.

use heapstats_dumper::*;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

#[global_allocator]
static ALLOCATOR: Tracked = Tracked::new(std::alloc::System);

fn block(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

fn figures(usage: Usage) -> [u64; 4] {
    [usage.allocated, usage.allocations, usage.freed, usage.peak]
}

#[test]
fn a_measurement_agrees_with_a_model_while_another_thread_is_busy() {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| std::iter::repeat_with(|| block(77)).take_while(|_| !done.load(SeqCst)).count());
        let results = Vec::from_iter((0..200).map(|seed| {
            let (mut random, mut slots, mut model) =
                (fastrand::Rng::with_seed(seed), [const { Vec::new() }; 8], [0; 4]);
            let ((), usage) = measure(|| {
                for _ in 0..200 {
                    let (slot, size) = (&mut slots[random.usize(..8)], 1 << random.u32(..20) | random.usize(..200));
                    model[2] += slot.capacity() as u64;
                    // To grow is to reallocate.
                    if size <= slot.capacity() {
                        *slot = Vec::new();
                    }
                    Vec::<u8>::reserve_exact(black_box(slot), size);
                    (model[0], model[1]) = (model[0] + size as u64, model[1] + 1);
                    model[3] = model[3].max(model[0] - model[2]);
                }
            });
            (figures(usage), model)
        }));
        done.store(true, SeqCst);
        results.into_iter().for_each(|(found, model)| assert_eq!(found, model));
    });
}

#[test]
fn measurements_nest_and_survive_panics_and_resets() {
    let payload: Box<dyn std::any::Any + Send> = Box::new(());
    let (inner, outer) = measure(|| {
        drop(block(5000));
        let (kept, inner) = measure(|| block(100));
        Counters::reset_thread();
        drop(kept);
        inner
    });
    assert_eq!([inner, outer].map(figures), [[100, 1, 0, 100], [5100, 2, 5100, 5000]]);
    let counters = Counters::of_thread();
    assert_eq!([counters.allocated, counters.freed], [0, 100]);

    let (_, outer) = measure(|| {
        drop(block(9000));
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| measure(|| std::panic::resume_unwind(payload))))
            .is_err()
    });
    assert_eq!((outer.peak, outer.freed), (9000, outer.allocated));
}

#[test]
fn a_future_is_measured_across_threads_and_ended_threads_still_count() {
    let mut is_first = true;
    let pause =
        std::future::poll_fn(move |_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) });
    let mut future = Box::pin(measure_future(async {
        let held = block(40 << 20);
        pause.await;
        drop((block(300), held));
    }));
    let (before, mut poll) = (Counters::of_process(), || future.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    assert!(std::thread::scope(|scope| scope.spawn(&mut poll).join().unwrap()).is_pending());
    assert!(Counters::of_process().allocated - before.allocated >= 40 << 20);
    let Poll::Ready(((), usage)) = poll() else { panic!("it is not done") };
    assert_eq!(figures(usage), [(40 << 20) + 300, 2, (40 << 20) + 300, (40 << 20) + 300]);
    assert!(std::thread::spawn(Counters::of_thread).join().unwrap().allocated < 1 << 20);
}

#[test]
fn a_hook_may_allocate() {
    const ODD: usize = 7_654_321;
    static SEEN: AtomicUsize = AtomicUsize::new(0);
    set_hook(|event| {
        if let Event::Allocated { size: ODD, .. } | Event::Freed { size: ODD, .. } = event {
            SEEN.fetch_add(1, SeqCst);
            block(ODD);
        }
    });
    let (_, usage) = measure(|| block(ODD).len());
    clear_hook();
    block(ODD);
    assert_eq!((SEEN.load(SeqCst), usage.allocations), (2, 1));
}
