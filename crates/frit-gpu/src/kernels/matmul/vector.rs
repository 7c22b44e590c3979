//! The product of a weight and a few tokens, whose time goes into reading the weight.
//!
//! A block takes one panel. Four threads cover its rows with one read of 16 bytes each, and make up a *slice*. The
//! slices take the columns in turn, so a block reads one stretch of memory, and each activation serves four rows.
//! A gate that rounds its product to int8 takes two panels, which make a whole group.

use std::array::from_fn;

use frit_kernel::{
    Input, Kernel, Shared, Target, Val, Var, barrier, block, input, param, quit, repeat, repeat_by, shared, thread,
    val, var, when,
};
use frit_quant::{Format, GROUP};

use super::epilogue::{Ending, Epilogue, Sink};
use super::gather::checked_index;
use super::panel::{LANES, Panels, QUADS, parts};
use super::prelude::{Form, RECORD, put_group};
use crate::Matrix;

/// The tokens that a block takes, unless there is only one.
pub const FEW: usize = 4;

/// Which kernel.
#[derive(Clone, Copy, PartialEq)]
pub struct Vector {
    pub tokens: u32,
    pub form: Form,
    pub format: Format,
    pub ending: Ending,
    /// The other side of a gate.
    pub partner: Option<(Format, frit_ir::Member)>,
    /// Whether each token is a choice of an expert.
    pub is_routed: bool,
    /// A block's rows. If they are a group, it rounds them.
    rows: u32,
    slices: u32,
    is_ragged: bool,
}

impl Vector {
    pub fn new(target: &Target, matrix: &Matrix, form: Form, ending: Ending) -> Self {
        // A weight with few panels needs more reads in flight from each.
        let is_short = matrix.rows < 4 * LANES as usize * target.multiprocessors as usize;
        let slices = match matrix.columns / GROUP {
            64.. if is_short => 64,
            32.. => 32,
            _ => 16,
        };
        let is_ragged = form != Form::Int8 && !matrix.columns.is_multiple_of(4);
        Self {
            tokens: 1,
            form,
            format: matrix.format,
            ending,
            partner: None,
            is_routed: false,
            rows: LANES,
            slices,
            is_ragged,
        }
    }

    /// Makes a gate give int8.
    pub fn rounding(self, target: &Target) -> Self {
        // Without wide shuffles, each slice needs shared memory of its own.
        Self { rows: GROUP as u32, slices: self.slices.min(if target.subgroup >= 16 { 32 } else { 16 }), ..self }
    }

    /// The threads in a slice.
    fn across(self) -> u32 {
        self.rows / 4
    }

    /// It has a block for each panel or group, and each `self.tokens` tokens.
    pub fn kernel(self, target: &Target) -> Kernel {
        let threads = self.across() * self.slices;
        Kernel::build(format!("vector_{}_by_{}", self.format, self.tokens), threads, || {
            let (x, tokens, rows) = (input::<u32>(), param::<u32>(), param::<u32>());
            let (panels, sink) = (Panels::declare(self.format, threads), Sink::declare(self.ending));
            let partner =
                self.partner.map(|(format, member)| (Panels::declare(format, threads), Epilogue::declare(member)));
            let runs = tokens.div_ceil(self.tokens);
            let (first_token, first_row) = (block() % runs * self.tokens, block() / runs * self.rows);
            let mut sources: Vec<_> = (0..self.tokens).map(|token| (first_token + token).min(tokens - 1)).collect();
            let mut top = first_row;
            if self.is_routed {
                let (chosen, [experts, first, count, choices_a_token]) = (input(), [(); 4].map(|()| param::<u32>()));
                let expert = checked_index(chosen, 2, first_token, experts) - first;
                when(expert.ge(count), quit);
                (top, sources[0]) = (top + expert * rows.div_ceil(LANES) * LANES, first_token / choices_a_token);
            }
            let exchange = shared::<f32>(self.tokens * self.rows * threads / target.subgroup.clamp(self.across(), 32));
            let total = |panels: Panels| {
                let sums = self.sums(panels, top + thread() % self.across() * 4, x, &sources);
                self.add_slices(target, exchange, &sums)
            };
            let (sum, other) = (total(panels), partner.map(|(panels, epilogue)| (total(panels), epilogue)));
            let (token, row) = (first_token + thread() / self.rows, first_row + thread() % self.rows);
            let totals = self.tokens * self.rows;
            let factor = || other.map(|(sum, epilogue)| epilogue.apply(sum, row, token * sink.stride + row));
            if self.rows == LANES {
                let exists = thread().lt(totals) & token.lt(tokens) & row.lt(rows);
                return when(exists, || sink.put_times(token, row, sum, factor()));
            }
            let product = factor().into_iter().fold(sink.epilogue.apply(sum, row, val(0)), |a, b| a * b);
            barrier();
            when(thread().lt(totals), || exchange.set(thread(), product));
            barrier();
            let (quad, token) =
                (from_fn(|at| exchange.get(thread() * 4 % totals + at as u32)), first_token + thread() / QUADS);
            let exists = thread().lt(totals / 4) & token.lt(tokens);
            put_group(target, quad, sink.out, token * (rows / self.rows) + first_row / self.rows, exists);
        })
    }

    /// The slice's share of each token's products with four rows.
    fn sums(self, panels: Panels, row: Val<u32>, x: Input<u32>, tokens: &[Val<u32>]) -> Vec<[Var<f32>; 4]> {
        let sums: Vec<[Var<f32>; 4]> = tokens.iter().map(|_| from_fn(|_| var(0.0))).collect();
        let (slice, columns) = (thread() / self.across(), panels.columns);
        if self.form == Form::Int8 {
            let groups = columns.div_ceil(GROUP as u32);
            repeat_by(slice, groups, self.slices, |group| {
                let records: Vec<_> = tokens.iter().map(|&token| (token * groups + group) * RECORD).collect();
                add_group(panels, row, group, x, &records, &sums);
            });
            return sums;
        }
        repeat_by(slice, columns.div_ceil(4), self.slices, |quad| {
            let weights = panels.weights::<4>(row, quad, self.is_ragged);
            for (&token, sums) in tokens.iter().zip(&sums) {
                let read = |column: Val<u32>| x.cast::<f32>().get(token * columns + column);
                let values = [0, 1, 2, 3].map(|at| quad * 4 + at).map(|column| {
                    if self.is_ragged {
                        column.lt(columns).select(read(column.min(columns - 1)), 0.0)
                    } else {
                        read(column)
                    }
                });
                for (sum, weights) in sums.iter().zip(weights) {
                    sum.set((0..4).fold(sum.get(), |sum, at| weights[at].mul_add(values[at], sum)));
                }
            }
        });
        sums
    }

    /// Gives the first threads one total each, with rows counted fastest.
    fn add_slices(self, target: &Target, exchange: Shared<f32>, sums: &[[Var<f32>; 4]]) -> Val<f32> {
        let across = self.across();
        let (reach, totals) = (target.subgroup.clamp(across, 32), self.tokens * self.rows);
        let shuffled = |sum: &Var<f32>| {
            (across.ilog2()..reach.ilog2()).fold(sum.get(), |sum, bit| sum + sum.shuffle_xor(1 << bit))
        };
        let sums: Vec<_> = sums.iter().flatten().map(shuffled).collect();
        barrier();
        when((thread() % reach).lt(across), || {
            let first = thread() / reach * totals + thread() % across * 4;
            (0..).zip(sums).for_each(|(index, sum)| exchange.set(first + (index / 4 * self.rows + index % 4), sum));
        });
        barrier();
        let total = var(0.0f32);
        when(thread().lt(totals), || {
            repeat(across * self.slices / reach, |part| total.increase(exchange.get(part * totals + thread())));
        });
        total.get()
    }
}

/// Adds the products of one group of four rows with each token's record of it.
fn add_group(
    panels: Panels,
    row: Val<u32>,
    group: Val<u32>,
    x: Input<u32>,
    records: &[Val<u32>],
    sums: &[[Var<f32>; 4]],
) {
    let (group, parts) = (panels.group::<4>(row, group), parts(&panels.format));
    let scalings: Vec<_> =
        (0..parts).map(|part| group.scalings(val(part)).map(|own| (own.scale, own.base()))).collect();
    let (quads, len) = (group.quads(), (QUADS / parts) as usize);
    for (&record, sums) in records.iter().zip(sums) {
        let codes = [x.get_four(record), x.get_four(record + 4)].concat();
        let [step, totals @ ..] = x.cast::<f32>().get_four(record + QUADS);
        for (part, scalings) in scalings.iter().enumerate() {
            let total = totals[if parts == 2 { part } else { 2 }];
            for (row, (sum, &(scale, base))) in sums.iter().zip(scalings).enumerate() {
                let dot =
                    (part * len..(part + 1) * len).fold(val(0), |dot, quad| quads[quad][row].dot4(codes[quad], dot));
                let scaled = (scale * step).mul_add(dot.to::<f32>(), sum.get());
                sum.set(base.map_or(scaled, |base| base.mul_add(total, scaled)));
            }
        }
    }
}
