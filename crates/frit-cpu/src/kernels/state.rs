//! Writing to the cache, and copying out of it.

use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots, total};
use frit_ir::{Tensor, View};
use frit_simd::vectorized;

use super::Call;
use crate::cache::{Cache, PAGE, writable};

pub(super) fn append(call: Call<'_>, state: usize) -> Result<()> {
    let (mut rows, [slots, past, lengths]) = (call.slice::<f32>(0), [1, 2, 3].map(|input| call.slice::<i64>(input)));
    check_slots(slots).and(check_lengths(lengths, call.input(0).shape[0]))?;
    let (region, isa) = (call.cache.region(state), call.isa);
    let row = region.heads * region.width;
    for (segment, total) in call.outputs[0].values_mut::<i64>().iter_mut().enumerate() {
        let len = lengths[segment] as usize;
        let pages = call.cache.extend(state, slots[segment], past[segment], len)?;
        let skipped = past[segment] as usize % PAGE;
        call.pool.chunks(pages, 1, 0, |page, pages, _| {
            let (first, end) = (skipped.max(page * PAGE), (skipped + len).min((page + 1) * PAGE));
            let rows = &rows[(first - skipped) * row..(end - skipped) * row];
            vectorized!(isa, |s| {
                region.write(s, writable(&mut pages[0]), first % PAGE, rows);
                region.storage.check(rows)
            })
        })?;
        (*total, rows) = (past[segment] + lengths[segment], &rows[len * row..]);
    }
    Ok(())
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
