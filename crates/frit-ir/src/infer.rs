//! The types of each op's results, and what it asks of its inputs.

mod control;
mod windows;

use frit_base::{Result, bail, ensure, error};

use crate::{Attention, Binary, DType, Dim, Op, Reduction, State, StateKind, Type, Unary};

const MAX_HADAMARD: usize = 256;

pub(crate) fn infer(op: &Op, inputs: &[&Type], states: &[State]) -> Result<Vec<Type>> {
    let types = match (op, inputs) {
        (Op::If { then, otherwise }, [condition, arguments @ ..]) => {
            control::branch(condition, arguments, then, otherwise)?
        }
        (Op::While { body, trips, stacked }, [condition, arguments @ ..]) => {
            control::repeat(condition, arguments, body, trips.as_ref(), *stacked)?
        }
        (Op::CausalConv, &[x, weights, window, lengths]) => {
            let ([_, channels], [taps, _], [count]) =
                (axes("x", x)?, axes("the weights", weights)?, axes("the lengths", lengths)?);
            ensure!(taps.as_size().is_some_and(|taps| taps > 0), Graph, "it needs a fixed number of taps, not {taps}");
            float(x).and(segments(&[lengths])).and(expect("the weights", weights, x.with_shape([taps, channels])))?;
            expect("the window", window, x.with_shape([count, &(taps - 1), channels]))?;
            vec![x.clone(), window.clone()]
        }
        (Op::DeltaRule { .. }, &[q, k, v, decay, beta, memory, lengths]) => {
            let ([tokens, groups, height], [_, heads, width], [count]) =
                (axes("q", q)?, axes("v", v)?, axes("the lengths", lengths)?);
            ensure!(
                (heads % groups).as_number() == Some(0),
                Graph,
                "{heads} value heads cannot share {groups} key heads"
            );
            float(q).and(segments(&[lengths])).and(expect("k", k, q.clone()))?;
            expect("v", v, q.with_shape([tokens, heads, width]))?;
            expect("the decay", decay, q.with_shape([tokens, heads])).and(expect("beta", beta, decay.clone()))?;
            expect("the memory", memory, q.with_shape([count, heads, height, width]))?;
            vec![v.clone(), memory.clone()]
        }
        (Op::Store { state }, [value, lists @ ..]) if lists.len() == 3 => {
            segments(lists)?;
            expect("the value", value, stacked(&lists[0].shape[0], find(states, *state, true)?))?;
            Vec::new()
        }
        (Op::Gradient { of, by }, _) => {
            ensure!(of.is_composite(), Graph, "{} is not a composite", of.label());
            let (own, cotangents) = inputs.split_at(inputs.len().saturating_sub(of.results()));
            let results = infer(of, own, states)?;
            results
                .into_iter()
                .zip(cotangents)
                .try_for_each(|(ty, given)| float(&ty).and(expect("a cotangent", given, ty)))?;
            let fits = by.is_sorted_by(|a, b| a < b) && by.last().is_some_and(|&last| last < own.len());
            ensure!(fits, Graph, "{by:?} are not rising places among {} inputs", own.len());
            by.iter().map(|&place| float(own[place]).map(|()| own[place].clone())).collect::<Result<_>>()?
        }
        (Op::Custom { op, attributes }, _) => op.types(inputs, attributes)?,
        _ if op.is_fused() => {
            let parts = op.decomposition(inputs, states)?.unwrap_or_default();
            parts.outputs.iter().map(|&(_, id)| parts.ty(id).clone()).collect()
        }
        _ => vec![single(op, inputs, states)?],
    };
    types.iter().try_for_each(Type::check)?;
    ensure!(op.dims().into_iter().all(Dim::is_valid), Limit, "a size overflows or divides by zero");
    Ok(types)
}

fn single(op: &Op, inputs: &[&Type], states: &[State]) -> Result<Type> {
    Ok(match (op, inputs) {
        (Op::Input { ty, .. }, []) => ty.clone(),
        (Op::Param { ty, .. }, []) => {
            ensure!(ty.sizes().is_some(), Graph, "a param's shape must be numbers, not {:?}", ty.shape);
            ty.clone()
        }
        (Op::Constant { value }, []) => value.ty(),
        (Op::Size { .. }, []) => Type::of(DType::I64, &[]),
        (Op::Measure { .. }, &[x]) => expect("a size", x, Type::of(DType::I64, &[])).map(|()| x.clone())?,
        (Op::Iota { len }, []) => Type::new(DType::I64, [len]),
        (Op::Unary { kind }, &[x]) => {
            match kind {
                Unary::Not => bits(x),
                Unary::Neg | Unary::Abs | Unary::Relu => numeric(x),
                _ => float(x),
            }?;
            x.clone()
        }
        (Op::Binary { kind }, &[a, b]) => {
            same_dtype(inputs)?;
            match kind {
                Binary::And | Binary::Or | Binary::Xor => bits(a),
                Binary::ShiftLeft | Binary::ShiftRight => holds(a, a.dtype.is_integer(), "integers"),
                Binary::Equal => Ok(()),
                _ => numeric(a),
            }?;
            Type::new(if kind.compares() { DType::Bool } else { a.dtype }, broadcast(&a.shape, &b.shape)?)
        }
        (Op::Select, &[condition, a, b]) => {
            boolean(condition).and(same_dtype(&[a, b]))?;
            a.with_shape(broadcast(&condition.shape, &broadcast(&a.shape, &b.shape)?)?)
        }
        (Op::StopGradient, &[x]) => x.clone(),
        (Op::CrossEntropy, &[logits, labels]) => {
            let [rows, _] = float(logits).and(axes("the logits", logits))?;
            expect("the labels", labels, Type::new(DType::I64, [rows])).map(|()| logits.with_shape([rows]))?
        }
        (Op::Cast { to }, [x]) => x.with_dtype(*to),
        (Op::Reduce { axis, .. }, [x]) => numeric(x).and(replace(x, *axis, &[1.into()]))?,
        (Op::CumSum { axis }, &[x]) => numeric(x).and(size(x, *axis)).map(|_| x.clone())?,
        (Op::MatMul { transposed, int8 }, [a, b]) => matmul(a, b, *transposed, *int8)?,
        (Op::Reshape { shape }, [x]) => {
            // Multiplying symbols is slow, and most reshapes leave those axes as they are.
            let kept = x.shape.iter().zip(shape).take_while(|(a, b)| a == b).count();
            if Dim::product(&x.shape[kept..]) != Dim::product(&shape[kept..]) {
                let (from, to) = (x.count(), Dim::product(shape));
                ensure!(from == to, Graph, "{from} elements cannot take the shape {shape:?}, which holds {to}");
            }
            x.with_shape(shape)
        }
        (Op::Transpose { axes }, [x]) => {
            let permutes = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
            ensure!(permutes, Graph, "{axes:?} is not an order of {} axes", x.rank());
            x.with_shape(axes.iter().map(|&axis| &x.shape[axis]))
        }
        (Op::Broadcast { shape }, [x]) => {
            ensure!(broadcast(&x.shape, shape)? == *shape, Graph, "it does not broadcast to {shape:?}");
            x.with_shape(shape)
        }
        (Op::Conform { shape }, [x]) => x.with_shape(shape),
        (Op::Stretch { shape }, [x]) => {
            ensure!(x.rank() == shape.len(), Graph, "it must have as many axes as {shape:?}");
            x.with_shape(shape)
        }
        (Op::Slice { axis, start, len }, [x]) => {
            let whole = size(x, *axis)?;
            let inside =
                [start.clone(), whole - start - len].iter().all(|gap| gap.as_number().is_none_or(|gap| gap >= 0));
            ensure!(inside, Graph, "{len} entries from {start} do not lie within an axis of {whole}");
            replace(x, *axis, std::slice::from_ref(len))?
        }
        (Op::Concat { axis }, [first, ..]) => {
            same_dtype(inputs)?;
            let mut total = Dim::from(0);
            for part in inputs {
                let alike = replace(part, *axis, &[])? == replace(first, *axis, &[])?;
                ensure!(alike, Graph, "the parts may differ only along axis {axis}");
                total = total + &part.shape[*axis];
            }
            replace(first, *axis, &[total])?
        }
        (Op::Gather { axis }, [x, indices]) => integer(indices).and(replace(x, *axis, &indices.shape))?,
        (Op::Pick, [x, indices]) => {
            integer(indices)?;
            ensure!(rows(x)?.0 == rows(indices)?.0, Graph, "the indices may differ only along the last axis");
            indices.with_dtype(x.dtype)
        }
        (Op::Scatter { combine }, &[x, indices, updates]) => {
            let count = axes::<1>("the indices", indices)?;
            expect("the indices", indices, indices.with_dtype(DType::I64))?;
            expect("the updates", updates, replace(x, 0, count)?)?;
            combine.map_or(Ok(()), |_| numeric(x)).map(|()| x.clone())?
        }
        (Op::ArgSort { .. }, [x]) => numeric(x).and(rows(x)).map(|_| x.with_dtype(DType::I64))?,
        (Op::RmsNorm { .. }, [x, _]) | (Op::LayerNorm { .. }, [x, _, _]) | (Op::Softmax, [x]) => {
            let row = x.with_shape([float(x).and(rows(x))?.1]);
            inputs[1..]
                .iter()
                .zip(["the gain", "the bias"])
                .try_for_each(|(ty, what)| expect(what, ty, row.clone()))?;
            (*x).clone()
        }
        (&Op::Hadamard { block }, &[x]) => {
            ensure!(
                block.is_power_of_two() && block <= MAX_HADAMARD,
                Graph,
                "the block must be a power of two up to {MAX_HADAMARD}"
            );
            let width = float(x).and(rows(x))?.1;
            ensure!((width % block).as_number() == Some(0), Graph, "a row of {width} is not whole blocks of {block}");
            x.clone()
        }
        (Op::Rope { .. }, &[x, cos, sin]) => {
            let ([tokens, _, width], [_, pairs]) = (float(x).and(axes("x", x))?, axes("cos", cos)?);
            expect("cos", cos, x.with_shape([tokens, pairs])).and(expect("sin", sin, cos.clone()))?;
            let fits = (width - pairs * 2).as_size().is_some();
            ensure!(fits, Graph, "{pairs} pairs do not fit in a head of {width}");
            x.clone()
        }
        (Op::Attention { options }, [q, k, v, query_lengths, key_lengths, bias @ ..]) if bias.len() < 2 => {
            segments(&[query_lengths, key_lengths])?;
            attention(options, [q, k, v], &query_lengths.shape[0], bias.first().copied())?
        }
        (Op::Conv { windows, groups }, [x, weights]) => windows::conv(x, weights, windows, *groups)?,
        (Op::ConvTranspose { windows, groups }, [x, weights]) => windows::conv_transpose(x, weights, windows, *groups)?,
        (Op::Pool { kind, windows }, [x]) => {
            ensure!(matches!(kind, Reduction::Sum | Reduction::Max), Graph, "it takes the sum or the max");
            windows::pool(x, windows)?
        }
        (Op::RoutedMatMul { int8 }, &[x, weights, chosen]) => {
            let ([tokens, rows, _], [_, n, k], [_, choices]) =
                (axes("x", x)?, axes("the weights", weights)?, axes("the choices", chosen)?);
            expect("the choices", chosen, Type::new(DType::I64, [tokens, choices]))?;
            ensure!(
                rows == choices || rows.as_number() == Some(1),
                Graph,
                "x needs one row a token or {choices}, not {rows}"
            );
            matmul(x, &weights.with_shape([n, k]), true, *int8)?.with_shape([tokens, choices, n])
        }
        (Op::Quantize { axis } | Op::Dequantize { axis } | Op::FakeQuantize { axis }, &[x, scale, zero]) => {
            let narrow = zero.dtype.is_integer() && zero.dtype.size() < 8;
            float(scale).and(holds(zero, narrow, "a zero point of an integer type up to 32 bits"))?;
            let shape = if scale.rank() == 0 { None } else { Some(size(x, *axis)?) };
            expect("the scale", scale, scale.with_shape(shape)).and(expect(
                "the zero point",
                zero,
                zero.with_shape(shape),
            ))?;
            let (from, to) = match op {
                Op::Quantize { .. } => (scale, zero),
                Op::Dequantize { .. } => (zero, scale),
                _ => (scale, scale),
            };
            same_dtype(&[x, from]).map(|()| x.with_dtype(to.dtype))?
        }
        (Op::Load { state }, [slots, _]) => {
            segments(inputs)?;
            stacked(&slots.shape[0], find(states, *state, true)?)
        }
        (Op::Append { state }, &[new, slots, past, lengths]) => {
            let [tokens, _, _] = axes("the rows", new)?;
            expect("the rows", new, stacked(tokens, find(states, *state, false)?))?;
            segments(&[slots, past, lengths]).map(|()| lengths.clone())?
        }
        (Op::Read { state, size }, [_, _]) => {
            segments(inputs)?;
            stacked(&size.clone().into(), find(states, *state, false)?)
        }
        _ => bail!(Graph, "it does not take {} inputs", inputs.len()),
    })
}

fn matmul(a: &Type, b: &Type, transposed: bool, int8: bool) -> Result<Type> {
    numeric(a).and(same_dtype(&[a, b]))?;
    ensure!(!int8 || a.dtype == DType::F32, Graph, "only f32 activations can be rounded to int8");
    let ([a_stack @ .., m, k], [b_stack @ .., first, second]) = (a.shape.as_slice(), b.shape.as_slice()) else {
        bail!(Graph, "both sides need at least two axes");
    };
    let (inner, n) = if transposed { (second, first) } else { (first, second) };
    ensure!(k == inner, Graph, "the inner sizes differ: {k} and {inner}");
    Ok(a.with_shape(broadcast(a_stack, b_stack)?.iter().chain([m, n])))
}

fn attention(options: &Attention, [q, k, v]: [&Type; 3], segments: &Dim, bias: Option<&Type>) -> Result<Type> {
    let ([queries, heads, width], [keys, groups, _], [_, _, out]) = (axes("q", q)?, axes("k", k)?, axes("v", v)?);
    float(q).and(expect("k", k, q.with_shape([keys, groups, width])))?;
    expect("v", v, q.with_shape([keys, groups, out]))?;
    ensure!((heads % groups).as_number() == Some(0), Graph, "{heads} query heads cannot share {groups} key heads");
    ensure!(options.window != Some(0), Graph, "a window of 0 hides every key");
    if let Some(bias) = bias {
        let scores = match bias.shape.as_slice() {
            // Only a run knows how long the segments are.
            [_, _, queries, keys] => q.with_shape([segments, heads, queries, keys]),
            _ => q.with_shape([heads, queries, keys]),
        };
        let fits = bias.dtype == q.dtype && broadcast(&bias.shape, &scores.shape)? == scores.shape;
        ensure!(fits, Graph, "the bias must broadcast to {scores}");
    }
    Ok(q.with_shape([queries, heads, out]))
}

fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if dim.as_number() == Some(1) {
            *dim = other.clone();
        }
        ensure!(dim == other || other.as_number() == Some(1), Graph, "the sizes {dim} and {other} do not broadcast");
    }
    Ok(shape)
}

fn size(x: &Type, axis: usize) -> Result<&Dim> {
    x.shape.get(axis).ok_or_else(|| error!(Graph, "{x} has no axis {axis}"))
}

/// `x` with `dims` in the place of one axis.
fn replace(x: &Type, axis: usize, dims: &[Dim]) -> Result<Type> {
    size(x, axis)?;
    Ok(x.with_shape(x.shape[..axis].iter().chain(dims).chain(&x.shape[axis + 1..])))
}

/// The leading axes, and the last.
fn rows(x: &Type) -> Result<(&[Dim], &Dim)> {
    x.shape.split_last().map(|(last, outer)| (outer, last)).ok_or_else(|| error!(Graph, "it needs at least one axis"))
}

fn axes<'a, const N: usize>(what: &str, x: &'a Type) -> Result<&'a [Dim; N]> {
    x.shape.as_slice().try_into().map_err(|_| error!(Graph, "{what} must have {N} axes, not {}", x.rank()))
}

fn expect(what: &str, found: &Type, wanted: Type) -> Result<()> {
    ensure!(*found == wanted, Graph, "{what} must be {wanted}, not {found}");
    Ok(())
}

/// Vectors with one entry for each segment.
fn segments(lists: &[&Type]) -> Result<()> {
    let [count] = axes("a list of segments", lists[0])?;
    lists.iter().try_for_each(|list| expect("each list of segments", list, Type::new(DType::I64, [count])))
}

fn find(states: &[State], index: usize, recurrent: bool) -> Result<&State> {
    let state = states.get(index).ok_or_else(|| error!(Graph, "there is no state {index}"))?;
    let (name, kind) = (&state.name, state.kind.name());
    ensure!((state.kind == StateKind::Recurrent) == recurrent, Graph, "it cannot use the {kind} state '{name}'");
    Ok(state)
}

fn stacked(count: &Dim, state: &State) -> Type {
    Type::new(DType::F32, std::iter::once(count.clone()).chain(state.shape.iter().map(|&size| size.into())))
}

fn same_dtype(types: &[&Type]) -> Result<()> {
    ensure!(types.iter().all(|ty| ty.dtype == types[0].dtype), Graph, "the element types differ; cast one");
    Ok(())
}

fn holds(x: &Type, holds: bool, what: &str) -> Result<()> {
    ensure!(holds, Graph, "it needs {what}, not {}", x.dtype);
    Ok(())
}

fn float(x: &Type) -> Result<()> {
    holds(x, x.dtype.is_float(), "floats")
}

fn integer(x: &Type) -> Result<()> {
    holds(x, x.dtype.is_integer(), "integer indices")
}

fn numeric(x: &Type) -> Result<()> {
    holds(x, x.dtype != DType::Bool, "numbers")
}

fn boolean(x: &Type) -> Result<()> {
    holds(x, x.dtype == DType::Bool, "bool")
}

fn bits(x: &Type) -> Result<()> {
    holds(x, !x.dtype.is_float(), "bool or integers")
}
