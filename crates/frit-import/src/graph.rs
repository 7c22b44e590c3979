//! A graph in text form, or built in code, with the values of its params.

use std::collections::BTreeSet;
use std::path::Path;

use frit_base::{Context, Result, bail, files, unknown};
use frit_ir::{Function, Op, Weights, text};
use frit_package::{Entry, Lineage, Package, named_floats};

use crate::tensors::tensors_in;

/// Whether `path` holds a graph in text form.
pub fn is_graph(path: &Path) -> bool {
    files::map(path).is_ok_and(|bytes| text::is_graph(&bytes))
}

/// Reads a graph in text form, with the safetensors file that holds its weights.
pub fn import(path: &Path, weights: Option<&Path>) -> Result<Package> {
    let (mut values, mut sources) = (Weights::new(), Vec::new());
    if let Some(path) = weights {
        let bytes = files::map(path)?;
        values.extend(tensors_in(path, &bytes)?.into_iter().map(|(name, tensor)| (name, tensor.into())));
        sources.push((path.into(), bytes));
    }
    let function = read(path, &values)?;
    if let (None, Some((name, _))) = (weights, function.params().first()) {
        bail!(Input, "param '{name}' has no value, as the graph came with no file of weights; give one with --weights");
    }
    values.retain(|_, value| !holds(&function, value));
    Ok(Package { sources, ..package(function, values).at(|| path.display())? })
}

/// `model` with the graph at `path` in the place of its own, under the names that printing that one gives its weights.
pub fn revise(path: &Path, mut model: Package) -> Result<Package> {
    let count = model.functions.len();
    let Some(own) = model.functions.values_mut().next().filter(|_| count == 1) else {
        bail!(Unsupported, "the weights come from a model with {count} functions, so it is not clear which to replace");
    };
    text::print(own, &mut model.weights);
    *own = read(path, &model.weights)?;
    let params: BTreeSet<_> = own.params().into_iter().map(|(name, _)| name).collect();
    model.weights.retain(|name, _| params.contains(name.as_str()));
    Ok(Package { stored: None, ..model })
}

fn read(path: &Path, weights: &Weights) -> Result<Function> {
    files::text(&files::map(path)?).and_then(|text| text::parse(text, weights)).at(|| path.display())
}

/// Whether the text took this very tensor as a constant.
fn holds(function: &Function, weight: &frit_ir::Weight) -> bool {
    use frit_ir::Weight::Dense;
    function.nodes().iter().any(|node| match (&node.op, weight) {
        (Op::Constant { value: Dense(a) }, Dense(b)) => std::ptr::eq(a.bytes(), b.bytes()),
        (op, _) => op.bodies().into_iter().any(|body| holds(body, weight)),
    })
}

/// The package that runs `function`. Each of the `weights` must be the value of a param.
pub fn package(function: Function, weights: Weights) -> Result<Package> {
    let params: BTreeSet<_> = function.params().into_iter().map(|(name, _)| name).collect();
    if let Some(stray) = weights.keys().find(|name| !params.contains(name.as_str())) {
        bail!(Input, "a weight has no use: {}", unknown("param", stray, &params));
    }
    // Where the author has told params from constants, only the params are weights.
    let constants = named_floats(&function).into_keys().filter(|name| !params.is_empty() && !params.contains(*name));
    Ok(Package {
        lineage: Lineage { tables: constants.map(String::from).collect(), ..Lineage::default() },
        functions: [("main".into(), function)].into(),
        entries: [("run".into(), Entry::Run { function: "main".into() })].into(),
        weights,
        ..Package::default()
    })
}
