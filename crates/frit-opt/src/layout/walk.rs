//! Any run of reshapes and transposes, as one walk through the value that it starts from.

use frit_base::Result;
use frit_ir::{Dim, Function, Id, Op};

use crate::site::{Site, has_extent};

/// How many nodes a walk looks back through. One that has been built again takes three at most.
const REACH: usize = 4;
/// The most axes of a transpose that stands for several.
const MAX_LEGS: usize = 8;

/// One loop of a walk. It never has the size 1.
#[derive(Clone)]
struct Leg {
    size: Dim,
    stride: Dim,
}

/// Nested loops, outermost first, that visit each element of `source` once.
pub(super) struct Walk {
    source: Id,
    legs: Vec<Leg>,
}

/// The legs that read a shape in order.
fn straight(shape: &[Dim]) -> Vec<Leg> {
    let leg = |axis: usize| Leg { size: shape[axis].clone(), stride: Dim::product(&shape[axis + 1..]) };
    (0..shape.len()).filter(|&axis| has_extent(&&shape[axis])).map(leg).collect()
}

/// Two legs as one, if the outer steps over exactly the inner.
fn joined(outer: &Leg, inner: &Leg) -> Option<Leg> {
    (outer.stride == &inner.size * &inner.stride)
        .then(|| Leg { size: &outer.size * &inner.size, stride: inner.stride.clone() })
}

fn merged(legs: &[Leg]) -> Vec<Leg> {
    let mut legs = legs.to_vec();
    legs.dedup_by(|inner, outer| joined(outer, inner).map(|both| *outer = both).is_some());
    legs
}

fn quotient(whole: &Dim, part: &Dim) -> Option<Dim> {
    Some(whole / part).filter(|quotient| quotient.is_valid() && quotient * part == *whole)
}

/// The legs of each axis of `shape`, split and joined to fit, if they can be.
fn by_axis(legs: &[Leg], shape: &[Dim]) -> Option<Vec<Vec<Leg>>> {
    let mut left: Vec<Leg> = legs.iter().rev().cloned().collect();
    let axis = |size: &Dim| {
        let (mut needed, mut taken) = (size.clone(), Vec::new());
        while has_extent(&&needed) {
            let leg = left.pop()?;
            if let Some(rest) = quotient(&needed, &leg.size) {
                needed = rest;
                taken.push(leg);
            } else if let Some(rest) = quotient(&leg.size, &needed) {
                taken.push(Leg { size: std::mem::replace(&mut needed, 1.into()), stride: &leg.stride * &rest });
                left.push(Leg { size: rest, ..leg });
            } else {
                let both = joined(&leg, &left.pop()?)?;
                left.push(both);
            }
        }
        Some(taken)
    };
    shape.iter().map(axis).collect()
}

/// The indices of the legs in the order of the source's axes.
fn source_order(legs: &[Leg]) -> Option<Vec<usize>> {
    let (mut order, mut stride) = (Vec::new(), Dim::from(1));
    for _ in legs {
        let next = legs.iter().position(|leg| leg.stride == stride && stride.is_valid())?;
        stride = stride * &legs[next].size;
        order.insert(0, next);
    }
    Some(order)
}

/// The transpose that undoes another.
pub(super) fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..axes.len());
    inverse.sort_by_key(|&axis| axes[axis]);
    inverse
}

impl Walk {
    /// The walk that gives a value, unless it has no elements or too many to count.
    pub fn to(function: &Function, id: Id) -> Option<Self> {
        let count = function.ty(id).count();
        (count.is_valid() && count != 0.into()).then(|| Self::within(function, id, REACH))
    }

    fn within(function: &Function, id: Id, reach: usize) -> Self {
        let (node, start) = (function.node(id), |source| Self { source, legs: straight(&function.ty(source).shape) });
        let walk = match (&node.op, &node.inputs[..]) {
            (Op::Reshape { .. }, &[x]) if reach > 0 => Self::within(function, x, reach - 1),
            (Op::Transpose { axes }, &[x]) if reach > 0 => {
                let turned = |Self { source, legs }| {
                    let legs = by_axis(&legs, &function.ty(x).shape)?;
                    Some(Self { source, legs: axes.iter().flat_map(|&axis| legs[axis].clone()).collect() })
                };
                turned(Self::within(function, x, reach - 1)).or_else(|| turned(start(x))).unwrap_or_else(|| start(id))
            }
            _ => return start(id),
        };
        // Sums of symbols do not factor, so the newest shape is the best guide to where legs will be split.
        if walk.is_straight() { Self { legs: start(id).legs, ..walk } } else { walk }
    }

    /// Whether the elements keep their order.
    pub fn is_straight(&self) -> bool {
        merged(&self.legs).len() <= 1
    }

    /// The walk's elements in `shape`, by one transpose at most. If it can, that comes last, so that it can sink.
    pub fn build(&self, site: &mut Site<'_>, shape: &[Dim]) -> Result<Option<Id>> {
        if self.is_straight() {
            return site.reshape(self.source, shape).map(Some);
        }
        let axes = by_axis(&self.legs, shape).map(|axes| axes.iter().flat_map(|legs| merged(legs)).collect::<Vec<_>>());
        let axes = axes.filter(|legs| legs.len() == shape.iter().filter(has_extent).count());
        let legs = axes.clone().unwrap_or_else(|| merged(&self.legs));
        let Some(order) = source_order(&legs).filter(|_| legs.len() <= MAX_LEGS) else { return Ok(None) };
        let after = if axes.is_some() { shape.to_vec() } else { legs.iter().map(|leg| leg.size.clone()).collect() };

        // Axes of size 1 go where the source has them, if that saves a reshape.
        let source = site.shape(self.source);
        let fits =
            source.len() == after.len() && source.iter().filter(has_extent).eq(order.iter().map(|&at| &legs[at].size));
        let places = |shape: &[Dim]| -> (Vec<_>, Vec<_>) { (0..shape.len()).partition(|&at| has_extent(&&shape[at])) };
        let ((from, from_units), (to, to_units)) = (places(if fits { &source } else { &after }), places(&after));
        let mut pairs: Vec<_> =
            order.iter().map(|&leg| to[leg]).zip(from).chain(to_units.into_iter().zip(from_units)).collect();
        pairs.sort_unstable();
        let axes: Vec<usize> = pairs.into_iter().map(|(_, from)| from).collect();

        let before: Vec<Dim> = inverse(&axes).into_iter().map(|axis| after[axis].clone()).collect();
        let x = site.reshape(self.source, &before)?;
        let x = site.transpose(x, &axes)?;
        site.reshape(x, shape).map(Some)
    }
}
