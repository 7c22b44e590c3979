//! What becomes of a finished sum.

use frit_base::Result;
use frit_ir::Member;
use frit_kernel::{Input, Kernel, Output, Val, global_id, input, output, param, repeat, var, when};

use super::{Arguments, Call};
use crate::Region;
use crate::math::activate;

/// The threads in a block of [`reduction`].
pub const THREADS: usize = 256;

/// A member's bias, activations and residual, inside a kernel.
#[derive(Clone, Copy)]
pub struct Epilogue {
    member: Member,
    bias: Option<Input<f32>>,
    residual: Option<Input<f32>>,
}

impl Epilogue {
    pub fn declare(member: Member) -> Self {
        Self { member, bias: member.bias.then(input), residual: member.residual.then(input) }
    }

    /// Finishes a sum of the weight's `row`, which goes to the result's word `at`.
    pub fn apply(self, sum: Val<f32>, row: Val<u32>, at: Val<u32>) -> Val<f32> {
        let biased = self.bias.map_or(sum, |bias| sum + bias.get(row));
        let active = self.member.activation.map_or(biased, |kind| activate(kind, biased));
        let joined = self.residual.map_or(active, |residual| active + residual.get(at));
        self.member.last.map_or(joined, |kind| activate(kind, joined))
    }
}

/// What a kernel does with its sums.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Ending {
    pub member: Member,
    /// Whether the result already holds the other side of a gate, and is multiplied.
    pub is_gate: bool,
}

/// Where the finished sums go, inside a kernel.
#[derive(Clone, Copy)]
pub struct Sink {
    pub epilogue: Epilogue,
    is_gate: bool,
    pub out: Output<f32>,
    /// The words from one token to the next.
    pub stride: Val<u32>,
}

impl Sink {
    pub fn declare(Ending { member, is_gate }: Ending) -> Self {
        Self { epilogue: Epilogue::declare(member), is_gate, out: output(), stride: param() }
    }

    pub fn put(self, token: Val<u32>, row: Val<u32>, sum: Val<f32>) {
        self.put_times(token, row, sum, None);
    }

    /// The finished sum is multiplied by the `factor`.
    pub fn put_times(self, token: Val<u32>, row: Val<u32>, sum: Val<f32>, factor: Option<Val<f32>>) {
        let at = token * self.stride + row;
        let factors = [factor, self.is_gate.then(|| self.out.get(at))].into_iter().flatten();
        self.out.set(at, factors.fold(self.epilogue.apply(sum, row, at), |a, b| a * b));
    }
}

/// The buffers of a [`Sink`].
#[derive(Clone, Copy)]
pub struct Destination {
    pub bias: Option<Region>,
    pub residual: Option<Region>,
    pub out: Region,
    pub stride: usize,
}

impl Destination {
    pub fn bare(out: Region, stride: usize) -> Self {
        Self { bias: None, residual: None, out, stride }
    }

    /// That of the member whose weight is the input `weight`.
    pub fn of(call: &mut Call<'_>, member: Member, weight: usize, result: usize) -> Result<Self> {
        let bias = member.bias.then(|| call.input(weight + 1)).transpose()?;
        let residual = member.residual.then(|| call.input(weight + 1 + usize::from(member.bias))).transpose()?;
        let stride = call.result_shape(result).last().copied().unwrap_or(1);
        Ok(Self { bias, residual, out: call.result(result), stride })
    }

    pub fn tokens(self, tokens: &std::ops::Range<usize>) -> Self {
        let cut = |region| super::rows_of(region, tokens, self.stride);
        Self { residual: self.residual.map(cut), out: cut(self.out), ..self }
    }

    /// Without the sums of the weight's first `rows`.
    pub fn skip(self, rows: usize) -> Self {
        let cut = |region: Region| region.skip(rows as u64);
        Self { bias: self.bias.map(cut), residual: self.residual.map(cut), out: cut(self.out), ..self }
    }
}

impl Arguments {
    /// For [`Epilogue::declare`].
    pub(super) fn epilogue(&mut self, to: Destination) -> &mut Self {
        self.regions(to.bias).regions(to.residual)
    }

    /// For [`Sink::declare`].
    pub(super) fn sink(&mut self, to: Destination) -> &mut Self {
        self.epilogue(to).regions([to.out]).params([to.stride])
    }
}

/// Adds up `parts[splits, tokens, rows]` in order, and finishes the sums.
pub fn reduction(ending: Ending) -> Kernel {
    Kernel::build("add_splits", THREADS as u32, || {
        let (parts, splits, tokens, rows) = (input::<f32>(), param::<u32>(), param::<u32>(), param::<u32>());
        let (sink, at, sum) = (Sink::declare(ending), global_id(), var(0.0f32));
        when(at.lt(tokens * rows), || {
            repeat(splits, |split| sum.increase(parts.get(split * tokens * rows + at)));
            sink.put(at / rows, at % rows, sum.get());
        });
    })
}
