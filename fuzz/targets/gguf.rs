//! Any bytes, as a GGUF file.
#![no_main]

use frit_base::Progress;
use frit_fuzz::{seed, tiny_models, use_all, with_file};

libfuzzer_sys::fuzz_target!(init: seed("gguf", tiny_models()), |bytes: &[u8]| {
    with_file("model.gguf", bytes, |path| use_all(frit_import::import(path, &Progress::default())));
});
