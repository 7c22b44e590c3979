//! Tensors in files: safetensors and NumPy's `.npy`.

pub use frit_import::tensors::{read_npy, read_safetensors, write_safetensors};
