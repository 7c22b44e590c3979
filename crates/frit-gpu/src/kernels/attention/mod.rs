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
//! - [`pass`] cuts what is larger than a binding into several launches.

mod halves;
mod pass;
mod plain;
mod tile;

use frit_base::{Result, ensure};
use frit_ir::Attention;
use frit_ir::checks::check_bias;
use frit_ir::step::{check_lengths, check_slots};

use self::pass::{Keys, Pass, Segment, Shard, Work};
use self::tile::Form;
use super::Run;
use super::sequence::{Lists, send};
use crate::Setup;
use crate::cache::{Layout, PAGE};

/// The widest head.
const MAX_WIDTH: u32 = 2048;

pub(super) fn cached(setup: &mut Setup<'_>, options: Attention, states: [usize; 2]) -> Result<Run> {
    let layouts = states.map(|state| Layout::of(&setup.function.states[state]));
    let (widths, groups) = (layouts.map(|layout| layout.width), layouts[0].heads as usize);
    let widest = widths[0].max(widths[1]);
    ensure!(widest <= MAX_WIDTH, Unsupported, "a GPU takes heads of up to {MAX_WIDTH} numbers, not {widest}");
    let form = Form { rows: 0, widths, cache: Some(layouts), has_bias: false };
    let group = setup.ty(0).shape[1].as_size().map_or(1, |heads| (heads / groups).min(plain::MAX_ROWS as usize));
    let (mut decode, mut prompt) = (Pass::new(setup, form, group as u32), Pass::new(setup, form, u32::MAX));
    let (mut lists, mut segments, mut pages, mut banks) = (Lists::new(), Vec::new(), Vec::new(), Vec::new());
    Ok(Box::new(move |call| {
        let [slots, lengths, totals] = lists.read(call, 1)?;
        check_slots(slots).and(check_lengths(lengths, call.shape(0)[0]))?;
        segments.clear();
        pages.clear();
        banks.clear();
        call.with_cache(|cache, _| -> Result<()> {
            let mut first_query = 0;
            for ((&slot, &len), &total) in slots.iter().zip(lengths).zip(totals) {
                let (queries, source) = (len as usize, pages.len());
                pages.extend(cache.pages(states[0], slot, total).and(cache.pages(states[1], slot, total))?);
                segments.push(Segment { first_query, queries, keys: total as usize, source, corner: 0 });
                first_query += queries;
            }
            for ((places, keys), (_, values)) in cache.banks(states[0]).zip(cache.banks(states[1])) {
                if pages.iter().any(|&page: &u32| places.contains(&(page as usize * PAGE))) {
                    banks.push(Shard { places, sources: [keys, values] });
                }
            }
            Ok(())
        })?;
        let keys = Keys::Cached { banks: &banks, pages: send(call, &mut pages)? };
        let work = Work { options, groups, q: call.input(0)?, keys, bias: None, bias_steps: [0; 3] };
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
        let (keys, bias) =
            (Keys::Given([call.input(1)?, call.input(2)?]), has_bias.then(|| call.input(5)).transpose()?);
        let work = Work { options, groups: call.shape(1)[1], q: call.input(0)?, keys, bias, bias_steps };
        pass.launch(call, &work, segments.iter())
    }))
}
