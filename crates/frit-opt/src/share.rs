use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use frit_base::Result;
use frit_ir::{Function, Op, Weight};

use crate::rewrite::{rewrite, with_bodies};

/// Dense constants up to this many bytes are compared by value, and larger ones by address.
const SMALL: usize = 1024;

/// Computes once what is computed twice from the same inputs.
pub fn share(function: &Function) -> Result<Function> {
    let (hasher, mut seen) = (RandomState::new(), HashMap::<u64, Vec<usize>>::new());
    rewrite(function, |out, _, node| {
        let node = with_bodies(node, &share)?;
        let content = match &node.op {
            Op::Constant { value: Weight::Packed(packed) } => packed.identity() as u64,
            Op::Constant { value: Weight::Dense(tensor) } if tensor.bytes().len() <= SMALL => {
                hasher.hash_one(tensor.bytes())
            }
            Op::Constant { value: Weight::Dense(tensor) } => tensor.bytes().as_ptr().addr() as u64,
            op if op.is_leaf() || op.uses_state() => return out.add(node),
            op => hasher.hash_one(op.dims()),
        };
        let alike = seen.entry(hasher.hash_one((node.op.label(), &node.inputs, &node.types, content))).or_default();
        let same =
            |&&other: &&usize| out.new.nodes()[other].inputs == node.inputs && out.new.nodes()[other].op == node.op;
        if let Some(&first) = alike.iter().find(same) {
            return Ok(out.new.results(first));
        }
        alike.push(out.new.nodes().len());
        out.add(node)
    })
}
