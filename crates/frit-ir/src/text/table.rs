//! Names for the constants that are too large to write out.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Function, Name, Weight, Weights};

/// A weight table that holds each value once.
pub(super) struct Table<'w> {
    weights: &'w mut Weights,
    /// A constant stored under one of these names would become the param's value.
    params: HashSet<Name>,
    by_sample: HashMap<u64, Vec<String>>,
    /// The last suffix tried for each name.
    suffixes: HashMap<String, usize>,
}

impl<'w> Table<'w> {
    pub(super) fn new(weights: &'w mut Weights, function: &Function) -> Self {
        let mut by_sample = HashMap::<u64, Vec<String>>::new();
        weights.iter().for_each(|(name, value)| by_sample.entry(sample(value)).or_default().push(name.clone()));
        let params = function.params().into_iter().map(|(name, _)| name).collect();
        Self { weights, params, by_sample, suffixes: HashMap::new() }
    }

    /// The name under which the table holds `value`, which is `wanted` if that is free.
    pub(super) fn store(&mut self, wanted: &str, value: &Weight) -> String {
        let alike = self.by_sample.entry(sample(value)).or_default();
        let mut candidates = std::iter::once(wanted).chain(alike.iter().map(String::as_str));
        if let Some(name) = candidates.find(|&name| self.weights.get(name) == Some(value)) {
            return name.to_owned();
        }
        let (mut name, suffix) = (wanted.to_owned(), self.suffixes.entry(wanted.to_owned()).or_default());
        while self.weights.contains_key(&name) || self.params.contains(&*name) {
            *suffix += 1;
            name = format!("{wanted}.{suffix}");
        }
        alike.push(name.clone());
        self.weights.insert(name.clone(), value.clone());
        name
    }
}

/// A hash that narrows the search for an equal value, without reading all of a mapped one.
fn sample(value: &Weight) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        Weight::Dense(tensor) => {
            let bytes = tensor.bytes();
            tensor.shape().hash(&mut hasher);
            bytes.chunks(4096).step_by(1 + bytes.len() / (16 << 12)).for_each(|page| hasher.write(page));
        }
        Weight::Packed(packed) => packed.identity().hash(&mut hasher),
    }
    hasher.finish()
}
