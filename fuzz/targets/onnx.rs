//! Any bytes, as an ONNX file.
#![no_main]

use frit_base::Progress;
use frit_fuzz::{seed, use_all, with_file};
use frit_testing::models::onnx::Onnx;

libfuzzer_sys::fuzz_target!(init: seed("onnx", Onnx::samples()), |bytes: &[u8]| {
    with_file("model.onnx", bytes, |path| use_all(frit_import::import(path, &Progress::default())));
});
