//! llama.cpp's files.

mod header;
mod text;

use std::path::Path;
use std::sync::Arc;

use frit_base::{Context, Files, Result, ensure, error};
use frit_package::{Card, Package};

use self::header::Header;
use crate::decoder::{self, Names};
use crate::families;
use crate::provider::{Claim, Registered, by_setting};
use crate::settings::Settings;
use crate::store::Store;

const MAX_PARTS: usize = 1000;
const ROPE_SECTIONS: usize = 4;

pub fn import(path: &Path) -> Result<Package> {
    let header = Header::open(path)?;
    let mut store = Store::default();
    let mut sources = vec![(std::path::absolute(path)?, header.bytes.clone())];
    header.add_tensors(&mut store).at(|| path.display())?;
    for (index, part) in later_parts(path, &header).at(|| path.display())?.iter().enumerate() {
        let path = path.with_file_name(part);
        ensure!(path.exists(), NotFound, "{}: this part of a split GGUF file is missing", path.display());
        let part = Header::open(&path)?;
        let numbered = part.settings.get("split.no")? == Some(index + 1);
        ensure!(numbered, Format, "{}: is not the part that its name says", path.display());
        part.add_tensors(&mut store).at(|| path.display())?;
        sources.push((std::path::absolute(&path)?, part.bytes));
    }
    if let Some(provider) = provider(path, &header)? {
        let (settings, card) = (header.with_arrays().at(|| path.display())?, card(&header.settings));
        return provider.import(
            path,
            settings,
            store,
            Package { card, files: text::files(header), sources, ..Package::default() },
        );
    }
    let package = || {
        let config = families::gguf_config(&model_settings(&header)?, &mut store)?;
        let package = decoder::build(&config, &Names::gguf(), store)?;
        Result::<_>::Ok(Package { card: card(&header.settings), files: text::files(header), sources, ..package })
    };
    package().at(|| path.display())
}

/// The metadata, with the one array that decides a model's arithmetic read from the file.
fn model_settings(header: &Header) -> Result<Settings> {
    let mut settings = header.settings.clone();
    let key = format!("{}.rope.dimension_sections", settings.require::<String>("general.architecture")?);
    if header.has_array(&key) {
        settings.0[&key] = header.integers(&key)?.into_iter().take(ROPE_SECTIONS).collect();
    }
    Ok(settings)
}

fn provider(path: &Path, header: &Header) -> Result<Option<Arc<Registered>>> {
    by_setting(path, &header.settings.0, "general.architecture", Claim::GgufArchitecture)
}

/// The files for text, unless a provider claims the model.
pub fn text_files(path: &Path) -> Result<Option<Files>> {
    let header = Header::open(path)?;
    Ok(provider(path, &header)?.is_none().then(|| text::files(header)))
}

/// The names of all parts of a split file, given that of its first: `model-00001-of-00003.gguf`.
pub fn parts(first: &str) -> Option<Vec<String>> {
    let (rest, extension) = first.rsplit_once('.')?;
    let (stem, total) = rest.rsplit_once("-00001-of-")?;
    let count = total.parse().ok().filter(|count| (1..=MAX_PARTS).contains(count))?;
    Some((1..=count).map(|part| format!("{stem}-{part:05}-of-{total}.{extension}")).collect())
}

fn later_parts(path: &Path, header: &Header) -> Result<Vec<String>> {
    let count: usize = header.settings.get("split.count")?.unwrap_or(1);
    let index: u16 = header.settings.get("split.no")?.unwrap_or(0);
    if count <= 1 {
        return Ok(Vec::new());
    }
    ensure!(count <= MAX_PARTS, Limit, "is split into {count} parts; the limit is {MAX_PARTS}");
    ensure!(index == 0, Input, "is part {} of {count}; give the path of the first part", u32::from(index) + 1);
    let parts = path.file_name().and_then(|name| parts(name.to_str()?)).filter(|parts| parts.len() == count);
    let parts =
        parts.ok_or_else(|| error!(Format, "has {count} parts, so its name must end in -00001-of-{count:05}.gguf"))?;
    Ok(parts[1..].to_vec())
}

fn card(settings: &Settings) -> Card {
    let general = settings.under("general.").0.into_iter();
    let mut card = Card::default();
    card.metadata = general.filter_map(|(key, value)| Some((key, value.as_str()?.to_owned()))).collect();
    let mut take = |key| card.metadata.remove(key);
    card.name = take("name");
    card.architecture = take("architecture");
    card.license = take("license");
    card.authors = ["author", "organization"].into_iter().filter_map(take).collect();
    card
}
