//! Macros that spell a 16-lane operation as one instruction on each of its registers.

/// Defines methods from what they do to one register. A vector is an array of registers.
macro_rules! lanewise {
    ($(fn $name:ident($first:ident $(, $other:ident)* $(; $plain:ident: $type:ty)?) -> $result:ident = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self $(, $other: Self)* $(, $plain: $type)?) -> $result {
            // SAFETY: registers are plain bits, and a vector proves that its instructions exist.
            unsafe {
                let mut result: $result = std::mem::zeroed();
                for index in 0..self.0.len() {
                    let $first = self.0[index];
                    $(let $other = $other.0[index];)*
                    result.0[index] = $body;
                }
                result
            }
        }
    )*};
}

/// Implements operator traits with [`lanewise!`].
macro_rules! operators {
    ($vector:ident: $($trait:ident $(<$other:ty>)? $name:ident $arguments:tt = $body:expr;)*) => {$(
        impl std::ops::$trait $(<$other>)? for $vector {
            type Output = Self;
            lanewise! { fn $name $arguments -> $vector = $body; }
        }
    )*};
}

/// Defines methods that need the instruction set, or that view bits as another type of the same size.
macro_rules! proven {
    ($(fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe, clippy::missing_transmute_annotations)]
        fn $name($this $(, $argument: $type)*) -> $result {
            // SAFETY: `self` proves that the instructions exist, and every type here is plain bits.
            unsafe { $body }
        }
    )*};
}

/// Defines [`Simd::enter`](crate::Simd::enter) for a list of target features.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter {
    ($features:literal, $kernel:ident) => {{
        #[inline(never)]
        #[target_feature(enable = $features)]
        fn compiled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the token proves that the processor has these features.
        unsafe { compiled($kernel) }
    }};
}
