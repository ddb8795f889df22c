//! Picks the allocations whose stacks are kept. Every byte has the same chance, so a large block is always picked.
//!
//! The distances between the picked bytes are exponential, so that no rhythm of the program's can hide from them. A thread
//! counts its bytes anyway, so between samples this costs one comparison.

use super::shadow::{self, Forgotten};
use super::threads::{self, Slot};
use super::{backtrace, samples};
use crate::{arch, environment};
use heapstats_notation::units::parse_size;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The mean bytes between samples, unless the program or its environment chooses.
const DEFAULT_INTERVAL: u64 = 256 << 10;
/// A longer interval is as good as none, and would overflow.
const LONGEST_INTERVAL: u64 = 1 << 50;
/// After so many bytes, a thread that takes no samples looks whether it should.
const IDLE_BYTES: u64 = 16 << 20;
/// The value of [`INTERVAL`] until the environment has been read.
const UNSET: u64 = u64::MAX;

/// The mean bytes between samples, or 0 for none.
static INTERVAL: AtomicU64 = AtomicU64::new(UNSET);

/// Sets the mean `bytes` between samples: at once for the calling thread, and for each other one from its next sample on.
pub fn set_interval(bytes: u64) {
    INTERVAL.store(bytes.min(LONGEST_INTERVAL), Relaxed);
    threads::counting().inspect(|slot| draw(slot, slot.totals[0].load(Relaxed)));
}

fn interval() -> u64 {
    if INTERVAL.load(Relaxed) == UNSET {
        // The loader may allocate before libc knows the environment.
        if !environment::is_known() {
            return DEFAULT_INTERVAL;
        }
        let chosen = environment::parsed(c"HEAPSTATS_SAMPLE", parse_size);
        INTERVAL.store(chosen.unwrap_or(DEFAULT_INTERVAL).min(LONGEST_INTERVAL), Relaxed);
    }
    INTERVAL.load(Relaxed)
}

/// Samples `block`, which `slot` has just counted, if the next picked byte is in it.
///
/// If `realloc` has grown it from `old`, only the new bytes can be picked, and otherwise it keeps the old sample. Its
/// chance is then that of a new block, and a buffer that grows byte by byte is not unwound each time.
#[inline(always)]
pub fn consider(slot: &Slot, block: *mut u8, size: usize, old: Option<Forgotten>) {
    let (allocated, old) = (slot.totals[0].load(Relaxed), old.filter(|old| old.size <= size));
    if slot.next_sample.load(Relaxed) == 0 {
        draw(slot, allocated.wrapping_sub(size as u64));
    }
    let old_size = old.as_ref().map_or(0, |old| old.size as u64);
    slot.set_next_sample(slot.next_sample.load(Relaxed).wrapping_add(old_size));
    if allocated > slot.next_sample.load(Relaxed) {
        take(slot, block, size, &arch::frame_registers());
    } else if let Some(sample) = old.and_then(|old| old.sample) {
        pass_on(&sample, block, size);
    }
}

/// Keeps the stack of `block`, from the caller of the function that has `registers` on.
#[cold]
#[inline(never)]
fn take(slot: &Slot, block: *mut u8, size: usize, registers: &arch::FrameRegisters) {
    let interval = slot.interval.load(Relaxed);
    draw(slot, slot.totals[0].load(Relaxed));
    let unwind = |frames: &[AtomicU64]| backtrace::unwind(registers, &slot.readable_stack, frames);
    if interval != 0 && samples::insert(block, size, interval, unwind) {
        shadow::mark_sampled(block);
    }
}

/// Gives the recorded `block` the stack of the one that it was made from.
pub fn pass_on(sample: &samples::Detached, block: *mut u8, size: usize) {
    if sample.copy_to(block, size) {
        shadow::mark_sampled(block);
    }
}

/// Picks the byte of the thread's next sample, which comes after the first `allocated`.
#[cold]
fn draw(slot: &Slot, allocated: u64) {
    // The slot's address differs from run to run, and the count of allocations from draw to draw.
    let seed = mix(std::ptr::from_ref(slot) as u64 ^ allocated).wrapping_add(slot.totals[1].load(Relaxed));
    let interval = interval();
    let distance = if interval == 0 { IDLE_BYTES } else { exponential(mix(seed), interval) };
    slot.interval.store(interval, Relaxed);
    slot.set_next_sample(allocated.wrapping_add(distance).max(1));
}

/// The finaliser of SplitMix64: each bit of `value` changes half the bits of the result.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// An exponential number with the given `mean`, from a `uniform` one.
///
/// It uses no floating point, whose flags and traps are the program's.
fn exponential(uniform: u64, mean: u64) -> u64 {
    const FRACTION_BITS: u32 = 12;
    /// The natural logarithm of 2, times 2¹⁶.
    const LN_2: u128 = 45_426;
    let zeros = (uniform | 1).leading_zeros();
    // A number from 1 to 2, with 31 bits after the point. Each squaring gives one bit of its logarithm.
    let (mut mantissa, mut fraction) = ((uniform | 1) << zeros >> 32, 0);
    for _ in 0..FRACTION_BITS {
        mantissa = (mantissa * mantissa) >> 31;
        let bit = mantissa >> 32;
        fraction = fraction << 1 | bit;
        mantissa >>= bit;
    }
    let halvings = (u64::from(zeros + 1) << FRACTION_BITS) - fraction;
    ((u128::from(halvings) * LN_2 * u128::from(mean)) >> (FRACTION_BITS + 16)) as u64
}

#[test]
fn distances_agree_with_the_logarithm() {
    let mut random = fastrand::Rng::with_seed(1);
    for uniform in (0..10_000).map(|_| random.u64(1..) >> random.u32(..40)).chain([1, u64::MAX]) {
        let expected = -(uniform as f64 / 2f64.powi(64)).ln() * 1e6;
        let found = exponential(uniform, 1_000_000) as f64;
        assert!(uniform < 1 << 20 || (found - expected).abs() < 300.0, "{uniform}: {found}, not {expected}");
    }
}
