use std::fmt;
use std::str::FromStr;

use frit_base::{Error, Result, choose};

/// How much a bake does. Each profile includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Profile {
    /// Only packages the graph and its weights.
    Merge,
    /// Computes what is known, and cleans up.
    Fold,
    /// Adds the passes that use the weights' values and lose nothing.
    #[default]
    Exact,
    /// Adds Q8_0 for the float weights of matmuls and for embedding tables.
    Size,
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose(
            "profile",
            name,
            &[("merge", Self::Merge), ("fold", Self::Fold), ("exact", Self::Exact), ("size", Self::Size)],
        )
    }
}

/// What a bake does with weights that arrive packed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WeightsPolicy {
    /// They keep their encoding.
    #[default]
    Keep,
    /// They are widened to `f32`, and meet `f32` activations.
    F32,
}

impl FromStr for WeightsPolicy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("weights policy", name, &[("keep", Self::Keep), ("f32", Self::F32)])
    }
}

macro_rules! passes {
    ($($variant:ident $name:literal $profile:ident $purpose:literal,)*) => {
        /// One step of a bake. It displays as its name on the command line.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Pass {
            $(#[doc = concat!($purpose, ".")] $variant,)*
        }

        impl Pass {
            /// Every pass, in the order in which they run.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// What the pass does, as a phrase.
            #[doc(hidden)]
            pub fn purpose(self) -> &'static str {
                match self { $(Self::$variant => $purpose,)* }
            }

            /// The first profile that runs it.
            #[doc(hidden)]
            pub fn profile(self) -> Profile {
                match self { $(Self::$variant => Profile::$profile,)* }
            }
        }

        impl fmt::Display for Pass {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

passes! {
    Bind "bind" Fold "Bind params to constants",
    Transposes "transposes" Fold "Compose and cancel transposes",
    Fold "fold" Fold "Fold the arithmetic that involves weights alone",
    Codes "codes" Exact "Pack the integer weights that a graph dequantizes",
    Share "share" Exact "Share equal tensors and equal work",
    Raise "raise" Exact "Find the norms, activations and attention that are written out as arithmetic",
    Layout "layout" Exact "Sink transposes until they cancel",
    Affine "affine" Exact "Fold batch norms into weights and biases",
    Zeros "zeros" Exact "Skip matmuls by all zeros",
    DeadUnits "dead-units" Exact "Drop dead rows and columns",
    Ternary "ternary" Exact "Pack ternary and binary weights into 2 bits or 1",
    Scales "scales" Exact "Fold scales and gains into f32 weights",
    Quantize "quantize" Size "Quantize matmul weights and embedding tables",
    Simplify "simplify" Fold "Remove ops that do nothing",
    DeadCode "dead-code" Fold "Remove what no output needs",
}
