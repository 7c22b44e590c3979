//! Any bytes, as a `.frit` file.
#![no_main]

use frit_base::{Progress, checksum};
use frit_fuzz::{seed, tiny_models, use_all, with_file};
use frit_package::{Container, WriteOptions};

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    tiny_models().into_iter().zip([Container::Flat, Container::Zip]).map(|(model, container)| {
        with_file("model.gguf", &model, |path| {
            let (package, baked) =
                (frit_import::import(path, &Progress::default()).unwrap(), path.with_extension("frit"));
            frit_package::write(&package, &baked, &WriteOptions { container, ..WriteOptions::default() }).unwrap();
            std::fs::read(baked).unwrap()
        })
    })
}

/// A flat file whose preamble fits its header again, so that a mutation gets past the checksum.
fn mended(bytes: &[u8]) -> Option<Vec<u8>> {
    let offset = u64::from_le_bytes(*bytes.get(16..)?.first_chunk()?);
    let header = bytes.get(usize::try_from(offset).ok()?..)?;
    let fields = [header.len() as u64, checksum::sum(header)].map(u64::to_le_bytes);
    Some([&bytes[..24], fields.as_flattened(), bytes.get(40..)?].concat())
}

libfuzzer_sys::fuzz_target!(init: seed("package", seeds()), |bytes: &[u8]| {
    for bytes in [Some(bytes), mended(bytes).as_deref()].into_iter().flatten() {
        with_file("model.frit", bytes, |path| {
            use_all(frit_package::open(path, None));
            _ = frit_package::verify(path, None, &Progress::default());
        });
    }
});
