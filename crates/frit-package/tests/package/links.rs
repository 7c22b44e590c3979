use std::fs;
use std::path::Path;

use frit_base::{ErrorKind, files};
use frit_ir::{DType, Tensor};
use frit_package::{Container, Package, WriteOptions};
use frit_quant::Format;
use frit_quant::ggml::Encoding;
use tempfile::tempdir;

use crate::sample::{self, CONTAINERS, assert_fails, contents, open, options, verify, write};

const SOURCE: usize = 64 << 10;

/// The sample, with more weights that lie in `folder/weights.bin`.
pub fn package(folder: &Path) -> Package {
    let path = folder.join("weights.bin");
    fs::write(&path, &*sample::bytes(SOURCE)).unwrap();
    let (file, mut package) = (files::map(&path).unwrap(), sample::package());
    let rows = Encoding::F16.weight(&[20, 32], file.part(6, 20 * 64).unwrap()).unwrap();
    package.weights.extend([
        ("rows".into(), rows.clone().into()),
        ("picked".into(), rows.selected([10..20, 0..5]).unwrap().selected([8..12, 0..1]).unwrap().into()),
        ("rounded".into(), rows.converted(Format::Q8_0).unwrap().into()),
        ("gain".into(), Tensor::from_bytes(DType::F32, &[4], file.part(4096, 16).unwrap()).unwrap().into()),
    ]);
    package.sources.push((path, file));
    package
}

fn linked(container: Container) -> WriteOptions {
    WriteOptions { link_weights: true, ..options(container, false) }
}

#[test]
fn a_linked_package_moves_with_its_source_and_notices_a_change() {
    for container in CONTAINERS {
        let root = tempdir().unwrap();
        let (before, after) = (root.path().join("before"), root.path().join("after"));
        fs::create_dir_all(before.join("out")).unwrap();
        let expected = contents(&package(&before)).unwrap();
        write(&package(&before), &before.join("out"), &linked(container));
        fs::rename(&before, &after).unwrap();
        let (path, source) = (after.join("out/model.frit"), after.join("weights.bin"));
        verify(&path).unwrap();
        assert_eq!(contents(&open(&path).unwrap()).unwrap(), expected);
        let relinked = open(&write(&open(&path).unwrap(), root.path(), &linked(container))).unwrap();
        assert_eq!(contents(&relinked).unwrap(), expected);
        assert_eq!(relinked.stored.as_ref().unwrap().features, ["linked_weights"]);
        drop(relinked);

        let mut bytes = fs::read(&source).unwrap();
        bytes[SOURCE - 1] ^= 1;
        for changed in [&bytes, &bytes[..100]] {
            fs::write(&source, changed).unwrap();
            assert_fails(open(&path), ErrorKind::Format, "weights.bin is damaged or was changed");
        }
        fs::remove_file(&source).unwrap();
        assert_fails(verify(&path), ErrorKind::NotFound, "weights.bin is missing");
    }
}

#[test]
fn only_computed_weights_are_copied() {
    let folder = tempdir().unwrap();
    let path = write(&package(folder.path()), folder.path(), &linked(Container::Dir));
    let copied = ["rows", "picked", "gain", "rounded"].map(|name| path.join(format!("weights/{name}.bin")).exists());
    assert_eq!(copied, [false, false, false, true]);
}

#[test]
fn links_that_could_not_work_are_refused() {
    let folder = tempdir().unwrap();
    let (package, options) = (package(folder.path()), linked(Container::Flat));
    assert_fails(frit_package::write(&package, &package.sources[0].0, &options), ErrorKind::Input, "both link to");
    let path = folder.path().join("model.frit");
    assert_fails(frit_package::write(&sample::package(), &path, &options), ErrorKind::Input, "nothing to link to");
}
