//! What activations go through before a product, in one launch: a formula or an RMS norm, a rotation, and the
//! rounding to int8.

use std::array::from_fn;

use frit_base::Result;
use frit_ir::Op;
use frit_kernel::{
    Dialect, Input, Kernel, Output, Target, Team, Val, barrier, block, input, output, param, repeat_by, shared, thread,
    val, var, when,
};
use frit_quant::{Format, GROUP};

use super::link::Heads;
use super::panel::QUADS;
use super::{Arguments, Call, Setup};
use crate::kernels::general::of_floats;
use crate::math::quotient_bits;
use crate::{KernelRef, Region};

/// The words of a group as int8: its quads of codes, its scale, and the sums of its rounded values over the first 16,
/// the last 16 and all. The sums meet the minimums of the weights.
pub const RECORD: u32 = QUADS + 4;

/// The threads in a block for short rows.
pub const LEAST_THREADS: u32 = 64;

/// What a kernel takes its activations as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Exact,
    /// Floats that have been through int8.
    Rounded,
    /// A [`RECORD`] for each group.
    Int8,
}

impl Form {
    pub fn of(format: &Format, int8: bool) -> Self {
        match (int8, format.is_integer()) {
            (false, _) => Self::Exact,
            (true, false) => Self::Rounded,
            (true, true) => Self::Int8,
        }
    }

    /// The words of one token.
    pub fn words(self, columns: usize) -> usize {
        if self == Self::Int8 { columns.div_ceil(GROUP) * RECORD as usize } else { columns }
    }
}

/// The epsilon of a norm, and the block of a rotation.
#[derive(Clone, Copy, Default)]
pub struct Steps {
    pub norm: Option<f32>,
    pub hadamard: Option<usize>,
}

impl Steps {
    /// How many inputs they take after `x`.
    pub fn inputs(self) -> usize {
        usize::from(self.norm.is_some()) + usize::from(self.hadamard.is_some())
    }
}

/// An elementwise op of operands that are all as large as its result.
#[derive(Clone, Copy)]
pub struct Formula<'a> {
    pub op: &'a Op,
    pub operands: usize,
    pub heads: Option<Heads>,
}

/// Makes one form of a node's first input, or of a formula.
pub struct Prelude {
    pub form: Form,
    steps: Steps,
    threads: u32,
    /// `None` if there is nothing to do.
    kernel: Option<KernelRef>,
}

impl Prelude {
    pub fn new(setup: &mut Setup<'_>, steps: Steps, form: Form) -> Self {
        let threads = threads_for(setup.ty(0));
        let is_needed = !setup.link.takes_int8 && (form != Form::Exact || steps.inputs() > 0);
        let kernel = is_needed.then(|| setup.kernel(kernel(&setup.target, threads, None, steps, form)));
        Self { form, steps, threads, kernel }
    }

    /// Makes the node's result as int8. It is [launched](Self::launch) with the operands, a gain and factors.
    pub fn of_formula(setup: &mut Setup<'_>, formula: Formula<'_>, hadamard: Option<usize>) -> Self {
        let (threads, steps, form) = (threads_for(&setup.node.types[0]), Steps { norm: None, hadamard }, Form::Int8);
        let kernel = Some(setup.kernel(kernel(&setup.target, threads, Some(formula), steps, form)));
        Self { form, steps, threads, kernel }
    }

    /// The words of one token of the input.
    pub fn given_words(&self, columns: usize) -> usize {
        if self.kernel.is_some() { columns } else { self.form.words(columns) }
    }

    /// Uses the scratch buffer that has the form's number.
    pub fn run(&self, call: &mut Call<'_>, x: Region, columns: usize) -> Result<Region> {
        if self.kernel.is_none() || columns == 0 {
            return Ok(x);
        }
        let out = call.scratch(self.form as usize, (x.len as usize / columns * self.form.words(columns)) as u64)?;
        let mut arguments = Arguments::new();
        arguments.regions([out, x]);
        for input in 1..=self.steps.inputs() {
            arguments.regions([call.input(input)?]);
        }
        self.launch(call, &mut arguments, x.len as usize / columns, columns).map(|()| out)
    }

    /// The arguments have the buffers, of which the first is the result.
    pub(super) fn launch(
        &self,
        call: &mut Call<'_>,
        arguments: &mut Arguments,
        tokens: usize,
        columns: usize,
    ) -> Result<()> {
        let blocks = tokens * columns.div_ceil(4 * self.threads as usize);
        arguments.params([columns]).params(self.steps.norm.map(|epsilon| epsilon.to_bits() as usize));
        self.kernel.map_or(Ok(()), |kernel| arguments.launch(call, kernel, blocks))
    }
}

fn threads_for(ty: &frit_ir::Type) -> u32 {
    let columns = ty.shape.last().and_then(|columns| columns.as_size());
    if columns.is_some_and(|columns| columns <= 1024) { LEAST_THREADS } else { 256 }
}

/// Each thread takes a quad. A long row has several blocks, each of which finds the row's norm for itself.
fn kernel(target: &Target, threads: u32, formula: Option<Formula<'_>>, steps: Steps, form: Form) -> Kernel {
    Kernel::build("prelude", threads, || {
        let (out, x, columns) = (output::<f32>(), input::<f32>(), param::<u32>());
        let blocks = columns.div_ceil(4 * threads);
        let (token, quad) = (block() / blocks, block() % blocks * threads + thread());
        let (start, own) = (token * columns, [0, 1, 2, 3].map(|at| quad * 4 + at));
        let within = own.map(|column| column.min(columns - 1));
        let read = |from: Input<f32>| within.map(|column| from.get(start + column));
        let mut values = read(x);
        if let Some(Formula { op, operands, heads }) = formula {
            let mut operands = Vec::from_iter([values].into_iter().chain((1..operands).map(|_| read(input()))));
            if let Some(Heads { operand, width, epsilon, .. }) = heads {
                let (values, gain, team) = (operands[operand], input::<f32>(), Team::new(target, width / 4));
                let squares = values.iter().fold(val(0.0), |sum, &value| value.mul_add(value, sum));
                let root = (team.reduce(squares, |a, b| a + b) / width as f32 + epsilon).sqrt();
                operands[operand] = from_fn(|at| values[at] / root * gain.get(own[at] % width));
            }
            values = from_fn(|at| of_floats(op, operands.iter().map(|quad| quad[at])));
        }
        if steps.norm.is_some() {
            let (gain, epsilon, squares) = (input::<f32>(), param::<f32>(), var(0.0f32));
            repeat_by(thread(), columns, threads, |column| {
                let value = x.get(start + column);
                squares.set(value.mul_add(value, squares.get()));
            });
            let total = Team::new(target, threads).reduce(squares.get(), |a, b| a + b);
            let factor = val(1.0) / (total / columns.to::<f32>() + epsilon).sqrt();
            values = from_fn(|at| values[at] * factor * gain.get(within[at]));
        }
        if let Some(len) = steps.hadamard {
            let factors = input::<f32>();
            values = rotate(target, threads, from_fn(|at| values[at] * factors.get(within[at])), len as u32);
        }
        let values = from_fn(|at| own[at].lt(columns).select(values[at], 0.0));
        let store = |values: [Val<f32>; 4]| {
            (0..4).for_each(|at| when(own[at].lt(columns), || out.set(start + own[at], values[at])));
        };
        match form {
            Form::Exact => store(values),
            Form::Rounded => {
                let (codes, scale) = round(target, Team::new(target, QUADS), values);
                store(codes.map(|code| code * scale));
            }
            Form::Int8 => {
                let groups = columns.div_ceil(GROUP as u32);
                put_group(target, values, out, token * groups + quad / QUADS, (quad / QUADS).lt(groups));
            }
        }
    })
}

/// The codes of a quad, and the scale of the group that its team holds.
fn round(target: &Target, team: Team, values: [Val<f32>; 4]) -> ([Val<f32>; 4], Val<f32>) {
    let peak = values.iter().fold(val(0u32), |peak, value| peak.max(value.abs().reinterpret::<u32>()));
    let (scale, factor) = scale_and_factor(target, team.reduce(peak, Val::max));
    (values.map(|value| (value * factor).round()), scale)
}

/// Neighbouring threads round their quads to the [`RECORD`] of a `group`, if it `exists`. The whole block must come here.
pub fn put_group(target: &Target, values: [Val<f32>; 4], out: Output<f32>, group: Val<u32>, exists: Val<bool>) {
    let team = Team::new(target, QUADS);
    let (codes, scale) = round(target, team, values);
    let word = (0..4).fold(val(0), |word, at| word | (codes[at].to::<i32>().to::<u32>() & 0xff) << (8 * at as u32));
    // The sums of both halves travel in one word.
    let sums = team.reduce(word.dot4(0x0101_0101, 0) << (team.lane() / 4 * 16), |a, b| a + b);
    let (first, last) = (sums << 16 >> 16, (sums + 0x8000) >> 16);
    when(exists, || {
        let record = group * RECORD;
        out.cast::<u32>().set(record + team.lane(), word);
        when(team.lane().eq(0), || {
            out.set(record + QUADS, scale);
            (1..).zip([first, last, first + last]).for_each(|(at, sum)| {
                out.set(record + QUADS + at, sum.to::<f32>() * scale);
            });
        });
    });
}

/// The Hadamard transform of each `len` columns: within a quad, then by shuffles, then through shared memory.
fn rotate(target: &Target, threads: u32, mut values: [Val<f32>; 4], len: u32) -> [Val<f32>; 4] {
    let exchange = (len > 4 * target.subgroup).then(|| shared::<f32>(4 * threads));
    for distance in (0..len.ilog2()).map(|bit| 1 << bit) {
        let others = match exchange {
            _ if distance < 4 => from_fn(|at| values[at ^ distance as usize]),
            Some(exchange) if distance >= 4 * target.subgroup => {
                barrier();
                (0..4).for_each(|at| exchange.set(thread() + at * threads, values[at as usize]));
                barrier();
                [0, 1, 2, 3].map(|at| exchange.get((thread() ^ (distance / 4)) + at * threads))
            }
            _ => values.map(|value| value.shuffle_xor(distance / 4)),
        };
        let is_first = |at: usize| ((thread() * 4 + at as u32) & distance).eq(0);
        values = from_fn(|at| others[at] + is_first(at).select(values[at], -values[at]));
    }
    values.map(|value| value * (1.0 / (len as f32).sqrt()))
}

/// As [`frit_quant::activations::scale_and_factor`], of the bits of the peak. Drivers rearrange arithmetic on floats, so
/// the scale is rounded by its bits.
fn scale_and_factor(target: &Target, peak: Val<u32>) -> (Val<f32>, Val<f32>) {
    let (most, is_finite) = (val(127f32.to_bits()), peak.lt(f32::INFINITY.to_bits()));
    let is_usable = is_finite & peak.gt(1e-30f32.to_bits());
    let usable = is_usable.select(peak, most);
    let exact = quotient(target, usable, most);
    let scale = (exact + 0xfff + (exact >> 13 & 1)) & !0x1fff;
    let factor = is_usable.select(quotient(target, most, usable), 0);
    (is_finite.select(scale, f32::NAN.to_bits()).reinterpret(), factor.reinterpret())
}

/// The bits of the correctly rounded `a / b`. CUDA's own division gives that, and WGSL's may be 2.5 units off.
fn quotient(target: &Target, a: Val<u32>, b: Val<u32>) -> Val<u32> {
    match target.dialect {
        Dialect::Cuda => (a.reinterpret::<f32>() / b.reinterpret::<f32>()).reinterpret(),
        Dialect::Wgsl => quotient_bits(a, b),
    }
}
