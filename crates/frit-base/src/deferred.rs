use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use crate::{Bytes, Result};

/// The files that travel with a model, such as `tokenizer.json`, by name.
pub type Files = BTreeMap<String, Deferred>;

type Maker = Box<dyn FnOnce() -> Result<Bytes> + Send>;

/// Bytes that are made or checked at their first use, so that a task pays only for what it reads.
#[derive(Clone)]
pub struct Deferred(Arc<LazyLock<Result<Bytes>, Maker>>);

impl Deferred {
    /// Calls `make` at the first [`get`](Self::get), and keeps its result.
    pub fn new(make: impl FnOnce() -> Result<Bytes> + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(make))))
    }

    /// The bytes, or why there are none.
    pub fn get(&self) -> Result<Bytes> {
        (**self.0).clone()
    }
}

impl From<Bytes> for Deferred {
    fn from(bytes: Bytes) -> Self {
        Self::new(|| Ok(bytes))
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Deferred")
    }
}
