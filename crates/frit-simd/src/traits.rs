use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

/// Lanes in a vector.
pub const LANES: usize = 16;

/// As many vectors as each has lanes.
pub type Square = [[f32; LANES]; LANES];

/// What an instruction set's byte dot product does with the weights' bytes. Activations are always signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dots {
    /// Reads them as unsigned and sums in 16 bits, so sums must be [widened](Simd::widen) before they overflow.
    Narrow,
    /// Reads them as unsigned, and sums in 32 bits.
    Unsigned,
    /// Reads them as signed, and sums in 32 bits.
    Signed,
}

/// Proof that the processor has an instruction set, and the way to make its vectors.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Sixteen `f32`.
    type F: Floats<I = Self::I>;
    /// Sixteen 32-bit integers, or 64 bytes.
    type I: Ints<F = Self::F>;
    /// The same vectors without any special dot product, so that code that needs none is compiled once.
    type Plain: Simd<F = Self::F, I = Self::I>;

    /// How many vectors of sums a kernel can keep in registers beside its operands.
    const ACCUMULATORS: usize;
    /// How many tokens share a vector of weights in an integer kernel.
    const DOT_TOKENS: usize = 6;
    /// How [`dot`](Self::dot) works.
    const DOTS: Dots;

    /// The token of [`Plain`](Self::Plain).
    fn plain(self) -> Self::Plain;

    /// Calls `kernel`, compiled for this instruction set as a function of its own.
    /// The closure, and all that it calls with vectors, must be `#[inline(always)]`.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// `value` in every lane.
    fn splat(self, value: f32) -> Self::F;
    /// `value` in every lane.
    fn splat_int(self, value: i32) -> Self::I;
    /// Reads floats.
    fn load(self, values: &[f32; LANES]) -> Self::F;
    /// Reads little-endian words.
    fn load_words(self, bytes: &[u8; 4 * LANES]) -> Self::I;
    /// Reads and widens `f16`s.
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> Self::F;
    /// Reads and widens `u16`s.
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> Self::I;
    /// Reads and widens `i8`s.
    fn load_i8(self, bytes: &[u8; LANES]) -> Self::I;
    /// Adds to each lane of `sums` the products of its four bytes of `weights` and of `codes`. No code is -128.
    fn dot(self, sums: Self::I, weights: Self::I, codes: Self::I) -> Self::I;

    /// Turns [narrow](Dots::Narrow) sums into 32-bit integers, times the `i16` that each lane of `factors`
    /// holds twice. Other sums need no widening, and their factors must be 1.
    #[inline(always)]
    fn widen(self, sums: Self::I, _factors: Self::I) -> Self::I {
        sums
    }

    /// Makes the optimizer compute `value` here, where putting it off would take more registers.
    #[inline(always)]
    fn settle(self, value: Self::I) -> Self::I {
        value
    }

    /// Writes the rows of `square` as the columns of `out`.
    #[inline(always)]
    fn transpose(self, square: &Square, out: &mut Square) {
        *out = std::array::from_fn(|column| square.map(|row| row[column]));
    }

    /// Reads the first 16 of `values`, with `filler` in place of those that are missing.
    #[inline(always)]
    fn load_part(self, values: &[f32], filler: f32) -> Self::F {
        if let Some(whole) = values.first_chunk() {
            return self.load(whole);
        }
        let mut padded = [filler; LANES];
        padded[..values.len()].copy_from_slice(values);
        self.load(&padded)
    }
}

/// Sixteen `f32`.
pub trait Floats: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// The integers of the same instruction set.
    type I;

    /// `self * factor + addend`, rounded once where the hardware can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The larger of the two. A NaN in `self` stays.
    fn at_least(self, bound: Self) -> Self;
    /// The smaller of the two. A NaN in `self` stays.
    fn at_most(self, bound: Self) -> Self;
    /// `then` where `self < other`, else `otherwise`.
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// The nearest integer, ties to even.
    fn round(self) -> Self::I;
    /// The same bits.
    fn to_bits(self) -> Self::I;
    /// The nearest `f16`s, little-endian.
    fn to_f16(self) -> [u8; 2 * LANES];
    /// The lanes.
    fn to_array(self) -> [f32; LANES];

    /// Writes as many lanes as `out` has room for.
    #[inline(always)]
    fn store_part(self, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(),
            None => out.copy_from_slice(&self.to_array()[..out.len()]),
        }
    }

    /// The sum of the lanes, in one fixed order.
    #[inline(always)]
    fn sum(self) -> f32 {
        fold(self.to_array(), |a, b| a + b)
    }

    /// The largest lane. What a NaN gives is not defined.
    #[inline(always)]
    fn largest(self) -> f32 {
        fold(self.to_array(), |a, b| if a > b { a } else { b })
    }
}

/// Sixteen 32-bit integers. Shifts are logical, and by less than 32.
pub trait Ints:
    Copy
    + Add<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// The floats of the same instruction set.
    type F;

    /// The larger of the two, as signed numbers.
    fn max(self, other: Self) -> Self;
    /// The nearest floats.
    fn to_floats(self) -> Self::F;
    /// The floats with these bits.
    fn as_floats(self) -> Self::F;
    /// The lanes.
    fn to_array(self) -> [i32; LANES];
    /// The lanes as bytes. Lanes outside `i8` give bytes that are not defined.
    fn to_i8(self) -> [i8; LANES];
    /// Replaces each byte, which must be below 16, by its entry in `table`.
    fn look_up(self, table: &[u8; 16]) -> Self;

    /// The largest lane.
    #[inline(always)]
    fn largest(self) -> i32 {
        fold(self.to_array(), i32::max)
    }
}

/// Combines the halves of `lanes` until one is left.
#[inline(always)]
fn fold<T: Copy>(mut lanes: [T; LANES], combine: impl Fn(T, T) -> T) -> T {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
