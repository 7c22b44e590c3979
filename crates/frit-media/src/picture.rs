//! Images, as upright 8-bit RGB.

use std::fmt;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::F32x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use frit_base::{Context, Error, Result, bail, ensure, error, files};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

const FORMATS: &str = "frit reads PNG, JPEG, WebP, GIF and BMP";

/// How a resized image's pixels are drawn from the old ones. Each gives what Pillow's filter of that name gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// The closest pixel.
    Nearest,
    /// A triangle.
    Bilinear,
    /// The Catmull-Rom cubic.
    Bicubic,
    /// A windowed sinc of three lobes.
    Lanczos,
}

/// An upright picture in 8-bit RGB. Clones share their pixels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Image {
    width: usize,
    height: usize,
    rgb: Arc<Vec<u8>>,
}

impl Image {
    /// The most pixels that an image may have. A file with more is refused before it is decoded.
    pub const MAX_PIXELS: usize = 8192 * 8192;

    /// Reads a file, as [`from_bytes`](Self::from_bytes) does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(&files::map(path)?).at(|| path.display())
    }

    /// Decodes a PNG, JPEG, WebP, GIF or BMP file; of an animation, the first frame.
    ///
    /// The picture is turned as its EXIF orientation says, and what is transparent shows white.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        match reader.format() {
            Some(ImageFormat::Jpeg) => ensure!(jpeg_ends(bytes), Format, "the image is cut short"),
            Some(format) if format.reading_enabled() => {}
            Some(format) => bail!(Unsupported, "the image is {}; {FORMATS}", format!("{format:?}").to_uppercase()),
            None => bail!(Format, "not an image in a known format; {FORMATS}"),
        }
        // This bounds what a decoder allocates besides the pixels, such as a GIF's frame.
        reader.limits(Limits::default());
        let mut decoder = reader.into_decoder().map_err(failure)?;
        let (width, height) = decoder.dimensions();
        check_size(width as usize, height as usize)?;
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let mut image = DynamicImage::from_decoder(decoder).map_err(failure)?;
        image.apply_orientation(orientation);
        let (width, height) = (image.width() as usize, image.height() as usize);
        let rgb = if image.has_alpha() { over_white(&image.into_rgba8()) } else { image.into_rgb8().into_raw() };
        Self::from_rgb(width, height, rgb)
    }

    /// An image from its red, green and blue bytes, row by row from the top.
    pub fn from_rgb(width: usize, height: usize, rgb: Vec<u8>) -> Result<Self> {
        check_size(width, height)?;
        let (wanted, given) = (width * height * 3, rgb.len());
        ensure!(given == wanted, Input, "an RGB image of {width} by {height} has {wanted} bytes, not {given}");
        Ok(Self { width, height, rgb: Arc::new(rgb) })
    }

    /// The pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Three bytes a pixel, row by row from the top.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    /// The image stretched to this size.
    #[doc(hidden)]
    pub fn resized(&self, width: usize, height: usize, filter: Filter) -> Result<Self> {
        check_size(width, height)?;
        let kernel = match filter {
            Filter::Nearest => return self.sampled(width, height),
            Filter::Bilinear => FilterType::Bilinear,
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Lanczos => FilterType::Lanczos3,
        };
        // Overshoot is clipped between the passes, so their order shows. This is that of Pillow 13.
        let rows_first = self.height.saturating_sub(height) > 2 * self.width.saturating_sub(width);
        let (between_width, between_height) = if rows_first { (self.width, height) } else { (width, self.height) };
        self.convolved(between_width, between_height, kernel)?.convolved(width, height, kernel)
    }

    /// A part of the image.
    #[doc(hidden)]
    pub fn cropped(&self, left: usize, top: usize, width: usize, height: usize) -> Result<Self> {
        ensure!(
            left.saturating_add(width) <= self.width && top.saturating_add(height) <= self.height,
            Input,
            "a part of {width} by {height} at ({left}, {top}) is not within an image of {} by {}",
            self.width,
            self.height
        );
        let rows = self.rgb.chunks_exact(self.width * 3).skip(top).take(height);
        Self::from_rgb(width, height, rows.flat_map(|row| &row[left * 3..][..width * 3]).copied().collect())
    }

    fn convolved(&self, width: usize, height: usize, kernel: FilterType) -> Result<Self> {
        const BAND: usize = 64;
        if (width, height) == (self.width, self.height) {
            return Ok(self.clone());
        }
        check_size(width, height)?;
        let failed = |cause: &dyn fmt::Display| error!(Input, "resizing an image: {cause}");
        // The library's integer arithmetic rounds one value in a hundred the other way from Pillow's, and its floats do
        // not. They take more memory, so rows that keep their places go a band at a time.
        let (old_rows, new_rows) = if height == self.height { (BAND, BAND) } else { (self.height, height) };
        let (mut rgb, mut resizer) = (vec![0; width * height * 3], Resizer::new());
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(kernel));
        for (old, out) in self.rgb.chunks(old_rows * self.width * 3).zip(rgb.chunks_mut(new_rows * width * 3)) {
            let old = Vec::from_iter(old.as_chunks().0.iter().map(|pixel: &[u8; 3]| F32x3::new(pixel.map(f32::from))));
            let old = TypedImageRef::new(self.width as u32, (old.len() / self.width) as u32, &old);
            let mut new = TypedImage::<F32x3>::new(width as u32, (out.len() / (width * 3)) as u32);
            let old = old.map_err(|cause| failed(&cause))?;
            resizer.resize_typed(&old, &mut new, &options).map_err(|cause| failed(&cause))?;
            let values = new.pixels().iter().flat_map(|pixel| pixel.0);
            out.iter_mut().zip(values).for_each(|(out, value)| *out = (value + 0.5) as u8);
        }
        Self::from_rgb(width, height, rgb)
    }

    fn sampled(&self, width: usize, height: usize) -> Result<Self> {
        // The steps are summed, as in Pillow: their rounding decides a centre that lies between two pixels.
        let centres = |old: usize, new: usize| {
            let step = old as f64 / new as f64;
            let centres = std::iter::successors(Some(step / 2.0), move |centre| Some(centre + step));
            centres.take(new).map(move |centre| (centre as usize).min(old - 1))
        };
        let pixels = self.rgb.as_chunks::<3>().0;
        let row = |y: usize| centres(self.width, width).flat_map(move |x| pixels[y * self.width + x]);
        Self::from_rgb(width, height, centres(self.height, height).flat_map(row).collect())
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} by {})", self.width, self.height)
    }
}

fn check_size(width: usize, height: usize) -> Result<()> {
    let (pixels, most) = (width.saturating_mul(height), Image::MAX_PIXELS);
    ensure!(pixels > 0, Input, "an image of {width} by {height} has no pixels");
    ensure!(pixels <= most, Limit, "an image of {width} by {height} is past the limit of {most} pixels");
    Ok(())
}

fn over_white(rgba: &[u8]) -> Vec<u8> {
    let blend = |color: u8, alpha: u8| 255 - ((u32::from(255 - color) * u32::from(alpha) + 127) / 255) as u8;
    rgba.as_chunks().0.iter().flat_map(|&[r, g, b, alpha]| [r, g, b].map(|color| blend(color, alpha))).collect()
}

/// Whether a JPEG's scan reaches its end marker. The decoder would paint the missing part grey.
fn jpeg_ends(mut bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END: [u8; 2] = [0xFF, 0xD9];
    // The segments before the scan are stepped over, since a thumbnail in one has an end marker of its own.
    loop {
        let step = match *bytes {
            [0xFF, START_OF_SCAN, ..] => return bytes.windows(2).any(|pair| pair == END),
            [0xFF, 0xC0..=0xCF | 0xDB..=0xFE, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => 1,
        };
        let Some(rest) = bytes.get(step..) else { return false };
        bytes = rest;
    }
}

fn failure(cause: ImageError) -> Error {
    match cause {
        ImageError::Limits(_) => error!(Limit, "the image is past the limit of {} pixels", Image::MAX_PIXELS),
        ImageError::Unsupported(cause) => error!(Unsupported, "{cause}"),
        ImageError::IoError(_) => error!(Format, "the image is cut short"),
        _ => error!(Format, "the image is damaged: {cause}"),
    }
}
