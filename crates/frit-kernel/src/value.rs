//! Values, and the arithmetic on them.

use std::marker::PhantomData;
use std::ops;

use crate::build::define;
use crate::syntax::{Expression, Function, Id, Type};

/// A number or a truth that each thread has, and that never changes.
///
/// Integers wrap around, and a shift counts modulo their width. Nothing may divide an integer by zero, or the least one
/// by -1. Some drivers assume that no float is NaN, so [`is_nan`](Val::is_nan) goes by the bits.
pub struct Val<T> {
    pub(crate) id: Id,
    ty: PhantomData<T>,
}

impl<T> Clone for Val<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Val<T> {}

/// A type that a [`Val`] can have.
pub trait Scalar: Copy + 'static {
    #[doc(hidden)]
    const TYPE: Type;
    #[doc(hidden)]
    fn bits(self) -> u64;
}

/// A scalar that buffers hold, in whole words with the low one first.
pub trait Stored: Scalar {
    /// Its words.
    const WORDS: u32;
    /// Puts one together.
    fn from_words(word: impl Fn(u32) -> Val<u32>) -> Val<Self>;
    /// Takes one apart.
    fn word(value: Val<Self>, index: u32) -> Val<u32>;
}

/// Any scalar but `bool`.
pub trait Number: Stored {}
/// `i32`, `u32`, `i64` or `u64`.
pub trait Integer: Number {}
/// `f32` or `f64`.
pub trait Float: Number {}

macro_rules! numbers {
    ($($type:ty: $name:ident, $class:ident, $words:literal, |$x:ident| $bits:expr;)*) => {$(
        impl Scalar for $type {
            const TYPE: Type = Type::$name;
            fn bits(self) -> u64 { let $x = self; $bits }
        }

        impl Stored for $type {
            const WORDS: u32 = $words;

            fn from_words(word: impl Fn(u32) -> Val<u32>) -> Val<Self> {
                if $words == 1 { word(0).reinterpret() } else { (word(0).to::<u64>() | word(1).to::<u64>() << 32).reinterpret() }
            }

            fn word(value: Val<Self>, index: u32) -> Val<u32> {
                if $words == 1 { value.reinterpret() } else { (value.reinterpret::<u64>() >> (32 * index)).to() }
            }
        }

        impl Number for $type {}
        impl $class for $type {}
    )*};
}

numbers! {
    i32: I32, Integer, 1, |x| x.cast_unsigned().into();
    u32: U32, Integer, 1, |x| x.into();
    f32: F32, Float, 1, |x| x.to_bits().into();
    i64: I64, Integer, 2, |x| x.cast_unsigned();
    u64: U64, Integer, 2, |x| x;
    f64: F64, Float, 2, |x| x.to_bits();
}

impl Scalar for bool {
    const TYPE: Type = Type::Bool;

    fn bits(self) -> u64 {
        self.into()
    }
}

impl Stored for bool {
    const WORDS: u32 = 1;

    fn from_words(word: impl Fn(u32) -> Val<u32>) -> Val<Self> {
        word(0).ne(0)
    }

    fn word(value: Val<Self>, _: u32) -> Val<u32> {
        value.select(1, 0)
    }
}

/// A constant.
pub fn val<T: Scalar>(constant: T) -> Val<T> {
    define(Expression::Literal(constant.bits()))
}

impl<T: Scalar> From<T> for Val<T> {
    fn from(constant: T) -> Self {
        val(constant)
    }
}

macro_rules! operators {
    ($($class:ident: $($trait:ident $method:ident $sign:literal),*;)*) => {$($(
        impl<T: $class, R: Into<Self>> ops::$trait<R> for Val<T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.infix($sign, other.into())
            }
        }
    )*)*};
}

operators! {
    Number: Add add "+", Sub sub "-", Mul mul "*", Div div "/";
    Integer: Rem rem "%";
    Scalar: BitAnd bitand "&", BitOr bitor "|";
    Integer: BitXor bitxor "^";
}

impl<T: Integer, R: Into<Val<u32>>> ops::Shl<R> for Val<T> {
    type Output = Self;

    fn shl(self, bits: R) -> Self {
        self.infix("<<", bits.into())
    }
}

impl<T: Integer, R: Into<Val<u32>>> ops::Shr<R> for Val<T> {
    type Output = Self;

    fn shr(self, bits: R) -> Self {
        self.infix(">>", bits.into())
    }
}

impl<T: Scalar> ops::Not for Val<T> {
    type Output = Self;

    fn not(self) -> Self {
        define(Expression::Prefix(if T::TYPE == Type::Bool { "!" } else { "~" }, self.id))
    }
}

impl<T: Float> ops::Neg for Val<T> {
    type Output = Self;

    fn neg(self) -> Self {
        define(Expression::Prefix("-", self.id))
    }
}

macro_rules! comparisons {
    ($($method:ident $sign:literal),*) => {$(
        #[doc = concat!("`self ", $sign, " other`.")]
        pub fn $method(self, other: impl Into<Self>) -> Val<bool> {
            self.infix($sign, other.into())
        }
    )*};
}

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(self) -> Self {
            call(Function::Common(stringify!($method)), [self.id])
        }
    )*};
}

fn call<T: Scalar, const N: usize>(function: Function, arguments: [Id; N]) -> Val<T> {
    define(Expression::Call(function, arguments.into()))
}

impl<T: Scalar> Val<T> {
    pub(crate) fn named(id: Id) -> Self {
        Self { id, ty: PhantomData }
    }

    fn infix<U, R: Scalar>(self, sign: &'static str, other: Val<U>) -> Val<R> {
        define(Expression::Infix(sign, self.id, other.id))
    }

    comparisons!(eq "==", ne "!=");
}

impl Val<bool> {
    /// `yes` or `no`. Both are computed.
    pub fn select<T: Scalar>(self, yes: impl Into<Val<T>>, no: impl Into<Val<T>>) -> Val<T> {
        define(Expression::Select(self.id, yes.into().id, no.into().id))
    }
}

impl<T: Number> Val<T> {
    comparisons!(lt "<", le "<=", gt ">", ge ">=");

    /// The same number in another type. A float drops its fraction, and must be within the integer's range.
    pub fn to<U: Number>(self) -> Val<U> {
        if T::TYPE == U::TYPE { Val::named(self.id) } else { define(Expression::Convert(self.id)) }
    }

    /// The same bits as another type of the same width.
    pub fn reinterpret<U: Number>(self) -> Val<U> {
        assert_eq!(T::WORDS, U::WORDS, "the widths differ");
        if T::TYPE == U::TYPE { Val::named(self.id) } else { define(Expression::Reinterpret(T::TYPE, self.id)) }
    }

    /// The smaller. With a NaN, it may be either.
    pub fn min(self, other: impl Into<Self>) -> Self {
        call(Function::Min, [self.id, other.into().id])
    }

    /// The larger. With a NaN, it may be either.
    pub fn max(self, other: impl Into<Self>) -> Self {
        call(Function::Max, [self.id, other.into().id])
    }
}

impl<T: Stored> Val<T> {
    /// The value of the thread whose place differs by these bits, which are less than the
    /// [subgroup](crate::Target::subgroup). The whole block must come here.
    pub fn shuffle_xor(self, bits: u32) -> Self {
        T::from_words(|word| call(Function::ShuffleXor, [T::word(self, word).id, val(bits).id]))
    }
}

impl<T: Float> Val<T> {
    functions! {
        /// Rounds down.
        floor,
        /// Rounds up.
        ceil,
        /// The square root.
        sqrt,
    }

    /// Rounds to nearest, ties to even.
    pub fn round(self) -> Self {
        call(Function::Round, [self.id])
    }

    /// `self * factor + addend`, which WGSL may round twice.
    pub fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        call(Function::Common("fma"), [self.id, factor.into().id, addend.into().id])
    }

    /// The magnitude.
    pub fn abs(self) -> Self {
        T::from_words(|word| if word + 1 == T::WORDS { T::word(self, word) & 0x7fff_ffff } else { T::word(self, word) })
    }

    /// Whether it is not a number.
    pub fn is_nan(self) -> Val<bool> {
        match T::WORDS {
            1 => self.abs().reinterpret::<u32>().gt(f32::INFINITY.to_bits()),
            _ => self.abs().reinterpret::<u64>().gt(f64::INFINITY.to_bits()),
        }
    }
}

impl Val<f32> {
    functions! {
        /// `2^self`, within a few units in the last place for a small argument.
        exp2,
        /// The logarithm to base 2. Near 1, only its absolute error is small.
        log2,
    }

    /// A word with this as an `f16` in its low half, and `high` in the other. WGSL leaves the direction of rounding open.
    pub fn pack_halves(self, high: impl Into<Self>) -> Val<u32> {
        call(Function::PackHalves, [self.id, high.into().id])
    }
}

impl Val<u32> {
    /// The `f16` in the low half.
    pub fn low_half(self) -> Val<f32> {
        call(Function::LowHalf, [self.id])
    }

    /// The `f16` in the high half.
    pub fn high_half(self) -> Val<f32> {
        (self >> 16).low_half()
    }

    /// `sum` plus the products of the four signed bytes of each word.
    pub fn dot4(self, other: impl Into<Self>, sum: impl Into<Val<i32>>) -> Val<i32> {
        call(Function::Dot4, [self.id, other.into().id, sum.into().id])
    }

    /// The quotient, rounded up.
    pub fn div_ceil(self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + divisor - 1) / divisor
    }
}
