use std::io::IsTerminal;
use std::path::PathBuf;

use frit::{Result, SpeakOptions, Speech};
use frit_base::{Context, ensure};
use serde_json::json;

use crate::arguments::{Global, Input, Source};
use crate::output;

/// Read a text aloud, to a WAV file
///
/// MODEL is a Piper voice, which may be given by its name alone, such as en_US-ljspeech-medium. Text needs the program
/// espeak-ng. What stands between [[ and ]] is read as phonemes.
#[derive(clap::Args)]
pub struct Speak {
    #[command(flatten)]
    source: Source,
    /// What to say [default: standard input]
    text: Option<String>,
    /// The WAV file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", required_unless_present = "show_phonemes")]
    output: Option<PathBuf>,
    /// Who speaks, by name or number, in a voice that has several
    #[arg(long, value_name = "NAME")]
    speaker: Option<String>,
    /// A factor on the voice's pace, from 0.25 to 4 [default: 1]
    #[arg(long, value_name = "FACTOR")]
    speed: Option<f32>,
    /// A factor on the voice's randomness, from 0 to 2 [default: 1]
    #[arg(long, value_name = "FACTOR")]
    noise: Option<f32>,
    /// The same seed gives the same sound [default: a new one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The text is phonemes in IPA, a sentence to a line
    #[arg(long)]
    phonemes: bool,
    /// Say nothing, and print each sentence's phonemes; with --json, their ids too
    #[arg(long, conflicts_with = "output")]
    show_phonemes: bool,
}

impl Speak {
    pub fn run(self, global: &Global) -> Result<()> {
        let is_piped = self.output.as_ref().is_some_and(|path| path.as_os_str() == "-");
        let is_free = !global.json && !std::io::stdout().is_terminal();
        ensure!(!is_piped || is_free, Input, "sound on standard output needs a pipe or a file there, and no --json");
        let model = self.source.open(global, Input::Tensors)?;
        let text = self.text.map_or_else(|| std::io::read_to_string(std::io::stdin()).at(|| "standard input"), Ok)?;
        let mut options = SpeakOptions::default().phonemes(self.phonemes);
        (options.speaker, options.speed, options.noise, options.seed) =
            (self.speaker, self.speed, self.noise, self.seed);
        let mut speech = model.speak(&text, &options)?;
        match self.output {
            None => show(&mut speech, global.json)?,
            Some(_) if is_piped => speech.stream(std::io::stdout().lock())?,
            Some(path) => {
                output::clean_up_on_interrupt()?;
                let seconds = speech.save(&path)?;
                output::line(match global.json {
                    true => json!({"seconds": seconds, "rate": speech.rate(), "missing": speech.missing()}).to_string(),
                    false => format!("{}: {seconds:.2} seconds at {} Hz", path.display(), speech.rate()),
                })?;
            }
        }
        for phoneme in speech.missing() {
            let code = u32::from(phoneme);
            output::note(format_args!(
                "warning: the voice lacks the phoneme {phoneme:?} (U+{code:04X}), which is left out"
            ));
        }
        Ok(())
    }
}

fn show(speech: &mut Speech, json: bool) -> Result<()> {
    if !json {
        return speech.sentences().try_for_each(|sentence| output::line(sentence?.phonemes));
    }
    let sentences = speech.sentences().map(|it| it.map(|it| json!({"phonemes": it.phonemes, "ids": it.ids})));
    output::line(sentences.collect::<Result<serde_json::Value>>()?)
}
