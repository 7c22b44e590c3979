//! Transposed convolution: a matmul gives what each pixel sends through each tap, and each output sums what reaches it.

use frit_base::Result;
use frit_ir::{Function, Node, Window};
use frit_simd::vectorized;

use super::geometry::Geometry;
use super::{split, weight_of};
use crate::Cpu;
use crate::arena::Disjoint;
use crate::kernels::epilogue::{Epilogue, Target};
use crate::kernels::projection::multiply;
use crate::kernels::{GRAIN, Tuned};
use crate::matmul::{Form, Input, Prelude};

pub(in crate::kernels) fn compile(
    function: &Function,
    node: &Node,
    windows: Vec<Window>,
    groups: usize,
    cpu: &Cpu,
) -> Result<Tuned> {
    let ((weight, name), taps) =
        (weight_of(function, node)?, windows.iter().map(|window| window.size).product::<usize>());
    let (width, own) = (weight.columns(), weight.rows() / taps / groups);
    let matmuls = split(weight, &name, groups, own, cpu)?;
    Ok(Box::new(move |call| {
        let (x, geometry, isa) =
            (call.slice::<f32>(0), Geometry::new(&call, &windows, call.shape, call.input(0).shape)?, call.isa);
        let (positions, stride, [sent, part, ..]) =
            (x.len() / (width * groups), groups * taps * own, &mut call.workspace.lists);
        let sent = sent.hold::<f32>(positions * stride)?;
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

        let (sent, outputs) = (&*sent, groups * own);
        call.pool.chunks(
            call.outputs[0].values_mut(),
            (GRAIN / 4).next_multiple_of(outputs),
            0,
            |start, rows: &mut [f32], _| {
                rows.fill(0.0);
                vectorized!(isa, |_s| for (pixel, row) in (start / outputs..).zip(rows.chunks_mut(outputs)) {
                    geometry.covering(pixel, |tap, position| {
                        for (sums, sent) in
                            row.chunks_mut(own).zip(sent[position * stride + tap * own..].chunks(taps * own))
                        {
                            sums.iter_mut().zip(sent).for_each(|(sum, value)| *sum += value);
                        }
                    });
                });
                Ok(())
            },
        )
    }))
}
