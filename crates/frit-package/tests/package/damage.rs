use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use frit_base::checksum::{self, CHUNK};
use frit_base::{ErrorKind, Result};
use frit_ir::Weight;
use frit_package::{Container, Package, WriteOptions, is_package};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::sample::{self, assert_fails, contents, graphs, open, options, verify, write};

/// Puts a new file at `path`, which is quicker than cutting the old one short.
fn put(path: &Path, bytes: &[u8]) {
    fs::remove_file(path).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Flips a bit of each byte of `file` in turn, and cuts it at each byte.
fn all_damage_is_found(package: &Path, file: &Path) {
    let used = |package: Result<Package>| package.and_then(|it| Ok((contents(&it)?, graphs(&it)?)));
    let (whole, expected) = (fs::read(file).unwrap(), used(Ok(sample::package())).unwrap());
    let mut handle = fs::File::options().write(true).open(file).unwrap();
    let mut set = |at, byte| handle.seek(SeekFrom::Start(at as u64)).and_then(|_| handle.write_all(&[byte])).unwrap();
    for (at, byte) in whole.iter().enumerate() {
        let place = format!("byte {at} of {}", file.display());
        set(at, byte ^ 1 << (at % 8));
        assert!(verify(package).is_err(), "{place}");
        assert!(used(open(package)).ok().is_none_or(|found| found == expected), "{place}");
        set(at, *byte);
    }
    for len in (0..whole.len() as u64).rev() {
        handle.set_len(len).unwrap();
        assert!(is_package(package) && open(package).is_err(), "{len} bytes of {}", file.display());
    }
    put(file, &whole);
}

fn all_damage_to_a_file_is_found(container: Container, sealed: bool) {
    let folder = tempdir().unwrap();
    let path = write(&sample::package(), folder.path(), &options(container, sealed));
    all_damage_is_found(&path, &path);
}

#[test]
fn in_a_flat_file() {
    all_damage_to_a_file_is_found(Container::Flat, false);
}

#[test]
fn in_an_archive() {
    all_damage_to_a_file_is_found(Container::Zip, false);
}

#[test]
fn in_a_sealed_file() {
    all_damage_to_a_file_is_found(Container::Flat, true);
}

#[test]
fn in_a_folder() {
    let folder = tempdir().unwrap();
    let path = write(&sample::package(), folder.path(), &options(Container::Dir, false));
    for file in
        ["frit.preamble", "functions/scale.txt", "files/tokenizer.json", "weights/bias.bin", "weights/stack.bin"]
    {
        all_damage_is_found(&path, &path.join(file));
    }
    fs::remove_file(path.join("weights/stack.bin")).unwrap();
    assert_fails(open(&path), ErrorKind::NotFound, "stack.bin");
}

#[test]
fn a_weight_is_checked_only_where_it_is_read() {
    let (folder, mut package) = (tempdir().unwrap(), Package::default());
    package.weights.insert("experts".into(), sample::packed("F32", &[3, 16, CHUNK / 64]).into());
    let path = write(&package, folder.path(), &WriteOptions::default());
    let mut bytes = fs::read(&path).unwrap();
    bytes[CHUNK + CHUNK / 2] ^= 1;
    put(&path, &bytes);
    let opened = open(&path).unwrap();
    let Weight::Packed(experts) = &opened.weights["experts"] else { panic!("the experts are not packed") };
    let panels = experts.panels(1).unwrap();
    assert!(panels.get(0, 0, 1).is_ok() && panels.get(2, 0, 1).is_ok());
    assert_fails(panels.get(1, 0, 1), ErrorKind::Format, "the weight 'experts'");
    assert_fails(experts.to_f32(), ErrorKind::Format, "the weight 'experts'");
    assert_fails(frit_package::write(&opened, &path, &WriteOptions::default()), ErrorKind::Format, "is damaged");
}

/// A flat file with its header edited, and the preamble made to agree.
fn with_header(file: &[u8], edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let (body, json) = file.split_at(u64::from_le_bytes(file.as_chunks().0[2]) as usize);
    let mut header = serde_json::from_slice(json).unwrap();
    edit(&mut header);
    let json = header.to_string().into_bytes();
    [&body[..24], &(json.len() as u64).to_le_bytes(), &checksum::sum(&json).to_le_bytes(), &body[40..], &json].concat()
}

#[test]
fn what_a_reader_lacks_or_limits_is_refused_by_name() {
    let folder = tempdir().unwrap();
    let path = write(&sample::package(), folder.path(), &WriteOptions::default());
    let file = fs::read(&path).unwrap();
    let opened = |bytes: &[u8]| {
        put(&path, bytes);
        open(&path)
    };
    let field = |at: usize, value: u64| opened(&[&file[..at], &value.to_le_bytes(), &file[at + 8..]].concat());
    assert_fails(field(8, 2), ErrorKind::Unsupported, "format version 2");
    assert_fails(field(24, 1 << 40), ErrorKind::Limit, "a header of 1099511627776 bytes");
    assert_fails(opened(&file[..100]), ErrorKind::Format, "truncated");
    assert_fails(opened(b"GGUF"), ErrorKind::Format, "not a frit package");

    let set = |at: &str, value: Value| opened(&with_header(&file, |header| *header.pointer_mut(at).unwrap() = value));
    let later = json!({"writer": "frit 9", "features": ["telepathy"], "entries": 7});
    assert_fails(set("", later), ErrorKind::Unsupported, "feature 'telepathy'");
    assert_fails(set("/weights/0/shape", json!(vec![1; 33])), ErrorKind::Limit, "33 axes");
    assert_fails(set("/entries/run/function", json!("gone")), ErrorKind::Format, "'gone'");
    assert_fails(set("/parts/weights~1bias.bin/offset", json!(64)), ErrorKind::Format, "at byte 64");
    assert_fails(set("/parts", json!({"../x": {"size": 0, "sums": ""}})), ErrorKind::Format, "not a valid name");
    opened(&with_header(&file, |header| header["note"] = json!("a field that changes nothing"))).unwrap();
}

/// The JSON pointer of everything in `value`.
fn places(value: &Value, at: String, all: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, value)| (key.replace('/', "~1"), value));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, value)| (index.to_string(), value));
    fields.chain(items).for_each(|(step, value)| places(value, format!("{at}/{step}"), all));
    all.push(at);
}

#[test]
fn no_header_with_a_right_checksum_makes_the_reader_panic() {
    let folder = tempdir().unwrap();
    let linked = WriteOptions { link_weights: true, ..WriteOptions::default() };
    let path = write(&crate::links::package(folder.path()), folder.path(), &linked);
    let (file, mut random) = (fs::read(&path).unwrap(), ChaCha8Rng::seed_from_u64(1));
    let numbers = [0, 1, 2, 3, 8, 16, 32, 64, 255, 256, 1 << 31, 1 << 32, 1 << 56, 1 << 63, u64::MAX];
    let (rounds, mut accepted) = (1500, 0);
    for _ in 0..rounds {
        let mutated = with_header(&file, |header| {
            for _ in 0..random.random_range(1..3) {
                let mut all = Vec::new();
                places(header, String::new(), &mut all);
                let other = header.pointer(all.choose(&mut random).unwrap()).unwrap().clone();
                let value = header.pointer_mut(all.choose(&mut random).unwrap()).unwrap();
                *value = if value.is_number() { json!(numbers.choose(&mut random)) } else { other };
            }
        });
        put(&path, &mutated);
        let usable = open(&path).and_then(|package| Ok((contents(&package)?, graphs(&package)?))).is_ok();
        assert!(usable || verify(&path).is_err());
        accepted += usize::from(usable);
    }
    assert!((1..rounds / 2).contains(&accepted), "{accepted} were accepted");
}
