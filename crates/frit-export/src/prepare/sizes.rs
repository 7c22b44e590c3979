//! The sizes that the caller gives the symbols.

use std::collections::{BTreeMap, BTreeSet};

use frit_base::{Result, bail, ensure, unknown};
use frit_ir::{Function, Name};

use super::Case;

/// As many as Core ML can enumerate.
const MAX_CASES: usize = 128;
const MAX_SIZE: usize = i32::MAX as usize;

/// The sizes of each symbol, in the order given.
pub(super) struct Choices(BTreeMap<Name, Vec<usize>>);

impl Choices {
    pub fn new(dims: &[(String, usize)]) -> Result<Self> {
        let mut choices: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
        for &(ref symbol, size) in dims {
            ensure!((1..=MAX_SIZE).contains(&size), Input, "the size '{symbol}' is {size}, not 1 to {MAX_SIZE}");
            let sizes = choices.entry(symbol.as_str().into()).or_default();
            if !sizes.contains(&size) {
                sizes.push(size);
            }
            ensure!(sizes.len() <= MAX_CASES, Limit, "'{symbol}' has more than {MAX_CASES} sizes");
        }
        Ok(Self(choices))
    }

    pub fn has(&self, symbol: &str) -> bool {
        self.0.contains_key(symbol)
    }

    pub fn by_default(&mut self, symbol: &str, size: usize) {
        self.0.entry(symbol.into()).or_insert(vec![size]);
    }

    /// Takes out a size that is no axis of an input, and so can have only one value.
    pub fn take(&mut self, symbol: &str) -> Result<Option<usize>> {
        let sizes = self.0.remove(symbol).unwrap_or_default();
        ensure!(sizes.len() <= 1, Input, "'{symbol}' can have only one size, not {sizes:?}");
        Ok(sizes.first().copied())
    }

    pub fn limit(&self, symbol: &str, most: usize, what: &str) -> Result<()> {
        let size = self.0.get(symbol).into_iter().flatten().max().unwrap_or(&0);
        ensure!(*size <= most, Limit, "the size '{symbol}' is {size}, but {what} is {most}");
        Ok(())
    }

    /// The symbols that have one size, and each combination of the others'.
    pub fn cases(self, function: &Function) -> Result<(Case, Vec<Case>)> {
        let (inputs, mut symbols) = (function.inputs(), BTreeSet::new());
        for dim in inputs.iter().flat_map(|(_, ty)| &ty.shape) {
            dim.for_each_symbol(&mut |symbol| _ = symbols.insert(symbol.clone()));
        }
        if let Some(stray) = self.0.keys().find(|symbol| !symbols.contains(*symbol)) {
            bail!(Input, "{}", unknown("size", stray, &symbols));
        }
        let open = Vec::from_iter(symbols.iter().filter(|symbol| !self.has(symbol)).map(|it| format!("--dim {it}=N")));
        let declared = || Vec::from_iter(inputs.iter().map(|(name, ty)| format!("'{name}' {ty}"))).join(", ");
        ensure!(open.is_empty(), Input, "an export needs its sizes: give {} for {}", open.join(" "), declared());

        let (mut single, mut cases) = (Case::new(), vec![Case::new()]);
        for (symbol, sizes) in self.0 {
            if let [size] = sizes[..] {
                single.insert(symbol, size);
                continue;
            }
            let with = |case: &Case, size| case.clone().into_iter().chain([(symbol.clone(), size)]).collect();
            cases = cases.iter().flat_map(|case| sizes.iter().map(|&size| with(case, size))).collect();
            ensure!(cases.len() <= MAX_CASES, Limit, "the sizes have more than {MAX_CASES} combinations");
        }
        Ok((single, cases))
    }
}

pub(super) fn fix(function: &Function, case: &Case) -> Result<Function> {
    function.resized(&case.iter().map(|(symbol, &size)| (symbol.clone(), size.into())).collect())
}

pub(super) fn describe(case: &Case) -> String {
    Vec::from_iter(case.iter().map(|(symbol, size)| format!("{symbol} = {size}"))).join(" and ")
}
