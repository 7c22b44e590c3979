//! How one head of one token lies in a page.

use std::ops::Range;

use frit_ir::{State, Storage};
use frit_kernel::{Input, Val};

use super::PAGE;

/// Kernels read a head so many numbers at a time, so it is padded with zeros to a multiple of it.
pub(crate) const CHUNK: u32 = 8;

/// A *row* is one head of one token: its numbers packed into words, and for int8 then their scale.
/// A page is `[heads, PAGE]` rows.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub storage: Storage,
    pub heads: u32,
    pub width: u32,
}

impl Layout {
    pub fn of(state: &State) -> Self {
        Self { storage: state.storage, heads: state.shape[0] as u32, width: state.shape[1] as u32 }
    }

    /// The words of a row's numbers.
    pub fn packed_words(self) -> u32 {
        self.width.next_multiple_of(CHUNK) * self.storage.size() as u32 / 4
    }

    pub fn row_words(self) -> u32 {
        self.packed_words() + u32::from(self.storage == Storage::Q8)
    }

    pub fn page_words(self) -> u64 {
        u64::from(self.heads) * PAGE as u64 * u64::from(self.row_words())
    }

    /// Where a row starts in its bank. A token's `place` is its page times [`PAGE`], plus its place in the page.
    /// Here it is counted from the bank's first.
    pub fn row(self, place: Val<u32>, head: Val<u32>, heads: Val<u32>) -> Val<u32> {
        let page = PAGE as u32;
        ((place / page * heads + head) * page + place % page) * self.row_words()
    }

    /// One chunk of the row that starts at `row`.
    pub fn chunk(self, pool: Input<u32>, row: Val<u32>, chunk: Val<u32>) -> Vec<Val<f32>> {
        let words = match self.storage {
            Storage::F32 => [0, 4].map(|half| pool.get_four(row + chunk * 8 + half)).concat(),
            Storage::F16 => pool.get_four(row + chunk * 4).to_vec(),
            Storage::Q8 => [0, 1].map(|half| pool.get(row + chunk * 2 + half)).to_vec(),
        };
        words.into_iter().flat_map(|word| self.unpack(pool, row, word)).collect()
    }

    /// Numbers `2 * pair` and `2 * pair + 1` of a row.
    pub fn pair(self, pool: Input<u32>, row: Val<u32>, pair: Val<u32>) -> [Val<f32>; 2] {
        let word = match self.storage {
            Storage::F32 => return [0, 1].map(|at| pool.get(row + pair * 2 + at).reinterpret()),
            Storage::F16 => pool.get(row + pair),
            Storage::Q8 => pool.get(row + pair / 2) >> (pair % 2 * 16),
        };
        let numbers = self.unpack(pool, row, word);
        [numbers[0], numbers[1]]
    }

    fn unpack(self, pool: Input<u32>, row: Val<u32>, word: Val<u32>) -> Vec<Val<f32>> {
        match self.storage {
            Storage::F32 => vec![word.reinterpret()],
            Storage::F16 => vec![word.low_half(), word.high_half()],
            Storage::Q8 => {
                let scale = pool.cast::<f32>().get(row + self.packed_words());
                [24, 16, 8, 0].map(|above| ((word << above).reinterpret::<i32>() >> 24).to::<f32>() * scale).to_vec()
            }
        }
    }

    /// The bytes of a page that make up its first `tokens` as they are [saved](State::saved_size), in that order.
    pub fn saved_parts(self, tokens: usize) -> impl Iterator<Item = Range<usize>> {
        let [heads, width, packed, whole] =
            [self.heads, self.width, 4 * self.packed_words(), 4 * self.row_words()].map(|size| size as usize);
        let rows = (0..tokens).flat_map(move |token| (0..heads).map(move |head| (head * PAGE + token) * whole));
        rows.flat_map(move |row| [row..row + width * self.storage.size(), row + packed..row + whole])
    }
}
