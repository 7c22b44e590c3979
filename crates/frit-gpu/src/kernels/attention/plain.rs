//! Attention in `f32`, over any source of keys and values.
//!
//! In each trip, four threads multiply each key by all the rows, a team weighs each row, and then each thread adds
//! a pair of columns of the values to its rows' sums. Keys and values go from memory straight to registers.

use frit_kernel::{Input, Kernel, Target, Team, Val, Var, barrier, repeat_by, shared, thread, var, when};

use super::tile::{Form, KEYS, LANES, SCORE_STRIDE, Task, share_out};
use crate::cache::CHUNK;

pub const MAX_ROWS: u32 = 16;
const THREADS: u32 = MAX_ROWS * LANES;
/// The values that are read before any is used.
const READ_AHEAD: u32 = 4;

/// The rows of a tile: as many as are `wanted`, if their queries fit in shared memory and their sums in registers.
pub fn rows(target: &Target, Form { widths: [width, out_width], .. }: Form, wanted: u32) -> u32 {
    let room = (target.shared_words - 1280) / width.next_multiple_of(CHUNK);
    let most = room.min(32 * THREADS / out_width).clamp(1, MAX_ROWS);
    wanted.clamp(1, 1 << most.ilog2()).next_power_of_two()
}

pub fn kernel(target: &Target, form: Form) -> Kernel {
    let Form { rows, widths: [width, out_width], cache, has_bias } = form;
    let source = cache.map_or(if has_bias { "biased" } else { "given" }, |[keys, _]| keys.storage.name());
    Kernel::build(format!("attention_{source}_{rows}_{width}_{out_width}"), THREADS, || {
        let (task, quad) = (Task::new(target, form, MAX_ROWS), Team::new(target, THREADS / KEYS));
        let ([keys, values], team, padded) = (task.sources, task.team, width.next_multiple_of(CHUNK));
        let (queries, scores) = (shared::<f32>(rows * padded), shared::<f32>(MAX_ROWS * SCORE_STRIDE));
        when(team.index().lt(rows), || {
            repeat_by(team.lane(), padded, LANES, |at| queries.set(team.index() * padded + at, task.query(at)));
        });
        let key_chunk = |row: Val<u32>, chunk: Val<u32>| match cache {
            Some([layout, _]) => layout.chunk(keys, row, chunk),
            None => (0..CHUNK).map(|at| given(keys, row, chunk * CHUNK + at, width)).collect(),
        };
        let value_pair = |row: Val<u32>, pair: Val<u32>| match cache {
            Some([_, layout]) => layout.pair(values, row, pair.min(out_width.div_ceil(2) - 1)),
            None => [0, 1].map(|at| given(values, row, pair * 2 + at, out_width)),
        };

        // Threads go across the pairs of columns, and those left over share out the rows.
        let across = out_width.div_ceil(2).next_power_of_two().clamp(THREADS / rows, THREADS);
        let own_rows: Vec<_> =
            (0..rows).step_by((THREADS / across) as usize).map(|row| thread() / across + row).collect();
        let pairs: Vec<_> =
            (0..out_width.div_ceil(2)).step_by(across as usize).map(|at| thread() % across + at).collect();
        let sums: Vec<Vec<Var<f32>>> =
            own_rows.iter().map(|_| (0..2 * pairs.len()).map(|_| var(0.0)).collect()).collect();

        task.each_trip(|trip| {
            barrier();
            let (products, [key, _]) = (Vec::from_iter((0..rows).map(|_| var(0.0))), trip.rows(quad.index()));
            share_out(quad.lane(), THREADS / KEYS, padded / CHUNK, |chunk| {
                let (numbers, left) = (key_chunk(key, chunk), chunk * CHUNK);
                for (row, product) in (0..).zip(&products) {
                    let terms = (row * padded..).zip(&numbers);
                    product.set(terms.fold(product.get(), |sum, (at, key)| key.mul_add(queries.get(left + at), sum)));
                }
            });
            for (row, product) in (0..).zip(products) {
                let product = quad.reduce(product.get(), |a, b| a + b);
                when(quad.lane().eq(row % 4), || scores.set(quad.index() + row * SCORE_STRIDE, product));
            }
            barrier();

            let start = team.index() * SCORE_STRIDE;
            for (at, weight) in (0..).zip(task.weigh(trip, |key| scores.get(start + key))) {
                scores.set(start + team.lane() * 4 + at, weight);
            }
            barrier();

            for (&row, sums) in own_rows.iter().zip(&sums) {
                let factor = task.factors.get(row);
                sums.iter().for_each(|sum| sum.set(sum.get() * factor));
            }
            repeat_by(0, KEYS, READ_AHEAD, |first| {
                let read = |key| pairs.iter().flat_map(|&pair| value_pair(trip.rows(first + key)[1], pair)).collect();
                let numbers: Vec<Vec<_>> = (0..READ_AHEAD).map(read).collect();
                for (&row, sums) in own_rows.iter().zip(&sums) {
                    let start = row * SCORE_STRIDE + first;
                    let weights: Vec<_> = (0..READ_AHEAD).map(|key| scores.get(start + key)).collect();
                    for (column, sum) in sums.iter().enumerate() {
                        let terms = numbers.iter().zip(&weights);
                        sum.set(terms.fold(sum.get(), |sum, (numbers, weight)| weight.mul_add(numbers[column], sum)));
                    }
                }
            });
        });

        task.finish();
        for (&row, sums) in own_rows.iter().zip(&sums) {
            let columns = pairs.iter().flat_map(|&pair| [pair * 2, pair * 2 + 1]);
            columns.zip(sums).for_each(|(column, sum)| task.write(row, column, sum.get()));
        }
    })
}

/// A number of a row that is not cached, as if that were padded with zeros.
fn given(source: Input<u32>, row: Val<u32>, at: Val<u32>, width: u32) -> Val<f32> {
    at.lt(width).select(source.get(row + at.min(width - 1)), 0).reinterpret()
}
