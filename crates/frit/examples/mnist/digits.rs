//! Reading MNIST from its IDX files.

use std::path::Path;

use frit::Tensor;

use crate::Result;

/// The height and width of an image.
pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;

/// Images of handwritten digits, and which digit each shows.
pub struct Digits {
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

impl Digits {
    /// Reads one part of the data: `train` or `t10k`.
    pub fn read(folder: &Path, part: &str) -> Result<Self> {
        let pixels = read_idx(folder, &format!("{part}-images"), &[SIDE, SIDE])?;
        let labels = read_idx(folder, &format!("{part}-labels"), &[])?;
        let (images, count) = (pixels.len() / (SIDE * SIDE), labels.len());
        if images != count || count == 0 {
            return Err(format!("'{part}' in {} has {images} images and {count} labels", folder.display()).into());
        }
        if let Some(label) = labels.iter().find(|&&label| usize::from(label) >= CLASSES) {
            return Err(format!("'{part}' in {} has the label {label}, which is no digit", folder.display()).into());
        }
        Ok(Self { pixels, labels })
    }

    /// The place of each digit.
    pub fn places(&self) -> Vec<usize> {
        (0..self.labels.len()).collect()
    }

    pub fn images(&self, places: &[usize]) -> frit::Result<Tensor> {
        let images: Vec<_> = places.iter().map(|place| &self.pixels[place * SIDE * SIDE..][..SIDE * SIDE]).collect();
        Tensor::new(&[places.len(), SIDE, SIDE, 1], images.concat())
    }

    pub fn labels(&self, places: &[usize]) -> Tensor {
        Tensor::vector(places.iter().map(|&place| i64::from(self.labels[place])).collect())
    }
}

/// The bytes of a file whose items have this `shape`.
fn read_idx(folder: &Path, name: &str, shape: &[usize]) -> Result<Vec<u8>> {
    // Copies of MNIST differ in how they spell the names.
    let rank = shape.len() + 1;
    let paths = ["", ".gz"].map(|end| ['-', '.'].map(|mark| folder.join(format!("{name}{mark}idx{rank}-ubyte{end}"))));
    let path = paths.as_flattened().iter().find(|path| path.is_file()).unwrap_or(&paths[0][0]);
    let items = std::fs::read(path).map_err(Into::into).and_then(|file| parse_idx(&file, shape));
    items.map_err(|error| format!("{}: {error}", path.display()).into())
}

/// IDX is two zeros, the element type, the rank, the size of each axis as a big-endian `u32`, and then the elements.
fn parse_idx(file: &[u8], shape: &[usize]) -> Result<Vec<u8>> {
    const UNSIGNED_BYTE: u8 = 8;
    let (rank, rest) = match file {
        [0x1f, 0x8b, ..] => return Err("it is compressed; unpack it with gunzip".into()),
        &[0, 0, UNSIGNED_BYTE, rank @ 1..=255, ref rest @ ..] => (usize::from(rank), rest),
        _ => return Err("it is not an IDX file of bytes".into()),
    };
    let (sizes, items) = rest.split_at_checked(4 * rank).ok_or("it is truncated within its header")?;
    let sizes: Vec<usize> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    if sizes[1..] != *shape {
        return Err(format!("its items have the shape {:?}, not {shape:?}", &sizes[1..]).into());
    }
    let (found, wanted) = (items.len(), sizes[0].saturating_mul(shape.iter().product()));
    if found != wanted {
        let fault = if found < wanted { "truncated" } else { "too long" };
        return Err(format!("it is {fault}: {} items take {wanted} bytes, and it has {found}", sizes[0]).into());
    }
    Ok(items.to_vec())
}
