//! Making a package's weights params again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use frit_base::{Result, bail, ensure};
use frit_ir::{DType, Function, Id, Node, Op, Tensor, Type, Weight};
use frit_package::{Package, named_floats};

use crate::products;
use crate::rebuild::rebuild;
use crate::select;

/// Makes the weights that the patterns select `f32` params of the package's main function, and gives their names.
///
/// A quantized one starts from its decoded values, and meets `f32` activations. Tables and scalars are selected only
/// by their whole names. A weight that an earlier bake altered is refused. The others stay as they are.
pub fn thaw(package: &mut Package, train: &[String], freeze: &[String]) -> Result<Vec<String>> {
    let main = package.main_entry()?.function().to_owned();
    let (function, lineage) = (package.function(&main)?, &package.lineage);
    let leaves = named_floats(function);
    let names: BTreeSet<&str> = leaves.keys().copied().chain(lineage.altered.keys().map(String::as_str)).collect();
    let is_scalar = |name| leaves.get(name).is_some_and(|places| function.ty(Id::of(places[0])).rank() == 0);
    let mut chosen = select(&Vec::from_iter(names), train, freeze)?;
    chosen.retain(|&name| !(lineage.tables.contains(name) || is_scalar(name)) || train.iter().any(|it| it == name));
    ensure!(!chosen.is_empty(), Input, "there is no weight to train");
    refuse_altered(package, function, &chosen)?;

    let others = package.functions.iter().filter(|(name, _)| **name != main);
    let foreign: BTreeSet<&str> = others.flat_map(|(_, other)| named_floats(other).into_keys()).collect();
    let mut values = BTreeMap::new();
    for name in chosen {
        ensure!(!foreign.contains(name), Unsupported, "cannot train '{name}', which several functions read");
        let each = leaves[name].iter().map(|&place| products::value(function, &package.weights, place));
        let each = each.collect::<Result<Vec<_>>>()?;
        let is_one = each[1..].iter().all(|other| *other == each[0]);
        ensure!(is_one, Unsupported, "cannot train '{name}', as several constants have that name; freeze it");
        values.insert(name.to_owned(), widened(each[0])?);
    }

    let thawed = with_params(function, &values)?;
    let names = values.keys().cloned().collect();
    package.functions.insert(main, thawed);
    package.weights.extend(values);
    package.forget_results();
    Ok(names)
}

fn refuse_altered(package: &Package, function: &Function, chosen: &[&str]) -> Result<()> {
    let rotated = products::rotated(function);
    let objection = |&name: &&str| match package.lineage.altered.get(name) {
        Some(it) => Some((name.to_owned(), it.to_string(), format!("with --opt merge or --no-{}", it.pass))),
        None => rotated.contains(name).then(|| {
            let cause = "the bake's pass 'quantize' rotated it to meet a budget";
            (name.to_owned(), cause.into(), "without a budget".into())
        }),
    };
    let mut objections = chosen.iter().filter_map(objection);
    let Some((name, cause, bake)) = objections.next() else { return Ok(()) };
    let others = match objections.count() {
        0 => String::new(),
        count => format!(" (and {count} more were altered)"),
    };
    bail!(
        Unsupported,
        "cannot train '{name}': {cause}{others}. Train the source or a file baked {bake}, or leave it out with --freeze"
    )
}

fn widened(weight: &Weight) -> Result<Weight> {
    let tensor = weight.to_tensor()?;
    let is_ready = tensor.dtype() == DType::F32;
    Ok(if is_ready { tensor } else { Tensor::from_f64(DType::F32, tensor.shape(), tensor.to_f64()) }.into())
}

/// `function` with one param for each of the `values`.
fn with_params(function: &Function, values: &BTreeMap<String, Weight>) -> Result<Function> {
    let thawed = |id: Id| {
        let node = function.node(id);
        let is_weight = matches!(node.op, Op::Param { .. } | Op::Constant { .. }) && node.types[0].dtype.is_float();
        node.title().filter(|name| is_weight && values.contains_key(&***name))
    };
    let mut params = HashMap::new();
    frit_opt::prune(&rebuild(function, |new, _, index, mut node| {
        let inputs = &function.nodes()[index].inputs;
        if let Some(name) = thawed(Id::of(index)) {
            if !params.contains_key(name) {
                let ty: Type = values[&**name].ty();
                let param = node.like(Op::Param { name: name.clone(), ty }, Vec::new());
                params.insert(name, new.push(Node { name: None, ..param })?);
            }
            // Readers keep the type that they had.
            return match node.types[0].dtype {
                DType::F32 => Ok(params[name]),
                to => new.push(Node { name: None, ..node.like(Op::Cast { to }, vec![params[name]]) }),
            };
        }
        match &mut node.op {
            Op::Cast { to: DType::F32 } => {
                if let Some(name) = thawed(inputs[0]) {
                    return Ok(params[name]);
                }
            }
            Op::MatMul { int8, .. } | Op::RoutedMatMul { int8 } => {
                *int8 &= thawed(products::stored(function, inputs[1]).0).is_none();
            }
            _ => {}
        }
        new.push(node)
    })?)
}
