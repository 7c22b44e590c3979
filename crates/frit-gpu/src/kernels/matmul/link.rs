//! Handing a value from one step to the next as int8, so that the launch that computes it also rounds it.
//!
//! This is done where the only reader is a product that would begin by rounding it, and the value comes from a gated
//! projection (SwiGLU) or from a formula (a gated norm, attention's gate, an expert's SwiGLU). Its slot then holds
//! [records](super::prelude::RECORD), which take less room than its floats.

use std::collections::HashMap;

use frit_base::Result;
use frit_ir::{Binary, Function, Id, Node, Op, Weight};
use frit_quant::GROUP;

use super::prelude::{Form, Formula, LEAST_THREADS, Prelude, Steps};
use super::{Arguments, Run, Setup, rows_of};
use crate::kernels::covers;

/// With a gain, factors and the result, these are the buffers that every device has.
const MAX_OPERANDS: usize = 3;

/// What a step does other than its node says.
#[derive(Clone, Copy, Default)]
pub struct Link {
    /// Whether its first input is already rotated and rounded.
    pub takes_int8: bool,
    /// Whether it rounds its result.
    pub gives_int8: bool,
    heads: Option<Heads>,
    /// The block and the factors of the reader's rotation.
    rotation: Option<(usize, Id)>,
}

/// An RMS norm of each head, which one operand of a formula goes through first.
#[derive(Clone, Copy)]
pub struct Heads {
    pub operand: usize,
    pub width: u32,
    pub epsilon: f32,
    gain: Id,
    /// The node that it replaces.
    node: usize,
}

impl Link {
    /// What the step reads after its node's inputs. Being constants, they do not change the memory plan.
    pub fn constants(self) -> impl Iterator<Item = Id> {
        self.heads.map(|heads| heads.gain).into_iter().chain(self.rotation.map(|(_, factors)| factors))
    }
}

/// A link for each node, and the function with a reshape in the place of each norm that a link has taken over.
pub fn link(function: &Function) -> Result<(Function, Vec<Link>)> {
    let (nodes, mut uses) = (function.nodes(), HashMap::<Id, usize>::new());
    let read = nodes.iter().flat_map(|node| &node.inputs).chain(function.outputs.iter().map(|(_, id)| id));
    read.for_each(|&id| *uses.entry(id).or_default() += 1);
    let (finder, mut links) = (Finder { function, uses }, vec![Link::default(); nodes.len()]);
    for (index, reader) in nodes.iter().enumerate() {
        if let Some(link) = finder.giver(reader) {
            let giver = &mut links[reader.inputs[0].node];
            *giver = Link { takes_int8: giver.takes_int8, ..link };
            links[index].takes_int8 = true;
        }
    }
    let mut nodes = nodes.to_vec();
    for heads in links.iter().filter_map(|link| link.heads) {
        let norm = &mut nodes[heads.node];
        *norm = norm.like(Op::Reshape { shape: norm.types[0].shape.clone() }, vec![norm.inputs[0]]);
    }
    let mut linked = Function::with_states(&function.states);
    nodes.into_iter().try_for_each(|node| linked.push(node).map(drop))?;
    linked.outputs.clone_from(&function.outputs);
    Ok((linked, links))
}

struct Finder<'a> {
    function: &'a Function,
    uses: HashMap<Id, usize>,
}

impl Finder<'_> {
    /// The node that gives a value, if that is read only once.
    fn private(&self, id: Id) -> Option<&Node> {
        (self.uses[&id] == 1).then(|| self.function.node(id))
    }

    fn constant(&self, id: Id) -> Option<Id> {
        self.function.constant(id).map(|_| id)
    }

    fn width(&self, id: Id) -> Option<usize> {
        self.function.ty(id).shape.last()?.as_size()
    }

    /// The link of the node that gives `reader` its first input, if they can have one.
    fn giver(&self, reader: &Node) -> Option<Link> {
        let wants_int8 = |input: usize, int8| {
            let weight = self.function.constant(reader.inputs[input]);
            matches!(weight, Some(Weight::Packed(packed)) if Form::of(packed.format(), int8) == Form::Int8)
        };
        let rotation = match reader.op {
            Op::RoutedMatMul { int8 } if wants_int8(1, int8) => None,
            Op::Project { norm: None, hadamard, ref members, .. } => {
                let mut input = 1 + Steps { norm: None, hadamard }.inputs();
                for member in members {
                    wants_int8(input, member.int8).then_some(())?;
                    input += member.inputs();
                }
                hadamard.map_or(Some(None), |block| Some(Some((block, self.constant(reader.inputs[1])?))))?
            }
            _ => return None,
        };
        let x = reader.inputs[0];
        let giver = self.private(x).filter(|_| covers(reader))?;
        let columns = self.width(x).filter(|&columns| columns > 0 && columns.is_multiple_of(GROUP))?;
        let link = Link { gives_int8: true, rotation, ..Link::default() };
        match &giver.op {
            Op::Project { gated: true, members, .. } => {
                (covers(giver) && rotation.is_none() && members.iter().all(|member| !member.residual)).then_some(link)
            }
            Op::Binary { kind: Binary::Mul } | Op::Elementwise { .. } => {
                let is_plain = matches!(giver.op, Op::Binary { .. }) || covers(giver);
                let is_alike = giver.inputs.iter().all(|&id| self.function.ty(id) == self.function.ty(x));
                let heads = (0..).zip(&giver.inputs).find_map(|(operand, &id)| self.heads(operand, id, columns));
                (is_plain && is_alike && giver.inputs.len() <= MAX_OPERANDS).then_some(Link { heads, ..link })
            }
            _ => None,
        }
    }

    /// The norm that an operand comes from, if a team of threads with a quad each can take one of its rows.
    fn heads(&self, operand: usize, mut id: Id, columns: usize) -> Option<Heads> {
        while let Node { op: Op::Reshape { .. }, inputs, .. } = self.private(id)? {
            id = inputs[0];
        }
        let &Node { op: Op::RmsNorm { epsilon }, ref inputs, .. } = self.function.node(id) else { return None };
        let (width, gain) = (self.width(id)?, self.constant(inputs[1])?);
        let fits = width.is_power_of_two() && (4..=4 * LEAST_THREADS as usize).contains(&width);
        let suits = fits && columns.is_multiple_of(width) && self.constant(inputs[0]).is_none();
        suits.then_some(Heads { operand, width: width as u32, epsilon, gain, node: id.node })
    }
}

/// A formula that gives int8.
pub fn compile(setup: &mut Setup<'_>) -> Run {
    let (Link { heads, rotation, .. }, Node { op, inputs, .. }) = (setup.link, setup.node);
    let (operands, constants) = (inputs.len(), setup.link.constants().count());
    let prelude = Prelude::of_formula(setup, Formula { op, operands, heads }, rotation.map(|(block, _)| block));
    Box::new(move |call| {
        let (out, shape) = (call.result(0), call.result_shape(0));
        let columns = shape[shape.len() - 1];
        for tokens in call.by_rows(out.len as usize / columns, columns) {
            let mut arguments = Arguments::new();
            arguments.regions([rows_of(out, &tokens, Form::Int8.words(columns))]);
            for input in 0..operands + constants {
                let whole = call.input(input)?;
                arguments.regions([if input < operands { rows_of(whole, &tokens, columns) } else { whole }]);
            }
            prelude.launch(call, &mut arguments, tokens.len(), columns)?;
        }
        Ok(())
    })
}
