//! Constants on the device, each uploaded once for all executors.

use std::collections::HashMap;
use std::sync::Arc;

use frit_base::{Result, ensure};
use frit_ir::{DType, Weight};
use frit_quant::{Layout, PANEL_ROWS, Packed};

use crate::slot::{widen, words_of};
use crate::{Queue, Region};

/// Bytes of a dense weight that are widened and written at a time.
const PIECE: usize = 8 << 20;

/// The buffers of a constant, which stay for as long as a program holds a clone.
pub type Upload = Arc<Vec<Region>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Panels(usize),
    Decoded(usize),
    Dense { address: usize, len: usize, dtype: DType },
}

#[derive(Default)]
pub struct Weights {
    /// Holding each weight keeps another from taking its address.
    held: HashMap<Key, (Weight, Upload)>,
}

impl Weights {
    /// Forgets the weights that no program holds, and returns their buffers.
    pub fn unused(&mut self) -> Vec<Region> {
        let unused = self.held.extract_if(|_, (_, upload)| Arc::strong_count(upload) == 1);
        unused.flat_map(|(_, (_, upload))| Arc::unwrap_or_clone(upload)).collect()
    }
}

/// A constant in one buffer, decoded if it is packed.
pub fn dense(queue: &mut Queue, weight: &Weight) -> Result<Upload> {
    let key = match weight {
        Weight::Packed(packed) => Key::Decoded(packed.identity()),
        Weight::Dense(tensor) => {
            Key::Dense { address: tensor.bytes().as_ptr().addr(), len: tensor.bytes().len(), dtype: tensor.dtype() }
        }
    };
    once(queue, key, weight, |queue, regions| {
        let (tensor, dtype, mut words) = (weight.to_tensor()?, weight.dtype(), Vec::new());
        regions.push(queue.allocate(words_of(dtype, tensor.bytes().len()))?);
        tensor.bytes().chunks(PIECE).enumerate().try_for_each(|(index, piece)| {
            let rest = regions[0].skip(index as u64 * words_of(dtype, PIECE));
            queue.write(rest, bytemuck::cast_slice(widen(dtype, piece, &mut words)))
        })
    })
}

/// A packed weight's panels, in buffers that each fit a binding. If it has several matrices, none is cut.
pub fn panels(queue: &mut Queue, packed: &Packed) -> Result<Upload> {
    once(queue, Key::Panels(packed.identity()), &packed.clone().into(), |queue, regions| {
        let panel = Layout::new(packed.format(), packed.columns()).panel;
        let is_stack = packed.rows() > packed.matrix_rows();
        let unit = if is_stack { panel * packed.matrix_rows().div_ceil(PANEL_ROWS) } else { panel };
        let most = 4 * queue.target().binding_words;
        ensure!(
            unit as u64 <= most,
            Limit,
            "{packed:?} needs {unit} bytes at once, but this device reaches only {most}"
        );
        for units in queue.by_rows(packed.size() / unit, unit / 4) {
            regions.push(queue.allocate((units.len() * unit / 4) as u64)?);
        }
        let (mut shards, mut rest) = (regions.iter(), Region::default());
        // Streaming checks the checksums, and leaves no second copy on the host.
        packed.stream(queue.threads, &mut |piece| {
            let mut words = piece.as_chunks::<4>().0;
            while !words.is_empty() {
                if rest.len == 0 {
                    rest = *shards.next().expect("the shards are as large as the panels");
                }
                let part;
                (part, words) = words.split_at(words.len().min(rest.len as usize));
                queue.write(rest, part.as_flattened())?;
                rest = rest.skip(part.len() as u64);
            }
            Ok(())
        })
    })
}

fn once(
    queue: &mut Queue,
    key: Key,
    weight: &Weight,
    upload: impl FnOnce(&mut Queue, &mut Vec<Region>) -> Result<()>,
) -> Result<Upload> {
    if !queue.weights.held.contains_key(&key) {
        let mut regions = Vec::new();
        upload(queue, &mut regions).inspect_err(|_| regions.iter().for_each(|&region| queue.free(region)))?;
        queue.weights.held.insert(key, (weight.clone(), Arc::new(regions)));
    }
    Ok(queue.weights.held[&key].1.clone())
}
