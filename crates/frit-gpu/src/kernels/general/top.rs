//! The largest few of each long row, so that only they are read back.

use frit_base::{Result, ensure};
use frit_ir::DType;
use frit_kernel::{Kernel, Target, Val, input, output, param, repeat, val, var, when};

use super::element::Element;
use super::walk::{Grid, THREADS, Walk};
use crate::{KernelRef, Queue, Region};

/// The candidates that a thread holds in its registers.
const SHARE: u32 = 16;
const CHUNK: usize = (THREADS * SHARE) as usize;
/// The index of a candidate that is none. Its key is zero, which is below that of any number.
const NOBODY: u32 = u32::MAX;

/// A tournament: each block finds the largest of a chunk, and their winners are the next round's row.
pub(crate) struct Top(Walk);

impl Top {
    /// The most that are kept of a row.
    pub const MAX_KEPT: usize = 64;

    pub fn new(declare: &mut impl FnMut(Kernel) -> KernelRef, target: &Target) -> Self {
        let grid = Grid { rank: 2, team: THREADS };
        let kernel = grid.team_kernel(target, "top", |team, _, [first, from, to]| {
            let (x, out, [len, words, kept]) = (input::<u32>(), output::<u32>(), [(); 3].map(|()| param::<u32>()));
            let candidates = [(); SHARE as usize].map(|()| (var(NOBODY), var(0u32)));
            for (at, (index, key)) in (0..SHARE).map(|slot| team.lane() + slot * THREADS).zip(candidates) {
                when((first + at).lt(len), || {
                    let entry = (from + at) * words;
                    let [_, high] = Element::of(DType::F32, x.get(entry + words - 1)).key();
                    index.set(words.eq(1).select(first + at, x.get(entry)));
                    key.set(index.get().eq(NOBODY).select(0, high));
                });
            }
            repeat(kept, |rank| {
                let own = candidates.iter().fold(val(0u32), |best, (_, key)| best.max(key.get()));
                let best = team.reduce(own, |a, b| a.max(b));
                let ties = candidates.iter().map(|(index, key)| key.get().eq(best).select::<u32>(index.get(), NOBODY));
                let winner = best.eq(0).select(NOBODY, team.reduce(ties.fold(val(NOBODY), Val::min), |a, b| a.min(b)));
                candidates.iter().for_each(|(index, key)| key.set(index.get().eq(winner).select(0, key.get())));
                when(team.lane().eq(0), || {
                    let bits = best.ge(1 << 31).select(best ^ (1 << 31), (!best).min(f32::NEG_INFINITY.to_bits()));
                    out.set((to + rank) * 2, winner);
                    out.set((to + rank) * 2 + 1, bits);
                });
            });
        });
        Self(grid.walk(declare(kernel)))
    }

    /// Each row's `kept` largest as pairs of an index and the bits of an `f32`, in scratch memory. NaN is the greatest, and
    /// ties go to the lower index. A row that has too few is filled up with `u32::MAX` and minus infinity.
    pub fn run(&mut self, queue: &mut Queue, logits: Region, rows: usize, width: usize, kept: usize) -> Result<Region> {
        ensure!(kept <= Self::MAX_KEPT, Limit, "{kept} are wanted of a row, but the limit is {}", Self::MAX_KEPT);
        let (mut from, mut len, mut words, mut spare) = (logits, width, 1, 0);
        loop {
            let chunks = len.div_ceil(CHUNK).max(1);
            let winners = queue.scratch(spare, (rows * chunks * kept * 2) as u64)?;
            self.0.over(&[rows, chunks]).counter([0, CHUNK]).strided(from, words, [len, CHUNK], len.min(CHUNK));
            self.0.dense(winners, 2, kept).launch(queue, &[len, words, kept])?;
            if chunks == 1 {
                return Ok(winners);
            }
            (from, len, words, spare) = (winners, chunks * kept, 2, 1 - spare);
        }
    }
}
