//! The composites over rows of `f32`.

use frit_base::{Result, ensure};
use frit_ir::Op;
use frit_kernel::{Team, Val, barrier, input, output, param, repeat_by, shared, thread, var, when};

use super::walk::{Grid, THREADS, Walk};
use super::{MAX_TRIPS, around, as_rows};
use crate::kernels::{Call, Run, Setup};
use crate::math;

/// Within a kernel: the row that a team shares.
#[derive(Clone, Copy)]
struct Row {
    team: Team,
    threads: u32,
    len: Val<u32>,
    exists: Val<bool>,
}

impl Row {
    /// A kernel with a team for each row, which is a whole block unless the rows are short.
    fn walk<const N: usize>(setup: &mut Setup<'_>, body: impl FnOnce(Self, [Val<u32>; N])) -> Walk {
        let is_short = setup.ty(0).shape.last().and_then(|dim| dim.as_size()).is_some_and(|len| len <= 512);
        let grid = Grid { rank: 1, team: if is_short { 32 } else { THREADS } };
        let kernel = grid.team_kernel(&setup.target, setup.node.op.name(), |team, exists, places| {
            body(Self { team, threads: grid.team, len: param(), exists }, places);
        });
        grid.walk(setup.kernel(kernel))
    }

    /// Starts a launch whose first operands are the input and the result, and gives the length of a row.
    fn start(walk: &mut Walk, call: &mut Call<'_>) -> Result<usize> {
        let ([rows, len], most) = (as_rows(&call.shape(0)), MAX_TRIPS * THREADS as usize);
        ensure!(len <= most, Limit, "a row has {len} elements, but the limit on a GPU is {most}");
        walk.over(&[rows]).dense(call.input(0)?, 1, len).dense(call.result(0), 1, len);
        Ok(len)
    }

    fn fold(
        self,
        first: f32,
        term: impl Fn(Val<u32>) -> Val<f32>,
        combine: fn(Val<f32>, Val<f32>) -> Val<f32>,
    ) -> Val<f32> {
        let own = var(first);
        repeat_by(self.team.lane(), self.len, self.threads, |at| own.set(combine(own.get(), term(at))));
        self.team.reduce(own.get(), combine)
    }

    fn sum(self, term: impl Fn(Val<u32>) -> Val<f32>) -> Val<f32> {
        self.fold(0.0, term, |a, b| a + b)
    }

    fn write(self, each: impl FnOnce(Val<u32>)) {
        when(self.exists, || repeat_by(self.team.lane(), self.len, self.threads, each));
    }
}

/// An RMS norm or a layer norm.
pub(super) fn norm(setup: &mut Setup<'_>, epsilon: f32) -> Run {
    let is_centred = matches!(setup.node.op, Op::LayerNorm { .. });
    let body = |row: Row, [from, to, gain]: [Val<u32>; 3], bias: Option<Val<u32>>| {
        let (x, out, gains, biases) = (input::<f32>(), output::<f32>(), input::<f32>(), bias.map(|_| input::<f32>()));
        let mean = is_centred.then(|| row.sum(|at| x.get(from + at)) / row.len.to());
        let centred = |at| mean.into_iter().fold(x.get(from + at), |x, mean| x - mean);
        let squares = row.sum(|at| {
            let x = centred(at);
            x * x
        });
        let root = (squares / row.len.to() + param::<f32>()).sqrt();
        row.write(|at| {
            let scaled = centred(at) / root * gains.get(gain + at);
            out.set(to + at, biases.zip(bias).map_or(scaled, |(biases, bias)| scaled + biases.get(bias + at)));
        });
    };
    let mut walk = match is_centred {
        true => Row::walk(setup, |row, [from, to, gain, bias]| body(row, [from, to, gain], Some(bias))),
        false => Row::walk(setup, |row, places| body(row, places, None)),
    };
    let inputs = setup.node.inputs.len();
    Box::new(move |call| {
        let len = Row::start(&mut walk, call)?;
        for input in 1..inputs {
            walk.strided(call.input(input)?, 1, [0], len);
        }
        walk.launch(call, &[len, epsilon.to_bits() as usize])
    })
}

pub(super) fn softmax(setup: &mut Setup<'_>) -> Run {
    let mut walk = Row::walk(setup, |row, [from, to]| {
        let (x, out) = (input::<f32>(), output::<f32>());
        let most = row.fold(f32::NEG_INFINITY, |at| x.get(from + at), |a, b| a.max(b));
        let weight = |at| math::exp(x.get(from + at) - most);
        let total = row.sum(weight);
        row.write(|at| out.set(to + at, weight(at) / total));
    });
    Box::new(move |call| Row::start(&mut walk, call).and_then(|len| walk.launch(call, &[len])))
}

/// A thread for each element, in butterflies: by shuffles as far as they reach.
pub(super) fn hadamard(setup: &mut Setup<'_>, block: usize) -> Run {
    let (grid, subgroup) = (Grid { rank: 1, team: block as u32 }, setup.target.subgroup);
    let kernel = grid.kernel("hadamard", 2, |exists, places| {
        let (x, out, lane, exchange) = (input::<f32>(), output::<f32>(), thread() % grid.team, shared::<f32>(THREADS));
        let mixed = (0..block.ilog2()).map(|stage| 1 << stage).fold(x.get(places[0] + lane), |own, distance| {
            let other = if distance < subgroup {
                own.shuffle_xor(distance)
            } else {
                barrier();
                exchange.set(thread(), own);
                barrier();
                exchange.get(thread() ^ distance)
            };
            other + (lane & distance).eq(0).select(own, -own)
        });
        when(exists, || out.set(places[1] + lane, mixed * (block as f32).sqrt().recip()));
    });
    let mut walk = grid.walk(setup.kernel(kernel));
    Box::new(move |call| {
        walk.over(&[call.shape(0).iter().product::<usize>() / block]).dense(call.input(0)?, 1, block);
        walk.dense(call.result(0), 1, block).launch(call, &[])
    })
}

pub(super) fn rope(setup: &mut Setup<'_>, adjacent: bool) -> Run {
    let mut walk = Walk::new(setup, "rope", 3, |[at, head, cos, sin, to]| {
        let ([x, cosines, sines], out, pairs) = ([(); 3].map(|()| input::<f32>()), output::<f32>(), param::<u32>());
        let value = var(x.get(head + at));
        when(at.lt(pairs * 2), || {
            let is_first = if adjacent { (at & 1).eq(0) } else { at.lt(pairs) };
            let partner = if adjacent { at ^ 1 } else { is_first.select(at + pairs, at - pairs) };
            let (pair, other) = (if adjacent { at >> 1 } else { at.min(partner) }, x.get(head + partner));
            value.set(value.get() * cosines.get(cos + pair) + is_first.select(-other, other) * sines.get(sin + pair));
        });
        out.set(to, value.get());
    });
    Box::new(move |call| {
        let ([tokens, heads, width], pairs) = (around(&call.shape(0), 1), call.shape(1)[1]);
        walk.over(&[tokens, heads, width]).counter([0, 0, 1]);
        walk.strided(call.input(0)?, 1, [heads * width, width, 0], width);
        for table in [1, 2] {
            walk.strided(call.input(table)?, 1, [pairs, 0, 0], pairs);
        }
        walk.dense(call.result(0), 1, 1).launch(call, &[pairs])
    })
}
