//! Opening a model, and its tasks other than writing text.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use frit::{
    Audio, Cancel, Cut, Model, ModelOptions, SpeakOptions, Speech, Tensor, Tensors, TranscribeOptions, Transcript,
    TranscriptSegment,
};
use frit_base::{Bytes, Context, Result, bail, options};

use crate::Caller;
use crate::building::lock;
use crate::macros::{classes, offered, records, rows};

/// How many texts are read between two looks at the caller.
const TEXTS: usize = 128;
const IMAGES: usize = 8;

/// The rate can be read while another thread waits for a sentence.
struct Speaking(u32, Mutex<Speech>);

classes! {
    Model: Model;
    Speech: Speaking;
    Cancel: Cancel;
}

rows! { cx:
    /// Opens a `.frit`, GGUF or ONNX file, a checkpoint folder, a graph in text form or a Hugging Face id.
    Long Model.new(source: PathBuf, options: ModelOptions) -> Model = Model::open(source, &options)?;
    /// Opens the bytes of a `.frit` file, which must not change while the model is open.
    Long Model.from_bytes(file: Bytes, options: ModelOptions) -> Model = Model::from_bytes(file, &options)?;
    /// What it can do, of `chat`, `generate`, `see`, `embed`, `embed_images`, `rerank`, `transcribe`, `speak` and `run`.
    Property Model.tasks(model: &Model) -> Vec<&str> = model.tasks().to_vec();
    /// The most tokens in one sequence, if this is a language model.
    Property Model.context(model: &Model) -> Option<usize> = model.context();
    /// Named tensors in, named tensors out. A language model takes `input_ids` and gives `logits`.
    Slow Model.run(model: &Model, inputs: BTreeMap<String, Tensor>) -> Tensors = model.run(inputs)?;
    /// The ids of a text, with the BOS or EOS that the tokenizer adds.
    Slow Model.tokenize(model: &Model, text: &str) -> Vec<u32> = model.tokenize(text)?;
    /// The text of some ids, without their control tokens.
    Slow Model.detokenize(model: &Model, ids: Vec<u32>) -> String = model.tokenizer().decode(&ids)?;
    /// The vector of each text, as the rows of a tensor.
    Slow Model.embed(model: &Model, texts: Vec<&str>, options: Embedding) -> Tensor =
        matrix(in_chunks(&texts, TEXTS, cx.caller, |texts| {
            let embeddings = model.embed(texts, &options.own.clone().cancel(cx.caller.canceller()))?;
            refuse_cuts(&embeddings.cut, options.truncate).map(|()| embeddings.vectors)
        })?)?;
    /// The vector of each image file, as the rows of a tensor.
    Slow Model.embed_images(model: &Model, files: Vec<PathBuf>, options: Embedding) -> Tensor =
        matrix(in_chunks(&files, IMAGES, cx.caller, |files| Ok(model.embed_image_files(files, &options.own)?.vectors))?)?;
    /// How well each text answers the query. A higher score is a better answer.
    Slow Model.rerank(model: &Model, query: &str, texts: Vec<&str>, options: Reranking) -> Vec<f32> =
        in_chunks(&texts, TEXTS, cx.caller, |texts| {
            let scores = model.rerank(query, texts, &options.own.clone().cancel(cx.caller.canceller()))?;
            refuse_cuts(&scores.cut, options.truncate).map(|()| scores.scores)
        })?;
    /// Writes down what is said in a sound file.
    Long Model.transcribe(model: &Model, path: PathBuf, options: TranscribeOptions) -> Transcript =
        transcribe(model, Audio::open(path)?, options, cx.caller)?;
    /// Writes down what is said in `f32` samples of one channel, of which there are `rate` in a second.
    Long Model.transcribe_samples(model: &Model, samples: &Tensor, rate: u32, options: TranscribeOptions) -> Transcript = {
        let is_flat = samples.shape().len() == 1;
        frit_base::ensure!(is_flat, Input, "the samples must have one axis, not the shape {:?}", samples.shape());
        transcribe(model, Audio::from_samples(samples.values()?.to_vec(), rate)?, options, cx.caller)?
    };
    /// Reads a text aloud. Unless it is all phonemes, this needs the program `espeak-ng`.
    Slow Model.speak(model: &Model, text: &str, options: SpeakOptions) -> Speaking =
        model.speak(text, &options).map(|speech| Speaking(speech.rate(), speech.into()))?;

    /// The samples in a second.
    Property Speech.rate(speech: &Speaking) -> u32 = speech.0;
    /// The `f32` samples of the next sentence, or nothing after the last.
    Slow Speech.next(speech: &Speaking) -> Option<Tensor> = lock(&speech.1).next().transpose()?.map(Tensor::vector);
    /// Writes what is left to a WAV file, and gives its seconds.
    Long Speech.save(speech: &Speaking, path: PathBuf) -> f64 = lock(&speech.1).save(path)?;
    /// What is left, as the bytes of a WAV file.
    Long Speech.to_wav(speech: &Speaking) -> Bytes = Bytes::new(lock(&speech.1).to_wav()?);

    /// One that has not been used.
    Quick Cancel.new() -> Cancel = Cancel::default();
    /// Ends the calls after the step that is under way.
    Quick Cancel.cancel(cancel: &Cancel) -> () = cancel.cancel();
    /// Whether it has been used.
    Property Cancel.is_cancelled(cancel: &Cancel) -> bool = cancel.is_cancelled();
}

/// No result depends on the items beside it, so a long list can be cut where the caller may want out.
fn in_chunks<T, R>(
    items: &[T],
    len: usize,
    caller: &Caller<'_>,
    work: impl Fn(&[T]) -> Result<Vec<R>>,
) -> Result<Vec<R>> {
    let mut results = work(&items[..len.min(items.len())])?;
    for chunk in items.chunks(len).skip(1) {
        caller.check()?;
        results.extend(work(chunk).at(|| format!("counting from index {}", results.len()))?);
    }
    Ok(results)
}

fn refuse_cuts(cuts: &[Cut], are_wanted: bool) -> Result<()> {
    let Some(Cut { at, tokens, kept, .. }) = cuts.first().filter(|_| !are_wanted) else { return Ok(()) };
    bail!(Limit, "the text at index {at} has {tokens} tokens, but only {kept} are read; set the option 'truncate'")
}

fn matrix(rows: Vec<Vec<f32>>) -> Result<Tensor> {
    Tensor::new(&[rows.len(), rows.first().map_or(0, Vec::len)], rows.concat())
}

fn transcribe(model: &Model, audio: Audio, options: TranscribeOptions, caller: &Caller<'_>) -> Result<Transcript> {
    model.transcribe(audio, &options.cancel(caller.canceller()))
}

type OwnEmbedding = frit::EmbedOptions;
type OwnReranking = frit::RerankOptions;

options! {
    /// A bare tensor cannot tell of the texts that were cut, so that has to be asked for.
    Embedding {
        /// The rest.
        own: OwnEmbedding,
        /// Reads only the start of a text that is too long, which is otherwise an error.
        truncate: bool,
    }
}

options! {
    /// Likewise.
    Reranking {
        /// The rest.
        own: OwnReranking,
        /// Reads only the start of a text that is too long, which is otherwise an error.
        truncate: bool,
    }
}

offered! {
    /// How texts and images are embedded. What is not set comes from the model.
    EmbedOptions: Embedding { truncate } within { own }
    /// Part of those.
    OwnEmbedding: OwnEmbedding { prompt prompt_name max_length batch_tokens } without { field cancel progress }

    /// How texts are reranked. What is not set comes from the model.
    RerankOptions: Reranking { truncate } within { own }
    /// Part of those.
    OwnReranking: OwnReranking { prompt prompt_name max_length batch_tokens } without { cancel progress }
}

records! {
    /// What a recording says.
    Transcript(it: Transcript) {
        /// The whole text.
        text: String = it.text,
        /// The code of the spoken language.
        language: String = it.language,
        /// The length of the recording.
        seconds: f64 = it.seconds,
        /// The text in parts, in order.
        segments: Vec<TranscriptSegment> = it.segments,
    }

    /// A part of a transcript, about a sentence long.
    Segment(it: TranscriptSegment) {
        /// When it starts, in seconds.
        start: f64 = it.start,
        /// When it ends.
        end: f64 = it.end,
        /// What is said.
        text: String = it.text,
    }
}
