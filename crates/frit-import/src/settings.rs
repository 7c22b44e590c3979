use std::fmt::Debug;
use std::path::Path;

use frit_base::{Context, Result, ensure, error, files, unknown};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The largest count or width. Positions up to here are exact in `f32`.
const MAX_SIZE: usize = 1 << 24;
const MAX_FILE_SIZE: usize = 64 << 20;

/// Named values from a JSON file or a GGUF header, read with errors that name the key.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub Map<String, Value>);

impl Settings {
    /// Reads a file that holds a JSON object.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::map(path)?;
        let parsed = || {
            ensure!(bytes.len() <= MAX_FILE_SIZE, Limit, "is larger than the limit of {MAX_FILE_SIZE} bytes");
            serde_json::from_str(files::text(&bytes)?).map_err(|cause| error!(Format, "not a JSON object: {cause}"))
        };
        parsed().map(Self).at(|| path.display())
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.map(T::deserialize).transpose().map_err(|cause| error!(Format, "setting '{key}': {cause}"))
    }

    /// The value of `key`, which must be there.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        required(key, self.get(key)?)
    }

    /// A switch, which is off unless it is given.
    pub fn flag(&self, key: &str) -> Result<bool> {
        self.get(key).map(Option::unwrap_or_default)
    }

    /// The settings in the object under `key`. One that is absent has none.
    pub fn object(&self, key: &str) -> Result<Self> {
        self.get(key).map(|object| Self(object.unwrap_or_default()))
    }

    /// A count or width.
    pub fn size(&self, key: &str) -> Result<Option<usize>> {
        let Some(size) = self.get(key)? else { return Ok(None) };
        ensure!((1..=MAX_SIZE).contains(&size), Format, "setting '{key}' is {size}, but must be from 1 to {MAX_SIZE}");
        Ok(Some(size))
    }

    /// A count or width that must be there.
    pub fn require_size(&self, key: &str) -> Result<usize> {
        required(key, self.size(key)?)
    }

    /// A number above zero.
    pub fn positive(&self, key: &str) -> Result<Option<f64>> {
        let Some(number) = self.get::<f64>(key)? else { return Ok(None) };
        ensure!(number > 0.0 && (number as f32).is_normal(), Format, "setting '{key}' is {number}, not a positive f32");
        Ok(Some(number))
    }

    /// A number above zero that must be there.
    pub fn require_positive(&self, key: &str) -> Result<f64> {
        required(key, self.positive(key)?)
    }

    /// Refuses any value of `key` but the one that frit implements.
    pub fn only<T: DeserializeOwned + PartialEq + Debug>(&self, key: &str, implemented: T) -> Result<()> {
        let Some(value) = self.get::<T>(key)? else { return Ok(()) };
        ensure!(
            value == implemented,
            Unsupported,
            "setting '{key}' is {value:?}; frit implements only {implemented:?}"
        );
        Ok(())
    }

    /// Refuses every value of `key`.
    pub fn refuse(&self, key: &str) -> Result<()> {
        ensure!(self.0.get(key).is_none_or(Value::is_null), Unsupported, "frit does not implement the setting '{key}'");
        Ok(())
    }

    /// These settings, overridden by those in the object under `key`.
    pub fn with_nested(mut self, key: &str) -> Result<Self> {
        let Self(nested) = self.object(key)?;
        self.0.extend(nested);
        Ok(self)
    }

    /// These settings, and those in the object `defaults` that they leave out. Null is not left out.
    pub fn with_defaults(mut self, defaults: Value) -> Self {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.0.entry(key).or_insert_with(|| value.clone());
        }
        self
    }

    /// These settings, where `key` may also be called `alias`.
    pub fn with_alias(mut self, key: &str, alias: &str) -> Self {
        if let Some(value) = self.0.remove(alias) {
            self.0.entry(key).or_insert(value);
        }
        self
    }

    /// The settings whose keys start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Self {
        Self(self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone()))).collect())
    }
}

/// What `read` makes of a file of settings, with errors that name the file. A file that is not there has none.
pub fn with_settings<T>(path: &Path, read: impl FnOnce(Settings) -> Result<T>) -> Result<T> {
    read(if path.exists() { Settings::read(path)? } else { Settings::default() }).at(|| path.display())
}

/// What `name` stands for among those that are `known`. Errors call it a `what`.
pub fn find<T: Copy>(what: &str, name: &str, known: &[(impl AsRef<str>, T)]) -> Result<T> {
    let found = known.iter().find_map(|(other, meaning)| (other.as_ref() == name).then_some(*meaning));
    found.ok_or_else(|| error!(Unsupported, "{}", unknown(what, name, known.iter().map(|(name, _)| name.as_ref()))))
}

fn required<T>(key: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!(Format, "the setting '{key}' is missing"))
}
