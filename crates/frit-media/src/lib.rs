//! Sound and images, from the files that people have to the samples and pixels that models take.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod audio;
mod picture;
mod wave;

pub use audio::{Audio, Pcm, Samples};
pub use picture::{Filter, Image};
pub use wave::{WavWriter, pcm, wav};
