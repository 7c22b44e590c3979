//! Putting an autoencoder into its model.

use frit_base::{Context, Result, bail, ensure};
use frit_ir::{Function, Graph, Id, Node, Type};
use frit_package::Package;

use super::{ACTIVATIONS, FEATURES, MODEL, RECONSTRUCTION, VALUE, probe, rows, values};

/// What a model does with an autoencoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// It goes on from the reconstruction in place of the value.
    Reconstruction,
    /// It computes what it did, and has the features as one more output.
    Features,
}

/// Puts the autoencoder `sae` into the main function of `model`, if that has the value that it was trained on.
pub fn splice(model: &mut Package, sae: &Package, purpose: Use) -> Result<()> {
    let Some(name) = sae.card.metadata.get(VALUE) else {
        bail!(Format, "it is not a sparse autoencoder, which `frit train --sae` makes");
    };
    let own = sae.function(sae.main_entry()?.function())?.bind(&sae.weights)?;
    let main = model.main_entry()?.function().to_owned();
    let function = model.function(&main)?;
    let locate = || {
        let (value, width) = values::find(function, name)?;
        let (_, trained) = values::find(&own, ACTIVATIONS)?;
        ensure!(width == trained, Input, "that had rows of {trained} elements, and here it has rows of {width}");
        probe::check(sae, model, value).map(|()| value)
    };
    let value = locate().at(|| {
        let of = sae.card.metadata.get(MODEL).map(|model| format!(" of '{model}'")).unwrap_or_default();
        let baked = if model.stored.is_some() { ", or its bake has folded the value away" } else { "" };
        format!("it was trained on '{name}'{of}, and this is another model{baked}")
    })?;

    let spliced = inserted(function, value, &fitted(own, function.ty(value), purpose)?, purpose)?;
    spliced.verify()?;
    model.functions.insert(main, spliced);
    if purpose == Use::Reconstruction {
        if !model.prefixes.is_empty() {
            tracing::warn!("the baked prefixes are passed over: they were computed without the autoencoder");
        }
        model.prefixes.clear();
    }
    Ok(())
}

/// The autoencoder for a value of this type, with the one output that is wanted.
fn fitted(sae: Function, ty: &Type, purpose: Use) -> Result<Function> {
    let (graph, output) = (Graph::new(), if purpose == Use::Features { FEATURES } else { RECONSTRUCTION });
    let x = graph.input(ACTIVATIONS, ty.dtype, &ty.shape);
    let [y] = graph.splice(&sae.into(), &[(ACTIVATIONS, rows(x))], [output]);
    graph.output(output, y.reshape([&ty.shape[..ty.rank() - 1], &[y.dim(1)]].concat()));
    frit_opt::prune(&graph.into_body()?)
}

/// `function` with `sae` right after its `value`.
fn inserted(function: &Function, value: Id, sae: &Function, purpose: Use) -> Result<Function> {
    let (mut new, mut copies, mut features) = (Function::with_states(&function.states), Vec::<Vec<Id>>::new(), None);
    for (index, node) in function.nodes().iter().enumerate() {
        let inputs = node.inputs.iter().map(|id| copies[id.node][id.output]).collect();
        let copy = new.push(Node { inputs, ..node.clone() })?;
        let mut results = new.results(copy.node);
        if index == value.node {
            let result = new.inline(sae, &[results[value.output]], Some(&"sae".into()))?[0];
            match purpose {
                Use::Reconstruction => results[value.output] = result,
                Use::Features => features = Some((FEATURES.into(), result)),
            }
        }
        copies.push(results);
    }
    let outputs = function.outputs.iter().map(|(name, id)| (name.clone(), copies[id.node][id.output]));
    new.outputs = outputs.chain(features).collect();
    Ok(new)
}
