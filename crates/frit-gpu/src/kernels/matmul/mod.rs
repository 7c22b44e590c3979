//! Products by weights, by computed values and by windows of an image.
//!
//! Every kernel reads weights through [`panel`], which a [`Format`](frit_quant::Format) specializes while the kernel is
//! built. The [`prelude`] normalizes, rotates and rounds the activations once for all members of a projection, unless a
//! [link](mod@link) leaves that to the step that computes them. Then:
//!
//! | Kernel | For | A block |
//! |---|---|---|
//! | [`vector`] | up to 8 tokens | shares one panel's columns among its threads, and takes both sides of a gate |
//! | [`int8`] | more tokens, as int8 | multiplies tiles in shared memory, by `mma.sync` or by packed dot products |
//! | [`tiled`] | all else | multiplies tiles of whatever two loaders give: panels, matrices or windows |
//!
//! Each ends with the [`epilogue`]. If a projection has too few tiles to fill the device, its columns are split among
//! blocks, and a second launch adds the parts in order and applies the epilogue. No sum depends on timing, but its last
//! bits depend on the kernel, and so on the number of tokens.
//!
//! In all of them a *token* is a row of the left operand, a *row* is one of the right, and a *quad* is four columns.

mod convolution;
mod dense;
mod epilogue;
mod gather;
mod grid;
mod int8;
mod link;
mod panel;
mod pieces;
mod prelude;
mod projection;
mod routed;
mod tiled;
mod vector;

use frit_base::Result;
use frit_ir::{DType, Member, Node, Op};

pub(crate) use self::link::{Link, link};
use super::{Call, Run, Setup, rows_of};
use crate::{KernelRef, Region};

pub(crate) fn covers(node: &Node) -> bool {
    use Op::{Conv, ConvTranspose, Convolve, Project, RoutedMatMul};
    matches!(node.op, Project { .. } | RoutedMatMul { .. } | Convolve { .. } | Conv { .. } | ConvTranspose { .. })
        && node.types.iter().all(|ty| ty.dtype == DType::F32)
}

pub(crate) fn choose(setup: &mut Setup<'_>) -> Result<Option<Run>> {
    use convolution::Direction::{Forward, Transposed};
    match setup.node.op {
        Op::MatMul { transposed, int8 } => Ok(Some(dense::compile(setup, transposed, int8))),
        Op::Gather { axis: 0 } if setup.ty(0).rank() == 2 => gather::compile(setup),
        Op::Binary { .. } | Op::Elementwise { .. } if setup.link.gives_int8 => Ok(Some(link::compile(setup))),
        _ if !covers(setup.node) => Ok(None),
        Op::Project { norm, hadamard, ref members, gated } => {
            projection::compile(setup, prelude::Steps { norm, hadamard }, members, gated)
        }
        Op::RoutedMatMul { int8 } => routed::compile(setup, int8),
        Op::Convolve { ref windows, groups, member } => convolution::compile(setup, Forward, windows, groups, member),
        Op::Conv { ref windows, groups } => convolution::compile(setup, Forward, windows, groups, Member::default()),
        Op::ConvTranspose { ref windows, groups } => {
            convolution::compile(setup, Transposed, windows, groups, Member::default())
        }
        _ => Ok(None),
    }
}

/// What a launch is given. Each part of a kernel has a host side that adds what that part declares.
struct Arguments {
    regions: ([Region; 8], usize),
    params: ([u32; 64], usize),
}

impl Arguments {
    fn new() -> Self {
        Self { regions: Default::default(), params: ([0; 64], 0) }
    }

    fn regions(&mut self, regions: impl IntoIterator<Item = Region>) -> &mut Self {
        regions.into_iter().for_each(|region| push(&mut self.regions, region));
        self
    }

    fn params(&mut self, params: impl IntoIterator<Item = usize>) -> &mut Self {
        params.into_iter().for_each(|param| push(&mut self.params, param as u32));
        self
    }

    fn launch(&self, call: &mut Call<'_>, kernel: KernelRef, blocks: usize) -> Result<()> {
        call.launch(kernel, blocks, &self.regions.0[..self.regions.1], &self.params.0[..self.params.1])
    }
}

fn push<T, const N: usize>((items, len): &mut ([T; N], usize), item: T) {
    items[*len] = item;
    *len += 1;
}
