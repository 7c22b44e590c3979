//! Writing to the cache, and copying out of it.

use std::ops::Range;

use frit_base::Result;
use frit_ir::step::{check_lengths, check_slots, total};
use frit_ir::{Name, Storage};
use frit_kernel::{Kernel, Target, Team, Val, fail, global_id, input, output, param, quit, repeat_by, var, when};

use super::sequence::{Lists, send};
use super::{NOT_FINITE_IN_CACHE, Run, rows_of};
use crate::cache::{Layout, PAGE};
use crate::math::{quotient_bits, to_half_bits};
use crate::{Call, Region, Setup};

const THREADS: u32 = 128;
/// The threads that store one row.
const LANES: u32 = 32;

/// The [place](Layout::row) of each of some tokens of a sequence.
fn places(pages: &[u32], tokens: Range<usize>) -> impl Iterator<Item = u32> {
    tokens.map(|token| pages[token / PAGE] * PAGE as u32 + (token % PAGE) as u32)
}

/// The place of a token that another bank has.
const ELSEWHERE: u32 = u32::MAX;

/// The places of a run's tokens in one state.
struct Places {
    state: usize,
    layout: Layout,
    all: Vec<u32>,
    table: Vec<u32>,
}

impl Places {
    fn new(state: usize, layout: Layout) -> Self {
        Self { state, layout, all: Vec::new(), table: Vec::new() }
    }

    /// Gives `launch` each part of `value` that fits a binding with each bank that has some of its tokens: the number
    /// of rows, and then the part, their places and the bank.
    fn each_launch(
        &mut self,
        call: &mut Call<'_>,
        value: Region,
        launch: impl Fn(&mut Call<'_>, usize, [Region; 3]) -> Result<()>,
    ) -> Result<()> {
        let (heads, words) = (self.layout.heads as usize, (self.layout.heads * self.layout.width) as usize);
        call.with_cache(|cache, call| {
            for tokens in call.by_rows(self.all.len(), words) {
                for (held, bank) in cache.banks(self.state) {
                    let within = |&place: &u32| held.contains(&(place as usize)).then(|| place - held.start as u32);
                    let places = self.all[tokens.clone()].iter().map(within);
                    if places.clone().any(|place| place.is_some()) {
                        self.table.extend(places.map(|place| place.unwrap_or(ELSEWHERE)));
                        let regions = [rows_of(value, &tokens, words), send(call, &mut self.table)?, bank];
                        launch(call, tokens.len() * heads, regions)?;
                    }
                }
            }
            Ok(())
        })
    }
}

pub(super) fn append(setup: &mut Setup<'_>, state: usize) -> Run {
    let layout = Layout::of(&setup.function.states[state]);
    let kernel = setup.kernel(append_kernel(&setup.target, layout));
    let (mut lists, mut written, mut totals) = (Lists::new(), Places::new(state, layout), Vec::new());
    Box::new(move |call| {
        let ([slots, past, lengths], tokens) = (lists.read(call, 1)?, call.shape(0)[0]);
        check_slots(slots).and(check_lengths(lengths, tokens))?;
        written.all.clear();
        totals.clear();
        call.with_cache(|cache, call| -> Result<()> {
            cache.prepare(call, [slots, past, lengths])?;
            for ((&slot, &past), &len) in slots.iter().zip(past).zip(lengths) {
                let pages = cache.extend(call, state, slot, past, len as usize)?;
                written.all.extend(places(pages, past as usize..(past + len) as usize));
                totals.push(past + len);
            }
            Ok(())
        })?;
        call.give(0, &totals);
        let x = call.input(0)?;
        written.each_launch(call, x, |call, rows, regions| {
            call.launch(kernel, rows.div_ceil((THREADS / LANES) as usize), &regions, &[rows as u32, layout.heads])
        })
    })
}

fn append_kernel(target: &Target, layout: Layout) -> Kernel {
    let Layout { storage, width, .. } = layout;
    Kernel::build(format!("append_{}_{width}", storage.name()), THREADS, || {
        let (x, places, pool) = (input::<f32>(), input::<u32>(), output::<u32>());
        let (rows, heads) = (param::<u32>(), param::<u32>());
        let (own, lane) = (global_id() / LANES, global_id() % LANES);
        let index = own.min(rows - 1);
        let number = |at: Val<u32>| at.lt(width).select(x.get(index * width + at.min(width - 1)), 0.0);
        let magnitude = |number: Val<f32>| number.abs().reinterpret::<u32>();

        let peak = var(0);
        repeat_by(lane, width, LANES, |at| peak.set(peak.get().max(magnitude(number(at)))));
        let rounding = (storage == Storage::Q8).then(|| {
            peak.set(Team::new(target, LANES).reduce(peak.get(), |a, b| a.max(b)));
            scale_and_factor(peak.get())
        });
        let place = places.get(index / heads);
        when(own.ge(rows) | place.eq(ELSEWHERE), quit);
        let limit: f32 = if storage == Storage::F16 { 65520.0 } else { 1e36 };
        when(peak.get().ge(limit.to_bits()), || fail(NOT_FINITE_IN_CACHE, peak.get()));

        let (row, bits) = (layout.row(place, index % heads, heads), 8 * storage.size() as u32);
        let code = |number: Val<f32>| match rounding {
            Some((_, factor)) => (number * factor).round().max(-127.0).min(127.0).to::<i32>().to::<u32>() & 0xff,
            None if storage == Storage::F16 => to_half_bits(number),
            None => number.reinterpret(),
        };
        repeat_by(lane, layout.packed_words(), LANES, |word| {
            let part = |at: u32| code(number(word * (32 / bits) + at)) << (at * bits);
            pool.set(row + word, (1..32 / bits).fold(part(0), |word, at| word | part(at)));
        });
        if let Some((scale, _)) = rounding {
            when(lane.eq(0), || pool.set(row + layout.packed_words(), scale));
        }
    })
}

/// `frit_quant::activations::scale_and_factor`, from the bits of the peak and with the scale as bits. It is done in
/// integers, since drivers divide inexactly and simplify sums.
fn scale_and_factor(peak: Val<u32>) -> (Val<u32>, Val<f32>) {
    let (most, counts) = (Val::from(127f32.to_bits()), peak.gt(1e-30f32.to_bits()));
    let exact = quotient_bits(peak, most);
    let scale = (exact + 0xfff + (exact >> 13 & 1)) & !0x1fff;
    (counts.select(scale, 0), counts.select(quotient_bits(most, peak), 0).reinterpret())
}

pub(super) fn read(setup: &mut Setup<'_>, state: usize, size: Name) -> Run {
    let layout = Layout::of(&setup.function.states[state]);
    let (Layout { storage, width, .. }, pairs) = (layout, layout.width.div_ceil(2));
    let kernel = setup.kernel(Kernel::build(format!("read_{}_{width}", storage.name()), THREADS, || {
        let (pool, places, out) = (input::<u32>(), input::<u32>(), output::<f32>());
        let (rows, heads, index, pair) = (param::<u32>(), param::<u32>(), global_id() / pairs, global_id() % pairs);
        when(index.ge(rows), quit);
        let place = places.get(index / heads);
        when(place.eq(ELSEWHERE), quit);
        let row = layout.row(place, index % heads, heads);
        for (at, number) in (0..).zip(layout.pair(pool, row, pair)) {
            let column = pair * 2 + at;
            when(column.lt(width), || out.set(index * width + column, number));
        }
    }));
    let (mut lists, mut read) = (Lists::new(), Places::new(state, layout));
    Box::new(move |call| {
        let [slots, totals] = lists.read(call, 0)?;
        check_slots(slots)?;
        read.all.clear();
        for (&slot, &total) in slots.iter().zip(totals) {
            call.with_cache(|cache, _| {
                cache.pages(state, slot, total).map(|pages| read.all.extend(places(pages, 0..total as usize)))
            })?;
        }
        call.measure(&size, read.all.len())?;
        read.each_launch(call, call.result(0), |call, rows, [out, places, bank]| {
            let blocks = (rows * pairs as usize).div_ceil(THREADS as usize);
            call.launch(kernel, blocks, &[bank, places, out], &[rows as u32, layout.heads])
        })
    })
}

pub(super) fn load(state: usize) -> Run {
    let (mut lists, mut zeros) = (Lists::new(), Vec::new());
    Box::new(move |call| {
        let ([slots, past], size) = (lists.read(call, 0)?, call.result_shape(0)[1..].iter().product::<usize>());
        check_slots(slots)?;
        for (segment, (&slot, &past)) in slots.iter().zip(past).enumerate() {
            let out = call.result(0).part((segment * size) as u64, size as u64);
            if let Some(entry) = call.with_cache(|cache, _| cache.recurrent(state, slot, past))? {
                call.copy(entry, out)?;
            } else {
                zeros.resize(4 * size, 0);
                call.write(out, &zeros)?;
            }
        }
        Ok(())
    })
}

pub(super) fn store(state: usize) -> Run {
    let mut lists = Lists::new();
    Box::new(move |call| {
        let ([slots, past, lengths], values) = (lists.read(call, 1)?, call.input(0)?);
        check_slots(slots)?;
        call.with_cache(|cache, call| cache.prepare_recurrent(call, slots))?;
        for (segment, &slot) in slots.iter().enumerate() {
            let tokens = total(past[segment], lengths[segment])?;
            let entry = call.with_cache(|cache, call| cache.replace(call, state, slot, tokens))?;
            call.copy(values.part(segment as u64 * entry.len, entry.len), entry)?;
        }
        Ok(())
    })
}
