//! Sequences and optional values. They exist only while a model is translated, so their lengths are fixed.

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Id, Tensor, Value};

use super::Rule::{self, Items, One};
use super::slicing::{chunks, cut};
use crate::onnx::node::Node;
use crate::onnx::scope::{Item, Scope};

const MAX_LEN: usize = 1 << 16;

pub const OPS: &[(&str, Rule)] = &[
    ("SequenceEmpty", Items(|n| sequence(n, Vec::new()))),
    ("SequenceConstruct", Items(|n| sequence(n, n.all_inputs()?))),
    ("SequenceLength", One(|n| Ok(n.graph.constant(Tensor::scalar(members(n)?.len() as i64))))),
    ("SequenceAt", One(|n| Ok(members(n)?[position(n, 1, 0)?]))),
    ("SequenceInsert", Items(insert)),
    ("SequenceErase", Items(erase)),
    ("SequenceMap", Items(map)),
    ("SplitToSequence", Items(split)),
    ("ConcatFromSequence", One(concat)),
    ("Optional", Items(|n| Ok(vec![n.item(0).clone()]))),
    ("OptionalHasElement", One(|n| Ok(n.graph.scalar(DType::Bool, f64::from(!matches!(n.item(0), Item::Nothing)))))),
    ("OptionalGetElement", Items(element)),
];

fn members<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let Item::Sequence(ids) = n.item(0) else { bail!(Format, "it needs a sequence as input 0") };
    Ok(ids.iter().map(|&id| n.graph.value(id)).collect())
}

fn sequence<'g>(n: &Node<'g>, members: Vec<Value<'g>>) -> Result<Vec<Item>> {
    ensure!(members.len() <= MAX_LEN, Limit, "a sequence is longer than {MAX_LEN}");
    Ok(vec![Item::Sequence(members.into_iter().map(|x| n.scope.site.id(x)).collect::<Result<_>>()?)])
}

/// The place that an input names among the members and `spare` more, or else the last of those.
fn position(n: &Node<'_>, input: usize, spare: i64) -> Result<usize> {
    let len = members(n)?.len() as i64;
    let given = n.optional(input).map_or(Ok(len + spare - 1), |position| n.int(position))?;
    ensure!((-len..len + spare).contains(&given), Input, "a sequence of {len} has no position {given}");
    Ok(if given < 0 { given + len } else { given } as usize)
}

fn insert(n: &Node<'_>) -> Result<Vec<Item>> {
    let mut members = members(n)?;
    members.insert(position(n, 2, 1)?, n.input(1)?);
    sequence(n, members)
}

fn erase(n: &Node<'_>) -> Result<Vec<Item>> {
    let mut members = members(n)?;
    members.remove(position(n, 1, 0)?);
    sequence(n, members)
}

fn map(n: &Node<'_>) -> Result<Vec<Item>> {
    let (len, mut results) = (members(n)?.len(), vec![Vec::<Id>::new(); n.output_count()]);
    for index in 0..len {
        let argument = |item: &Item| match item {
            Item::Sequence(ids) if ids.len() == len => Ok(Item::Tensor(ids[index])),
            Item::Sequence(ids) => Err(error!(Input, "its sequences have {len} and {} members", ids.len())),
            other => Ok(other.clone()),
        };
        let arguments = n.items.iter().map(argument).collect::<Result<_>>()?;
        for (result, item) in
            results.iter_mut().zip(Scope::within(n, n.scope.site, index).call(n.need("body")?, arguments)?)
        {
            result.push(item.tensor()?);
        }
    }
    Ok(results.into_iter().map(Item::Sequence).collect())
}

fn split(n: &Node<'_>) -> Result<Vec<Item>> {
    let x = n.input(0)?;
    let axis = n.axis(x, 0)?;
    let lengths = match n.optional(1) {
        Some(lengths) if lengths.ty().rank() > 0 => n.sizes(lengths)?,
        len => {
            let len = len.map_or(1.into(), |len| n.measure(len));
            let count = n.fixed(&((x.dim(axis) + &len - 1) / &len))?;
            ensure!(count <= MAX_LEN, Limit, "a sequence is longer than {MAX_LEN}");
            chunks(&x.dim(axis), &len, count)
        }
    };
    let keeps = n.optional(1).is_some() || n.get("keepdims", true)?;
    let parts = cut(n, x, axis, &lengths).into_iter();
    sequence(
        n,
        parts.map(|part| if keeps { part } else { n.conform_axis(part, axis, &1.into()).squeeze(axis) }).collect(),
    )
}

fn concat<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (axis, stacks) = (n.need::<i32>("axis")? as isize, n.get("new_axis", false)?);
    n.concat(&Vec::from_iter(members(n)?.into_iter().map(|x| if stacks { x.unsqueeze(axis) } else { x })), axis)
}

fn element(n: &Node<'_>) -> Result<Vec<Item>> {
    ensure!(!matches!(n.item(0), Item::Nothing), Input, "the optional value is empty");
    Ok(n.items.clone())
}
