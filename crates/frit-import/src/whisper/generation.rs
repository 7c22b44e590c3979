//! What `generation_config.json` says about how a transcript is written.

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Context, Result, error, unknown};
use frit_package::hearing::{Controls, Hearing};

use super::{Config, Mel};
use crate::checkpoint::GENERATION_CONFIG;
use crate::settings::Settings;

/// Each language's code, and the name by which a checkpoint may call it.
const NAMES: &str = "\
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian, \
    bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, cs czech, cy welsh, da danish, de german, el greek, \
    en english, es spanish, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, \
    gu gujarati, ha hausa, haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, hu hungarian, \
    hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian, kk kazakh, \
    km khmer, kn kannada, ko korean, la latin, lb luxembourgish, ln lingala, lo lao, lt lithuanian, lv latvian, \
    mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, \
    ne nepali, nl dutch, nn nynorsk, no norwegian, oc occitan, pa punjabi, pl polish, ps pashto, pt portuguese, \
    ro romanian, ru russian, sa sanskrit, sd sindhi, si sinhala, sk slovak, sl slovenian, sn shona, so somali, \
    sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik, th thai, \
    tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, \
    yo yoruba, yue cantonese, zh chinese";

/// Reads a folder's generation config.
pub fn hearing(folder: &Path, config: &Config, mel: &Mel) -> Result<Hearing> {
    let path = folder.join(GENERATION_CONFIG);
    read(&Settings::read(&path)?, config, mel).at(|| path.display())
}

fn read(settings: &Settings, config: &Config, mel: &Mel) -> Result<Hearing> {
    ["do_sample", "condition_on_prev_tokens", "early_stopping"].iter().try_for_each(|key| settings.only(key, false))?;
    ["repetition_penalty", "length_penalty"].iter().try_for_each(|key| settings.only(key, 1.0))?;
    ["no_repeat_ngram_size", "min_length", "min_new_tokens"].iter().try_for_each(|key| settings.only(key, 0))?;
    ["bad_words_ids", "sequence_bias"].iter().try_for_each(|key| settings.refuse(key))?;

    let is_multilingual = settings.get("is_multilingual")?.unwrap_or(true);
    let tokens = |key| if is_multilingual { settings.require(key) } else { Ok(BTreeMap::<String, u32>::new()) };
    let tasks = tokens("task_to_id")?;
    let languages: BTreeMap<_, _> = tokens("lang_to_id")?.into_iter().map(|(name, id)| (code(&name), id)).collect();
    // Older checkpoints name their language and task as the tokens that follow the start.
    let forced: Vec<(usize, Option<u32>)> = settings.get("forced_decoder_ids")?.unwrap_or_default();
    let chosen = |key: &str, known: &BTreeMap<String, u32>| match settings.get::<String>(key)? {
        Some(name) if is_multilingual => match known.contains_key(&code(&name)) {
            true => Ok(Some(code(&name))),
            false => Err(error!(Format, "{}", unknown(key, &name, known.keys()))),
        },
        _ => Ok(known.iter().find(|&(_, &id)| forced.iter().any(|it| it.1 == Some(id))).map(|it| it.0.clone())),
    };
    let no_timestamps: u32 = settings.require("no_timestamps_token_id")?;
    let end = settings.require::<[u32; 1]>("eos_token_id").map(|[id]| id).or_else(|_| settings.require("eos_token_id"));
    Ok(Hearing {
        rate: mel.rate,
        window: mel.window,
        tick: mel.window / config.frames,
        context: config.context,
        controls: Controls {
            start: settings.require("decoder_start_token_id")?,
            end: end?,
            previous: settings.get("prev_sot_token_id")?.or(no_timestamps.checked_sub(2)),
            transcribe: tasks.get("transcribe").copied(),
            translate: tasks.get("translate").copied(),
            no_speech: no_timestamps.saturating_sub(1),
            no_timestamps,
        },
        language: if is_multilingual { chosen("language", &languages)? } else { Some("en".into()) },
        translates: chosen("task", &tasks)?.is_some_and(|task| task == "translate"),
        languages,
        beams: settings.size("num_beams")?.unwrap_or(1),
        suppressed: settings.get("suppress_tokens")?.unwrap_or_default(),
        suppressed_first: settings.get("begin_suppress_tokens")?.unwrap_or_default(),
        max_first_timestamp: settings.get("max_initial_timestamp_index")?,
    })
}

/// The code of a language that is given as its code, its token or its name.
fn code(language: &str) -> String {
    let language = language.trim_matches(['<', '|', '>']).to_lowercase();
    let named = NAMES.split(", ").filter_map(|pair| pair.split_once(' ')).find(|&(_, name)| name == language);
    named.map_or(language, |(code, _)| code.into())
}
