//! The product of integer panels and many int8 tokens.
//!
//! A block copies a few groups of its tokens' [records](RECORD) to shared memory, and unpacks its rows beside them as
//! records of signed bytes, two scales and two bases. Each warp then takes 32 rows by half the tokens. The integer sums
//! of a sub-block are exact, and are scaled as they are added to the floats.

use std::array::from_fn;

use frit_kernel::tile::{self, COLUMNS, Fragment, ROWS, Rows, WARP};
use frit_kernel::{
    Input, Kernel, Shared, Target, Val, Var, barrier, input, repeat, repeat_by, shared, thread, val, var, when,
};
use frit_quant::{Format, GROUP};

use super::Setup;
use super::epilogue::{Ending, Sink};
use super::grid::{Grid, Kernels, Size, Tile, each_sum};
use super::panel::{Panels, QUADS, has_base, parts};
use super::prelude::RECORD;

/// The warps that share a tile's tokens.
const TOKEN_WARPS: u32 = 2;
/// The tiles of [`ROWS`] in a warp.
const ROW_TILES: u32 = 2;

pub fn kernels(setup: &mut Setup<'_>, format: Format, ending: Ending, is_routed: bool) -> Kernels {
    let target = setup.target;
    // Without tensor cores each thread holds whole rows of both operands, which leaves registers for fewer sums.
    let tokens = if target.has_mma { 64 } else { 32 };
    let [large, small] = [(tokens, 128), (16, 64)].map(|(tokens, rows)| {
        [4, 2, 1].map(|depth| Size { tokens, rows, threads: rows / (ROW_TILES * ROWS) * TOKEN_WARPS * WARP, depth })
    });
    Kernels::tiles(setup, [&large, &small], |size| kernel(&target, size, format, ending, is_routed))
}

/// The records in shared memory: for each of a few groups, those of the rows and then those of the tokens.
#[derive(Clone, Copy)]
struct Stage {
    memory: Shared<u32>,
    size: Size,
}

fn kernel(target: &Target, size: Size, format: Format, ending: Ending, is_routed: bool) -> Kernel {
    let Size { threads, depth: groups, .. } = size;
    Kernel::build(format!("int8_{format}"), threads, || {
        let (grid, x) = (Grid::declare(is_routed), input::<u32>());
        let (panels, sink) = (Panels::declare(format, threads), Sink::declare(ending));
        let words = (size.rows + size.tokens) * RECORD;
        let stage = Stage { memory: shared(groups * words), size };
        let (warp, row_warps) = (thread() / WARP, threads / WARP / TOKEN_WARPS);
        let token_tiles = size.tokens / TOKEN_WARPS / COLUMNS;
        let (top, left) = (warp % row_warps * (ROW_TILES * ROWS), warp / row_warps * (token_tiles * COLUMNS));
        grid.each_tile(size, |tile| {
            let sums: Vec<[Var<f32>; 4]> = (0..token_tiles * ROW_TILES).map(|_| from_fn(|_| var(0.0))).collect();
            let start = tile.first_quad() / QUADS;
            let end = (start + grid.quads.div_ceil(QUADS)).min(panels.columns.div_ceil(GROUP as u32));
            repeat_by(start, end, groups, |first| {
                let count = (end - first).min(groups);
                barrier();
                stage.fill(tile, panels, x, first, count);
                barrier();
                repeat(count, |group| {
                    let (rows, tokens) = (stage.record(group, top), stage.record(group, left + size.rows));
                    stage.multiply(target, &format, rows, tokens, &sums);
                });
            });
            let sums: Vec<_> = sums.iter().flatten().map(|sum| sum.get()).collect();
            let [(row, token), ..] = tile::places();
            each_sum(stage.memory.cast(), groups * words, threads, &sums, |index, sum| {
                let token = left + index / (4 * ROW_TILES) * COLUMNS + token + index % 2;
                let row = top + index / 2 % (2 * ROW_TILES) * (ROWS / 2) + row;
                tile.place(token, row, |token, row| sink.put(token, row, sum));
            });
        });
    })
}

impl Stage {
    fn record(self, group: Val<u32>, index: Val<u32>) -> Val<u32> {
        (group * (self.size.rows + self.size.tokens) + index) * RECORD
    }

    /// Brings in `count` groups from `first`.
    fn fill(self, tile: Tile, panels: Panels, x: Input<u32>, first: Val<u32>, count: Val<u32>) {
        let Self { memory, size: size @ Size { threads, depth: groups, .. } } = self;
        // The trips are constant so that they unroll, and their reads overlap. Spare ones repeat the last group.
        let each = |items: u32, work: &dyn Fn(Val<u32>)| {
            repeat(items.div_ceil(threads), |trip| {
                let item = trip * threads + thread();
                if items.is_multiple_of(threads) { work(item) } else { when(item.lt(items), || work(item)) }
            });
        };
        let source = |group: Val<u32>| first + group.min(count - 1);
        each(groups * size.rows, &|item| {
            let (group, row) = (item / size.rows, item % size.rows);
            let (read, record) = (panels.group::<1>(tile.row(row), source(group)), self.record(group, row));
            (0..).zip(read.quads()).for_each(|(quad, [bytes])| memory.set(record + quad, bytes));
            for part in 0..parts(&panels.format) {
                let [scaling] = read.scalings(val(part));
                memory.cast().set(record + (QUADS + part), scaling.scale);
                scaling.base().into_iter().for_each(|base| memory.cast().set(record + (QUADS + 2 + part), base));
            }
        });
        let (fours, row_groups) = (RECORD / 4, panels.columns.div_ceil(GROUP as u32));
        each(groups * size.tokens * fours, &|item| {
            let (token, group, word) = (item / (fours * groups), item / fours % groups, item % fours * 4);
            let four = x.get_four((tile.token(token) * row_groups + source(group)) * RECORD + word);
            let to = self.record(group, token + size.rows) + word;
            (0..).zip(four).for_each(|(at, word)| memory.set(to + at, word));
        });
    }

    /// Adds the products of one group, given the warp's first record of a row and of a token.
    fn multiply(self, target: &Target, format: &Format, rows: Val<u32>, tokens: Val<u32>, sums: &[[Var<f32>; 4]]) {
        let (parts, [(upper, first), .., (lower, last)]) = (parts(format), tile::places());
        let (len, floats) = (QUADS / parts, self.memory.cast::<f32>());
        // One part at a time, so that the registers hold half as much.
        repeat(parts, |part| {
            let codes = |start: Val<u32>| Rows { memory: self.memory, start: start + part * len, stride: RECORD };
            let numbers = |start: Val<u32>, own: [Val<u32>; 2], word: Val<u32>| {
                own.map(|own| floats.get(start + own * RECORD + word + QUADS))
            };
            let weights: [_; ROW_TILES as usize] = from_fn(|index| {
                let start = rows + index as u32 * ROWS * RECORD;
                let bases = has_base(format).then(|| numbers(start, [upper, lower], part + 2));
                (Fragment::a(target, codes(start), len), numbers(start, [upper, lower], part), bases)
            });
            for (index, sums) in (0..).zip(sums.chunks(ROW_TILES as usize)) {
                let start = tokens + index * COLUMNS * RECORD;
                let (b, steps) = (Fragment::b(target, codes(start), len), numbers(start, [first, last], val(0)));
                let total = if parts == 2 { part + 1 } else { val(3) };
                let totals = has_base(format).then(|| numbers(start, [first, last], total));
                for ((a, scales, bases), sums) in weights.iter().zip(sums) {
                    let dots = from_fn(|_| var(0));
                    tile::add_int8(dots, a, &b);
                    for (at, (sum, dot)) in sums.iter().zip(dots).enumerate() {
                        let scaled = (scales[at / 2] * steps[at % 2]).mul_add(dot.get().to::<f32>(), sum.get());
                        let based =
                            bases.zip(totals).map(|(bases, totals)| bases[at / 2].mul_add(totals[at % 2], scaled));
                        sum.set(based.unwrap_or(scaled));
                    }
                }
            }
        });
    }
}
