use std::path::PathBuf;

use frit_base::{Progress, options};
use frit_engine::Overrides;

use crate::{
    Budget, Cancel, Container, Device, KvType, Pass, Password, Prefix, Profile, Quant, ReplyFormat, Tensor, ToolChoice,
    WeightsPolicy,
};

options! {
    /// How a [`Session`](crate::Session) runs.
    SessionOptions {
        /// Where to run.
        device: Device,
        /// Whether an op that the GPU has no kernel for runs on the CPU, as it does by default, or is an error.
        host_fallback: Option<bool>,
        /// How many threads to use. The default is one for each physical core that the process may use.
        threads: Option<usize>,
    }
}

options! {
    /// How a [`Model`](crate::Model) is opened.
    ModelOptions {
        /// Where to run.
        device: Device,
        /// Whether an op that the GPU has no kernel for runs on the CPU, as it does by default, or is an error.
        host_fallback: Option<bool>,
        /// How many threads to use. The default is one for each physical core that the process may use.
        threads: Option<usize>,
        /// Quantizes the weights while loading. By default they stay as they are.
        quant: Option<Quant>,
        /// How attention keeps keys and values, in a model that has a cache. The default is `f16`.
        kv: Option<KvType>,
        /// The most tokens in a language model's sequence. The default is its own limit. Memory follows the tokens in use.
        context: Option<usize>,
        /// A smaller model with the same tokenizer, which guesses tokens ahead. It is opened with these options too.
        draft: Option<PathBuf>,
        /// The most bytes of state, for generations and cached prefixes together. The context shrinks to what fits. By
        /// default generations take what they need, and prefixes are kept up to 1 GiB.
        cache_memory: Option<u64>,
        /// The most sequences in one step. Others wait their turn. The default is 32.
        max_batch: Option<usize>,
        /// The work that a package's program may do without progress, in units of about one WebAssembly instruction. The
        /// default is 4 billion.
        program_fuel: Option<u64>,
        /// The most bytes that a package's program may hold for one request. The default is 1 GiB.
        program_memory: Option<u64>,
        /// A sparse autoencoder that was trained on one of the model's values. The model runs on its reconstruction.
        sae: Option<PathBuf>,
        /// Leaves that value as it is, and gives the autoencoder's `features` as one more output of a run.
        sae_output: bool,
        /// Reads the tokenizer at its first use, and not beside compiling. For callers that bring token ids.
        lazy_tokenizer: bool,
        /// Opens a sealed file.
        password: Option<Password>,
        /// The weights of a graph in text form: a safetensors file, or the model that it was printed from.
        weights: Option<PathBuf>,
        /// Adapters to apply to the model in turn, whatever base they name: `.frit` files, PEFT folders or Hub ids.
        adapters: Vec<PathBuf>,
        /// Where an adapter's base is now, if it has moved. It is checked as the one that the adapter names would be.
        base: Option<PathBuf>,
        /// Hears of downloads and other long work.
        progress: Progress,
    }
}

options! {
    /// How a model is [baked](crate::bake).
    BakeOptions {
        /// Models for other tasks, to go in the same file. Each keeps its own weights, tokenizer and card.
        with: Vec<PathBuf>,
        /// Which passes run.
        profile: Profile,
        /// Passes of the profile to leave out.
        skip: Vec<Pass>,
        /// Quantizes the weights of matmuls and the embedding tables.
        quant: Option<Quant>,
        /// Chooses each weight's encoding, by calibrating on samples, so that the whole meets this budget.
        budget: Option<Budget>,
        /// Files to calibrate and measure on: text for a language model, which otherwise writes its own, lines of
        /// text for an encoder, and safetensors files of inputs for any other graph.
        calibrate: Vec<PathBuf>,
        /// How many tokens a language model is calibrated on. The default is 16,384.
        calibration_tokens: Option<usize>,
        /// Whether what quantizing to a type has lost is measured, as it is by default. A budget always is.
        measure: Option<bool>,
        /// What becomes of weights that arrive packed.
        weights_policy: WeightsPolicy,
        /// What holds the result.
        container: Container,
        /// Refers to the source's weight files and copies nothing. The passes that make new weights are left out.
        link_weights: bool,
        /// Seals the result. It also opens a sealed source, unless that has a `source_password`.
        password: Option<Password>,
        /// Opens a sealed source.
        source_password: Option<Password>,
        /// The weights of a graph in text form: a safetensors file, or the model that it was printed from.
        weights: Option<PathBuf>,
        /// Adapters to apply to the model in turn, whatever base they name: `.frit` files, PEFT folders or Hub ids.
        adapters: Vec<PathBuf>,
        /// Where an adapter's base is now, if it has moved. It is checked as the one that the adapter names would be.
        base: Option<PathBuf>,
        /// Openings of prompts whose state is computed now, on the final weights, and restored at each open.
        prefixes: Vec<Prefix>,
        /// Leaves out the prefixes that a baked source has. Otherwise they are computed again.
        drop_prefixes: bool,
        /// The model's name on its card, in place of the source's.
        name: Option<String>,
        /// The authors on its card, in place of the source's.
        authors: Vec<String>,
        /// The licence on its card, in place of the source's.
        license: Option<String>,
        /// How many threads to use. The default is all that the process may use.
        threads: Option<usize>,
        /// Hears of downloads and other long work.
        progress: Progress,
    }
}

options! {
    /// How a model is [compared](crate::Model::compare) with another.
    CompareOptions {
        /// The tokens in each piece of the text, which is read from its own start. The default is 512.
        window: Option<usize>,
        /// The most tokens to read. By default all are.
        max_tokens: Option<usize>,
        /// Hears of each piece.
        progress: Progress,
    }
}

options! {
    /// What a model is [debugged](crate::debug) on: at most one of these. The default is 16 random tokens.
    DebugOptions {
        /// A text.
        prompt: Option<String>,
        /// So many random tokens.
        tokens: Option<usize>,
        /// What [`Model::run`](crate::Model::run) takes.
        inputs: Vec<(String, Tensor)>,
    }
}

options! {
    /// How text is generated. What is not set comes from the model's `generation_config.json`, and a
    /// model that does not ask for sampling there is greedy.
    GenerateOptions {
        /// The most tokens to generate. By default only the context limits them.
        max_tokens: Option<usize>,
        /// Divides the logits. 0 always takes the likeliest token.
        temperature: Option<f32>,
        /// Draws from this many of the likeliest tokens. 0 allows all.
        top_k: Option<usize>,
        /// Draws from the likeliest tokens that together have this much probability. 1 allows all.
        top_p: Option<f32>,
        /// Draws from the tokens that have at least this share of the best one's probability. 0 allows all.
        min_p: Option<f32>,
        /// Above 1, makes the tokens of the prompt and of the text so far less likely.
        repetition_penalty: Option<f32>,
        /// Makes the draws repeatable.
        seed: Option<u64>,
        /// Texts that end the generation, and are no part of it.
        stop: Vec<String>,
        /// Taken from the logit of each token that has been generated.
        presence_penalty: Option<f32>,
        /// The same, for each time that it has been.
        frequency_penalty: Option<f32>,
        /// Added to the logits of these tokens.
        logit_bias: Vec<(u32, f32)>,
        /// Gives each token's [`Logprobs`](crate::Logprobs), with up to 20 of the likeliest in its place.
        logprobs: Option<usize>,
        /// The form that the text must have.
        format: Option<ReplyFormat>,
        /// Whether the reply calls one of the conversation's tools.
        tool_choice: ToolChoice,
        /// Ends the reply after one call.
        single_tool_call: bool,
        /// Drops the oldest turns or tokens of a prompt that leaves the reply too little room, which is otherwise an error.
        truncate: bool,
        /// Searches up to 64 continuations side by side for the likeliest, in place of sampling.
        beams: Option<usize>,
        /// A beam's log-probability is divided by its length to this power. The default is 1, and more favours length.
        length_penalty: Option<f32>,
        /// Whether tokens are guessed ahead, which changes nothing but the time. The default is that they are.
        speculate: Option<bool>,
        /// The most pixels along an image's longer edge. Fewer make fewer tiles, down to one, and save time.
        image_size: Option<usize>,
    }
}

options! {
    /// How texts and images are [embedded](crate::Model::embed). What is not set comes from the model.
    EmbedOptions {
        /// Goes in front of each text.
        prompt: Option<String>,
        /// Puts the model's prompt of this name there, such as `query`.
        prompt_name: Option<String>,
        /// The most tokens that are read of a text, with the control tokens. The rest is cut off.
        max_length: Option<usize>,
        /// The most tokens that are computed at once, which bounds memory. The default is 2,048.
        batch_tokens: Option<usize>,
        /// Makes a [file](crate::Model::embed_file) JSON Lines, with its texts in this field. The default is `text`.
        field: Option<String>,
        /// Ends it early, with an error.
        cancel: Cancel,
        /// Hears of each text.
        progress: Progress,
    }
}

options! {
    /// How texts are [reranked](crate::Model::rerank). What is not set comes from the model.
    RerankOptions {
        /// Goes in front of the query.
        prompt: Option<String>,
        /// Puts the model's prompt of this name there, such as `query`.
        prompt_name: Option<String>,
        /// The most tokens that are read of the query and a text together, with the control tokens. The rest is cut off.
        max_length: Option<usize>,
        /// The most tokens that are computed at once, which bounds memory. The default is 2,048.
        batch_tokens: Option<usize>,
        /// Ends it early, with an error.
        cancel: Cancel,
        /// Hears of each text.
        progress: Progress,
    }
}

impl ModelOptions {
    /// Without those that name the parts of one model.
    pub(crate) fn for_another(&self) -> Self {
        Self { weights: None, adapters: Vec::new(), base: None, ..self.clone() }
    }
}

impl EmbedOptions {
    pub(crate) fn overrides(&self) -> Overrides<'_> {
        Overrides {
            prompt: self.prompt.as_deref(),
            prompt_name: self.prompt_name.as_deref(),
            max_length: self.max_length,
        }
    }
}

impl RerankOptions {
    pub(crate) fn overrides(&self) -> Overrides<'_> {
        Overrides {
            prompt: self.prompt.as_deref(),
            prompt_name: self.prompt_name.as_deref(),
            max_length: self.max_length,
        }
    }
}
