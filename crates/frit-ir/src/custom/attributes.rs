use std::collections::BTreeMap;

use frit_base::{Result, bail, error, unknown};

use crate::Name;

/// The settings of one use of a [custom op](crate::CustomOp), by name. They are stored with the graph.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attributes(pub(crate) BTreeMap<Name, Setting>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Setting {
    /// Their bits, so that nodes are equal only if they compute the same.
    Numbers(Vec<u64>),
    Text(Name),
}

impl Attributes {
    /// Sets one number.
    #[must_use]
    pub fn with_number(self, name: &str, number: impl Into<f64>) -> Self {
        self.with_numbers(name, [number])
    }

    /// Sets a list of numbers.
    #[must_use]
    pub fn with_numbers(mut self, name: &str, numbers: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        self.0.insert(name.into(), Setting::Numbers(numbers.into_iter().map(|it| it.into().to_bits()).collect()));
        self
    }

    /// Sets a text.
    #[must_use]
    pub fn with_text(mut self, name: &str, text: &str) -> Self {
        self.0.insert(name.into(), Setting::Text(text.into()));
        self
    }

    /// The names of those that are set, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &**name)
    }

    /// An attribute that must be one number.
    pub fn number(&self, name: &str) -> Result<f64> {
        match self.get(name)? {
            Setting::Numbers(bits) if bits.len() == 1 => Ok(f64::from_bits(bits[0])),
            _ => bail!(Graph, "the attribute '{name}' must be one number"),
        }
    }

    /// An attribute that must be numbers.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let Setting::Numbers(bits) = self.get(name)? else { bail!(Graph, "the attribute '{name}' must be numbers") };
        Ok(bits.iter().copied().map(f64::from_bits).collect())
    }

    /// An attribute that must be text.
    pub fn text(&self, name: &str) -> Result<&str> {
        let Setting::Text(text) = self.get(name)? else { bail!(Graph, "the attribute '{name}' must be text") };
        Ok(text)
    }

    fn get(&self, name: &str) -> Result<&Setting> {
        self.0.get(name).ok_or_else(|| error!(Graph, "{}", unknown("attribute", name, self.names())))
    }
}
