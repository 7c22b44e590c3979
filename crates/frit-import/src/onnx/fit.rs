//! Making shapes fit: by proof where there is one, else by a check in each run.

use frit_base::{Result, error};
use frit_ir::{DType, Dim, Value};

use super::node::Node;

fn is_one(dim: &Dim) -> bool {
    dim.as_number() == Some(1)
}

/// Whether two shapes might be equal in some run.
fn may_match(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (a - b).as_number().is_none_or(|gap| gap == 0))
}

impl<'g> Node<'g> {
    /// Notes that the node fails unless two sizes are equal.
    pub fn require_equal(&self, a: &Dim, b: &Dim) {
        let site = self.scope.site;
        if a != b && site.every_run {
            site.symbols().equate(a, b);
        }
    }

    /// The shape that two broadcast to. Of numbers that clash it takes the first, which the op will refuse.
    pub fn common_shape(&self, a: &[Dim], b: &[Dim]) -> Vec<Dim> {
        let (site, (long, short)) = (self.scope.site, if a.len() >= b.len() { (a, b) } else { (b, a) });
        let mut shape = long.to_vec();
        for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            *dim = site.symbols().meet(dim, other, site.every_run);
        }
        shape
    }

    /// The values, such that the IR can prove that they broadcast.
    pub fn broadcast<const N: usize>(&self, values: [Value<'g>; N]) -> [Value<'g>; N] {
        self.broadcast_leading(values, 0)
    }

    /// [`broadcast`](Self::broadcast), of all but the last `kept` axes.
    pub fn broadcast_leading<const N: usize>(&self, values: [Value<'g>; N], kept: usize) -> [Value<'g>; N] {
        let leading = |x: &Value<'g>| x.shape()[..x.ty().rank().saturating_sub(kept)].to_vec();
        let shape = values.iter().fold(Vec::new(), |shape, x| self.common_shape(&shape, &leading(x)));
        values.map(|x| stretch(x, &shape, kept))
    }

    /// `x` broadcast to `shape`.
    pub fn expand(&self, x: Value<'g>, shape: &[Dim]) -> Value<'g> {
        self.common_shape(&x.shape(), shape);
        let x = stretch(x, shape, 0);
        if x.shape() == shape { x } else { x.broadcast(shape) }
    }

    /// `x`, which must have this shape.
    pub fn conform(&self, x: Value<'g>, shape: &[Dim]) -> Value<'g> {
        let own = x.shape();
        if own == shape {
            return x;
        }
        if !may_match(&own, shape) {
            return self.graph.fail(error!(Graph, "it needs the shape {shape:?} where it has {own:?}"));
        }
        // One axis at a time, so that equal counts cannot hide unequal axes.
        (0..shape.len()).filter(|&axis| own[axis] != shape[axis]).fold(x, |x, axis| {
            self.require_equal(&own[axis], &shape[axis]);
            x.conform(shape[..=axis].iter().chain(&own[axis + 1..]))
        })
    }

    /// `x`, which must have this size along `axis`.
    pub fn conform_axis(&self, x: Value<'g>, axis: isize, dim: &Dim) -> Value<'g> {
        let mut shape = x.shape();
        let index = if axis < 0 { shape.len().wrapping_add_signed(axis) } else { axis as usize };
        let Some(own) = shape.get_mut(index) else {
            return self.graph.fail(error!(Graph, "{} has no axis {axis}", x.ty()));
        };
        *own = dim.clone();
        self.conform(x, &shape)
    }

    /// The elements of `x` in a shape that must hold as many.
    pub fn reshape(&self, x: Value<'g>, shape: &[Dim]) -> Value<'g> {
        let (from, to) = (x.ty().count(), Dim::product(shape));
        if x.shape() == shape {
            x
        } else if shape.iter().any(|dim| dim.as_number().is_some_and(|size| size < 0)) {
            self.graph.fail(error!(Graph, "the shape {shape:?} has a negative size"))
        } else if (&from - &to).as_number().is_some() {
            x.reshape(shape)
        } else {
            let mut symbols = self.scope.site.symbols();
            if symbols.hinted(&from) == symbols.hinted(&to) {
                symbols.trust_names(&from, &to);
            }
            x.conform(shape)
        }
    }

    /// The parts joined along `axis`.
    pub fn concat(&self, parts: &[Value<'g>], axis: isize) -> Result<Value<'g>> {
        let first = parts.first().ok_or_else(|| error!(Input, "there is nothing to join"))?;
        let axis = super::node::axis_of(axis as i64, first.ty().rank())?;
        let mut shape = first.shape();
        for (dim, other) in parts.iter().flat_map(|part| part.shape().into_iter().enumerate()) {
            if let Some(own) = shape.get_mut(dim).filter(|own| own.as_number().is_none() && other.as_number().is_some())
            {
                *own = other;
            }
        }
        let fitted = Vec::from_iter(parts.iter().map(|&part| {
            shape[axis] = part.dim(axis as isize);
            self.conform(part, &shape)
        }));
        Ok(if parts.len() == 1 { *first } else { fitted[0].concat(&fitted[1..], axis as isize) })
    }

    /// `indices` into an axis of `size` as `i64`s, with the negative ones counted from its end.
    pub fn wrap(&self, indices: Value<'g>, size: &Dim) -> Value<'g> {
        let plain = match self.known(indices) {
            Some(indices) => indices.to_f64().iter().all(|&index| index >= 0.0),
            None => self.symbolic(indices).is_some_and(|index| self.is_size(&index)),
        };
        let indices = indices.cast(DType::I64);
        if plain { indices } else { indices.less(0).select(indices + size.clone(), indices) }
    }

    /// `x` between copies of the scalar `fill` along `axis`.
    pub fn pad(&self, x: Value<'g>, axis: isize, before: &Dim, after: &Dim, fill: Value<'g>) -> Value<'g> {
        let (shape, rank) = (x.shape(), x.ty().rank() as isize);
        let margin = |len: &Dim| {
            let shape =
                (0..).zip(&shape).map(|(index, dim)| if [axis, axis + rank].contains(&index) { len } else { dim });
            (len.as_number() != Some(0)).then(|| fill.broadcast(shape))
        };
        let parts = Vec::from_iter([margin(before), Some(x), margin(after)].into_iter().flatten());
        if parts.len() == 1 { x } else { parts[0].concat(&parts[1..], axis) }
    }

    pub fn full(&self, dtype: DType, shape: &[Dim], value: f64) -> Value<'g> {
        self.graph.scalar(dtype, value).broadcast(shape)
    }

    /// The values of `dims`, as a vector of `i64`s.
    pub fn vector(&self, dims: &[Dim]) -> Value<'g> {
        self.scope.site.vector(dims)
    }
}

/// `x` with the sizes of `shape` in the place of those that are not certain to equal them or to be 1.
/// The last `kept` axes of `x` have no part in this.
fn stretch<'g>(x: Value<'g>, shape: &[Dim], kept: usize) -> Value<'g> {
    let mut wanted = x.shape();
    for (own, dim) in wanted.iter_mut().rev().skip(kept).zip(shape.iter().rev()) {
        if !is_one(own) && (own.as_number().is_none() || dim.as_number().is_none()) {
            *own = dim.clone();
        }
    }
    if wanted == x.shape() { x } else { x.stretch(wanted) }
}
