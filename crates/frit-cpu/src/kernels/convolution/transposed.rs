//! Transposed convolution: a matmul gives what each pixel sends through each tap, and each output sums what reaches it.

use frit_base::Result;
use frit_ir::{Function, Node, Window};

use super::geometry::Geometry;
use super::lines::{add_windows, spread_over};
use super::split;
use crate::Cpu;
use crate::arena::Disjoint;
use crate::kernels::Tuned;
use crate::kernels::epilogue::{Epilogue, Target};
use crate::kernels::projection::{multiply, packed_weight};
use crate::matmul::{Form, Input, Prelude};

pub(in crate::kernels) fn compile(
    function: &Function,
    node: &Node,
    windows: Vec<Window>,
    groups: usize,
    cpu: &Cpu,
) -> Result<Tuned> {
    let ((weight, name), taps) =
        (packed_weight(function, node.inputs[1])?, windows.iter().map(|window| window.size).product::<usize>());
    let (width, own) = (weight.columns(), weight.rows() / taps / groups);
    let matmuls = split(weight, &name, groups, own, cpu)?;
    Ok(Box::new(move |call| {
        let (x, geometry, isa) =
            (call.slice::<f32>(0), Geometry::new(&call, &windows, call.shape, call.input(0).shape)?, call.isa);
        let (positions, stride, [sent, part, ..]) =
            (x.len() / (width * groups), groups * taps * own, &mut call.workspace.lists);
        // A spare row lets each group see whole rows from its own first column on.
        let sent = sent.hold::<f32>((positions + 1) * stride)?;
        let shared = Disjoint::new(sent);
        for (group, matmul) in matmuls.iter().enumerate().filter(|_| positions > 0) {
            let part = part.hold::<f32>(if groups == 1 { 0 } else { positions * width })?;
            part.chunks_mut(width)
                .zip(x.chunks(width).skip(group).step_by(groups))
                .for_each(|(part, x)| part.copy_from_slice(x));
            let (rows, forms) = (if groups == 1 { x } else { part }, std::iter::once(Form::Exact));
            let input =
                Input::prepare(isa, call.pool, &mut call.workspace.rooms, rows, width, Prelude::default(), forms)?;
            let target =
                Target { epilogue: Epilogue::default(), out: &shared, stride, top: 0, left: group * taps * own };
            multiply(isa, call.pool, &input, std::slice::from_ref(matmul), &|_| target, false)?;
        }

        spread_over(call.pool, &geometry, call.outputs[0].values_mut(), groups * own, 0, |positions, mut part, _| {
            for group in (0..groups).filter(|_| !positions.is_empty()) {
                let windows = &sent[positions.start * stride + group * taps * own..][..positions.len() * stride];
                add_windows(isa, &geometry, positions.clone(), windows, group * own..(group + 1) * own, &mut part);
            }
        })
    }))
}
