use std::fs;
use std::path::Path;

use frit_base::{Deferred, ErrorKind, error};
use frit_ir::{Interpreter, Tensor, Weight};
use frit_package::{Container, Package, WriteOptions, is_package, is_sealed};
use frit_quant::{Format, Packed};
use tempfile::tempdir;

use crate::sample::{self, CONTAINERS, assert_fails, contents, graphs, open, options, verify, write};

#[test]
fn every_container_gives_back_what_was_written() {
    let package = sample::package();
    for container in CONTAINERS {
        let folder = tempdir().unwrap();
        let path = folder.path().join("no-extension");
        let size = frit_package::write(&package, &path, &options(container, false)).unwrap();
        assert!(is_package(&path) && !is_sealed(&path) && !is_package(folder.path()));
        assert!(container == Container::Dir || size == fs::metadata(&path).unwrap().len());
        verify(&path).unwrap();
        let opened = open(&path).unwrap();
        assert_eq!(contents(&opened).unwrap(), contents(&package).unwrap());
        assert_eq!(graphs(&opened).unwrap(), graphs(&package).unwrap());
        assert_eq!(opened.weights["table"], opened.weights["head"]);
        let Weight::Packed(table) = &opened.weights["table"] else { panic!("the table is not packed") };
        assert!(table.panels(1).unwrap().get(0, 0, 1).unwrap().as_ptr().addr().is_multiple_of(64));
        assert_eq!(opened.stored.unwrap().container, container);
    }
}

#[test]
fn files_of_format_1_still_open() {
    let package = sample::package();
    for name in ["flat.frit", "zip.frit", "sealed.frit"] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/package/format1").join(name);
        verify(&path).unwrap();
        let opened = open(&path).unwrap();
        assert_eq!(contents(&opened).unwrap(), contents(&package).unwrap());
        assert_eq!(opened.functions["step"].states, package.functions["step"].states);
        let run = |package: &Package| {
            let function = package.functions["scale"].bind(&package.weights).unwrap();
            Interpreter::default().run(&function, &[Tensor::new(&[1, 2], vec![2.0f32, 3.0]).unwrap()]).unwrap()
        };
        assert_eq!(run(&opened), run(&package));
    }
}

#[test]
fn bytes_depend_on_neither_threads_nor_the_way_there() {
    let folder = tempdir().unwrap();
    let bytes = |package: &Package, container, threads| {
        let options = WriteOptions { threads, ..options(container, false) };
        fs::read(write(package, folder.path(), &options)).unwrap()
    };
    let large = || {
        let mut package = sample::package();
        package.weights.insert("large".into(), sample::packed("F32", &[1100, 2048]).into());
        package
    };
    let (flat, zip) = (bytes(&large(), Container::Flat, 1), bytes(&large(), Container::Zip, 1));
    // Each of these replaces the file that it reads.
    let reopened = || open(&folder.path().join("model.frit")).unwrap();
    assert!(bytes(&reopened(), Container::Flat, 1) == flat);
    assert!(bytes(&reopened(), Container::Zip, 1) == zip);
    assert!(bytes(&large(), Container::Flat, 3) == flat);
    assert!(contents(&reopened()).unwrap() == contents(&large()).unwrap());
}

#[test]
fn a_failed_write_leaves_the_old_output_whole() {
    let unroundable = Packed::from_f32(&[1, 32], &[f32::NAN; 32]).unwrap().converted(Format::Q8_0).unwrap();
    let mut broken = sample::package();
    broken.weights.insert("worst".into(), unroundable.into());
    for container in CONTAINERS {
        let folder = tempdir().unwrap();
        let path = write(&sample::package(), folder.path(), &options(container, false));
        let error = frit_package::write(&broken, &path, &options(container, false)).unwrap_err();
        assert!(error.to_string().contains("weight 'worst'"), "{error}");
        verify(&path).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_folder_is_replaced_only_if_it_holds_nothing_else() {
    let (folder, options) = (tempdir().unwrap(), options(Container::Dir, false));
    fs::create_dir(folder.path().join("model.frit")).unwrap();
    let path = write(&sample::package(), folder.path(), &options);
    let mut package = open(&path).unwrap();
    package.weights.remove("stack");
    fs::write(path.join("weights/.DS_Store"), "").unwrap();
    write(&package, folder.path(), &options);
    assert!(path.join("weights/bias.bin").exists() && !path.join("weights/stack.bin").exists());

    fs::write(path.join("files/notes.txt"), "mine").unwrap();
    assert_fails(frit_package::write(&package, &path, &options), ErrorKind::Input, "notes.txt");
    assert_fails(frit_package::write(&package, folder.path(), &options), ErrorKind::Input, "no part of a frit package");
    assert_fails(frit_package::write(&package, &path, &WriteOptions::default()), ErrorKind::Input, "it is a folder");
    assert_eq!(fs::read(path.join("files/notes.txt")).unwrap(), b"mine");
}

#[test]
fn an_unsupported_file_keeps_its_reason_and_a_damaged_one_fails_the_write() {
    let (folder, mut package) = (tempdir().unwrap(), sample::package());
    package.files.insert("odd".into(), Deferred::new(|| Err(error!(Unsupported, "an odd kind"))));
    let path = write(&package, folder.path(), &WriteOptions::default());
    assert_fails(open(&path).unwrap().files["odd"].get(), ErrorKind::Unsupported, "an odd kind");
    package.files.insert("torn".into(), Deferred::new(|| Err(error!(Format, "half of it"))));
    assert_fails(frit_package::write(&package, &path, &WriteOptions::default()), ErrorKind::Format, "torn: half of it");
}

/// If the fingerprint changes, every prompt that users have saved is refused.
#[test]
fn a_saved_prompt_of_format_1_still_fits_its_model() {
    let package = sample::package();
    let model = frit_package::fingerprint(&package.functions["step"].bind(&package.weights).unwrap()).unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/package/format1/saved.prompt");
    verify(&path).unwrap();
    let saved = open(&path).unwrap().prefixes.remove(0);
    assert_eq!((saved.model, &*saved.cache, saved.tokens), (Some(model), "f16", vec![2, 1]));
    let states: Vec<_> = saved.states.iter().map(|state| state.all(1).unwrap()).collect();
    assert_eq!(states, [sample::bytes(128), sample::bytes(128)]);
}
