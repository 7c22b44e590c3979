//! Convolutions and pooling, on images whose channels come last.
//!
//! The weights are a matrix of panels like any other. In general a band of windows is copied out as rows and
//! multiplied by it. Three common cases have kernels of their own: [`winograd`], [`sliding`] and [`channelwise`].
//! Weights that are not constants are [`computed`].

mod channelwise;
mod computed;
mod geometry;
pub(super) mod lines;
mod sliding;
mod transposed;
mod winograd;

use frit_base::{Context, Result};
use frit_ir::{Function, Member, Node, Window};
use frit_quant::Packed;

pub(super) use self::channelwise::{larger, pool};
pub(super) use self::computed::{Layer, convolve};
pub(super) use self::geometry::{AXES, Geometry};
pub(super) use self::transposed::compile as transposed;
use super::epilogue::{Epilogue, Target};
use super::projection::{Matmul, multiply, packed_weight};
use super::{Call, Tuned, whole_rows};
use crate::Cpu;
use crate::arena::Disjoint;
use crate::matmul::{BLOCK, Form, Input, Prelude};

/// Numbers in one band of copied windows, so that it stays in cache until it has been multiplied.
const BAND: usize = 256 << 10;

/// The rows of each group, as weights of their own. A group has `len` rows of each `len * groups`.
fn split(weight: &Packed, name: &str, groups: usize, len: usize, cpu: &Cpu) -> Result<Vec<Matmul>> {
    let rows = |group: usize| (group * len..weight.rows()).step_by(len * groups).map(move |first| first..first + len);
    let part = |group| if groups == 1 { Ok(weight.clone()) } else { weight.selected(rows(group)) };
    (0..groups).map(|group| Matmul::new(&part(group).at(|| name)?, name.into(), false, cpu)).collect()
}

pub(super) fn compile(
    function: &Function,
    node: &Node,
    windows: Vec<Window>,
    groups: usize,
    member: Member,
    cpu: &Cpu,
) -> Result<Tuned> {
    let ((weight, name), taps) =
        (packed_weight(function, node.inputs[1])?, windows.iter().map(|window| window.size).product::<usize>());
    if weight.rows() == groups && weight.columns() == taps {
        return channelwise::compile(weight, windows, member).at(|| name);
    }
    let matmuls = split(weight, &name, groups, weight.rows() / groups, cpu)?;
    let is_winograd = groups == 1 && winograd::suits(weight, &windows);
    Ok(Box::new(move |call| {
        let (geometry, epilogue) =
            (Geometry::new(&call, &windows, call.input(0).shape, call.shape)?, Epilogue::of(&call, member, 1));
        if is_winograd {
            winograd::run(call, &matmuls[0], &geometry, epilogue)
        } else if (groups, windows.len()) == (1, 1) && sliding::suits(&geometry) {
            sliding::run(call, &matmuls[0], &geometry, epilogue)
        } else {
            by_bands(call, &matmuls, &geometry, epilogue)
        }
    }))
}

fn by_bands(call: Call<'_>, groups: &[Matmul], geometry: &Geometry, epilogue: Epilogue<'_>) -> Result<()> {
    let (x, outputs, width) = (call.slice::<f32>(0), call.width(), groups[0].weight.columns());
    let (own, out) = (width / geometry.taps(), call.outputs[0].values_mut::<f32>());
    let (channels, positions, out) = (own * groups.len(), out.len() / outputs, Disjoint::new(out));
    let bands = (positions * width).div_ceil(BAND).min(positions.div_ceil(BLOCK));
    let band = positions.div_ceil(bands);
    for first in (0..positions).step_by(band) {
        for (group, matmul) in groups.iter().enumerate() {
            let rows = call.workspace.lists[0].hold::<f32>(band.min(positions - first) * width)?;
            call.pool.chunks(rows, whole_rows(width), 0, |start, rows, _| {
                for (position, row) in (first + start / width..).zip(rows.chunks_mut(width)) {
                    copy_window(geometry, position, x.get(group * own..).unwrap_or_default(), channels, own, row);
                }
                Ok(())
            })?;
            let forms = std::iter::once(Form::Exact);
            let input =
                Input::prepare(call.isa, call.pool, &mut call.workspace.rooms, rows, width, Prelude::default(), forms)?;
            let target =
                Target { epilogue, out: &out, stride: outputs, top: first, left: group * matmul.weight.rows() };
            multiply(call.isa, call.pool, &input, std::slice::from_ref(matmul), &|_| target, false)?;
        }
    }
    Ok(())
}

/// Fills `row` with the first `own` of the `channels` of each pixel in a window, and with zeros for padding.
fn copy_window(geometry: &Geometry, position: usize, x: &[f32], channels: usize, own: usize, row: &mut [f32]) {
    let mut done = 0;
    for (taps, pixel) in geometry.lines(position) {
        if done < taps.start * own {
            row[done..taps.start * own].fill(0.0);
        }
        let (out, x, step) =
            (&mut row[taps.start * own..taps.end * own], &x[pixel * channels..], geometry.step() * channels);
        if step == own {
            out.copy_from_slice(&x[..out.len()]);
        } else {
            out.chunks_mut(own).zip(x.chunks(step)).for_each(|(out, x)| out.copy_from_slice(&x[..own]));
        }
        done = taps.end * own;
    }
    row[done..].fill(0.0);
}
