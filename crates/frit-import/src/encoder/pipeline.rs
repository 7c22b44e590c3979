//! What sentence-transformers puts around an encoder: how it reads text, and what follows its last layer.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use frit_base::{Context, Files, Result, ensure, error, files};
use frit_ir::Unary;
use frit_package::encoder::Reading;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Config;
use super::tokenizer::Rules;
use crate::checkpoint::{CONFIG, TOKENIZER, TOKENIZER_CONFIG};
use crate::settings::{Settings, find, with_settings};

const MODULES: &str = "modules.json";
const MODEL_CONFIG: &str = "config_sentence_transformers.json";
/// The Transformer's settings are in `sentence_FAMILY_config.json`, for the first of these that is there.
const FAMILIES: [&str; 3] = ["bert", "roberta", "xlm-roberta"];
const MAX_MODULES: usize = 64;

/// Each mode's name, and that of the switch for it in older configs, in the order in which those are joined.
const POOLINGS: [(&str, &str, Pooling); 6] = [
    ("cls", "cls_token", Pooling::First),
    ("max", "max_tokens", Pooling::Max),
    ("mean", "mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens", Pooling::OverRoot),
    ("weightedmean", "weightedmean_tokens", Pooling::Weighted),
    ("lasttoken", "lasttoken", Pooling::Last),
];

pub struct Pipeline {
    pub reading: Reading,
    pub head: Head,
}

pub enum Head {
    /// The results of the poolings, side by side, go through the stages.
    Embedding {
        poolings: Vec<Pooling>,
        stages: Vec<Stage>,
    },
    Classifier {
        labels: usize,
        squash: Squash,
    },
}

#[derive(Clone, Copy)]
pub enum Pooling {
    First,
    Last,
    Max,
    Mean,
    /// The sum over the square root of the length.
    OverRoot,
    /// A mean in which each token counts as much as its position.
    Weighted,
}

pub enum Stage {
    /// Its tensors' names start with its folder and a slash.
    Dense {
        folder: String,
        outputs: usize,
        bias: bool,
        squash: Squash,
    },
    Normalize,
    /// Keeps the first dimensions.
    Truncate(usize),
}

/// An activation, or none.
#[derive(Clone, Copy)]
pub struct Squash(pub Option<Unary>);

/// A line of `modules.json`.
#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// The name of its class, if that is one of the library's own, whose place changes between releases.
    fn kind(&self) -> &str {
        let own = self.class.strip_prefix("sentence_transformers.").and_then(|it| it.rsplit('.').next());
        own.unwrap_or(&self.class)
    }
}

/// The files that a folder's pipeline is read from, as far as those that it has can tell. Some may not exist.
#[cfg(feature = "hub")]
pub fn wanted_files(folder: &Path) -> Result<Vec<String>> {
    let mut wanted: Vec<_> =
        [MODULES, MODEL_CONFIG].map(String::from).into_iter().chain(transformer_configs()).collect();
    for module in modules(folder)?.iter().skip(1) {
        wanted.push(format!("{}/{CONFIG}", module.path));
        wanted.extend((module.kind() == "Dense").then(|| format!("{}/{}", module.path, crate::checkpoint::WEIGHTS)));
    }
    Ok(wanted)
}

fn transformer_configs() -> [String; FAMILIES.len()] {
    FAMILIES.map(|family| format!("sentence_{family}_config.json"))
}

fn modules(folder: &Path) -> Result<Vec<Module>> {
    let path = folder.join(MODULES);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let text = files::read_text(&path)?;
    let parsed = || {
        let modules: Vec<Module> =
            serde_json::from_str(&text).map_err(|cause| error!(Format, "not a list of modules: {cause}"))?;
        ensure!(modules.len() <= MAX_MODULES, Limit, "has {} modules, but the limit is {MAX_MODULES}", modules.len());
        for (index, module @ Module { path, class }) in modules.iter().enumerate() {
            let known: &[_] = match index {
                0 => &["Transformer"],
                1 => &["Pooling"],
                _ => &["Dense", "Normalize", "Dropout"],
            };
            let is_known = known.contains(&module.kind());
            ensure!(is_known, Unsupported, "module {index} is {class}; frit implements only {known:?} in its place");
            let inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(inside, Format, "the module '{path}' is outside the folder");
            ensure!(index == 0 || !path.is_empty(), Format, "module {index} has no folder of its own");
            ensure!(index > 0 || path.is_empty(), Unsupported, "the Transformer is in '{path}', not beside this file");
        }
        Ok(modules)
    };
    parsed().at(|| path.display())
}

impl Pipeline {
    /// Without `modules.json`, a sequence classifier reranks, and any other encoder gives the mean of its tokens.
    /// The tokenizer among `files` is made to follow its settings.
    pub fn read(folder: &Path, config: &Config, settings: &Settings, files: &mut Files) -> Result<Self> {
        let rules = with_settings(&folder.join(TOKENIZER_CONFIG), |tokenizer| Rules::read(&tokenizer))?;
        let (modules, mut reading) = (modules(folder)?, reading(folder, config, &rules)?);
        if let Some(file) = files.get_mut(TOKENIZER) {
            *file = rules.apply(file.clone());
        }
        let (squash, truncation) = with_settings(&folder.join(MODEL_CONFIG), |model| {
            let embeds = model.get::<String>("model_type")?.is_some_and(|kind| kind == "SentenceTransformer");
            ensure!(!embeds || !modules.is_empty(), NotFound, "it describes an embedder, but {MODULES} is missing");
            model.only(
                "model_type",
                if modules.len() > 1 { "SentenceTransformer" } else { "CrossEncoder" }.to_owned(),
            )?;
            let prompts: BTreeMap<String, Option<String>> = model.get("prompts")?.unwrap_or_default();
            // An embedder knows these two even if its file does not.
            let implied =
                ["query", "document"].into_iter().filter(|_| modules.len() > 1).map(|name| (name.into(), None));
            reading.prompts = implied.chain(prompts).map(|(name, text)| (name, text.unwrap_or_default())).collect();
            reading.default_prompt = model.get("default_prompt_name")?;
            Ok((Squash::read(&model, "activation_fn")?, model.size("truncate_dim")?.map(Stage::Truncate)))
        })?;
        let Some([pooling, stages @ ..]) = modules.get(1..) else {
            let classifier = classifier(settings, squash).at(|| folder.join(CONFIG).display().to_string())?;
            ensure!(classifier.is_some() || modules.is_empty(), Format, "{MODULES} has no Pooling module");
            let mean = || Head::Embedding { poolings: vec![Pooling::Mean], stages: Vec::new() };
            return Ok(Self { reading, head: classifier.unwrap_or_else(mean) });
        };
        let path = folder.join(&pooling.path).join(CONFIG);
        let pooling = Settings::read(&path)?;
        reading.pools_prompt = pooling.get("include_prompt").at(|| path.display())?.unwrap_or(true);
        let stage = |it: &Module| with_settings(&folder.join(&it.path).join(CONFIG), |settings| stage(it, &settings));
        let stages = stages.iter().map(stage).filter_map(Result::transpose).chain(truncation.map(Ok));
        let poolings = poolings(&pooling).at(|| path.display())?;
        Ok(Self { reading, head: Head::Embedding { poolings, stages: stages.collect::<Result<_>>()? } })
    }

    /// The folders within the model's that have weights of their own.
    pub fn weighted_folders(&self) -> Vec<&str> {
        let Head::Embedding { stages, .. } = &self.head else { return Vec::new() };
        stages
            .iter()
            .filter_map(|it| if let Stage::Dense { folder, .. } = it { Some(&**folder) } else { None })
            .collect()
    }
}

fn reading(folder: &Path, config: &Config, tokenizer: &Rules) -> Result<Reading> {
    let paths = transformer_configs().map(|name| folder.join(name));
    with_settings(paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]), |transformer| {
        const READ: [&str; 2] = ["max_seq_length", "do_lower_case"];
        // These follow from the rest of the pipeline, or do not change its results.
        const IMPLIED: [&str; 4] = ["transformer_task", "modality_config", "module_output_name", "unpad_inputs"];
        for (key, value) in &transformer.0 {
            if ![&READ[..], &IMPLIED].concat().contains(&key.as_str()) && !value.as_object().is_some_and(Map::is_empty)
            {
                transformer.refuse(key)?;
            }
        }
        if let Some(task) = transformer.get::<String>("transformer_task")? {
            find("transformer_task", &task, &[("feature-extraction", ()), ("sequence-classification", ())])?;
        }
        let context = config.context();
        Ok(Reading {
            context,
            max_length: transformer
                .size("max_seq_length")?
                .or(tokenizer.max_length)
                .map_or(context, |it| it.min(context)),
            lowercase: transformer.flag("do_lower_case")?,
            token_types: config.token_types > 1 && tokenizer.sends_token_types,
            prompts: BTreeMap::new(),
            default_prompt: None,
            pools_prompt: true,
            padding: None,
        })
    })
}

/// The head of a sequence classifier, if `config.json` describes one. Its activation may be `given` elsewhere.
fn classifier(settings: &Settings, given: Option<Squash>) -> Result<Option<Head>> {
    let classes: Vec<String> = settings.get("architectures")?.unwrap_or_default();
    if !classes.iter().any(|class| class.ends_with("ForSequenceClassification")) {
        return Ok(None);
    }
    let named = settings.get::<Map<String, Value>>("id2label")?.map(|labels| labels.len());
    let labels = named.or(settings.size("num_labels")?).unwrap_or(2);
    let own = Squash::read(&settings.object("sentence_transformers")?, "activation_fn")?;
    let old = Squash::read(settings, "sbert_ce_default_activation_function")?;
    let squash = given.or(own).or(old).unwrap_or(Squash((labels == 1).then_some(Unary::Sigmoid)));
    Ok(Some(Head::Classifier { labels, squash }))
}

fn poolings(settings: &Settings) -> Result<Vec<Pooling>> {
    let switch = |old: &str| format!("pooling_mode_{old}");
    for key in settings.0.keys().filter(|key| key.starts_with("pooling_mode_")) {
        find("setting", key, &POOLINGS.map(|(_, old, _)| (switch(old), ())))?;
    }
    let mut names: Vec<String> = match settings.get("pooling_mode")? {
        Some(Value::String(name)) => vec![name],
        Some(_) => settings.require("pooling_mode")?,
        None => {
            let on = |(name, old, _): (&str, _, _)| settings.flag(&switch(old)).map(|on| on.then(|| name.into()));
            POOLINGS.into_iter().map(on).filter_map(Result::transpose).collect::<Result<_>>()?
        }
    };
    ensure!(names.len() <= MAX_MODULES, Limit, "has {} pooling modes, but the limit is {MAX_MODULES}", names.len());
    names.extend(names.is_empty().then(|| "mean".into()));
    names.iter().map(|name| find("pooling mode", name, &POOLINGS.map(|(name, _, mode)| (name, mode)))).collect()
}

fn stage(module: &Module, settings: &Settings) -> Result<Option<Stage>> {
    for key in ["module_input_name", "module_output_name"] {
        settings.only(key, "sentence_embedding".to_owned())?;
    }
    settings.only("use_residual", false)?;
    Ok(match module.kind() {
        "Dense" => Some(Stage::Dense {
            folder: module.path.clone(),
            outputs: settings.require_size("out_features")?,
            bias: settings.get("bias")?.unwrap_or(true),
            squash: Squash::read(settings, "activation_function")?.unwrap_or(Squash(Some(Unary::Tanh))),
        }),
        "Normalize" => Some(Stage::Normalize),
        // Dropout does nothing outside training.
        _ => None,
    })
}

impl Squash {
    /// The activation whose PyTorch class is the value of `key`.
    fn read(settings: &Settings, key: &str) -> Result<Option<Self>> {
        let Some(class) = settings.get::<String>(key)? else { return Ok(None) };
        let name = class.strip_prefix("torch.nn.").and_then(|it| it.rsplit('.').next()).unwrap_or(&class);
        let known = [
            ("Identity", None),
            ("Tanh", Some(Unary::Tanh)),
            ("Sigmoid", Some(Unary::Sigmoid)),
            ("ReLU", Some(Unary::Relu)),
            ("GELU", Some(Unary::Gelu)),
            ("SiLU", Some(Unary::Silu)),
        ];
        find(key, name, &known).map(|kind| Some(Self(kind)))
    }
}
