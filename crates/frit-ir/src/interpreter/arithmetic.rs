//! Ops that compute.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use frit_base::{Result, ensure};
use frit_quant::activations;

use super::movement::{around, checked};
use crate::{Binary, DType, Reduction, Tensor, Unary};

/// A type that is wide enough to compute in.
trait Number: Copy + PartialOrd + From<bool> {
    fn read(tensor: &Tensor) -> Vec<Self>;
    fn write(dtype: DType, shape: &[usize], values: Vec<Self>) -> Tensor;
    /// An operation that does not compare.
    fn calculate(self, kind: Binary, other: Self) -> Self;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn apply(self, kind: Binary, other: Self) -> Self {
        match kind {
            Binary::Min if self < other || self.is_nan() => self,
            Binary::Max if self > other || self.is_nan() => self,
            Binary::Min | Binary::Max => other,
            Binary::Equal => (self == other).into(),
            Binary::Less => (self < other).into(),
            Binary::LessEqual => (self <= other).into(),
            _ => self.calculate(kind, other),
        }
    }
}

impl Number for f64 {
    fn read(tensor: &Tensor) -> Vec<Self> {
        tensor.to_f64()
    }

    fn write(dtype: DType, shape: &[usize], values: Vec<Self>) -> Tensor {
        Tensor::from_f64(dtype, shape, values)
    }

    #[inline]
    fn calculate(self, kind: Binary, other: Self) -> Self {
        match kind {
            Binary::Add => self + other,
            Binary::Sub => self - other,
            Binary::Mul => self * other,
            Binary::Div => self / other,
            Binary::Rem => self % other,
            _ => libm::pow(self, other),
        }
    }
}

impl Number for i128 {
    fn read(tensor: &Tensor) -> Vec<Self> {
        tensor.to_i128()
    }

    fn write(dtype: DType, shape: &[usize], values: Vec<Self>) -> Tensor {
        Tensor::from_i128(dtype, shape, values)
    }

    #[inline]
    fn calculate(self, kind: Binary, other: Self) -> Self {
        match kind {
            Binary::Add => self.wrapping_add(other),
            Binary::Sub => self.wrapping_sub(other),
            Binary::Mul => self.wrapping_mul(other),
            Binary::Div => self / other,
            Binary::Rem => self % other,
            Binary::And => self & other,
            Binary::Or => self | other,
            Binary::Xor => self ^ other,
            Binary::ShiftLeft | Binary::ShiftRight => {
                let by = if (0..64).contains(&other) { other } else { 64 };
                if kind == Binary::ShiftLeft { self << by } else { self >> by }
            }
            _ if other < 0 && self.abs() != 1 => 0,
            _ => (0..64).rev().fold(1, |power: Self, bit| {
                power.wrapping_mul(power).wrapping_mul(if other.abs() >> bit & 1 == 1 { self } else { 1 })
            }),
        }
    }
}

/// Calls a function that is generic over [`Number`] with the one that suits a tensor.
macro_rules! widened {
    ($tensor:expr, $function:ident $arguments:tt) => {
        if $tensor.dtype().is_float() { $function::<f64> $arguments } else { $function::<i128> $arguments }
    };
}

impl Unary {
    /// The function's value. `libm` gives the same bits on every machine.
    pub fn apply(self, x: f64) -> f64 {
        let sigmoid = |x: f64| 1.0 / (1.0 + libm::exp(-x));
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Relu => x.apply(Binary::Max, 0.0),
            Self::Not => (x == 0.0).into(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => libm::exp(x),
            Self::Log => libm::log(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Atan => libm::atan(x),
            Self::Tanh => libm::tanh(x),
            Self::Erf => libm::erf(x),
            Self::Sigmoid => sigmoid(x),
            Self::Silu => x * sigmoid(x),
            Self::Gelu => x * 0.5 * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => x * sigmoid(2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
            Self::Softplus => x.apply(Binary::Max, 0.0) + libm::log1p(libm::exp(-x.abs())),
        }
    }
}

impl Binary {
    /// The function's value for floats.
    pub fn apply(self, a: f64, b: f64) -> f64 {
        a.apply(self, b)
    }
}

pub(super) fn unary(kind: Unary, x: &Tensor) -> Tensor {
    if !x.dtype().is_integer() {
        return Tensor::from_f64(x.dtype(), x.shape(), x.to_f64().into_iter().map(|x| kind.apply(x)));
    }
    let apply = |x: i128| match kind {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Not => !x,
        _ => x.max(0),
    };
    Tensor::from_i128(x.dtype(), x.shape(), x.to_i128().into_iter().map(apply).collect())
}

pub(super) fn binary(kind: Binary, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    fn each<N: Number>(kind: Binary, a: &Tensor, b: &Tensor) -> Tensor {
        let values = N::read(a).into_iter().zip(N::read(b)).map(|(a, b)| a.apply(kind, b));
        N::write(if kind.compares() { DType::Bool } else { a.dtype() }, a.shape(), values.collect())
    }
    let divides = matches!(kind, Binary::Div | Binary::Rem) && b.dtype().is_integer();
    ensure!(!divides || !b.to_i128().contains(&0), Input, "an integer is divided by zero");
    Ok(widened!(a, each(kind, a, b)))
}

pub(super) fn cast(x: &Tensor, to: DType) -> Tensor {
    // An `f64` is the quicker way, and holds any integer of up to 32 bits.
    if x.dtype().is_float() || (to.is_float() && x.dtype().size() <= 4) {
        Tensor::from_f64(to, x.shape(), x.to_f64())
    } else {
        Tensor::from_i128(to, x.shape(), x.to_i128())
    }
}

pub(super) fn reduce(kind: Reduction, x: &Tensor, axis: usize, shape: &[usize]) -> Tensor {
    fn each<N: Number>(kind: Reduction, x: &Tensor, axis: usize, shape: &[usize]) -> Tensor {
        let start = N::read(&Tensor::from_f64(x.dtype(), &[], [kind.identity()]))[0];
        let (outer, size, inner) = around(x.shape(), axis);
        let mut results = vec![start; outer * inner];
        for (index, value) in N::read(x).into_iter().enumerate() {
            let result = &mut results[index / inner / size * inner + index % inner];
            *result = result.apply(kind.step(), value);
        }
        N::write(x.dtype(), shape, results)
    }
    widened!(x, each(kind, x, axis, shape))
}

pub(super) fn cumsum(x: &Tensor, axis: usize) -> Tensor {
    fn each<N: Number>(x: &Tensor, axis: usize) -> Tensor {
        let ((_, size, inner), mut values) = (around(x.shape(), axis), N::read(x));
        for index in (0..values.len()).filter(|index| index / inner % size > 0) {
            values[index] = values[index - inner].apply(Binary::Add, values[index]);
        }
        N::write(x.dtype(), x.shape(), values)
    }
    widened!(x, each(x, axis))
}

pub(super) fn scatter(kind: Reduction, x: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
    fn each<N: Number>(kind: Reduction, x: &Tensor, indices: &[usize], updates: &Tensor) -> Tensor {
        let (inner, mut values) = (around(x.shape(), 0).2, N::read(x));
        for (at, update) in N::read(updates).into_iter().enumerate() {
            let value = &mut values[indices[at / inner] * inner + at % inner];
            *value = value.apply(kind.step(), update);
        }
        N::write(x.dtype(), x.shape(), values)
    }
    let indices = checked(indices, x.shape()[0])?;
    Ok(widened!(x, each(kind, x, &indices, updates)))
}

/// Which matrix of `x` is broadcast to matrix `index` of a `stack`.
fn matrix_of(x: &Tensor, stack: &[usize], mut index: usize) -> usize {
    let (mut matrix, mut stride) = (0, 1);
    for (own, size) in x.shape().iter().rev().skip(2).zip(stack.iter().rev()) {
        (matrix, stride, index) = (matrix + index % size % own * stride, stride * own, index / size);
    }
    matrix
}

pub(super) fn matmul(a: &Tensor, b: &Tensor, transposed: bool, int8: bool, shape: &[usize]) -> Result<Tensor> {
    fn each<N: Number>(a: &Tensor, b: &Tensor, transposed: bool, shape: &[usize]) -> Tensor {
        let (stack, &[m, n]) = shape.split_last_chunk().unwrap_or((&[], &[0, 0]));
        let (k, left, right) = (a.shape()[a.shape().len() - 1], N::read(a), N::read(b));
        let (column_step, inner_step) = if transposed { (k, 1) } else { (1, n) };
        let dot = |index: usize| {
            let [first, second] = [a, b].map(|x| matrix_of(x, stack, index / n / m));
            let (row, column) = ((first * m + index / n % m) * k, second * k * n + index % n * column_step);
            let products = (0..k).map(|i| left[row + i].calculate(Binary::Mul, right[column + i * inner_step]));
            products.fold(N::from(false), |sum, product| sum.calculate(Binary::Add, product))
        };
        N::write(a.dtype(), shape, (0..shape.iter().product()).map(dot).collect())
    }
    let mut a = a.clone();
    if int8 {
        let mut values = a.values::<f32>()?.to_vec();
        values.chunks_mut(a.shape()[a.shape().len() - 1].max(1)).for_each(activations::round_trip);
        a = Tensor::new(a.shape(), values)?;
    }
    Ok(widened!(a, each(&a, b, transposed, shape)))
}

pub(super) fn argsort(x: &Tensor, descending: bool) -> Tensor {
    fn each<N: Number>(x: &Tensor, descending: bool) -> Tensor {
        let mut indices = Vec::new();
        for row in N::read(x).chunks(x.shape()[x.shape().len() - 1].max(1)) {
            let mut order: Vec<usize> = (0..row.len()).collect();
            order.sort_by(|&i, &j| {
                let rising = row[i].partial_cmp(&row[j]).unwrap_or(row[i].is_nan().cmp(&row[j].is_nan()));
                if descending { rising.reverse() } else { rising }
            });
            indices.extend(order.into_iter().map(|index| index as i64));
        }
        Tensor::vector(indices).reshaped(x.shape())
    }
    widened!(x, each(x, descending))
}
