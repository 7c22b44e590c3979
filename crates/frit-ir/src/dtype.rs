use std::fmt;

use half::{bf16, f16};

mod sealed {
    /// Tensors trust that an element's `DTYPE` has its size.
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {}
}

/// A Rust type that tensors can hold. Only frit implements it.
pub trait Element: sealed::Sealed {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident $rust:ident)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($rust), "`.")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Bytes in one element.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$rust>(),)* }
            }

            /// The name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => stringify!($rust),)* }
            }
        }

        $(impl sealed::Sealed for $rust {})*
        $(impl Element for $rust { const DTYPE: DType = DType::$variant; })*
    };
}

dtypes! { Bool bool I8 i8 I16 i16 I32 i32 I64 i64 U8 u8 U16 u16 U32 u32 U64 u64 F16 f16 Bf16 bf16 F32 f32 F64 f64 }

impl DType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Whether this is an integer type. `bool` is not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The least and the greatest value of an integer type or of `bool`.
    pub(crate) const fn range(self) -> (i128, i128) {
        let count = 1 << (8 * self.size());
        match self {
            Self::Bool => (0, 1),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => (-count / 2, count / 2 - 1),
            _ => (0, count - 1),
        }
    }
}

impl std::str::FromStr for DType {
    type Err = frit_base::Error;

    fn from_str(name: &str) -> frit_base::Result<Self> {
        frit_base::choose("type", name, &Vec::from_iter(Self::ALL.iter().map(|&it| (it.name(), it))))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
