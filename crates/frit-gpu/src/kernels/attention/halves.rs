//! Attention over an `f16` cache, on tensor cores.
//!
//! Queries and weights are each split into a high and a low `f16`, which together keep 22 bits. A block's eight warps
//! are two bands of 16 rows by four *parts* of the width. A warp keeps its part of the queries and of the sums in
//! registers, so shared memory holds only one trip's keys or values, its weights, and the parts' products.

use frit_ir::Storage;
use frit_kernel::tile::{self, COLUMNS, Fragment, Rows, WARP};
use frit_kernel::{Kernel, Target, Val, Var, barrier, repeat_by, shared, thread, var};

use super::tile::{Form, KEYS, LANES, SCORE_STRIDE, Task, share_out};
use crate::cache::CHUNK;

pub const ROWS: u32 = 2 * tile::ROWS;
const PARTS: u32 = 4;
const THREADS: u32 = ROWS * LANES;
/// The words of a row that one product takes.
const STEP: u32 = 8;
/// The words from one row of weights, or one column of values, to the next.
const TRIP_STRIDE: u32 = KEYS / 2 + 4;
/// Multiplies the weights, which are at most 1, so that small ones are not lost below the range of `f16`.
const LIFT: f32 = 16384.0;

/// The kernel, if it suits the device and the cache.
pub fn kernel(target: &Target, form: Form) -> Option<Kernel> {
    let suits = form.cache?.iter().all(|layout| layout.storage == Storage::F16 && layout.width <= 256);
    let name = format!("attention_halves_{}_{}", form.widths[0], form.widths[1]);
    let kernel = (suits && target.has_mma).then(|| Kernel::build(name, THREADS, || body(target, form)));
    kernel.filter(|kernel| kernel.shared_words() <= target.shared_words)
}

fn body(target: &Target, form: Form) {
    let (task, [width, out_width]) = (Task::new(target, form, ROWS), form.widths);
    // A part's products along the width, and its tiles of sums.
    let (steps, tiles) = (width.div_ceil(2 * STEP * PARTS), out_width.div_ceil(COLUMNS * PARTS));
    let (words, columns) = (PARTS * steps * STEP, PARTS * tiles * COLUMNS);
    let (stride, team, [keys, values]) = (words + 4, task.team, task.sources);
    let stage = shared::<u32>((KEYS * stride).max(columns * TRIP_STRIDE));
    let products = shared::<f32>(PARTS * ROWS * SCORE_STRIDE);
    let weights = [(); 2].map(|()| shared::<u32>(ROWS * TRIP_STRIDE));
    let (band, part) = (thread() / WARP / PARTS * tile::ROWS, thread() / WARP % PARTS);
    let places = tile::places().map(|(row, column)| (band + row, column));
    let of_part =
        |row: Val<u32>, step: u32| Rows { memory: stage, start: row * stride + (part * steps + step) * STEP, stride };

    let (up, down) = normalizers(&task, width);
    let queries = [0, 1].map(|half| {
        barrier();
        repeat_by(team.lane(), words, LANES, |word| {
            let pair = [0, 1].map(|at| task.query(word * 2 + at) * up);
            stage.set(team.index() * stride + word, split(pair[0], pair[1])[half]);
        });
        barrier();
        Vec::from_iter((0..steps).map(|step| Fragment::a(target, of_part(band, step), STEP)))
    });
    let zeros = || [(); 4].map(|()| var(0.0));
    let sums: Vec<[Var<f32>; 4]> = (0..tiles).map(|_| zeros()).collect();

    task.each_trip(|trip| {
        barrier();
        let ([key, _], last) = (trip.rows(team.index()), width.div_ceil(CHUNK) - 1);
        // Where a row is padded the queries are zeros, so any of its chunks will do.
        share_out(team.lane(), LANES, words / 4, |chunk| {
            let start = team.index() * stride + chunk * 4;
            (0..).zip(keys.get_four(key + chunk.min(last) * 4)).for_each(|(at, word)| stage.set(start + at, word));
        });
        barrier();

        repeat_by(0, KEYS, COLUMNS, |first| {
            let halves = [zeros(), zeros()];
            for step in 0..steps {
                let keys = Fragment::b(target, of_part(first, step), STEP);
                halves
                    .iter()
                    .zip(&queries)
                    .for_each(|(&sums, half)| tile::add_halves(sums, &half[step as usize], &keys));
            }
            for (at, (row, column)) in places.into_iter().enumerate() {
                products.set(
                    (part * ROWS + row) * SCORE_STRIDE + first + column,
                    halves[0][at].get() + halves[1][at].get(),
                );
            }
        });
        barrier();

        // Values are turned over, so that a word has one column of two keys.
        let pair = thread() % (KEYS / 2);
        let rows = [0, 1].map(|at| trip.rows(pair * 2 + at)[1]);
        share_out(thread() / (KEYS / 2), THREADS / (KEYS / 2), columns / CHUNK, |chunk| {
            let [even, odd] = rows.map(|row| values.get_four(row + chunk.min(out_width.div_ceil(CHUNK) - 1) * 4));
            let words = even.into_iter().zip(odd).flat_map(|(a, b)| [a & 0xffff | b << 16, a >> 16 | b & 0xffff_0000]);
            (0..).zip(words).for_each(|(at, word)| stage.set((chunk * CHUNK + at) * TRIP_STRIDE + pair, word));
        });
        let own = task.weigh(trip, |key| {
            let of = |part: u32| products.get((team.index() + part * ROWS) * SCORE_STRIDE + key);
            (1..PARTS).fold(of(0), |sum, part| sum + of(part)) * down
        });
        for (at, pair) in (0..).zip(own.chunks(2)) {
            let place = team.index() * TRIP_STRIDE + team.lane() * 2 + at;
            weights.iter().zip(split(pair[0] * LIFT, pair[1] * LIFT)).for_each(|(half, word)| half.set(place, word));
        }
        barrier();

        // Tensor cores round toward zero, so each trip's sums start afresh rather than add up a drift.
        let factors = places.map(|(row, _)| task.factors.get(row));
        let across = |memory, row: Val<u32>, step: u32| Rows {
            memory,
            start: row * TRIP_STRIDE + step * STEP,
            stride: TRIP_STRIDE,
        };
        let weights = [0, 1].map(|step| weights.map(|half| Fragment::a(target, across(half, band, step), STEP)));
        for (index, sums) in (0..).zip(&sums) {
            let fresh = zeros();
            for (step, halves) in (0..).zip(&weights) {
                let values = Fragment::b(target, across(stage, (part * tiles + index) * COLUMNS, step), STEP);
                halves.iter().for_each(|half| tile::add_halves(fresh, half, &values));
            }
            (0..4).for_each(|at| sums[at].set(sums[at].get().mul_add(factors[at], fresh[at].get())));
        }
    });

    task.finish();
    for (index, sums) in (0..).zip(sums) {
        let left = (part * tiles + index) * COLUMNS;
        places.into_iter().zip(sums).for_each(|((row, at), sum)| task.write(row, left + at, sum.get() * LIFT.recip()));
    }
}

/// A power of two that brings this thread's row of the queries to the top of the range of `f16`, and its inverse.
fn normalizers(task: &Task, width: u32) -> (Val<f32>, Val<f32>) {
    let peak = var(0);
    repeat_by(task.team.lane(), width, LANES, |at| peak.set(peak.get().max(task.query(at).abs().reinterpret::<u32>())));
    let exponent = (task.team.reduce(peak.get(), |a, b| a.max(b)) >> 23).max(15) - 14;
    (((Val::from(254) - exponent) << 23).reinterpret(), (exponent << 23).reinterpret())
}

/// Two numbers as `f16`, and what that leaves of them.
fn split(a: Val<f32>, b: Val<f32>) -> [Val<u32>; 2] {
    // Cutting off bits leaves nothing to round, and nothing that a driver could simplify.
    let [high_a, high_b] = [a, b].map(|number| (number.reinterpret::<u32>() & !0x1fff).reinterpret::<f32>());
    [high_a.pack_halves(high_b), (a - high_a).pack_halves(b - high_b)]
}
