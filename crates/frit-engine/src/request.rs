//! What a generation is asked for, and how it ends.

use frit_base::{Result, ensure};
use frit_text::Sampling;

/// The most rivals that are listed for a token.
const MAX_RIVALS: usize = 20;
const MAX_BEAMS: usize = 64;

/// How to go on from a prompt.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// How to choose tokens.
    pub sampling: Sampling,
    /// Fixes the random choices.
    pub seed: Option<u64>,
    /// The most tokens to generate.
    pub max_tokens: Option<usize>,
    /// Taken from the logit of each token that has been generated.
    pub presence_penalty: f32,
    /// The same, for each time that it has been.
    pub frequency_penalty: f32,
    /// Added to the logits of these tokens.
    pub logit_bias: Vec<(u32, f32)>,
    /// Rates each token, with so many rivals.
    pub logprobs: Option<usize>,
    /// Searches this many continuations side by side, in place of sampling.
    pub beams: Option<usize>,
    /// A finished beam's log-probability is divided by its length to this power.
    pub length_penalty: f32,
    /// Whether tokens may be guessed ahead.
    pub speculates: bool,
}

impl Request {
    pub(crate) fn check(&self) -> Result<()> {
        let Self { presence_penalty, frequency_penalty, length_penalty, .. } = *self;
        for (name, value) in [("presence", presence_penalty), ("frequency", frequency_penalty)] {
            ensure!(value.abs() <= 100.0, Input, "the {name} penalty must be from -100 to 100, not {value}");
        }
        ensure!(length_penalty.abs() <= 10.0, Input, "the length penalty must be from -10 to 10, not {length_penalty}");
        for (id, bias) in &self.logit_bias {
            ensure!(*bias <= 1e4, Input, "the bias of token {id} must be a number up to 10000, not {bias}");
        }
        let (rivals, beams) = (self.logprobs.unwrap_or(0), self.beams.unwrap_or(1));
        ensure!(rivals <= MAX_RIVALS, Input, "logprobs lists at most {MAX_RIVALS} tokens, not {rivals}");
        ensure!((1..=MAX_BEAMS).contains(&beams), Input, "a search takes 1 to {MAX_BEAMS} beams, not {beams}");
        Ok(())
    }

    /// Whether it has a bias, or a penalty for presence or frequency.
    pub fn changes_logits(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 || !self.logit_bias.is_empty()
    }
}

/// Why a [`Generation`](crate::Generation) ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose an end token, or the format is complete.
    End,
    /// As `End`, and the model has called tools.
    ToolCalls,
    /// The text reached a stop string.
    Stop,
    /// As many tokens were generated as were allowed.
    MaxTokens,
    /// The context, or the memory for it, has no room for another token.
    ContextFull,
    /// [`Cancel::cancel`](crate::Cancel::cancel) was called.
    Cancelled,
}

impl Finish {
    /// What JSON and the bindings call it.
    #[doc(hidden)]
    pub const fn name(self) -> &'static str {
        match self {
            Self::End => "end",
            Self::ToolCalls => "tool_calls",
            Self::Stop => "stop",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
            Self::Cancelled => "cancelled",
        }
    }
}

/// What ends a sequence.
pub(crate) struct Ends {
    pub tokens: Vec<u32>,
    /// The most tokens that are generated, and what it is called to have reached them.
    pub limit: (usize, Finish),
}

impl Ends {
    /// Why `id`, the last of `count` generated tokens, ends the sequence.
    pub fn after(&self, id: u32, count: usize) -> Option<Finish> {
        if self.tokens.contains(&id) { Some(Finish::End) } else { (count >= self.limit.0).then_some(self.limit.1) }
    }
}
