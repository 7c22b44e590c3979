use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bytemuck::NoUninit;
use memmap2::MmapMut;

use crate::{Result, ensure, error};

/// A cache line, which is also the widest vector.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Owned, zeroed bytes that start on a cache line.
#[derive(Default)]
pub struct Buffer {
    memory: Memory,
    range: Range<usize>,
}

enum Memory {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Default for Memory {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Buffer {
    /// Allocates `len` bytes. Running out of memory is an error, not an abort.
    pub fn zeroed(len: usize) -> Result<Self> {
        let exhausted = || error!(OutOfMemory, "out of memory: cannot allocate {len} bytes");
        let padded = len.checked_add(ALIGNMENT).ok_or_else(exhausted)?;
        if cfg!(any(unix, windows)) && len >= HUGE_PAGE / 4 {
            let pages = MmapMut::map_anon(len).map_err(|_| exhausted())?;
            // Only a hint: huge pages make the first touch and every later read cheaper.
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            return Ok(Self { memory: Memory::Pages(pages), range: 0..len });
        }
        let mut heap = Vec::new();
        heap.try_reserve_exact(padded).map_err(|_| exhausted())?;
        heap.resize(padded, 0);
        let start = heap.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { memory: Memory::Heap(heap), range: start..start + len })
    }

    /// An aligned copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(heap) => &heap[self.range.clone()],
            Memory::Pages(pages) => pages,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(heap) => &mut heap[self.range.clone()],
            Memory::Pages(pages) => pages,
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// A shared, immutable run of bytes: part of a mapped file, or owned memory. Cloning copies nothing.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    /// Shares all of `owner`'s bytes.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        let range = 0..owner.as_ref().len();
        Self { owner: Arc::new(owner), range }
    }

    /// Shares the bytes of `values`, which keep their alignment.
    pub fn from_values<T: NoUninit + Send + Sync>(values: Vec<T>) -> Self {
        struct Values<T>(Vec<T>);
        impl<T: NoUninit> AsRef<[u8]> for Values<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Self::new(Values(values))
    }

    /// The `len` bytes from `start`, or an error if they are not all there.
    pub fn part(&self, start: usize, len: usize) -> Result<Self> {
        let (end, size) = (start.saturating_add(len), self.range.len());
        ensure!(end <= size, Format, "needs bytes {start} to {end}, but there are only {size}; the file is truncated");
        Ok(Self { owner: self.owner.clone(), range: self.range.start + start..self.range.start + end })
    }

    /// The same bytes at an address that is a multiple of `alignment`, copied only if need be.
    pub fn aligned(self, alignment: usize) -> Result<Self> {
        if self.as_ptr().addr().is_multiple_of(alignment) { Ok(self) } else { Ok(Self::new(Buffer::copy_of(&self)?)) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}
