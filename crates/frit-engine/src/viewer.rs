//! From the images of a prompt to the runs of rows that a language model reads.

use std::sync::{Arc, Mutex};

use blake2::{Blake2b256, Digest};
use frit_base::{Result, bail, ensure, error};
use frit_ir::{Backend, Dim, Function, Tensor};
use frit_media::{Filter, Image};
use frit_package::splice::{ROWS, TILES, Tiling};

use crate::splice::{Catalog, Run};
use crate::{Session, lock, resizing};

/// A function from tiles to rows, and the way from an image to its tiles.
pub struct Viewer {
    session: Arc<Mutex<Session>>,
    catalog: Mutex<Catalog>,
    tiling: Tiling,
    filter: Filter,
    /// The pixels along a tile's edge, and the rows that it gives.
    side: usize,
    rows: usize,
}

impl Viewer {
    /// Compiles a bound function from [`TILES`] to [`ROWS`].
    pub fn compile(backend: Arc<dyn Backend>, function: Function, tiling: Tiling) -> Result<Self> {
        let second = |shape: &[Dim]| shape.get(1)?.as_size().filter(|&size| size > 0);
        let side = function.inputs().iter().find(|(name, _)| **name == *TILES).and_then(|(_, ty)| second(&ty.shape));
        let output = function.outputs.iter().find(|(name, _)| **name == *ROWS);
        let Some((side, rows)) = side.zip(output.and_then(|&(_, id)| second(&function.ty(id).shape))) else {
            bail!(
                Graph,
                "a function that sees must take '{TILES}' of a fixed size, and give so many '{ROWS}' for each"
            );
        };
        tiling.check(side)?;
        let filter = resizing(tiling.filter);
        let session = Arc::new(Session::new(backend, function)?.into());
        Ok(Self { session, catalog: Mutex::default(), tiling, filter, side, rows })
    }

    /// The token that stands for an image in a template, and for each of its rows in a prompt.
    pub fn placeholder(&self) -> &str {
        &self.tiling.placeholder
    }

    /// The text that stands for `image`, if its longer edge is brought to no more than `most` pixels.
    pub fn text(&self, image: &Image, most: Option<usize>) -> String {
        let Tiling { placeholder, before_tile, after_line, after_grid, before_whole, after_whole, .. } = &self.tiling;
        let (rows, mut text) = (placeholder.repeat(self.rows), String::new());
        if let Some([columns, lines]) = self.grid(self.size(image, most)) {
            for line in 1..=lines {
                let before = before_tile.replace("{row}", &line.to_string());
                text.extend((1..=columns).map(|column| before.replace("{column}", &column.to_string()) + &rows));
                text += after_line;
            }
            text += after_grid;
        }
        text + before_whole + &rows + after_whole
    }

    /// The runs of a prompt that has the [`text`](Self::text) of each image. No tile is encoded yet.
    pub fn runs<'a>(
        &self,
        prompt: &[u32],
        placeholder: u32,
        images: impl Iterator<Item = &'a Image>,
        most: Option<usize>,
    ) -> Result<Vec<Run>> {
        let misplaced = || error!(Format, "the tokenizer does not give one '{}' for each row", self.placeholder());
        let mut places = (0..prompt.len()).filter(|&at| prompt[at] == placeholder);
        let mut runs = Vec::new();
        for image in images {
            for tile in self.tiles(image, most)? {
                let start = places.next().ok_or_else(misplaced)?;
                let place = start..start + self.rows;
                if !place.clone().skip(1).eq(places.by_ref().take(self.rows - 1)) {
                    return Err(misplaced());
                }
                let (key, session) = (Blake2b256::digest(tile.rgb()).into(), self.session.clone());
                runs.push(Run { place, content: lock(&self.catalog).intern(key, move || encode(&session, &tile))? });
            }
        }
        places.next().map_or(Ok(runs), |_| Err(misplaced()))
    }

    /// The width and height that `image` is brought to first.
    fn size(&self, image: &Image, most: Option<usize>) -> [usize; 2] {
        let longest = self.tiling.longest.min(most.map_or(usize::MAX, |most| most.max(self.side)));
        scaled([image.width(), image.height()], longest, |shorter| shorter.next_multiple_of(2).max(1))
    }

    /// The columns and lines of tiles that an image of this size is stretched to, unless that is a single one.
    fn grid(&self, size: [usize; 2]) -> Option<[usize; 2]> {
        let whole_tiles = |length: usize| length.max(1).next_multiple_of(self.side);
        let grid = scaled(size, whole_tiles(size[0].max(size[1])), whole_tiles).map(|length| length / self.side);
        (self.tiling.splits && grid != [1, 1]).then_some(grid)
    }

    fn tiles(&self, image: &Image, most: Option<usize>) -> Result<Vec<Image>> {
        let (size, side, mut tiles) = (self.size(image, most), self.side, Vec::new());
        let mut image = image.resized(size[0], size[1], self.filter)?;
        if let Some([columns, lines]) = self.grid(size) {
            image = image.resized(columns * side, lines * side, self.filter)?;
            for index in 0..columns * lines {
                tiles.push(image.cropped(index % columns * side, index / columns * side, side, side)?);
            }
        }
        tiles.push(image.resized(side, side, self.filter)?);
        Ok(tiles)
    }
}

/// A size with the same proportions and this `longer` edge. It goes through the floats that `transformers` does, since
/// their rounding can decide the number of tiles.
fn scaled([width, height]: [usize; 2], longer: usize, round: impl Fn(usize) -> usize) -> [usize; 2] {
    let ratio = width as f64 / height as f64;
    match width >= height {
        true => [longer, round((longer as f64 / ratio) as usize)],
        false => [round((longer as f64 * ratio) as usize), longer],
    }
}

/// A tile goes alone, so that its rows are the same bits in any company.
fn encode(session: &Mutex<Session>, tile: &Image) -> Result<Tensor> {
    tracing::debug!("encoding a tile");
    let pixels = Tensor::new(&[1, tile.height(), tile.width(), 3], tile.rgb().to_vec())?;
    let rows = lock(session).run(&[(TILES.into(), pixels)].into())?.remove(ROWS);
    let rows = rows.ok_or_else(|| error!(Graph, "the model gave no '{ROWS}' for a tile"))?;
    ensure!(rows.values::<f32>()?.iter().all(|it| it.is_finite()), Numeric, "the rows of an image are not finite");
    Ok(rows)
}
