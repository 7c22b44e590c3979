//! Tiny models with seeded random weights, written as users' files.
//!
//! ```no_run
//! use frit_testing::models::Llama;
//!
//! let model = Llama { context: 2048, ..Llama::default() };
//! model.write_checkpoint("tiny".as_ref());
//! model.write_gguf("tiny.gguf".as_ref());
//! ```

mod bert;
mod gguf;
mod llama;
pub mod onnx;
pub mod piper;
mod siglip;
mod smolvlm;
pub mod tokenizer;
mod variant;
mod whisper;

use std::collections::BTreeMap;
use std::path::Path;

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

pub use bert::Bert;
pub use gguf::Gguf;
pub use llama::Llama;
pub use siglip::Siglip;
pub use smolvlm::SmolVlm;
pub use variant::Variant;
pub use whisper::Whisper;

/// A parameter's shape and values.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    /// The outermost axis is first.
    pub shape: Vec<usize>,
    /// Row after row.
    pub values: Vec<f32>,
}

impl Parameter {
    /// Values that lie evenly within `spread` of `mean`.
    fn random(rng: &mut ChaCha8Rng, shape: &[usize], mean: f32, spread: f32) -> Self {
        let values = (0..shape.iter().product()).map(|_| mean + rng.random_range(-spread..spread)).collect();
        Self { shape: shape.to_vec(), values }
    }
}

/// Parameters by name.
pub type Parameters = BTreeMap<String, Parameter>;

/// Writes `parameters` as `f32` tensors.
pub fn write_safetensors(path: &Path, parameters: &Parameters) {
    let bytes = |parameter: &Parameter| parameter.values.iter().flat_map(|value| value.to_le_bytes()).collect();
    let data: Vec<Vec<u8>> = parameters.values().map(bytes).collect();
    let views = parameters.iter().zip(&data).map(|((name, parameter), data)| {
        (name, TensorView::new(Dtype::F32, parameter.shape.clone(), data).expect("values that fill the shape"))
    });
    write(path, safetensors::serialize(views, None).expect("a valid header"));
}

fn write_checkpoint(folder: &Path, config: &Value, parameters: &Parameters) {
    let eos = tokenizer::CONTROL[tokenizer::EOS as usize];
    let tokenizer_config = json!({"eos_token": eos, "chat_template": tokenizer::TEMPLATE});
    write(&folder.join("config.json"), config.to_string());
    write(&folder.join("tokenizer.json"), tokenizer::json().to_string());
    write(&folder.join("tokenizer_config.json"), tokenizer_config.to_string());
    write_safetensors(&folder.join("model.safetensors"), parameters);
}

fn write(path: &Path, contents: impl AsRef<[u8]>) {
    let written =
        std::fs::create_dir_all(frit_base::files::folder_of(path)).and_then(|()| std::fs::write(path, contents));
    written.unwrap_or_else(|cause| panic!("writing {}: {cause}", path.display()));
}
