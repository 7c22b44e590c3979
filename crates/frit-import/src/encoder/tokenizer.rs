//! What `transformers` makes of an encoder's tokenizer, where that is not what `tokenizer.json` says.

use frit_base::{Bytes, Context, Deferred, Result, ensure, error, files};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::checkpoint::TOKENIZER;
use crate::settings::Settings;

/// Each setting of BERT's tokenizer class, and the field of the normalizer that it overrides.
const NORMALIZER: [(&str, &str); 3] = [
    ("do_lower_case", "lowercase"),
    ("strip_accents", "strip_accents"),
    ("tokenize_chinese_chars", "handle_chinese_chars"),
];

/// What `tokenizer_config.json` says.
pub struct Rules {
    pub max_length: Option<usize>,
    pub sends_token_types: bool,
    normalizer: Vec<(&'static str, bool)>,
    splits_at_spaces: bool,
    names_a_side: bool,
}

/// The parts of `tokenizer.json` that the rules bear on.
#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
struct Parts {
    normalizer: Value,
    pre_tokenizer: Value,
    truncation: Value,
}

impl Rules {
    pub fn read(settings: &Settings) -> Result<Self> {
        settings.only("truncation_side", "right".to_owned())?;
        let class: Option<String> = settings.get("tokenizer_class")?;
        let is_bert = class.as_ref().is_none_or(|class| class.starts_with("Bert"));
        let mut normalizer = Vec::new();
        for (setting, field) in NORMALIZER.into_iter().filter(|_| is_bert) {
            normalizer.extend(settings.get(setting)?.map(|on| (field, on)));
        }
        let inputs: Option<Vec<String>> = settings.get("model_input_names")?;
        Ok(Self {
            // A tokenizer with no limit says 1e30.
            max_length: settings.get::<f64>("model_max_length")?.map(|length| length as usize),
            sends_token_types: inputs.map_or(is_bert, |inputs| inputs.iter().any(|name| name == "token_type_ids")),
            normalizer,
            splits_at_spaces: class.is_some_and(|class| class.starts_with("XLMRoberta")),
            names_a_side: settings.get::<String>("truncation_side")?.is_some(),
        })
    }

    /// Makes `tokenizer.json` follow the rules.
    pub fn apply(self, file: Deferred) -> Deferred {
        Deferred::new(move || file.get().and_then(|bytes| self.rewrite(bytes).at(|| TOKENIZER)))
    }

    fn rewrite(&self, bytes: Bytes) -> Result<Bytes> {
        let (text, malformed) = (files::text(&bytes)?, |cause| error!(Format, "not a tokenizer: {cause}"));
        let given: Parts = serde_json::from_str(text).map_err(malformed)?;
        let cuts_right = self.names_a_side || given.truncation["direction"] != "Left";
        ensure!(cuts_right, Unsupported, "its truncation's direction is Left; frit implements only Right");
        let mut parts = given.clone();
        if parts.normalizer["type"] == "BertNormalizer" {
            self.normalizer.iter().for_each(|&(field, on)| parts.normalizer[field] = on.into());
        }
        if self.splits_at_spaces && parts.pre_tokenizer["type"] == "Metaspace" {
            let steps = [json!({"type": "WhitespaceSplit"}), parts.pre_tokenizer];
            parts.pre_tokenizer = json!({"type": "Sequence", "pretokenizers": steps});
        }
        if parts == given {
            return Ok(bytes);
        }
        let mut whole: Map<String, Value> = serde_json::from_str(text).map_err(malformed)?;
        whole.extend([("normalizer".into(), parts.normalizer), ("pre_tokenizer".into(), parts.pre_tokenizer)]);
        Ok(Value::from(whole).to_string().into())
    }
}
