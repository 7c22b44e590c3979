use frit_base::{Result, ensure};
use half::f16;

use crate::kinds::kinds;

/// The most numbers in one row of a cache, or in one recurrent state.
const MAX_NUMBERS: usize = 1 << 26;

/// Memory that outlives a run. The session owns it, and keeps one for each sequence's *slot*.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// What it is called.
    pub name: String,
    /// What it holds.
    pub kind: StateKind,
    /// The shape of one token's row, `[heads, width]`, or of a recurrent state.
    pub shape: Vec<usize>,
    /// How its numbers are kept.
    pub storage: Storage,
}

kinds! {
    /// What a [`State`] holds.
    StateKind {
        Keys "keys" "Attention's keys: a row for each token.",
        Values "values" "Attention's values: a row for each token.",
        Recurrent "recurrent" "One `f32` tensor that sums up all tokens so far, and so cannot be cut back.",
    }
}

kinds! {
    /// How an attention cache keeps its numbers.
    #[derive(Default)]
    Storage {
        F32 "f32" "Exactly.",
        #[default] F16 "f16" "Rounded to `f16`.",
        Q8 "q8" "Rounded to int8, with a scale for each head of each token.",
    }
}

impl State {
    pub(crate) fn check(&self) -> Result<()> {
        let count = self.shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!((1..=MAX_NUMBERS).contains(&count), Limit, "must hold between 1 and {MAX_NUMBERS} numbers");
        if self.kind == StateKind::Recurrent {
            ensure!(self.storage == Storage::F32, Graph, "must be kept as f32");
            return Ok(());
        }
        ensure!(self.shape.len() == 2, Graph, "must have the shape [heads, width], not {:?}", self.shape);
        Ok(())
    }

    /// The bytes of this state after so many tokens, as it is saved on any device.
    ///
    /// A recurrent state is its `f32` numbers. Keys and values are, for each token and then each head, the numbers
    /// as they are stored, and after int8 numbers their `f32` scale. All are little-endian.
    pub fn saved_size(&self, tokens: usize) -> usize {
        if self.kind == StateKind::Recurrent {
            return 4 * self.shape.iter().product::<usize>();
        }
        tokens.saturating_mul(self.shape[0] * self.saved_head())
    }

    fn saved_head(&self) -> usize {
        self.shape[1] * self.storage.size() + if self.storage == Storage::Q8 { 4 } else { 0 }
    }

    /// Refuses saved bytes of the wrong length, or with a number that is not finite.
    pub fn check_saved(&self, tokens: usize, saved: &[u8]) -> Result<()> {
        let (name, found, size) = (&self.name, saved.len(), self.saved_size(tokens));
        ensure!(found == size, Format, "the state '{name}' has {found} bytes, but {tokens} tokens need {size}");
        let all_finite = |bytes: &[u8]| bytes.as_chunks().0.iter().all(|&bytes| f32::from_le_bytes(bytes).is_finite());
        let is_finite = match self.storage {
            Storage::F32 => all_finite(saved),
            Storage::F16 => saved.as_chunks().0.iter().fold(true, |all, &it| all & f16::from_le_bytes(it).is_finite()),
            Storage::Q8 => saved.chunks(self.saved_head()).all(|head| all_finite(&head[self.shape[1]..])),
        };
        ensure!(is_finite, Numeric, "the state '{name}' has a number that is not finite");
        Ok(())
    }
}

impl Storage {
    /// Bytes in one number.
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
            Self::Q8 => 1,
        }
    }

    /// Refuses what would be stored as infinity or NaN, and so spoil even the tokens that do not see it.
    #[inline(always)]
    pub fn check(self, values: &[f32]) -> Result<()> {
        let peak = frit_quant::activations::peak(values);
        ensure!(peak < 1e36, Numeric, "a key or value is {peak:e}, which no cache holds");
        ensure!(
            self != Self::F16 || peak < 65520.0,
            Numeric,
            "a key or value is {peak:e}, which needs a cache of f32, not f16 (--kv f32)"
        );
        Ok(())
    }

    /// Replaces one head of one token by what is read back after storing it.
    pub fn round_trip(self, head: &mut [f32]) {
        match self {
            Self::F32 => {}
            Self::F16 => head.iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32()),
            Self::Q8 => frit_quant::activations::round_together(head),
        }
    }
}
