//! A step of one sequence, from `input_ids` and the number of tokens before them.

use std::collections::HashMap;

use frit_base::{Result, ensure, error};
use frit_ir::{DType, Dim, Function, Graph, Id, Node, Op, dims};
use frit_package::hearing::{AUDIO, AUDIO_INPUTS};
use frit_package::splice;

use super::replay::{Sizes, replay};
use super::sizes::Choices;
use super::{all, filled, guarded};

pub(super) const TOKENS: &str = "tokens";
const GIVEN: &str = splice::INPUTS[1];

/// The outputs are `[1, wanted, vocabulary]`, for the last tokens. A decoder of speech takes what its [`listener`] gives.
pub(super) fn step(function: &Function, encoder: Option<&Function>, choices: &mut Choices) -> Result<Function> {
    let batch = choices.take("batch")?.unwrap_or(1);
    ensure!(batch == 1, Unsupported, "a language model is exported for one sequence, not a batch of {batch}");
    choices.by_default(TOKENS, 1);
    let tokens = Dim::from(TOKENS);
    let wanted = choices.take("wanted")?.map_or(tokens.clone(), |wanted| tokens.at_most(wanted));
    let frames = encoder.map_or(0.into(), |encoder| encoder.ty(encoder.outputs[0].1).shape[0].clone());
    let mut sizes = Sizes::from([("sequences".into(), 1.into()), ("wanted".into(), wanted.clone())]);
    sizes.insert("frames".into(), frames.clone());
    let splices = choices.has(GIVEN);
    if !splices {
        sizes.insert(GIVEN.into(), 0.into());
    }

    let graph = Graph::from(Function::with_states(&function.states));
    let (ids, past) = (graph.input("input_ids", DType::I64, dims![1, &tokens]), graph.input("past", DType::I64, [1]));
    let mut heard = HashMap::new();
    let outputs = replay(&graph, function, sizes, |node, inputs, _| {
        let value = match &node.op {
            Op::Input { name, ty } => match &**name {
                "tokens" => ids.squeeze(0),
                "positions" => graph.iota(&tokens) + past,
                "past" => past,
                "lengths" | "queries" => filled(&graph, &tokens, 1),
                "rows" => graph.iota(&wanted) + (&tokens - &wanted),
                name if splices && splice::INPUTS.contains(&name) => return Ok(None),
                _ => graph.scalar(ty.dtype, 0.0).broadcast(&ty.shape),
            },
            Op::Scatter { .. } if inputs[1].dim(0).as_size() == Some(0) => inputs[0],
            // All rows are wanted.
            Op::Gather { .. } if wanted == tokens && is_input(function, node.inputs[1], "rows") => inputs[0],
            &Op::Append { state } if holds_audio(function, node) => {
                heard.insert(state, graph.input(&heard_name(function, state), DType::F32, inputs[0].shape()));
                filled(&graph, &frames, 1)
            }
            Op::Read { state, .. } if holds_audio(function, node) => {
                *heard.get(state).ok_or_else(|| error!(Graph, "the audio is read before it is appended"))?
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![value]))
    })?;
    for (name, rows) in outputs {
        let are_tokens = all(ids.greater_equal(0) & ids.less(rows.dim(-1)));
        graph.output(&name, guarded(are_tokens, rows.unsqueeze(0)));
    }
    frit_opt::prune(&graph.finish()?)
}

/// An encoder of speech that goes on to the keys and values of its `decoder`, which so need not compute them each step.
pub(super) fn listener(encoder: &Function, decoder: &Function) -> Result<Function> {
    let mut projections = decoder.clone();
    projections.outputs = Vec::from_iter(decoder.nodes().iter().filter_map(|node| match node.op {
        Op::Append { state } if holds_audio(decoder, node) => Some((heard_name(decoder, state).into(), node.inputs[0])),
        _ => None,
    }));
    let names = Vec::from_iter(projections.outputs.iter().map(|(name, _)| name.to_string()));
    let projections = Graph::from(projections).extract(&[AUDIO], &Vec::from_iter(names.iter().map(String::as_str)))?;
    Graph::from(encoder.clone()).chain(&projections)?.finish()
}

fn is_input(function: &Function, id: Id, wanted: &str) -> bool {
    matches!(&function.node(id).op, Op::Input { name, .. } if **name == *wanted)
}

fn holds_audio(function: &Function, node: &Node) -> bool {
    node.inputs.iter().any(|&id| is_input(function, id, AUDIO_INPUTS[1]))
}

fn heard_name(function: &Function, state: usize) -> String {
    format!("{AUDIO}.{}", function.states[state].name)
}
