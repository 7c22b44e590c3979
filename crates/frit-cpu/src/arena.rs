//! The memory that kernels work in.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::Pod;
use frit_base::{Buffer, Result};

pub const CACHE_LINE: usize = 64;

/// Aligned memory that grows to the largest request, and is then reused.
#[derive(Default)]
pub struct Room {
    buffer: Buffer,
    len: usize,
}

impl Room {
    /// Makes room for `len` values, which hold whatever was there.
    pub fn hold<T: Pod>(&mut self, len: usize) -> Result<&mut [T]> {
        let size = len.saturating_mul(size_of::<T>());
        if size > self.buffer.len() {
            // Some slack keeps a size that creeps upward from allocating at every run.
            let slack = self.buffer.len() / 2 * 3;
            self.buffer = Buffer::default();
            self.buffer = Buffer::zeroed(size.max(slack))?;
        }
        self.len = size;
        Ok(self.values_mut())
    }

    pub fn values<T: Pod>(&self) -> &[T] {
        cast(&self.buffer[..self.len])
    }

    pub fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        cast_mut(&mut self.buffer[..self.len])
    }

    pub fn exchange(&mut self, buffer: &mut Buffer) {
        std::mem::swap(&mut self.buffer, buffer);
        self.len = self.buffer.len();
    }

    pub fn poison(&mut self) {
        self.buffer.fill(0xff);
    }
}

/// Aligned bytes as values. No bytes need not be aligned.
#[inline]
pub fn cast<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

#[inline]
pub fn cast_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

/// A task's own memory, handed out from the front.
pub struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// The bytes that [`take`](Self::take) uses up.
    pub const fn size<T>(len: usize) -> usize {
        (len * size_of::<T>()).next_multiple_of(CACHE_LINE)
    }

    #[inline]
    pub fn take<T: Pod>(&mut self, len: usize) -> &'a mut [T] {
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut(Self::size::<T>(len));
        self.0 = rest;
        if len == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut taken[..len * size_of::<T>()]) }
    }
}

/// A slice that tasks write at once, each in parts of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: no two threads get the same element, as the callers of `part` promise.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// Where an element would be, for prefetching.
    #[inline]
    pub fn address(&self, index: usize) -> *const T {
        self.start.wrapping_add(index)
    }

    /// The `len` elements from `start`.
    ///
    /// # Safety
    /// No other part that is in use may overlap this one.
    #[inline]
    pub unsafe fn part(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range was just checked, and the caller rules out aliases.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}
