//! How far one language model is from another.

use frit_bake::Predictions;
use frit_base::{ProgressUnit, Result, ensure};
use frit_ir::step::LOGITS;

use crate::{CompareOptions, Fidelity, Model, Tensor};

impl Model {
    /// Compares this model's predictions of each token of `text` with those of `source`, whose tokenizer reads it.
    pub fn compare(&self, source: &Self, text: &str, options: &CompareOptions) -> Result<Fidelity> {
        let (own, other) = (self.language()?, source.language()?);
        let (vocabulary, window) =
            (other.vocab(), options.window.unwrap_or(512.min(own.context()).min(other.context())));
        ensure!(
            own.vocab() == vocabulary,
            Input,
            "the model knows {} tokens, but its source {vocabulary}",
            own.vocab()
        );
        let opening = source.tokenizer().opening()?;
        ensure!(window >= opening.len() + 2, Input, "a window of {window} tokens leaves nothing to predict");
        // Tokenizing costs far more memory than text, and no token is this long.
        let text = &text[..text.floor_char_boundary(options.max_tokens.unwrap_or(usize::MAX).saturating_mul(256))];
        let mut ids = source.tokenizer().encode_plain(text)?;
        ids.truncate(options.max_tokens.unwrap_or(usize::MAX));

        let (mut predictions, pieces) = (Predictions::default(), ids.chunks(window - opening.len()));
        let total = pieces.len() as u64;
        for (done, piece) in (1..).zip(pieces) {
            let ids: Vec<i64> = opening.iter().chain(piece).map(|&id| id.into()).collect();
            let inputs = [("input_ids", Tensor::new(&[1, ids.len()], ids.clone())?)];
            let (wanted, found) = (source.run(inputs.clone())?, self.run(inputs)?);
            let next = ids[1..].iter().map(|&id| id as usize);
            predictions.add(wanted[LOGITS].values()?, found[LOGITS].values()?, vocabulary, next)?;
            options.progress.report("comparing", done, total, ProgressUnit::Steps);
        }
        predictions.fidelity()
    }
}
