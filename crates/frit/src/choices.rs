//! The settings that are one of a few names. Each parses from its name in any letter case.

use std::str::FromStr;

use frit_base::{Error, Result, choose};
use frit_ir::Storage;
use frit_quant::Format;

/// An encoding for weights, named as in GGUF. The constants are the common ones; the others parse from their names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quant(pub(crate) Format);

impl Quant {
    /// Half-precision floats.
    pub const F16: Self = Self(Format::F16);
    /// Brain floats.
    pub const BF16: Self = Self(Format::BF16);
    /// 8.5 bits a weight.
    pub const Q8_0: Self = Self(Format::Q8_0);
    /// 6.56 bits a weight.
    pub const Q6_K: Self = Self(Format::Q6_K);
    /// 5.5 bits a weight, with less error than [`Q5_0`](Self::Q5_0).
    pub const Q5_K: Self = Self(Format::Q5_K);
    /// 4.5 bits a weight, with less error than [`Q4_0`](Self::Q4_0).
    pub const Q4_K: Self = Self(Format::Q4_K);
    /// 5.5 bits a weight.
    pub const Q5_0: Self = Self(Format::Q5_0);
    /// 4.5 bits a weight.
    pub const Q4_0: Self = Self(Format::Q4_0);
}

impl FromStr for Quant {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("quantization", name, &Format::writable().collect::<Vec<_>>()).map(Self)
    }
}

impl std::fmt::Display for Quant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// How attention keeps the keys and values of earlier tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KvType {
    /// Rounded to half precision.
    #[default]
    F16,
    /// Exactly, in twice the memory.
    F32,
    /// Rounded to int8 with a scale for each head of each token, in about half the memory.
    Q8,
}

impl KvType {
    pub(crate) fn storage(self) -> Storage {
        match self {
            Self::F16 => Storage::F16,
            Self::F32 => Storage::F32,
            Self::Q8 => Storage::Q8,
        }
    }
}

impl FromStr for KvType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("cache type", name, &[("f16", Self::F16), ("f32", Self::F32), ("q8", Self::Q8)])
    }
}

/// What holds the parts of a baked model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Container {
    /// One file, made for mapping into memory.
    #[default]
    Flat,
    /// A zip archive, for looking inside.
    Zip,
    /// A folder, for looking inside.
    Dir,
}

impl Container {
    pub(crate) fn stored(self) -> frit_package::Container {
        match self {
            Self::Flat => frit_package::Container::Flat,
            Self::Zip => frit_package::Container::Zip,
            Self::Dir => frit_package::Container::Dir,
        }
    }
}

impl FromStr for Container {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        choose("container", name, &[("flat", Self::Flat), ("zip", Self::Zip), ("dir", Self::Dir)])
    }
}
