//! Other models in one package, for the tasks that its own entries do not do.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use frit_base::{Error, Result};

use crate::{Entry, Package};

type Read = Box<dyn FnOnce() -> Result<Package> + Send>;

/// A model with functions, weights and files of its own, none of which is read before it is used.
#[derive(Clone)]
pub struct Companion {
    /// Its entries, by task.
    pub entries: BTreeMap<String, Entry>,
    package: Arc<LazyLock<Result<Package>, Read>>,
}

impl Companion {
    pub(crate) fn new(
        entries: BTreeMap<String, Entry>,
        read: impl FnOnce() -> Result<Package> + Send + 'static,
    ) -> Self {
        Self { entries, package: Arc::new(LazyLock::new(Box::new(read))) }
    }

    /// All of it, as a package without companions.
    pub fn package(&self) -> Result<&Package> {
        self.package.as_ref().as_ref().map_err(Error::clone)
    }
}

impl From<Package> for Companion {
    fn from(package: Package) -> Self {
        Self::new(package.entries.clone(), || Ok(package))
    }
}

impl fmt::Debug for Companion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Companion").field("entries", &self.entries).finish_non_exhaustive()
    }
}
