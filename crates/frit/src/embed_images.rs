//! Vectors for images, in the space of a model's vectors for texts.

use std::path::Path;

use frit_base::{Context, ProgressUnit, Result};
use frit_engine::{ImageEncoder, resizing};
use frit_package::sight::Sight;

use crate::runner::Runner;
use crate::{EmbedOptions, Embeddings, Image, Matching, Model};

const TASK: &str = "embed_images";

impl Model {
    /// The vector of each image. It does not depend on the images beside it. Of the options, it uses the size of a
    /// batch, in which each patch is a token, and the progress.
    ///
    /// ```
    /// use frit::{EmbedOptions, Image, Model, ModelOptions};
    ///
    /// let source = "google/siglip2-base-patch16-224";
    /// # let source = &tempfile::tempdir()?;
    /// # frit_testing::models::Siglip::write_checkpoint(source.path());
    /// let (model, options) = (Model::open(source, &ModelOptions::default())?, EmbedOptions::default());
    /// let red = Image::from_rgb(64, 48, [255, 0, 0].repeat(64 * 48))?;
    /// let images = model.embed_images(&[red], &options)?.vectors;
    /// let texts = model.embed(&["a red wall"], &options)?.vectors;
    /// let probability = model.matching()?.probability(&images[0], &texts[0])?;
    /// assert!((0.0..=1.0).contains(&probability));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn embed_images(&self, images: &[Image], options: &EmbedOptions) -> Result<Embeddings> {
        self.embed_each(images.len(), |index| Ok(images[index].clone()), options)
    }

    /// [`embed_images`](Self::embed_images) for files, of which it holds one decoded at a time.
    pub fn embed_image_files(&self, files: &[impl AsRef<Path>], options: &EmbedOptions) -> Result<Embeddings> {
        // A missing file shows now, and not after hours.
        for file in files.iter().map(AsRef::as_ref) {
            file.metadata().at(|| file.display())?;
        }
        self.embed_each(files.len(), |index| Image::open(&files[index]), options)
    }

    /// The scale and the bias that turn the vectors of an image and a text into a probability. Nothing is compiled.
    pub fn matching(&self) -> Result<Matching> {
        self.entries.matching.ok_or_else(|| self.lacks(TASK))
    }

    fn embed_each(
        &self,
        count: usize,
        image: impl Fn(usize) -> Result<Image>,
        options: &EmbedOptions,
    ) -> Result<Embeddings> {
        let encoder = self.image_encoder()?;
        let (Sight { side, filter, patches }, mut vectors) = (encoder.sight(), Vec::new());
        let filter = resizing(filter);
        let pixels = |index, out: &mut Vec<u8>| {
            options
                .cancel
                .check()
                .and_then(|()| image(index))?
                .resized(side, side, filter)
                .map(|it| out.extend(it.rgb()))
        };
        encoder.encode(count, options.batch_tokens, pixels, |vector| {
            vectors.push(vector.to_vec());
            options.progress.report("embedding images", vectors.len() as u64, count as u64, ProgressUnit::Steps);
        })?;
        Ok(Embeddings { vectors, cut: Vec::new(), tokens: count.saturating_mul(patches) })
    }

    fn image_encoder(&self) -> Result<&ImageEncoder> {
        let Runner::Images(encoder) = self.runner(TASK)? else { return Err(self.lacks(TASK)) };
        Ok(encoder)
    }
}
