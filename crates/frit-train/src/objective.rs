//! What turns a model's function into a loss.

use std::str::FromStr;

use frit_base::{Context, Error, Result, bail, choose, ensure, error, unknown};
use frit_ir::step::LOGITS;
use frit_ir::{DType, Dim, Function, Graph, Id, Op, Tensor, Value, dims};
use frit_package::encoder::EMBEDDING;

use crate::data::{Data, LABELS, Rows, suits};
use crate::{LOSS, WEIGHT};

/// The output, if there is one, with the share of a batch that is classified rightly.
pub const ACCURACY: &str = "accuracy";

/// How an output is compared with its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The last axis holds logits, and the targets are classes or their probabilities. One logit decides between 0 and 1.
    CrossEntropy,
    /// The mean of the squared differences.
    SquaredError,
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("loss", name, &[("cross-entropy", Self::CrossEntropy), ("squared-error", Self::SquaredError)])
    }
}

/// `model`, which has no state, with the inputs that `data` adds, and with a loss in place of its outputs.
///
/// The `kind` of loss and the output that it is `on` follow from the data unless they are given.
pub fn objective(model: &Function, data: &Data, kind: Option<Loss>, on: Option<&str>) -> Result<Function> {
    let mut bare = model.clone();
    bare.outputs.clear();
    let (graph, is_open) = (Graph::from(bare), kind.is_none() && on.is_none());
    graph.scope(LOSS, || match data {
        Data::Sequences(_) => {
            let is_usual = kind != Some(Loss::SquaredError) && on.is_none_or(|name| name == LOGITS);
            ensure!(is_usual, Input, "a language model's loss is the cross-entropy of its logits");
            let logits = graph.value(output(model, LOGITS)?);
            finish(logits.cross_entropy(graph.input(LABELS, DType::I64, [logits.dim(0)])));
            Ok(())
        }
        Data::Rows(rows) if is_open && output(model, LOSS).is_ok() => own(&graph, model, rows),
        Data::Rows(rows) => supervised(&graph, model, rows, kind, on),
    })?;
    frit_opt::prune(&graph.finish()?)
}

fn output(model: &Function, wanted: &str) -> Result<Id> {
    let found = model.outputs.iter().find(|(name, _)| **name == *wanted).map(|&(_, id)| id);
    found.ok_or_else(|| error!(Input, "{}", unknown("output", wanted, model.outputs.iter().map(|(name, _)| name))))
}

fn mean(x: Value<'_>) -> Value<'_> {
    x.cast(DType::F32).reshape([x.ty().count()]).mean(0).reshape(dims![])
}

/// The loss is the mean of the `terms`, and weighs as much as they are many.
fn finish(terms: Value<'_>) {
    let graph = terms.graph();
    graph.output(LOSS, mean(terms));
    graph.output(WEIGHT, graph.size(terms.ty().count()).cast(DType::F32));
}

fn own(graph: &Graph, model: &Function, rows: &Rows) -> Result<()> {
    if let Some(stray) = rows.others.keys().next() {
        let unknown = unknown("input", stray, model.inputs().into_iter().map(|(name, _)| name));
        bail!(Input, "the model computes its own loss, so the data holds only its inputs: {unknown}");
    }
    for name in [LOSS, WEIGHT, ACCURACY] {
        output(model, name).into_iter().for_each(|id| graph.output(name, mean(graph.value(id))));
    }
    Ok(())
}

fn supervised(graph: &Graph, model: &Function, rows: &Rows, kind: Option<Loss>, on: Option<&str>) -> Result<()> {
    let (name, targets) = match Vec::from_iter(&rows.others)[..] {
        [only] => only,
        [] => bail!(Input, "the data has only the model's inputs; it needs one more tensor, such as '{LABELS}'"),
        ref all => {
            let names = Vec::from_iter(all.iter().map(|(name, _)| name.as_str())).join(", ");
            bail!(Input, "the data must have one tensor of targets beside the model's inputs, but it has {names}");
        }
    };
    let usual = || match &model.outputs[..] {
        [(only, _)] => Some(&**only),
        _ => [name.as_str(), LOGITS, EMBEDDING].into_iter().find(|name| output(model, name).is_ok()),
    };
    let Some(on) = on.or_else(usual) else {
        let names = Vec::from_iter(model.outputs.iter().map(|(name, _)| &**name)).join(", ");
        bail!(Input, "say which output the loss is on, or call the targets after it: {names}");
    };
    let id = output(model, on)?;
    let (ty, dtype, shape) = (model.ty(id), targets.dtype(), targets.shape());
    let misfit = || error!(Input, "the targets '{name}' of {dtype}{shape:?} do not suit the output '{on}' of {ty}");
    // Targets for values of the shape `wanted`. Either may have a last axis of 1 that the other lacks.
    let declare = |wanted: &[Dim]| {
        let longer = [wanted, &[Dim::from(1)]].concat();
        let forms = [Some(wanted), Some(&longer[..]), wanted.strip_suffix(&[Dim::from(1)])];
        let form = forms.into_iter().flatten().find(|form| suits(shape, form)).ok_or_else(misfit)?;
        Result::<_>::Ok(graph.input(name, dtype, form.to_vec()).reshape(wanted.to_vec()))
    };
    ensure!(ty.dtype.is_float(), Input, "the output '{on}' is {ty}, which has no gradient");
    if kind.map_or(dtype.is_float(), |kind| kind == Loss::SquaredError) {
        let difference = graph.value(id).cast(DType::F32) - declare(&ty.shape)?.cast(DType::F32);
        finish(difference * difference);
        return Ok(());
    }

    let (places, width) = match &ty.shape[..] {
        [places @ .., width] if !places.is_empty() => (places, width.as_size().ok_or_else(misfit)?),
        places => (places, 1),
    };
    let count = Dim::product(places);
    let mut logits = unsquashed(graph, model, id, width).at(|| format!("the output '{on}'"))?;
    logits = logits.reshape(dims![count.clone(), width]);
    if width == 1 {
        logits = graph.scalar(DType::F32, 0.0).broadcast(logits.shape()).concat(&[logits], 1);
    }
    let labels = if dtype.is_float() && width > 1 && suits(shape, &ty.shape) {
        let shares = declare(&ty.shape)?.cast(DType::F32).reshape(logits.shape());
        check_shares(name, targets, width)?;
        let shifted = logits - logits.max(1).stop_gradient();
        finish((shares * (shifted.exp().sum(1).log() - shifted)).sum(1));
        best(shares)
    } else {
        let labels = declare(places)?.cast(DType::I64).reshape([count]);
        check_classes(name, targets, width.max(2))?;
        finish(logits.cross_entropy(labels));
        labels
    };
    graph.output(ACCURACY, mean(best(logits).equal(labels)));
    Ok(())
}

/// The logits of the value `id`, in its shape. If it comes from a softmax or a sigmoid, they are just before that.
fn unsquashed<'g>(graph: &'g Graph, model: &Function, id: Id, width: usize) -> Result<Value<'g>> {
    let mut node = model.node(id);
    while matches!(node.op, Op::Cast { .. } | Op::Reshape { .. } | Op::Conform { .. }) && node.types[0].dtype.is_float()
    {
        node = model.node(node.inputs[0]);
    }
    if node.op == Op::Softmax {
        let is_over_classes =
            width > 1 && node.types[0].shape.last().is_some_and(|it| it.as_size().is_none_or(|it| it == width));
        ensure!(is_over_classes, Input, "its softmax is not over its last axis, where cross-entropy has the classes");
    } else if node.op.label() == "sigmoid" {
        ensure!(
            width == 1,
            Input,
            "it is {width} separate sigmoids, but cross-entropy picks one class; use squared error or its own loss"
        );
    } else {
        return Ok(graph.value(id).cast(DType::F32));
    }
    let (logits, ty) = (graph.value(node.inputs[0]).cast(DType::F32), model.ty(id));
    Ok(logits.reshape([logits.ty().count()]).conform([ty.count()]).reshape(ty.shape.clone()))
}

fn best(scores: Value<'_>) -> Value<'_> {
    scores.argsort(true).slice(1, 0, 1).squeeze(1)
}

fn check_classes(name: &str, labels: &Tensor, classes: usize) -> Result<()> {
    let values = labels.to_f64();
    let is_class = |label: f64| label.fract() == 0.0 && (0.0..classes as f64).contains(&label);
    let Some(at) = values.iter().position(|&label| !is_class(label)) else { return Ok(()) };
    let (example, label) = (at / (values.len() / labels.shape()[0]), values[at]);
    bail!(Input, "example {example} of '{name}' has the label {label}, but the classes are 0 to {}", classes - 1)
}

fn check_shares(name: &str, shares: &Tensor, classes: usize) -> Result<()> {
    // The slack is for the rounding of 16-bit floats.
    let is_sound = |row: &[f64]| row.iter().all(|&share| share >= 0.0) && (row.iter().sum::<f64>() - 1.0).abs() < 0.01;
    let values = shares.to_f64();
    let Some(row) = values.chunks(classes).position(|row| !is_sound(row)) else { return Ok(()) };
    let example = row * classes / (values.len() / shares.shape()[0]);
    bail!(Input, "example {example} of '{name}' must hold probabilities, which are not negative and sum to 1")
}
