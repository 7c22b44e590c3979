//! Writes a tiny language model and a tiny embedder into a folder, for the tests of the bindings.

use std::path::PathBuf;

use frit_testing::models::{Bert, Llama};

fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("a folder"));
    Llama::default().write_checkpoint(&folder.join("tiny-chat"));
    Bert::Embedder.write_checkpoint(&folder.join("tiny-embed"));
}
