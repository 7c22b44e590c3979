//! Attention over the paged cache.
//!
//! Keys are cut into *spans* at fixed positions. Each span yields its own maximum, sum and weighted
//! values for a query, and these are merged from left to right. A prompt merges as it goes; a
//! decoded token spreads its spans over the threads and merges afterwards, to the same bits.
//! Scores are counted in halvings, since powers of two cost less than powers of e.
#![allow(unsafe_code)]

use std::f32::consts::LOG2_E;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots};
use frit_ir::{Attention, Storage};
use frit_simd::{Floats, LANES, Simd, math, vectorized, with_token};

use super::weigh;
use crate::arena::{Disjoint, Scratch, cast};
use crate::cache::{PAGE, Region};
use crate::kernels::elementwise::map;
use crate::kernels::{Call, whole_rows};
use crate::matmul::float::{Ahead, Column, F16, F32, I8, Product, TILE};

/// Keys in a span.
const SPAN: usize = 4 * PAGE;
/// Rows of queries that one task takes through the keys.
const BLOCK: usize = 8 * TILE;

/// Some neighbouring tokens of one segment. Its tasks are its pieces times the key heads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Block {
    segment: usize,
    /// The first token, on the flat axis.
    first: usize,
    tokens: usize,
    /// The first token's position among the keys, plus [`BIAS`], since it may lie before them.
    position: usize,
    /// The spans that the tokens see.
    first_span: usize,
    spans: usize,
    /// 1 if one task takes all spans, else the number of spans.
    pieces: usize,
    /// How many pieces, and how many of their tokens, come before.
    pieces_before: usize,
    tokens_before: usize,
}

const BIAS: usize = usize::MAX / 4;

/// A query's running result is a row of weighted values, then a vector that starts with these.
const PEAK: usize = 0;
const TOTAL: usize = 1;

#[derive(Clone, Copy)]
struct Shape {
    options: Attention,
    keys: Region,
    values: Region,
    /// Query heads for each key head.
    group: usize,
    /// The width of the values, in whole vectors.
    padded: usize,
}

impl Shape {
    /// The keys that the token at a biased `position` sees, of `total`.
    #[inline]
    fn visible(&self, position: usize, total: usize) -> Range<usize> {
        let reach = self.options.window.map_or(BIAS, |window| window.min(BIAS));
        let end = position + if self.options.causal { 1 } else { reach };
        let end = end.saturating_sub(BIAS).min(total);
        (position + 1).saturating_sub(BIAS + reach).min(end)..end
    }

    /// Floats in a running result.
    fn stride(&self) -> usize {
        self.padded + LANES
    }

    /// Where a task keeps its running results.
    fn place(&self, block: &Block, piece: usize, head: usize) -> usize {
        ((block.tokens_before + piece * block.tokens) * self.keys.heads + head * block.tokens)
            * self.group
            * self.stride()
    }

    fn block_tokens(&self) -> usize {
        BLOCK.div_ceil(self.group)
    }

    fn cut(&self, lengths: &[i64], totals: &[i64], blocks: &mut [Block]) -> (usize, usize) {
        let (mut blocks, mut first, mut pieces_before, mut tokens_before) = (blocks.iter_mut(), 0, 0, 0);
        for (segment, (&len, &total)) in lengths.iter().zip(totals).enumerate() {
            let (len, total) = (len as usize, total as usize);
            for (start, block) in (0..len).step_by(self.block_tokens()).zip(blocks.by_ref()) {
                let (tokens, position) = (self.block_tokens().min(len - start), BIAS + total - len + start);
                let first_span = self.visible(position, total).start / SPAN;
                let spans = self.visible(position + tokens - 1, total).end.div_ceil(SPAN).saturating_sub(first_span);
                let pieces = if len <= self.block_tokens() { spans.max(1) } else { 1 };
                *block =
                    Block { segment, first, tokens, position, first_span, spans, pieces, pieces_before, tokens_before };
                (first, pieces_before, tokens_before) =
                    (first + tokens, pieces_before + pieces, tokens_before + pieces * tokens);
            }
        }
        (pieces_before, tokens_before)
    }
}

pub fn cached(call: Call<'_>, options: Attention, key_state: usize, value_state: usize) -> Result<()> {
    let (q, [slots, lengths, totals]) = (call.slice::<f32>(0), [1, 2, 3].map(|input| call.slice::<i64>(input)));
    check_slots(slots).and(check_lengths(lengths, call.shape[0]))?;
    let (cache, isa, heads) = (&*call.cache, call.isa, call.shape[1]);
    for (&slot, &total) in slots.iter().zip(totals) {
        cache.pages(key_state, slot, total).and(cache.pages(value_state, slot, total))?;
    }
    let (keys, values) = (cache.region(key_state), cache.region(value_state));
    let shape =
        Shape { options, keys, values, group: heads / keys.heads, padded: values.width.next_multiple_of(LANES) };

    let [blocks, results, ..] = &mut call.workspace.lists;
    let blocks =
        blocks.hold::<Block>(lengths.iter().map(|&len| (len as usize).div_ceil(shape.block_tokens())).sum())?;
    let (pieces, tokens) = shape.cut(lengths, totals, blocks);
    let results = results.hold::<f32>(tokens * heads * shape.stride())?;

    let (blocks, shared) = (&*blocks, Disjoint::new(results));
    let most_rows = shape.block_tokens() * shape.group;
    let scratch = [most_rows * keys.width, TILE * SPAN, TILE * shape.padded].map(Scratch::size::<f32>).iter().sum();
    call.pool.run(keys.heads * pieces, scratch, |task, mut scratch| {
        // Tasks go head by head, so that each thread's share has early and late tokens alike.
        let (head, piece) = (task / pieces, task % pieces);
        let block = &blocks[blocks.partition_point(|block| block.pieces_before <= piece) - 1];
        let (piece, rows, total) = (piece - block.pieces_before, block.tokens * shape.group, totals[block.segment]);
        let queries = scratch.take::<f32>(rows * keys.width);
        for (token, queries) in (block.first..).zip(queries.chunks_mut(shape.group * keys.width)) {
            let source = &q[(token * heads + head * shape.group) * keys.width..];
            queries.iter_mut().zip(source).for_each(|(query, value)| *query = value * (options.scale * LOG2_E));
        }
        let mut task = Task {
            shape: &shape,
            pages: cache.pages(key_state, slots[block.segment], total)?,
            total: total as usize,
            position: block.position,
            head,
            queries,
            scores: scratch.take(TILE * SPAN),
            mixed: scratch.take(TILE * shape.padded),
            // SAFETY: `place` gives each block, piece and head a part of its own.
            results: unsafe { shared.part(shape.place(block, piece, head), rows * shape.stride()) },
        };
        let spans = if block.pieces == 1 { block.spans } else { 1 };
        with_token!(isa, |s| task.run(s, block.first_span + piece..block.first_span + piece + spans));
        Ok(())
    })?;

    let (results, row) = (&*results, heads * values.width);
    let scratch = Scratch::size::<f32>(shape.stride());
    call.pool.chunks(call.outputs[0].values_mut(), whole_rows(row), scratch, |start, out: &mut [f32], mut scratch| {
        let merged = scratch.take::<f32>(shape.stride());
        vectorized!(isa, |s| for (token, out) in (start / row..).zip(out.chunks_mut(row)) {
            let block = &blocks[blocks.partition_point(|block| block.first <= token) - 1];
            for (head, out) in out.chunks_mut(values.width).enumerate() {
                let row = (token - block.first) * shape.group + head % shape.group;
                merged[shape.padded + TOTAL] = 0.0;
                for piece in 0..block.pieces {
                    let result = &results[shape.place(block, piece, head / shape.group) + row * shape.stride()..];
                    merge(
                        s,
                        merged,
                        &result[..shape.padded],
                        result[shape.padded + PEAK],
                        result[shape.padded + TOTAL],
                    );
                }
                match merged[shape.padded + TOTAL] {
                    0.0 => out.fill(0.0),
                    total => map!(s, out, |_old, at| s.load_part(&merged[at..], 0.0) * s.splat(1.0 / total)),
                }
            }
        });
        Ok(())
    })
}

/// Adds one span's result to a running one. A total of zero means that no key was seen.
#[inline(always)]
fn merge<S: Simd>(s: S, result: &mut [f32], mixed: &[f32], peak: f32, total: f32) {
    let (values, statistics) = result.split_at_mut(mixed.len());
    if total == 0.0 {
        return;
    }
    if statistics[TOTAL] == 0.0 {
        values.copy_from_slice(mixed);
        (statistics[PEAK], statistics[TOTAL]) = (peak, total);
        return;
    }
    let highest = statistics[PEAK].max(peak);
    let (old, new) = (math::exp2(s, s.splat(statistics[PEAK] - highest)), math::exp2(s, s.splat(peak - highest)));
    for (values, mixed) in values.as_chunks_mut().0.iter_mut().zip(mixed.as_chunks().0) {
        *values = s.load(values).mul_add(old, s.load(mixed) * new).to_array();
    }
    (statistics[PEAK], statistics[TOTAL]) =
        (highest, statistics[TOTAL] * old.to_array()[0] + total * new.to_array()[0]);
}

/// One key head, and the queries of one block that share it.
struct Task<'a> {
    shape: &'a Shape,
    pages: &'a [crate::cache::Block],
    total: usize,
    position: usize,
    head: usize,
    queries: &'a [f32],
    scores: &'a mut [f32],
    mixed: &'a mut [f32],
    results: &'a mut [f32],
}

impl Task<'_> {
    fn run<S: Simd>(&mut self, s: S, spans: Range<usize>) {
        let (shape, rows) = (self.shape, self.queries.len() / self.shape.keys.width);
        self.results.chunks_mut(shape.stride()).for_each(|result| result[shape.padded + TOTAL] = 0.0);
        for span in spans {
            for first in (0..rows).step_by(TILE) {
                self.tile(s, span * SPAN, first..rows.min(first + TILE));
            }
        }
    }

    /// The keys that a row sees of the span from key `start`, counted from there.
    #[inline]
    fn visible(&self, start: usize, row: usize) -> Range<usize> {
        let keys = self.shape.visible(self.position + row / self.shape.group, self.total);
        keys.start.clamp(start, start + SPAN) - start..keys.end.clamp(start, start + SPAN) - start
    }

    fn tile<S: Simd>(&mut self, s: S, start: usize, rows: Range<usize>) {
        let seen = self.visible(start, rows.start).start..self.visible(start, rows.end - 1).end;
        if seen.is_empty() {
            return;
        }
        let (shape, vectors) = (self.shape, seen.start / LANES * LANES..seen.end.next_multiple_of(LANES));
        match shape.keys.storage {
            Storage::F32 => self.score::<S, F32>(s, start, &rows, &vectors),
            Storage::F16 => self.score::<S, F16>(s, start, &rows, &vectors),
            Storage::Q8 => {
                self.score::<S, I8>(s, start, &rows, &vectors);
                self.rescale(s, &shape.keys, start, rows.len(), &seen);
            }
        }
        let mut statistics = [(0.0, 0.0); TILE];
        s.enter(
            #[inline(always)]
            || {
                for (index, row) in rows.clone().enumerate() {
                    let (own, scores) = (self.visible(start, row), &mut self.scores[index * SPAN..][..SPAN]);
                    if own.is_empty() {
                        scores.fill(0.0);
                        continue;
                    }
                    scores[vectors.start..own.start].fill(f32::NEG_INFINITY);
                    scores[own.end..vectors.end].fill(f32::NEG_INFINITY);
                    statistics[index] = weigh(s, scores[vectors.clone()].as_chunks_mut().0, None);
                }
            },
        );
        match shape.values.storage {
            Storage::F32 => self.mix::<S, F32>(s, start, rows.len(), &seen),
            Storage::F16 => self.mix::<S, F16>(s, start, rows.len(), &seen),
            Storage::Q8 => {
                self.rescale(s, &shape.values, start, rows.len(), &seen);
                self.mix::<S, I8>(s, start, rows.len(), &seen);
            }
        }
        s.enter(
            #[inline(always)]
            || {
                for ((row, mixed), (peak, total)) in rows.zip(self.mixed.chunks(shape.padded)).zip(statistics) {
                    merge(s, &mut self.results[row * shape.stride()..], mixed, peak, total);
                }
            },
        );
    }

    /// Each page with some of `keys` in the span from `start`: its index, and its share of them.
    fn by_page(start: usize, keys: &Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        (keys.start / PAGE..keys.end.div_ceil(PAGE))
            .map(move |page| (start / PAGE + page, keys.start.max(page * PAGE)..keys.end.min((page + 1) * PAGE)))
    }

    /// Multiplies each key's score by the scale of its int8 key or value.
    fn rescale<S: Simd>(&mut self, s: S, region: &Region, start: usize, rows: usize, keys: &Range<usize>) {
        s.enter(
            #[inline(always)]
            || {
                for (page, part) in Self::by_page(start, keys) {
                    let scales = &region.scales(&self.pages[page], self.head)[part.start % PAGE..];
                    for scores in self.scores.chunks_mut(SPAN).take(rows) {
                        scores[part.clone()].iter_mut().zip(scales).for_each(|(score, scale)| *score *= scale);
                    }
                }
            },
        );
    }

    /// How far it is from a head of one page to what is read after it.
    fn ahead(&self, region: &Region, page: usize, next: &Region, next_page: usize) -> Ahead {
        let address = |region: &Region, page: usize| {
            region.head(&self.pages[page.min(self.pages.len() - 1)], self.head).as_ptr().addr()
        };
        Ahead::By(address(next, next_page).wrapping_sub(address(region, page)))
    }

    fn score<S: Simd, C: Column>(&mut self, s: S, start: usize, rows: &Range<usize>, keys: &Range<usize>) {
        let Shape { keys: region, values, .. } = self.shape;
        for (page, part) in Self::by_page(start, keys) {
            let ahead = if part.end == keys.end {
                self.ahead(region, page, values, start / PAGE)
            } else {
                self.ahead(region, page, region, page + 1)
            };
            let product = Product::<C> {
                weights: &cast(region.head(&self.pages[page], self.head))[part.start % PAGE / LANES * region.width..],
                panel_stride: region.width,
                panels: part.len() / LANES,
                columns: region.width,
                x: &self.queries[rows.start * region.width..],
                x_stride: region.width,
                tokens: rows.len(),
                ahead,
            };
            product.write(s, false, &mut self.scores[part.start..], SPAN);
        }
    }

    fn mix<S: Simd, C: Column>(&mut self, s: S, start: usize, rows: usize, keys: &Range<usize>) {
        let Shape { values: region, keys: next, padded, .. } = self.shape;
        for (page, part) in Self::by_page(start, keys) {
            let product = Product::<C> {
                weights: &cast(region.head(&self.pages[page], self.head))[part.start % PAGE..],
                panel_stride: PAGE,
                panels: padded / LANES,
                columns: part.len(),
                x: &self.scores[part.start..],
                x_stride: SPAN,
                tokens: rows,
                ahead: self.ahead(region, page, if part.end == keys.end { next } else { region }, page + 1),
            };
            product.write(s, part.start > keys.start, self.mixed, *padded);
        }
    }
}
