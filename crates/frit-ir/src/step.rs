//! The calling convention of a decoder, and the checks of its inputs.
//!
//! A step has one flat token axis and no batch axis. It is cut into *segments*, one for each
//! sequence, so a prompt, a decoded token and a batch differ only in their data.

use frit_base::{Result, ensure};

use crate::{DType, Graph, Segments, Value};

/// The inputs of a step, in order. All are `i64` vectors.
pub const INPUTS: [&str; 6] = ["tokens", "positions", "slots", "past", "lengths", "rows"];
/// The output of a step: `f32[wanted, vocabulary]`.
pub const LOGITS: &str = "logits";
/// The most sequences that a session holds at once.
pub const MAX_SLOTS: usize = 1 << 16;

/// The inputs of a step, as values of a graph.
#[derive(Clone, Copy)]
pub struct Step<'g> {
    /// The id of each token.
    pub tokens: Value<'g>,
    /// Each token's place in its sequence.
    pub positions: Value<'g>,
    /// Which tokens belong to which sequence.
    pub segments: Segments<'g>,
    /// The tokens that need logits, as indices into `tokens`.
    pub rows: Value<'g>,
}

impl<'g> Step<'g> {
    /// Declares the inputs.
    pub fn new(graph: &'g Graph) -> Self {
        let sizes = ["tokens", "tokens", "sequences", "sequences", "sequences", "wanted"];
        let [tokens, positions, slots, past, lengths, rows] =
            std::array::from_fn(|index| graph.input(INPUTS[index], DType::I64, [sizes[index]]));
        Self { tokens, positions, segments: Segments { slots, past, lengths }, rows }
    }
}

/// Refuses segment lengths that do not add up to `tokens`.
pub fn check_lengths(lengths: &[i64], tokens: usize) -> Result<()> {
    let total = lengths.iter().try_fold(0usize, |total, &length| total.checked_add(usize::try_from(length).ok()?));
    ensure!(total == Some(tokens), Input, "the segment lengths {lengths:?} do not add up to {tokens} tokens");
    Ok(())
}

/// Refuses a slot that is out of range or given twice.
pub fn check_slots(slots: &[i64]) -> Result<()> {
    for (index, slot) in slots.iter().enumerate() {
        ensure!((0..MAX_SLOTS as i64).contains(slot), Input, "slot {slot} is not between 0 and {}", MAX_SLOTS - 1);
        ensure!(!slots[..index].contains(slot), Input, "slot {slot} is given twice in one step");
    }
    Ok(())
}

/// Refuses to take more tokens from a slot than it holds.
pub fn check_held(slot: i64, wanted: i64, held: usize) -> Result<usize> {
    ensure!((0..=held as i64).contains(&wanted), Input, "slot {slot} holds {held} tokens, not {wanted}");
    Ok(wanted as usize)
}

/// Refuses to go on from a recurrent state anywhere but at its start or its end.
pub fn check_resumes(slot: i64, past: i64, held: usize) -> Result<()> {
    ensure!(
        past == 0 || past == held as i64,
        Input,
        "slot {slot} has a recurrent state after {held} tokens, not {past}"
    );
    Ok(())
}

/// The number of tokens after a segment.
pub fn total(past: i64, length: i64) -> Result<usize> {
    let total =
        past.checked_add(length).filter(|_| past >= 0 && length >= 0).and_then(|total| usize::try_from(total).ok());
    total.ok_or_else(|| frit_base::error!(Input, "{length} tokens cannot follow {past}"))
}
