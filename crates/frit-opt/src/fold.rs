use frit_base::Result;
use frit_ir::{Bindings, DType, Function, Node, Op, Weight, evaluate};
use frit_quant::Packed;
use frit_quant::ggml::Encoding;

use crate::rewrite::{rewrite, with_bodies};

/// Repeating values is cheap at run time, so it is folded only up to this many bytes.
pub(crate) const REPEATED: usize = 64 << 10;

/// Computes the nodes whose inputs are all constants, and picks the branches that are known.
pub fn fold(function: &Function) -> Result<Function> {
    fold_where(function, &|node, inputs, size| !only_repeats(node, inputs, size))
}

/// Whether a node makes something large by repeating what is small.
pub(crate) fn only_repeats(node: &Node, inputs: &[Weight], size: usize) -> bool {
    let given: usize = inputs.iter().map(|input| input.shape().iter().product::<usize>() * input.dtype().size()).sum();
    matches!(node.op, Op::Broadcast { .. } | Op::Stretch { .. } | Op::Iota { .. } | Op::Binary { .. } | Op::Select)
        && size > REPEATED.max(given)
}

/// Decides from a node, its inputs and the bytes of its results.
type Policy = dyn Fn(&Node, &[Weight], usize) -> bool;

/// [`fold`], of only the nodes that are `wanted`.
pub(crate) fn fold_where(function: &Function, wanted: &Policy) -> Result<Function> {
    rewrite(function, |out, index, node| {
        let node = with_bodies(node, &|body| fold_where(body, wanted))?;
        if let Op::If { then, otherwise } = &node.op
            && let Some(Weight::Dense(condition)) = out.new.constant(node.inputs[0])
        {
            let branch = if condition.values()?[0] { then } else { otherwise };
            if !clashes(function, index, branch) {
                return out.new.inline(branch, &node.inputs[1..], node.scope.as_ref());
            }
        }
        if let Some(packed) = node
            .inputs
            .first()
            .and_then(|&id| out.new.constant(id))
            .and_then(|matrix| in_own_type(&node.op, matrix).transpose())
        {
            return Ok(vec![out.constant(&Node { name: out.new.node(node.inputs[0]).name.clone(), ..node }, packed?)?]);
        }
        // A loop may never end, and a node that fails is left to fail if it ever runs.
        let pure =
            !node.op.is_leaf() && !node.op.uses_state() && node.op.bodies().is_empty() && node.op.declares().is_empty();
        let inputs: Option<Vec<Weight>> = node.inputs.iter().map(|&id| out.new.constant(id).cloned()).collect();
        if let (true, Some(inputs), Some(size)) = (pure, inputs, result_size(&node))
            && wanted(&node, &inputs, size)
            && let Ok(results) = evaluate(&node, &inputs, &mut Bindings::default())
        {
            // A weight in another layout or type is still that weight.
            let moves = matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Cast { .. });
            let own = moves.then(|| out.new.node(node.inputs[0]).name.clone()).flatten();
            let node = Node { name: own.or(node.name), ..node };
            return results.into_iter().map(|value| out.constant(&node, value)).collect();
        }
        out.add(node)
    })
}

/// Whether a symbol that is private to a `branch` of the node at `index` has the name of one in a later node.
fn clashes(function: &Function, index: usize, branch: &Function) -> bool {
    let (mut private, exports) = (branch.given_symbols(), function.nodes()[index].op.exports());
    private.retain(|symbol| !exports.contains(symbol));
    let mut clashes = false;
    for node in function.nodes()[index + 1..].iter().take_while(|_| !private.is_empty()) {
        node.op.for_each_symbol(&mut |symbol| clashes |= private.contains(symbol));
    }
    clashes
}

/// The two things that can be done to a matrix of floats while it keeps its stored type.
fn in_own_type(op: &Op, matrix: &Weight) -> Result<Option<Packed>> {
    if matrix.shape().len() != 2 || matrix.shape().contains(&0) {
        return Ok(None);
    }
    match (op, matrix, matrix.dtype()) {
        (Op::Cast { to: DType::F32 }, Weight::Dense(tensor), dtype @ (DType::F16 | DType::Bf16)) => {
            let encoding = if dtype == DType::F16 { Encoding::F16 } else { Encoding::BF16 };
            encoding.weight(tensor.shape(), tensor.shared_bytes().clone()).map(Some)
        }
        (Op::Transpose { axes }, Weight::Packed(packed), _) if axes == &[1, 0] && packed.format().plain().is_some() => {
            packed.transposed().map(Some)
        }
        _ => Ok(None),
    }
}

fn result_size(node: &Node) -> Option<usize> {
    node.types.iter().try_fold(0usize, |size, ty| size.checked_add(ty.count().as_size()?.checked_mul(ty.dtype.size())?))
}
