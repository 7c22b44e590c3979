//! LoRA adapters as PEFT saves them.

mod names;

use std::collections::BTreeMap;
use std::path::Path;

use frit_base::{Context, Result, bail, ensure, error, files};
use frit_ir::{DType, Tensor};
use frit_package::{Adapter, Base, Package, Pair, Place};
use regex::Regex;
use serde_json::Value;

pub use self::names::fit;
use crate::checkpoint::{self, GENERATION_CONFIG, TOKENIZER};
use crate::location::HubId;
use crate::settings::Settings;
use crate::tensors::tensors_in;

pub(crate) const CONFIG: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "adapter_model.safetensors";

const MAX_PATTERNS: usize = 4096;

/// The settings that are implemented, and those that the saved tensors make moot or that only training reads. Any
/// other must be off. A pair has one layout whatever `fan_in_fan_out` says of the base's.
const UNDERSTOOD: &str = "peft_type r lora_alpha rank_pattern alpha_pattern use_rslora bias init_lora_weights \
    base_model_name_or_path revision fan_in_fan_out target_modules exclude_modules layers_to_transform layers_pattern \
    task_type auto_mapping peft_version inference_mode lora_dropout eva_config megatron_core qalora_group_size \
    runtime_config ensure_weight_tying";

/// The ways to start a pair that leave the base as it is. The others move a part of it into the pair.
const STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

/// Whether `path` is the folder of an adapter.
pub fn is_adapter(path: &Path) -> bool {
    path.join(CONFIG).exists()
}

/// The adapter in `folder`, whose pairs have the names of `transformers` until they are [`fit`] to a model.
pub(crate) fn import(folder: &Path) -> Result<Package> {
    let paths = [CONFIG, WEIGHTS].map(|name| folder.join(name));
    let config = Config::of(&Settings::read(&paths[0])?, folder).at(|| paths[0].display())?;
    ensure!(paths[1].exists(), NotFound, "{}: the folder has no {WEIGHTS}", folder.display());
    let mut package = Package::default();
    for path in &paths {
        package.sources.push((std::path::absolute(path)?, files::map(path)?));
    }
    let mut tensors = tensors_in(&paths[1], &package.sources[1].1)?;
    let pairs = config.pairs(&mut tensors, &mut package).at(|| paths[1].display())?;
    // A trainer saves the tokenizer too, often with the chat template that it trained for.
    if folder.join(TOKENIZER).exists() {
        package.files = checkpoint::text_files(folder);
        package.files.remove(GENERATION_CONFIG);
    }
    Ok(Package { adapter: Some(Adapter { base: Base { at: config.base, hash: None }, pairs }), ..package })
}

struct Config {
    base: Option<Place>,
    ranks: Patterns,
    alphas: Patterns,
    /// Whether alpha is divided by the root of the rank.
    stabilized: bool,
}

impl Config {
    fn of(settings: &Settings, folder: &Path) -> Result<Self> {
        settings.only("peft_type", "LORA".to_owned())?;
        settings.only("bias", "none".to_owned())?;
        for (key, value) in &settings.0 {
            let is_off = match value {
                Value::Array(items) => items.is_empty(),
                Value::Object(fields) => fields.is_empty(),
                _ => value.is_null() || *value == false,
            };
            let is_understood = UNDERSTOOD.split(' ').any(|known| known == key);
            ensure!(is_off || is_understood, Unsupported, "frit does not implement the setting '{key}'");
        }
        if let Some(Value::String(start)) = settings.0.get("init_lora_weights") {
            let leaves_base = STARTS.iter().any(|known| known.eq_ignore_ascii_case(start));
            ensure!(leaves_base, Unsupported, "setting 'init_lora_weights' is '{start}', which changes the base too");
        }
        let name = settings.get::<String>("base_model_name_or_path")?.filter(|name| !name.is_empty());
        Ok(Self {
            base: name.map(|name| place(name, settings.get("revision")?, folder)).transpose()?,
            ranks: Patterns::of(settings, "r", "rank_pattern")?,
            alphas: Patterns::of(settings, "lora_alpha", "alpha_pattern")?,
            stabilized: settings.flag("use_rslora")?,
        })
    }

    /// Moves all `tensors` into `package`.
    fn pairs(&self, tensors: &mut BTreeMap<String, Tensor>, package: &mut Package) -> Result<BTreeMap<String, Pair>> {
        let modules =
            Vec::from_iter(tensors.keys().filter_map(|name| Some(name.strip_suffix(".lora_A.weight")?.to_owned())));
        let mut pairs = BTreeMap::new();
        for stored in modules {
            let [down, up] = ["A", "B"].map(|letter| format!("{stored}.lora_{letter}.weight"));
            for name in [&down, &up] {
                let tensor = tensors.remove(name).ok_or_else(|| error!(Format, "the tensor '{name}' is missing"))?;
                ensure!(tensor.dtype().is_float(), Unsupported, "the tensor '{name}' is {}", tensor.dtype());
                package
                    .weights
                    .insert(name.clone(), Tensor::from_f64(DType::F32, tensor.shape(), tensor.to_f64()).into());
            }
            let module = stored.strip_prefix("base_model.model.").unwrap_or(&stored);
            let (rank, alpha) = (self.ranks.get(module), self.alphas.get(module));
            let scale = (alpha / if self.stabilized { rank.sqrt() } else { rank }) as f32;
            let pair = Pair { down, up, scale, bound: false };
            let found = pair.matrices(package)?[0].shape()[0];
            ensure!(found as f64 == rank, Format, "'{}' has the rank {found}, but {CONFIG} says {rank}", pair.down);
            pairs.insert(format!("{module}.weight"), pair);
        }
        if let Some(name) = tensors.keys().next() {
            bail!(Unsupported, "the tensor '{name}' is not part of a linear layer's pair, and frit has no use for it");
        }
        ensure!(!pairs.is_empty(), Format, "it has no tensors");
        Ok(pairs)
    }
}

/// PEFT notes the name that the base was loaded by: a path from the working folder, or a Hub id.
fn place(name: String, revision: Option<String>, folder: &Path) -> Result<Place> {
    let beside = files::folder_of(&folder.canonicalize()?).join(&name);
    Ok(match HubId::parse(&name) {
        _ if Path::new(&name).exists() => Place::Path(std::path::absolute(name)?.to_string_lossy().into()),
        Some(_) if !beside.exists() => Place::Hub { id: name, revision: revision.unwrap_or_else(|| "main".into()) },
        _ => Place::Path(name),
    })
}

/// A number for each module: that of the first expression that its name ends in, or else the usual one.
struct Patterns {
    usual: f64,
    special: Vec<(Regex, f64)>,
}

impl Patterns {
    fn of(settings: &Settings, usual: &str, special: &str) -> Result<Self> {
        let table = settings.object(special)?;
        ensure!(table.0.len() <= MAX_PATTERNS, Limit, "setting '{special}' has more than {MAX_PATTERNS} patterns");
        let compile = |pattern: &String| {
            let regex = Regex::new(&format!(r"^(?:.*\.)?(?:{pattern})$"));
            Ok((
                regex.map_err(|_| error!(Unsupported, "frit cannot read the pattern '{pattern}'"))?,
                table.require(pattern)?,
            ))
        };
        let patterns = table.0.keys().map(compile).collect::<Result<_>>().at(|| format!("setting '{special}'"))?;
        Ok(Self { usual: settings.get(usual)?.unwrap_or(8.0), special: patterns })
    }

    fn get(&self, module: &str) -> f64 {
        self.special.iter().find(|(regex, _)| regex.is_match(module)).map_or(self.usual, |&(_, number)| number)
    }
}
