//! A model that is put together from parts, by a provider or from a description.

use std::collections::BTreeSet;

use frit_base::{Bytes, Context, Result, bail, ensure, error, unknown};
use frit_ir::{DType, Function, Graph, Id, Op, Tensor, Type, Weight, Weights, text};
use frit_package::{Card, Entry, Package};
use serde_json::Value;

use crate::store::Store;

/// The parts of a model, as a [`Provider`](crate::Provider) gathers them.
///
/// A param takes the [weight](Self::weight) of its name, or else that tensor of the checkpoint or GGUF file. Declare
/// those as `f32`: a matrix stays mapped in its own encoding. A weight or tensor that nothing uses is an error.
#[derive(Default)]
pub struct Blueprint {
    pub(crate) package: Package,
    /// The source's tensors that no param has taken.
    pub(crate) tensors: Store,
    /// The tasks of programs, each with a list that its entry leaves out.
    pub(crate) unlisted: BTreeSet<(&'static str, &'static str)>,
}

impl Blueprint {
    /// Adds a function.
    pub fn function(&mut self, name: &str, graph: &Graph) -> Result<()> {
        self.add_function(name, graph.finish().at(|| format!("function '{name}'"))?)
    }

    /// The same, from its text.
    #[doc(hidden)]
    pub fn function_from_text(&mut self, name: &str, graph: &str) -> Result<()> {
        self.add_function(name, text::parse(graph, &Weights::new()).at(|| format!("function '{name}'"))?)
    }

    #[doc(hidden)]
    pub fn add_function(&mut self, name: &str, function: Function) -> Result<()> {
        ensure!(
            self.package.functions.insert(name.into(), function).is_none(),
            Input,
            "the function '{name}' is given twice"
        );
        Ok(())
    }

    /// Adds the value of a param, or a weight for a program to read.
    pub fn weight(&mut self, name: &str, value: Tensor) -> Result<()> {
        ensure!(
            self.package.weights.insert(name.into(), value.into()).is_none(),
            Input,
            "the weight '{name}' is given twice"
        );
        Ok(())
    }

    /// Says that the model has no use for a tensor of the source.
    pub fn discard(&mut self, tensor: &str) {
        self.tensors.retain(|name| name != tensor);
    }

    /// Adds a file, such as `tokenizer.json` or a program's module. It replaces one of that name from the source.
    pub fn file(&mut self, name: &str, contents: impl AsRef<[u8]> + Send + Sync + 'static) {
        self.package.files.insert(name.into(), Bytes::new(contents).into());
    }

    /// Adds the entry for a task, in the JSON that `docs/format.md` gives for a package's entries.
    pub fn entry(&mut self, entry: Value) -> Result<()> {
        let unlisted = Vec::from_iter(["functions", "weights"].into_iter().filter(|&list| entry.get(list).is_none()));
        let entry: Entry = serde_json::from_value(entry).map_err(|cause| error!(Format, "an entry: {cause}"))?;
        let task = entry.task();
        self.unlisted.extend(unlisted.into_iter().map(|list| (task, list)));
        ensure!(self.package.entries.insert(task.into(), entry).is_none(), Input, "there are two entries for '{task}'");
        Ok(())
    }

    /// Who made the model, and on what terms. It starts as what the source says.
    pub fn card(&mut self) -> &mut Card {
        &mut self.package.card
    }

    #[doc(hidden)]
    pub fn package(&mut self) -> &mut Package {
        &mut self.package
    }

    /// Gives each param its value, and checks that the parts fit together.
    #[doc(hidden)]
    pub fn finish(self) -> Result<Package> {
        let Self { mut package, mut tensors, unlisted } = self;
        let Package { functions, weights, entries, .. } = &mut package;
        ensure!(!entries.is_empty(), Input, "the model has no entry");
        let mut used = BTreeSet::new();
        for (name, function) in &mut *functions {
            let mut complete = || {
                for (param, ty) in function.params() {
                    if !weights.contains_key(&*param) {
                        weights.insert(param.to_string(), take(&mut tensors, &param, &ty)?);
                    }
                    used.insert(param.to_string());
                }
                function.bind(weights).and_then(|_| with_int8(function, weights))
            };
            *function = complete().at(|| format!("function '{name}'"))?;
        }
        tensors.finish()?;

        let spare = Vec::from_iter(weights.keys().filter(|name| !used.contains(*name)).cloned());
        for (task, entry) in &mut *entries {
            if let Entry::Program(program) = entry {
                if unlisted.contains(&(program.task.name(), "functions")) {
                    program.functions.extend(functions.keys().cloned());
                }
                if unlisted.contains(&(program.task.name(), "weights")) {
                    program.weights.clone_from(&spare);
                }
                if let Some(name) = program.weights.iter().find(|name| !weights.contains_key(*name)) {
                    bail!(Input, "the entry for '{task}': {}", unknown("weight", name, weights.keys()));
                }
                used.extend(program.weights.iter().cloned());
            }
            if let Some(name) = entry.functions().into_iter().find(|name| !functions.contains_key(*name)) {
                bail!(Input, "the entry for '{task}': {}", unknown("function", name, functions.keys()));
            }
        }
        let called = Vec::from_iter(entries.values().flat_map(Entry::functions));
        if let Some(name) = functions.keys().find(|name| !called.contains(&name.as_str())) {
            bail!(Input, "no entry calls the function '{name}'");
        }
        if let Some(name) = weights.keys().find(|name| !used.contains(*name)) {
            bail!(Input, "no param or program uses the weight '{name}'");
        }
        Ok(package)
    }
}

impl std::fmt::Debug for Blueprint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Blueprint").field("entries", &self.package.entries.keys()).finish_non_exhaustive()
    }
}

/// A tensor of the source, with a vector of narrow floats widened if its param is `f32`.
fn take(tensors: &mut Store, name: &str, ty: &Type) -> Result<Weight> {
    Ok(match tensors.take(name, &ty.sizes().unwrap_or_default())? {
        Weight::Dense(narrow) if ty.dtype == DType::F32 && narrow.dtype() != DType::F32 => {
            Tensor::from_f64(DType::F32, narrow.shape(), narrow.to_f64()).into()
        }
        weight => weight,
    })
}

/// Weights that arrive quantized meet int8 activations, as in the built-in families.
fn with_int8(function: &Function, weights: &Weights) -> Result<Function> {
    let is_quantized =
        |id: Id| matches!(&function.node(id).op, Op::Param { name, .. } if weights[&**name].is_quantized());
    let mut new = Function::with_states(&function.states);
    for mut node in function.nodes().iter().cloned() {
        if let Op::MatMul { transposed: true, int8 } | Op::RoutedMatMul { int8 } = &mut node.op {
            *int8 |= is_quantized(node.inputs[1]);
        }
        new.push(node)?;
    }
    new.outputs.clone_from(&function.outputs);
    Ok(new)
}
