//! Measuring what this processor can do at best, to judge the kernels by.

use std::hint::black_box;
use std::time::Instant;

use frit_base::{Buffer, Result};
use frit_ir::Limits;
use frit_simd::{Floats, Isa, LANES, Simd, prefetch, vectorized, with_dots};

use crate::pool::Pool;

/// Bytes to read: more than any cache holds.
const MEMORY: usize = 512 << 20;
const ROUNDS: usize = 2_000_000;
/// Independent chains of sums, enough to hide their latency.
const CHAINS: usize = 6;

pub fn measure(isa: Isa, pool: &mut Pool, threads: usize) -> Result<Limits> {
    let mut memory = Buffer::zeroed(MEMORY)?;
    memory.fill(1);
    let lines = memory.as_chunks::<64>().0;
    let share = lines.len() / threads;
    // The best of a few tries, in which each thread does `units` of work.
    let mut rate = |units: usize, work: &(dyn Fn(usize) + Sync)| {
        (0..7).try_fold(0.0f64, |best, _| {
            let start = Instant::now();
            pool.run(threads, 0, |thread, _| {
                work(thread);
                Ok(())
            })?;
            Result::<f64>::Ok(best.max(units as f64 * threads as f64 / start.elapsed().as_secs_f64()))
        })
    };
    let mut limits = Limits::default();
    limits.bytes = rate(64 * share, &|thread| vectorized!(isa, |s| read(s, &lines[thread * share..][..share])))?;
    limits.float_multiply_adds = rate(ROUNDS * CHAINS * LANES, &|_| vectorized!(isa, |s| multiply(s)))?;
    limits.int8_multiply_adds = rate(ROUNDS * CHAINS * 4 * LANES, &|_| {
        with_dots!(isa, |s| s.enter(
            #[inline(always)]
            || dot(s)
        ))
    })?;
    Ok(limits)
}

/// Reads four streams at once, which keeps more requests under way than one.
#[inline(always)]
fn read<S: Simd>(s: S, lines: &[[u8; 64]]) {
    let (mut seen, quarter) = (s.splat_int(0), lines.len() / 4);
    for index in 0..quarter {
        for stream in 0..4 {
            prefetch(lines.as_ptr().wrapping_add(stream * quarter + index + 16));
            seen = seen | s.load_words(&lines[stream * quarter + index]);
        }
    }
    black_box(seen);
}

#[inline(always)]
fn multiply<S: Simd>(s: S) {
    let (mut sums, factor) = black_box(([s.splat(1.0); CHAINS], s.splat(1e-9)));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(factor, factor);
        }
    }
    black_box(&{ sums });
}

#[inline(always)]
fn dot<S: Simd>(s: S) {
    let (mut sums, codes) = black_box(([s.splat_int(1); CHAINS], s.splat_int(3)));
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = s.dot(s.splat_int(0), *sum, codes);
        }
    }
    black_box(&{ sums });
}
