use crate::Simd;
#[cfg(target_arch = "aarch64")]
use crate::neon::Neon;
#[cfg(not(target_feature = "simd128"))]
use crate::portable::Portable;
#[cfg(target_feature = "simd128")]
use crate::simd128::Simd128;
#[cfg(target_arch = "x86_64")]
use crate::{avx2::Avx2, avx512::Avx512};

macro_rules! instruction_sets {
    ($($(#[cfg($target:meta)])? $variant:ident($token:ty) $name:literal $vectors:ident $what:literal,)*) => {
        /// An instruction set that this processor has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Isa {
            $($(#[cfg($target)])? #[doc = $what] $variant($token),)*
        }

        impl Isa {
            /// Every instruction set of this processor, the slowest first.
            pub fn available() -> Vec<Self> {
                [$($(#[cfg($target)])? <$token>::detect().map(Self::$variant),)*].into_iter().flatten().collect()
            }

            /// The name by which `FRIT_ISA` picks it.
            pub fn name(self) -> &'static str {
                match self { $($(#[cfg($target)])? Self::$variant(_) => $name,)* }
            }

            /// What is left without the dot product.
            #[inline]
            pub fn vectors(self) -> Vectors {
                match self { $($(#[cfg($target)])? Self::$variant(token) => Vectors::$vectors(token.plain()),)* }
            }
        }
    };
}

instruction_sets! {
    #[cfg(not(target_feature = "simd128"))] Portable(Portable) "portable" Portable "Whatever the compiler makes of plain arrays.",
    #[cfg(target_feature = "simd128")] Simd128(Simd128) "simd128" Simd128 "WebAssembly's vectors.",
    #[cfg(target_arch = "x86_64")] Avx2(Avx2<false>) "avx2" Avx2 "AVX2, FMA and F16C.",
    #[cfg(target_arch = "x86_64")] AvxVnni(Avx2<true>) "avx-vnni" Avx2 "Those, and AVX-VNNI.",
    #[cfg(target_arch = "x86_64")] Avx512(Avx512) "avx512" Avx512 "AVX-512 with VNNI.",
    #[cfg(target_arch = "aarch64")] Neon(Neon<false>) "neon" Neon "NEON.",
    #[cfg(target_arch = "aarch64")] NeonDot(Neon<true>) "neon-dot" Neon "NEON with `sdot`.",
}

/// The [plain](Simd::Plain) token of an [`Isa`].
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Vectors {
    #[cfg(not(target_feature = "simd128"))]
    Portable(Portable),
    #[cfg(target_feature = "simd128")]
    Simd128(Simd128),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<false>),
}

impl Isa {
    /// The fastest instruction set of this processor.
    pub fn best() -> Self {
        Self::available().pop().expect("the first needs no detection")
    }
}

/// Evaluates an expression with the [`Simd`] token of an [`Isa`], for code that takes dot products.
#[macro_export]
macro_rules! with_dots {
    ($isa:expr, |$token:ident| $body:expr) => {
        match $isa {
            #[cfg(not(target_feature = "simd128"))]
            $crate::Isa::Portable($token) => $body,
            #[cfg(target_feature = "simd128")]
            $crate::Isa::Simd128($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::AvxVnni($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::NeonDot($token) => $body,
        }
    };
}

/// Evaluates an expression with the plain token of an [`Isa`].
#[macro_export]
macro_rules! with_token {
    ($isa:expr, |$token:ident| $body:expr) => {
        match $crate::Isa::vectors($isa) {
            #[cfg(not(target_feature = "simd128"))]
            $crate::Vectors::Portable($token) => $body,
            #[cfg(target_feature = "simd128")]
            $crate::Vectors::Simd128($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Vectors::Avx2($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Vectors::Avx512($token) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::Vectors::Neon($token) => $body,
        }
    };
}

/// Like [`with_token!`], with the expression [compiled for](crate::Simd::enter) the instruction set.
#[macro_export]
macro_rules! vectorized {
    ($isa:expr, |$token:ident| $body:expr) => {
        $crate::with_token!($isa, |$token| $crate::Simd::enter(
            $token,
            #[inline(always)]
            || $body
        ))
    };
}
