//! Rows that take the place of tokens in a step, and how a language model makes them of an image.

use frit_base::{Result, ensure};
use frit_ir::{DType, Function, Tensor, step};
use serde::{Deserialize, Serialize};

use crate::sight::Filter;

/// The inputs that may follow those of a [step]: some indices into its tokens, as `i64[given]`, and the rows that
/// replace their embeddings, as `f32[given, width]`.
pub const INPUTS: [&str; 2] = ["places", "given"];
/// The input of a function that sees: `u8[tiles, side, side, 3]`.
pub const TILES: &str = "tiles";
/// Its output: `f32[tiles, rows, width]`.
pub const ROWS: &str = "rows";

/// The width of the rows that `function` takes, if it is a step that takes any.
pub fn width(function: &Function) -> Option<usize> {
    let inputs = function.inputs();
    let splices = inputs.iter().map(|(name, _)| &**name).eq(step::INPUTS.into_iter().chain(INPUTS));
    let [_, width] = &inputs.last().filter(|_| splices)?.1.shape[..] else { return None };
    width.as_size()
}

/// Whether `function` takes a step, with or without rows.
pub fn takes_steps(function: &Function) -> bool {
    function.inputs().iter().map(|(name, _)| &**name).eq(step::INPUTS) || width(function).is_some()
}

/// The further inputs of a step of tokens alone, for a function that takes rows of this [`width`].
pub fn nothing(width: Option<usize>) -> impl Iterator<Item = (String, Tensor)> {
    let empty = |width| [Tensor::vector(Vec::<i64>::new()), Tensor::from_f64(DType::F32, &[0, width], [])];
    INPUTS.map(String::from).into_iter().zip(width.into_iter().flat_map(empty))
}

/// How an image becomes square tiles, and the text that stands for it in a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    /// The length that an image's longer edge is brought to first.
    pub longest: usize,
    /// Whether it is then stretched to a grid of tiles, which come before the one that shows all of it.
    pub splits: bool,
    /// What resizes it.
    pub filter: Filter,
    /// The token that the chat template writes for an image, and that holds the place of each row.
    pub placeholder: String,
    /// What comes before each tile of the grid, with `{row}` and `{column}` counted from 1.
    pub before_tile: String,
    /// What comes after each line of tiles.
    pub after_line: String,
    /// What comes after the grid.
    pub after_grid: String,
    /// What comes before the tile of the whole image.
    pub before_whole: String,
    /// What comes after it.
    pub after_whole: String,
}

impl Tiling {
    /// The most pixels along an edge, before it is stretched to whole tiles.
    pub const MAX_EDGE: usize = 4096;
    const MAX_TILES_ALONG: usize = 64;

    /// Refuses what would make too many tiles of this `side`.
    pub fn check(&self, side: usize) -> Result<()> {
        let Self { longest, .. } = *self;
        let most = Self::MAX_EDGE.min(side.saturating_mul(Self::MAX_TILES_ALONG));
        ensure!(side <= Self::MAX_EDGE, Limit, "tiles are {side} pixels wide, but the limit is {}", Self::MAX_EDGE);
        ensure!((1..=most).contains(&longest), Limit, "images are resized to {longest} pixels, not 1 to {most}");
        ensure!(!self.placeholder.is_empty(), Format, "the placeholder of an image is empty");
        Ok(())
    }
}
