//! Models that give a vector for each image.

use std::sync::{Arc, Mutex};

use frit_base::{Result, ensure, error};
use frit_ir::{Backend, Dim, Function, Tensor};
use frit_media::Filter;
use frit_package::sight::{self, IMAGE_EMBEDDING, PIXELS, Sight};

use crate::encoder::BATCH_TOKENS;
use crate::{Session, lock};

/// The filter that a package names.
pub fn resizing(filter: sight::Filter) -> Filter {
    match filter {
        sight::Filter::Nearest => Filter::Nearest,
        sight::Filter::Bilinear => Filter::Bilinear,
        sight::Filter::Bicubic => Filter::Bicubic,
        sight::Filter::Lanczos => Filter::Lanczos,
    }
}

/// A compiled image tower. Its users take turns a batch at a time.
pub struct ImageEncoder {
    session: Mutex<Session>,
    sight: Sight,
}

impl ImageEncoder {
    /// Compiles a bound function that takes [pixels](frit_package::sight).
    pub fn compile(backend: Arc<dyn Backend>, function: Function, sight: Sight) -> Result<Self> {
        let (side, inputs) = (sight.side, function.inputs());
        let image = [side, side, 3].map(Dim::from);
        let takes_them = matches!(&inputs[..], [(name, ty)] if **name == *PIXELS && ty.shape.get(1..) == Some(&image));
        ensure!(takes_them, Graph, "the function must take only '{PIXELS}', as u8[images, {side}, {side}, 3]");
        ensure!(sight.patches > 0, Format, "the model's images have no patches");
        Ok(Self { session: Mutex::new(Session::new(backend, function)?), sight })
    }

    /// How it takes an image.
    pub fn sight(&self) -> Sight {
        self.sight
    }

    /// Runs `count` images in batches of up to `batch_tokens` patches, or else singly. It asks for the `pixels` of
    /// each when its batch is next, and gives `take` their vectors in order.
    pub fn encode(
        &self,
        count: usize,
        batch_tokens: Option<usize>,
        mut pixels: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
        mut take: impl FnMut(&[f32]),
    ) -> Result<()> {
        let (Sight { side, patches, .. }, limit) = (self.sight, batch_tokens.unwrap_or(BATCH_TOKENS));
        ensure!(limit > 0, Input, "a batch must hold at least one token");
        let most = (limit / patches).max(1);
        for first in (0..count).step_by(most) {
            let (images, mut bytes) = (most.min(count - first), Vec::new());
            (first..first + images).try_for_each(|index| pixels(index, &mut bytes))?;
            let inputs = [(PIXELS.into(), Tensor::new(&[images, side, side, 3], bytes)?)].into();
            let output = lock(&self.session).run(&inputs)?.remove(IMAGE_EMBEDDING);
            let output = output.filter(|it| matches!(*it.shape(), [rows, width] if rows == images && width > 0));
            let output =
                output.ok_or_else(|| error!(Graph, "no output '{IMAGE_EMBEDDING}' has a row for each image"))?;
            for (index, vector) in (first..).zip(output.values::<f32>()?.chunks(output.shape()[1])) {
                let is_finite = vector.iter().all(|value| value.is_finite());
                ensure!(is_finite, Numeric, "the image at index {index}: its vector is not finite");
                take(vector);
            }
        }
        Ok(())
    }
}
