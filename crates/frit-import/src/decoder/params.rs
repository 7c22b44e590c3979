use std::cell::RefCell;
use std::collections::BTreeMap;

use frit_base::{Result, error};
use frit_ir::{DType, Graph, Value, Weight, Weights};

use crate::store::Store;

/// Declares a file's tensors as the params of a graph, each once and under its own name.
pub struct Params<'g> {
    graph: &'g Graph,
    store: RefCell<Store>,
    declared: RefCell<BTreeMap<String, (Value<'g>, Weight)>>,
}

impl<'g> Params<'g> {
    pub fn new(graph: &'g Graph, store: Store) -> Self {
        Self { graph, store: store.into(), declared: RefCell::default() }
    }

    /// The tensor `name` as `f32`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Value<'g>> {
        Ok(self.declare(name, shape)?.0.cast(DType::F32))
    }

    /// `x` through the projection whose tensors are `name.weight` and, if `biased`, `name.bias`.
    pub fn linear(&self, x: Value<'g>, name: &str, outputs: usize, biased: bool) -> Result<Value<'g>> {
        // After a mistake `x` has no shape, and the graph knows why.
        let unshaped =
            || self.graph.check().err().unwrap_or_else(|| error!(Graph, "the input of '{name}' has no fixed width"));
        let inputs = x.ty().shape.last().and_then(|dim| dim.as_size()).ok_or_else(unshaped)?;
        let (param, weight) = self.declare(&format!("{name}.weight"), &[outputs, inputs])?;
        let y = x.linear_as(param, &weight).named(name);
        Ok(if biased { y + self.get(&format!("{name}.bias"), &[outputs])? } else { y })
    }

    /// The params' values, or an error if a tensor was not used.
    pub fn finish(self) -> Result<Weights> {
        self.store.into_inner().finish()?;
        Ok(self.declared.into_inner().into_iter().map(|(name, (_, weight))| (name, weight)).collect())
    }

    fn declare(&self, name: &str, shape: &[usize]) -> Result<(Value<'g>, Weight)> {
        let mut declared = self.declared.borrow_mut();
        if !declared.contains_key(name) {
            let weight = self.store.borrow_mut().take(name, shape)?;
            declared.insert(name.into(), (self.graph.param(name, weight.dtype(), shape.iter().copied()), weight));
        }
        Ok(declared[name].clone())
    }
}
