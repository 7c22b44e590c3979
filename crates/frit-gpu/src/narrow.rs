//! An output of which only the largest of each row are read back.

use frit_base::Result;
use frit_ir::{DType, View};

use crate::Queue;
use crate::kernels::general::Top;
use crate::values::{Operand, Values};

#[derive(Default)]
pub struct Narrowed {
    pub keep: Option<usize>,
    top: Option<Top>,
    /// The last run's width and `keep`, if it was narrowed.
    sizes: Option<(usize, usize)>,
    /// Each kept element's index in its row, and its bits.
    pairs: Vec<[u32; 2]>,
    /// Minus infinity but for the pairs.
    rows: Vec<f32>,
}

impl Narrowed {
    /// Reads the largest of `output`, if they are asked for and are not all of it.
    pub fn fetch(&mut self, values: &mut Values, output: Operand, queue: &mut Queue) -> Result<()> {
        self.scatter(|_| f32::NEG_INFINITY);
        self.sizes = None;
        let View { dtype: DType::F32, shape: &[rows @ 1..=usize::MAX, width], .. } = values.view(output) else {
            return Ok(());
        };
        let fits = width as u64 <= queue.target().binding_words;
        let Some(keep) = self.keep.filter(|&keep| fits && (1..=Top::MAX_KEPT).contains(&keep) && keep < width) else {
            return Ok(());
        };
        let (target, whole) = (*queue.target(), values.region(queue, output)?);
        let top = self.top.get_or_insert_with(|| Top::new(&mut |kernel| queue.kernel(kernel), &target));
        let pairs = top.run(queue, whole, rows, width, keep)?;
        self.pairs.resize(rows * keep, [0; 2]);
        queue.read(pairs, bytemuck::cast_slice_mut(&mut self.pairs))?;
        self.rows.resize(rows * width, f32::NEG_INFINITY);
        self.sizes = Some((width, keep));
        self.scatter(f32::from_bits);
        Ok(())
    }

    /// The output of the last run, if it was narrowed.
    pub fn bytes(&self) -> Option<&[u8]> {
        self.sizes.map(|_| bytemuck::cast_slice(&self.rows))
    }

    fn scatter(&mut self, value: impl Fn(u32) -> f32) {
        let Some((width, keep)) = self.sizes else { return };
        for (row, pairs) in self.rows.chunks_mut(width).zip(self.pairs.chunks(keep)) {
            for &[index, bits] in pairs {
                if let Some(element) = row.get_mut(index as usize) {
                    *element = value(bits);
                }
            }
        }
    }
}
