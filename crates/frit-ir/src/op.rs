use std::sync::Arc;

use frit_base::Result;

use crate::text::{Parser, Printer, StateName, read_fields, write_fields};
use crate::{DType, Dim, Function, Name, Type, Weight};

macro_rules! kinds {
    ($(#[$doc:meta])* $kind:ident { $($(#[$mark:meta])? $variant:ident $name:literal $meaning:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $kind {
            $(#[doc = $meaning] $(#[$mark])? $variant,)*
        }

        impl $kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What it is called.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

pub(crate) use kinds;

kinds! {
    /// A function of one element.
    Unary {
        Neg "neg" "`-x`.",
        Abs "abs" "The magnitude.",
        Relu "relu" "`max(x, 0)`.",
        Not "not" "Logical negation.",
        Floor "floor" "Rounds down.",
        Ceil "ceil" "Rounds up.",
        Round "round" "Rounds to nearest, ties to even.",
        Sqrt "sqrt" "The square root.",
        Exp "exp" "`e^x`.",
        Log "log" "The natural logarithm.",
        Sin "sin" "The sine.",
        Cos "cos" "The cosine.",
        Tanh "tanh" "The hyperbolic tangent.",
        Erf "erf" "The error function.",
        Sigmoid "sigmoid" "`1 / (1 + e^-x)`.",
        Silu "silu" "`x * sigmoid(x)`.",
        Gelu "gelu" "`x` times the normal distribution function of `x`.",
        GeluTanh "gelu_tanh" "GELU's approximation by `tanh`.",
        Softplus "softplus" "`log(1 + e^x)`.",
    }
}

kinds! {
    /// A function of two elements. Integers wrap around.
    Binary {
        Add "add" "`a + b`.",
        Sub "sub" "`a - b`.",
        Mul "mul" "`a * b`.",
        Div "div" "`a / b`. Integers round toward zero, and dividing one by zero is an error.",
        Rem "rem" "What `div` leaves, with the sign of `a`.",
        Pow "pow" "`a^b`, of floats.",
        Min "min" "The smaller, or NaN if either is.",
        Max "max" "The larger, or NaN if either is.",
        Equal "equal" "`a == b`.",
        Less "less" "`a < b`.",
        LessEqual "less_equal" "`a <= b`.",
        And "and" "Logical conjunction.",
        Or "or" "Logical disjunction.",
    }
}

kinds! {
    /// A way to combine the elements along an axis.
    Reduction {
        Sum "sum" "Their sum.",
        Product "product" "Their product.",
        Min "min" "The least, or NaN if any is.",
        Max "max" "The greatest, or NaN if any is.",
    }
}

impl Binary {
    /// Whether the result is a `bool` whatever the operands are.
    pub const fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }
}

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

/// One matmul of a [projection](Op::Project): `activation(x @ weight^T + bias) + residual`.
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
    /// `x`: `len` entries of `axis` from `start`.
    Slice "slice" { axis: usize, start: Dim, len: Dim },
    /// `parts...`: joined along `axis`.
    Concat "concat" { axis: usize },
    /// `x, indices`: the entries of `axis` that the indices name. The indices' axes take its place.
    Gather "gather" { axis: usize },
    /// `x[.., n], indices[.., k]`: from each row of `x`, the elements that its row of indices names.
    Pick "pick",
    /// `x`: the indices that sort each row. Ties keep their order, and NaN is the greatest.
    ArgSort "argsort" { descending: bool },
    /// `condition, arguments...`: the outputs of one of two functions of the arguments.
    If "if" { then: Arc<Function>, otherwise: Arc<Function> },
    /// `condition, arguments...`: while the condition holds, `body` maps the arguments to a new
    /// condition and new values for the first of them. The result is those values at the end.
    While "while" { body: Arc<Function> },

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
    Attention "attention" { options: Attention },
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
            match self { $($op => $parts,)* _ => Vec::new() }
        }

        pub(crate) fn $change(&mut self) -> Vec<&mut $held> {
            match self { $($op => $parts,)* _ => Vec::new() }
        }
    )*};
}

impl Op {
    /// Whether the op has no inputs because it is given or stored.
    pub const fn is_leaf(&self) -> bool {
        matches!(self, Self::Input { .. } | Self::Param { .. } | Self::Constant { .. })
    }

    /// Whether the op is one that only the compiler makes.
    pub const fn is_fused(&self) -> bool {
        matches!(
            self,
            Self::Project { .. }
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
            Self::While { body } => vec![body],
        }

        /// The dims among the op's attributes.
        dims -> Dim, dims_mut -> Dim {
            Self::Input { ty: Type { shape, .. }, .. } => Vec::from_iter(shape),
            Self::Param { ty: Type { shape, .. }, .. } => Vec::from_iter(shape),
            Self::Size { dim } | Self::Iota { len: dim } => vec![dim],
            Self::Reshape { shape } | Self::Broadcast { shape } => Vec::from_iter(shape),
            Self::Slice { start, len, .. } => vec![start, len],
        }

        /// The states that the op uses.
        states -> usize, states_mut -> usize {
            Self::Append { state } | Self::Read { state, .. } => vec![state],
            Self::Load { state } | Self::Store { state } => vec![state],
            Self::CachedConv { state } | Self::CachedDeltaRule { state, .. } => vec![state],
            Self::CachedAttention { keys, values, .. } => vec![keys, values],
        }
    }

    /// Calls `visit` with each symbol in the op's dims and in its bodies.
    pub(crate) fn for_each_symbol(&self, visit: &mut dyn FnMut(&Name)) {
        self.dims().into_iter().for_each(|dim| dim.for_each_symbol(visit));
        self.bodies().into_iter().flat_map(Function::nodes).for_each(|node| node.op.for_each_symbol(visit));
    }

    /// The name to use in a message: `add` rather than `binary`.
    pub const fn label(&self) -> &'static str {
        match self {
            Self::Unary { kind } => kind.name(),
            Self::Binary { kind } => kind.name(),
            _ => self.name(),
        }
    }
}
