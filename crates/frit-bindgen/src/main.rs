//! Prints the generated part of each binding from [`frit_api`]'s table: `cargo run -p frit-bindgen`.
//!
//! A language is a small runtime in `bindings/`, which turns its values into items and back, and a printer here, which
//! gives each row its typed and documented form.
#![forbid(unsafe_code)]

mod api;
mod code;
mod printers;

use std::path::{Path, PathBuf};
use std::{fs, io};

/// Each generated file, and what it should hold.
fn files() -> impl Iterator<Item = (PathBuf, String)> {
    let (api, root) = (api::Api::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../bindings"));
    printers::ALL.iter().flat_map(move |print| print(&api)).map(move |code| (root.join(&code.path), code.finish()))
}

fn is_stale((path, text): &(PathBuf, String)) -> bool {
    fs::read_to_string(path).map_or(true, |old| old.replace("\r\n", "\n") != *text)
}

fn main() -> io::Result<()> {
    for (path, text) in files().filter(is_stale) {
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(&path, text)?;
        println!("{}", path.canonicalize()?.display());
    }
    Ok(())
}

#[test]
fn the_bindings_are_as_the_table_says() {
    let stale = Vec::from_iter(files().filter(is_stale).map(|(path, _)| path));
    assert!(stale.is_empty(), "run `cargo run -p frit-bindgen`, since these are stale: {stale:#?}");
}
