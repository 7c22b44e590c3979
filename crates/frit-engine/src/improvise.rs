//! Text of a model's own making, to calibrate it on.

use frit_base::Result;
use frit_text::{Sampler, Sampling};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::LanguageModel;
use crate::decoder::Segment;

impl LanguageModel {
    /// `count` sequences of `len` tokens, the same every time, of which up to `together` are written at once.
    ///
    /// Each has one random token after its `opening`, which sets a topic and a language, and goes on by the model's
    /// own odds, through any end of text.
    pub fn improvise(
        &self,
        opening: &[u32],
        count: usize,
        len: usize,
        together: usize,
        progress: &dyn Fn(usize, usize),
    ) -> Result<Vec<Vec<u32>>> {
        let (mut random, unbiased) =
            (ChaCha8Rng::seed_from_u64(0), Sampling { temperature: 1.0, ..Sampling::default() });
        let start = |_| {
            let sequence = [opening, &[random.random_range(0..self.vocab() as u32)]].concat();
            Ok((sequence, Sampler::new(unbiased, Some(random.random()), &[])?))
        };
        let mut writers: Vec<(Vec<u32>, Sampler)> = (0..count).map(start).collect::<Result<_>>()?;
        let groups = count.div_ceil(together);
        for (done, group) in writers.chunks_mut(count.div_ceil(groups)).enumerate() {
            self.with_slots(group.len(), |decoder, slots| {
                while group[0].0.len() < len {
                    progress(done * len + group[0].0.len(), groups * len);
                    let held = decoder.held(slots[0]);
                    let segments = group.iter().zip(slots).map(|((ids, _), &slot)| Segment::new(slot, &ids[held..], 1));
                    let logits = decoder.step(segments)?;
                    for ((ids, sampler), logits) in group.iter_mut().zip(logits.chunks(self.vocab())) {
                        ids.push(sampler.sample(logits)?);
                    }
                }
                Ok(())
            })?;
        }
        Ok(writers.into_iter().map(|(ids, _)| ids).collect())
    }
}
