//! Where the integer kernel gets its weights from. Taking a group also asks for weights to come, so
//! that memory works while the kernel does.

use frit_quant::{GROUP, Panels};
use frit_simd::{Dots, Ints, Simd, prefetch};

use super::decode::{self, Unpacked, Vectors};
use super::{AHEAD, CHUNK};
use crate::arena::CACHE_LINE;

/// The values of one panel's chunk.
pub trait Groups<S: Simd>: Copy {
    fn group(&self, index: usize) -> &Vectors;
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I;
}

/// A chunk that has been unpacked.
#[derive(Clone, Copy)]
pub struct Ready<'a> {
    pub unpacked: &'a Unpacked,
    /// What to prefetch, and how many lines of it for each group.
    pub next: *const u8,
    pub lines: usize,
}

impl<S: Simd> Groups<S> for Ready<'_> {
    #[inline(always)]
    fn group(&self, index: usize) -> &Vectors {
        for line in index * self.lines..(index + 1) * self.lines {
            prefetch(self.next.wrapping_add(line * CACHE_LINE));
        }
        &self.unpacked.codes[index]
    }

    #[inline(always)]
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I {
        s.load_words(&group[quad])
    }
}

/// A chunk as it is stored, with codes of `BITS` bits that index a `TABLE` or not.
#[derive(Clone, Copy)]
pub struct Stored<'a, const BITS: usize, const TABLE: bool> {
    pub weight: &'a Panels,
    pub bytes: &'a [u8],
    pub chunk_size: usize,
    pub table: &'a [u8; 16],
}

impl<S: Simd, const BITS: usize, const TABLE: bool> Groups<S> for Stored<'_, BITS, TABLE> {
    #[inline(always)]
    fn group(&self, index: usize) -> &Vectors {
        // A chunk's scales are read before its codes, so all of it has to be there by then.
        let next =
            self.bytes.as_ptr().wrapping_add(index * self.chunk_size / (CHUNK / GROUP) + self.chunk_size + AHEAD);
        for line in 0..=BITS {
            prefetch(next.wrapping_add(line * CACHE_LINE));
        }
        decode::group::<BITS>(self.weight, self.bytes, index)
    }

    #[inline(always)]
    fn quad(self, s: S, group: &Vectors, quad: usize) -> S::I {
        match decode::quad::<S, BITS>(s, group, quad) {
            codes if TABLE => codes.look_up(self.table),
            codes if BITS == 8 && S::DOTS == Dots::Signed => codes ^ s.splat_int(i32::from_le_bytes([128; 4])),
            codes => codes,
        }
    }
}
