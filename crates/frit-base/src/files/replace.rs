//! Replacing a file or a folder so that nobody sees half of it.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::folder_of;
use crate::{Context, Result, ensure};

/// A temporary file or folder, listed for as long as it is being written.
struct Unfinished(PathBuf);

impl Unfinished {
    fn all() -> MutexGuard<'static, Vec<PathBuf>> {
        static ALL: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        ALL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new(path: &Path) -> Self {
        Self::all().push(path.into());
        Self(path.into())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        Self::all().retain(|path| *path != self.0);
    }
}

/// Deletes what is being written, and ends the process. For a program that has been interrupted.
pub fn abandon_and_exit(status: i32) -> ! {
    // Holding the list stops the writer before it can report the loss.
    let all = Unfinished::all();
    all.iter().for_each(|path| drop(fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))));
    std::process::exit(status)
}

/// Writes a file beside `path` and renames it into place, so that `path` is always whole.
pub fn replace<T>(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<T>) -> Result<T> {
    let written = || {
        let old = path.metadata().ok();
        ensure!(old.as_ref().is_none_or(|old| old.is_file()), Input, "will not replace what is not a regular file");
        let mut builder = tempfile::Builder::new();
        builder.prefix(".frit-").suffix(".partial");
        // Temporary files are private by default; the result should follow the user's umask.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let partial = builder.tempfile_in(folder_of(path))?;
        old.iter().try_for_each(|old| partial.as_file().set_permissions(old.permissions()))?;
        let _listed = Unfinished::new(partial.path());
        let mut writer = BufWriter::with_capacity(1 << 20, partial.as_file());
        let result = write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        partial.as_file().sync_all()?;
        partial.persist(path).map_err(|failure| failure.error)?;
        Result::<T>::Ok(result)
    };
    written().at(|| format!("writing {}", path.display()))
}

/// Fills a folder beside `path` and moves it into place. Whatever was at `path` is deleted.
pub fn replace_folder<T>(path: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let written = || {
        // This follows a link to the folder, and gives `.` a parent.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let staging = tempfile::Builder::new().prefix(".frit-").suffix(".partial").tempdir_in(folder_of(&path))?;
        let listed = Unfinished::new(staging.path());
        let (new, old) = (staging.path().join("new"), staging.path().join("old"));
        fs::create_dir(&new)?;
        let result = fill(&new)?;
        // From here on the staging folder may hold the only copy of the old one.
        drop(listed);
        if !path.exists() {
            fs::rename(&new, &path)?;
        } else if !exchange(&new, &path) {
            fs::rename(&path, &old)?;
            fs::rename(&new, &path).inspect_err(|_| drop(fs::rename(&old, &path)))?;
        }
        Result::<T>::Ok(result)
    };
    written().at(|| format!("writing {}", path.display()))
}

/// Swaps two paths in one step, if the file system can.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(a: &Path, b: &Path) -> bool {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE).is_ok()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> bool {
    false
}
