//! The calling convention of an encoder, and how it reads text.
//!
//! A batch has one flat token axis and no padding for its own sake. Its sequences lie end to end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The `i64` vectors with an entry for each token: its id, its type, its place in its sequence, and that sequence.
pub const TOKEN_INPUTS: [&str; 4] = ["tokens", "types", "positions", "owners"];
/// Those with an entry for each sequence: its length, and how many of its first tokens pooling leaves out.
pub const SEQUENCE_INPUTS: [&str; 2] = ["lengths", "skipped"];

/// An output of `embed`: `f32[tokens, width]`.
pub const HIDDEN: &str = "last_hidden_state";
/// An output of `embed`: `f32[sequences, dimensions]`.
pub const EMBEDDING: &str = "sentence_embedding";
/// An output of `rerank`: `f32[sequences, labels]`.
pub const LOGITS: &str = "logits";
/// An output of `rerank`: the logits after the model's activation.
pub const SCORES: &str = "scores";

/// How an encoder turns text into tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading {
    /// The most tokens that the model has positions for.
    pub context: usize,
    /// The length that a text is cut to, unless the caller gives another.
    pub max_length: usize,
    /// Whether text is put in lower case first.
    pub lowercase: bool,
    /// Whether tokens have the types that the tokenizer gives them, and not all 0.
    pub token_types: bool,
    /// What may go in front of a text, by name.
    pub prompts: BTreeMap<String, String>,
    /// The name of the prompt that does unless the caller gives another.
    pub default_prompt: Option<String>,
    /// Whether a prompt's tokens are pooled with those of the text.
    pub pools_prompt: bool,
    /// The token that fills each text up to `context`, for a model that was trained to read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub padding: Option<String>,
}
