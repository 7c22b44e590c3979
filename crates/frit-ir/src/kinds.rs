//! The functions that ops apply to elements.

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
        Not "not" "Negation of a `bool`, or of each bit of an integer.",
        Floor "floor" "Rounds down.",
        Ceil "ceil" "Rounds up.",
        Round "round" "Rounds to nearest, ties to even.",
        Sqrt "sqrt" "The square root.",
        Exp "exp" "`e^x`.",
        Log "log" "The natural logarithm.",
        Sin "sin" "The sine.",
        Cos "cos" "The cosine.",
        Atan "atan" "The inverse tangent.",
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
        Pow "pow" "`a^b`. Of integers, a negative power rounds toward zero, and that of zero is zero.",
        Min "min" "The smaller, or NaN if either is.",
        Max "max" "The larger, or NaN if either is.",
        Equal "equal" "`a == b`.",
        Less "less" "`a < b`.",
        LessEqual "less_equal" "`a <= b`.",
        And "and" "Conjunction of `bool`s, or of each bit of integers.",
        Or "or" "Disjunction, likewise.",
        Xor "xor" "Exclusive disjunction, likewise.",
        ShiftLeft "shift_left" "The bits of `a` moved up by `b`. If `b` is negative, they all leave.",
        ShiftRight "shift_right" "The bits of `a` moved down by `b`, keeping the sign. If `b` is negative, they all leave.",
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

impl Reduction {
    /// What combines two elements.
    #[doc(hidden)]
    pub const fn step(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// What no elements combine to. An integer type has its own extremes for the infinities.
    #[doc(hidden)]
    pub const fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        }
    }
}
