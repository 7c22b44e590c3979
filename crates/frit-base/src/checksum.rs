//! Finding damage in files: one XXH3 sum for each chunk, checked when the chunk is first read.

use std::hash::Hasher as _;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use twox_hash::XxHash3_64 as Hasher;

use crate::{Bytes, Result, ensure, parallel};

/// Bytes that one checksum covers. A chunk that was just checked is still in the core's cache for its reader.
pub const CHUNK: usize = 256 << 10;

/// The 64-bit XXH3 of `bytes`.
pub fn sum(bytes: &[u8]) -> u64 {
    Hasher::oneshot(bytes)
}

/// Sums the chunks of bytes that arrive in pieces of any size.
#[derive(Default)]
pub struct Summer {
    sums: Vec<u64>,
    chunk: Hasher,
    filled: usize,
}

impl Summer {
    /// Takes the next bytes.
    pub fn add(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (head, rest) = bytes.split_at(bytes.len().min(CHUNK - self.filled));
            self.chunk.write(head);
            (self.filled, bytes) = ((self.filled + head.len()) % CHUNK, rest);
            if self.filled == 0 {
                self.sums.push(std::mem::take(&mut self.chunk).finish());
            }
        }
    }

    /// The sum of each chunk, of which the last may be short.
    pub fn finish(mut self) -> Vec<u64> {
        self.sums.extend((self.filled > 0).then(|| self.chunk.finish()));
        self.sums
    }
}

/// Bytes that are handed out only once they match their sums. Clones share what has been checked.
#[derive(Clone, Debug)]
pub struct Checked {
    bytes: Bytes,
    sums: Option<Arc<Sums>>,
}

#[derive(Debug)]
struct Sums {
    what: String,
    /// Each chunk's sum, and whether it was found to match. The bytes never change, so the flag orders nothing.
    chunks: Vec<(u64, AtomicBool)>,
}

impl Checked {
    /// Guards `bytes` with the sums of their chunks. Errors call them `what`.
    pub fn new(bytes: Bytes, sums: &[u64], what: String) -> Result<Self> {
        let (found, needed) = (sums.len(), bytes.len().div_ceil(CHUNK));
        ensure!(found == needed, Format, "{what} has {found} checksums, but its size needs {needed}");
        let chunks = sums.iter().map(|&sum| (sum, AtomicBool::new(false))).collect();
        Ok(Self { bytes, sums: Some(Arc::new(Sums { what, chunks })) })
    }

    /// The bytes in `range`, which must lie within them.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> Result<&[u8]> {
        if let Some(sums) = &self.sums {
            for chunk in range.start / CHUNK..range.end.div_ceil(CHUNK) {
                if !sums.chunks[chunk].1.load(Relaxed) {
                    sums.check(&self.bytes, chunk)?;
                }
            }
        }
        Ok(&self.bytes[range])
    }

    /// All bytes, checked on up to `threads` threads.
    pub fn all(&self, threads: usize) -> Result<Bytes> {
        let len = self.bytes.len();
        parallel::for_each(threads, (0..len).step_by(CHUNK), |start| self.get(start..start + 1).map(drop))?;
        Ok(self.bytes.clone())
    }

    /// The bytes, for their size or address.
    pub fn unchecked(&self) -> &Bytes {
        &self.bytes
    }
}

impl Sums {
    #[cold]
    fn check(&self, bytes: &[u8], chunk: usize) -> Result<()> {
        let (start, (expected, matches)) = (chunk * CHUNK, &self.chunks[chunk]);
        let end = bytes.len().min(start + CHUNK);
        ensure!(
            sum(&bytes[start..end]) == *expected,
            Format,
            "{} is damaged or was changed: its bytes {start} to {end} do not match their checksum",
            self.what
        );
        matches.store(true, Relaxed);
        Ok(())
    }
}

/// Bytes that need no check, having been made in memory.
impl From<Bytes> for Checked {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, sums: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chunk_with_the_damage_is_refused() {
        assert_eq!(sum(b""), 0x2d06_8005_38d3_94c2);
        let mut bytes: Vec<u8> = (0..2 * CHUNK + 5).map(|at| (at % 251) as u8).collect();
        let mut summer = Summer::default();
        bytes.chunks(100_003).for_each(|piece| summer.add(piece));
        bytes[CHUNK] ^= 1;
        let checked = Checked::new(Bytes::new(bytes), &summer.finish(), "it".into()).unwrap();
        assert!(checked.get(0..CHUNK).is_ok() && checked.get(2 * CHUNK..2 * CHUNK + 5).is_ok());
        for _ in 0..2 {
            assert!(checked.get(CHUNK - 1..CHUNK + 1).unwrap_err().to_string().starts_with("it is damaged"));
        }
        assert!(checked.all(2).is_err());
    }
}
