//! Reading files by mapping them, and writing them whole.

mod replace;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

pub use self::replace::{abandon_and_exit, replace, replace_folder};
use crate::{Bytes, Context, Result, ensure, error};

/// Maps a file into memory.
#[allow(unsafe_code)]
pub fn map(path: &Path) -> Result<Bytes> {
    let mapped = || {
        let file = File::open(path)?;
        ensure!(file.metadata()?.is_file(), Input, "not a regular file");
        // SAFETY: the mapping is read-only. frit replaces files by renaming and never writes into
        // one; that no other program does so while a model is open is a documented requirement.
        let bytes = Bytes::new(unsafe { memmap2::Mmap::map(&file) }?);
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            Format,
            "this is a Git LFS pointer, not the file itself; run `git lfs pull`"
        );
        Ok(bytes)
    };
    mapped().at(|| path.display())
}

/// Writes a file with no name in `folder`, and maps it. It takes room on the disk until the bytes are dropped.
#[allow(unsafe_code)]
pub fn spool(folder: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Bytes> {
    let file = tempfile::tempfile_in(folder)
        .map_err(crate::Error::from)
        .at(|| format!("making a temporary file in {}", folder.display()))?;
    let mut writer = BufWriter::new(&file);
    write(&mut writer)?;
    writer.flush()?;
    // SAFETY: nothing else can open the file, and it is not written again.
    Ok(Bytes::new(unsafe { memmap2::Mmap::map(&file) }?))
}

/// The text in `bytes`, without a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).map_err(|cause| error!(Format, "not UTF-8 text: {cause}"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// The text of a file, with its lines ended by `\n` alone.
pub fn read_text(path: &Path) -> Result<String> {
    text(&map(path)?).map(|text| text.replace("\r\n", "\n")).at(|| path.display())
}

/// The folder that holds `path`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
