//! A merge sort in which each element finds its own place: within a short run by counting those before it, and then
//! among the next run by bisection.

use frit_ir::DType;
use frit_kernel::{Input, Output, Val, either, input, output, param, repeat_by, repeat_while, var};

use super::as_rows;
use super::element::{Element, width};
use super::walk::Walk;
use crate::kernels::{Run, Setup};

/// The length of the first runs. A router's row takes one launch.
const RUN: u32 = 256;

/// Within a kernel: a row of values, and the order that is wanted of them.
#[derive(Clone, Copy)]
struct Row {
    dtype: DType,
    descending: bool,
    values: Input<u32>,
    start: Val<u32>,
}

impl Row {
    /// Tells of any index whether it belongs before `own`.
    fn precedes(self, own: Val<u32>) -> impl Fn(Val<u32>) -> Val<bool> {
        let key = move |index| Element::load(self.dtype, self.values, self.start + index).key();
        let own_key = key(own);
        move |other| {
            key(other).into_iter().zip(own_key).fold(other.lt(own), |if_equal, (other, own)| {
                other.eq(own).select(if_equal, if self.descending { other.gt(own) } else { other.lt(own) })
            })
        }
    }
}

fn put(out: Output<u32>, at: Val<u32>, index: Val<u32>) {
    Element::of(DType::U32, index).cast(DType::I64).store(out, at);
}

pub(super) fn argsort(setup: &mut Setup<'_>, descending: bool) -> Run {
    let dtype = setup.ty(0).dtype;
    let mut rank = Walk::new(setup, "sort_runs", 2, |[at, start, to]| {
        let (precedes, first) = (Row { dtype, descending, values: input(), start }.precedes(at), at / RUN * RUN);
        let place = var(first);
        repeat_by(first, param::<u32>().min(first + RUN), 1, |other| place.increase(precedes(other).select(1, 0)));
        put(output(), to + place.get(), at);
    });
    let mut merge = Walk::new(setup, "merge_runs", 2, |[at, start, to, from]| {
        let (row, out, order) = (Row { dtype, descending, values: input(), start }, output(), input::<u32>());
        let (index, len, run) = (|at| order.get((from + at) * 2), param::<u32>(), param::<u32>());
        let (own, sibling) = (index(at), ((at / run * run) ^ run).min(len));
        let (precedes, low, high) = (row.precedes(own), var(sibling), var(len.min(sibling + run)));
        let halve = || {
            let middle = (low.get() + high.get()) / 2;
            either(precedes(index(middle)), || low.set(middle + 1), || high.set(middle));
        };
        repeat_while(|| low.get().lt(high.get()), halve);
        put(out, to + (at & !run) + low.get() - sibling, own);
    });
    Box::new(move |call| {
        let ([rows, len], x, result) = (as_rows(&call.shape(0)), call.input(0)?, call.result(0));
        let merges = len.div_ceil(RUN as usize).next_power_of_two().ilog2() as usize;
        let orders = [result, if merges > 0 { call.scratch(0, result.len)? } else { result }];
        let start = |walk: &mut Walk, merges_left: usize| {
            walk.over(&[rows, len]).counter([0, 1]).strided(x, width(dtype), [len, 0], len);
            walk.strided(orders[merges_left % 2], 2, [len, 0], len);
        };
        start(&mut rank, merges);
        rank.launch(call, &[len])?;
        for done in 0..merges {
            start(&mut merge, merges - done - 1);
            merge
                .strided(orders[(merges - done) % 2], 2, [len, 0], len)
                .launch(call, &[len, (RUN as usize) << done])?;
        }
        Ok(())
    })
}
