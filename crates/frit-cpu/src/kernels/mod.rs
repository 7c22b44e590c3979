//! Choosing what runs each node.

mod attention;
mod axis;
mod convolution;
mod elementwise;
mod epilogue;
mod formula;
mod general;
mod gradient;
mod indexing;
mod integer_product;
mod movement;
mod product;
mod projection;
mod recurrent;
mod routed;
pub mod rows;
mod slabs;
mod state;
mod walk;
mod wide;

use std::cell::RefCell;

use bytemuck::Pod;
use frit_base::Result;
use frit_ir::{DType, Function, Name, Node, Op, Tensor, View, Weight};
use frit_simd::Isa;

use self::formula::Term;
use self::recurrent::Carried;
use crate::Cpu;
use crate::arena::{Room, cast};
use crate::cache::Cache;
use crate::control::Control;
use crate::pool::Pool;
use crate::program::Operand;
use crate::values::Values;

/// Elements of cheap work that are worth a task of their own.
const GRAIN: usize = 16 << 10;

/// The instance of a function that only moves elements which suits their size.
macro_rules! sized {
    ($dtype:expr, $function:ident) => {
        [$function::<u8>, $function::<u16>, $function::<u32>, $function::<u64>][$dtype.size().ilog2() as usize]
    };
}
use sized;

type Tuned = Box<dyn Fn(Call<'_>) -> Result<()> + Send>;
type Copier = Box<dyn Fn(&[View<'_>], &Cache) -> Result<Tensor> + Send>;

pub enum Kernel {
    /// Takes in one of the run's inputs.
    Input(usize),
    /// Only the shape changes.
    Alias,
    /// Gives a symbol its value.
    Measure(Name),
    /// Runs programs of its own.
    Control(Box<RefCell<Control>>),
    /// Writes into results whose sizes are known, and allocates nothing.
    Tuned(Tuned),
    /// Copies something out of the cache, whose size only then is known.
    Copy(Copier),
    /// The reference interpreter, for the ops and types that models spend no time in.
    Reference,
}

/// What a tuned kernel works with.
pub struct Call<'a> {
    pub isa: Isa,
    pub values: &'a Values,
    pub inputs: &'a [Operand],
    /// The shape of the first result.
    pub shape: &'a [usize],
    pub outputs: &'a mut [Room],
    pub pool: &'a mut Pool,
    pub workspace: &'a mut Workspace,
    pub cache: &'a mut Cache,
}

/// Memory that all steps share, for what one phase of a kernel hands to the next.
#[derive(Default)]
pub struct Workspace {
    /// The activations of a matmul, in each form.
    rooms: [Room; 4],
    lists: [Room; 3],
}

impl Workspace {
    pub fn poison(&mut self) {
        self.rooms.iter_mut().chain(&mut self.lists).for_each(Room::poison);
    }
}

impl<'a> Call<'a> {
    fn input(&self, index: usize) -> View<'a> {
        self.values.view(&self.inputs[index])
    }

    fn slice<T: Pod>(&self, index: usize) -> &'a [T] {
        cast(self.input(index).bytes)
    }

    /// The size of the first result's last axis.
    fn width(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }
}

/// Elements in a task that takes whole rows of `width`.
fn whole_rows(width: usize) -> usize {
    GRAIN.next_multiple_of(width)
}

impl Kernel {
    /// Whether the kernel reads this input of its node from panels, if it is a packed weight.
    pub fn holds(&self, function: &Function, node: &Node, input: usize) -> bool {
        match (self, &node.op) {
            (Self::Reference, _) => true,
            (_, Op::Gather { axis: 0 }) => input == 0,
            (_, Op::RoutedMatMul { .. } | Op::Convolve { .. } | Op::ConvTranspose { .. }) => input == 1,
            (_, Op::MatMul { transposed: false, .. }) => input == 1 && function.ty(node.inputs[1]).rank() == 2,
            (_, Op::Gradient { of, .. }) if matches!(**of, Op::RoutedMatMul { .. }) => input == 1,
            (_, Op::Project { .. }) => projection::positions(&node.op).any(|at| at == input),
            _ => false,
        }
    }
}

/// Whether a composite stays whole. Those over segments always do, since their parts do not check the lengths.
pub fn covers(node: &Node) -> bool {
    match node.op {
        Op::Attention { .. } | Op::CausalConv | Op::DeltaRule { .. } => true,
        Op::Conv { ref windows, .. } | Op::ConvTranspose { ref windows, .. } | Op::Pool { ref windows, .. } => {
            gives_floats(node) && windows.len() <= convolution::AXES
        }
        Op::Dequantize { .. } | Op::FakeQuantize { .. } => false,
        Op::Gradient { .. } => gradient::covers(node),
        Op::Custom { op, .. } => op.has_kernel(),
        _ => gives_floats(node),
    }
}

fn gives_floats(node: &Node) -> bool {
    node.types.iter().all(|ty| ty.dtype == DType::F32)
}

pub fn choose(function: &Function, node: &Node, cpu: &Cpu) -> Result<Kernel> {
    let dtype = |input: usize| function.ty(node.inputs[input]).dtype;
    let floats = gives_floats(node);
    let tuned: Tuned = match node.op.clone() {
        Op::Unary { kind } if floats => formula::compile(vec![Term::Unary(kind, 0)]),
        Op::Binary { kind } if floats => formula::compile(vec![Term::Binary(kind, 0, 1)]),
        Op::Elementwise { formula } => formula::compile(formula::terms(&formula)),
        Op::Unary { kind } => Box::new(move |call| general::unary(call, kind)),
        Op::Binary { kind } => Box::new(move |call| general::binary(call, kind)),
        Op::Cast { to } => Box::new(move |call| general::cast(call, to)),
        Op::Select => Box::new(general::select),
        Op::Iota { .. } => Box::new(general::iota),
        Op::Size { dim } => Box::new(move |call| general::size(call, &dim)),
        Op::Measure { size } => return Ok(Kernel::Measure(size)),
        Op::If { .. } | Op::While { .. } => return Ok(Kernel::Control(Box::new(Control::compile(node, cpu)?.into()))),
        Op::Reduce { kind, axis } => Box::new(move |call| axis::reduce(call, kind, axis)),
        Op::CumSum { axis } => Box::new(move |call| axis::cumsum(call, axis)),
        Op::RmsNorm { .. }
        | Op::LayerNorm { .. }
        | Op::Softmax
        | Op::Hadamard { .. }
        | Op::Rope { .. }
        | Op::CausalConv
        | Op::DeltaRule { .. }
            if !floats =>
        {
            return Ok(Kernel::Reference);
        }
        Op::RmsNorm { epsilon } | Op::LayerNorm { epsilon } => Box::new(move |call| rows::norm(call, epsilon)),
        Op::Softmax => Box::new(rows::softmax),
        Op::CrossEntropy => Box::new(rows::cross_entropy),
        Op::Gradient { .. } => return gradient::choose(function, node, cpu),
        Op::Hadamard { block } => Box::new(move |call| rows::rotate(call, 0, block)),
        Op::Rope { adjacent } => Box::new(move |call| rows::rope(call, 0, adjacent, 1.0)),
        Op::ArgSort { descending } => Box::new(move |call| axis::argsort(call, descending)),
        Op::Transpose { axes } => Box::new(move |call| movement::transpose(call, &axes)),
        Op::Broadcast { .. } => Box::new(movement::broadcast),
        Op::Stretch { .. } => Box::new(movement::stretch),
        Op::Slice { axis, start, .. } => Box::new(move |call| movement::slice(call, axis, &start)),
        Op::Concat { axis } => Box::new(move |call| movement::concat(call, axis)),
        Op::Gather { axis } => match function.constant(node.inputs[0]) {
            Some(Weight::Packed(table)) if axis == 0 => indexing::look_up(table, cpu.threads()),
            _ => Box::new(move |call| indexing::gather(call, axis)),
        },
        Op::Pick => Box::new(indexing::pick),
        Op::Scatter { combine } => Box::new(move |call| indexing::scatter(call, combine)),
        Op::MatMul { transposed, .. } if dtype(0) == DType::I32 => {
            Box::new(move |call| integer_product::matmul(call, transposed))
        }
        Op::MatMul { transposed, int8: false } if floats => match function.constant(node.inputs[1]) {
            Some(Weight::Packed(weight)) if !transposed && weight.shape().len() == 2 => {
                slabs::compile(weight, function.node(node.inputs[1]).describe(), cpu)?
            }
            _ => Box::new(move |call| product::matmul(call, transposed)),
        },
        Op::Project { norm, hadamard, members, gated } => {
            projection::compile(function, node, (norm, hadamard), &members, gated, cpu)?
        }
        Op::Convolve { windows, groups, member } => convolution::compile(function, node, windows, groups, member, cpu)?,
        Op::ConvTranspose { windows, groups }
            if matches!(function.constant(node.inputs[1]), Some(Weight::Packed(_))) =>
        {
            convolution::transposed(function, node, windows, groups, cpu)?
        }
        Op::Conv { windows, groups } => Box::new(move |call| convolution::convolve(call, &windows, groups, false)),
        Op::ConvTranspose { windows, groups } => {
            Box::new(move |call| convolution::convolve(call, &windows, groups, true))
        }
        Op::Pool { kind, windows } => Box::new(move |call| convolution::pool(call, kind, &windows)),
        Op::Attention { options } if floats => Box::new(move |call| attention::uncached(call, options)),
        Op::CachedAttention { options, keys, values } => {
            Box::new(move |call| attention::cached(call, options, keys, values))
        }
        Op::RoutedMatMul { int8 } => match function.constant(node.inputs[1]) {
            Some(Weight::Packed(weight)) => {
                routed::compile(weight, function.node(node.inputs[1]).describe(), int8, cpu)?
            }
            _ if floats && !int8 => Box::new(routed::computed),
            _ => return Ok(Kernel::Reference),
        },
        Op::CausalConv => Box::new(|call| recurrent::convolution(call, Carried::Given)),
        Op::CachedConv { state } => Box::new(move |call| recurrent::convolution(call, Carried::Cached(state))),
        Op::DeltaRule { tiled } => Box::new(move |call| recurrent::delta_rule(call, Carried::Given, tiled)),
        Op::CachedDeltaRule { state, tiled } => {
            Box::new(move |call| recurrent::delta_rule(call, Carried::Cached(state), tiled))
        }
        Op::Custom { op, attributes } => {
            let dtypes = Vec::from_iter(node.types.iter().map(|ty| ty.dtype));
            Box::new(move |call| {
                let inputs = Vec::from_iter((0..call.inputs.len()).map(|index| call.input(index)));
                op.run(&inputs, dtypes.iter().copied().zip(call.outputs.iter_mut().map(Room::values_mut)), &attributes)
            })
        }
        Op::Load { state } => Box::new(move |call| state::load(call, state)),
        Op::Store { state } => Box::new(move |call| state::store(call, state)),
        Op::Append { state } => Box::new(move |call| state::append(call, state)),
        Op::Read { state, .. } => {
            return Ok(Kernel::Copy(Box::new(move |inputs, cache| state::read(inputs, cache, state))));
        }
        _ => return Ok(Kernel::Reference),
    };
    Ok(Kernel::Tuned(tuned))
}
