//! Reshaping and transposing a weight as it streams by.

use frit_base::Result;

/// A weight's elements in another shape, and perhaps in another order.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrangement {
    pub(super) shape: Vec<usize>,
    pub(super) transposition: Option<Transposition>,
}

/// Axis `i` of the result is axis `order[i]` of a tensor of the shape `split`, which has no axis of one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Transposition {
    split: Vec<usize>,
    order: Vec<usize>,
}

impl Arrangement {
    /// The same elements in the same order.
    pub fn reshaped(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), transposition: None }
    }

    /// Reshaped to `split`, transposed so that axis `i` is `split`'s axis `order[i]`, and reshaped to `shape`.
    pub fn transposed(split: &[usize], order: &[usize], shape: &[usize]) -> Self {
        let kept = Vec::from_iter((0..split.len()).filter(|&axis| split[axis] != 1));
        let order = Vec::from_iter(order.iter().filter_map(|axis| kept.binary_search(axis).ok()));
        let moves = !order.is_sorted() && !split.contains(&0);
        let split = kept.iter().map(|&axis| split[axis]).collect();
        Self { shape: shape.to_vec(), transposition: moves.then_some(Transposition { split, order }) }
    }

    /// A `conv`'s `[outputs, taps * inputs]` as `[outputs, inputs, taps..]`.
    pub fn convolution(weight: &[usize], taps: &[usize]) -> Self {
        let all_taps: usize = taps.iter().product();
        let (outputs, inputs) = (weight[0], weight[1] / all_taps);
        Self::transposed(&[outputs, all_taps, inputs], &[0, 2, 1], &[&[outputs, inputs], taps].concat())
    }

    /// A `conv_transpose`'s `[taps * outputs, inputs / groups]` as `[inputs, outputs / groups, taps..]`.
    pub fn transposed_convolution(weight: &[usize], taps: &[usize], groups: usize) -> Self {
        let all_taps: usize = taps.iter().product();
        let (outputs, inputs) = (weight[0] / all_taps / groups, weight[1]);
        let shape = [&[groups * inputs, outputs], taps].concat();
        Self::transposed(&[all_taps, groups, outputs, inputs], &[1, 3, 2, 0], &shape)
    }

    pub(super) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Core ML's blocks lie along the axes. Given that each `span` of the weight's elements shares a scale, this is
    /// how many still do in one such block, and the arrangement of one number a block.
    pub(super) fn blocks(&self, span: usize) -> (usize, Self) {
        let mut blocks = self.clone();
        // Elements that were neighbours end up `stride` apart, `together` of them in a line.
        let (together, stride) = match &self.transposition {
            None => (span, 1),
            Some(Transposition { split, order }) => {
                let inner = order.iter().rev().take_while(|&&axis| axis != split.len() - 1);
                (split[split.len() - 1], inner.map(|&axis| split[axis]).product())
            }
        };
        let has_stride = |&axis: &usize| self.shape[axis + 1..].iter().product::<usize>() == stride;
        let Some(axis) = (0..self.shape.len()).find(has_stride) else { return (1, blocks) };
        let block = gcd(gcd(span, together), self.shape[axis]);
        blocks.shape[axis] /= block;
        if let Some(last) = blocks.transposition.as_mut().and_then(|it| it.split.last_mut()) {
            *last /= block;
        }
        (block, blocks)
    }
}

impl Transposition {
    /// Takes elements of `size` bytes, and gives them to `sink` in their new order. It holds what lies within the
    /// outermost axis that moves: a row of a convolution, but all of a transposed one.
    pub(super) fn feeding<'a>(
        &self,
        size: usize,
        sink: &'a mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> impl FnMut(&[u8]) -> Result<()> + use<'a> {
        let moved = self.order.iter().enumerate().skip_while(|(place, axis)| place == *axis);
        let sources = moved.fold(vec![0], |sources, (_, &axis)| {
            let (len, stride) = (self.split[axis], size * self.split[axis + 1..].iter().product::<usize>());
            sources.into_iter().flat_map(|source| (0..len).map(move |index| source + index * stride)).collect()
        });
        let (mut held, whole) = (Vec::new(), sources.len() * size);
        move |elements| {
            held.extend_from_slice(elements);
            for part in held.chunks_exact(whole) {
                sink(&Vec::from_iter(sources.iter().flat_map(|&source| &part[source..][..size]).copied()))?;
            }
            held.drain(..held.len() / whole * whole);
            Ok(())
        }
    }
}

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
