//! Folders as `transformers` saves them.

mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use frit_base::{Bytes, Context, Result, bail, ensure, error, files};
use frit_package::Package;
use frit_quant::ggml::Encoding;
use safetensors::Dtype;

use self::text::card;
pub use self::text::text_files;
use crate::decoder::{self, Names};
use crate::encoder;
use crate::encoder::pipeline::Pipeline;
use crate::families::{self, Architecture};
use crate::provider::{Claim, Registered, by_setting};
use crate::quantized::{self, Method};
use crate::settings::Settings;
use crate::smolvlm;
use crate::store::{Store, Stored};
use crate::tensors::{Mapped, parse_safetensors};
use crate::whisper;

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";
pub const README: &str = "README.md";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const GENERATION_CONFIG: &str = "generation_config.json";

pub fn import(folder: &Path) -> Result<Package> {
    ensure!(folder.join(CONFIG).exists(), NotFound, "{}: the folder has no {CONFIG}", folder.display());
    let mut sources = vec![(std::path::absolute(folder.join(CONFIG))?, files::map(&folder.join(CONFIG))?)];
    let mut files = text_files(folder);
    if let Some(provider) = provider(folder)? {
        let settings = Settings::read(&folder.join(CONFIG))?;
        let quantization = quantized::method(&mut settings.clone()).at(|| folder.join(CONFIG).display().to_string())?;
        let tensors = store(read_tensors(folder, &mut sources)?, quantization.as_deref()).at(|| folder.display())?;
        let package =
            Package { files, card: card(folder, settings.require("model_type")?), sources, ..Package::default() };
        return provider.import(folder, settings.0, tensors, package);
    }
    let Described { config, settings, quantization } = config(folder)?;
    let mut tensors = read_tensors(folder, &mut sources)?;
    let store = |tensors| store(tensors, quantization.as_deref());
    let package = match config {
        Architecture::Decoder(config) if smolvlm::is_in(folder) => {
            store(tensors).and_then(|store| smolvlm::build(folder, &config, &settings, store))
        }
        Architecture::Decoder(config) => store(tensors).and_then(|store| build_decoder(&config, &settings, store)),
        Architecture::Whisper(config) => {
            let mel = whisper::Mel::read(folder, &config)?;
            let hearing = whisper::hearing(folder, &config, &mel)?;
            files.remove(GENERATION_CONFIG);
            store(tensors).and_then(|store| whisper::build(&config, &mel, hearing, store))
        }
        Architecture::Encoder(config) => {
            let pipeline = Pipeline::read(folder, &config, &settings, &mut files)?;
            for module in pipeline.weighted_folders() {
                let own = read_tensors(&folder.join(module), &mut sources)?;
                tensors.extend(own.into_iter().map(|(name, tensor)| (format!("{module}/{name}"), tensor)));
            }
            files.remove(GENERATION_CONFIG);
            store(tensors).and_then(|store| encoder::build(&config, pipeline, store))
        }
        Architecture::Siglip(config) => {
            files.remove(GENERATION_CONFIG);
            Ok(config.build(folder, store(tensors).at(|| folder.display())?, &mut files)?)
        }
    };
    Ok(Package {
        files,
        card: card(folder, settings.require("model_type")?),
        sources,
        ..package.at(|| folder.display())?
    })
}

/// The provider that claims a checkpoint's `model_type`. A config that cannot be read is reported by whoever needs it.
pub(crate) fn provider(folder: &Path) -> Result<Option<Arc<Registered>>> {
    by_setting(folder, &Settings::read(&folder.join(CONFIG)).unwrap_or_default().0, "model_type", Claim::ModelType)
}

fn build_decoder(config: &decoder::Config, settings: &Settings, mut store: Store) -> Result<Package> {
    let names = Names::checkpoint(&store);
    if settings.0.contains_key("text_config") {
        // The other towers of a multimodal model play no part in text.
        store.retain(|name| names.covers(name));
    }
    // Old checkpoints saved the rotation frequencies, which follow from the config.
    store.retain(|name| !name.ends_with(".rotary_emb.inv_freq"));
    decoder::build(config, &names, store)
}

/// The further files that decide what a model computes if it has them, as far as those in the folder can tell.
#[cfg(feature = "hub")]
pub fn companions(folder: &Path) -> Result<Vec<String>> {
    if smolvlm::is_in(folder) {
        return Ok(smolvlm::FILES.map(String::from).into());
    }
    if config(folder).is_ok_and(|described| matches!(described.config, Architecture::Siglip(_))) {
        return Ok(crate::vision::wanted_files(folder));
    }
    if config(folder).is_ok_and(|described| matches!(described.config, Architecture::Whisper(_))) {
        return Ok(vec![whisper::mel::PREPROCESSOR.into()]);
    }
    let is_encoder = config(folder).is_ok_and(|described| matches!(described.config, Architecture::Encoder(_)));
    if is_encoder { encoder::pipeline::wanted_files(folder) } else { Ok(Vec::new()) }
}

/// What a checkpoint's config says.
pub struct Described {
    config: Architecture,
    settings: Settings,
    quantization: Option<Box<dyn Method>>,
}

/// Reads the config, and refuses a model that frit cannot run.
pub fn config(folder: &Path) -> Result<Described> {
    let mut settings = read_config(folder)?;
    let place = || folder.join(CONFIG).display().to_string();
    let quantization = quantized::method(&mut settings).at(place)?;
    Ok(Described { config: families::checkpoint_config(&settings).at(place)?, settings, quantization })
}

fn read_config(folder: &Path) -> Result<Settings> {
    let path = folder.join(CONFIG);
    let settings = Settings::read(&path)?;
    // SigLIP's towers are equals, so its text tower does not speak for the model.
    if settings.0.get("model_type").is_some_and(|kind| kind == "siglip") {
        return Ok(settings);
    }
    settings.with_nested("text_config").at(|| path.display())
}

/// The shards that a folder's index names, each with the tensors that it is to give.
pub fn shards(folder: &Path) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let path = folder.join(INDEX);
    let places: BTreeMap<String, String> = Settings::read(&path)?.require("weight_map").at(|| path.display())?;
    let mut shards = BTreeMap::<_, BTreeSet<_>>::new();
    for (tensor, shard) in places {
        let inside = Path::new(&shard).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside, Format, "{}: the shard '{shard}' is outside the folder", path.display());
        shards.entry(shard).or_default().insert(tensor);
    }
    Ok(shards)
}

/// The tensors. The files that hold them join `sources`.
fn read_tensors(folder: &Path, sources: &mut Vec<(PathBuf, Bytes)>) -> Result<BTreeMap<String, Mapped>> {
    let mut map_safetensors = |path: &Path| {
        let bytes = files::map(path)?;
        sources.push((std::path::absolute(path)?, bytes.clone()));
        parse_safetensors(path, &bytes)
    };
    if !folder.join(INDEX).exists() {
        let path = folder.join(WEIGHTS);
        ensure!(
            path.exists(),
            NotFound,
            "{}: the folder has neither {WEIGHTS} nor {INDEX}; frit does not read pytorch_model.bin",
            folder.display()
        );
        return map_safetensors(&path);
    }
    let mut all = BTreeMap::new();
    for (shard, names) in shards(folder)? {
        let path = folder.join(shard);
        ensure!(path.exists(), NotFound, "{}: this shard, which {INDEX} names, is missing", path.display());
        let mut tensors = map_safetensors(&path)?;
        for name in names {
            let Some(tensor) = tensors.remove(&name) else {
                bail!(Format, "{}: lacks the tensor '{name}', which {INDEX} puts here", path.display());
            };
            all.insert(name, tensor);
        }
    }
    Ok(all)
}

/// The tensors as weights, with the parts of each quantized layer put together.
fn store(mut tensors: BTreeMap<String, Mapped>, quantization: Option<&dyn Method>) -> Result<Store> {
    let mut store = Store::default();
    if let Some(method) = quantization {
        quantized::combine(method, &mut tensors, &mut store)?;
    }
    for (name, (dtype, shape, bytes)) in tensors {
        let encoding = match dtype {
            Dtype::F32 => Ok(Encoding::F32),
            Dtype::F16 => Ok(Encoding::F16),
            Dtype::BF16 => Ok(Encoding::BF16),
            _ => Err(error!(Unsupported, "has the type {dtype}, which frit does not read as a weight without scales")),
        };
        store.insert(name, encoding.map(|encoding| Stored::encoded(shape, encoding, bytes)))?;
    }
    Ok(store)
}
