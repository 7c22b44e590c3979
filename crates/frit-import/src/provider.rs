//! Importers from outside frit, and the process's register of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};

use frit_base::{Context, Result, bail, ensure, files};
use frit_package::Package;
use serde_json::{Map, Value};

use crate::Blueprint;
use crate::store::Store;

/// The key of a card's metadata that names the provider.
pub const PROVIDER: &str = "provider";

static REGISTER: RwLock<Vec<Arc<Registered>>> = RwLock::new(Vec::new());

thread_local! {
    /// The sources that providers are building. Each is unclaimed meanwhile, so that its provider can open it.
    static BUILDING: RefCell<Vec<PathBuf>> = const { RefCell::new(Vec::new()) };
}

/// Ends the innermost of those, however that went.
struct Built;

impl Drop for Built {
    fn drop(&mut self) {
        BUILDING.with_borrow_mut(Vec::pop);
    }
}

/// Reads models that frit does not know. Once it is [registered](register_provider), they open, bake and export as any
/// other does.
pub trait Provider: Send + Sync + 'static {
    /// What errors and the model's card call it.
    fn name(&self) -> &str;

    /// The models that it reads. It comes before frit's own importers.
    fn claims(&self) -> Vec<Claim>;

    /// Adds the functions, entries and whatever else a claimed `model` needs to its `blueprint`.
    fn build(&self, model: &ClaimedModel, blueprint: &mut Blueprint) -> Result<()>;
}

/// How a [`Provider`] knows its models.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Claim {
    /// A name that is no local path, such as `acme/tagger`. A `*` at the end stands for any rest, and an
    /// `@revision` may follow. Nothing is downloaded.
    Id(String),
    /// A local file or folder whose name has this ending, such as `arpa`, in any letter case.
    Extension(String),
    /// A GGUF file with this `general.architecture`.
    GgufArchitecture(String),
    /// A checkpoint with this `model_type` in its `config.json`, from a folder or the Hub.
    ModelType(String),
}

/// What frit has read of a model that a [`Provider`] claims.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClaimedModel {
    /// The id as it was given, or the local file or folder.
    pub source: PathBuf,
    /// A checkpoint's `config.json`, or a GGUF file's metadata without the tokenizer's arrays.
    pub settings: Map<String, Value>,
    /// The shape of each of their tensors, with the outermost axis first. It is empty for one that frit cannot read as a
    /// weight, such as one of integers.
    pub tensors: BTreeMap<String, Vec<usize>>,
}

pub(crate) struct Registered {
    provider: Box<dyn Provider>,
    name: String,
    claims: Vec<Claim>,
}

/// Lets a provider read the models that it claims, in this process from now on.
pub fn register_provider(provider: impl Provider) -> Result<()> {
    register_providers(vec![provider])
}

/// Registers all of them, or none.
pub fn register_providers(providers: Vec<impl Provider>) -> Result<()> {
    let new = providers.into_iter().map(Registered::new).collect::<Result<Vec<_>>>()?;
    let mut register = REGISTER.write().unwrap_or_else(PoisonError::into_inner);
    for (index, Registered { name, .. }) in new.iter().enumerate() {
        let is_free = register.iter().map(|it| &**it).chain(&new[..index]).all(|it| it.name != *name);
        ensure!(is_free, Input, "the provider '{name}' is registered already");
    }
    register.extend(new.into_iter().map(Arc::new));
    Ok(())
}

/// Whether a checkpoint's config may decide who reads it.
#[cfg(feature = "hub")]
pub(crate) fn claims_model_types() -> bool {
    let register = REGISTER.read().unwrap_or_else(PoisonError::into_inner);
    register.iter().flat_map(|it| &it.claims).any(|claim| matches!(claim, Claim::ModelType(_)))
}

/// The one provider that has a claim of which `fits` holds.
fn find(source: &Path, fits: impl Fn(&Claim) -> bool) -> Result<Option<Arc<Registered>>> {
    if BUILDING.with_borrow(|all| all.iter().any(|it| it == source)) {
        return Ok(None);
    }
    let register = REGISTER.read().unwrap_or_else(PoisonError::into_inner).clone();
    let mut found = register.into_iter().filter(|it| it.claims.iter().any(&fits));
    match (found.next(), found.next()) {
        (Some(first), Some(second)) => {
            let (first, second) = (&first.name, &second.name);
            bail!(Input, "{}: the providers '{first}' and '{second}' both claim it; load only one", source.display())
        }
        (only, _) => Ok(only),
    }
}

/// The provider that claims `source` by its id or its extension.
pub(crate) fn by_name(source: &Path) -> Result<Option<Arc<Registered>>> {
    let (text, exists) = (source.to_string_lossy(), source.exists());
    find(source, |claim| match claim {
        Claim::Id(id) => {
            !exists
                && id
                    .strip_suffix('*')
                    .map_or(text == *id || text.split('@').next() == Some(id), |start| text.starts_with(start))
        }
        Claim::Extension(ending) => {
            exists
                && text.to_lowercase().trim_end_matches(['/', '\\']).ends_with(&format!(".{}", ending.to_lowercase()))
        }
        _ => false,
    })
}

/// The provider that makes the `claim` on the setting `key`.
pub(crate) fn by_setting(
    source: &Path,
    settings: &Map<String, Value>,
    key: &str,
    claim: fn(String) -> Claim,
) -> Result<Option<Arc<Registered>>> {
    let wanted = settings.get(key).and_then(Value::as_str).map(|value| claim(value.into()));
    find(source, |own| Some(own) == wanted.as_ref())
}

/// The model, if a provider claims `source` by its id or its extension.
pub fn import_claimed(source: &Path) -> Result<Option<Package>> {
    let Some(provider) = by_name(source)? else { return Ok(None) };
    let mut package = Package::default();
    let name = if source.exists() { source.file_stem() } else { source.file_name() };
    package.card.name = name.map(|name| name.to_string_lossy().into());
    if source.is_file() {
        package.sources.push((std::path::absolute(source)?, files::map(source)?));
    }
    provider.import(source, Map::new(), Store::default(), package).map(Some)
}

impl Registered {
    fn new(provider: impl Provider) -> Result<Self> {
        let (name, claims) = (provider.name().to_owned(), provider.claims());
        ensure!(!claims.is_empty(), Input, "the provider '{name}' claims no model");
        for claim in &claims {
            let Claim::Extension(ending) = claim else { continue };
            let is_free = !ending.is_empty() && !ending.starts_with('.') && !ending.eq_ignore_ascii_case("frit");
            ensure!(
                is_free,
                Input,
                "the provider '{name}' cannot claim the extension '{ending}'; give one such as 'arpa'"
            );
        }
        Ok(Self { provider: Box::new(provider), name, claims })
    }

    /// Has the provider finish a `package` that holds the source's card and files.
    pub fn import(
        &self,
        source: &Path,
        settings: Map<String, Value>,
        tensors: Store,
        mut package: Package,
    ) -> Result<Package> {
        let shape = |name: &str| (name.to_owned(), tensors.get(name).map(|it| it.shape.clone()).unwrap_or_default());
        let model = ClaimedModel { source: source.into(), settings, tensors: tensors.names().map(shape).collect() };
        let name = &self.name;
        package.card.metadata.insert(PROVIDER.into(), name.into());
        let mut blueprint = Blueprint { package, tensors, ..Blueprint::default() };
        BUILDING.with_borrow_mut(|all| all.push(source.into()));
        let _built = Built;
        let built = self.provider.build(&model, &mut blueprint).and_then(|()| blueprint.finish());
        built.at(|| format!("{}: the provider '{name}'", source.display()))
    }
}
