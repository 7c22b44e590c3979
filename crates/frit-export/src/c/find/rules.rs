//! What each op does to the layers.

use frit_ir::{Binary, DType, Id, Op, Reduction, Tensor, Unary, Window};

use super::facts::Found;
use super::view::{View, Views};
use crate::c::geometry::{Axis, Filter, Grid, Lanes, MAX_ELEMENTS, strided};
use crate::c::layer::{Affine, Kind};

impl Views<'_> {
    /// The view of a value that depends on the inputs.
    pub fn follow(&mut self, id: Id) -> Found<View> {
        let (facts, node) = (self.facts, self.facts.function.node(id));
        let (inputs, dtype, label) = (&node.inputs[..], node.types[0].dtype, node.op.label());
        match node.op {
            Op::Reshape { .. } => self.get(inputs[0]),
            Op::Transpose { ref axes } => {
                let shape = facts.shape(inputs[0])?;
                let elements = strided(axes.iter().map(|&axis| (shape[axis], Lanes::along(&shape, axis).inner)));
                Ok(self.get(inputs[0])?.reordered(&elements))
            }
            _ if !dtype.is_float() => Err(format!("{label} that gives {dtype}")),
            Op::Cast { .. } => self.get(inputs[0]),
            Op::Unary { kind: Unary::Neg } => self.mapped(inputs[0], id, |_| Affine::times(-1.0)),
            Op::Unary { kind: Unary::Relu } => self.clip(inputs[0], id, [0.0, f64::INFINITY]),
            Op::Binary { kind } => self.binary(kind, [inputs[0], inputs[1]], id),
            Op::MatMul { transposed, .. } => self.dense(inputs[0], inputs[1], transposed, id),
            Op::Conv { ref windows, groups } => self.conv(inputs[0], inputs[1], windows, groups, id),
            Op::Pool { kind: kind @ (Reduction::Sum | Reduction::Max), ref windows } => {
                let (grid, channels) = self.grid(inputs[0], windows, label)?;
                self.pool(inputs[0], grid, channels, kind == Reduction::Max, id)
            }
            Op::Reduce { kind: kind @ (Reduction::Sum | Reduction::Max), axis } => {
                let (lanes, is_max) = (Lanes::along(&facts.shape(inputs[0])?, axis), kind == Reduction::Max);
                let view = self.stored(inputs[0])?;
                if self.extend(&view, id, |layer| layer.absorb_reduction(lanes, is_max)) {
                    return Ok(view);
                }
                let grid = Grid { y: Axis::plain(lanes.outer), x: Axis::whole(lanes.length) };
                self.pool(inputs[0], grid, lanes.inner, is_max, id)
            }
            Op::Reduce { kind, .. } => Err(format!("reduce to the {}", kind.name())),
            Op::Dequantize { .. } | Op::FakeQuantize { .. } => {
                let coding = facts.number(inputs[1]).zip(facts.number(inputs[2]));
                let (scale, zero) = coding.ok_or_else(|| format!("{label} with more than one scale"))?;
                let decode = Affine::plus(-zero).then(Affine::times(scale));
                if matches!(node.op, Op::Dequantize { .. }) {
                    return self.mapped(inputs[0], id, |_| decode);
                }
                // The export's own rounding takes the place of the model's.
                let [a, b] = extremes(facts.function.ty(inputs[2]).dtype).map(|code| decode.of(code));
                self.clip(inputs[0], id, [a.min(b), a.max(b)])
            }
            _ => Err(label.into()),
        }
    }

    fn binary(&mut self, kind: Binary, [a, b]: [Id; 2], id: Id) -> Found<View> {
        let (facts, name, is_second) = (self.facts, kind.name(), self.facts.is_constant(a));
        let (x, other) = if is_second { (b, a) } else { (a, b) };
        if !facts.is_constant(other) && !matches!(kind, Binary::Add | Binary::Sub) {
            return Err(format!("{name} of two computed values"));
        }
        if [a, b].into_iter().any(|operand| !facts.is_constant(operand) && facts.size(operand) != facts.size(id)) {
            return Err(format!("{name} that broadcasts a computed value"));
        }
        let bound = || facts.number(other).ok_or_else(|| format!("{name} with more than one bound"));
        let step: fn(f64) -> Affine = match kind {
            _ if !facts.is_constant(other) => return self.add(a, b, if kind == Binary::Add { 1.0 } else { -1.0 }, id),
            Binary::Max => return self.clip(x, id, [bound()?, f64::INFINITY]),
            Binary::Min => return self.clip(x, id, [f64::NEG_INFINITY, bound()?]),
            Binary::Add => Affine::plus,
            Binary::Sub if is_second => |offset| Affine { factor: -1.0, offset },
            Binary::Sub => |value| Affine::plus(-value),
            Binary::Mul => Affine::times,
            Binary::Div if is_second => return Err("div by a computed value".into()),
            Binary::Div => |value| Affine::times(value.recip()),
            _ => return Err(name.into()),
        };
        let values = facts.spread(other, &facts.shape(id)?)?;
        self.mapped(x, id, |element| step(values[element]))
    }

    fn clip(&mut self, x: Id, id: Id, bounds: [f64; 2]) -> Found<View> {
        self.facts.size(x)?;
        let view = self.get(x)?;
        if *view.affine == [Affine::NONE] && self.extend(&view, id, |layer| layer.absorb_clip(bounds)) {
            return Ok(view);
        }
        let scaled = self.scale(view, id);
        self.layers[scaled.layer].bounds = bounds;
        Ok(scaled)
    }

    fn add(&mut self, a: Id, b: Id, sign: f64, id: Id) -> Found<View> {
        let (size, is_aligned) = (self.facts.size(id)?, self.get(a)?.order == self.get(b)?.order);
        let mut operand = |x: Id| {
            let view = if is_aligned { self.get(x)? } else { self.arranged(x)? };
            if matches!(*view.affine, [Affine { offset: 0.0, .. }]) { Ok(view) } else { self.settled(x) }
        };
        let (a, b) = (operand(a)?, operand(b)?);
        let gains = [a.affine[0].factor, sign * b.affine[0].factor];
        let mut sum = self.push(Kind::Add { gains }, &[a.layer, b.layer], size, id);
        sum.order = a.order;
        Ok(sum)
    }

    fn dense(&mut self, x: Id, matrix: Id, transposed: bool, id: Id) -> Found<View> {
        let facts = self.facts;
        if !facts.is_constant(matrix) {
            return Err("matmul by a computed matrix".into());
        }
        let last = |id| facts.shape(id).map(|shape| shape[shape.len() - 1]);
        let (inputs, outputs, values) = (last(x)?, last(id)?, facts.values(matrix)?);
        if values.len() != inputs * outputs {
            return Err("matmul by a batch of matrices".into());
        }
        // A single row is read in whatever order it is stored.
        let rows = facts.size(x)? / inputs;
        let view = if rows == 1 { self.get(x)? } else { self.arranged(x)? };
        let mut weights = vec![0.0; values.len()];
        for (index, value) in values.into_iter().enumerate() {
            let (output, input) =
                if transposed { (index / inputs, index % inputs) } else { (index % outputs, index / outputs) };
            weights[output * inputs + view.place(input)] = value;
        }
        self.weigh(x, Filter::new(Grid::plain(1, rows), 1, inputs, outputs), weights, id)
    }

    fn conv(&mut self, x: Id, weights: Id, windows: &[Window], groups: usize, id: Id) -> Found<View> {
        if !self.facts.is_constant(weights) {
            return Err("conv with computed weights".into());
        }
        let (grid, inputs) = self.grid(x, windows, "conv")?;
        let filter = Filter::new(grid, groups, inputs, self.facts.shape(weights)?[0]);
        self.arranged(x)?;
        self.weigh(x, filter, self.facts.values(weights)?, id)
    }

    /// Adds a layer with weights, which take in the arithmetic that waits in `x` if they can.
    fn weigh(&mut self, x: Id, filter: Filter, mut weights: Vec<f64>, id: Id) -> Found<View> {
        let (size, view) = (self.facts.size(id)?, self.get(x)?);
        let shifts_padding = filter.grid.is_padded() && view.affine.iter().any(|step| step.offset != 0.0);
        let can_fold = filter.inputs.is_multiple_of(view.affine.len()) && !shifts_padding;
        let view = if can_fold { view } else { self.settled(x)? };
        let mut biases = vec![0.0; filter.outputs];
        for (output, row) in weights.chunks_mut(filter.row()).enumerate() {
            for (column, weight) in row.iter_mut().enumerate() {
                let step = view.affine[filter.channel(output, column) % view.affine.len()];
                biases[output] += *weight * step.offset;
                *weight *= step.factor;
            }
        }
        Ok(self.push(Kind::Conv { filter, weights, biases }, &[view.layer], size, id))
    }

    fn pool(&mut self, x: Id, grid: Grid, channels: usize, is_max: bool, id: Id) -> Found<View> {
        let (size, view) = (self.facts.size(id)?, self.stored(x)?);
        if is_max && self.extend(&view, id, |layer| layer.absorb_max_pool(grid, channels)) {
            return Ok(view);
        }
        Ok(self.push(Kind::Pool { grid, channels, is_max, gains: vec![1.0] }, &[view.layer], size, id))
    }

    /// How `windows` move over an image, and its channels.
    fn grid(&self, image: Id, windows: &[Window], label: &str) -> Found<(Grid, usize)> {
        let shape = self.facts.shape(image)?;
        let axis = |index: usize| {
            let axis = Axis::new(&windows[index], shape[index + 1]);
            axis.ok_or_else(|| format!("{label} with a window that measures more than {MAX_ELEMENTS}"))
        };
        let grid = match (shape[0], windows.len()) {
            (1, 1) => Grid { y: Axis::plain(1), x: axis(0)? },
            (1, 2) => Grid { y: axis(0)?, x: axis(1)? },
            (1, count) => return Err(format!("{label} along {count} axes")),
            (batch, _) => return Err(format!("{label} of a batch of {batch} rather than 1")),
        };
        Ok((grid, shape[shape.len() - 1]))
    }
}

/// The least and the greatest value of an integer type.
fn extremes(dtype: DType) -> [f64; 2] {
    [f64::MIN, f64::MAX].map(|far| Tensor::from_f64(dtype, &[], [far]).to_f64()[0])
}
