//! The gradient of a matmul by chosen experts. Like the matmul, it sorts the choices and copies no matrix.
#![allow(unsafe_code)]

use std::ops::Range;

use frit_base::{Context, Result};
use frit_ir::{Function, Node, Weight};
use frit_quant::{PANEL_ROWS, Panels};
use frit_simd::{Isa, LANES, Simd, Square, vectorized};

use super::results;
use crate::Cpu;
use crate::arena::Disjoint;
use crate::kernels::routed::{DEPTH, LayOut, Routes, SCRATCH, tile};
use crate::kernels::{Call, Tuned, whole_rows};
use crate::matmul::{self, BLOCK, CHUNK, pack};

pub(super) fn compile(function: &Function, node: &Node, by: Vec<usize>, cpu: &Cpu) -> Result<Tuned> {
    let name = function.node(node.inputs[1]).describe();
    let packed = match function.constant(node.inputs[1]) {
        Some(Weight::Packed(weight)) => Some((weight.shape()[0], weight.panels(cpu.threads()).at(|| &name)?.clone())),
        _ => None,
    };
    Ok(Box::new(move |call| gradient(call, packed.as_ref(), &name, &by)))
}

/// Weights that are `packed` come with the number of experts.
fn gradient(call: Call<'_>, packed: Option<&(usize, Panels)>, name: &str, by: &[usize]) -> Result<()> {
    let ([x, weights, of_result], chosen, isa) = ([0, 1, 3].map(|at| call.slice::<f32>(at)), call.slice(2), call.isa);
    let experts = packed.map_or_else(|| call.input(1).shape[0], |&(experts, _)| experts);
    let (choices, n, k) = (call.input(2).shape[1], call.input(3).shape[2], call.input(0).shape[2]);
    let ([by_x, by_weights], [routes, sorted, spare]) = (results(call.outputs, by), &mut call.workspace.lists);
    let routes = Routes::sort(chosen, experts, routes)?;

    if !by_x.is_empty() {
        let sorted = routes.gather(call.pool, of_result, n, sorted)?;
        let is_shared = by_x.len() != chosen.len() * k;
        let each = if is_shared { spare.hold(chosen.len() * k)? } else { &mut *by_x };
        if let Some((_, weight)) = packed {
            routes
                .multiply((isa, call.pool), sorted, [n, k], |expert| decoded(isa, weight, expert), each)
                .at(|| name)?;
        } else {
            let right = |expert: usize| plain(isa, &weights[expert * n * k..], k);
            routes.multiply((isa, call.pool), sorted, [n, k], right, each)?;
        }
        if is_shared {
            let each = spare.values::<f32>();
            call.pool.chunks(by_x, whole_rows(k), 0, |start, out, _| {
                out.fill(0.0);
                for (token, out) in (start / k..).zip(out.chunks_mut(k)) {
                    for part in each[token * choices * k..].chunks(k).take(choices) {
                        out.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
                    }
                }
                Ok(())
            })?;
        }
    }
    if by_weights.is_empty() {
        return Ok(());
    }

    // An expert's gradient sums over its choices, so those become the columns of the left side.
    let (sorted, count) = (routes.gather(call.pool, x, k, sorted)?, chosen.len());
    let turned = spare.hold::<f32>(n * count)?;
    call.pool.chunks(turned, LANES * count.max(1), 0, |start, rows, _| {
        for (place, choice) in routes.order.iter().enumerate() {
            let column = rows[place..].iter_mut().step_by(count);
            column.zip(&of_result[choice * n + start / count..]).for_each(|(to, from)| *to = *from);
        }
        Ok(())
    })?;
    let (blocks, bands, turned, out) = (n.div_ceil(BLOCK), k.div_ceil(CHUNK), &*turned, Disjoint::new(by_weights));
    call.pool.run(experts * blocks * bands, SCRATCH, |task, scratch| {
        let (expert, top, left) = (task / bands / blocks, task / bands % blocks * BLOCK, task % bands * CHUNK);
        let (x, rows, columns) = ((&turned[top * count..], count), BLOCK.min(n - top), left..k.min(left + CHUNK));
        let sums = tile(isa, x, rows, routes.of(expert), columns, plain(isa, sorted, k), scratch)?;
        for (row, sums) in (expert * n + top..).zip(sums) {
            // SAFETY: each task has its own rows and columns of one expert.
            unsafe { out.part(row * k + left, sums.len()) }.copy_from_slice(sums);
        }
        Ok(())
    })
}

/// A right side whose rows are `width` long.
fn plain(isa: Isa, matrix: &[f32], width: usize) -> impl LayOut {
    move |rows: Range<usize>, columns: Range<usize>, panels: &mut [[f32; LANES]]| {
        let corner = &matrix[rows.start * width + columns.start..];
        pack::columns(isa, corner, width, columns.len(), rows.len(), panels, DEPTH);
        Ok(())
    }
}

/// An expert's matrix as a right side.
fn decoded(isa: Isa, weight: &Panels, expert: usize) -> impl LayOut {
    move |rows: Range<usize>, columns: Range<usize>, panels: &mut [[f32; LANES]]| {
        let (mut chunk, squares) = ([Square::default(); CHUNK / LANES], panels.as_chunks_mut::<LANES>().0);
        for (layer, top) in rows.step_by(PANEL_ROWS).enumerate() {
            matmul::decode(isa, weight, [expert, top / PANEL_ROWS], columns.start / CHUNK, chunk.as_flattened_mut())?;
            vectorized!(isa, |s| for (panel, square) in chunk[..columns.len().div_ceil(LANES)].iter().enumerate() {
                s.transpose(square, &mut squares[panel * DEPTH / LANES + layer]);
            });
        }
        Ok(())
    }
}
