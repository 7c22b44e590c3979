//! Write the part of a model that is no graph, as a program that its frit package carries.
//!
//! A program is a `cdylib` for `wasm32-unknown-unknown`. It starts afresh for each request. This one answers
//! `generate` with a decoding loop of its own:
//!
//! ```no_run
//! use frit_guest::{Cache, Outcome, Output, Request, give, prompt, sample};
//!
//! frit_guest::program!(decode);
//!
//! fn decode(_: Request) -> Outcome {
//!     let (mut cache, mut ids) = (Cache::new("step"), prompt());
//!     loop {
//!         let id = sample(&cache.step(&ids, 1), 0);
//!         // At an end token, a stop string or the limit of tokens, frit ends the program here.
//!         give(Output::Token(id));
//!         ids = vec![id];
//!     }
//! }
//! ```
//!
//! No function here returns an error. A call that fails, as one with an unknown name does, ends the program, and the
//! request fails with the cause.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/programs.md")]
struct Manual;

mod cache;
mod link;
mod protocol;
mod tensor;

use std::collections::BTreeMap;
use std::convert::Infallible;

use serde::de::DeserializeOwned;

pub use crate::cache::Cache;
use crate::link::{Held, call};
#[doc(hidden)]
pub use crate::protocol::{Call, Description, Handle};
pub use crate::protocol::{Message, Output, Request};
pub use crate::tensor::{Element, Tensor};

/// How a program ends. An error becomes that of the request.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Makes a `fn(Request) -> Outcome` the program.
#[macro_export]
macro_rules! program {
    ($function:path) => {
        const _: () = {
            #[unsafe(export_name = "answer")]
            extern "C" fn exported() {
                $crate::start($function)
            }
        };
    };
}

#[doc(hidden)]
pub fn start(answer: fn(Request) -> Outcome) {
    std::panic::set_hook(Box::new(|panic| call(&Call::Panic(panic.to_string()))));
    answer(call(&Call::Request)).unwrap_or_else(|error| call(&Call::Fail(error.to_string())));
}

/// An option of the request, such as `beams`, if it is set. The entry must list it.
pub fn option<T: DeserializeOwned>(name: &str) -> Option<T> {
    call(&Call::Option(name.into()))
}

/// Adds to the answer.
pub fn give(output: Output) {
    // JSON has no such number.
    assert!(!matches!(output, Output::Score(score) if !score.is_finite()), "a score is not finite: {output:?}");
    let mut lent = Vec::new();
    let Ok(output) = output.try_map(|tensor| lend(tensor, &mut lent));
    call(&Call::Give(output))
}

/// The handle of a tensor, which stays valid for as long as `lent` lives.
fn lend(tensor: Tensor, lent: &mut Vec<Tensor>) -> Result<Handle, Infallible> {
    Ok(tensor.0.0).inspect(|_| lent.push(tensor))
}

/// Writes to frit's log, at the level `debug`.
pub fn log(message: &str) {
    call(&Call::Log(message.into()))
}

/// A file of the package, as a vector of `u8`.
pub fn file(name: &str) -> Tensor {
    call(&Call::File(name.into()))
}

/// A weight that the entry lists. A packed one comes as `f32`.
pub fn weight(name: &str) -> Tensor {
    call(&Call::Weight(name.into()))
}

/// Runs a function that keeps no state, and gives all its outputs.
pub fn run<'a>(function: &str, inputs: impl IntoIterator<Item = (&'a str, &'a Tensor)>) -> BTreeMap<String, Tensor> {
    let inputs = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor.0.0)).collect();
    call(&Call::Run { function: function.into(), inputs })
}

/// Asks the package's entry for another task, whose answer comes a part at a time. Dropping that ends it.
pub fn ask(request: Request) -> impl Iterator<Item = Output> {
    let mut lent = Vec::new();
    let Ok(request) = request.try_map(|tensor| lend(tensor, &mut lent));
    let answer: Held = call(&Call::Ask(request));
    std::iter::from_fn(move || {
        let answer = &answer;
        call(&Call::Next(answer.0))
    })
}

/// The tokens that a language model would be given for this request: its prompt, or its chat through the template.
pub fn prompt() -> Vec<u32> {
    call(&Call::Prompt)
}

/// The ids of `text`, in which control tokens count, with the BOS or EOS that the tokenizer adds.
pub fn tokenize(text: &str) -> Vec<u32> {
    call(&Call::Tokenize { text: text.into(), plain: false })
}

/// The ids of `text` alone. The spelling of a control token is read as text.
pub fn tokenize_plain(text: &str) -> Vec<u32> {
    call(&Call::Tokenize { text: text.into(), plain: true })
}

/// The text of `ids`, without their control tokens.
pub fn detokenize(ids: &[u32]) -> String {
    call(&Call::Detokenize(ids.into()))
}

/// Chooses an index in one row of `f32` logits, with the request's temperature, seed, penalties and the like.
pub fn sample(logits: &Tensor, row: usize) -> u32 {
    call(&Call::Sample { logits: logits.0.0, row })
}

/// The next `count` samples of the recording to transcribe, as a vector of `f32`. There are fewer only at its end.
pub fn listen(count: usize) -> Tensor {
    call(&Call::Listen(count))
}
