use std::path::Path;

use frit_base::{Result, ensure, files};

/// Fills a folder and moves it to `out`. What is there is replaced only if all its entries are among `own`, the names
/// that such an export has, and the first of those is among them.
pub(crate) fn replace<T>(out: &Path, own: &[&str], fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    if out.exists() {
        ensure!(out.is_dir(), Input, "will not replace {}, which is not a folder", out.display());
        for entry in out.read_dir()? {
            let name = entry?.file_name();
            let is_own = name == ".DS_Store" || own.iter().any(|own| name == *own) && out.join(own[0]).exists();
            ensure!(
                is_own,
                Input,
                "will not replace {}, which holds {} and is no earlier export",
                out.display(),
                name.display()
            );
        }
    }
    files::replace_folder(out, fill)
}
