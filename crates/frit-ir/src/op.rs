use std::sync::Arc;

use frit_base::Result;

use crate::text::{Count, Parser, Printer, StateName, read_fields, write_fields};
use crate::{Attributes, Binary, Custom, DType, Dim, Function, Name, Reduction, Type, Unary, Weight, Window};

/// Which keys a query sees, and how sharply.
///
/// A segment's queries line up with its *last* keys, as new tokens do with their cache.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attention {
    /// Multiplies the scores before the softmax.
    pub scale: f32,
    /// Whether later keys are hidden.
    pub causal: bool,
    /// If set, keys this far from the query, or further, are hidden.
    pub window: Option<usize>,
}

impl Attention {
    /// Every query sees every key of its segment.
    pub const fn full(scale: f32) -> Self {
        Self { scale, causal: false, window: None }
    }

    /// A query sees its own key and those before it.
    pub const fn causal(scale: f32) -> Self {
        Self { scale, causal: true, window: None }
    }

    /// Limits how far a query sees.
    pub const fn window(self, window: Option<usize>) -> Self {
        Self { window, ..self }
    }
}

/// One matmul of a [projection](Op::Project), or a convolution: `last(activation(x @ weight^T + bias) + residual)`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Member {
    /// Whether `x` is rounded to int8.
    pub int8: bool,
    /// Whether a bias follows the weight among the inputs.
    pub bias: bool,
    /// What is applied after the bias.
    pub activation: Option<Unary>,
    /// Whether a residual comes last among the member's inputs.
    pub residual: bool,
    /// What is applied after the residual.
    pub last: Option<Unary>,
}

impl Member {
    /// How many of the node's inputs are its own: the weight, and the bias and the residual if it has them.
    pub const fn inputs(&self) -> usize {
        1 + self.bias as usize + self.residual as usize
    }
}

macro_rules! ops {
    ($($(#[$doc:meta])* $variant:ident $name:literal $({ $($field:ident: $type:ty $(as $form:ty)?),* })?,)*) => {
        /// What a node computes. Each op's description starts with its inputs.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Op {
            $($(#[$doc])* $variant $({ $(#[allow(missing_docs)] $field: $type),* })?,)*
        }

        impl Op {
            /// The name of every op.
            pub const NAMES: &[&str] = &[$($name),*];

            /// What this op is called.
            pub const fn name(&self) -> &'static str {
                match self { $(Self::$variant { .. } => $name,)* }
            }

            pub(crate) fn write_attributes(&self, printer: &mut Printer<'_>) {
                match self {
                    $(Self::$variant { $($($field),*)? } => write_fields!(printer; $($($field $(as $form)?),*)?),)*
                }
            }

            /// Reads the attributes of the op called `name`, if there is one, and the bracket after them.
            pub(crate) fn read_attributes(name: &str, parser: &mut Parser<'_>) -> Result<Option<Self>> {
                match name {
                    $($name => read_fields!(parser, b')', Self::$variant; $($($field $(as $form)?),*)?).map(Some),)*
                    _ => Ok(None),
                }
            }
        }
    };
}

ops! {
    /// A value that each run is given.
    Input "input" { name: Name, ty: Type },
    /// A value that is given once, before compiling.
    Param "param" { name: Name, ty: Type },
    /// A value that is part of the graph.
    Constant "constant" { value: Weight },

    // Primitives.

    /// The value of a dim, as an `i64`.
    Size "size" { dim: Dim },
    /// `x`, an `i64` scalar that is not negative: itself. From here on it is the value of the new symbol `size`.
    Measure "measure" { size: Name },
    /// The `i64`s from 0 up to `len`.
    Iota "iota" { len: Dim },
    /// `x`: a function of each element.
    Unary "unary" { kind: Unary },
    /// `a, b`: a function of each pair of elements, broadcast as in NumPy.
    Binary "binary" { kind: Binary },
    /// `condition, a, b`: `a` where the condition holds and `b` elsewhere, all broadcast.
    Select "select",
    /// `x`: in another type. Floats become integers by dropping the fraction and saturating.
    Cast "cast" { to: DType },
    /// `x`: combined along `axis`, which is kept with size 1.
    Reduce "reduce" { kind: Reduction, axis: usize },
    /// `x`: running sums along `axis`.
    CumSum "cumsum" { axis: usize },
    /// `a[.., m, k], b[.., k, n]`: their product, the leading axes broadcast. `b` is `[.., n, k]` if
    /// `transposed`. With `int8`, each 32 elements of a row of `a` are first rounded to int8 times a scale.
    MatMul "matmul" { transposed: bool, int8: bool },
    /// `x`: the same elements in another shape.
    Reshape "reshape" { shape: Vec<Dim> },
    /// `x`: axis `i` of the result is axis `axes[i]` of `x`.
    Transpose "transpose" { axes: Vec<usize> },
    /// `x`: repeated along new leading axes and along those of size 1.
    Broadcast "broadcast" { shape: Vec<Dim> },
    /// `x`: a reshape whose number of elements is checked in each run.
    Conform "conform" { shape: Vec<Dim> },
    /// `x`: a broadcast to as many axes, each of which is checked in each run to be 1 or the wanted size.
    Stretch "stretch" { shape: Vec<Dim> },
    /// `x`: `len` entries of `axis` from `start`.
    Slice "slice" { axis: usize, start: Dim, len: Dim },
    /// `parts...`: joined along `axis`.
    Concat "concat" { axis: usize },
    /// `x, indices`: the entries of `axis` that the indices name. The indices' axes take its place.
    Gather "gather" { axis: usize },
    /// `x[.., n], indices[.., k]`: from each row of `x`, the elements that its row of indices names.
    Pick "pick",
    /// `x[n, ..], indices[k], updates[k, ..]`: `x` with the entries that the indices name replaced by the updates,
    /// or combined with them, in order.
    Scatter "scatter" { combine: Option<Reduction> },
    /// `x`: the indices that sort each row. Ties keep their order, and NaN is the greatest.
    ArgSort "argsort" { descending: bool },
    /// `x`: itself. No gradient passes through it, and the compiler takes it for another value.
    StopGradient "stop_gradient",
    /// `condition, arguments...`: the outputs of one of two functions of the arguments.
    /// A symbol that both measure is known afterwards.
    If "if" { then: Arc<Function>, otherwise: Arc<Function> },
    /// `condition, arguments...`: while the condition holds, `body` maps the arguments to a new
    /// condition and new values for the first of them. The result is those values at the end, and then
    /// the body's last `stacked` outputs from every trip, along a first axis whose size is the new symbol `trips`.
    ///
    /// An input of the body may have a new symbol for an axis, which is then free to change from trip to trip.
    While "while" { body: Arc<Function>, trips: Option<Name>, stacked: usize as Count },

    // Composites, each defined by its decomposition.

    /// `x[.., n], gain[n]`: each row over its root mean square, times the gain.
    RmsNorm "rms_norm" { epsilon: f32 },
    /// `x[.., n], gain[n], bias[n]`: each row brought to mean 0 and variance 1, times the gain, plus the bias.
    LayerNorm "layer_norm" { epsilon: f32 },
    /// `x`: the softmax of each row.
    Softmax "softmax",
    /// `x`: each `block` elements of a row times Sylvester's Hadamard matrix, scaled to keep their length.
    /// The op is its own inverse. `block` is a power of two.
    Hadamard "hadamard" { block: usize },
    /// `x[tokens, heads, width], cos[tokens, pairs], sin[tokens, pairs]`: rotates the first `2 * pairs`
    /// elements of each head. Element `i` pairs with its neighbour if `adjacent`, else with `i + pairs`.
    Rope "rope" { adjacent: bool },
    /// `q[queries, heads, width], k[keys, groups, width], v[keys, groups, out], query_lengths[segments],
    /// key_lengths[segments]` and perhaps a bias that broadcasts to `[heads, queries, keys]`: attention
    /// within each segment. Neighbouring heads share a group. A query that sees no key gives zeros.
    /// If all segments are equally long, the bias may instead have four axes that broadcast to
    /// `[segments, heads, queries a segment, keys a segment]`.
    Attention "attention" { options: Attention },
    /// `x[batch, space.., channels], weights[outputs, taps * channels / groups]`: the convolution, as
    /// `[batch, places.., outputs]`. Taps are in row-major order of the windows, one for each spatial axis.
    Conv "conv" { windows: Vec<Window>, groups: usize },
    /// `x[batch, space.., channels], weights[taps * outputs, channels / groups]`: each entry spread over its window,
    /// as `[batch, spread.., outputs]`. The padding is cut off the result, and a negative one adds zeros.
    ConvTranspose "conv_transpose" { windows: Vec<Window>, groups: usize },
    /// `x[batch, space.., channels]`: the sum or the maximum of each window. Padding counts as nothing.
    Pool "pool" { kind: Reduction, windows: Vec<Window> },
    /// `x[tokens, choices or 1, k], weights[experts, n, k], chosen[tokens, choices]`: each row times the
    /// transposed matrix of its expert, as `[tokens, choices, n]`. `int8` is as for a matmul.
    RoutedMatMul "routed_matmul" { int8: bool },
    /// `x[tokens, channels], weights[taps, channels], window[segments, taps - 1, channels], lengths[segments]`:
    /// each channel convolved along its segment, which `window` precedes; then the window after it.
    CausalConv "causal_conv",
    /// `q[tokens, groups, k], k[tokens, groups, k], v[tokens, heads, n], decay[tokens, heads], beta[tokens, heads],
    /// memory[segments, heads, k, n], lengths[segments]`: the gated delta rule, and the memory after it. Each
    /// token decays its head's memory, moves what that recalls for `k` toward `v` by `beta`, and recalls for `q`.
    /// Neighbouring heads share a group, or if `tiled` the heads go through the groups in turn.
    DeltaRule "delta_rule" { tiled: bool },
    /// `x, scale, zero`: `round(x / scale) + zero`, saturated to the integer type of `zero`. The scale and the
    /// zero point are scalars, or vectors with an entry for each along `axis`.
    Quantize "quantize" { axis: usize },
    /// `codes, scale, zero`: `(codes - zero) * scale`, with scale and zero point as for `quantize`.
    Dequantize "dequantize" { axis: usize },
    /// `x, scale, zero`: what is left of `x` after `quantize` and `dequantize`.
    FakeQuantize "fake_quantize" { axis: usize },
    /// `logits[rows, classes], labels[rows]`: for each row, minus the logarithm of its softmax at its label.
    CrossEntropy "cross_entropy",
    /// The inputs of the composite `of`, and a cotangent for each of its results: its gradient by each of the inputs
    /// at the rising places `by`. That is the gradient of its decomposition, but a backend may have a kernel for it.
    Gradient "gradient" { of: Box<Op>, by: Vec<usize> },
    /// `inputs...`: whatever the registered `op` defines.
    Custom "custom" { op: Custom, attributes: Attributes },

    // State.

    /// `rows[tokens, heads, width], slots, past, lengths`: stores each segment's rows after the first
    /// `past` of its slot, and gives `past + lengths`.
    Append "append" { state: usize as StateName },
    /// `slots, totals`: the first `totals` rows of each slot, end to end. `size` names their number.
    Read "read" { state: usize as StateName, size: Name },
    /// `slots, past`: the recurrent state of each slot after `past` tokens, which must be none or all that it has seen.
    Load "load" { state: usize as StateName },
    /// `value, slots, past, lengths`: makes `value` each slot's recurrent state after `past + lengths` tokens.
    Store "store" { state: usize as StateName },

    // Fusions. The compiler makes them, each is defined by its decomposition, and none is stored.

    /// `x`, a gain if `x` goes through an RMS `norm`, factors if it is then multiplied by them and goes through
    /// a `hadamard` of that block, and each member's inputs: one result a member, or if `gated` their product.
    Project "project" { norm: Option<f32>, hadamard: Option<usize>, members: Vec<Member>, gated: bool },
    /// `x`, and a member's inputs: a `conv` by its weight, with what follows it.
    Convolve "convolve" { windows: Vec<Window>, groups: usize, member: Member },
    /// `operands...`: `formula`, a function of scalars, of each element of the operands, broadcast as in NumPy.
    Elementwise "elementwise" { formula: Arc<Function> },
    /// `q, slots, lengths, totals`: attention that reads its keys and values where they are cached.
    CachedAttention "cached_attention" { options: Attention, keys: usize as StateName, values: usize as StateName },
    /// `x, weights, slots, past, lengths`: a causal convolution that updates its window where it is kept.
    CachedConv "cached_conv" { state: usize as StateName },
    /// `q, k, v, decay, beta, slots, past, lengths`: a delta rule that updates its memory where it is kept.
    CachedDeltaRule "cached_delta_rule" { state: usize as StateName, tiled: bool },
}

/// From one list of arms, a method that lends some attributes and one that lends them to be changed.
macro_rules! parts {
    ($($(#[$doc:meta])* $get:ident -> $part:ty, $change:ident -> $held:ty { $($op:pat => $parts:expr,)* })*) => {$(
        $(#[$doc])*
        pub fn $get(&self) -> Vec<&$part> {
            match self { $($op => $parts,)* Self::Gradient { of, .. } => of.$get(), _ => Vec::new() }
        }

        /// The same parts, to be changed.
        pub fn $change(&mut self) -> Vec<&mut $held> {
            match self { $($op => $parts,)* Self::Gradient { of, .. } => of.$change(), _ => Vec::new() }
        }
    )*};
}

impl Op {
    /// Whether the op has no inputs because it is given or stored.
    pub const fn is_leaf(&self) -> bool {
        matches!(self, Self::Input { .. } | Self::Param { .. } | Self::Constant { .. })
    }

    /// Whether the op is a composite other than `gradient`, and so one that a `gradient` can be of.
    pub fn is_composite(&self) -> bool {
        Self::COMPOSITES.contains(&self.name())
    }

    pub(crate) const COMPOSITES: &[&str] = &[
        "rms_norm",
        "layer_norm",
        "softmax",
        "hadamard",
        "rope",
        "attention",
        "conv",
        "conv_transpose",
        "pool",
        "routed_matmul",
        "causal_conv",
        "delta_rule",
        "quantize",
        "dequantize",
        "fake_quantize",
        "cross_entropy",
    ];

    /// How many results a composite has.
    pub(crate) const fn results(&self) -> usize {
        if matches!(self, Self::CausalConv | Self::DeltaRule { .. }) { 2 } else { 1 }
    }

    /// Whether the op is one that only the compiler makes.
    pub const fn is_fused(&self) -> bool {
        matches!(
            self,
            Self::Project { .. }
                | Self::Convolve { .. }
                | Self::Elementwise { .. }
                | Self::CachedAttention { .. }
                | Self::CachedConv { .. }
                | Self::CachedDeltaRule { .. }
        )
    }

    /// Whether the op changes state, so that it must run even if nothing uses its result.
    pub const fn writes_state(&self) -> bool {
        matches!(
            self,
            Self::Append { .. } | Self::Store { .. } | Self::CachedConv { .. } | Self::CachedDeltaRule { .. }
        )
    }

    /// Whether the op reads or changes state, so that its place among such ops matters.
    pub const fn uses_state(&self) -> bool {
        self.writes_state() || matches!(self, Self::Read { .. } | Self::Load { .. } | Self::CachedAttention { .. })
    }

    parts! {
        /// The functions nested in this op.
        bodies -> Function, bodies_mut -> Arc<Function> {
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::While { body, .. } => vec![body],
        }

        /// The dims among the op's attributes.
        dims -> Dim, dims_mut -> Dim {
            Self::Input { ty: Type { shape, .. }, .. } => Vec::from_iter(shape),
            Self::Param { ty: Type { shape, .. }, .. } => Vec::from_iter(shape),
            Self::Size { dim } | Self::Iota { len: dim } => vec![dim],
            Self::Reshape { shape } | Self::Broadcast { shape } => Vec::from_iter(shape),
            Self::Conform { shape } | Self::Stretch { shape } => Vec::from_iter(shape),
            Self::Slice { start, len, .. } => vec![start, len],
            Self::Conv { windows, .. } | Self::ConvTranspose { windows, .. } | Self::Pool { windows, .. }
            | Self::Convolve { windows, .. } =>
                IntoIterator::into_iter(windows).flat_map(|Window { before, after, .. }| [before, after]).collect(),
        }

        /// The new symbols among the op's attributes.
        declares -> Name, declares_mut -> Name {
            Self::Read { size, .. } | Self::Measure { size } | Self::While { trips: Some(size), .. } => vec![size],
        }

        /// The states that the op uses.
        states -> usize, states_mut -> usize {
            Self::Append { state } | Self::Read { state, .. } => vec![state],
            Self::Load { state } | Self::Store { state } => vec![state],
            Self::CachedConv { state } | Self::CachedDeltaRule { state, .. } => vec![state],
            Self::CachedAttention { keys, values, .. } => vec![keys, values],
        }
    }

    /// The name to use in a message: `add` rather than `binary`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unary { kind } => kind.name(),
            Self::Binary { kind } => kind.name(),
            Self::Custom { op, .. } => op.name(),
            _ => self.name(),
        }
    }
}
