use std::collections::{BTreeMap, HashMap, HashSet};

use frit_base::Result;
use frit_ir::{Binary, Function, Id, Member, Node, Op, Unary, Weight};

use crate::pack::matrix;
use crate::prune;
use crate::rewrite::{Rewriter, Uses, rewrite};

/// The most matmuls in one step.
pub const MAX_MEMBERS: usize = 8;

/// A matmul or a convolution by a packed weight, and the elementwise ops that follow it and nothing else.
#[derive(Clone)]
struct Chain {
    matmul: usize,
    int8: bool,
    bias: Option<Id>,
    activation: Option<Unary>,
    residual: Option<Id>,
    last: Option<Unary>,
    /// The node that gives the chain's result.
    end: usize,
}

/// Chains on one input that become one node.
struct Step {
    chains: Vec<Chain>,
    /// The node that multiplies the two chains' results.
    gate: Option<usize>,
}

/// Makes one step of the matmuls that share an input (Q, K and V; gate and up), with the RMS norm and the
/// rotation before them and the bias, activation, gating and residual after them. A convolution takes what follows it in
/// the same way.
pub fn fuse_projections(function: &Function) -> Result<Function> {
    let uses = Uses::of(function);
    let mut steps = HashMap::new();
    for step in group(function, &uses, chains(function, &uses)) {
        // A residual may be computed after the matmul; every other input is there before it.
        let first = &step.chains[0];
        steps.insert(if first.residual.is_some() { first.end } else { first.matmul }, step);
    }
    let mut fused = HashMap::new();
    prune(&rewrite(function, |out, index, node| {
        if let Some(step) = steps.get(&index) {
            let ends = step.gate.map_or_else(|| step.chains.iter().map(|chain| chain.end).collect(), |gate| vec![gate]);
            let projection = projection(function, &uses, step, out)?;
            fused.extend(ends.into_iter().zip(out.add(projection)?));
        }
        fused.get(&index).map_or_else(|| out.add(node), |&result| Ok(vec![result]))
    })?)
}

/// If the only use of `node`'s result is a `kind` of the same type: that node, and its other operand.
fn next_binary(function: &Function, uses: &Uses, node: usize, kind: Binary) -> Option<(usize, Id)> {
    let (id, user) = (Id::of(node), uses.only(Id::of(node))?);
    let next = &function.nodes()[user];
    (next.op == Op::Binary { kind } && next.types[0] == *function.ty(id))
        .then(|| (user, next.inputs[usize::from(next.inputs[0] == id)]))
}

/// The function that alone is applied to `node`'s result, if there is one, and the node that then gives the result.
fn next_unary(function: &Function, uses: &Uses, node: usize) -> (Option<Unary>, usize) {
    match uses.only(Id::of(node)).map(|user| (&function.nodes()[user].op, user)) {
        Some((&Op::Unary { kind }, user)) => (Some(kind), user),
        _ => (None, node),
    }
}

fn chains(function: &Function, uses: &Uses) -> Vec<Chain> {
    let (mut chains, mut taken) = (Vec::new(), HashSet::new());
    for (matmul, node) in function.nodes().iter().enumerate() {
        let int8 = match node.op {
            Op::MatMul { transposed: true, int8 } => int8,
            Op::Conv { .. } => false,
            _ => continue,
        };
        let Some(weight @ Weight::Packed(_)) = matrix(function, node.inputs[1]) else { continue };
        let mut chain = Chain { matmul, int8, bias: None, activation: None, residual: None, last: None, end: matmul };
        if let Some((add, bias)) = next_binary(function, uses, chain.end, Binary::Add)
            && function.constant(bias).is_some_and(|bias| bias.shape() == &weight.shape()[..1])
        {
            (chain.bias, chain.end) = (Some(bias), add);
        }
        (chain.activation, chain.end) = next_unary(function, uses, chain.end);
        if let Some((add, residual)) = next_binary(function, uses, chain.end, Binary::Add)
            && *function.ty(residual) == node.types[0]
            && taken.insert(add)
        {
            (chain.residual, (chain.last, chain.end)) = (Some(residual), next_unary(function, uses, add));
        }
        chains.push(chain);
    }
    chains
}

fn group(function: &Function, uses: &Uses, chains: Vec<Chain>) -> Vec<Step> {
    let input = |chain: &Chain| function.nodes()[chain.matmul].inputs[0];
    let is_alone =
        |chain: &Chain| chain.residual.is_some() || matches!(function.nodes()[chain.matmul].op, Op::Conv { .. });
    let (alone, free): (Vec<Chain>, Vec<Chain>) = chains.into_iter().partition(is_alone);
    let mut steps: Vec<Step> = alone.into_iter().map(|chain| Step { chains: vec![chain], gate: None }).collect();
    let mut by_key = BTreeMap::<(Id, Option<usize>), Vec<Chain>>::new();
    let by_end: HashMap<Id, &Chain> = free.iter().map(|chain| (Id::of(chain.end), chain)).collect();
    for chain in &free {
        let gate = next_binary(function, uses, chain.end, Binary::Mul).filter(|&(gate, other)| {
            let alike = function.ty(other) == function.ty(Id::of(gate)) && uses.only(other).is_some();
            alike && by_end.get(&other).is_some_and(|partner| input(partner) == input(chain))
        });
        by_key.entry((input(chain), gate.map(|(gate, _)| gate))).or_default().push(chain.clone());
    }
    for ((_, gate), chains) in by_key {
        steps.extend(chains.chunks(MAX_MEMBERS).map(|chains| Step { chains: chains.to_vec(), gate }));
    }
    steps
}

fn projection(function: &Function, uses: &Uses, step: &Step, out: &mut Rewriter) -> Result<Node> {
    let first = &function.nodes()[step.chains[0].matmul];
    if let Op::Conv { windows, groups } = first.op.clone() {
        let mut inputs = vec![out.find(first.inputs[0])];
        let member = member(function, &step.chains[0], out, &mut inputs)?;
        return Ok(first.like(Op::Convolve { windows, groups, member }, inputs));
    }
    let (mut x, mut readers, mut norm, mut hadamard) = (first.inputs[0], step.chains.len(), None, None);
    let mut vectors = Vec::new();
    if let Op::Hadamard { block } = function.node(x).op
        && let scaled = function.node(x).inputs[0]
        && let Node { op: Op::Binary { kind: Binary::Mul }, inputs, .. } = function.node(scaled)
        && function.ty(inputs[0]) == function.ty(x)
        && function.ty(inputs[1]).shape[..] == function.ty(x).shape[function.ty(x).rank() - 1..]
        && uses.all(x).len() == readers
        && uses.only(scaled).is_some()
    {
        (x, readers, hadamard, vectors) = (inputs[0], 1, Some(block), vec![inputs[1]]);
    }
    if let Node { op: Op::RmsNorm { epsilon }, inputs, .. } = function.node(x)
        && uses.all(x).len() == readers
    {
        (x, norm) = (inputs[0], Some(*epsilon));
        vectors.insert(0, inputs[1]);
    }
    let mut inputs: Vec<Id> = std::iter::once(x).chain(vectors).map(|id| out.find(id)).collect();
    let members = step.chains.iter().map(|chain| member(function, chain, out, &mut inputs)).collect::<Result<_>>()?;
    Ok(first.like(Op::Project { norm, hadamard, members, gated: step.gate.is_some() }, inputs))
}

/// Describes a chain, and adds what it reads to `inputs`.
fn member(function: &Function, chain: &Chain, out: &mut Rewriter, inputs: &mut Vec<Id>) -> Result<Member> {
    let &Chain { matmul, int8, bias, activation, residual, last, .. } = chain;
    // A later member's constants may not have been reached yet, so they are added again.
    for constant in std::iter::once(function.nodes()[matmul].inputs[1]).chain(bias) {
        inputs.push(out.new.push(function.node(constant).clone())?);
    }
    inputs.extend(residual.map(|id| out.find(id)));
    Ok(Member { int8, bias: bias.is_some(), activation, residual: residual.is_some(), last })
}
