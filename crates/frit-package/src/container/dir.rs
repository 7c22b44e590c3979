//! A folder with a file for each part.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use frit_base::{Context, Result, ensure, files};

use super::{Contents, HEADER, PREAMBLE, Sink, named_header};
use crate::Container;
use crate::header::Header;

struct Folder<'a> {
    path: &'a Path,
    file: Option<File>,
    size: u64,
}

impl Folder<'_> {
    fn close(&mut self) -> Result<()> {
        Ok(self.file.take().map_or(Ok(()), |file| file.sync_all())?)
    }
}

impl Sink for Folder<'_> {
    fn begin(&mut self, name: &str, size: usize) -> Result<Option<usize>> {
        self.close()?;
        let path = self.path.join(name);
        fs::create_dir_all(files::folder_of(&path))?;
        self.file = Some(File::create_new(path).at(|| name)?);
        self.size += size as u64;
        Ok(None)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.iter_mut().try_for_each(|file| file.write_all(bytes))?)
    }
}

/// Writes the folder, and returns the bytes in its files.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Sink) -> Result<Header>) -> Result<u64> {
    let replaceable = || check_replaceable(path).at(|| format!("will not replace {}", path.display()));
    replaceable()?;
    files::replace_folder(path, |path| {
        let mut folder = Folder { path, file: None, size: 0 };
        let header = fill(&mut folder)?;
        folder.describe(&header)?;
        folder.close()?;
        // A bake takes long enough for someone to put a file there meanwhile.
        replaceable()?;
        Ok(folder.size)
    })
}

pub fn read(path: &Path) -> Result<Contents> {
    Contents::by_name(Container::Dir, |name| files::map(&path.join(name)))
}

/// Refuses a place that holds anything but a package's own files.
fn check_replaceable(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    ensure!(path.is_dir(), Input, "it is a file, and the output is a folder");
    let mut own = BTreeSet::new();
    if super::is_package(path) {
        let header = named_header(|name| files::map(&path.join(name)))?;
        let names = header.parts.keys().map(String::as_str).chain([PREAMBLE, HEADER]);
        own.extend(names.flat_map(|name| Path::new(name).ancestors()).map(PathBuf::from));
    }
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(path.join(&folder))? {
            let entry = entry?;
            let name = folder.join(entry.file_name());
            // macOS's Finder leaves one in any folder that it shows.
            let is_own = own.contains(&name) || entry.file_name() == ".DS_Store";
            ensure!(is_own, Input, "it holds '{}', which is no part of a frit package", name.display());
            folders.extend(entry.file_type()?.is_dir().then_some(name));
        }
    }
    Ok(())
}
