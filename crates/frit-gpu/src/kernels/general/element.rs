//! A value of any type within a kernel, and the arithmetic on it.

use frit_ir::{Binary, DType, Reduction, Unary};
use frit_kernel::{Input, Integer, Number, Output, Stored, Val, fail, repeat_while, val, var, when};

use crate::kernels::DIVIDED_BY_ZERO;
use crate::math::{self, Real};

/// Evaluates an expression with `$T` as the scalar that a type computes in. Floats and integers may have one each.
macro_rules! typed {
    ($dtype:expr, $T:ident => $any:expr) => { typed!($dtype, $T => $any, $any) };
    ($dtype:expr, $T:ident => $float:expr, $integer:expr) => {
        match $dtype {
            DType::F64 => { type $T = f64; $float }
            DType::F32 | DType::F16 | DType::Bf16 => { type $T = f32; $float }
            DType::I64 => { type $T = i64; $integer }
            DType::U64 => { type $T = u64; $integer }
            DType::I32 | DType::I16 | DType::I8 => { type $T = i32; $integer }
            _ => { type $T = u32; $integer }
        }
    };
}

pub(super) use typed;

const SIGN: u32 = 1 << 31;

/// The words of an element.
pub(super) fn width(dtype: DType) -> usize {
    dtype.size().div_ceil(4)
}

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64)
}

/// The least and the greatest of an integer type.
fn range(dtype: DType) -> [i128; 2] {
    let count = 1 << (8 * dtype.size());
    if is_signed(dtype) { [-count / 2, count / 2 - 1] } else { [0, count - 1] }
}

fn integer<T: Stored>(number: i128) -> Val<T> {
    T::from_words(|word| val((number >> (32 * word)) as u32))
}

/// It is held as words, so that moving it needs no 64-bit type. Arithmetic leaves it wide until it is
/// [`narrowed`](Self::narrowed).
#[derive(Clone, Copy)]
pub(super) struct Element {
    pub dtype: DType,
    /// The low word and the high one, which are the same if there is only one.
    pub words: [Val<u32>; 2],
}

impl Element {
    pub fn from_words(dtype: DType, word: impl Fn(u32) -> Val<u32>) -> Self {
        let low = word(0);
        Self { dtype, words: [low, if width(dtype) == 2 { word(1) } else { low }] }
    }

    pub fn of<T: Stored>(dtype: DType, value: Val<T>) -> Self {
        Self::from_words(dtype, |word| T::word(value, word))
    }

    /// What no elements combine to.
    pub fn identity(dtype: DType, kind: Reduction) -> Self {
        let (number, [least, most]) = (kind.identity(), range(dtype));
        typed!(dtype, T => Self::of(dtype, T::of(number)), Self::of(dtype, integer::<T>((number as i128).clamp(least, most))))
    }

    pub fn load(dtype: DType, from: Input<u32>, at: Val<u32>) -> Self {
        Self::from_words(dtype, |word| from.get(word_at(dtype, at, word)))
    }

    pub fn reload(dtype: DType, from: Output<u32>, at: Val<u32>) -> Self {
        Self::from_words(dtype, |word| from.get(word_at(dtype, at, word)))
    }

    pub fn store(self, to: Output<u32>, at: Val<u32>) {
        (0..width(self.dtype)).for_each(|word| to.set(word_at(self.dtype, at, word as u32), self.words[word]));
    }

    pub fn get<T: Stored>(self) -> Val<T> {
        T::from_words(|word| self.words[word as usize])
    }

    pub fn select(condition: Val<bool>, yes: Self, no: Self) -> Self {
        Self::from_words(yes.dtype, |word| condition.select(yes.words[word as usize], no.words[word as usize]))
    }

    /// Wrapped around or rounded to what its type holds.
    pub fn narrowed(self) -> Self {
        let (Self { dtype, words: [word, _] }, spare) = (self, 32u32.saturating_sub(8 * self.dtype.size() as u32));
        match dtype {
            DType::Bool => Self::of(dtype, word & 1),
            DType::I8 | DType::I16 => Self::of(dtype, self.get::<i32>() << spare >> spare),
            DType::U8 | DType::U16 => Self::of(dtype, word & (u32::MAX >> spare)),
            DType::F16 => Self::of(dtype, math::to_half_bits(self.get()).low_half()),
            DType::Bf16 => {
                let nearest = self.get::<f32>().is_nan().select(f32::NAN.to_bits(), word + 0x7fff + (word >> 16 & 1));
                Self::of(dtype, nearest & 0xffff_0000)
            }
            _ => self,
        }
    }

    /// An integer as the two words of an `i64`.
    pub fn extended(self) -> [Val<u32>; 2] {
        match (width(self.dtype), is_signed(self.dtype)) {
            (1, true) => [self.words[0], (self.get::<i32>() >> 31).reinterpret()],
            (1, false) => [self.words[0], val(0)],
            _ => self.words,
        }
    }

    /// Words that compare as the values do if they are read as one unsigned number. NaN is the greatest.
    pub fn key(self) -> [Val<u32>; 2] {
        let (Self { dtype, words: [low, high] }, is_wide) = (self, width(self.dtype) == 2);
        let low = if is_wide { low } else { val(0) };
        if !dtype.is_float() {
            return [low, if is_signed(dtype) { high ^ SIGN } else { high }];
        }
        let is_nan = if is_wide { self.get::<f64>().is_nan() } else { self.get::<f32>().is_nan() };
        let is_negative = high.gt(SIGN) | high.eq(SIGN) & low.ne(0);
        [(!low, low), (!high, high | SIGN)].map(|(down, up)| is_nan.select(u32::MAX, is_negative.select(down, up)))
    }

    pub fn unary(self, kind: Unary) -> Self {
        let dtype = self.dtype;
        typed!(dtype, T => Self::of(dtype, math::activate::<T>(kind, self.get())), Self::of(dtype, integer_unary::<T>(kind, self.get())))
    }

    pub fn binary(self, kind: Binary, other: Self) -> Self {
        let (dtype, a, b) = (self.dtype, self, other);
        if kind.compares() {
            let holds = typed!(dtype, T => {
                let (a, b) = (a.get::<T>(), b.get::<T>());
                !a.is_nan() & !b.is_nan() & compare(kind, a, b)
            }, compare::<T>(kind, a.get(), b.get()));
            return Self::of(DType::Bool, holds);
        }
        typed!(dtype, T => Self::of(dtype, float_binary::<T>(kind, a.get(), b.get())), Self::of(dtype, integer_binary::<T>(kind, a.get(), b.get(), is_signed(dtype))))
    }

    /// An integer of two words as an `f32`. It goes by the words, so that a decoder's positions need no 64-bit type.
    fn nearest_float(self) -> Val<f32> {
        let [low, high] = self.words;
        let sign = if is_signed(self.dtype) { high & SIGN } else { val(0) };
        let high = sign.eq(0).select::<u32>(high, !high + low.eq(0).select(1, 0));
        let low = sign.eq(0).select::<u32>(low, !low + 1);
        // The leading bits go into one word, whose last bit stands for all that were dropped.
        let dropped = ((high.max(1).to::<f32>().reinterpret::<u32>() >> 23) - 126).min(32);
        let raised = val(32u32) - dropped;
        let leading = high << raised | low >> 1 >> (dropped - 1) | (low << raised).min(1);
        let scale = ((dropped + 127) << 23).reinterpret::<f32>();
        let magnitude = high.eq(0).select::<f32>(low.to(), leading.to::<f32>() * scale);
        (magnitude.reinterpret::<u32>() | sign).reinterpret()
    }

    pub fn cast(self, to: DType) -> Self {
        match to {
            DType::Bool => self.binary(Binary::Equal, Self::identity(self.dtype, Reduction::Sum)).unary(Unary::Not),
            DType::F64 => typed!(self.dtype, T => Self::of(to, self.get::<T>().to::<f64>())),
            _ if to.is_float() && matches!(self.dtype, DType::I64 | DType::U64) => Self::of(to, self.nearest_float()),
            _ if to.is_float() => typed!(self.dtype, T => Self::of(to, self.get::<T>().to::<f32>())),
            _ if self.dtype == DType::F64 => typed!(to, T => Self::of(to, saturate::<f64, T>(self.get(), to))),
            _ if self.dtype.is_float() => typed!(to, T => Self::of(to, saturate::<f32, T>(self.get(), to))),
            _ => {
                let words = self.extended();
                Self::from_words(to, |word| words[word as usize])
            }
        }
    }
}

/// A number, wrapped around or rounded to what `dtype` holds.
pub(crate) fn narrowed<T: Stored>(dtype: DType, value: Val<T>) -> Val<T> {
    Element::of(dtype, value).narrowed().get()
}

fn word_at(dtype: DType, at: Val<u32>, word: u32) -> Val<u32> {
    if width(dtype) == 1 { at } else { at * 2 + word }
}

/// A float as the nearest integer toward zero that the type holds. NaN is zero.
fn saturate<F: Real, T: Number>(x: Val<F>, to: DType) -> Val<T> {
    let ([least, most], x) = (range(to), x.is_nan().select(F::of(0.0), x));
    let (is_low, is_high) = (x.le(F::of(least as f64)), x.ge(F::of((most + 1) as f64)));
    is_low.select(integer(least), is_high.select(integer(most), (is_low | is_high).select(F::of(0.0), x).to::<T>()))
}

fn compare<T: Number>(kind: Binary, a: Val<T>, b: Val<T>) -> Val<bool> {
    match kind {
        Binary::Less => a.lt(b),
        Binary::LessEqual => a.le(b),
        _ => a.eq(b),
    }
}

fn float_binary<T: Real>(kind: Binary, a: Val<T>, b: Val<T>) -> Val<T> {
    match kind {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => math::remainder(a, b),
        Binary::Min => math::minimum(a, b),
        Binary::Max => math::maximum(a, b),
        _ => math::pow(a, b),
    }
}

fn integer_unary<T: Integer>(kind: Unary, x: Val<T>) -> Val<T> {
    let zero = integer::<T>(0);
    match kind {
        Unary::Neg => zero - x,
        Unary::Abs => x.lt(zero).select(zero - x, x),
        Unary::Not => !x,
        _ => x.max(zero),
    }
}

fn integer_binary<T: Integer>(kind: Binary, a: Val<T>, b: Val<T>, is_signed: bool) -> Val<T> {
    let (zero, one) = (|| integer::<T>(0), || integer::<T>(1));
    let is_minus_one = |x: Val<T>| x.eq(integer(-1)) & is_signed;
    match kind {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Div | Binary::Rem => {
            let (is_zero, negates) = (b.eq(zero()), is_minus_one(b));
            when(is_zero, || fail(DIVIDED_BY_ZERO, 0));
            let quotient = negates.select(zero() - a, a / (is_zero | negates).select(one(), b));
            if kind == Binary::Div { quotient } else { a - quotient * b }
        }
        Binary::ShiftLeft | Binary::ShiftRight => {
            let (is_within, by) = (b.ge(zero()) & b.lt(integer((32 * T::WORDS).into())), b.to::<u32>());
            match kind {
                Binary::ShiftLeft => is_within.select(a << by, zero()),
                _ => is_within.select(a >> by, a >> (32 * T::WORDS - 1) >> 1),
            }
        }
        _ => {
            let is_negative = b.lt(zero());
            let (power, base, bits) = (var(one()), var(a), var(is_negative.select(b & one(), b)));
            let step = || {
                power.set(power.get() * (bits.get() & one()).eq(one()).select(base.get(), one()));
                base.set(base.get() * base.get());
                bits.set(bits.get() >> 1);
            };
            repeat_while(|| bits.get().ne(zero()), step);
            (is_negative & a.ne(one()) & !is_minus_one(a)).select(zero(), power.get())
        }
    }
}
