//! What passes between a program and frit, as JSON. `docs/programs.md` specifies it for other languages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Tensor;

/// What a program is asked, or asks another entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[cfg_attr(feature = "host", serde(deny_unknown_fields))]
pub enum Request<T = Tensor> {
    /// Wants one [`Output::Tensors`].
    #[non_exhaustive]
    Run {
        /// The inputs, by name.
        inputs: BTreeMap<String, T>,
    },
    /// Wants any number of [`Output::Text`] and [`Output::Token`].
    #[non_exhaustive]
    Generate {
        /// The text to go on from.
        prompt: String,
        /// The most of those that will be read.
        max_tokens: Option<usize>,
    },
    /// Wants the same as `Generate`.
    #[non_exhaustive]
    Chat {
        /// The conversation so far.
        messages: Vec<Message>,
        /// The most outputs that will be read.
        max_tokens: Option<usize>,
    },
    /// Wants an [`Output::Vector`] for each text, in order.
    #[non_exhaustive]
    Embed {
        /// The texts.
        texts: Vec<String>,
    },
    /// Wants an [`Output::Score`] for each text, in order.
    #[non_exhaustive]
    Rerank {
        /// What they should answer.
        query: String,
        /// The texts.
        texts: Vec<String>,
    },
    /// Wants an [`Output::Segment`] for each part of the speech, in order.
    #[non_exhaustive]
    Transcribe {
        /// The samples in a second.
        rate: u32,
        /// The sound for another entry, as `f32`. A program gets its own from [`listen`](crate::listen) instead.
        samples: Option<T>,
    },
    /// Wants any number of [`Output::Sound`].
    #[non_exhaustive]
    Speak {
        /// What to say.
        text: String,
    },
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "host", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct Message {
    /// Who speaks, such as `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

/// A part of an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[cfg_attr(feature = "host", serde(deny_unknown_fields))]
pub enum Output<T = Tensor> {
    /// The outputs of a run, by name.
    Tensors(BTreeMap<String, T>),
    /// More text. It counts as one token.
    Text(String),
    /// More of the reasoning that comes before the text. It counts as one token too.
    Thinking(String),
    /// A token of the package's tokenizer, which frit turns into text. An end token ends the answer.
    Token(u32),
    /// The embedding of a text, as `f32` in any shape.
    Vector(T),
    /// How well a text answers the query. Higher is better.
    Score(f32),
    /// Some speech, which starts no sooner than the last has ended.
    #[non_exhaustive]
    Segment {
        /// When it starts, in seconds.
        start: f64,
        /// When it ends.
        end: f64,
        /// What is said.
        text: String,
    },
    /// More sound.
    #[non_exhaustive]
    Sound {
        /// One channel of `f32` from -1 to 1, in any shape.
        samples: T,
        /// The samples in a second, which must be the entry's `rate`.
        rate: u32,
    },
}

/// The number by which a program knows something that frit holds for it.
#[doc(hidden)]
pub type Handle = u32;

/// A call from a program to frit. The functions of this crate say what each does.
#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Call {
    Request,
    Option(String),
    Give(Output<Handle>),
    Fail(String),
    Panic(String),
    Log(String),
    Tensor(Description),
    Describe(Handle),
    Read { tensor: Handle, start: usize, size: usize },
    Free(Handle),
    File(String),
    Weight(String),
    Run { function: String, inputs: BTreeMap<String, Handle> },
    Ask(Request<Handle>),
    Next(Handle),
    Prompt,
    Tokenize { text: String, plain: bool },
    Detokenize(Vec<u32>),
    Cache(String),
    Fork(Handle),
    Truncate { cache: Handle, len: usize },
    Step { cache: Handle, ids: Vec<u32>, rows: usize },
    Sample { logits: Handle, row: usize },
    Listen(usize),
}

#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "host", serde(deny_unknown_fields))]
pub struct Description {
    pub dtype: String,
    pub shape: Vec<usize>,
}

fn map_values<T, U, E>(
    all: BTreeMap<String, T>,
    mut map: impl FnMut(T) -> Result<U, E>,
) -> Result<BTreeMap<String, U>, E> {
    all.into_iter().map(|(name, value)| Ok((name, map(value)?))).collect()
}

impl Message {
    /// A turn in any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

impl<T> Request<T> {
    /// A [`Request::Run`].
    pub fn run(inputs: BTreeMap<String, T>) -> Self {
        Self::Run { inputs }
    }

    /// A [`Request::Generate`].
    pub fn generate(prompt: impl Into<String>, max_tokens: Option<usize>) -> Self {
        Self::Generate { prompt: prompt.into(), max_tokens }
    }

    /// A [`Request::Chat`].
    pub fn chat(messages: Vec<Message>, max_tokens: Option<usize>) -> Self {
        Self::Chat { messages, max_tokens }
    }

    /// A [`Request::Embed`].
    pub fn embed(texts: Vec<String>) -> Self {
        Self::Embed { texts }
    }

    /// A [`Request::Rerank`].
    pub fn rerank(query: impl Into<String>, texts: Vec<String>) -> Self {
        Self::Rerank { query: query.into(), texts }
    }

    /// A [`Request::Transcribe`].
    pub fn transcribe(samples: impl Into<Option<T>>, rate: u32) -> Self {
        Self::Transcribe { rate, samples: samples.into() }
    }

    /// A [`Request::Speak`].
    pub fn speak(text: impl Into<String>) -> Self {
        Self::Speak { text: text.into() }
    }

    /// The name of the task.
    pub fn task(&self) -> &'static str {
        match self {
            Self::Run { .. } => "run",
            Self::Generate { .. } => "generate",
            Self::Chat { .. } => "chat",
            Self::Embed { .. } => "embed",
            Self::Rerank { .. } => "rerank",
            Self::Transcribe { .. } => "transcribe",
            Self::Speak { .. } => "speak",
        }
    }

    /// The same, with its tensors in another form.
    #[doc(hidden)]
    pub fn try_map<U, E>(self, map: impl FnMut(T) -> Result<U, E>) -> Result<Request<U>, E> {
        Ok(match self {
            Self::Run { inputs } => Request::Run { inputs: map_values(inputs, map)? },
            Self::Generate { prompt, max_tokens } => Request::Generate { prompt, max_tokens },
            Self::Chat { messages, max_tokens } => Request::Chat { messages, max_tokens },
            Self::Embed { texts } => Request::Embed { texts },
            Self::Rerank { query, texts } => Request::Rerank { query, texts },
            Self::Transcribe { rate, samples } => Request::Transcribe { rate, samples: samples.map(map).transpose()? },
            Self::Speak { text } => Request::Speak { text },
        })
    }
}

impl<T> Output<T> {
    /// An [`Output::Segment`].
    pub fn segment(start: f64, end: f64, text: impl Into<String>) -> Self {
        Self::Segment { start, end, text: text.into() }
    }

    /// An [`Output::Sound`].
    pub fn sound(samples: T, rate: u32) -> Self {
        Self::Sound { samples, rate }
    }

    /// The same, with its tensors in another form.
    #[doc(hidden)]
    pub fn try_map<U, E>(self, mut map: impl FnMut(T) -> Result<U, E>) -> Result<Output<U>, E> {
        Ok(match self {
            Self::Tensors(all) => Output::Tensors(map_values(all, map)?),
            Self::Text(text) => Output::Text(text),
            Self::Thinking(thought) => Output::Thinking(thought),
            Self::Token(id) => Output::Token(id),
            Self::Vector(vector) => Output::Vector(map(vector)?),
            Self::Score(score) => Output::Score(score),
            Self::Segment { start, end, text } => Output::Segment { start, end, text },
            Self::Sound { samples, rate } => Output::Sound { samples: map(samples)?, rate },
        })
    }
}
