#[cfg(target_arch = "x86_64")]
use crate::avx2::Avx2;
use crate::portable::Portable;

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// Whatever the compiler makes of plain arrays.
    Portable(Portable),
    /// AVX2, FMA and F16C.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
}

impl Isa {
    /// Every instruction set of this processor, the slowest first.
    pub fn available() -> Vec<Self> {
        let detected = [
            Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
        ];
        detected.into_iter().flatten().collect()
    }

    /// The fastest instruction set of this processor.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self::Portable(Portable))
    }

    /// The name by which `FRIT_ISA` picks it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
        }
    }
}

/// Evaluates an expression with the [`Simd`](crate::Simd) token of an [`Isa`].
#[macro_export]
macro_rules! with_token {
    ($isa:expr, |$token:ident| $body:expr) => {
        match $isa {
            $crate::Isa::Portable($token) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2($token) => $body,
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
