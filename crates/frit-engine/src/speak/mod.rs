//! Text to speech: sentences become phonemes, those become ids, and one run makes sound of them.

mod espeak;
mod script;

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use frit_base::{Result, ensure, error, options, unknown};
use frit_ir::{Backend, Function, Tensor};
use frit_package::voice::{END, GAP, IDS, LENGTHS, SAMPLES, SCALES, SEED, SPEAKER, START, Voice};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use unicode_normalization_alignments::UnicodeNormalization;

use self::script::{Part, Script};
use crate::{Cancel, Session, Tensors, lock};

/// The most phonemes in one run at the usual speed: some fifteen seconds. Memory grows with the length of the sound.
const MAX_PHONEMES: usize = 300;

options! {
    /// How a text is spoken.
    SpeakOptions {
        /// Who speaks, by name or number, in a voice that has several.
        speaker: Option<String>,
        /// A factor on the voice's own pace, from 0.25 to 4.
        speed: Option<f32>,
        /// A factor on the voice's own randomness of sound and of rhythm, from 0 to 2. At 0 the seed has no effect.
        noise: Option<f32>,
        /// The same seed gives the same sound. By default each call has a new one.
        seed: Option<u64>,
        /// Reads the text as phonemes in IPA, a sentence to a line. This needs no espeak-ng.
        phonemes: bool,
        /// Ends it early, with an error.
        cancel: Cancel,
    }
}

/// A compiled voice.
pub struct Speaker {
    /// Its graph, which can also be run as it is.
    pub session: Mutex<Session>,
    voice: Voice,
    inputs: BTreeSet<String>,
    /// The bytes of its longest phoneme.
    longest: usize,
}

/// What one run says.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sentence {
    /// Its phonemes, without those that the voice lacks.
    pub phonemes: String,
    /// What the model is given for them.
    pub ids: Vec<i64>,
}

/// A text that is being spoken.
pub struct Recital {
    speaker: Arc<Speaker>,
    script: Script,
    /// Sentences that have their ids and are not spoken yet.
    ready: VecDeque<Sentence>,
    missing: BTreeSet<char>,
    scales: [f32; 3],
    who: u32,
    seeds: ChaCha8Rng,
    max_phonemes: usize,
}

impl Speaker {
    /// Compiles a `function` that keeps to the [convention](frit_package::voice).
    pub fn compile(backend: Arc<dyn Backend>, function: Function, voice: Voice) -> Result<Self> {
        voice.check()?;
        let inputs = BTreeSet::from_iter(function.inputs().into_iter().map(|(name, _)| name.to_string()));
        let can_choose = voice.speakers == 1 || inputs.contains(SPEAKER);
        ensure!(can_choose, Format, "the voice has {} speakers, but no input '{SPEAKER}'", voice.speakers);
        let longest = voice.phonemes.keys().map(String::len).max().unwrap_or(0);
        Ok(Self { session: Session::new(backend, function)?.into(), voice, inputs, longest })
    }

    /// How it reads and sounds.
    pub fn voice(&self) -> &Voice {
        &self.voice
    }

    /// Starts on `text`. Its first sentence is read at once, so that most errors come before any sound.
    pub fn recite(self: &Arc<Self>, text: &str, options: &SpeakOptions) -> Result<Recital> {
        let factor = |name: &str, factor: Option<f32>, range: RangeInclusive<f32>| {
            let (factor, (least, most)) = (factor.unwrap_or(1.0), range.clone().into_inner());
            ensure!(range.contains(&factor), Input, "the {name} is {factor}, but must be from {least} to {most}");
            Result::Ok(factor)
        };
        let (speed, noise) = (factor("speed", options.speed, 0.25..=4.0)?, factor("noise", options.noise, 0.0..=2.0)?);
        let [sound_noise, length, length_noise] = self.voice.scales;
        let mut recital = Recital {
            speaker: self.clone(),
            script: Script::new(text, options.phonemes || self.voice.espeak.is_none()),
            ready: VecDeque::new(),
            missing: BTreeSet::new(),
            scales: [sound_noise * noise, length / speed, length_noise * noise],
            who: options.speaker.as_deref().map_or(Ok(self.voice.default_speaker), |name| self.find(name))?,
            seeds: match options.seed {
                Some(seed) => ChaCha8Rng::seed_from_u64(seed),
                None => ChaCha8Rng::try_from_os_rng().map_err(|cause| error!(Io, "no random seed: {cause}"))?,
            },
            max_phonemes: (MAX_PHONEMES as f32 * speed.min(1.0)) as usize,
        };
        recital.read_ahead()?;
        let lacking =
            if recital.missing.is_empty() { String::new() } else { format!(": it lacks {:?}", recital.missing) };
        ensure!(!recital.ready.is_empty(), Input, "the text has nothing that the voice can say{lacking}");
        Ok(recital)
    }

    fn find(&self, name: &str) -> Result<u32> {
        let Voice { speakers, speaker_names, .. } = &self.voice;
        let found = speaker_names.get(name).copied().or_else(|| name.parse().ok().filter(|number| number < speakers));
        found.ok_or_else(|| match speaker_names.is_empty() {
            true => error!(Input, "there is no speaker '{name}': the voice has {speakers}, numbered from 0"),
            false => error!(Input, "{}", unknown("speaker", name, speaker_names.keys())),
        })
    }

    /// The longest phonemes that `text` is made of. Characters that start none are noted as `missing`.
    fn split<'a>(&self, mut text: &'a str, missing: &mut BTreeSet<char>) -> Vec<&'a str> {
        let mut phonemes = Vec::new();
        while let Some(first) = text.chars().next() {
            let mut starts = (1..=self.longest).rev().filter_map(|len| text.get(..len));
            let found = starts.find(|start| self.voice.phonemes.contains_key(*start));
            phonemes.extend(found);
            missing.extend(found.is_none().then_some(first));
            text = &text[found.map_or(first.len_utf8(), str::len)..];
        }
        phonemes
    }

    fn sentence(&self, phonemes: &[&str]) -> Sentence {
        let all = [START].iter().chain(phonemes).flat_map(|&phoneme| [phoneme, GAP]).chain([END]);
        let ids = all.flat_map(|phoneme| &self.voice.phonemes[phoneme]).map(|&id| id.into());
        Sentence { phonemes: phonemes.concat(), ids: ids.collect() }
    }
}

/// How many of `phonemes` to say in one run. Too many are cut after a clause, or else a word, in about equal pieces.
fn breath(phonemes: &[&str], most: usize) -> usize {
    if phonemes.len() <= most {
        return phonemes.len();
    }
    let (even, allowed) = (phonemes.len() / phonemes.len().div_ceil(most), most / 4..=most);
    let nearest = |marks: &[&str]| {
        let cuts = allowed
            .clone()
            .filter(|&len| phonemes[len - 1] == " " && (marks.is_empty() || marks.contains(&phonemes[len - 2])));
        cuts.min_by_key(|len| len.abs_diff(even))
    };
    nearest(&[",", ";", ":", ".", "?", "!"]).or_else(|| nearest(&[])).unwrap_or(even)
}

impl Recital {
    /// Samples a second.
    pub fn rate(&self) -> u32 {
        self.speaker.voice.rate
    }

    /// The phonemes so far that were left out, because the voice has no id for them.
    pub fn missing(&self) -> &BTreeSet<char> {
        &self.missing
    }

    /// The next sentence, which is then not spoken.
    pub fn sentence(&mut self) -> Result<Option<Sentence>> {
        self.read_ahead().map(|()| self.ready.pop_front())
    }

    /// The sound of the next sentence.
    pub fn sound(&mut self) -> Result<Option<Vec<f32>>> {
        let Some(Sentence { ids, .. }) = self.sentence()? else { return Ok(None) };
        let inputs = [
            (LENGTHS, Tensor::vector(vec![ids.len() as i64])),
            (IDS, Tensor::new(&[1, ids.len()], ids)?),
            (SCALES, Tensor::vector(self.scales.to_vec())),
            (SPEAKER, Tensor::vector(vec![i64::from(self.who)])),
            (SEED, Tensor::scalar(self.seeds.next_u64() as i64)),
        ];
        let inputs = inputs.into_iter().filter(|(name, _)| self.speaker.inputs.contains(*name));
        let outputs =
            lock(&self.speaker.session).run(&Tensors::from_iter(inputs.map(|(name, it)| (name.into(), it))))?;
        let samples = outputs.get(SAMPLES).ok_or_else(|| error!(Format, "the voice has no output '{SAMPLES}'"))?;
        let samples = samples.values::<f32>()?;
        ensure!(samples.iter().all(|sample| sample.is_finite()), Numeric, "the voice gave a sample that is not finite");
        Ok(Some(samples.to_vec()))
    }

    /// Reads on until a sentence is ready, or the text ends.
    fn read_ahead(&mut self) -> Result<()> {
        while self.ready.is_empty() {
            let spelled = match (&self.script.sentence()[..], &self.speaker.voice.espeak) {
                ([], _) => break,
                ([Part::Phonemes(phonemes)], _) => phonemes.to_string(),
                (parts, voice) => espeak::phonemes(voice.as_deref().unwrap_or_default(), parts)?,
            };
            let spelled = String::from_iter(spelled.nfd().map(|(c, _)| c));
            let mut rest = &self.speaker.split(&spelled, &mut self.missing)[..];
            while rest.iter().any(|&phoneme| phoneme != " ") {
                let first;
                (first, rest) = rest.split_at(breath(rest, self.max_phonemes));
                self.ready.push_back(self.speaker.sentence(first));
            }
        }
        Ok(())
    }
}
