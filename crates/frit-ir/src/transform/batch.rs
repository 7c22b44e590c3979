//! A function of one entry, as a function of a batch of them.

use frit_base::{Result, ensure, error};

use crate::{DType, Dim, Function, Graph, Node, Op, Type, Value};

/// A value, which has the batch as a further first axis if the flag is set.
type Lifted<'g> = (Value<'g>, bool);

pub(super) fn map<'g>(
    graph: &'g Graph,
    body: &Function,
    mapped: &[Value<'g>],
    shared: &[Value<'g>],
    size: Dim,
) -> Result<Vec<Value<'g>>> {
    graph.draft().map(drop)?;
    let is_closed = body.states.is_empty() && body.inputs().len() == mapped.len() + shared.len();
    ensure!(is_closed, Graph, "the body of a vmap cannot declare inputs or state");
    let arguments = mapped.iter().map(|&value| (value, true)).chain(shared.iter().map(|&value| (value, false)));
    let batch = Batch { graph, size };
    Ok(batch.function(body, &arguments.collect::<Vec<_>>())?.into_iter().map(|result| batch.whole(result)).collect())
}

struct Batch<'g> {
    graph: &'g Graph,
    size: Dim,
}

impl<'g> Batch<'g> {
    fn function(&self, function: &Function, arguments: &[Lifted<'g>]) -> Result<Vec<Lifted<'g>>> {
        let (mut flags, mut varies) = (arguments.iter().map(|&(_, flag)| flag), Vec::new());
        for node in function.nodes() {
            let is_mapped = matches!(node.op, Op::Input { .. }) && flags.next() == Some(true);
            varies.push(is_mapped || node.inputs.iter().any(|id| varies[id.node]));
        }
        let resists = |node: &Node| match node.op {
            Op::FakeQuantize { .. } => node.inputs[1..].iter().any(|id| varies[id.node]),
            Op::Custom { op, .. } => !op.is_transparent(),
            _ => !node.op.bodies().is_empty() || !node.op.declares().is_empty(),
        };
        if function.nodes().iter().zip(&varies).any(|(node, &varies)| varies && resists(node)) {
            return Ok(self.one_by_one(function, arguments));
        }
        let (mut arguments, mut values) = (arguments.iter().copied(), Vec::<Vec<Lifted<'g>>>::new());
        for node in function.nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|id| values[id.node][id.output]).collect();
            values.push(match node.op {
                Op::Input { .. } => arguments.next().into_iter().collect(),
                _ => self.graph.within(node.scope.as_deref(), || self.node(function, node, &inputs))?,
            });
            self.graph.draft().map(drop)?;
        }
        Ok(function.outputs.iter().map(|(_, id)| values[id.node][id.output]).collect())
    }

    fn one_by_one(&self, function: &Function, arguments: &[Lifted<'g>]) -> Vec<Lifted<'g>> {
        let (first, count) = (self.graph.scalar(DType::I64, 0.0), function.outputs.len());
        let given: Vec<_> = [first].into_iter().chain(arguments.iter().map(|&(value, _)| value)).collect();
        let results =
            self.graph.scan(first.less(self.size.clone()), &given, &self.graph.new_symbol(), count, |given| {
                let (index, next) = (given[0], given[0] + 1);
                let entries = given[1..].iter().zip(arguments);
                let entries: Vec<_> =
                    entries.map(|(&all, &(_, flag))| if flag { all.gather(0, index) } else { all }).collect();
                [vec![next.less(self.size.clone()), next], index.graph().replay(function, &entries, count, &[])]
                    .concat()
            });
        let types = function.outputs.iter().map(|&(_, id)| function.ty(id));
        results[1..].iter().zip(types).map(|(stack, ty)| (stack.conform(self.before(&ty.shape)), true)).collect()
    }

    fn node(&self, function: &Function, node: &Node, inputs: &[Lifted<'g>]) -> Result<Vec<Lifted<'g>>> {
        let (graph, x): (_, Vec<_>) = (self.graph, inputs.iter().map(|&(value, _)| value).collect());
        if inputs.iter().all(|&(_, flag)| !flag) {
            return Ok(graph
                .apply_many(node.op.clone(), &x, node.types.len())
                .into_iter()
                .map(|y| (y, false))
                .collect());
        }
        let (types, result): (Vec<&Type>, _) =
            (node.inputs.iter().map(|&id| function.ty(id)).collect(), &node.types[0]);
        let (only_first, shape) = (inputs[1..].iter().all(|&(_, flag)| !flag), self.before(&result.shape));
        let whole = || inputs.iter().map(|&input| self.whole(input)).collect::<Vec<_>>();
        // Broadcasting lines axes up from the end, so the batch must stand before all of the result's.
        let aligned = |(&(value, flag), ty): (&Lifted<'g>, &&Type)| match flag {
            true => value.reshape(self.before(&[vec![1.into(); result.rank() - ty.rank()], ty.shape.clone()].concat())),
            false => value,
        };
        let aligned = || inputs.iter().zip(&types).map(aligned).collect::<Vec<_>>();
        let y = match node.op.clone() {
            op @ (Op::Unary { .. } | Op::Cast { .. } | Op::StopGradient | Op::ArgSort { .. } | Op::Pick) => {
                graph.apply(op, &whole())
            }
            op @ (Op::Binary { .. } | Op::Select | Op::MatMul { .. }) => graph.apply(op, &aligned()),
            op @ (Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Hadamard { .. }) if only_first => {
                graph.apply(op, &x)
            }
            op @ (Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. }) if only_first => {
                graph.apply(op, &[&[merged(x[0], 0)], &x[1..]].concat()).reshape(shape)
            }
            Op::Reduce { kind, axis } => graph.apply(Op::Reduce { kind, axis: axis + 1 }, &x),
            Op::CumSum { axis } => graph.apply(Op::CumSum { axis: axis + 1 }, &x),
            Op::Slice { axis, start, len } => graph.apply(Op::Slice { axis: axis + 1, start, len }, &x),
            Op::Concat { axis } => graph.apply(Op::Concat { axis: axis + 1 }, &whole()),
            Op::Transpose { axes } => x[0].transpose([0].into_iter().chain(axes.iter().map(|axis| axis + 1))),
            Op::Reshape { .. } => x[0].reshape(shape),
            Op::Conform { .. } => x[0].conform(shape),
            Op::Broadcast { .. } => aligned()[0].broadcast(shape),
            Op::Stretch { .. } => x[0].stretch(shape),
            Op::Gather { axis } if only_first => x[0].gather(axis as isize + 1, x[1]),
            Op::Gather { axis } if !inputs[0].1 => moved(x[0].gather(axis as isize, x[1]), axis, 0),
            Op::Gather { axis } => {
                let gathered =
                    merged(moved(x[0], 0, axis), axis).gather(axis as isize, self.offset(x[1], &types[0].shape[axis]));
                moved(gathered, axis, 0)
            }
            Op::Scatter { combine } => {
                let all = whole();
                let indices = self.offset(all[1], &types[0].shape[0]);
                merged(all[0], 0).scatter(merged(indices, 0), merged(all[2], 0), combine).reshape(shape)
            }
            // Its decomposition goes through integers, and so would lose the gradient.
            Op::FakeQuantize { axis } if only_first => {
                graph.apply(Op::FakeQuantize { axis: axis.saturating_add(1) }, &x)
            }
            op => {
                let parts = op.decomposition(&types, &[])?;
                return self
                    .function(&parts.ok_or_else(|| error!(Graph, "{} cannot be mapped", node.describe()))?, inputs);
            }
        };
        Ok(vec![(y, true)])
    }

    fn before(&self, shape: &[Dim]) -> Vec<Dim> {
        [std::slice::from_ref(&self.size), shape].concat()
    }

    fn whole(&self, (value, flag): Lifted<'g>) -> Value<'g> {
        if flag { value } else { value.broadcast(self.before(&value.shape())) }
    }

    /// Each entry's indices into its own `len` rows, as indices into the rows of all. One out of range still fails.
    fn offset(&self, indices: Value<'g>, len: &Dim) -> Value<'g> {
        let starts = crate::decompose::along(self.graph.iota(&self.size) * len.clone(), indices, 0);
        self.graph.iota(len).gather(0, indices) + starts
    }
}

/// Makes one axis of `axis` and the next.
fn merged(x: Value<'_>, axis: usize) -> Value<'_> {
    let mut shape = x.shape();
    let pair = axis..shape.len().min(axis + 2);
    shape.splice(pair.clone(), [Dim::product(&x.shape()[pair])]);
    x.reshape(shape)
}

fn moved(x: Value<'_>, from: usize, to: usize) -> Value<'_> {
    let mut axes: Vec<usize> = (0..x.shape().len()).filter(|&axis| axis != from).collect();
    axes.insert(to.min(axes.len()), from);
    x.transpose(axes)
}
