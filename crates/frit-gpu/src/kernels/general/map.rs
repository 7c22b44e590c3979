//! Ops in which each element of the result comes from one place in each input.

use frit_ir::checks::{check_slice, check_stretches};
use frit_ir::{DType, Dim, Function, Op};
use frit_kernel::{Val, input, output, when};

use super::around;
use super::element::{Element, width};
use super::walk::{Grid, Walk, strides};
use crate::kernels::{Run, Setup};

/// Kernels take at least so many axes, so that nearly all shapes share one.
const COMMON_RANK: usize = 4;

/// Whether a formula is only arithmetic on its inputs.
pub(super) fn is_plain(formula: &Function) -> bool {
    let is_plain =
        |op: &Op| matches!(op, Op::Input { .. } | Op::Unary { .. } | Op::Binary { .. } | Op::Select | Op::Cast { .. });
    formula.outputs.len() == 1 && formula.nodes().iter().all(|node| is_plain(&node.op))
}

fn apply(op: &Op, operands: &[Element]) -> Element {
    match (op, operands) {
        (&Op::Unary { kind }, &[x]) => x.unary(kind).narrowed(),
        (&Op::Binary { kind }, &[a, b]) => a.binary(kind, b).narrowed(),
        (&Op::Cast { to }, &[x]) => x.cast(to).narrowed(),
        (Op::Select, &[condition, yes, no]) => Element::select(condition.get(), yes, no),
        (Op::Elementwise { formula }, _) => {
            let (mut values, mut given) = (Vec::<Element>::new(), operands.iter());
            for node in formula.nodes() {
                let inputs: Vec<_> = node.inputs.iter().map(|id| values[id.node]).collect();
                values.extend(if node.op.is_leaf() { given.next().copied() } else { Some(apply(&node.op, &inputs)) });
            }
            values[formula.outputs[0].1.node]
        }
        _ => unreachable!("{} is not elementwise", op.label()),
    }
}

/// What an elementwise op makes of floats.
pub(crate) fn of_floats(op: &Op, operands: impl Iterator<Item = Val<f32>>) -> Val<f32> {
    apply(op, &Vec::from_iter(operands.map(|operand| Element::of(DType::F32, operand)))).get()
}

/// A kernel that reads an element of each type and writes what `compute` makes of them.
fn mapping(setup: &mut Setup<'_>, name: &str, dtypes: &[DType], compute: impl FnOnce(&[Element]) -> Element) -> Walk {
    let grid = Grid { rank: setup.node.types[0].rank().max(COMMON_RANK), team: 1 };
    let kernel = grid.kernel(name, dtypes.len() + 1, |exists, places| {
        when(exists, || {
            let operands: Vec<_> =
                dtypes.iter().zip(places).map(|(&dtype, &at)| Element::load(dtype, input(), at)).collect();
            compute(&operands).store(output(), places[dtypes.len()]);
        });
    });
    grid.walk(setup.kernel(kernel))
}

/// A kernel that moves elements of the result's type, and their width.
pub(super) fn mover(setup: &mut Setup<'_>) -> (Walk, usize) {
    let dtype = setup.node.types[0].dtype;
    (mapping(setup, "move", &[dtype], |x| x[0]), width(dtype))
}

/// The steps through a tensor as it is broadcast to `rank` axes.
fn repeating(shape: &[usize], rank: usize) -> impl Iterator<Item = usize> {
    let own = strides(shape).zip(shape).map(|(stride, &len)| if len == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own)
}

pub(super) fn elementwise(setup: &mut Setup<'_>) -> Run {
    let (op, to) = (&setup.node.op, setup.node.types[0].dtype);
    let dtypes: Vec<_> = (0..setup.node.inputs.len()).map(|input| setup.ty(input).dtype).collect();
    let mut walk = mapping(setup, op.label(), &dtypes, |operands| apply(op, operands));
    Box::new(move |call| {
        let shape = call.result_shape(0);
        walk.over(&shape);
        for (input, &dtype) in dtypes.iter().enumerate() {
            walk.strided(call.input(input)?, width(dtype), repeating(&call.shape(input), shape.len()), 1);
        }
        walk.dense(call.result(0), width(to), 1).launch(call, &[])
    })
}

pub(super) fn iota(setup: &mut Setup<'_>) -> Run {
    let mut walk =
        Walk::new(setup, "iota", 1, |[index, to]| Element::of(DType::U32, index).cast(DType::I64).store(output(), to));
    Box::new(move |call| walk.over(&call.result_shape(0)).counter([1]).dense(call.result(0), 2, 1).launch(call, &[]))
}

pub(super) fn broadcast(setup: &mut Setup<'_>) -> Run {
    let ((mut walk, width), is_checked) = (mover(setup), matches!(setup.node.op, Op::Stretch { .. }));
    Box::new(move |call| {
        let (from, to) = (call.shape(0), call.result_shape(0));
        if is_checked {
            check_stretches(&from, &to)?;
        }
        walk.over(&to).strided(call.input(0)?, width, repeating(&from, to.len()), 1);
        walk.dense(call.result(0), width, 1).launch(call, &[])
    })
}

pub(super) fn transpose(setup: &mut Setup<'_>, axes: Vec<usize>) -> Run {
    let (mut walk, width) = mover(setup);
    Box::new(move |call| {
        let from = call.shape(0);
        let steps = axes.iter().map(|&axis| around(&from, axis)[2]);
        walk.over(&call.result_shape(0)).strided(call.input(0)?, width, steps, 1);
        walk.dense(call.result(0), width, 1).launch(call, &[])
    })
}

pub(super) fn slice(setup: &mut Setup<'_>, axis: usize, start: Dim) -> Run {
    let (mut walk, width) = mover(setup);
    Box::new(move |call| {
        let ([outer, whole, inner], len) = (around(&call.shape(0), axis), call.result_shape(0)[axis]);
        let start = call.bindings().size(&start)?;
        check_slice(start, len, whole)?;
        let from = call.input(0)?.skip((start * inner * width) as u64);
        walk.over(&[outer, len * inner]).strided(from, width, [whole * inner, 1], 1);
        walk.dense(call.result(0), width, 1).launch(call, &[])
    })
}

pub(super) fn concat(setup: &mut Setup<'_>, axis: usize) -> Run {
    let ((mut walk, width), parts) = (mover(setup), setup.node.inputs.len());
    Box::new(move |call| {
        let ([outer, whole, inner], mut rest) = (around(&call.result_shape(0), axis), call.result(0));
        for part in 0..parts {
            let len = call.shape(part)[axis] * inner;
            walk.over(&[outer, len]).dense(call.input(part)?, width, 1);
            walk.strided(rest, width, [whole * inner, 1], 1).launch(call, &[])?;
            rest = rest.skip((len * width) as u64);
        }
        Ok(())
    })
}
