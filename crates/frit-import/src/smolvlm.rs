//! SmolVLM and Idefics3: a vision tower whose patches, merged and projected, are rows of a decoder's prompt.

use std::path::Path;

use frit_base::{Context, Result, ensure};
use frit_ir::{DType, Graph, dims};
use frit_package::sight::Filter;
use frit_package::splice::{ROWS, TILES, Tiling};
use frit_package::{Entry, Package};
use serde_json::json;

use crate::checkpoint::CONFIG;
use crate::decoder::{self, Config, Names};
use crate::params::Params;
use crate::settings::Settings;
use crate::store::Store;
use crate::vision::{self, PROCESSOR, Scaling, Tower};

const TEMPLATE: &str = "chat_template.json";
/// The processor's files.
#[cfg(feature = "hub")]
pub const FILES: [&str; 3] = [vision::PREPROCESSOR, PROCESSOR, TEMPLATE];

const TOWER: &str = "model.vision_model";
const CONNECTOR: &str = "model.connector.modality_projection.proj";
const BORDER: &str = "<fake_token_around_image>";

/// Whether `folder` holds a model of this family.
pub fn is_in(folder: &Path) -> bool {
    let family = Settings::read(&folder.join(CONFIG)).and_then(|config| config.require::<String>("model_type"));
    matches!(family.as_deref(), Ok("idefics3" | "smolvlm"))
}

/// The processor's chat template, which goes before the tokenizer's.
pub fn template(folder: &Path) -> Option<Result<String>> {
    let path = folder.join(TEMPLATE);
    (path.exists() && is_in(folder)).then(|| Settings::read(&path)?.require("chat_template").at(|| path.display()))
}

/// The package of both models, which must use every tensor in `store`.
pub fn build(folder: &Path, config: &Config, settings: &Settings, mut store: Store) -> Result<Package> {
    let (of_tower, of_connector) = (store.split_off(TOWER), store.split_off(CONNECTOR));
    let names = Names::checkpoint(&store);
    let mut package = decoder::build(&Config { splices: true, ..config.clone() }, &names, store)?;

    let tower = Settings(settings.require("vision_config")?).with_defaults(json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_attention_heads": 16, "patch_size": 32,
    }));
    let tower = Tower::read(&tower).at(|| "vision_config")?;
    let (patches, merged) = (tower.image / tower.patch, settings.size("scale_factor")?.unwrap_or(2));
    ensure!(patches.is_multiple_of(merged), Format, "a 'scale_factor' of {merged} does not divide {patches} patches");
    let along = patches / merged;
    let (tiling, scaling) = vision::with_preprocessor(folder, |processor| read(processor, tower.image))?;
    if folder.join(PROCESSOR).exists() {
        Settings::read(&folder.join(PROCESSOR))?.only("image_seq_len", along * along).at(|| PROCESSOR)?;
    }

    let graph = Graph::new();
    let [params, connector] = [of_tower, of_connector].map(|store| Params::new(&graph, store, None));
    let tiles = graph.input(TILES, DType::U8, dims![TILES, tower.image, tower.image, 3]);
    let (hidden, count) = (vision::hidden(&tower, &params, TOWER, tiles, &scaling)?, tiles.dim(0));
    let rows = graph.scope("connector", || {
        // The pixel shuffle: each square of patches becomes one row.
        let squares = hidden.reshape(dims![count.clone() * along, merged, along, merged * tower.width]);
        let rows = squares.transpose([0, 2, 1, 3]);
        let rows = rows.reshape(dims![count.clone() * (along * along), merged * merged * tower.width]);
        connector.linear(rows, CONNECTOR, config.width, false)
    })?;
    graph.output(ROWS, rows.reshape(dims![count, along * along, config.width]));
    package.weights.extend(params.finish()?.into_iter().chain(connector.finish()?));
    package.functions.insert("see".into(), graph.finish()?);
    package.entries.insert("see".into(), Entry::See { function: "see".into(), tiling });
    Ok(package)
}

fn read(processor: &Settings, side: usize) -> Result<(Tiling, Scaling)> {
    processor.only("do_resize", true)?;
    let edge = |key, default| match processor.get(key)? {
        Some(size) => Settings(size).require_size("longest_edge").at(|| key),
        None => Ok(default),
    };
    let tile = edge("max_image_size", 364)?;
    ensure!(tile == side, Unsupported, "its 'max_image_size' is {tile}, but the tower takes tiles of {side} pixels");
    let tiling = Tiling {
        longest: edge("size", 4 * 364)?,
        splits: processor.get("do_image_splitting")?.unwrap_or(true),
        filter: vision::filter(processor)?.unwrap_or(Filter::Lanczos),
        placeholder: "<image>".into(),
        before_tile: format!("{BORDER}<row_{{row}}_col_{{column}}>"),
        after_line: "\n".into(),
        after_grid: "\n".into(),
        before_whole: format!("{BORDER}<global-img>"),
        after_whole: BORDER.into(),
    };
    tiling.check(side)?;
    Ok((tiling, Scaling::read(processor)?))
}
