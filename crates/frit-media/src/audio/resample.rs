//! Changing the sample rate, with no delay and no lost tail.

use std::fmt::Display;

use frit_base::{Error, Result, error};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler as _, WindowFunction};

/// The least samples in a block, at the lower rate. The filter is as long, and passes 98% of the band.
const BLOCK: usize = 1024;

#[derive(Debug)]
pub(super) struct Resampler {
    fft: Fft<f32>,
    input: Vec<f32>,
    block: Vec<f32>,
    /// The samples of the filter's delay that have yet to be dropped.
    delay: usize,
    consumed: u64,
    produced: u64,
}

impl Resampler {
    pub fn new(from: u32, to: u32) -> Result<Self> {
        let (from, to) = (from as usize, to as usize);
        // A block holds whole periods of the two rates. With an even number, its delay of one half is whole samples.
        let per_second = gcd(from, to);
        let periods = BLOCK.div_ceil(from.min(to) / per_second).next_multiple_of(2);
        let (size, window) = (periods * (from / per_second), WindowFunction::BlackmanHarris2);
        let fft = Fft::new_custom(from, to, size, 1, 1, window, FixedSync::Both).map_err(failure)?;
        let (block, delay) = (vec![0.0; fft.fft_size_out()], fft.output_delay());
        Ok(Self { fft, input: Vec::new(), block, delay, consumed: 0, produced: 0 })
    }

    /// Where new samples go.
    pub fn input(&mut self) -> &mut Vec<f32> {
        &mut self.input
    }

    /// Appends what the input so far gives, and all of the rest if it has `ended`.
    pub fn drain(&mut self, out: &mut Vec<f32>, ended: bool) -> Result<()> {
        let (size_in, size_out) = (self.fft.fft_size_in(), self.fft.fft_size_out());
        let due = ((self.consumed + self.input.len() as u64) * size_out as u64).div_ceil(size_in as u64);
        if ended {
            self.input.resize(self.input.len() + 2 * size_in, 0.0);
        }
        let whole = self.input.len() / size_in * size_in;
        for block in self.input[..whole].chunks_exact(size_in) {
            let old = InterleavedSlice::new(block, 1, size_in).map_err(failure)?;
            let mut new = InterleavedSlice::new_mut(&mut self.block, 1, size_out).map_err(failure)?;
            self.fft.process_into_buffer(&old, &mut new, None).map_err(failure)?;
            let fresh = &self.block[std::mem::take(&mut self.delay)..];
            let count = (due - self.produced).min(fresh.len() as u64);
            out.extend_from_slice(&fresh[..count as usize]);
            self.produced += count;
        }
        self.input.drain(..whole);
        self.consumed += whole as u64;
        Ok(())
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn failure(cause: impl Display) -> Error {
    error!(Input, "resampling: {cause}")
}
