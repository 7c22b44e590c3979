//! Writing to the cache, and copying out of it.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots, total};
use frit_ir::{Tensor, View};
use frit_simd::vectorized;

use super::Call;
use crate::cache::{Cache, PAGE, writable};

/// Some tokens of a step, and the page that they go to.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Write {
    page: usize,
    page_size: usize,
    first_in_page: usize,
    first_in_step: usize,
    tokens: usize,
}

pub(super) fn append(call: Call<'_>, state: usize) -> Result<()> {
    let (rows, [slots, past, lengths]) = (call.slice::<f32>(0), [1, 2, 3].map(|input| call.slice::<i64>(input)));
    let (tokens, region, isa) = (call.input(0).shape[0], call.cache.region(state), call.isa);
    check_slots(slots).and(check_lengths(lengths, tokens))?;
    let (writes, mut count, mut done) = (call.workspace.lists[0].hold::<Write>(tokens / PAGE + 2 * slots.len())?, 0, 0);
    for (segment, total) in call.outputs[0].values_mut::<i64>().iter_mut().enumerate() {
        let (len, skipped) = (lengths[segment] as usize, past[segment] as usize % PAGE);
        for (index, page) in call.cache.extend(state, slots[segment], past[segment], len)?.iter_mut().enumerate() {
            let (first, page) = (skipped.max(index * PAGE), writable(page));
            let (tokens, page_size) = ((skipped + len).min((index + 1) * PAGE) - first, page.len());
            let page = page.as_mut_ptr().expose_provenance();
            writes[count] = Write { page, page_size, first_in_page: first % PAGE, first_in_step: done, tokens };
            (count, done) = (count + 1, done + tokens);
        }
        *total = past[segment] + lengths[segment];
    }
    // Each write misses the cache, so the sequences of a batch are worth sharing out.
    let (writes, row) = (&writes[..count], region.heads * region.width);
    call.pool.run(count, 0, |task, _| {
        let Write { page, page_size, first_in_page, first_in_step, tokens } = writes[task];
        // SAFETY: the slots differ and each owns its pages, which the cache keeps in place while this call borrows it.
        let page = unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(page), page_size) };
        let rows = &rows[first_in_step * row..][..tokens * row];
        vectorized!(isa, |s| {
            region.write(s, page, first_in_page, rows);
            region.storage.check(rows)
        })
    })
}

pub(super) fn read(inputs: &[View<'_>], cache: &Cache, state: usize) -> Result<Tensor> {
    let (slots, totals, region) = (inputs[0].values::<i64>()?, inputs[1].values::<i64>()?, cache.region(state));
    check_slots(slots)?;
    let (row, mut values) = (region.heads * region.width, Vec::new());
    for (&slot, &total) in slots.iter().zip(totals) {
        let (pages, start) = (cache.pages(state, slot, total)?, values.len());
        values.resize(start + total as usize * row, 0.0);
        for (token, out) in values[start..].chunks_mut(row).enumerate() {
            region.read(&pages[token / PAGE], token % PAGE, out);
        }
    }
    Tensor::new(&[values.len() / row, region.heads, region.width], values)
}

pub(super) fn load(call: Call<'_>, state: usize) -> Result<()> {
    let ([slots, past], size) = ([0, 1].map(|input| call.slice::<i64>(input)), call.shape[1..].iter().product());
    check_slots(slots)?;
    let mut segments = call.outputs[0].values_mut::<f32>().chunks_mut(size).zip(slots.iter().zip(past));
    segments.try_for_each(|(out, (&slot, &past))| call.cache.load(state, slot, past, out))
}

pub(super) fn store(call: Call<'_>, state: usize) -> Result<()> {
    let (values, [slots, past, lengths]) = (call.slice::<f32>(0), [1, 2, 3].map(|input| call.slice::<i64>(input)));
    check_slots(slots)?;
    for (segment, value) in values.chunks(call.input(0).shape[1..].iter().product()).enumerate() {
        call.cache.advance(state, slots[segment], 0, total(past[segment], lengths[segment])?)?.copy_from_slice(value);
    }
    Ok(())
}
