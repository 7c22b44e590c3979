//! Which shared libraries are loaded as plugins: those that the user names, and those in the plugin folder.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use frit_base::{Context, Result};

/// Loads a shared library with the table of `frit_plugin.h`, and registers its [providers](crate::Provider).
///
/// This runs the library's code with all the rights of the process. It stays loaded, and loading it again does nothing.
pub fn load_plugin(path: impl AsRef<Path>) -> Result<()> {
    #[cfg(any(unix, windows))]
    return frit_plugin::load(path.as_ref());
    #[cfg(not(any(unix, windows)))]
    frit_base::bail!(Unsupported, "the plugin {}: this platform has no shared libraries", path.as_ref().display())
}

/// The folder whose shared libraries are loaded as plugins, when the first model that is not baked is opened.
///
/// It is `frit/plugins` in the user's data folder: `$XDG_DATA_HOME` or `~/.local/share` on Linux,
/// `~/Library/Application Support` on macOS, and `%APPDATA%` on Windows.
pub fn plugin_folder() -> Option<PathBuf> {
    dirs::data_dir().map(|data| data.join("frit").join("plugins"))
}

/// A plugin that fails to load might have claimed the model, so that stays an error for every such model.
pub(crate) fn load_folder() -> Result<()> {
    static LOADED: LazyLock<Result<()>> = LazyLock::new(|| {
        let Some(folder) = plugin_folder().filter(|folder| folder.is_dir()) else { return Ok(()) };
        let list = || std::fs::read_dir(&folder)?.map(|entry| entry.map(|it| it.path())).collect::<Result<Vec<_>, _>>();
        let mut libraries = list().at(|| folder.display())?;
        libraries
            .retain(|path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(std::env::consts::DLL_EXTENSION)));
        libraries.sort();
        libraries.iter().try_for_each(load_plugin)
    });
    LOADED.clone()
}
