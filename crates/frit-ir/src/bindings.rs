use std::fmt::Write;

use frit_base::{Result, ensure, error};

use crate::tensor::byte_size;
use crate::{Dim, Name, Type, View};

/// The value of each symbol in one run. Binding the same symbols again allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Bindings(Vec<(Name, i64)>);

impl Bindings {
    /// Starts a run: takes the symbols from the shapes of `given`, which must fit the `declared` inputs.
    pub fn start(&mut self, declared: &[(Name, Type)], given: &[View<'_>]) -> Result<()> {
        ensure!(declared.len() == given.len(), Input, "{} inputs are needed, not {}", declared.len(), given.len());
        self.0.clear();
        declared.iter().zip(given).for_each(|((_, ty), view)| self.learn(ty, view.shape));
        for ((name, ty), view) in declared.iter().zip(given) {
            let (dtype, shape) = (view.dtype, view.shape);
            let fits = ty.dtype == dtype && self.fits(ty, shape);
            ensure!(fits, Input, "input '{name}' must be {ty}{}, but it is {dtype}{shape:?}", self.explain(ty, shape));
            ensure!(view.bytes.len() == byte_size(dtype, shape)?, Input, "input '{name}' does not fill its shape");
        }
        Ok(())
    }

    /// Takes the symbols that are still unknown from a value that was computed, and checks the rest.
    pub fn meet(&mut self, ty: &Type, shape: &[usize]) -> Result<()> {
        self.learn(ty, shape);
        ensure!(self.fits(ty, shape), Input, "should give {ty}{}, but gives {shape:?}", self.explain(ty, shape));
        Ok(())
    }

    /// Gives a new symbol its value.
    pub fn measure(&mut self, symbol: &Name, value: i64) -> Result<()> {
        ensure!(value >= 0, Input, "the size {symbol} comes to {value} for these inputs");
        self.0.retain(|(name, _)| name != symbol);
        self.0.push((symbol.clone(), value));
        Ok(())
    }

    /// Starts a run of a body, which knows the symbols around it.
    pub fn inherit(&mut self, outer: &Self) {
        self.0.clone_from(&outer.0);
    }

    /// Takes the values of some `symbols` from a body. They are zero if it never ran.
    pub fn adopt(&mut self, inner: &Self, symbols: &[Name]) -> Result<()> {
        symbols.iter().try_for_each(|symbol| self.measure(symbol, inner.get(symbol).unwrap_or(0)))
    }

    /// Whether every symbol in `ty` has a value.
    pub fn knows(&self, ty: &Type) -> bool {
        let mut known = true;
        ty.shape.iter().for_each(|dim| dim.for_each_symbol(&mut |name| known &= self.get(name).is_some()));
        known
    }

    /// The value of `dim`.
    pub fn number(&self, dim: &Dim) -> Result<i64> {
        dim.evaluate(&|name| self.get(name)).ok_or_else(|| error!(Input, "the size {dim} overflows or divides by zero"))
    }

    /// The value of `dim`, which must not be negative.
    pub fn size(&self, dim: &Dim) -> Result<usize> {
        let number = self.number(dim)?;
        usize::try_from(number).map_err(|_| error!(Input, "the size {dim} comes to {number} for these inputs"))
    }

    /// Puts the sizes of `ty` in `shape`, and returns its size in bytes.
    pub fn shape(&self, ty: &Type, shape: &mut Vec<usize>) -> Result<usize> {
        shape.clear();
        for dim in &ty.shape {
            shape.push(self.size(dim)?);
        }
        byte_size(ty.dtype, shape)
    }

    fn get(&self, symbol: &Name) -> Option<i64> {
        self.0.iter().find(|(name, _)| name == symbol).map(|&(_, value)| value)
    }

    fn learn(&mut self, ty: &Type, shape: &[usize]) {
        for (dim, &size) in ty.shape.iter().zip(shape).filter(|_| ty.rank() == shape.len()) {
            if let Some(symbol) = dim.as_symbol().filter(|symbol| self.get(symbol).is_none()) {
                self.0.push((symbol.clone(), size as i64));
            }
        }
    }

    fn differs(&self, dim: &Dim, size: usize) -> bool {
        dim.evaluate(&|name| self.get(name)) != i64::try_from(size).ok()
    }

    fn fits(&self, ty: &Type, shape: &[usize]) -> bool {
        ty.rank() == shape.len() && !ty.shape.iter().zip(shape).any(|(dim, &size)| self.differs(dim, size))
    }

    /// The values of the symbols on the axes where `shape` departs from `ty`.
    fn explain(&self, ty: &Type, shape: &[usize]) -> String {
        let mut text = String::new();
        for (dim, _) in ty.shape.iter().zip(shape).filter(|&(dim, &size)| self.differs(dim, size)) {
            dim.for_each_symbol(&mut |name| {
                if let Some(value) = self.get(name) {
                    let _ = write!(text, " {} {name} = {value}", if text.is_empty() { "with" } else { "and" });
                }
            });
        }
        text
    }
}
