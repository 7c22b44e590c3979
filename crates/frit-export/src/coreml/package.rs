//! The folder that holds a model and its weights.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use frit_base::{Progress, Result};
use prost::Message;
use serde_json::json;

use super::proto::Model;
use super::weights::Constants;
use crate::folder;

const MANIFEST: &str = "Manifest.json";
const MODEL: &str = "Data/com.apple.CoreML/model.mlmodel";
const WEIGHTS: &str = "Data/com.apple.CoreML/weights";

/// The identifiers need only differ within a package, so every export has the same.
const MODEL_ID: &str = "66726974-0000-4000-8000-000000000001";
const WEIGHTS_ID: &str = "66726974-0000-4000-8000-000000000002";

/// Gives each file with its size.
pub(super) fn write(
    out: &Path,
    model: &Model,
    constants: &Constants,
    progress: &Progress,
) -> Result<BTreeMap<PathBuf, u64>> {
    let item = |name: &str, description: &str| {
        let path = format!("com.apple.CoreML/{name}");
        json!({ "author": "com.apple.CoreML", "description": description, "name": name, "path": path })
    };
    let manifest = json!({
        "fileFormatVersion": "1.0.0",
        "itemInfoEntries": {
            MODEL_ID: item("model.mlmodel", "CoreML Model Specification"),
            WEIGHTS_ID: item("weights", "CoreML Model Weights"),
        },
        "rootModelIdentifier": MODEL_ID,
    });
    folder::replace(out, &[MANIFEST, "Data"], |folder| {
        fs::create_dir_all(folder.join(WEIGHTS))?;
        let blob = Path::new(WEIGHTS).join("weight.bin");
        let mut files = BTreeMap::from([(out.join(&blob), constants.write(&folder.join(&blob), progress)?)]);
        for (path, bytes) in [(MANIFEST, format!("{manifest:#}\n").into_bytes()), (MODEL, model.encode_to_vec())] {
            fs::write(folder.join(path), &bytes)?;
            files.insert(out.join(path), bytes.len() as u64);
        }
        Ok(files)
    })
}
