//! The state that a language model has after some tokens, and the fingerprint that ties it to the model.

use std::hash::Hasher as _;

use frit_base::checksum::{self, Checked, Hasher};
use frit_base::{Result, parallel};
use frit_ir::{Function, Node, Storage, Weight, Weights, text};

use crate::all_threads;

/// What the function of a `generate` entry keeps of a sequence's first tokens.
#[derive(Clone, Debug)]
pub struct SavedPrefix {
    /// The [`fingerprint`] of the model, unless that is the one in the same package.
    pub model: Option<String>,
    /// The name of the [`Storage`] of its keys and values.
    pub cache: String,
    /// The tokens.
    pub tokens: Vec<u32>,
    /// Each of the function's states, as [`State::saved_size`](frit_ir::State::saved_size) describes.
    pub states: Vec<Checked>,
}

/// A hash of a bound function and of every byte of its weights.
///
/// It reads only what the file format specifies, the function's text and the weights' panels, and leaves out what
/// changes no number: the names of nodes, their scopes and the version of the text form. The cache's type is left out too.
pub fn fingerprint(function: &Function) -> Result<String> {
    let mut bare = Function::with_states(&function.states);
    bare.set_cache_storage(Storage::F32);
    for node in function.nodes() {
        bare.push(Node::new(node.op.clone(), node.inputs.clone()))?;
    }
    bare.outputs.clone_from(&function.outputs);
    let mut weights = Weights::new();
    let text = text::print(&bare, &mut weights);

    let mut sums = vec![0; weights.len()];
    let each = weights.values().zip(&mut sums);
    parallel::for_each(all_threads(), each, |(weight, sum)| sum_of(weight).map(|found| *sum = found))?;
    let mut hasher = Hasher::default();
    hasher.write(text.split_once('\n').unwrap_or_default().1.as_bytes());
    sums.iter().for_each(|sum| hasher.write(&sum.to_le_bytes()));
    Ok(format!("{:016x}", hasher.finish()))
}

fn sum_of(weight: &Weight) -> Result<u64> {
    let packed = match weight {
        Weight::Dense(tensor) => return Ok(checksum::sum(tensor.bytes())),
        Weight::Packed(packed) => packed,
    };
    let mut hasher = Hasher::default();
    hasher.write(&serde_json::to_vec(packed.format()).map_err(std::io::Error::from)?);
    packed.stream(1, &mut |panels| {
        hasher.write(panels);
        Ok(())
    })?;
    Ok(hasher.finish())
}
