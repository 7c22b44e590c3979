//! Pooling over windows and over whole images.

use frit_base::{Result, ensure};
use frit_ir::{Dim, Reduction, Value, Window, dims};

use super::Rule::{self, Many, One};
use super::common::{channels_first, channels_last, dims_before, flatten_from, rank, trailing, widen};
use super::window::{Padding, given_windows, space, span, taps, windows};
use crate::onnx::node::Node;

pub const OPS: &[(&str, Rule)] = &[
    ("MaxPool", Many(max_pool)),
    ("AveragePool", One(|n| n.input(0).and_then(|x| Ok(average_pool(n, widen(x))?.cast(x.dtype()))))),
    ("LpPool", One(|n| lp(n, |x| Ok(pool(x, Reduction::Sum, &Pooling::new(n, x)?.windows))))),
    ("GlobalAveragePool", One(|n| n.input(0).map(|x| global(widen(x), Value::mean).cast(x.dtype())))),
    ("GlobalMaxPool", One(|n| n.input(0).map(|x| global(x, Value::max)))),
    ("GlobalLpPool", One(|n| lp(n, |x| Ok(global(x, Value::sum))))),
    ("MaxUnpool", One(max_unpool)),
];

struct Pooling {
    space: Vec<Dim>,
    /// With the padding that the node states.
    stated: Vec<Window>,
    /// With as much more at the end as `ceil_mode` needs.
    windows: Vec<Window>,
}

impl Pooling {
    fn new(n: &Node<'_>, x: Value<'_>) -> Result<Self> {
        let space = space(x)?;
        let stated = windows(n, &n.need::<Vec<usize>>("kernel_shape")?, &space)?;
        let mut windows = stated.clone();
        if n.get("ceil_mode", false)? && Padding::of(n)? == Padding::Given {
            for window in &mut windows {
                // No window may start after the image.
                window.after = (&window.after + window.stride - 1).at_most(span(window) - 1);
            }
        }
        Ok(Self { space, stated, windows })
    }
}

fn pool<'g>(x: Value<'g>, kind: Reduction, windows: &[Window]) -> Value<'g> {
    channels_first(channels_last(x).pool(kind, windows))
}

/// `x` reduced over all its spatial axes, with channels last as the convolution before it leaves them.
pub fn global<'g>(x: Value<'g>, reduce: fn(Value<'g>, isize) -> Value<'g>) -> Value<'g> {
    let pixels = channels_last(x).reshape([x.dim(0), flatten_from(x, 2).dim(2), x.dim(1)]);
    trailing(reduce(pixels, 1).squeeze(1), rank(x))
}

fn lp<'g>(n: &Node<'g>, sum: impl FnOnce(Value<'g>) -> Result<Value<'g>>) -> Result<Value<'g>> {
    let (x, p) = (n.input(0)?, n.get("p", 2i64)?);
    Ok(sum(widen(x).abs().pow(p))?.pow(1.0 / p as f32).cast(x.dtype()))
}

pub fn average_pool<'g>(n: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
    let Pooling { mut space, stated, mut windows } = Pooling::new(n, x)?;
    let sums = channels_last(x).pool(Reduction::Sum, &windows);
    if n.get("count_include_pad", false)? {
        // ONNX's reference counts what only `ceil_mode` adds, and ONNX Runtime does not. PyTorch, which exports such
        // pools, does not either; but it has none with dilations, so nothing says what their authors meant.
        let is_unclear = windows != stated && windows.iter().any(|window| window.dilation > 1);
        ensure!(
            !is_unclear,
            Unsupported,
            "frit does not implement count_include_pad with both ceil_mode and dilations"
        );
        for ((size, window), stated) in space.iter_mut().zip(&mut windows).zip(stated) {
            let counted = stated.after.at_most(&window.after);
            *size = &*size + stated.before + &counted;
            (window.before, window.after) = (0.into(), &window.after - counted);
        }
    }
    let is_padded = windows.iter().any(|window| [&window.before, &window.after] != [&Dim::from(0); 2]);
    Ok(channels_first(if is_padded {
        sums / n.full(x.dtype(), &[dims![1], space, dims![1]].concat(), 1.0).pool(Reduction::Sum, &windows)
    } else {
        sums / windows.iter().fold(Dim::from(1), |taps, window| taps * window.size)
    }))
}

fn max_pool<'g>(n: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let x = n.input(0)?;
    let (Pooling { space, windows, .. }, by_columns) = (Pooling::new(n, x)?, n.get("storage_order", false)?);
    let y = pool(widen(x), Reduction::Max, &windows).cast(x.dtype());
    if !n.wants(1) {
        return Ok(vec![y]);
    }
    let (taps, area) = (taps(n.graph, &windows, &space), Dim::product(&space));
    let seen = flatten_from(x, 2).gather(2, taps.minimum(&area - 1));
    let is_best = seen.equal(n.reshape(y, &dims![x.dim(0), x.dim(1), taps.dim(0), 1])) | !seen.equal(seen);
    let mut index = is_best.select(taps, area.clone()).min(3).squeeze(3);
    if by_columns {
        let columns = n.graph.iota(&area).reshape(space.iter().rev()).transpose((0..space.len()).rev());
        index = flatten_from(columns, 0).gather(0, index);
    }
    let planes = n.graph.iota(x.dim(0) * x.dim(1)).reshape(dims![x.dim(0), x.dim(1), 1]);
    Ok(vec![y, n.reshape(planes * area + index, &y.shape())])
}

fn max_unpool<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [x, indices] = n.inputs()?;
    let (space, windows) = (space(x)?, given_windows(n, &n.need::<Vec<usize>>("kernel_shape")?)?);
    ensure!(windows.len() == space.len(), Graph, "kernel_shape needs {} sizes", space.len());
    let grown = windows.iter().zip(&space).map(|(w, size)| (size - 1) * w.stride + w.size - &w.before - &w.after);
    let shape = match n.optional(2) {
        Some(shape) => n.sizes(shape)?,
        None => [dims_before(x, 2), grown.collect()].concat(),
    };
    let [indices, values] = [n.conform(indices, &x.shape()), x].map(|part| flatten_from(part, 0));
    Ok(n.full(x.dtype(), &[Dim::product(&shape)], 0.0).scatter(indices, values, None).reshape(shape))
}
