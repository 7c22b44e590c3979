//! What a device allows a kernel to do.

/// The language that a device compiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// For wgpu.
    Wgsl,
    /// For NVRTC.
    Cuda,
}

/// The limits and abilities of a device, as it reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its language.
    pub dialect: Dialect,
    /// The most threads in a block. Every device allows 256.
    pub threads: u32,
    /// The most words of shared memory in a block. Every device has 4,096.
    pub shared_words: u32,
    /// So many neighbouring threads, a power of two, can always [shuffle](crate::Val::shuffle_xor). 1 if none can.
    pub subgroup: u32,
    /// Whether it has `mma.sync` with 16 rows, as NVIDIA's cards do from sm_80.
    pub has_mma: bool,
    /// Whether it has `i64` and `u64`.
    pub has_int64: bool,
    /// Whether it has `f64`.
    pub has_float64: bool,
    /// How many blocks it takes to leave no multiprocessor idle.
    pub multiprocessors: u32,
    /// The most buffers that a kernel may declare.
    pub buffers: usize,
    /// The most words of one buffer that a launch can reach.
    pub binding_words: u64,
}
