//! Speech to text.

use frit_base::{Progress, ProgressUnit, Result, options};
use frit_engine::{Dictation, Utterance};

use crate::runner::Runner;
use crate::{Audio, Cancel, Model};

options! {
    /// How to [transcribe](Model::transcribe).
    TranscribeOptions {
        /// The code of the spoken language, such as `de`. Without it, the first speech decides.
        language: Option<String>,
        /// Writes English, whatever is spoken.
        translate: bool,
        /// Searches with so many beams. The default is the model's own, which is nearly always 1.
        beams: Option<usize>,
        /// Text that the speech seems to follow, which suggests spellings and a style.
        prompt: Option<String>,
        /// Whether the model gives times, as it does by default. Without them the last 30 seconds are one segment.
        timestamps: Option<bool>,
        /// Ends it early, with an error.
        cancel: Cancel,
        /// Hears of each window, if the length of the recording is known.
        progress: Progress,
    }
}

/// What a recording says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Transcript {
    /// The whole text.
    pub text: String,
    /// The code of the spoken language. It is empty if none was given and there is no speech.
    pub language: String,
    /// The length of the recording.
    pub seconds: f64,
    /// The text in parts, in order. They do not overlap.
    pub segments: Vec<TranscriptSegment>,
}

/// A part of a [`Transcript`], about a sentence long.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TranscriptSegment {
    /// When it starts, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// What is said, with no space around it.
    pub text: String,
    /// The tokens of that text.
    pub ids: Vec<u32>,
}

impl Model {
    /// Writes down what is said in a recording. It is decoded as it is heard, so it may be of any length.
    ///
    /// ```no_run
    /// use frit::{Audio, Model, ModelOptions, TranscribeOptions};
    ///
    /// let model = Model::open("openai/whisper-base", &ModelOptions::default())?;
    /// let transcript = model.transcribe(Audio::open("talk.mp3")?, &TranscribeOptions::default())?;
    /// for segment in &transcript.segments {
    ///     println!("{:6.2}  {}", segment.start, segment.text);
    /// }
    /// # Ok::<(), frit::Error>(())
    /// ```
    pub fn transcribe(&self, audio: Audio, options: &TranscribeOptions) -> Result<Transcript> {
        if let Some(program) = self.program("transcribe")? {
            return program.transcribe(audio, options);
        }
        let Runner::Transcriber(model) = self.runner("transcribe")? else { return Err(self.lacks("transcribe")) };
        let (tokenizer, rate) = (self.tokenizer_for("transcribe")?, f64::from(model.rate()));
        let spellings = tokenizer.0.tokenizer()?.spellings()?;
        let prompt = options.prompt.as_deref().map(str::trim).filter(|prompt| !prompt.is_empty());
        let prompt = prompt.map(|prompt| tokenizer.encode_plain(&format!(" {prompt}"))).transpose()?;
        let dictation = Dictation {
            language: options.language.as_deref(),
            translate: options.translate,
            beams: options.beams,
            prompt: prompt.as_deref().unwrap_or_default(),
            timestamps: options.timestamps.unwrap_or(true),
            cancel: &options.cancel,
        };

        let mut samples = audio.mono(model.rate())?;
        let total = samples.seconds().map(|seconds| (seconds.ceil() as u64).max(1));
        let report = |done: u64| {
            total
                .into_iter()
                .for_each(|total| options.progress.report("transcribing", done.min(total), total, ProgressUnit::Steps));
        };
        report(0);
        let advanced = |done: usize| report((done as f64 / rate) as u64);
        let heard = model.transcribe(&dictation, |out, most| samples.read(out, most), advanced)?;
        report(u64::MAX);

        let text = |ids: &[u32]| spellings.decode(ids).trim().to_owned();
        let all: Vec<u32> = heard.utterances.iter().flat_map(|utterance| &utterance.ids).copied().collect();
        let segments = heard.utterances.into_iter().map(|Utterance { span, ids }| TranscriptSegment {
            start: span.start as f64 / rate,
            end: span.end as f64 / rate,
            text: text(&ids),
            ids,
        });
        Ok(Transcript {
            text: text(&all),
            language: heard.language.unwrap_or_default(),
            seconds: heard.samples as f64 / rate,
            segments: segments.filter(|segment| !segment.text.is_empty()).collect(),
        })
    }
}
