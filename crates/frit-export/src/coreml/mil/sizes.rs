//! Sizes that vary between the cases, computed in each run from the inputs' shapes.

use frit_ir::{Dim, Name, Reduction};

use super::{Builder, Origin, Var, arguments};
use crate::Case;
use crate::coreml::proto::DataType;

/// All cases of an export.
pub struct Sizes(pub Vec<Case>);

impl Sizes {
    /// A dim's value in each case, or nothing if it depends on data.
    pub fn values(&self, dim: &Dim) -> Vec<i64> {
        self.0.iter().filter_map(|case| dim.evaluate(&|symbol| case.get(symbol).map(|&size| size as i64))).collect()
    }

    /// A number, if the dim is the same in all cases.
    pub fn settle(&self, dim: &Dim) -> Dim {
        match &self.values(dim)[..] {
            [first, rest @ ..] if rest.iter().all(|value| value == first) => (*first).into(),
            _ => dim.clone(),
        }
    }

    pub fn settle_all(&self, shape: &[Dim]) -> Vec<Dim> {
        shape.iter().map(|dim| self.settle(dim)).collect()
    }
}

impl Builder {
    /// The values of some dims, as a vector.
    pub fn dims(&self, dims: &[Dim]) -> Var<'_> {
        let dims = self.sizes.settle_all(dims);
        match dims.iter().map(|dim| Some(dim.as_number()? as f64)).collect::<Option<Vec<_>>>() {
            Some(numbers) => self.numbers(DataType::Int32, &numbers),
            None if dims.len() == 1 => self.varying(&dims[0]),
            None => Var::concat(&Vec::from_iter(dims.chunks(1).map(|dim| self.dims(dim))), 0),
        }
    }

    /// 0 up to `len`.
    pub fn iota(&self, len: &Dim) -> Var<'_> {
        let len = [self.sizes.settle(len)];
        let end = len[0].as_number().map_or_else(|| self.dims(&len).scalar().into(), |end| (end as i32).into());
        self.op(
            "range_1d",
            [("end", end)].into_iter().chain(arguments![start: 0, step: 1]).collect(),
            DataType::Int32,
            &len,
        )
    }

    fn varying(&self, dim: &Dim) -> Var<'_> {
        let axes = self.varying_axes();
        if let Some(&(_, input, axis)) = axes.iter().find(|(own, ..)| own == dim) {
            let shape = self.op("shape", arguments![x: input], DataType::Int32, &[input.rank().into()]);
            return shape.slice(0, &axis.into(), &1.into());
        }
        if let Some((symbol, factor, rest)) = factored(dim) {
            let size = |dim: Dim| self.dims(&[dim]);
            let term = if factor == 1.into() { size(symbol) } else { size(symbol) * size(factor) };
            return if rest == 0.into() { term } else { term + size(rest) };
        }
        // What is no polynomial is looked up by the case.
        let table = |dim: &Dim| {
            self.numbers(DataType::Int32, &Vec::from_iter(self.sizes.values(dim).iter().map(|&x| x as f64)))
        };
        let keep =
            |values, (own, ..): &(Dim, _, _)| self.varying(own).equal(table(own)).select(values, f64::from(i32::MIN));
        axes.iter().fold(table(dim), keep).reduce(Reduction::Max, 0)
    }

    /// Each dim that is a varying axis of an input, with the first such input and axis.
    fn varying_axes(&self) -> Vec<(Dim, Var<'_>, usize)> {
        let (entries, mut axes) = (self.entries.borrow(), Vec::<(Dim, _, _)>::new());
        for (at, input) in entries.iter().enumerate().filter(|(_, entry)| matches!(entry.origin, Origin::Input)) {
            for (axis, dim) in input.shape.iter().enumerate() {
                if dim.as_number().is_none() && axes.iter().all(|(known, ..)| known != dim) {
                    axes.push((dim.clone(), Var { builder: self, at }, axis));
                }
            }
        }
        axes
    }
}

/// A dim that is more than a symbol, as `symbol * factor + rest`.
fn factored(dim: &Dim) -> Option<(Dim, Dim, Dim)> {
    let mut first: Option<Name> = None;
    dim.for_each_symbol(&mut |symbol| _ = first.get_or_insert_with(|| symbol.clone()));
    let rest = dim.substitute(&|symbol| (Some(symbol) == first.as_ref()).then(|| 0.into()));
    let symbol = Dim::from(first?);
    let factor = (dim - &rest) / &symbol;
    (symbol != *dim && &symbol * &factor + &rest == *dim).then_some((symbol, factor, rest))
}
