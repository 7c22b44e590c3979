//! The last steps before a backend chooses its kernels.

use frit_base::Result;
use frit_ir::{Function, Id, Name, Node, Op};

use crate::{fuse, lower, optimize, sink_constants};

/// Which passes [`prepare`] runs, beside lowering.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    /// Whether it calls [`optimize`].
    pub optimize: bool,
    /// Whether it calls [`fuse`].
    pub fuse: bool,
}

impl Passes {
    /// Both.
    pub const ALL: Self = Self { optimize: true, fuse: true };
}

/// A function as the steps that a backend runs. Only the composites that it `covers` stay whole.
pub fn prepare(source: &Function, covers: &dyn Fn(&Node) -> bool, passes: Passes) -> Result<Function> {
    let function = lower(source, covers)?;
    let function = if passes.optimize { optimize(&function)? } else { function };
    let nests = function.nodes().iter().any(|node| !node.op.bodies().is_empty());
    let function = if nests { sink_constants(&function)? } else { function };
    if passes.fuse { fuse(&function) } else { Ok(function) }
}

/// A branch or a loop's body as a function that starts with its inputs.
///
/// They become further outputs, to keep their slots between trips, and so do the `exports`, so that none is pruned.
pub fn standalone(body: &Function, exports: &[Name]) -> Result<Function> {
    let mut function = Function::default();
    let declare = |(name, ty)| function.push(Node::new(Op::Input { name, ty }, Vec::new()));
    let inputs: Vec<Id> = body.inputs().into_iter().map(declare).collect::<Result<_>>()?;
    let mut outputs = function.inline(body, &inputs, None)?;
    outputs.extend(inputs);
    for symbol in exports {
        outputs.push(function.push(Node::new(Op::Size { dim: symbol.clone().into() }, Vec::new()))?);
    }
    function.outputs = outputs.into_iter().enumerate().map(|(index, id)| (index.to_string().into(), id)).collect();
    Ok(function)
}
