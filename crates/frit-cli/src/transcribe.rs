use std::io::{IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use frit::{Audio, Result, TranscribeOptions, Transcript};
use frit_base::{Context, ensure, files};
use serde_json::{Value, json};

use crate::arguments::{Global, Input, Source};
use crate::{output, progress};

/// Write down what is said in a recording
#[derive(clap::Args)]
pub struct Transcribe {
    #[command(flatten)]
    source: Source,
    /// A WAV, FLAC, MP3, Ogg or M4A file, or - for standard input
    audio: PathBuf,
    /// The language that is spoken, such as en [default: detected]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,
    /// Write it in English
    #[arg(long)]
    translate: bool,
    /// Search with N beams [default: the model's, or 1]
    #[arg(long, value_name = "N")]
    beams: Option<NonZeroUsize>,
    /// Text that is taken to come before the recording, to suggest names and spellings
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Have the model give no times in the last 30 seconds, so that a short recording is one segment
    #[arg(long)]
    no_timestamps: bool,
    /// How to write it [default: by the ending of the output's name, or text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write it to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Srt,
    Vtt,
    Json,
}

impl Transcribe {
    pub fn run(self, global: &Global) -> Result<()> {
        let file = self.output.as_deref().filter(|&path| path != "-");
        let named = file.and_then(|path| Format::from_str(path.extension()?.to_str()?, true).ok());
        // Beside a file, --json still speaks of standard output.
        let prints_json = global.json && file.is_none();
        let agrees = !prints_json || self.format.is_none_or(|format| format == Format::Json);
        ensure!(agrees, Input, "--json and --format both want standard output; give one a file with -o");
        let format = self.format.or(named).unwrap_or(if prints_json { Format::Json } else { Format::Text });

        // What is wrong with either file shows before the model loads.
        let audio = open(&self.audio)?;
        file.map_or(Ok(()), |file| check_output(file, &self.audio))?;
        let model = self.source.open(global, Input::Text)?;
        let mut options = TranscribeOptions::default().progress(progress::bars());
        (options.language, options.prompt, options.beams) = (self.language, self.prompt, self.beams.map(usize::from));
        (options.translate, options.timestamps) = (self.translate, Some(!self.no_timestamps));
        let transcript = model.transcribe(audio, &options)?;

        let Some(file) = file else { return output::write(format.of(&transcript)) };
        output::clean_up_on_interrupt()?;
        files::replace(file, |out| Ok(out.write_all(format.of(&transcript).as_bytes())?))?;
        if global.json { output::write(Format::Json.of(&transcript)) } else { Ok(()) }
    }
}

fn open(audio: &Path) -> Result<Audio> {
    if audio != "-" {
        return Audio::open(audio);
    }
    ensure!(!std::io::stdin().is_terminal(), Input, "standard input is a terminal; pipe a recording to it");
    Audio::from_reader(std::io::stdin()).at(|| "standard input")
}

fn check_output(file: &Path, audio: &Path) -> Result<()> {
    let folder = files::folder_of(file);
    ensure!(folder.is_dir(), NotFound, "there is no folder {} to write to", folder.display());
    let is_audio = file.canonicalize().is_ok_and(|file| audio.canonicalize().is_ok_and(|audio| audio == file));
    ensure!(!is_audio, Input, "{} is the recording itself", file.display());
    Ok(())
}

impl Format {
    fn of(self, transcript: &Transcript) -> String {
        let Transcript { text, language, seconds, segments, .. } = transcript;
        match self {
            Self::Text if text.is_empty() => String::new(),
            Self::Text => format!("{text}\n"),
            Self::Srt => transcript.to_srt(),
            Self::Vtt => transcript.to_vtt(),
            Self::Json => {
                let segments =
                    segments.iter().map(|it| json!({"start": it.start, "end": it.end, "text": it.text, "ids": it.ids}));
                let segments = Value::from_iter(segments);
                format!("{}\n", json!({"text": text, "language": language, "seconds": seconds, "segments": segments}))
            }
        }
    }
}
