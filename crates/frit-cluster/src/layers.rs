//! A decoder as a row of layers: what each costs, and cutting between them.

use std::collections::HashSet;
use std::ops::Range;

use frit_base::{Result, ensure};
use frit_ir::{Function, Node, Op, StateKind, Weight, partition};
use frit_opt::{multiply_adds_of, unit_size};

/// What some nodes cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// The bytes of the weights that every step reads, and of the experts.
    pub weights: f64,
    pub experts: f64,
    /// The bytes of the experts that one token chooses.
    pub chosen: f64,
    /// For one token, and more for each token before it.
    pub multiply_adds: f64,
    pub attending: f64,
    /// The bytes of state for each token, and for each sequence.
    pub cache: f64,
    pub recurrent: f64,
}

impl Load {
    /// Tables that are only looked up in are left out, since few of their rows are ever read.
    pub fn stored(&self) -> f64 {
        self.weights + self.experts
    }

    /// This and `other`, times `sign`.
    fn plus(self, other: Self, sign: f64) -> Self {
        Self {
            weights: self.weights + sign * other.weights,
            experts: self.experts + sign * other.experts,
            chosen: self.chosen + sign * other.chosen,
            multiply_adds: self.multiply_adds + sign * other.multiply_adds,
            attending: self.attending + sign * other.attending,
            cache: self.cache + sign * other.cache,
            recurrent: self.recurrent + sign * other.recurrent,
        }
    }
}

/// A layer is an outermost scope that keeps state. What comes before and after all layers stays on rank 0.
pub(crate) struct Layers<'f> {
    function: &'f Function,
    /// For each node, 0 before the layers, then 1 for the first layer, and one more than their count after them.
    places: Vec<usize>,
    /// What lies outside the layers, and that plus each further layer.
    totals: Vec<Load>,
}

fn outermost(node: &Node) -> Option<&str> {
    node.scope.as_deref()?.split('/').next()
}

impl<'f> Layers<'f> {
    pub fn of(function: &'f Function) -> Result<Self> {
        let (nodes, mut names) = (function.nodes(), Vec::new());
        for name in nodes.iter().filter(|node| node.op.uses_state()).map(outermost) {
            ensure!(name.is_some(), Unsupported, "the model cannot be split: it has state outside any scope");
            names.extend(name.filter(|name| !names.contains(name)));
        }
        ensure!(!names.is_empty(), Unsupported, "the model cannot be split: it has no layers that keep state");
        let layer = |node: &Node| names.iter().position(|&name| outermost(node) == Some(name));
        let last = nodes.iter().rposition(|node| !node.op.is_leaf() && layer(node).is_some()).unwrap_or(0);

        let (mut places, mut loads) = (Vec::<usize>::new(), vec![Load::default(); names.len() + 2]);
        let mut counted = HashSet::new();
        for (at, node) in nodes.iter().enumerate() {
            let own = if at > last { names.len() + 1 } else { layer(node).map_or(0, |layer| layer + 1) };
            let place = node.inputs.iter().map(|id| places[id.node]).fold(own, usize::max);
            places.push(if node.op.is_leaf() { 0 } else { place });
            add(&mut loads[place], function, node, &mut counted);
        }
        let outside = loads[0].plus(loads[names.len() + 1], 1.0);
        let sums = loads[1..=names.len()].iter().scan(outside, |sum, &load| {
            *sum = sum.plus(load, 1.0);
            Some(*sum)
        });
        Ok(Self { function, places, totals: [outside].into_iter().chain(sums).collect() })
    }

    pub fn count(&self) -> usize {
        self.totals.len() - 1
    }

    /// What a rank has to do if it takes these layers.
    pub fn load(&self, rank: usize, layers: &Range<usize>) -> Load {
        let up_to = self.totals[layers.end];
        if rank == 0 { up_to } else { up_to.plus(self.totals[layers.start], -1.0) }
    }

    /// The bytes that pass from the first layer to the later ones for a token.
    pub fn traffic(&self) -> f64 {
        let later = self.function.nodes().iter().zip(&self.places).filter(|&(_, &place)| place > 1);
        let read = later.flat_map(|(node, _)| &node.inputs).filter(|id| self.places[id.node] <= 1);
        let passed = HashSet::<_>::from_iter(read.filter(|&&id| self.function.constant(id).is_none()));
        let types = passed.into_iter().map(|&id| self.function.ty(id));
        types.map(|ty| unit_size(&ty.count()) as f64 * ty.dtype.size() as f64).sum()
    }

    /// The matmuls by weights in some layers, of which the one after the last is the head.
    pub fn matmuls(&self, layers: Range<usize>) -> impl Iterator<Item = (&Op, &Weight)> {
        let nodes = self.function.nodes().iter().zip(&self.places);
        let nodes = nodes.filter(move |&(_, &place)| place > layers.start && place <= layers.end);
        let matmuls = nodes.filter(|(node, _)| matches!(node.op, Op::MatMul { transposed: true, .. }));
        matmuls.filter_map(|(node, _)| Some((&node.op, self.function.constant(node.inputs[1])?)))
    }

    /// Each rank's layers, with as small a sum of their `cost` as there is. Only rank 0 may have none.
    pub fn divide(&self, ranks: usize, cost: impl Fn(usize, &Range<usize>) -> f64) -> Option<Vec<Range<usize>>> {
        // For each number of layers, the best way to give that many to the ranks so far.
        let ends = || 0..=self.count();
        let mut sums = Vec::from_iter(ends().map(|end| cost(0, &(0..end))));
        let mut starts = vec![vec![0; sums.len()]];
        for rank in 1..ranks {
            let best = ends().map(|end| {
                let ways = (0..end).map(|start| (sums[start] + cost(rank, &(start..end)), start));
                ways.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, 0))
            });
            let (next, from): (Vec<_>, Vec<_>) = best.unzip();
            sums = next;
            starts.push(from);
        }
        let (mut shares, mut end) = (Vec::new(), self.count());
        for from in starts.iter().rev() {
            shares.insert(0, from[end]..end);
            end = from[end];
        }
        sums[self.count()].is_finite().then_some(shares)
    }

    /// A function for each rank's layers, and one more for what follows the last.
    pub fn cut(&self, shares: &[Range<usize>]) -> Result<Vec<Function>> {
        let part = |at: usize, _: &Node| shares.partition_point(|share| share.end < self.places[at]);
        let (order, parts): (Vec<_>, _) = partition(self.function, part)?.into_iter().unzip();
        let is_in_order = order.into_iter().eq(0..=shares.len());
        ensure!(is_in_order, Unsupported, "the model cannot be split: it is not an embedding, layers and a head");
        Ok(parts)
    }
}

/// Adds a node to a load, with those of its weights and states that are not `counted` yet.
fn add(load: &mut Load, function: &Function, node: &Node, counted: &mut HashSet<(bool, usize)>) {
    let multiply_adds = multiply_adds_of(function, node) as f64;
    load.multiply_adds += multiply_adds;
    if let Op::Attention { .. } = node.op {
        load.attending += 2.0 * unit_size(&node.types[0].count()) as f64;
    }
    for &id in node.inputs.iter().filter(|_| !matches!(node.op, Op::Gather { .. })) {
        let Some(weight) = function.constant(id).filter(|_| counted.insert((false, id.node))) else { continue };
        let size = weight.size() as f64;
        if let Op::RoutedMatMul { .. } = node.op {
            load.experts += size;
            load.chosen += size * multiply_adds / weight.shape().iter().product::<usize>() as f64;
        } else {
            load.weights += size;
        }
    }
    for &index in node.op.states().into_iter().filter(|&&index| counted.insert((true, index))) {
        let state = &function.states[index];
        *if state.kind == StateKind::Recurrent { &mut load.recurrent } else { &mut load.cache } +=
            state.saved_size(1) as f64;
    }
}
