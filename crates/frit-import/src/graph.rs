//! A graph in text form, or built in code, with the values of its params.

use std::path::Path;

use frit_base::{Context, Result, bail, files, unknown};
use frit_ir::{Function, Op, Weights, text};
use frit_package::{Entry, Package};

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
    let bytes = files::map(path)?;
    let function = files::text(&bytes).and_then(|text| text::parse(text, &values)).at(|| path.display())?;
    values.retain(|_, value| !holds(&function, value));
    Ok(Package { sources, ..package(function, values).at(|| path.display())? })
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
    let params: std::collections::BTreeSet<_> = function.params().into_iter().map(|(name, _)| name).collect();
    if let Some(stray) = weights.keys().find(|name| !params.contains(name.as_str())) {
        bail!(Input, "a weight has no use: {}", unknown("param", stray, &params));
    }
    Ok(Package {
        functions: [("main".into(), function)].into(),
        entries: [("run".into(), Entry::Run { function: "main".into() })].into(),
        weights,
        ..Package::default()
    })
}
