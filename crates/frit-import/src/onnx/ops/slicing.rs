//! Ops that cut tensors, join them and pad them.

use frit_base::{Result, bail, ensure};
use frit_ir::{Dim, Tensor, Value};

use super::Rule::{self, Many, One};
use crate::onnx::node::{Node, axis_of, scalar};

pub const OPS: &[(&str, Rule)] = &[
    ("Concat", One(concat)),
    ("Split", Many(split)),
    ("Slice", One(slice)),
    ("Pad", One(pad)),
    ("Gather", One(gather)),
];

fn concat<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let mut parts = n.all_inputs()?;
    // PyTorch starts a growing tensor from an empty vector, whatever the rank of the other parts.
    if parts.iter().any(|part| part.ty().rank() > 1) {
        parts.retain(|part| part.shape() != [0.into()]);
    }
    n.concat(&parts, n.need::<i32>("axis")? as isize)
}

fn gather<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices] = n.inputs()?;
    let axis = n.axis(x, 0)?;
    Ok(x.gather(axis, n.wrap(indices, &x.dim(axis))))
}

/// `x` cut along `axis` into parts of these lengths, which must fill it.
pub fn cut<'g>(n: &Node<'g>, x: Value<'g>, axis: isize, lengths: &[Dim]) -> Vec<Value<'g>> {
    let x = n.conform_axis(x, axis, &lengths.iter().fold(Dim::from(0), |total, len| total + len));
    let part = |start: &mut Dim, len: &Dim| Some(x.slice(axis, std::mem::replace(start, &*start + len), len));
    lengths.iter().scan(0.into(), part).collect()
}

/// The lengths of `count` parts of `whole`, each of `len` as far as it lasts.
pub fn chunks(whole: &Dim, len: &Dim, count: usize) -> Vec<Dim> {
    let exact = len * count == *whole;
    let end = |index: usize| if index == count { whole.clone() } else { (len * index).at_most(whole) };
    (0..count).map(|index| if exact { len.clone() } else { end(index + 1) - end(index) }).collect()
}

fn split<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, count) = (n.input(0)?, n.output_count());
    let axis = n.axis(x, 0)?;
    let lengths = match (n.find::<Vec<i64>>("split")?, n.optional(1)) {
        (Some(lengths), _) => lengths.into_iter().map(Dim::from).collect(),
        (None, Some(lengths)) => n.sizes(lengths)?,
        (None, None) if n.opset < 18 => vec![x.dim(axis) / count; count],
        (None, None) => chunks(&x.dim(axis), &((x.dim(axis) + count - 1) / count), count),
    };
    ensure!(lengths.len() == count, Input, "it has {} lengths for {count} outputs", lengths.len());
    Ok(cut(n, x, axis, &lengths))
}

/// A list of integers that is an attribute in early opsets.
fn list<'g>(n: &Node<'g>, attribute: &str, input: usize) -> Result<Value<'g>> {
    n.find::<Vec<i64>>(attribute)?.map_or_else(|| n.input(input), |list| Ok(n.graph.constant(Tensor::vector(list))))
}

fn slice<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (mut x, starts, ends) = (n.input(0)?, n.split_up(list(n, "starts", 1)?)?, n.split_up(list(n, "ends", 2)?)?);
    let axes = n.ints_from("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.ints_from("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], Input, "its lists differ in length");
    for (index, &step) in steps.iter().enumerate() {
        ensure!(step != 0, Input, "a step is zero");
        let axis = axis_of(axes[index], x.ty().rank())? as isize;
        // A step beyond any axis takes one entry, and so does this one, which cannot overflow.
        let (size, step) = (x.dim(axis), step.clamp(-FAR, FAR));
        let (first, span) = if step > 0 {
            forward(n, &size, starts[index], ends[index])
        } else {
            backward(n, &size, starts[index], ends[index])
        };
        x = match step {
            1 if span == size && first == 0.into() => x,
            1 => x.slice(axis, first, span),
            _ => x.gather(axis, n.graph.iota((span + step.abs() - 1) / step.abs()) * step + first),
        };
    }
    Ok(x)
}

/// Exporters write a number at least this large for the end of an axis of any size.
const FAR: i64 = i32::MAX as i64;

/// Where an index lies, as far as its sign is known.
enum Bound {
    FromStart(Dim),
    FromEnd(Dim),
}

fn bound<'g>(n: &Node<'g>, size: &Dim, index: Value<'g>) -> Bound {
    let far = |number: i64| number.saturating_abs() >= size.as_number().unwrap_or(FAR - 1).saturating_add(1);
    match n.symbolic(index) {
        Some(dim) if dim.as_number().is_some_and(|at| at > 0 && far(at)) => Bound::FromEnd(0.into()),
        Some(dim) if dim.as_number().is_some_and(|at| at < 0 && far(at)) => Bound::FromEnd(size + 1),
        Some(dim) if n.is_size(&dim) => Bound::FromStart(dim),
        Some(dim) if n.is_size(&(&dim * -1 - 1)) => Bound::FromEnd(dim * -1),
        _ => {
            // One more, so that an index before the first entry is not negative.
            let at = index.less(0).select(index + size.clone(), index).maximum(-1).minimum(size.clone());
            Bound::FromEnd(size + 1 - n.measure(at + 1))
        }
    }
}

impl Bound {
    fn at(&self, size: &Dim) -> Dim {
        match self {
            Self::FromStart(at) => at.clone(),
            Self::FromEnd(back) => size - back,
        }
    }

    /// The place within `0..=size`.
    fn clamped(&self, n: &Node<'_>, size: &Dim) -> Dim {
        match self {
            Self::FromStart(at) if *at == 0.into() => at.clone(),
            Self::FromStart(at) => at.at_most(size),
            Self::FromEnd(_) => n.positive_part(&self.at(size)),
        }
    }
}

/// The first entry of a slice, and how many it spans.
fn forward<'g>(n: &Node<'g>, size: &Dim, start: Value<'g>, end: Value<'g>) -> (Dim, Dim) {
    n.scope.site.symbols().note_size(size);
    let (start, end) = (bound(n, size, start), bound(n, size, end));
    let (first, last) = (start.clamped(n, size), end.clamped(n, size));
    let span = match (&start, &end) {
        _ if first == 0.into() => last,
        (Bound::FromStart(from), Bound::FromEnd(back)) => n.positive_part(&(size - back - from)),
        (Bound::FromEnd(from), Bound::FromEnd(back)) if *back == 0.into() => from.at_most(size),
        _ => n.positive_part(&(last - &first)),
    };
    match (start, end) {
        (Bound::FromStart(from), Bound::FromStart(to))
            if size - &from != 1.into() && n.scope.site.symbols().is_unclamped(&span, &(&to - &from)) =>
        {
            (from.clone(), to - from)
        }
        _ => (first, span),
    }
}

/// The same for a slice that runs toward the start.
fn backward<'g>(n: &Node<'g>, size: &Dim, start: Value<'g>, end: Value<'g>) -> (Dim, Dim) {
    n.scope.site.symbols().note_size(size);
    let first = bound(n, size, start).at(size).at_least(0).at_most(size - 1);
    let span = match (n.symbolic(start), bound(n, size, end).at(size)) {
        (Some(start), end) if start == (-1).into() && end == (-1).into() => size.clone(),
        (_, end) => n.positive_part(&(&first - end.at_least(-1))),
    };
    (first, span)
}

/// Negative amounts crop. They may cut into a constant margin, but what they cut off is not repeated.
fn pad<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (mut x, amounts) = (n.input(0)?, n.offsets(list(n, "pads", 1)?)?);
    let axes = n.ints_from("axes", 3)?.unwrap_or_else(|| (0..x.ty().rank() as i64).collect());
    ensure!(amounts.len() == 2 * axes.len(), Input, "it has {} amounts for {} axes", amounts.len(), axes.len());
    let fill = n.optional(2).filter(|fill| fill.ty().count() != 0.into()).map(scalar);
    let fill = fill.unwrap_or(n.graph.scalar(x.dtype(), n.get("value", 0.0f32)?.into()));
    let mode = n.get("mode", "constant")?;
    for (index, &axis) in axes.iter().enumerate() {
        let axis = axis_of(axis, x.ty().rank())? as isize;
        let sides = [&amounts[index], &amounts[axes.len() + index]];
        let [before, after] = sides.map(|amount| n.positive_part(amount));
        let crop = |x: Value<'g>| {
            let (start, end) = (&before - sides[0], x.dim(axis) + sides[1] - &after);
            if start == 0.into() && end == x.dim(axis) { x } else { x.slice(axis, &start, end - &start) }
        };
        if mode == "constant" {
            x = crop(n.pad(x, axis, &before, &after, fill));
            continue;
        }
        x = crop(x);
        let size = x.dim(axis);
        if [&before, &after] == [&0.into(); 2] {
            continue;
        }
        let places = || n.graph.iota(&before + &size + &after) - before.clone();
        x = match mode {
            "edge" => x.gather(axis, places().maximum(0).minimum(&size - 1)),
            "wrap" => x.gather(axis, (places() % size.clone() + size.clone()) % size.clone()),
            "reflect" => {
                let period = (&size * 2 - 2).at_least(1);
                let phase = places().abs() % period.clone();
                x.gather(axis, phase.minimum(-phase + period))
            }
            _ => bail!(Unsupported, "the mode '{mode}' is unknown"),
        };
    }
    Ok(x)
}
