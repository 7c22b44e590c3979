use std::ops::Range;

use serde::Deserialize;

use crate::link::{Held, call, call_with, exchange};
use crate::protocol::{Call, Description};

/// An immutable array that frit holds. Its elements enter the program only if they are read.
#[derive(Debug, Deserialize)]
pub struct Tensor(pub(crate) Held);

/// A type of number that a program can read and write.
pub trait Element: sealed::Named {}

mod sealed {
    pub trait Named: bytemuck::Pod {
        const NAME: &str;
    }
}

macro_rules! elements {
    ($($type:ident)*) => {$(
        impl Element for $type {}
        impl sealed::Named for $type { const NAME: &str = stringify!($type); }
    )*};
}

elements! { i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 }

impl Tensor {
    /// Copies `values` out, in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Self {
        Self::from_bytes(T::NAME, shape, bytemuck::cast_slice(values))
    }

    /// The same for little-endian bytes of any type, such as `bool` or `f16`.
    pub fn from_bytes(dtype: &str, shape: &[usize], bytes: &[u8]) -> Self {
        call_with(&Call::Tensor(Description { dtype: dtype.into(), shape: shape.into() }), bytes)
    }

    /// The type of its elements, such as `f32`.
    pub fn dtype(&self) -> String {
        self.describe().dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<usize> {
        self.describe().shape
    }

    /// Copies all its elements in, which must be of type `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.read(0..self.shape().iter().product())
    }

    /// Copies some of them in, counted in row-major order.
    pub fn read<T: Element>(&self, elements: Range<usize>) -> Vec<T> {
        let dtype = self.dtype();
        assert!(dtype == T::NAME, "the tensor holds {dtype}, not {}", T::NAME);
        let mut values = vec![T::zeroed(); elements.len()];
        self.read_bytes(elements.start.strict_mul(size_of::<T>()), bytemuck::cast_slice_mut(&mut values));
        values
    }

    /// Fills `room` with its bytes from `start` on, whatever its type.
    pub fn read_bytes(&self, start: usize, room: &mut [u8]) {
        exchange(&Call::Read { tensor: self.0.0, start, size: room.len() }, &[], |_| room);
    }

    fn describe(&self) -> Description {
        call(&Call::Describe(self.0.0))
    }
}
