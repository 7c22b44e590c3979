//! Attention in the flash manner: a block takes a *tile* of rows through the keys, with a running softmax.
//!
//! A row is one head of one query. The heads that share a key head are neighbouring rows, and share each read of it.
//!
//! - [`plain`] multiplies in `f32`, over any cache or none. For a decoded token its tile is just the heads of a group.
//! - [`halves`] takes prompts over an `f16` cache through tensor cores.
//! - When tiles are too few to fill the device, the keys are cut into *splits*, each with a block of its own, and
//!   [`tile::merge`] joins the results from left to right. Their number depends on the context only through its next
//!   power of two, so that one decode step's launches equal the last one's. It also depends on the batch, and so do a
//!   result's last bits.

mod halves;
mod plain;
mod tile;

use frit_base::{Result, ensure};
use frit_ir::Attention;
use frit_ir::step::{check_bias, check_lengths, check_slots};
use frit_kernel::{Dialect, Target};

use self::tile::{Form, TILE_WORDS};
use super::Run;
use super::sequence::{Lists, send};
use crate::cache::Layout;
use crate::{Call, KernelRef, Region, Setup};

/// The widest head.
const MAX_WIDTH: u32 = 2048;
const MAX_SPLITS: usize = 64;
/// A split of the longest context has at least half as many keys.
const SPLIT_KEYS: usize = 128;
/// The most keys of a split under wgpu, where software Vulkan ends a thread's loops after 65,535 trips in all.
const WGSL_KEYS: usize = 16 << 10;
/// A distance that no window needs to exceed, and that positions can be added to.
const FAR: usize = 1 << 30;

/// One segment of a run.
#[derive(Clone, Copy)]
struct Segment {
    first_query: usize,
    queries: usize,
    keys: usize,
    /// Its first key, or where its pages start in their table.
    source: usize,
    /// Where its bias starts.
    corner: usize,
}

/// What all launches of a run have in common.
#[derive(Clone, Copy)]
struct Work {
    options: Attention,
    groups: usize,
    /// The queries, the keys, the values, and the pages or the bias if there are any.
    inputs: [Region; 4],
    /// From one head, query and key to the next in the bias.
    bias_steps: [usize; 3],
}

/// A kernel, and the one that joins its splits.
struct Pass {
    form: Form,
    attend: KernelRef,
    merge: KernelRef,
    tiles: Vec<u32>,
}

impl Pass {
    /// For tiles that need no more than so many rows.
    fn new(setup: &mut Setup<'_>, form: Form, most_rows: u32) -> Self {
        let target = setup.target;
        let tiled = Form { rows: halves::ROWS, ..form };
        let kernel = (most_rows >= tiled.rows).then(|| halves::kernel(&target, tiled)).flatten();
        let form = if kernel.is_some() { tiled } else { Form { rows: plain::rows(&target, form, most_rows), ..form } };
        let kernel = kernel.unwrap_or_else(|| plain::kernel(&target, form));
        Self { form, attend: setup.kernel(kernel), merge: setup.kernel(tile::merge()), tiles: Vec::new() }
    }

    fn launch<'a>(
        &mut self,
        call: &mut Call<'_>,
        work: &Work,
        segments: impl Iterator<Item = &'a Segment>,
    ) -> Result<()> {
        let (Work { options, groups, inputs: [q, k, v, extra], bias_steps }, heads) = (*work, call.shape(0)[1]);
        let (rows, width) = (self.form.rows as usize, self.form.widths[1] as usize);
        let (reach, mut longest) = (options.window.map_or(FAR, |window| window.min(FAR)), 0);
        self.tiles.clear();
        for &Segment { first_query, queries, keys, source, corner } in segments {
            // The last rows see the most keys, so they start first.
            for first_row in (0..queries * (heads / groups)).step_by(rows).rev() {
                self.tiles.extend([first_query, queries, keys, first_row, source, corner].map(|word| word as u32));
            }
            longest = keys.min(reach).max(longest);
        }
        let tasks = self.tiles.len() / TILE_WORDS as usize * groups;
        if tasks == 0 {
            return Ok(());
        }
        let (splits, ahead) = (splits(call.target(), tasks, longest), if options.causal { 1 } else { reach });
        let (tiles, result) = (send(call, &mut self.tiles)?, call.result(0));
        let parts = if splits > 1 { call.scratch(0, (tasks * splits * rows * (width + 2)) as u64)? } else { result };
        let (scale, [by_head, by_query, by_key]) = (options.scale.to_bits() as usize, bias_steps);
        let params = [splits, heads, groups, ahead, reach, splits, scale, by_head, by_query, by_key];
        call.launch(self.attend, tasks * splits, &[tiles, q, k, v, extra, parts], &params.map(|word| word as u32))?;
        if splits == 1 {
            return Ok(());
        }
        let params = [rows, heads, groups, ahead, reach, splits, rows, width];
        call.launch(self.merge, tasks * rows, &[tiles, parts, result], &params.map(|word| word as u32))
    }
}

/// Enough to give each multiprocessor a few blocks, whose reads hide each other's waits.
fn splits(target: &Target, tasks: usize, longest: usize) -> usize {
    let (wanted, keys) = (4 * target.multiprocessors as usize / tasks, longest.next_power_of_two());
    let fewest = if target.dialect == Dialect::Wgsl { keys / WGSL_KEYS } else { 1 };
    wanted.min(keys / SPLIT_KEYS).clamp(1, MAX_SPLITS).max(fewest)
}

pub(super) fn cached(setup: &mut Setup<'_>, options: Attention, states: [usize; 2]) -> Result<Run> {
    let layouts = states.map(|state| Layout::of(&setup.function.states[state]));
    let (widths, groups) = (layouts.map(|layout| layout.width), layouts[0].heads as usize);
    let widest = widths[0].max(widths[1]);
    ensure!(widest <= MAX_WIDTH, Unsupported, "a GPU takes heads of up to {MAX_WIDTH} numbers, not {widest}");
    let form = Form { rows: 0, widths, cache: Some(layouts), has_bias: false };
    let group = setup.ty(0).shape[1].as_size().map_or(1, |heads| (heads / groups).min(plain::MAX_ROWS as usize));
    let (mut decode, mut prompt) = (Pass::new(setup, form, group as u32), Pass::new(setup, form, u32::MAX));
    let (mut lists, mut segments, mut pages) = (Lists::new(), Vec::new(), Vec::new());
    Ok(Box::new(move |call| {
        let [slots, lengths, totals] = lists.read(call, 1)?;
        check_slots(slots).and(check_lengths(lengths, call.shape(0)[0]))?;
        segments.clear();
        pages.clear();
        let (keys, values) = call.with_cache(|cache, call| -> Result<_> {
            let mut first_query = 0;
            for ((&slot, &len), &total) in slots.iter().zip(lengths).zip(totals) {
                let (queries, source) = (len as usize, pages.len());
                pages.extend(cache.pages(states[0], slot, total).and(cache.pages(states[1], slot, total))?);
                segments.push(Segment { first_query, queries, keys: total as usize, source, corner: 0 });
                first_query += queries;
            }
            Ok((cache.pool(call, states[0])?, cache.pool(call, states[1])?))
        })?;
        let inputs = [call.input(0)?, keys, values, send(call, &mut pages)?];
        let work = Work { options, groups, inputs, bias_steps: [0; 3] };
        decode.launch(call, &work, segments.iter().filter(|segment| segment.queries == 1))?;
        prompt.launch(call, &work, segments.iter().filter(|segment| segment.queries > 1))
    }))
}

pub(super) fn given(setup: &mut Setup<'_>, options: Attention) -> Option<Run> {
    let width =
        |input: usize| setup.ty(input).shape[2].as_size().filter(|width| (1..=MAX_WIDTH as usize).contains(width));
    let (widths, has_bias) = ([width(1)? as u32, width(2)? as u32], setup.node.inputs.len() > 5);
    let mut pass = Pass::new(setup, Form { rows: 0, widths, cache: None, has_bias }, u32::MAX);
    let (mut lists, mut segments) = (Lists::new(), Vec::new());
    Some(Box::new(move |call| {
        let [query_lengths, key_lengths] = lists.read(call, 3)?;
        check_lengths(query_lengths, call.shape(0)[0]).and(check_lengths(key_lengths, call.shape(1)[0]))?;
        let (mut steps, mut is_by_segment) = ([0; 4], false);
        if has_bias {
            let (shape, mut stride) = (call.shape(5), 1);
            check_bias(&shape, query_lengths, key_lengths)?;
            for (step, &size) in steps.iter_mut().rev().zip(shape.iter().rev()) {
                (*step, stride) = (if size == 1 { 0 } else { stride }, stride * size);
            }
            is_by_segment = shape.len() == 4;
        }
        let ([segment_step, bias_steps @ ..], mut first_query, mut source) = (steps, 0, 0);
        segments.clear();
        for (index, (&queries, &keys)) in query_lengths.iter().zip(key_lengths).enumerate() {
            let (queries, keys) = (queries as usize, keys as usize);
            let corner = if is_by_segment { index * segment_step } else { first_query * steps[2] + source * steps[3] };
            segments.push(Segment { first_query, queries, keys, source, corner });
            (first_query, source) = (first_query + queries, source + keys);
        }
        let inputs = [call.input(0)?, call.input(1)?, call.input(2)?, call.input(if has_bias { 5 } else { 0 })?];
        let work = Work { options, groups: call.shape(1)[1], inputs, bias_steps };
        pass.launch(call, &work, segments.iter())
    }))
}
