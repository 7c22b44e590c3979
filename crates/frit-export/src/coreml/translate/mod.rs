//! frit's nodes as MIL operations.

mod exact;
mod products;

use std::collections::HashMap;

use frit_base::{Context, Result, bail};
use frit_ir::{Dim, Function, Id, Node, Op, Type, Unary};

use self::exact::{numeric, wrapped};
use super::interface::identifier;
use super::limits::held_as;
use super::mil::{Builder, Var, arguments, ints};
use super::proto::{DataType, Value};
use super::weights::Arrangement;

/// What a function is given for one of its inputs.
#[derive(Clone, Copy)]
pub(super) enum Source<'b> {
    Tensor(Var<'b>),
    /// An `f16` state, which each scatter into it updates.
    Cache(Var<'b>),
}

/// A function under way.
struct Frame<'b, 'f> {
    builder: &'b Builder,
    function: &'f Function,
    values: HashMap<Id, Var<'b>>,
    /// The state of each value that is the contents of one.
    caches: HashMap<Id, Var<'b>>,
    /// Each constant in each type that it is read in, and whether Core ML too takes it for one.
    constants: HashMap<(Id, DataType), (Var<'b>, bool)>,
}

/// Gives the function's outputs. With `half`, its products are in `f16`.
pub(super) fn translate<'b>(
    builder: &'b Builder,
    function: &Function,
    sources: impl IntoIterator<Item = Source<'b>>,
    half: bool,
) -> Result<Vec<Var<'b>>> {
    let mut frame =
        Frame { builder, function, values: HashMap::new(), caches: HashMap::new(), constants: HashMap::new() };
    let nodes = || function.nodes().iter().enumerate();
    for ((at, node), source) in nodes().filter(|(_, node)| matches!(node.op, Op::Input { .. })).zip(sources) {
        let value = match source {
            Source::Tensor(value) => value,
            Source::Cache(state) => frame.read(state, Id::of(at)),
        };
        frame.values.insert(Id::of(at), value.cast(held_as(node.types[0].dtype)));
    }
    // An angle of 2,000 radians is off by up to a half in `f16`.
    let turns = nodes().filter(|(_, node)| matches!(node.op, Op::Unary { kind: Unary::Sin | Unary::Cos }));
    let feeds_angle = function.needed(turns.map(|(at, _)| at), &[]);
    for (at, node) in nodes().filter(|(_, node)| !node.op.is_leaf()) {
        let results = frame.node(at, node, half && !feeds_angle[at]).at(|| node.describe())?;
        for ((id, result), ty) in function.results(at).into_iter().zip(results).zip(&node.types) {
            frame.values.insert(id, result.cast(held_as(ty.dtype)));
        }
    }
    function.outputs.iter().map(|&(_, id)| frame.value(id)).collect()
}

/// Core ML's inputs and outputs must have an axis, and so here all values do.
pub(super) fn shape_of(ty: &Type) -> Vec<Dim> {
    if ty.shape.is_empty() { vec![1.into()] } else { ty.shape.clone() }
}

impl<'b> Frame<'b, '_> {
    /// A node's results, perhaps still in the type that they were computed in.
    fn node(&mut self, at: usize, node: &Node, half: bool) -> Result<Vec<Var<'b>>> {
        let result = match &node.op {
            Op::If { then, otherwise } => return self.branch(node, [then, otherwise], half),
            Op::While { body, .. } => return self.repeat(node, body, half),
            &Op::MatMul { transposed, .. } => self.matmul(node, transposed, half)?,
            Op::Conv { windows, groups } => self.conv(node, windows, *groups, half)?,
            Op::ConvTranspose { windows, groups } => self.conv_transpose(node, windows, *groups, half)?,
            &Op::LayerNorm { epsilon } => self.layer_norm(node, epsilon)?,
            &Op::Gather { axis } => {
                let table = self.function.constant(node.inputs[0]).is_some_and(|table| table.shape().len() > 1);
                let x = self.value_as(node.inputs[0], self.precision(node, half && table)?)?;
                numeric(x).gather(axis, self.value(node.inputs[1])?, true).reshape(&node.types[0].shape)
            }
            Op::Scatter { combine: None } if self.caches.contains_key(&node.inputs[0]) => self.append(at, node)?,
            _ => {
                let inputs = self.inputs(node)?;
                self.plain(node, &inputs)?
            }
        };
        Ok(vec![result])
    }

    /// An op that takes constants like any other value.
    fn plain(&self, node: &Node, inputs: &[Var<'b>]) -> Result<Var<'b>> {
        let dtype = node.inputs.first().map_or(&node.types[0], |&id| self.function.ty(id)).dtype;
        Ok(match (&node.op, inputs) {
            (Op::Size { dim }, _) => self.builder.dims(std::slice::from_ref(dim)),
            (Op::Iota { len }, _) => self.builder.iota(len),
            (&Op::Unary { kind }, &[x]) => exact::unary(kind, x, dtype),
            (&Op::Binary { kind }, &[a, b]) => exact::binary(kind, a, b, dtype),
            (Op::Select, &[condition, a, b]) => condition.select(a, b),
            (&Op::Cast { to }, &[x]) => exact::cast(x, dtype, to),
            (&Op::Reduce { kind, axis }, &[x]) => wrapped(numeric(x).reduce(kind, axis), dtype),
            (&Op::CumSum { axis }, &[x]) => wrapped(x.cumsum(axis), dtype),
            (Op::Reshape { shape } | Op::Conform { shape }, &[x]) => x.reshape(shape),
            (Op::Broadcast { shape } | Op::Stretch { shape }, &[x]) => x.broadcast(shape),
            (Op::Transpose { axes }, &[x]) => x.transpose(axes),
            (Op::Slice { axis, start, len }, &[x]) => x.slice(*axis, start, len),
            (&Op::Concat { axis }, _) => Var::concat(&Vec::from_iter(inputs.iter().copied().map(numeric)), axis),
            (Op::Pick, &[x, indices]) => numeric(x).pick(indices, true),
            (&Op::Scatter { combine }, &[x, indices, updates]) => {
                wrapped(exact::scatter(numeric(x), indices, numeric(updates), combine), dtype)
            }
            (&Op::ArgSort { descending }, &[x]) => exact::argsort(x, descending),
            (Op::Softmax, &[x]) => x.map("softmax", |places| arguments![axis: places[x.rank() - 1] as i32]),
            (Op::Pool { kind, windows }, &[x]) => products::pool(x, *kind, windows),
            _ => bail!(Unsupported, "Core ML has no such op"),
        })
    }

    fn layer_norm(&mut self, node: &Node, epsilon: f32) -> Result<Var<'b>> {
        let [x, gain, bias] = [0, 1, 2].map(|input| self.value_as(node.inputs[input], DataType::Float32));
        let (x, gain, bias) = (x?, gain?, bias?);
        let are_constant = node.inputs[1..].iter().all(|&id| self.function.constant(id).is_some());
        let normed = x.map("layer_norm", |places| {
            let epsilon = Value::numbers(DataType::Float32, &[], [epsilon.into()]);
            let affine = if are_constant { arguments![gamma: gain, beta: bias] } else { Vec::new() };
            arguments![axes: ints([places[x.rank() - 1]]), epsilon: epsilon].into_iter().chain(affine).collect()
        });
        Ok(if are_constant { normed } else { normed * gain + bias })
    }

    /// Rows that are written into a cache, each at a place of its own.
    fn append(&mut self, at: usize, node: &Node) -> Result<Var<'b>> {
        let (state, inputs) = (self.caches[&node.inputs[0]], self.inputs(node)?);
        let [rows, updates] = [inputs[0], inputs[2]].map(|x| x.cast(DataType::Float16));
        let data = rows.scatter(inputs[1], updates, "update", false);
        self.builder.run("write_state", arguments![input: state, data: data], Vec::new(), &[]);
        Ok(self.read(state, Id::of(at)))
    }

    fn read(&mut self, state: Var<'b>, id: Id) -> Var<'b> {
        self.caches.insert(id, state);
        self.builder.run("read_state", arguments![input: state], Vec::new(), &[state])[0]
    }

    fn branch(&mut self, node: &Node, bodies: [&Function; 2], half: bool) -> Result<Vec<Var<'b>>> {
        let (builder, inputs, mut results) = (self.builder, self.inputs(node)?, Vec::new());
        let block = |body| {
            builder.block(&[], |_| {
                results = translate(builder, body, inputs[1..].iter().copied().map(Source::Tensor), half)?;
                Ok(results.clone())
            })
        };
        let blocks = bodies.into_iter().map(block).collect::<Result<_>>()?;
        Ok(builder.run("cond", arguments![pred: inputs[0].scalar()], blocks, &results))
    }

    /// The loop carries its condition too.
    fn repeat(&mut self, node: &Node, body: &Function, half: bool) -> Result<Vec<Var<'b>>> {
        let (builder, inputs) = (self.builder, self.inputs(node)?);
        let (carried, fixed) = inputs.split_at(1 + node.types.len());
        let test = builder.block(carried, |own| Ok(vec![own[0].scalar()]))?;
        let trip = builder.block(carried, |own| {
            translate(builder, body, own[1..].iter().chain(fixed).copied().map(Source::Tensor), half)
        })?;
        Ok(builder.run("while_loop", arguments![loop_vars: carried], vec![test, trip], carried).split_off(1))
    }

    fn inputs(&mut self, node: &Node) -> Result<Vec<Var<'b>>> {
        node.inputs.iter().map(|&id| self.value(id)).collect()
    }

    fn value(&mut self, id: Id) -> Result<Var<'b>> {
        self.value_as(id, held_as(self.function.ty(id).dtype))
    }

    fn value_as(&mut self, id: Id, dtype: DataType) -> Result<Var<'b>> {
        self.values.get(&id).map(|value| value.cast(dtype)).map_or_else(|| Ok(self.constant(id, dtype)?.0), Ok)
    }

    fn constant(&mut self, id: Id, dtype: DataType) -> Result<(Var<'b>, bool)> {
        if let Some(&known) = self.constants.get(&(id, dtype)) {
            return Ok(known);
        }
        let ty = self.function.ty(id);
        let constant =
            self.define(id, dtype, ty.shape.is_empty().then(|| Arrangement::reshaped(&[1])), &shape_of(ty))?;
        self.constants.insert((id, dtype), constant);
        Ok(constant)
    }

    fn define(
        &self,
        id: Id,
        dtype: DataType,
        arrangement: Option<Arrangement>,
        shape: &[Dim],
    ) -> Result<(Var<'b>, bool)> {
        let node = self.function.node(id);
        let Op::Constant { value } = &node.op else { bail!(Graph, "{} has no value", node.describe()) };
        let title = node.title().map_or("weight".into(), |title| identifier(title));
        self.builder.weight(value, &title, dtype, (arrangement.as_ref(), shape)).at(|| node.describe())
    }
}
