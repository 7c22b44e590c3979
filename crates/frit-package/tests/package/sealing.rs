use std::fs;

use frit_base::{Bytes, ErrorKind, checksum};
use frit_package::{Container, Package, Password, WriteOptions, decrypt, is_sealed};
use tempfile::tempdir;

use crate::sample::{self, assert_fails, contents, open, options, password, verify, write};

const CHUNK: usize = 256 << 10;

#[test]
fn a_sealed_file_opens_only_with_its_password() {
    let (folder, package) = (tempdir().unwrap(), sample::package());
    for container in [Container::Flat, Container::Zip] {
        let plain = fs::read(write(&package, folder.path(), &options(container, false))).unwrap();
        let first = fs::read(write(&package, folder.path(), &options(container, true))).unwrap();
        let path = write(&package, folder.path(), &options(container, true));
        assert!(is_sealed(&path) && fs::read(&path).unwrap()[64..80] != first[64..80]);
        assert!(!first.windows(6).any(|window| window == b"sample"));
        assert_fails(frit_package::open(&path, None), ErrorKind::Password, "a password is needed");
        assert_fails(frit_package::open(&path, Some(&"barley".into())), ErrorKind::Password, "is wrong");
        assert_eq!(contents(&open(&path).unwrap()).unwrap(), contents(&package).unwrap());
        assert!(open(&path).unwrap().stored.unwrap().sealed);
        decrypt(&path, &path, &password()).unwrap();
        assert!(fs::read(&path).unwrap() == plain);
        assert_fails(decrypt(&path, &path, &password()), ErrorKind::Input, "not sealed");
    }
    assert_eq!(format!("{:?}", password()), "Password");
}

fn filled(len: usize) -> Package {
    Package { files: [("filler".into(), Bytes::new(vec![7; len]).into())].into(), ..Package::default() }
}

#[test]
fn a_package_may_end_anywhere_in_a_chunk() {
    let folder = tempdir().unwrap();
    let size = |len, sealed| {
        let path = write(&filled(len), folder.path(), &options(Container::Flat, sealed));
        verify(&path).unwrap();
        fs::metadata(path).unwrap().len() as usize
    };
    // After 33 chunks the writer has a whole batch.
    for chunks in [1, 33] {
        let near = chunks * CHUNK - 10_000;
        let exact = near + chunks * CHUNK - size(near, false);
        assert_eq!(size(exact, true), 64 + chunks * (CHUNK + 16));
        assert_eq!(size(exact + 1, true), 64 + chunks * (CHUNK + 16) + 17);
    }
}

#[test]
fn chunks_cannot_be_dropped_or_exchanged() {
    let folder = tempdir().unwrap();
    let path = write(&filled(3 * CHUNK), folder.path(), &options(Container::Flat, true));
    let file = fs::read(&path).unwrap();
    let chunks: Vec<_> = file[64..].chunks(CHUNK + 16).collect();
    for order in [&[0, 1, 2][..], &[0, 2, 1, 3], &[0, 1, 3]] {
        fs::write(&path, [&file[..64], &order.iter().map(|&at| chunks[at]).collect::<Vec<_>>().concat()].concat())
            .unwrap();
        assert_fails(open(&path), ErrorKind::Format, "damaged in chunk");
    }
}

#[test]
fn a_cost_past_the_limit_is_refused_before_it_is_paid() {
    let folder = tempdir().unwrap();
    let path = write(&sample::package(), folder.path(), &options(Container::Flat, true));
    let mut file = fs::read(&path).unwrap();
    file[12..16].fill(0xff);
    let sum = checksum::sum(&file[..56]);
    file[56..64].copy_from_slice(&sum.to_le_bytes());
    fs::write(&path, file).unwrap();
    assert_fails(open(&path), ErrorKind::Limit, "4294967295 KiB");
}

#[test]
fn sealing_that_would_hide_nothing_is_refused() {
    let folder = tempdir().unwrap();
    let write = |options| frit_package::write(&sample::package(), &folder.path().join("model.frit"), &options);
    let sealed = options(Container::Flat, true);
    assert_fails(write(options(Container::Dir, true)), ErrorKind::Input, "a folder cannot be sealed");
    assert_fails(write(WriteOptions { link_weights: true, ..sealed.clone() }), ErrorKind::Input, "cannot link");
    assert_fails(write(WriteOptions { password: Some(Password::from("")), ..sealed }), ErrorKind::Password, "empty");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
