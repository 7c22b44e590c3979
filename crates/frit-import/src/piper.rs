//! Piper's voices: an ONNX file, with its settings beside it.

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Context, Result, bail, ensure, error};
use frit_package::voice::{IDS, LENGTHS, SCALES, Voice};
use frit_package::{Entry, Package};

use crate::settings::Settings;

/// What the name of the settings adds to that of the ONNX file.
pub const SETTINGS: &str = "json";

/// Whether a graph with these inputs is a voice.
pub fn is_voice<'a>(inputs: impl Iterator<Item = &'a str> + Clone) -> bool {
    [IDS, LENGTHS, SCALES].iter().all(|name| inputs.clone().any(|input| input == *name))
}

/// The Hub id of a voice that is named as `en_US-ljspeech-medium` is.
pub fn hub_id(voice: &str) -> Option<String> {
    let [locale, name, quality] = voice.split('-').collect::<Vec<_>>()[..] else { return None };
    let (language, region) = locale.split_once('_')?;
    let is_locale = language.chars().all(|c| c.is_ascii_lowercase()) && region.chars().all(|c| c.is_ascii_uppercase());
    let is_voice = is_locale && ["x_low", "low", "medium", "high"].contains(&quality);
    is_voice.then(|| format!("rhasspy/piper-voices/{language}/{locale}/{name}/{quality}/{voice}.onnx"))
}

/// Lets the `package` of the ONNX file at `path` speak, if that is a voice.
pub fn adopt(mut package: Package, path: &Path) -> Result<Package> {
    let inputs = Vec::from_iter(package.functions.values().flat_map(|function| function.inputs()));
    if !is_voice(inputs.iter().map(|(name, _)| &**name)) {
        return Ok(package);
    }
    let path = path.with_added_extension(SETTINGS);
    if !path.exists() {
        tracing::warn!("the model looks like a Piper voice, but cannot speak without {}", path.display());
        return Ok(package);
    }
    let voice = voice(&Settings::read(&path)?).at(|| path.display())?;
    let Some(Entry::Run { function }) = package.entries.remove("run") else {
        bail!(Unsupported, "the voice's graph has shapes that are not known until it runs");
    };
    package.entries.insert("speak".into(), Entry::Speak { function, voice });
    package.card.architecture = Some("piper".into());
    Ok(package)
}

fn voice(settings: &Settings) -> Result<Voice> {
    let espeak = match settings.get::<String>("phoneme_type")?.as_deref() {
        None | Some("espeak") => Some(settings.object("espeak")?.require("voice").at(|| "espeak")?),
        Some("text") => None,
        Some(other) => bail!(Unsupported, "setting 'phoneme_type' is '{other}'; frit implements 'espeak' and 'text'"),
    };
    let keeps_phonemes = settings.object("phoneme_map")?.0.is_empty();
    ensure!(keeps_phonemes, Unsupported, "frit does not implement the setting 'phoneme_map', unless it is empty");

    // Piper reads several characters as one phoneme only if they are listed as a cluster.
    let mut phonemes: BTreeMap<String, Vec<u32>> = settings.require("phoneme_id_map")?;
    let clusters = settings.get::<Vec<Vec<String>>>("vowel_clusters")?.unwrap_or_default();
    let with_ids = |cluster: String| match phonemes.get(&cluster) {
        Some(ids) => Ok((cluster, ids.clone())),
        None => Err(error!(Format, "the vowel cluster '{cluster}' has no id")),
    };
    let clusters = clusters.iter().map(|parts| with_ids(parts.concat())).collect::<Result<Vec<_>>>()?;
    phonemes.retain(|phoneme, _| phoneme.chars().count() == 1);
    phonemes.extend(clusters);

    let inference = settings.object("inference")?;
    let scale = |key, default| inference.get(key).map(|scale| scale.unwrap_or(default));
    let voice = Voice {
        rate: settings.object("audio")?.require("sample_rate")?,
        espeak,
        phonemes,
        speakers: settings.get("num_speakers")?.unwrap_or(1).max(1),
        speaker_names: settings.get("speaker_id_map")?.unwrap_or_default(),
        default_speaker: settings.get("default_speaker_id")?.unwrap_or(0),
        scales: [scale("noise_scale", 0.667)?, scale("length_scale", 1.0)?, scale("noise_w", 0.8)?],
    };
    voice.check().map(|()| voice)
}

#[cfg(test)]
mod tests {
    use super::hub_id;

    #[test]
    fn a_voice_is_found_by_its_name() {
        let id = "rhasspy/piper-voices/de/de_DE/eva_k/x_low/de_DE-eva_k-x_low.onnx";
        assert_eq!(hub_id("de_DE-eva_k-x_low").as_deref(), Some(id));
        for other in ["whisper-large-medium", "en_US-amy", "en_US-amy-low.onnx", "voices/en_US-amy-low"] {
            assert_eq!(hub_id(other), None, "{other}");
        }
    }
}
