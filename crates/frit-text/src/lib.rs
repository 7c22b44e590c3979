//! Text on its way into and out of a model: tokenizers, chat templates, sampling, formats and tool calls.
//!
//! Everything is read from a model's [`Files`](frit_base::Files), under their Hugging Face names.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod calls;
mod config;
mod constraint;
mod content;
mod conversation;
mod detokenize;
mod dialect;
mod grammar;
mod marker;
mod number;
mod passage;
mod plan;
mod python;
mod quote;
mod reader;
mod sample;
mod stop;
mod template;
#[cfg(test)]
mod testing;
mod text;
mod tokenizer;
mod transcript;

pub use config::Defaults;
pub use constraint::Constraint;
pub use conversation::{Conversation, Message, ToolCall};
pub use detokenize::{Detokenizer, Spellings};
pub use passage::{Framer, Passage};
pub use plan::{Plan, ReplyFormat, Shape, ToolChoice};
pub use reader::{Piece, ReplyReader};
pub use sample::{Sampler, Sampling};
pub use stop::StopStrings;
pub use template::{ChatTemplate, Expansion};
pub use text::Text;
pub use tokenizer::{Tokenizer, Tokenizing};
pub use transcript::Exchange;
