//! An encoder on the padded tensors that a `transformers` tokenizer gives.

use std::collections::BTreeMap;

use frit_base::{Context, Result, bail, ensure, error, unknown};
use frit_ir::{DType, Tensor};
use frit_text::Passage;

use super::{Encoder, Sequence};
use crate::Tensors;

const IDS: &str = "input_ids";
const MASK: &str = "attention_mask";
const TYPES: &str = "token_type_ids";
/// The tensors that an encoder takes. Only the first is needed.
pub const PADDED_INPUTS: [&str; 3] = [IDS, MASK, TYPES];

impl Encoder {
    /// Takes `input_ids`, and `attention_mask` and `token_type_ids` if there are any. Padding is not computed, and
    /// its hidden states are zero.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let sequences = unpad(inputs, self.reading.context)?;
        let (batch, len) = (sequences.len(), inputs[IDS].shape()[1]);
        let suits = self.reading.padding.is_none() || sequences.iter().all(|it| it.passage.ids.len() == len);
        ensure!(suits, Input, "the model was trained to read its padding, so input '{MASK}' must be all ones");

        let mut outputs = BTreeMap::new();
        for (name, width) in &self.outputs {
            let shape = if self.by_token.contains(name) { vec![batch, len, *width] } else { vec![batch, *width] };
            let (mut values, count) = (Vec::new(), shape.iter().fold(1usize, |count, &dim| count.saturating_mul(dim)));
            ensure!(values.try_reserve_exact(count).is_ok(), OutOfMemory, "out of memory: cannot hold {name}{shape:?}");
            outputs.insert(name.clone(), (shape, values));
        }
        self.encode(sequences.into_iter().map(Ok), "row", None, &mut |sequence, name, own| {
            if let Some((shape, values)) = outputs.get_mut(name) {
                values.extend(own);
                values.resize((sequence.number + 1) * shape[1..].iter().product::<usize>(), 0.0f32);
            }
            Ok(())
        })?;
        outputs.into_iter().map(|(name, (shape, values))| Ok((name, Tensor::new(&shape, values)?))).collect()
    }
}

/// The sequences in some [`PADDED_INPUTS`], for a model with `context` positions.
pub fn unpad(inputs: &Tensors, context: usize) -> Result<Vec<Sequence>> {
    if let Some(stray) = inputs.keys().find(|name| !PADDED_INPUTS.contains(&name.as_str())) {
        bail!(Input, "{}", unknown("input", stray, PADDED_INPUTS));
    }
    let ids = inputs.get(IDS).ok_or_else(|| error!(Input, "input '{IDS}' (i64[batch, tokens]) is missing"))?;
    let &[batch, len @ (1..)] = ids.shape() else {
        bail!(Input, "input '{IDS}' must be i64[batch, tokens], but it is {}{:?}", ids.dtype(), ids.shape());
    };
    let numbers = |name, default| match inputs.get(name) {
        Some(tensor) => unsigned(tensor, ids.shape()).at(|| format!("input '{name}'")),
        None => Ok(vec![default; batch * len]),
    };
    let (ids, mask, types) = (numbers(IDS, 0)?, numbers(MASK, 1)?, numbers(TYPES, 0)?);
    let sequences = mask.chunks(len).enumerate().map(|(number, mask)| {
        let kept = mask.iter().take_while(|&&flag| flag == 1).count();
        let is_padding = kept > 0 && mask[kept..].iter().all(|&flag| flag == 0);
        ensure!(is_padding, Input, "row {number} of input '{MASK}' must be ones, and then only zeros");
        ensure!(kept <= context, Limit, "row {number} has {kept} tokens, but the model has {context} positions");
        let [ids, types] = [&ids, &types].map(|all| all[number * len..][..kept].to_vec());
        Ok(Sequence { number, passage: Passage { ids, types, lost: 0 }, skipped: 0 })
    });
    sequences.collect()
}

fn unsigned(tensor: &Tensor, shape: &[usize]) -> Result<Vec<u32>> {
    let fits = tensor.dtype() == DType::I64 && tensor.shape() == shape;
    ensure!(fits, Input, "it must be i64{shape:?}, but it is {}{:?}", tensor.dtype(), tensor.shape());
    let narrow = |&value: &i64| u32::try_from(value).map_err(|_| error!(Input, "{value} is out of range"));
    tensor.values()?.iter().map(narrow).collect()
}
