//! Vector operations behind a token that proves the instruction set.
//!
//! Every instruction set offers the same two types of 16 lanes, so a kernel is written once and
//! sums in the same order everywhere. A token exists only after its instructions were detected, and
//! a vector only comes from a token, which makes every operation safe to call.
//!
//! ```
//! use frit_simd::{Floats, Isa, Simd, vectorized};
//!
//! let sum = vectorized!(Isa::best(), |s| (s.load(&[1.5; 16]) * s.splat(2.0)).sum());
//! assert_eq!(sum, 48.0);
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![allow(unsafe_code)]

#[macro_use]
mod lanewise;

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(any(test, not(target_feature = "simd128")))]
mod portable;
#[cfg(target_feature = "simd128")]
mod simd128;
#[cfg(test)]
mod tests;
mod traits;

pub use isa::{Isa, Vectors};
pub use traits::{Dots, Floats, Ints, LANES, Simd, Square};

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}
