//! The tasks of a model, where a program answers them.

use std::sync::Arc;

use frit_base::{Context, ProgressUnit, Result, bail, ensure};
use frit_engine::Picker;
use frit_program::{Answer, Job, Message, Output, Program, Reply, Request, Run};
use frit_text::Tokenizing;
use serde_json::{Value, json};

use crate::neighbours::Style;
use crate::runner::Runner;
use crate::{
    Audio, Cancel, Conversation, EmbedOptions, Embeddings, GenerateOptions, Generation, Model, RerankOptions, Scores,
    SpeakOptions, Tensors, TranscribeOptions, Transcript, TranscriptSegment,
};

/// A program, and the model that it belongs to.
pub(crate) struct Answerer<'a> {
    model: &'a Model,
    program: &'a Arc<Program>,
    task: &'static str,
}

impl Model {
    /// The program for `task`, if there is one and it is not among those that led to this request.
    pub(crate) fn program(&self, task: &'static str) -> Result<Option<Answerer<'_>>> {
        let is_waiting = self.caller.as_ref().is_some_and(|caller| caller.tasks.contains(&task));
        if is_waiting && task == "chat" && self.tasks().contains(&"generate") {
            // A program for `chat` may pass the conversation on to the language model beside it.
            return Ok(None);
        }
        ensure!(!is_waiting, Program, "it asks for '{task}', which leads back to a program that is waiting for it");
        let program = self.entries.is_program(task).then(|| self.runner(task)).transpose()?;
        Ok(if let Some(Runner::Program(program)) = program {
            Some(Answerer { model: self, program, task })
        } else {
            None
        })
    }
}

impl Answerer<'_> {
    fn job(&self, request: Request) -> Result<Job> {
        self.job_with(request, Style::default())
    }

    fn job_with(&self, request: Request, style: Style) -> Result<Job> {
        let meter = self.model.caller.as_ref().map(|caller| caller.meter.clone());
        Job::new(request, Box::new(self.model.neighbours(self.task, style)), meter)
    }

    /// Runs a job to its end.
    fn finish(&self, job: Job, cancel: &Cancel, mut take: impl FnMut(Output) -> Result<()>) -> Result<()> {
        let mut run = Run::new(self.program, job)?;
        std::iter::from_fn(|| run.next(cancel).transpose()).try_for_each(|output| take(output?))
    }

    pub fn run(&self, inputs: Tensors) -> Result<Tensors> {
        let (mut outputs, cancel) = (Tensors::new(), self.model.caller.as_ref().map(|it| it.cancel.clone()));
        self.finish(self.job(Request::run(inputs))?, &cancel.unwrap_or_default(), |output| {
            if let Output::Tensors(all) = output {
                outputs = all;
            }
            Ok(())
        })?;
        Ok(outputs)
    }

    pub fn generate(&self, prompt: &str, options: &GenerateOptions) -> Result<Generation> {
        let ids = self.program.text().tokenizer().and_then(|it| it.encode(prompt, Tokenizing::Prompt));
        self.write(Request::generate(prompt, options.max_tokens), ids, Conversation::default(), options)
    }

    pub fn generate_from_ids(&self, ids: &[u32], options: &GenerateOptions) -> Result<Generation> {
        let prompt = self.program.text().tokenizer()?.spellings()?.decode(ids);
        self.write(Request::generate(prompt, options.max_tokens), Ok(ids.into()), Conversation::default(), options)
    }

    pub fn chat(&self, mut conversation: Conversation, options: &GenerateOptions) -> Result<Generation> {
        let has_calls = |it: &crate::Message| {
            !it.tool_calls.is_empty() || ["tool_calls", "content"].iter().any(|key| it.fields.contains_key(*key))
        };
        let has_tools = !conversation.tools.is_empty() || conversation.messages.iter().any(has_calls);
        let is_text = !has_tools && conversation.images().next().is_none();
        ensure!(is_text, Unsupported, "{} takes only text, and no tools or images", self.program);
        let message = |it: &crate::Message| Message::new(&it.role, &it.content);
        let (messages, text) = (conversation.messages.iter().map(message).collect(), self.program.text());
        let ids = text.template().and_then(|template| template.encode(&conversation, text.tokenizer()?));
        conversation.messages.clear();
        self.write(Request::chat(messages, options.max_tokens), ids, conversation, options)
    }

    fn write(
        &self,
        request: Request,
        prompt: Result<Vec<u32>>,
        blank: Conversation,
        options: &GenerateOptions,
    ) -> Result<Generation> {
        let program = self.program;
        ensure!(options.format.is_none(), Unsupported, "{program} cannot keep to a format");
        ensure!(options.logprobs.is_none(), Unsupported, "{program} gives no logprobs");
        let calls = !matches!(options.tool_choice, crate::ToolChoice::Auto | crate::ToolChoice::None);
        ensure!(!calls, Unsupported, "{program} calls no tools");
        let heeded = program.heed([
            ("beams", json!(options.beams)),
            ("length_penalty", number("length penalty", options.length_penalty)?),
            ("truncate", json!(options.truncate)),
        ])?;
        let sampling =
            GenerateOptions { beams: None, length_penalty: None, truncate: false, stop: Vec::new(), ..options.clone() };
        let ids = prompt.clone().unwrap_or_default();
        let picker = Picker::new(sampling.request(program.text().defaults()?.sampling)?, &ids)?;
        let job = Job { options: heeded, prompt, picker, ..self.job_with(request, Style { sampling, blank })? };
        Ok(Generation::by(Box::new(Reply::new(Run::new(program, job)?, options.stop.clone())?), ids))
    }

    pub fn embed(&self, texts: Vec<String>, options: &EmbedOptions) -> Result<Embeddings> {
        let EmbedOptions { prompt, prompt_name, max_length, cancel, progress, .. } = options;
        let heeded =
            [("prompt", json!(prompt)), ("prompt_name", json!(prompt_name)), ("max_length", json!(max_length))];
        let (total, mut vectors) = (texts.len() as u64, Vec::new());
        self.finish(
            Job { options: self.program.heed(heeded)?, ..self.job(Request::embed(texts))? },
            cancel,
            |output| {
                if let Output::Vector(vector) = output {
                    vectors.push(vector.values()?.to_vec());
                    progress.report("embedding", vectors.len() as u64, total, ProgressUnit::Steps);
                }
                Ok(())
            },
        )?;
        Ok(Embeddings { vectors, ..Embeddings::default() })
    }

    pub fn rerank(&self, query: &str, texts: Vec<String>, options: &RerankOptions) -> Result<Scores> {
        let RerankOptions { prompt, prompt_name, max_length, cancel, progress, .. } = options;
        let heeded =
            [("prompt", json!(prompt)), ("prompt_name", json!(prompt_name)), ("max_length", json!(max_length))];
        let (total, mut scores) = (texts.len() as u64, Vec::new());
        let job = Job { options: self.program.heed(heeded)?, ..self.job(Request::rerank(query, texts))? };
        self.finish(job, cancel, |output| {
            if let Output::Score(score) = output {
                scores.push(score);
                progress.report("reranking", scores.len() as u64, total, ProgressUnit::Steps);
            }
            Ok(())
        })?;
        Ok(Scores { scores, ..Scores::default() })
    }

    pub fn transcribe(&self, audio: Audio, options: &TranscribeOptions) -> Result<Transcript> {
        let TranscribeOptions { language, translate, beams, prompt, timestamps, cancel, progress, .. } = options;
        let heeded = [
            ("language", json!(language)),
            ("translate", json!(translate)),
            ("beams", json!(beams)),
            ("prompt", json!(prompt)),
            ("timestamps", json!(timestamps)),
        ];
        let (heeded, rate) = (self.program.heed(heeded)?, self.rate());
        let recording = audio.mono(rate)?;
        let total = recording.seconds().map(|seconds| (seconds.ceil() as u64).max(1));
        let report = |done: u64| {
            total
                .into_iter()
                .for_each(|total| progress.report("transcribing", done.min(total), total, ProgressUnit::Steps))
        };
        let job = Job { options: heeded, recording: Some(recording), ..self.job(Request::transcribe(None, rate))? };
        let (mut run, mut segments) = (Run::new(self.program, job)?, Vec::new());
        report(0);
        while let Some(Output::Segment { start, end, text, .. }) = run.next(cancel)? {
            let text = text.trim().to_owned();
            segments.extend((!text.is_empty()).then(|| TranscriptSegment { start, end, text, ids: Vec::new() }));
            report(run.heard() as u64);
        }
        let (seconds, text) = (run.hear_out()?, Vec::from_iter(segments.iter().map(|it| &*it.text)).join(" "));
        report(u64::MAX);
        Ok(Transcript { text, language: language.clone().unwrap_or_default(), seconds, segments })
    }

    pub fn speak(&self, text: &str, options: &SpeakOptions) -> Result<Utterance> {
        let SpeakOptions { speaker, speed, noise, seed, phonemes, cancel, .. } = options;
        let heeded = self.program.heed([
            ("speaker", json!(speaker)),
            ("speed", number("speed", *speed)?),
            ("noise", number("noise", *noise)?),
            ("seed", json!(seed)),
            ("phonemes", json!(phonemes)),
        ])?;
        let sampling = GenerateOptions { seed: *seed, ..GenerateOptions::default() };
        let picker = Picker::new(sampling.request(self.program.text().defaults()?.sampling)?, &[])?;
        let job = Job {
            options: heeded,
            picker,
            ..self.job_with(Request::speak(text), Style { sampling, ..Style::default() })?
        };
        Ok(Utterance { run: Run::new(self.program, job)?.into(), cancel: cancel.clone(), rate: self.rate() })
    }

    fn rate(&self) -> u32 {
        self.program.entry.rate.unwrap_or_default()
    }
}

/// JSON would turn a number that is not finite into an option that is not set.
fn number(name: &str, value: Option<f32>) -> Result<Value> {
    ensure!(value.is_none_or(f32::is_finite), Input, "the {name} must be a finite number");
    Ok(json!(value))
}

/// What a program says.
pub(crate) struct Utterance {
    /// The lock lets threads share a [`Speech`](crate::Speech), as they can any other.
    run: std::sync::Mutex<Run>,
    cancel: Cancel,
    pub rate: u32,
}

impl Utterance {
    pub fn sound(&mut self) -> Result<Option<Vec<f32>>> {
        match frit_engine::lock(&self.run).next(&self.cancel)? {
            Some(Output::Sound { samples, .. }) => Ok(Some(samples.values().at(|| "the sound")?.to_vec())),
            Some(_) => bail!(Internal, "a voice gave no sound"),
            None => Ok(None),
        }
    }
}
