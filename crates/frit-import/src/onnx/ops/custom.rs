//! Ops of other domains that the library's user has registered.

use frit_base::{Context, Result, bail, ensure};
use frit_ir::{Attributes, Value};

use crate::onnx::node::{Attribute, Node};
use crate::onnx::proto::AttributeProto;

pub fn apply<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let add = |all, it: &AttributeProto| with(all, it).at(|| format!("attribute '{}'", it.name));
    let attributes = node.proto.attributes.iter().try_fold(Attributes::default(), add)?;
    Ok(node.graph.custom_many(&node.proto.full_op(), &node.all_inputs()?, attributes))
}

fn with(all: Attributes, attribute: &AttributeProto) -> Result<Attributes> {
    let AttributeProto { name, float, floats, int, ints, string, .. } = attribute;
    let exact = |ints: &[i64]| {
        ensure!(ints.iter().all(|int| int.unsigned_abs() <= 1 << 53), Unsupported, "it is too large for an f64");
        Result::Ok(Vec::from_iter(ints.iter().map(|&int| int as f64)))
    };
    Ok(match attribute.kind {
        f32::KIND => all.with_number(name, *float),
        i64::KIND => all.with_numbers(name, exact(&[*int])?),
        <Vec<f32>>::KIND => all.with_numbers(name, floats.iter().copied()),
        <Vec<i64>>::KIND => all.with_numbers(name, exact(ints)?),
        <&str>::KIND => all.with_text(name, frit_base::files::text(string)?),
        _ => bail!(Unsupported, "a custom op takes only numbers and text"),
    })
}
