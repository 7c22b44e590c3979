//! Adapters: naming their base, finding it, and making them part of it.

use std::path::{Path, PathBuf};

use frit_base::checksum::sum;
use frit_base::{Bytes, Context, Result, bail, ensure};
use frit_import::{PROVIDER, peft};
use frit_package::{Applied, Base, Package, Place};
use frit_train::lora::{self, Lora, Merge};

use crate::{ModelOptions, Tensors, source};

/// The most adapters on one model.
const MAX_DEPTH: usize = 16;
const ORIGIN: [&str; 2] = ["hub_id", "hub_revision"];
const GENERATION: &str = "generation_config.json";

/// The model at `source`, or the one that an adapter there makes of its base, with the options' adapters on top.
pub(crate) fn open(source: &Path, options: &ModelOptions, merge: Merge) -> Result<Package> {
    let (package, plain) = (source::read(source, options)?, options.for_another());
    let is_adapter = package.adapter.is_some();
    ensure!(
        is_adapter || options.base.is_none(),
        Input,
        "only an adapter has a base, and {} is not one",
        source.display()
    );
    let mut stack = Stack { options: &plain, merge, moved: None };
    if let Some(path) = &options.base {
        stack.moved = Some((path.clone(), stack.resolve(path, source::read(path, &plain)?)?));
    }
    let mut model = stack.resolve(source, package)?;
    for path in &options.adapters {
        let adapter = source::read(path, &plain)?;
        ensure!(adapter.adapter.is_some(), Input, "{} is a model, not an adapter", path.display());
        apply(&mut model, path, adapter, None, merge).at(|| path.display())?;
    }
    Ok(model)
}

struct Stack<'a> {
    options: &'a ModelOptions,
    merge: Merge,
    /// A base that is not where its adapter says.
    moved: Option<(PathBuf, Package)>,
}

impl Stack<'_> {
    /// The model that `package` stands for, which was read from `source`.
    fn resolve(&self, source: &Path, package: Package) -> Result<Package> {
        let (mut above, mut next) = (Vec::new(), (source.to_owned(), package));
        while let Some(adapter) = &next.1.adapter {
            let own = identity(&next.0);
            let is_new = above.iter().all(|(path, _): &(PathBuf, _)| identity(path) != own);
            ensure!(is_new, Format, "{} is an adapter of itself, by way of its base", next.0.display());
            ensure!(above.len() < MAX_DEPTH, Limit, "{} is more than {MAX_DEPTH} adapters deep", source.display());
            let base = self.base(&next.0, &adapter.base).at(|| next.0.display())?;
            above.push(std::mem::replace(&mut next, base));
        }
        let (mut beneath, mut model) = next;
        for (path, adapter) in above.into_iter().rev() {
            if let Some(hash) = adapter.adapter.as_ref().and_then(|it| it.base.hash.as_ref()) {
                // A bound pair suits no other base.
                let is_bound = adapter.adapter.iter().flat_map(|it| it.pairs.values()).any(|pair| pair.bound);
                let or = if is_bound { "" } else { ", or apply the adapter to this one regardless with --adapter" };
                ensure!(
                    *hash == hash_of(&model)?,
                    Input,
                    "{}: its base {} has changed, or is not the model that it was trained on. Name that with --base{or}",
                    path.display(),
                    beneath.display()
                );
            }
            apply(&mut model, &path, adapter, Some(beneath), self.merge).at(|| path.display())?;
            beneath = path;
        }
        Ok(model)
    }

    /// Finds and reads the base of the adapter at `adapter`.
    fn base(&self, adapter: &Path, Base { at, hash }: &Base) -> Result<(PathBuf, Package)> {
        let named = at.as_ref().map(|place| place.source(adapter)).transpose()?;
        let read = |path: &Path| source::read(path, self.options).at(|| "its base");
        if let Some((path, model)) = &self.moved {
            // It may belong further down. If it belongs nowhere, its hash will say so.
            if let (Some(hash), Some(named)) = (hash, named.filter(|named| named.exists()))
                && *hash != hash_of(model)?
                && let Ok(package @ Package { adapter: Some(_), .. }) = read(&named)
            {
                return Ok((named, package));
            }
            return Ok((path.clone(), model.clone()));
        }
        let Some(named) = named else { bail!(Input, "it does not name its base; give that with --base") };
        let is_missing = matches!(at, Some(Place::Path(_))) && !named.exists();
        ensure!(!is_missing, NotFound, "its base {} is missing; say where it is now with --base", named.display());
        read(&named).map(|package| (named, package))
    }
}

/// What an adapter knows its base by. A folder's tokenizer and chat template are not among the files of its weights.
fn hash_of(model: &Package) -> Result<String> {
    let has_header = model.applied.last().map_or(&model.stored, |last| &last.stored).is_some();
    let is_folder = model.sources.iter().any(|(path, _)| path.to_string_lossy().ends_with("config.json"));
    if !has_header && model.card.metadata.contains_key(PROVIDER) {
        // A provider may make the model of anything, so only the result tells.
        let each = model.functions.values().map(|it| frit_package::fingerprint(&it.bind(&model.weights)?));
        return Ok(format!("{:016x}", sum(each.collect::<Result<String>>()?.as_bytes())));
    }
    if has_header || !is_folder {
        return model.hash();
    }
    let files = model.files.iter().filter(|(name, _)| *name != GENERATION);
    // A file that cannot be read is an error only for those who need it.
    let sums = files.filter_map(|(name, file)| Some(format!(" {name} {:016x}", sum(&file.get().ok()?))));
    Ok(format!("{:016x}", sum((model.hash()? + &String::from_iter(sums)).as_bytes())))
}

fn identity(source: &Path) -> PathBuf {
    source.canonicalize().unwrap_or_else(|_| source.into())
}

/// Makes the adapter that was read from `source` part of `model`, which was opened from `base` if that is the one it names.
fn apply(model: &mut Package, source: &Path, adapter: Package, base: Option<PathBuf>, merge: Merge) -> Result<()> {
    ensure!(model.applied.len() < MAX_DEPTH, Limit, "a model takes at most {MAX_DEPTH} adapters");
    model.require_graph("take an adapter")?;
    let fitted = peft::fit(&adapter, model, &lora::shapes(model)?);
    let fitted = fitted.at(|| match model.lineage.altered.is_empty() {
        true => "the adapter",
        false => "the adapter, on a file whose bake has altered some weights",
    })?;
    refuse_altered(model, &fitted)?;
    let beside = lora::apply(model, &fitted, merge)?;
    if merge != Merge::Nothing && beside > 0 {
        let source = source.display();
        tracing::warn!("{beside} pairs of {source} stay beside their weights, which are quantized, tied or not f32");
    }

    let Package { files, card, sources, stored, adapter, .. } = fitted;
    if !files.is_empty() {
        model.files.retain(|name, _| name == GENERATION);
        model.files.extend(files);
    }
    model.card.metadata.retain(|key, _| !ORIGIN.contains(&key.as_str()));
    model.card.metadata.extend(card.metadata);
    model.card.name = card.name.or(model.card.name.take());
    // These hold no bytes to link to, but must not be replaced either.
    let needed = base.iter().map(|path| &**path).chain([source]).filter(|path| path.exists());
    model.sources.extend(needed.map(|path| (path.into(), Bytes::new([]))).chain(sources));
    let pairs = adapter.map_or(0, |it| it.pairs.len());
    model.applied.push(Applied { source: source.into(), base, stored, pairs });
    Ok(())
}

/// A weight that a bake has altered meets other values than it did. A pair suits it only if it was trained on that very file.
fn refuse_altered(model: &Package, adapter: &Package) -> Result<()> {
    let (Some(adapter), altered) = (&adapter.adapter, &model.lineage.altered) else { return Ok(()) };
    let Some((name, _)) = adapter.pairs.iter().find(|(name, pair)| pair.bound || altered.contains_key(*name)) else {
        return Ok(());
    };
    match altered.get(name) {
        _ if adapter.base.hash == Some(hash_of(model)?) => Ok(()),
        Some(it) => bail!(
            Unsupported,
            "cannot adapt '{name}': {it}. Use the source, or a file baked with --opt merge or --no-{}",
            it.pass
        ),
        None => bail!(
            Unsupported,
            "it was trained on a file whose bake had altered '{name}', and suits no other; open it with that file as \
             --base, or train again on the source"
        ),
    }
}

/// The adapter to write to `out`, whose pairs are `trained`. `base` is the package as it was opened from `source`.
pub(crate) fn package(source: &Path, base: &Package, lora: &Lora, trained: Tensors, out: &Path) -> Result<Package> {
    let at = Some(place(source, base, out)?);
    lora::package(base, Base { at, hash: Some(hash_of(base)?) }, lora, trained)
}

/// How an adapter at `out` names the model that was opened from `source`, if it can.
pub(crate) fn place(source: &Path, base: &Package, out: &Path) -> Result<Place> {
    let is_named = base.applied.iter().all(|it| it.base.is_some()) && !frit_import::graph::is_graph(source);
    ensure!(is_named, Input, "an adapter's base must open by one name; bake this model, and train on that file");
    ensure!(base.applied.len() < MAX_DEPTH, Limit, "a model takes at most {MAX_DEPTH} adapters; bake it to merge them");
    let mut needed = base.sources.iter().map(|(path, _)| &**path).chain([source]).flat_map(Path::canonicalize);
    let is_needed = out.canonicalize().is_ok_and(|out| needed.any(|path| path == out));
    ensure!(!is_needed, Input, "will not replace {}, which the adapter needs as its base", out.display());
    match base.card.metadata.get(ORIGIN[1]).filter(|_| !source.exists()) {
        // The card's id lacks the name of a file within the repository.
        Some(revision) => {
            let id = source.to_string_lossy().split('@').next().unwrap_or_default().into();
            Ok(Place::Hub { id, revision: revision.clone() })
        }
        None if source.exists() => Place::between(out, source),
        None => bail!(Input, "an adapter's base must be a file or on the Hub; bake this model, and train on that file"),
    }
}
