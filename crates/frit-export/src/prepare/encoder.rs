//! An encoder on the padded tensors that `frit run` takes.
//!
//! Each row is two sequences, its text and its padding, so that pooling stays right. Attention instead sees whole
//! rows, with a mask.

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Function, Graph, Op, Value, dims};
use frit_package::encoder::Reading;

use super::replay::{Sizes, replay};
use super::sizes::Choices;
use super::{all, filled, guarded};

pub(super) fn padded(function: &Function, reading: &Reading, choices: &mut Choices) -> Result<Function> {
    let reads_padding = reading.padding.is_some();
    choices.by_default("batch", 1);
    choices.by_default("tokens", if reads_padding { reading.context } else { reading.max_length });
    choices.limit("tokens", reading.context, "the model's number of positions")?;

    let (graph, batch, tokens) = (Graph::new(), Dim::from("batch"), Dim::from("tokens"));
    let (sequences, count) = (&batch * 2, &batch * &tokens);
    let declare = |name| graph.input(name, DType::I64, [&batch, &tokens]);
    let (ids, places) = (declare("input_ids"), graph.iota(&tokens));
    let mask = if reads_padding { graph.size(1).broadcast(ids.shape()) } else { declare("attention_mask") };
    let (kept, is_text) = (mask.sum(1), mask.equal(1));
    let bias = is_text.select(0.0, f32::NEG_INFINITY).reshape(dims![&batch, 1, 1, &tokens]);
    let is_valid = all(places.less(kept.maximum(1)).cast(DType::I64).equal(mask));

    let used = function.needed(function.outputs.iter().map(|(_, id)| id.node), &[]);
    let is_types = |op: &Op| matches!(op, Op::Input { name, .. } if **name == *"types");
    let has_types = function.nodes().iter().zip(used).any(|(node, used)| used && is_types(&node.op));
    let types = has_types.then(|| declare("token_type_ids"));
    let by_sequence = |id| function.ty(id).shape.first() == Some(&"sequences".into());
    let sizes = Sizes::from([("tokens".into(), count.clone()), ("sequences".into(), sequences.clone())]);
    let outputs = replay(&graph, function, sizes, |node, inputs, _| {
        let value = match (&node.op, inputs) {
            (Op::Input { name, ty }, _) => match &**name {
                "tokens" => ids,
                "types" => types.unwrap_or(ids),
                "positions" => places.broadcast(ids.shape()),
                "owners" => (graph.iota(&batch) * 2 + 1).unsqueeze(1) - mask,
                "lengths" => kept.concat(&[graph.size(&tokens) - kept], 1),
                _ => filled(&graph, 0, &sequences),
            }
            .reshape(&ty.shape),
            (&Op::Attention { options }, &[q, k, v, ref rest @ ..]) => {
                ensure!(rest.len() == 2, Unsupported, "{}: an encoder's attention has a bias", node.describe());
                let lengths = filled(&graph, &tokens, &batch);
                q.attention(k, v, lengths, lengths, (!reads_padding).then_some(bias), options)
            }
            // The last row's padding may be empty, and then starts past the end.
            (&Op::Gather { axis }, &[x, indices]) if by_sequence(node.inputs[1]) => {
                x.gather(axis as isize, indices.minimum(x.dim(axis as isize) - 1))
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![value]))
    })?;
    for ((name, rows), &(_, source)) in outputs.into_iter().zip(&function.outputs) {
        let value = if by_sequence(source) { texts(rows, &batch) } else { tokens_of(rows, is_text) };
        graph.output(&name, if reads_padding { value } else { guarded(is_valid, value) });
    }
    graph.finish()
}

/// The rows of the texts, without those of their padding.
fn texts<'g>(rows: Value<'g>, batch: &Dim) -> Value<'g> {
    rows.reshape(dims![batch, rows.dim(1) * 2]).slice(1, 0, rows.dim(1))
}

/// `[batch, tokens, width]`, with zeros for the padding.
fn tokens_of<'g>(rows: Value<'g>, is_text: Value<'g>) -> Value<'g> {
    is_text.unsqueeze(2).select(rows.reshape([is_text.dim(0), is_text.dim(1), rows.dim(1)]), 0.0)
}
