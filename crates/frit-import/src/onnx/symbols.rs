//! The symbols of a translation, and what it learns of them.
//!
//! Each open axis of an input starts with a symbol of its own, because the names in a file are only hints.
//! Ops then show which sizes must be equal, and the translation starts again with that knowledge.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use frit_ir::{Dim, Name};

/// What holds for every run that succeeds. It outlives one attempt at a translation.
#[derive(Clone, Default, PartialEq)]
pub struct Lessons {
    /// Symbols of inputs, in terms of others that are not among these.
    equal: BTreeMap<Name, Dim>,
    /// The clamped and the asked length of slices that are never cut short. `x[:m]` and `y[:n]` share only the first.
    unclamped: BTreeSet<(Dim, Dim)>,
}

#[derive(Default)]
pub struct Symbols {
    given: Lessons,
    pub learned: Lessons,
    /// For each symbol of an input, its place among them and what the file calls it.
    inputs: HashMap<Name, (usize, Name)>,
    names: HashSet<Name>,
    /// Dims that are known not to be negative.
    pub sizes: HashSet<Dim>,
    /// The length of a slice, and what it is if the axis is long enough.
    clamps: HashSet<(Dim, Dim)>,
    /// The size that several others broadcast to, and those.
    unions: HashMap<Dim, BTreeSet<Dim>>,
}

fn symbols_in(dim: &Dim) -> BTreeSet<Name> {
    let mut names = BTreeSet::new();
    dim.for_each_symbol(&mut |name| _ = names.insert(name.clone()));
    names
}

impl Symbols {
    pub fn new(given: Lessons) -> Self {
        Self { learned: given.clone(), given, ..Self::default() }
    }

    /// A new symbol, called `stem` if that is free.
    pub fn fresh(&mut self, stem: &str) -> Name {
        let (mut name, mut number) = (Name::from(stem), self.names.len());
        while !self.names.insert(name.clone()) {
            (name, number) = (format!("{stem}_{number}").into(), number + 1);
        }
        name
    }

    /// The size of an open axis of an input, which the file calls `hint` or else leaves unnamed.
    pub fn input_axis(&mut self, hint: Option<&str>, fallback: &str) -> Dim {
        let name = self.fresh(hint.unwrap_or(fallback));
        self.inputs.insert(name.clone(), (self.inputs.len(), hint.map_or(name.clone(), Name::from)));
        self.given.equal.get(&name).cloned().unwrap_or(name.into())
    }

    pub fn note_size(&mut self, dim: &Dim) {
        if dim.as_number().is_none() {
            self.sizes.insert(dim.clone());
        }
    }

    /// Whether `dim` is known not to be negative.
    pub fn is_size(&self, dim: &Dim) -> bool {
        let excess = dim.evaluate(&|_| Some(0)).unwrap_or(0).max(0);
        dim.is_valid() && (self.sizes.contains(dim) || dim.at_least(0) == *dim || self.sizes.contains(&(dim - excess)))
    }

    /// Whether a slice of this length is known to be as long as it was asked to be.
    pub fn is_unclamped(&mut self, clamped: &Dim, asked: &Dim) -> bool {
        let pair = (clamped.clone(), asked.clone());
        // Only the symbols of inputs mean the same in every attempt.
        if clamped != asked && symbols_in(clamped).iter().all(|name| self.inputs.contains_key(name)) {
            self.clamps.insert(pair.clone());
        }
        self.given.unclamped.contains(&pair)
    }

    /// Learns that every run has `a == b`.
    pub fn equate(&mut self, a: &Dim, b: &Dim) {
        if self.unclamp(a, b).is_some() {
            return;
        }
        let (a, b) = (self.current(a), self.current(b));
        let place = |name: &Name| self.inputs.get(name).map(|(place, _)| *place);
        let solved = [(&a, &b), (&b, &a)].into_iter().filter_map(|(unknown, value)| {
            let name = unknown.as_symbol()?;
            let explicit = value.is_valid() && symbols_in(value).iter().all(|it| it != name && place(it).is_some());
            explicit.then_some((place(name)?, name, value))
        });
        if let Some((_, name, value)) = solved.max_by_key(|(place, ..)| *place) {
            let replace = |symbol: &Name| (symbol == name).then(|| value.clone());
            self.learned.equal.values_mut().for_each(|dim| *dim = dim.substitute(&replace));
            self.learned.equal.insert(name.clone(), value.clone());
        }
    }

    /// `dim` in the file's names.
    pub fn hinted(&self, dim: &Dim) -> Dim {
        dim.substitute(&|name| self.inputs.get(name).map(|(_, hint)| hint.clone().into()))
    }

    /// Takes symbols of `a` and of `b` to be equal where the file calls them the same.
    pub fn trust_names(&mut self, a: &Dim, b: &Dim) {
        let (a, b) = (symbols_in(a), symbols_in(b));
        for first in a.difference(&b).map(|name| Dim::from(name.clone())) {
            let mut others = b.difference(&a).map(|name| Dim::from(name.clone()));
            if let Some(second) = others.find(|second| self.hinted(second) == self.hinted(&first)) {
                self.equate(&first, &second);
            }
        }
    }

    /// The size that axes of these two broadcast to. Only if `every_run` gets here does that teach anything of slices.
    pub fn meet(&mut self, a: &Dim, b: &Dim, every_run: bool) -> Dim {
        match (a.as_number(), b.as_number()) {
            _ if a == b => return a.clone(),
            (Some(1), _) => return b.clone(),
            (_, Some(1)) | (Some(_), _) => return a.clone(),
            (_, Some(_)) => return b.clone(),
            (None, None) => {}
        }
        if self.hinted(a) == self.hinted(b) {
            self.trust_names(a, b);
        }
        if self.current(a) == self.current(b) {
            return a.clone();
        }
        if every_run && let Some(whole) = self.unclamp(a, b) {
            return whole;
        }
        let parts = [a, b].map(|dim| self.unions.get(dim).cloned().unwrap_or_else(|| [dim.clone()].into()));
        let parts = &parts[0] | &parts[1];
        // The greatest, unless one is empty.
        let greatest = parts.iter().cloned().reduce(|greatest, dim| greatest.at_least(dim)).unwrap_or(1.into());
        let union = greatest * parts.iter().fold(Dim::from(1), |least, dim| least.at_most(dim));
        self.unions.insert(union.clone(), parts);
        union
    }

    /// If one of two sizes that meet is a slice that was asked to be as long as the other, learns that it is.
    fn unclamp(&mut self, a: &Dim, b: &Dim) -> Option<Dim> {
        let pair =
            [(a.clone(), b.clone()), (b.clone(), a.clone())].into_iter().find(|pair| self.clamps.contains(pair))?;
        self.learned.unclamped.insert(pair.clone());
        Some(pair.1)
    }

    /// `dim` as the next attempt will have it.
    fn current(&self, dim: &Dim) -> Dim {
        dim.substitute(&|name| self.learned.equal.get(name).cloned())
    }
}
