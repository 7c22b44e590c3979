//! Tile matmuls: on tensor cores where there are any, and by plain dot products elsewhere.
//!
//! Each [`WARP`] of neighbouring threads adds `a * bᵀ` to a tile of [`ROWS`] by [`COLUMNS`] sums. The operands are rows of
//! packed words in shared memory. Each thread holds four of the sums, at the [`places`] that `mma.sync` gives it. A
//! stride of 4 words more than a multiple of 8 keeps the threads of a warp to different banks.

use crate::build::emit;
use crate::syntax::{Mma, Statement};
use crate::{Scalar, Shared, Target, Val, Var, thread};

/// The threads that share a tile.
pub const WARP: u32 = 32;
/// The rows of `a`, and of the sums.
pub const ROWS: u32 = 16;
/// The rows of `b`, and the columns of the sums.
pub const COLUMNS: u32 = 8;

/// Rows of words in shared memory.
#[derive(Clone, Copy)]
pub struct Rows {
    /// The array.
    pub memory: Shared<u32>,
    /// The first word of the first row.
    pub start: Val<u32>,
    /// The words from one row to the next.
    pub stride: u32,
}

/// The words of `a` or of `b` that one thread needs, in registers, so that several products can use them.
pub struct Fragment {
    /// A list for each row that the thread takes words of.
    rows: Vec<Vec<Val<u32>>>,
    words: u32,
    is_mma: bool,
}

/// The row and the column of each of this thread's sums.
pub fn places() -> [(Val<u32>, Val<u32>); 4] {
    let (row, column) = (thread() % WARP / 4, thread() % 4 * 2);
    [(row, column), (row, column + 1), (row + 8, column), (row + 8, column + 1)]
}

impl Fragment {
    /// Reads 16 rows of `words` words, which is 4 or 8.
    pub fn a(target: &Target, rows: Rows, words: u32) -> Self {
        let [(upper, _), _, (lower, _), _] = places();
        Self::read(target, rows, words, &[upper, lower])
    }

    /// Reads 8 such rows.
    pub fn b(target: &Target, rows: Rows, words: u32) -> Self {
        let [(row, left), (_, right), ..] = places();
        if target.has_mma {
            Self::read(target, rows, words, &[row])
        } else {
            Self::read(target, rows, words, &[left, right])
        }
    }

    /// For `mma.sync`, four neighbouring threads take a row's words in turn. Otherwise each takes all.
    fn read(target: &Target, Rows { memory, start, stride }: Rows, words: u32, rows: &[Val<u32>]) -> Self {
        let (start, step) = if target.has_mma { (start + thread() % 4, 4) } else { (start, 1) };
        let read = |&row: &Val<u32>| {
            let first = start + row * stride;
            (0..words).step_by(step).map(|word| memory.get(first + word)).collect()
        };
        Self { rows: rows.iter().map(read).collect(), words, is_mma: target.has_mma }
    }
}

/// Adds the products of rows of signed bytes, four to a word. The whole warp must come here.
pub fn add_int8(sums: [Var<i32>; 4], a: &Fragment, b: &Fragment) {
    add(if a.words == 8 { Mma::Int8By32 } else { Mma::Int8By16 }, sums, a, b, |a, b, sum| a.dot4(b, sum));
}

/// Adds the products of rows of 16 `f16`, two to a word. The whole warp must come here.
pub fn add_halves(sums: [Var<f32>; 4], a: &Fragment, b: &Fragment) {
    assert_eq!(a.words, 8, "a row of halves has 8 words");
    let dot =
        |a: Val<u32>, b: Val<u32>, sum| a.high_half().mul_add(b.high_half(), a.low_half().mul_add(b.low_half(), sum));
    add(Mma::HalfBy16, sums, a, b, dot);
}

fn add<T: Scalar>(
    kind: Mma,
    sums: [Var<T>; 4],
    a: &Fragment,
    b: &Fragment,
    dot: impl Fn(Val<u32>, Val<u32>, Val<T>) -> Val<T>,
) {
    assert!(a.words == b.words && [4, 8].contains(&a.words), "rows of {} and of {} words", a.words, b.words);
    if a.is_mma {
        let of_a = a.rows[0].iter().zip(&a.rows[1]).flat_map(|(upper, lower)| [upper, lower]);
        let words = of_a.chain(&b.rows[0]).map(|word| word.id);
        return emit(Statement::Mma(kind, sums.iter().map(|sum| sum.0).chain(words).collect()));
    }
    for (index, sum) in sums.into_iter().enumerate() {
        sum.set(a.rows[index / 2].iter().zip(&b.rows[index % 2]).fold(sum.get(), |sum, (&a, &b)| dot(a, b, sum)));
    }
}
