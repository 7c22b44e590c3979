//! Windows, Fourier transforms and mel filters.

use std::f64::consts::TAU;

use frit_base::{Result, ensure};
use frit_ir::{DType, Dim, Value, dims};

use super::Rule::{self, One};
use super::common::{dims_before, flatten_from, number, rank, transposed, widen};
use crate::onnx::node::{Node, axis_of, move_axis, scalar};

pub const OPS: &[(&str, Rule)] = &[
    ("HannWindow", One(|n| window(n, &[0.5, -0.5]))),
    ("HammingWindow", One(hamming)),
    ("BlackmanWindow", One(|n| window(n, &[0.42, -0.5, 0.08]))),
    ("DFT", One(dft)),
    ("STFT", One(stft)),
    ("MelWeightMatrix", One(mel_weights)),
];

/// The longest transform that is one matrix. A longer one is split by the factors of its length.
const DIRECT: usize = 512;

/// A sum of cosines, with these `weights` for the harmonics from zero up.
fn window<'g>(n: &Node<'g>, weights: &[f64]) -> Result<Value<'g>> {
    let size = n.measure(n.input(0)?);
    let index = n.graph.iota(&size).cast(DType::F64);
    let angle = index * number(index, TAU) / (size - i64::from(!n.get("periodic", true)?));
    let add = |sum, (harmonic, &weight): (i64, _)| (angle * harmonic).cos() * number(angle, weight) + sum;
    Ok((0..).zip(weights).fold(number(angle, 0.0), add).cast(n.get("output_datatype", DType::F32)?))
}

fn hamming<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (alpha, beta): (f32, f32) = if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    window(n, &[n.get("alpha", alpha)?.into(), (-n.get("beta", beta)?).into()])
}

#[derive(Clone, Copy)]
struct Complex<'g> {
    real: Value<'g>,
    imaginary: Option<Value<'g>>,
}

impl<'g> Complex<'g> {
    /// From a tensor whose last axis has a real part and perhaps an imaginary one.
    fn split(n: &Node<'g>, x: Value<'g>) -> Result<Self> {
        let (parts, part) = (n.fixed(&x.dim(-1))?, |index: usize| widen(x).slice(-1, index, 1).squeeze(-1));
        ensure!(matches!(parts, 1 | 2), Graph, "the last axis must be 1 or 2, not {parts}");
        Ok(Self { real: part(0), imaginary: (parts == 2).then(|| part(1)) })
    }

    fn join(self) -> Value<'g> {
        self.real.unsqueeze(-1).concat(self.imaginary.map(|part| part.unsqueeze(-1)).as_slice(), -1)
    }

    fn map(self, function: impl Fn(Value<'g>) -> Value<'g>) -> Self {
        Self { real: function(self.real), imaginary: self.imaginary.map(function) }
    }

    /// The `product` with the `[rows, columns]` roots of unity `e^(turn i row column / len)`.
    fn rotated(self, sizes: [&Dim; 2], len: &Dim, turn: f64, product: fn(Value<'g>, Value<'g>) -> Value<'g>) -> Self {
        let [row, column] = sizes.map(|size| self.real.graph().iota(size));
        let steps = (row.unsqueeze(1) * column % len.clone()).cast(DType::F64);
        let angle = steps * number(steps, turn) / len.clone();
        let [cos, sin] = [angle.cos(), angle.sin()].map(|part| part.cast(self.real.dtype()));
        let (real, imaginary) = (product(self.real, cos), product(self.real, sin));
        match self.imaginary {
            Some(own) => Self { real: real - product(own, sin), imaginary: Some(imaginary + product(own, cos)) },
            None => Self { real, imaginary: Some(imaginary) },
        }
    }

    /// The first `bins` of each row's transform, by Cooley and Tukey's splitting.
    fn transformed(self, bins: &Dim, turn: f64) -> Self {
        let (len, stack) = (self.real.dim(-1), dims_before(self.real, rank(self.real).saturating_sub(1)));
        let long = len.as_size().filter(|&len| len > DIRECT);
        let Some(factor) = long.and_then(|len| (2..=64).rev().find(|&factor| len.is_multiple_of(factor))) else {
            let rows = self.map(|part| part.unsqueeze(0));
            return rows.rotated([bins, &len], &len, turn, Value::linear).map(|part| part.squeeze(0));
        };
        let (factor, rest) = (Dim::from(factor), &len / factor);
        let columns = self.map(|part| transposed(part.reshape([stack.clone(), dims![&factor, &rest]].concat())));
        let turned = columns.transformed(&factor, turn).rotated([&rest, &factor], &len, turn, |a, b| a * b);
        let whole = turned.map(transposed).transformed(&rest, turn);
        whole.map(|part| flatten_from(transposed(part), stack.len()).slice(-1, 0, bins))
    }
}

fn dft<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let (x, inverse, onesided) = (n.input(0)?, n.get("inverse", false)?, n.get("onesided", false)?);
    let axis = n.optional(2).map_or_else(|| n.get("axis", if n.opset < 20 { 1 } else { -2 }), |axis| n.int(axis))?;
    let axis = axis_of(axis, rank(x))?;
    ensure!(axis + 1 < rank(x), Graph, "the last axis holds the parts of complex numbers");
    let (last, given) = (rank(x) - 2, x.dim(axis as isize));
    let len =
        n.optional(1).map_or(if inverse && onesided { (&given - 1) * 2 } else { given.clone() }, |len| n.measure(len));
    let (half, rows) = (&len / 2 + 1, Complex::split(n, move_axis(x, axis, last))?);
    let fitted = |size: &Dim| {
        let lack = (size - &given).at_least(0);
        rows.map(|part| n.pad(part, last as isize, &0.into(), &lack, number(part, 0.0)).slice(-1, 0, size))
    };
    let y = match (inverse, onesided) {
        (false, _) => fitted(&len).transformed(if onesided { &half } else { &len }, -TAU).join(),
        (true, false) => fitted(&len).transformed(&len, TAU).join() / len,
        (true, true) => {
            // The upper half of a real signal's spectrum is the conjugate of the lower.
            let bin = n.graph.iota(&len);
            let mirrored = fitted(&half).map(|part| part.gather(-1, bin.minimum(-bin + len.clone())));
            let imaginary = mirrored.imaginary.map(|part| bin.less(half).select(part, -part));
            Complex { imaginary, ..mirrored }.transformed(&len, TAU).real.unsqueeze(-1) / len
        }
    };
    Ok(move_axis(y, last, axis).cast(x.dtype()))
}

fn stft<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let ([x, step], window) = (n.inputs()?, n.optional(2));
    let x = if rank(x) == 2 { x.unsqueeze(2) } else { x };
    let ([_, samples, _], step) = (n.shape(x)?, n.measure(step));
    let len = n.optional(3).map(|len| n.measure(len)).or(window.map(|window| window.dim(0))).unwrap_or(samples.clone());
    let starts = n.graph.iota((samples - &len) / &step + 1) * step;
    let mut frames = Complex::split(n, x.gather(1, starts.unsqueeze(1) + n.graph.iota(&len)))?;
    if let Some(window) = window {
        frames = frames.map(|part| part * n.conform(widen(window), std::slice::from_ref(&len)));
    }
    let bins = if n.get("onesided", true)? { &len / 2 + 1 } else { len };
    Ok(frames.transformed(&bins, -TAU).join().cast(x.dtype()))
}

/// Triangles between whole bins. Mels are a multiple of `log(700 + hertz)` and a constant, which both cancel.
fn mel_weights<'g>(n: &Node<'g>) -> Result<Value<'g>> {
    let [count, len, rate, lowest, highest] = n.inputs()?;
    let (count, len) = (n.measure(count), n.measure(len));
    let [rate, lowest, highest] = [rate, lowest, highest].map(|value| scalar(value).cast(DType::F64));
    let part = n.graph.iota(&count + 2).cast(DType::F64) / (&count + 2);
    let hertz = (lowest + 700.0) * ((highest + 700.0) / (lowest + 700.0)).pow(part) - 700.0;
    let edges = (hertz * (&len + 1) / rate).floor();
    let [left, peak, right] = [0, 1, 2].map(|first| edges.slice(0, first, &count));
    let bin = n.graph.iota(len / 2 + 1).cast(DType::F64).unsqueeze(1);
    let slope =
        bin.less(peak).select((peak - bin) / (peak - left).maximum(1), (bin - peak) / (right - peak).maximum(1));
    Ok((1.0 - slope).relu().cast(n.get("output_datatype", DType::F32)?))
}
