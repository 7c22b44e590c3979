//! Leaving out the work that zeros in a weight make pointless.

use std::collections::{BTreeSet, HashMap};

use frit_base::Result;
use frit_ir::{Binary, DType, Function, Id, Node, Op, Tensor, Weight};
use frit_quant::{Packed, Row};

use super::weight_of;
use crate::prune;
use crate::rewrite::{Rewriter, Uses, rewrite};

/// A gather pays for itself when it saves one row or column in this many.
const WORTH_A_GATHER: usize = 4;
/// How many elementwise ops may lie between two matmuls that shrink together.
const MAX_DEPTH: usize = 8;

/// Replaces each matmul by a weight of all zeros with zeros.
pub fn skip_zero_matmuls(function: &Function) -> Result<Function> {
    let room = &mut Row::default();
    rewrite(function, |out, index, node| {
        let Some(weight) = weight_of(function, &function.nodes()[index]) else { return out.add(node) };
        for row in 0..weight.rows() {
            if !weight.is_zero_row(row, room)? {
                return out.add(node);
            }
        }
        let zero = out.constant(&Node { name: None, ..node.clone() }, Tensor::scalar(0.0f32))?;
        out.add(node.like(Op::Broadcast { shape: node.types[0].shape.clone() }, vec![zero]))
    })
}

/// Drops the rows and columns of float weights that cannot matter: a hidden unit that is always zero
/// or that nothing reads leaves both of its matmuls.
pub fn drop_dead_units(function: &Function) -> Result<Function> {
    let units = Units { function, uses: Uses::of(function) };
    let narrowed = prune(&rewrite(function, |out, index, node| units.narrow_input(out, index, node))?)?;
    let units = Units { function: &narrowed, uses: Uses::of(&narrowed) };
    prune(&rewrite(&narrowed, |out, index, node| units.narrow_output(out, index, node))?)
}

struct Units<'a> {
    function: &'a Function,
    uses: Uses,
}

/// What is known of the last axis of a value.
struct Hidden {
    /// The entries that are always zero.
    zeros: BTreeSet<usize>,
    /// Whether entries can be left out at their source, with no gather.
    shrinks: bool,
}

impl Units<'_> {
    /// The weight of a matmul, if it is its own, plain floats, and meets exact activations.
    fn weight(&self, node: usize) -> Option<&Packed> {
        let node = &self.function.nodes()[node];
        let weight = weight_of(self.function, node).filter(|weight| weight.format().plain().is_some())?;
        (node.op == Op::MatMul { transposed: true, int8: false } && self.uses.only(node.inputs[1]).is_some())
            .then_some(weight)
    }

    fn zero_rows(weight: &Packed) -> Result<BTreeSet<usize>> {
        let room = &mut Row::default();
        (0..weight.rows())
            .filter_map(|row| weight.is_zero_row(row, room).map(|zero| zero.then_some(row)).transpose())
            .collect()
    }

    /// A constant with one number, or one for each entry of the last axis.
    fn row_constant(&self, id: Id) -> Option<&[f32]> {
        let Weight::Dense(tensor) = self.function.constant(id)? else { return None };
        tensor.values().ok().filter(|values| tensor.shape().last().is_none_or(|&last| last == values.len()))
    }

    /// The node of `id`, if it is elementwise, as wide as `width`, and has one user.
    fn elementwise(&self, id: Id, width: usize, depth: usize) -> Option<&Node> {
        let node = self.function.node(id);
        let alike = |&input: &Id| {
            self.row_constant(input).is_some() || self.function.ty(input).shape.last() == Some(&width.into())
        };
        let fits = matches!(node.op, Op::Unary { .. } | Op::Binary { .. }) && node.types[0].dtype == DType::F32;
        (fits && depth < MAX_DEPTH && self.uses.only(id).is_some() && node.inputs.iter().all(alike)).then_some(node)
    }

    fn analyse(&self, id: Id, width: usize, depth: usize) -> Result<Hidden> {
        if let Some(values) = self.row_constant(id) {
            return Ok(Hidden {
                zeros: (0..width).filter(|at| values[at % values.len()] == 0.0).collect(),
                shrinks: true,
            });
        }
        if let Some(weight) = self.weight(id.node) {
            return Ok(Hidden { zeros: Self::zero_rows(weight)?, shrinks: self.uses.only(id).is_some() });
        }
        let Some(node) = self.elementwise(id, width, depth) else {
            return Ok(Hidden { zeros: BTreeSet::new(), shrinks: false });
        };
        let parts: Vec<Hidden> =
            node.inputs.iter().map(|&input| self.analyse(input, width, depth + 1)).collect::<Result<_>>()?;
        let zeros = match (&node.op, parts.as_slice()) {
            (Op::Unary { kind }, [x]) if kind.apply(0.0) == 0.0 => x.zeros.clone(),
            (Op::Binary { kind: Binary::Mul }, [a, b]) => &a.zeros | &b.zeros,
            (Op::Binary { kind }, [a, b]) if kind.apply(0.0, 0.0) == 0.0 => &a.zeros & &b.zeros,
            _ => BTreeSet::new(),
        };
        Ok(Hidden { zeros, shrinks: parts.iter().all(|part| part.shrinks) })
    }

    /// Computes only the `live` entries of a value whose [`Hidden::shrinks`] holds.
    fn shrink(&self, out: &mut Rewriter, id: Id, live: &[usize]) -> Result<Id> {
        let node = self.function.node(id);
        let inputs = match (self.row_constant(id), self.weight(id.node)) {
            (Some([_]), _) => return Ok(out.find(id)),
            (Some(values), _) => {
                let mut shape = vec![1; node.types[0].rank()];
                shape[node.types[0].rank() - 1] = live.len();
                return out.constant(node, Tensor::new(&shape, live.iter().map(|&at| values[at]).collect())?);
            }
            (_, Some(weight)) => {
                vec![out.find(node.inputs[0]), out.constant(self.function.node(node.inputs[1]), rows(weight, live)?)?]
            }
            _ => node.inputs.iter().map(|&input| self.shrink(out, input, live)).collect::<Result<_>>()?,
        };
        out.new.push(node.like(node.op.clone(), inputs))
    }

    /// Leaves out the columns of a matmul's weight that are zero, or that only meet zeros.
    fn narrow_input(&self, out: &mut Rewriter, index: usize, node: Node) -> Result<Vec<Id>> {
        let Some(weight) = self.weight(index) else { return out.add(node) };
        let (old, width) = (&self.function.nodes()[index], weight.columns());
        let Hidden { zeros: mut dead, shrinks } = self.analyse(old.inputs[0], width, 0)?;
        dead.extend(weight.zero_columns()?);
        let live: Vec<usize> = (0..width).filter(|column| !dead.contains(column)).collect();
        let x = match shrinks {
            _ if dead.is_empty() || live.is_empty() => return out.add(node),
            true => self.shrink(out, old.inputs[0], &live)?,
            false if dead.len() * WORTH_A_GATHER >= width => gather(out, &node, node.inputs[0], &live)?,
            false => return out.add(node),
        };
        let weight = out.constant(self.function.node(old.inputs[1]), weight.with_columns(live)?)?;
        out.add(node.like(node.op.clone(), vec![x, weight]))
    }

    /// Computes one of a weight's zero rows in place of them all.
    fn narrow_output(&self, out: &mut Rewriter, index: usize, node: Node) -> Result<Vec<Id>> {
        let Some(weight) = self.weight(index) else { return out.add(node) };
        let zeros = Self::zero_rows(weight)?;
        let Some(&first) = zeros.first().filter(|_| (zeros.len() - 1) * WORTH_A_GATHER >= weight.rows()) else {
            return out.add(node);
        };
        let kept: Vec<usize> = (0..weight.rows()).filter(|row| *row == first || !zeros.contains(row)).collect();
        let places: HashMap<usize, usize> = kept.iter().copied().zip(0..).collect();
        let sources: Vec<usize> = (0..weight.rows()).map(|row| *places.get(&row).unwrap_or(&places[&first])).collect();
        let weight = out.constant(self.function.node(self.function.nodes()[index].inputs[1]), rows(weight, &kept)?)?;
        let narrow = out.new.push(node.like(node.op.clone(), vec![node.inputs[0], weight]))?;
        Ok(vec![gather(out, &node, narrow, &sources)?])
    }
}

fn rows(weight: &Packed, kept: &[usize]) -> Result<Packed> {
    weight.selected(kept.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()))
}

/// Some entries of the last axis of `x`.
fn gather(out: &mut Rewriter, place: &Node, x: Id, entries: &[usize]) -> Result<Id> {
    let place = Node { name: None, ..place.clone() };
    let indices = out.constant(&place, Tensor::vector(entries.iter().map(|&entry| entry as i64).collect()))?;
    out.new.push(place.like(Op::Gather { axis: out.new.ty(x).rank() - 1 }, vec![x, indices]))
}
