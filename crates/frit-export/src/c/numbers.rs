//! The integer arithmetic, which `kernels/requantize.c` repeats.

use frit_ir::DType;

/// A code stands for `scale * (code - zero)`.
#[derive(Clone, Copy)]
pub struct Coding {
    pub scale: f32,
    pub zero: i32,
}

impl Coding {
    /// For bytes that stand for themselves.
    pub const PLAIN: Self = Self { scale: 1.0, zero: 0 };

    /// The finest that covers these values, and zero exactly.
    pub fn covering([least, most]: [f64; 2]) -> Self {
        let (least, most) = (least.min(0.0), most.max(0.0));
        let width = if least == most { 1.0 } else { most - least };
        let scale = ((width / 255.0) as f32).max(f32::MIN_POSITIVE);
        Self { scale, zero: -128 - (least / f64::from(scale)).round() as i32 }
    }

    pub fn encode(self, value: f64) -> i8 {
        ((value as f32 / self.scale).round() + self.zero as f32) as i8
    }

    pub fn decode(self, code: i8) -> f64 {
        f64::from(self.scale) * f64::from(i32::from(code) - self.zero)
    }
}

/// The type in which the caller gives an input of the graph.
pub fn given_as(dtype: DType) -> DType {
    if dtype == DType::U8 { dtype } else { DType::I8 }
}

/// The number `multiplier / 2^shift`.
#[derive(Clone, Copy)]
pub struct Ratio {
    pub multiplier: i16,
    pub shift: u8,
}

impl Ratio {
    /// Past this, no sum of 32 bits gives anything but zero.
    const MAX_SHIFT: u8 = 48;

    /// One that is too great saturates, as does every result of it but zero.
    pub fn new(value: f64) -> Self {
        let multiplier = |shift: u8| (value * (1u64 << shift) as f64).round();
        let shift = (0..=Self::MAX_SHIFT).rfind(|&shift| multiplier(shift).abs() <= i16::MAX.into()).unwrap_or(0);
        Self { multiplier: multiplier(shift) as i16, shift }
    }
}

/// The coding of a layer's result, and the codes at which it is clipped.
#[derive(Clone, Copy)]
pub struct Range {
    pub coding: Coding,
    pub low: i8,
    pub high: i8,
}

impl Range {
    pub fn new(coding: Coding, [low, high]: [f64; 2]) -> Self {
        Self { coding, low: coding.encode(low), high: coding.encode(high) }
    }

    /// The code nearest to `sum * ratio`, with halves away from zero.
    pub fn requantize(self, sum: i32, ratio: Ratio) -> i8 {
        let product = i64::from(sum) * i64::from(ratio.multiplier);
        let steps = (product.abs() + (1 << ratio.shift) / 2) >> ratio.shift;
        (i64::from(self.coding.zero) + product.signum() * steps).clamp(self.low.into(), self.high.into()) as i8
    }
}
