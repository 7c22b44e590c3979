//! The ops of the builder.

use frit::{Attention, DType, Dim, Operand, Reduction, Segments, Value, Window};
use frit_base::{error, options};

use crate::building::{OwnGraph, Shape, Term};
use crate::macros::{derived, offered, rows};

type Values<'g> = Vec<Value<'g>>;

rows! { _cx:
    /// The graph that it is part of.
    Property Value.graph(x: Value) -> OwnGraph = OwnGraph::of(x);
    /// The type of the elements.
    Property Value.dtype(x: Value) -> &str = x.dtype().name();
    /// The size of each axis: a number, or text such as `2*rows`.
    Property Value.shape(x: Value) -> Vec<Dim> = x.shape();
    /// The size of one axis.
    Quick Value.dim(x: Value, axis: isize) -> Dim = x.dim(axis);
    /// Names this value, for messages and for the text form.
    Quick Value.named(x: Value, name: &str) -> Value = x.named(name);
    /// A number, as a scalar of this value's type.
    Quick Value.like(x: Value, number: f64) -> Value = Term::Float(number).into_value(x.graph(), x.dtype());

    /// The sum of each pair of elements, broadcast as in NumPy.
    Quick Value.add(x: Value, other: Term) -> Value = x + other;
    /// Each difference.
    Quick Value.sub(x: Value, other: Term) -> Value = x - other;
    /// Each product.
    Quick Value.mul(x: Value, other: Term) -> Value = x * other;
    /// Each quotient. Integers round toward zero.
    Quick Value.div(x: Value, other: Term) -> Value = x / other;
    /// What dividing leaves, with the sign of this value.
    Quick Value.rem(x: Value, other: Term) -> Value = x % other;
    /// Conjunction of `bool`s, or of each bit of integers.
    Quick Value.bit_and(x: Value, other: Term) -> Value = x & other;
    /// Disjunction, likewise.
    Quick Value.bit_or(x: Value, other: Term) -> Value = x | other;
    /// Exclusive disjunction, likewise.
    Quick Value.bit_xor(x: Value, other: Term) -> Value = x ^ other;
    /// Each element to the power of `other`.
    Quick Value.pow(x: Value, other: Term) -> Value = x.pow(other);
    /// The smaller of each pair of elements.
    Quick Value.minimum(x: Value, other: Term) -> Value = x.minimum(other);
    /// The larger of each pair of elements.
    Quick Value.maximum(x: Value, other: Term) -> Value = x.maximum(other);
    /// The bits of each integer, moved up by `other`.
    Quick Value.shift_left(x: Value, other: Term) -> Value = x.shift_left(other);
    /// The bits of each integer, moved down by `other`. The sign stays.
    Quick Value.shift_right(x: Value, other: Term) -> Value = x.shift_right(other);
    /// Where the elements are equal.
    Quick Value.equal(x: Value, other: Term) -> Value = x.equal(other);
    /// Where this value is less.
    Quick Value.less(x: Value, other: Term) -> Value = x.less(other);
    /// Where it is less or equal.
    Quick Value.less_equal(x: Value, other: Term) -> Value = x.less_equal(other);
    /// Where it is greater.
    Quick Value.greater(x: Value, other: Term) -> Value = x.greater(other);
    /// Where it is greater or equal.
    Quick Value.greater_equal(x: Value, other: Term) -> Value = x.greater_equal(other);

    /// Each element with its sign turned.
    Quick Value.neg(x: Value) -> Value = -x;
    /// Negation of `bool`s, or of each bit of integers.
    Quick Value.bit_not(x: Value) -> Value = !x;
    /// The magnitude of each element.
    Quick Value.abs(x: Value) -> Value = x.abs();
    /// Each element, or zero if it is negative.
    Quick Value.relu(x: Value) -> Value = x.relu();
    /// Rounds down.
    Quick Value.floor(x: Value) -> Value = x.floor();
    /// Rounds up.
    Quick Value.ceil(x: Value) -> Value = x.ceil();
    /// Rounds to nearest, ties to even.
    Quick Value.round(x: Value) -> Value = x.round();
    /// The square root of each element.
    Quick Value.sqrt(x: Value) -> Value = x.sqrt();
    /// `e` to the power of each element.
    Quick Value.exp(x: Value) -> Value = x.exp();
    /// The natural logarithm of each element.
    Quick Value.log(x: Value) -> Value = x.log();
    /// The sine of each element.
    Quick Value.sin(x: Value) -> Value = x.sin();
    /// The cosine of each element.
    Quick Value.cos(x: Value) -> Value = x.cos();
    /// The inverse tangent of each element.
    Quick Value.atan(x: Value) -> Value = x.atan();
    /// The hyperbolic tangent of each element.
    Quick Value.tanh(x: Value) -> Value = x.tanh();
    /// The error function of each element.
    Quick Value.erf(x: Value) -> Value = x.erf();
    /// `1 / (1 + e^-x)`.
    Quick Value.sigmoid(x: Value) -> Value = x.sigmoid();
    /// `x * sigmoid(x)`.
    Quick Value.silu(x: Value) -> Value = x.silu();
    /// The exact GELU.
    Quick Value.gelu(x: Value) -> Value = x.gelu();
    /// GELU's approximation by `tanh`.
    Quick Value.gelu_tanh(x: Value) -> Value = x.gelu_tanh();
    /// `log(1 + e^x)`.
    Quick Value.softplus(x: Value) -> Value = x.softplus();
    /// The elements in another type. Floats become integers by dropping the fraction and saturating.
    Quick Value.cast(x: Value, dtype: DType) -> Value = x.cast(dtype);
    /// The first operand where this value is true, and the second elsewhere.
    Quick Value.select(x: Value, if_true: Term, if_false: Term) -> Value = x.select(if_true, if_false);

    /// The sum along an axis, which is kept with size 1.
    Quick Value.sum(x: Value, axis: isize) -> Value = x.sum(axis);
    /// The product along an axis, which is kept with size 1.
    Quick Value.product(x: Value, axis: isize) -> Value = x.product(axis);
    /// The least element along an axis, which is kept with size 1.
    Quick Value.min(x: Value, axis: isize) -> Value = x.min(axis);
    /// The greatest element along an axis, which is kept with size 1.
    Quick Value.max(x: Value, axis: isize) -> Value = x.max(axis);
    /// The mean along an axis, which is kept with size 1.
    Quick Value.mean(x: Value, axis: isize) -> Value = x.mean(axis);
    /// Running sums along an axis.
    Quick Value.cumsum(x: Value, axis: isize) -> Value = x.cumsum(axis);
    /// The matrix product of `[.., m, k]` and `[.., k, n]`.
    Quick Value.matmul(x: Value, other: Value) -> Value = x.matmul(other);
    /// The product with the transpose of a weight of `[outputs, inputs]`.
    Quick Value.linear(x: Value, weight: Value) -> Value = x.linear(weight);

    /// The same elements in another shape. One size may be -1, which takes what the others leave.
    Quick Value.reshape(x: Value, shape: Shape) -> Value = x.reshape(shape.0);
    /// Inserts an axis of size 1.
    Quick Value.unsqueeze(x: Value, axis: isize) -> Value = x.unsqueeze(axis);
    /// Removes an axis of size 1.
    Quick Value.squeeze(x: Value, axis: isize) -> Value = x.squeeze(axis);
    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this value.
    Quick Value.transpose(x: Value, axes: Vec<usize>) -> Value = x.transpose(axes);
    /// Repeats along new leading axes and along those of size 1.
    Quick Value.broadcast(x: Value, shape: Shape) -> Value = x.broadcast(shape.0);
    /// A reshape whose number of elements is checked in each run instead.
    Quick Value.conform(x: Value, shape: Shape) -> Value = x.conform(shape.0);
    /// A broadcast to as many axes, whose sizes are checked in each run instead.
    Quick Value.stretch(x: Value, shape: Shape) -> Value = x.stretch(shape.0);
    /// This `i64` scalar as a size for the ops that follow. It is a new symbol of this name.
    Quick Value.measure(x: Value, name: &str) -> Dim = x.measure(name);
    /// So many entries of an axis, from a start.
    Quick Value.slice(x: Value, axis: isize, start: Dim, count: Dim) -> Value = x.slice(axis, start, count);
    /// Joins this value and others along an axis.
    Quick Value.concat(x: Value, others: Values, axis: isize) -> Value = x.concat(&others, axis);
    /// The entries of an axis that the indices name. An index out of range is an error.
    Quick Value.gather(x: Value, axis: isize, indices: Value) -> Value = x.gather(axis, indices);
    /// From each row, the elements that the same row of indices names.
    Quick Value.pick(x: Value, indices: Value) -> Value = x.pick(indices);
    /// Replaces the entries of the first axis that the indices name, or combines them by `sum`, `product`, `min` or `max`.
    Quick Value.scatter(x: Value, indices: Value, updates: Value, combine: Option<Reduction>) -> Value =
        x.scatter(indices, updates, combine);
    /// The indices that sort each row. Ties keep their order.
    Quick Value.argsort(x: Value, descending: Option<bool>) -> Value = x.argsort(descending.unwrap_or(false));

    /// Each row over its root mean square, times the gain.
    Quick Value.rms_norm(x: Value, gain: Value, epsilon: f32) -> Value = x.rms_norm(gain, epsilon);
    /// Each row brought to mean 0 and variance 1, times the gain, plus the bias.
    Quick Value.layer_norm(x: Value, gain: Value, bias: Value, epsilon: f32) -> Value = x.layer_norm(gain, bias, epsilon);
    /// The softmax of each row.
    Quick Value.softmax(x: Value) -> Value = x.softmax();
    /// For each row of these logits, minus the logarithm of its softmax at its `i64` label.
    Quick Value.cross_entropy(x: Value, labels: Value) -> Value = x.cross_entropy(labels);
    /// Rotates each block of a row by a Hadamard matrix.
    Quick Value.hadamard(x: Value, block: usize) -> Value = x.hadamard(block);
    /// Rotary position embedding of `[tokens, heads, width]`, by tables of `[tokens, pairs]`.
    Quick Value.rope(x: Value, cos: Value, sin: Value, adjacent: bool) -> Value = x.rope(cos, sin, adjacent);
    /// Attention of these queries within segments of the given lengths. All three are `[tokens, heads, width]`.
    Quick Value.attention(
        x: Value, keys: Value, values: Value, query_lengths: Value, key_lengths: Value, bias: Option<Value>, options: Sight
    ) -> Value = x.attention(keys, values, query_lengths, key_lengths, bias, options.of(x)?);
    /// Appends keys and values to a new cache of this name, and lets these queries attend to all that their slots hold.
    Quick Value.attend(
        x: Value, name: &str, keys: Value, values: Value, slots: Value, past: Value, lengths: Value, options: Sight
    ) -> Value = {
        let cache = x.graph().cache(name, size(keys, 1)?, size(keys, 2)?, size(values, 2)?);
        cache.attend(x, keys, values, Segments { slots, past, lengths }, options.of(x)?)
    };
    /// Convolves `[batch, space.., channels]` with weights of `[outputs, taps * channels / groups]`.
    Quick Value.conv(x: Value, weights: Value, windows: Vec<Window>, groups: Option<usize>) -> Value =
        x.conv(weights, &windows, groups.unwrap_or(1));
    /// The transposed convolution with weights of `[taps * outputs, channels / groups]`.
    Quick Value.conv_transpose(x: Value, weights: Value, windows: Vec<Window>, groups: Option<usize>) -> Value =
        x.conv_transpose(weights, &windows, groups.unwrap_or(1));
    /// The `sum` or the `max` of each window of `[batch, space.., channels]`.
    Quick Value.pool(x: Value, reduction: Reduction, windows: Vec<Window>) -> Value = x.pool(reduction, &windows);
    /// Each row of `[tokens, choices or 1, inputs]` through its chosen expert among weights of `[experts, outputs, inputs]`.
    Quick Value.routed_linear(x: Value, weights: Value, chosen: Value) -> Value = x.routed_linear(weights, chosen);
    /// Convolves each channel of `[tokens, channels]` along its sequence. The earlier tokens are a state of this name.
    Quick Value.causal_conv(x: Value, name: &str, weights: Value, slots: Value, past: Value, lengths: Value) -> Value =
        x.causal_conv(name, weights, Segments { slots, past, lengths });
    /// The gated delta rule for these queries, with its memory in a state of this name.
    Quick Value.delta_rule(
        x: Value, name: &str, keys: Value, values: Value, decay: Value, beta: Value, tiled: bool, slots: Value, past: Value,
        lengths: Value
    ) -> Value = x.delta_rule(name, keys, values, decay, beta, tiled, Segments { slots, past, lengths });
    /// `round(x / scale) + zero`, saturated to the type of the zero point. Both are scalars, or vectors along the axis.
    Quick Value.quantize(x: Value, scale: Value, zero: Value, axis: isize) -> Value = x.quantize(scale, zero, axis);
    /// `(x - zero) * scale`.
    Quick Value.dequantize(x: Value, scale: Value, zero: Value, axis: isize) -> Value = x.dequantize(scale, zero, axis);
    /// What is left after quantizing and dequantizing. Gradients pass straight through.
    Quick Value.fake_quantize(x: Value, scale: Value, zero: Value, axis: isize) -> Value = x.fake_quantize(scale, zero, axis);

    /// The gradient of this value, which must have one element, by each of the inputs.
    Quick Value.grad(x: Value, inputs: Values) -> Values = x.grad(&inputs);
    /// The Hessian of this value, which must have one element, times a vector for each of the inputs.
    Quick Value.hvp(x: Value, inputs: Values, vectors: Values) -> Values = x.hvp(&inputs, &vectors);
    /// The same elements, through which no gradient passes.
    Quick Value.stop_gradient(x: Value) -> Value = x.stop_gradient();
    /// The elements of the rounded value, with the gradient of this one.
    Quick Value.straight_through(x: Value, rounded: Value) -> Value = x.straight_through(rounded);
}

fn size(x: Value<'_>, axis: isize) -> frit::Result<usize> {
    x.dim(axis).as_size().ok_or_else(|| error!(Graph, "axis {axis} of {x:?} must have a number for its size"))
}

options! {
    /// [`Attention`], with defaults.
    Sight {
        /// Multiplies the scores. The default is one over the root of a head's width.
        scale: Option<f32>,
        /// Hides the keys after a query's own.
        causal: bool,
        /// Hides the keys this far from the query, or further.
        window: Option<usize>,
    }
}

impl Sight {
    fn of(self, queries: Value<'_>) -> frit::Result<Attention> {
        let scale = self.scale.map_or_else(|| size(queries, -1).map(|width| (width as f32).sqrt().recip()), Ok)?;
        Ok(if self.causal { Attention::causal(scale) } else { Attention::full(scale) }.window(self.window))
    }
}

options! {
    /// A [`Window`], with defaults.
    Taps {
        /// The number of taps, which must be set.
        size: usize,
        /// The distance between one place of the window and the next. The default is 1.
        stride: Option<usize>,
        /// The distance between taps. The default is 1.
        dilation: Option<usize>,
        /// The padding at the start of the axis.
        before: Option<Dim>,
        /// The padding at its end.
        after: Option<Dim>,
    }
}

offered! {
    /// Which keys a query sees, and how sharply.
    AttentionOptions: Sight { scale causal window }
    /// How a convolution or a pool moves along one spatial axis.
    Window: Taps { size stride dilation before after }
}

derived! {
    Window: Taps = |taps: Taps| {
        let [before, after] = [taps.before, taps.after].map(|padding| padding.unwrap_or(0.into()));
        Ok(Window::new(taps.size).stride(taps.stride.unwrap_or(1)).dilation(taps.dilation.unwrap_or(1)).padding(before, after))
    };
}
