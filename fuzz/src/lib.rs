//! What the fuzz targets share.

use std::fs;
use std::path::Path;

use frit_base::Result;
use frit_package::Package;
use frit_testing::models::Llama;

/// Adds `seeds` to the corpus of `target`, which libFuzzer reads next.
pub fn seed(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    seeds
        .into_iter()
        .enumerate()
        .for_each(|(index, seed)| fs::write(corpus.join(format!("seed{index}")), seed).unwrap());
}

/// GGUF files that are mostly header, so that most mutations land there.
pub fn tiny_models() -> [Vec<u8>; 2] {
    let model = Llama { layers: 1, width: 4, mlp_width: 4, heads: 2, kv_heads: 1, head_dim: 2, ..Llama::default() };
    [model, Llama { tied: !model.tied, biases: true, ..model }].map(|model| model.gguf().to_bytes())
}

/// Calls `read` on a file that holds `bytes`.
pub fn with_file<T>(name: &str, bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    read(&path)
}

/// Reads what opening a package puts off. An error is fine, but a panic or an ill-formed graph is not.
pub fn use_all(opened: Result<Package>) {
    let Ok(package) = opened else { return };
    package.functions.values().for_each(|function| function.verify().unwrap());
    package.weights.values().for_each(|weight| _ = weight.to_tensor());
    package.files.values().for_each(|file| _ = file.get());
}
