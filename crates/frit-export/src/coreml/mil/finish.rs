//! The finished block: only what its outputs and states need, and nothing that Core ML is known to get wrong.

use std::collections::{HashMap, HashSet};

use frit_base::{Result, ensure};

use super::{Builder, Var, arguments};
use crate::coreml::proto::{Block, Operation};
use crate::coreml::weights::Constants;

pub struct Finished {
    pub block: Block,
    /// The names of the values that are read.
    pub used: HashSet<String>,
    pub constants: Constants,
}

impl Builder {
    pub fn finish(&self, outputs: &[(&str, Var<'_>)]) -> Result<Finished> {
        let mut block =
            Block { operations: std::mem::take(&mut self.scopes.borrow_mut()[0].operations), ..Block::default() };
        for &(name, value) in outputs {
            let output = value.declaration().ty.named(name);
            block.operations.push(Operation::new("identity", self.bind(arguments![x: value]), vec![output]));
            block.outputs.push(name.into());
        }
        let mut used = HashSet::new();
        sweep(&mut block, &mut used);
        check_transposes(&block, &mut HashMap::new())?;
        Ok(Finished { block, used, constants: self.constants.take() })
    }
}

fn reads(operation: &Operation) -> impl Iterator<Item = &String> {
    operation.inputs.values().flat_map(|argument| &argument.bindings).filter_map(|binding| binding.name.as_ref())
}

fn sweep(block: &mut Block, used: &mut HashSet<String>) {
    used.extend(block.outputs.iter().cloned());
    block.operations.reverse();
    block.operations.retain_mut(|operation| {
        let is_needed = operation.kind == "write_state" || operation.outputs.iter().any(|it| used.contains(&it.name));
        if is_needed {
            operation.blocks.iter_mut().for_each(|inner| sweep(inner, used));
            used.extend(reads(operation).cloned());
        }
        is_needed
    });
    block.operations.reverse();
}

/// Apple's CPU engine computes a transpose of a reduction of a transpose wrongly.
fn check_transposes<'a>(block: &'a Block, makers: &mut HashMap<&'a String, &'a Operation>) -> Result<()> {
    for operation in &block.operations {
        let before = |operation| reads(operation).filter_map(|name| makers.get(name).copied());
        let reductions = before(operation).filter(|maker| maker.kind.starts_with("reduce_"));
        let is_chain = operation.kind == "transpose" && reductions.flat_map(before).any(|it| it.kind == "transpose");
        ensure!(!is_chain, Unsupported, "the program reduces between two transposes, which Core ML computes wrongly");
        operation.blocks.iter().try_for_each(|inner| check_transposes(inner, makers))?;
        makers.extend(operation.outputs.iter().map(|output| (&output.name, operation)));
    }
    Ok(())
}
