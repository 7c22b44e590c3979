//! The state of one sequence, as inputs and outputs.

use frit_base::{Result, bail, ensure};
use frit_ir::{Attention, DType, Dim, Function, Graph, Id, Op, State, StateKind, Storage, Value};

use super::replay::{Sizes, replay};
use super::{Carried, attention, filled, guarded};

/// A cache becomes `[context, heads, width]`, and a recurrent state keeps its shape. Going past the context gives NaN.
pub(super) fn carry(function: &Function, context: usize) -> Result<(Function, Vec<Carried>)> {
    if function.states.is_empty() {
        return Ok((function.clone(), Vec::new()));
    }
    let graph = Graph::new();
    let own = Vec::from_iter(function.inputs().into_iter().map(|(name, ty)| graph.input(&name, ty.dtype, ty.shape)));
    let mut held = function.states.iter().map(|state| declare(&graph, state, context)).collect::<Result<Vec<_>>>()?;
    let (mut own, mut slot, mut fits) = (own.into_iter(), None, None);
    let is_cache = |&id: &Id| matches!(function.node(id).op, Op::Read { .. });

    let outputs = replay(&graph, function, Sizes::new(), |node, inputs, _| {
        let place = || node.describe();
        let nests = |body: &&Function| body.nodes().iter().any(|inner| inner.op.uses_state());
        ensure!(!node.op.bodies().iter().any(nests), Unsupported, "{}: its state cannot be taken out", place());
        if node.op.uses_state() {
            let at = usize::from(node.op.writes_state());
            let is_alone = inputs[at].dim(0) == 1.into() && *slot.get_or_insert(node.inputs[at]) == node.inputs[at];
            ensure!(is_alone, Unsupported, "{}: an export keeps the state of one sequence, in one slot", place());
        }
        let value = match (&node.op, inputs) {
            (Op::Input { .. }, _) => return Ok(Some(own.next().into_iter().collect())),
            (&Op::Append { state }, &[rows, _, past, lengths]) => {
                let (last, total) = (context as i64 - 1, past + lengths);
                fits.get_or_insert_with(|| past.greater_equal(0) & total.less_equal(last + 1));
                let places = (graph.iota(rows.dim(0)) + past).maximum(0).minimum(last);
                held[state] = held[state].scatter(places, rows.cast(held[state].dtype()), None);
                total
            }
            (&Op::Read { state, .. }, _) => held[state].cast(DType::F32),
            (&Op::Load { state }, &[_, past]) => past.equal(0).reshape([0; 0]).select(0.0, held[state]).unsqueeze(0),
            (&Op::Store { state }, &[value, ..]) => {
                held[state] = value.squeeze(0);
                return Ok(Some(Vec::new()));
            }
            (&Op::Attention { options }, &[q, k, v, _, total]) if node.inputs[1..3].iter().all(is_cache) => {
                attend(q, k, v, total, options)
            }
            _ if node.inputs.iter().any(is_cache) => {
                bail!(Unsupported, "{}: only attention without a bias can read an exported cache", place())
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![value]))
    })?;

    outputs.into_iter().for_each(|(name, y)| graph.output(&name, fits.map_or(y, |fits| guarded(fits, y))));
    let carried = function.states.iter().zip(held).map(|(State { name, kind, .. }, value)| {
        let output = format!("next.{name}");
        graph.output(&output, value);
        Carried { input: name.as_str().into(), output: output.into(), kind: *kind }
    });
    let carried = carried.collect();
    Ok((graph.finish()?, carried))
}

fn declare<'g>(graph: &'g Graph, state: &State, context: usize) -> Result<Value<'g>> {
    let dtype = match state.storage {
        Storage::F32 => DType::F32,
        Storage::F16 => DType::F16,
        Storage::Q8 => bail!(Unsupported, "an export keeps keys and values as f16 or f32, not q8"),
    };
    let rows = (state.kind != StateKind::Recurrent).then_some(context);
    Ok(graph.input(&state.name, dtype, rows.iter().chain(&state.shape).map(|&size| Dim::from(size))))
}

/// Attention to the first `total` rows of a cache.
fn attend<'g>(q: Value<'g>, k: Value<'g>, v: Value<'g>, total: Value<'g>, options: Attention) -> Value<'g> {
    let graph = q.graph();
    let (keys, first) = (graph.iota(k.dim(0)), total - q.dim(0));
    let behind = (graph.iota(q.dim(0)) + first).unsqueeze(1) - keys;
    let visible = attention::visible(behind, options).map_or(keys.less(total), |visible| visible & keys.less(total));
    // A weight of zero would not hide a NaN that an earlier sequence left in a row.
    let [k, v] = [k, v].map(|rows| keys.less(total).unsqueeze(1).unsqueeze(2).select(rows, 0.0));
    let (bias, [queries, keys]) = (visible.select(0.0, f32::NEG_INFINITY), [q, k].map(|x| filled(graph, x.dim(0), 1)));
    q.attention(k, v, queries, keys, Some(bias), Attention::full(options.scale))
}
