//! The few instructions that the passes over a large heap need, and that portable code does not give.
#![allow(unsafe_code)]

/// Starts loading `values[index]` into the cache. The index may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let _address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Like [`u64::count_ones`], in one instruction if the processor has it. A build for any x86-64 cannot assume that.
#[inline(always)]
pub fn count_ones(bits: u64) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("popcnt") {
        let mut bits = bits;
        // SAFETY: the processor has the instruction, which changes only that register and the flags.
        unsafe { std::arch::asm!("popcnt {0}, {0}", inout(reg) bits, options(pure, nomem, nostack)) };
        return bits as u32;
    }
    bits.count_ones()
}

/// A bit for each of `bytes` that is zero, from the lowest bit on.
#[inline(always)]
pub fn zero_bytes(bytes: &[u8; 16]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and the load is of just these bytes, at any alignment.
    unsafe {
        use std::arch::x86_64::*;
        _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_setzero_si128())) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    bytes.iter().rfold(0, |bits, &byte| bits << 1 | u16::from(byte == 0))
}

#[test]
fn the_instructions_agree_with_plain_code() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (bits, bytes) = (random.u64(..) >> random.u32(..64), [(); 16].map(|()| random.u8(..3) << 6));
        assert_eq!(count_ones(bits), bits.count_ones());
        assert!((0..16).all(|index| (zero_bytes(&bytes) >> index & 1 == 1) == (bytes[index] == 0)), "{bytes:?}");
    }
}
