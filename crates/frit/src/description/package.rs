//! The description of a package, which `docs/programs.md` specifies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use frit_base::{Context, Result, ensure, error, files};
use frit_import::Blueprint;
use frit_import::tensors::read_safetensors;
use frit_package::pipeline::unique;
use frit_package::{Card, Package};

use serde::Deserialize;
use serde_json::Value;

use super::Parts;
use crate::{bundle, source};

const VERSION: u64 = 1;
/// What a model has for text.
const TEXT_FILES: [&str; 4] =
    ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    package: u64,
    entries: Vec<Value>,
    #[serde(default, deserialize_with = "unique")]
    functions: BTreeMap<String, Origin>,
    #[serde(default, deserialize_with = "unique")]
    files: BTreeMap<String, PathBuf>,
    weights: Option<PathBuf>,
    tokenizer: Option<PathBuf>,
    #[serde(default)]
    with: Vec<PathBuf>,
    #[serde(default)]
    card: Credits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Origin {
    model: PathBuf,
    weights: Option<PathBuf>,
    function: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Credits {
    name: Option<String>,
    architecture: Option<String>,
    authors: Vec<String>,
    license: Option<String>,
}

pub(super) fn import(text: &str, parts: &mut Parts<'_>) -> Result<Package> {
    let described: Description = serde_json::from_str(text).map_err(|cause| error!(Format, "{cause}"))?;
    let (version, mut blueprint) = (described.package, Blueprint::default());
    ensure!(version == VERSION, Unsupported, "describes a package of version {version}; this frit reads {VERSION}");
    described.entries.into_iter().try_for_each(|entry| blueprint.entry(entry))?;
    for (name, Origin { model, weights, function }) in &described.functions {
        let function = parts.function(&parts.locate(model), weights.as_deref(), function.as_deref());
        blueprint.add_function(name, function.at(|| format!("function '{name}'"))?)?;
    }
    if let Some(model) = &described.tokenizer {
        let model = parts.locate(model);
        ensure!(
            !super::is_description(&model),
            Unsupported,
            "{} is a description itself; bake it first",
            model.display()
        );
        let own = source::text_files(&model, &parts.options.for_another()).at(|| "the tokenizer")?;
        ensure!(own.contains_key(TEXT_FILES[0]), Input, "{} has no tokenizer", model.display());
        blueprint.package().files.extend(own.into_iter().filter(|(name, _)| TEXT_FILES.contains(&name.as_str())));
    }
    for (name, path) in &described.files {
        let bytes = files::map(&parts.folder.join(path)).at(|| format!("file '{name}'"))?;
        blueprint.file(name, bytes.clone());
        parts.sources.push((parts.folder.join(path), bytes));
    }
    if let Some(path) = described.weights.map(|path| parts.folder.join(path)) {
        read_safetensors(&path)?.into_iter().try_for_each(|(name, tensor)| blueprint.weight(&name, tensor))?;
        parts.sources.push((path, frit_base::Bytes::new([])));
    }
    let (Credits { name, architecture, authors, license }, card): (_, &mut Card) = (described.card, blueprint.card());
    (card.name, card.architecture, card.authors, card.license) = (name, architecture, authors, license);

    let mut models = vec![(Path::new("the description"), source::checked(blueprint.finish()?)?)];
    for model in &described.with {
        models.push((model, parts.model(&parts.locate(model), None)?));
    }
    bundle::join(models)
}
