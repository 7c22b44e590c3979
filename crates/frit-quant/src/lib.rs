//! Weight encodings: decoding them, encoding them, and re-laying them as panels.
//!
//! Every encoding is described by one [`Format`] and read one [`Row`] at a time. Kernels see only
//! [`Panels`], so a new encoding costs a row reader and nothing else.
//!
//! ```
//! use frit_quant::{Format, Packed};
//!
//! let values: Vec<f32> = (0..64).map(|i| i as f32 / 8.0).collect();
//! let weight = Packed::from_f32(&[2, 32], &values)?.converted(Format::Q8_0)?;
//! assert!((weight.to_f32()?[63] - 7.875).abs() < 0.01);
//! # Ok::<(), frit_base::Error>(())
//! ```
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

pub mod activations;
mod derive;
mod encode;
mod few_valued;
mod float;
mod format;
pub mod ggml;
mod named;
mod packed;
mod panel;
mod row;
pub mod separate;
mod source;

pub use float::Float;
pub use format::{Codes, Format, GROUP, Min, SubScale, SubScales};
pub use packed::Packed;
pub use panel::{Layout, PANEL_ROWS, Panels, VECTOR, planes};
pub use row::Row;
pub use source::{Derivation, Source};
