//! Choosing a token from logits, without sorting them.
//!
//! One pass finds the peak of each block of logits. A draw then picks a block by its peak and a token in it
//! evenly, and keeps the token with its share of that peak, so few logits need an exponential.
//! Top-p needs no order either: a token is in the nucleus if the likelier ones weigh less than `p`,
//! so draw one, check it, and if it fails draw again among the likelier.

use frit_base::{Result, bail, ensure};
use frit_simd::{Isa, vectorized};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const BLOCK: usize = 128;
/// Independent accumulators, which let the compiler use vectors.
const LANES: usize = 16;
/// A token this many halvings less likely than the best is never drawn. A million such weigh under 1e-7.
const NEGLIGIBLE: f32 = -44.0;

/// How to choose tokens. The steps apply in the order of `transformers`: penalty, temperature, top-k, top-p, min-p.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Divides the logits. 0 takes the likeliest token.
    pub temperature: f32,
    /// Keeps this many of the likeliest tokens. 0 keeps all.
    pub top_k: usize,
    /// Keeps the likeliest tokens until they have this much probability.
    pub top_p: f32,
    /// Keeps the tokens that have at least this share of the best one's probability.
    pub min_p: f32,
    /// Divides the positive logits, and multiplies the negative ones, of tokens already seen. From 0.01 to 100.
    pub repetition_penalty: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 }
    }
}

impl Sampling {
    fn check(&self) -> Result<()> {
        let Self { temperature, top_p, min_p, repetition_penalty: penalty, .. } = *self;
        ensure!(
            (0.0..f32::INFINITY).contains(&temperature),
            Input,
            "the temperature must be 0 or more, not {temperature}"
        );
        ensure!((0.0..=1.0).contains(&top_p), Input, "top-p must be from 0 to 1, not {top_p}");
        ensure!((0.0..=1.0).contains(&min_p), Input, "min-p must be from 0 to 1, not {min_p}");
        ensure!(
            (0.01..=100.0).contains(&penalty),
            Input,
            "the repetition penalty must be from 0.01 to 100, not {penalty:?}"
        );
        Ok(())
    }
}

/// Chooses the tokens of one sequence. It allocates only for the first.
pub struct Sampler {
    sampling: Sampling,
    random: ChaCha8Rng,
    /// The tokens to penalize, sorted.
    seen: Vec<u32>,
    penalized: Vec<f32>,
    blocks: Blocks,
}

impl Sampler {
    /// A sampler for what follows `prompt`. Without a seed, the operating system gives one.
    pub fn new(sampling: Sampling, seed: Option<u64>, prompt: &[u32]) -> Result<Self> {
        sampling.check()?;
        let random = match seed {
            None if sampling.temperature > 0.0 => match ChaCha8Rng::try_from_os_rng() {
                Ok(random) => random,
                Err(cause) => bail!(Io, "cannot get a random seed: {cause}"),
            },
            seed => ChaCha8Rng::seed_from_u64(seed.unwrap_or(0)),
        };
        let mut seen = if sampling.repetition_penalty == 1.0 { Vec::new() } else { prompt.to_vec() };
        seen.sort_unstable();
        seen.dedup();
        let blocks = Blocks { isa: Isa::best(), peaks: Vec::new(), ends: Vec::new(), ranked: Vec::new() };
        Ok(Self { sampling, random, seen, penalized: Vec::new(), blocks })
    }

    /// Chooses the next token. A logit of minus infinity rules its token out.
    pub fn sample(&mut self, logits: &[f32]) -> Result<u32> {
        let penalty = self.sampling.repetition_penalty;
        if penalty == 1.0 {
            return self.blocks.choose(logits, &self.sampling, &mut self.random);
        }
        self.seen.reserve(logits.len().saturating_sub(self.seen.len()));
        logits.clone_into(&mut self.penalized);
        for &id in &self.seen {
            if let Some(logit) = self.penalized.get_mut(id as usize) {
                *logit = if *logit > 0.0 { *logit / penalty } else { *logit * penalty };
            }
        }
        let id = self.blocks.choose(&self.penalized, &self.sampling, &mut self.random)?;
        if let Err(place) = self.seen.binary_search(&id) {
            self.seen.insert(place, id);
        }
        Ok(id)
    }
}

/// Gives a logit from `least` up its probability relative to the best one's, and any other 0.
#[derive(Clone, Copy)]
struct Scale {
    best: f32,
    least: f32,
    halvings_per_logit: f32,
}

impl Scale {
    #[inline(always)]
    fn weight(self, logit: f32) -> f32 {
        let weight = exp2(larger((logit - self.best) * self.halvings_per_logit, NEGLIGIBLE));
        if logit >= self.least { weight } else { 0.0 }
    }

    /// Also rules out the logits whose weight is under `2^exponent`.
    fn down_to(self, exponent: f32) -> Self {
        Self { least: self.least.max(self.best + exponent / self.halvings_per_logit), ..self }
    }
}

/// What is known of each block of logits.
struct Blocks {
    /// Wider vectors change no result here, only the time.
    isa: Isa,
    peaks: Vec<f32>,
    /// The running sum of the peaks' weights.
    ends: Vec<f64>,
    ranked: Vec<f32>,
}

impl Blocks {
    fn choose(&mut self, logits: &[f32], sampling: &Sampling, random: &mut impl Rng) -> Result<u32> {
        let best = self.find_peaks(logits)?;
        if sampling.temperature == 0.0 {
            let start = self.peaks.iter().take_while(|&&peak| peak != best).count() * BLOCK;
            return Ok((start + logits[start..].iter().take_while(|&&logit| logit != best).count()) as u32);
        }
        let least = self.kth_largest(logits, sampling.top_k).max(f32::MIN);
        let halvings_per_logit = (std::f32::consts::LOG2_E / sampling.temperature).min(f32::MAX);
        let scale = Scale { best, least, halvings_per_logit }.down_to(NEGLIGIBLE);
        let mut candidates = scale.down_to(sampling.min_p.log2());
        loop {
            let id = self.draw(logits, candidates, random);
            if sampling.top_p == 1.0 || logits[id] == best || self.in_nucleus(logits, scale, logits[id], sampling.top_p)
            {
                return Ok(id as u32);
            }
            candidates.least = logits[id].next_up();
        }
    }

    /// Returns the largest logit, which is finite.
    fn find_peaks(&mut self, logits: &[f32]) -> Result<f32> {
        let mut suspect = false;
        self.peaks.clear();
        vectorized!(self.isa, |_s| for block in logits.chunks(BLOCK) {
            // A sum carries a NaN along, and costs less than a comparison.
            suspect |= reduce(block, 0.0, |logit| logit, |a, b| a + b).is_nan();
            self.peaks.push(reduce(block, f32::NEG_INFINITY, |logit| logit, larger));
        });
        let best = reduce(&self.peaks, f32::NEG_INFINITY, |peak| peak, larger);
        if (suspect || best == f32::INFINITY)
            && let Some(id) = logits.iter().position(|logit| logit.is_nan() || *logit == f32::INFINITY)
        {
            bail!(
                Numeric,
                "the logit of token {id} is {}; `frit debug` finds the first op that is not finite",
                logits[id]
            );
        }
        ensure!(best.is_finite(), Numeric, "every logit is minus infinity");
        Ok(best)
    }

    fn kth_largest(&mut self, logits: &[f32], k: usize) -> f32 {
        let select = |values: &mut [f32]| match k.checked_sub(1).filter(|&rank| rank < values.len()) {
            Some(rank) => *values.select_nth_unstable_by(rank, |a, b| b.total_cmp(a)).1,
            None => f32::NEG_INFINITY,
        };
        if k == 0 {
            return f32::NEG_INFINITY;
        }
        // At least `k` logits reach the `k`th largest peak.
        self.peaks.clone_into(&mut self.ranked);
        let bound = select(&mut self.ranked);
        self.ranked.clear();
        self.ranked.reserve(logits.len());
        for (block, _) in logits.chunks(BLOCK).zip(&self.peaks).filter(|&(_, &peak)| peak >= bound) {
            self.ranked.extend(block.iter().filter(|&&logit| logit >= bound));
        }
        select(&mut self.ranked)
    }

    /// A block's peak is always kept, so this takes at most `BLOCK` tries on average.
    fn draw(&mut self, logits: &[f32], scale: Scale, random: &mut impl Rng) -> usize {
        let mut total = 0.0;
        self.ends.clear();
        self.ends.extend(self.peaks.iter().map(|&peak| {
            total += f64::from(scale.weight(peak));
            total
        }));
        loop {
            let distance = random.random::<f64>() * total;
            let block = self.ends.partition_point(|&end| end <= distance);
            let id = block * BLOCK + random.random_range(0..BLOCK as u32) as usize;
            if let Some(&logit) = logits.get(id)
                && random.random::<f64>() * f64::from(scale.weight(self.peaks[block])) < f64::from(scale.weight(logit))
            {
                return id;
            }
        }
    }

    fn in_nucleus(&self, logits: &[f32], scale: Scale, logit: f32, top_p: f32) -> bool {
        let (own, mut weights) = (scale.weight(logit), [0.0; BLOCK]);
        // A block's weight above `own`, and all of it.
        let mut weigh = |block: &[f32]| {
            vectorized!(self.isa, |_s| {
                let weights = &mut weights[..block.len()];
                for (weight, &logit) in weights.iter_mut().zip(block) {
                    *weight = scale.weight(logit);
                }
                let above = reduce(weights, 0.0, |weight| if weight > own { weight } else { 0.0 }, |a, b| a + b);
                (f64::from(above), f64::from(reduce(weights, 0.0, |weight| weight, |a, b| a + b)))
            })
        };
        let blocks = || logits.chunks(BLOCK).zip(self.peaks.iter().copied()).filter(|&(_, peak)| peak >= scale.least);
        let likely = blocks().filter(|&(_, peak)| peak >= logit).map(|(block, _)| weigh(block));
        let (likelier, mut total) = likely.fold((0.0, 0.0), |sums, block| (sums.0 + block.0, sums.1 + block.1));
        // The other blocks only add to the total, so they are weighed until that settles it.
        let mut others = blocks().filter(|&(_, peak)| peak < logit);
        while likelier >= f64::from(top_p) * total {
            let Some((block, _)) = others.next() else { return false };
            total += weigh(block).1;
        }
        true
    }
}

/// One instruction, which `f32::max` is not.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
fn reduce(values: &[f32], identity: f32, map: impl Fn(f32) -> f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut lanes = [identity; LANES];
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], map(group[lane]));
        }
    }
    let quarter: [f32; LANES / 4] = std::array::from_fn(|lane| {
        let [a, b, c, d] = [0, 1, 2, 3].map(|part| lanes[part * LANES / 4 + lane]);
        combine(combine(a, b), combine(c, d))
    });
    quarter.into_iter().chain(rest.iter().map(|&value| map(value))).fold(identity, combine)
}

/// `2^x` for `x` from -126 to 0, within 4e-6 and exact at 0.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    // Adding this rounds to an integer, which it leaves in the low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    let rounded = x + ROUND;
    let y = (x - (rounded - ROUND)) * std::f32::consts::LN_2;
    let series = 1.0 + y * (1.0 + y * (0.5 + y * (1.0 / 6.0 + y * (1.0 / 24.0 + y * (1.0 / 120.0)))));
    f32::from_bits(series.to_bits().wrapping_add(rounded.to_bits() << 23))
}

#[cfg(test)]
mod tests {
    use frit_base::ErrorKind;

    use super::*;

    const WARM: Sampling = Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 };

    fn draws(sampling: Sampling, seed: u64, logits: &[f32], count: usize) -> Vec<u32> {
        let mut sampler = Sampler::new(sampling, Some(seed), &[]).unwrap();
        (0..count).map(|_| sampler.sample(logits).unwrap()).collect()
    }

    /// The definition, with a sort.
    fn probabilities(sampling: Sampling, logits: &[f32]) -> Vec<f64> {
        let mut order: Vec<usize> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        order.truncate(if sampling.top_k == 0 { usize::MAX } else { sampling.top_k });
        let weight = |id: usize| f64::from((logits[id] - logits[order[0]]) / sampling.temperature).exp();
        let nucleus = f64::from(sampling.top_p) * order.iter().map(|&id| weight(id)).sum::<f64>();
        let (mut kept, mut mass) = (vec![0.0; logits.len()], 0.0);
        for &id in &order {
            if mass == 0.0 || mass < nucleus && weight(id) >= f64::from(sampling.min_p) {
                kept[id] = weight(id);
                mass += kept[id];
            }
        }
        kept.iter().map(|weight| weight / mass).collect()
    }

    #[test]
    fn draws_follow_the_definition() {
        const COUNT: usize = 3000;
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let mut logits: Vec<f32> = (0..3 * BLOCK + 21).map(|_| 9.0 * random.random::<f32>().powi(20)).collect();
        logits[5] = f32::NEG_INFINITY;
        for sampling in [
            Sampling { temperature: 1.5, ..WARM },
            Sampling { temperature: 1e-40, ..WARM },
            Sampling { top_k: 3, ..WARM },
            Sampling { top_p: 0.6, temperature: 2.0, ..WARM },
            Sampling { top_p: 0.0, ..WARM },
            Sampling { min_p: 0.2, ..WARM },
            Sampling { min_p: 1.0, ..WARM },
            Sampling { top_k: 12, top_p: 0.8, min_p: 0.3, temperature: 3.0, ..WARM },
        ] {
            let mut counts = vec![0.0; logits.len()];
            draws(sampling, 2, &logits, COUNT).into_iter().for_each(|id| counts[id as usize] += 1.0);
            for (id, probability) in probabilities(sampling, &logits).into_iter().enumerate() {
                let expected = probability * COUNT as f64;
                let allowed = if expected == 0.0 { 0.0 } else { 4.0 * expected.sqrt() + 2.0 };
                assert!((counts[id] - expected).abs() <= allowed, "{sampling:?}: {id} came {} times", counts[id]);
            }
        }
    }

    #[test]
    fn a_seed_fixes_the_draws() {
        let logits = [0.0; 300];
        assert_eq!(draws(WARM, 7, &logits, 20), draws(WARM, 7, &logits, 20));
        assert_ne!(draws(WARM, 7, &logits, 20), draws(WARM, 8, &logits, 20));
    }

    #[test]
    fn greedy_takes_the_first_best_and_the_penalty_applies_once() {
        let mut logits = [-9.0; 300];
        (logits[130], logits[299], logits[7]) = (4.0, 4.0, 3.0);
        assert_eq!(draws(Sampling::default(), 0, &logits, 2), [130, 130]);
        let penalizing = Sampling { repetition_penalty: 2.0, ..Sampling::default() };
        assert_eq!(draws(penalizing, 0, &logits, 5), [130, 299, 7, 130, 130]);
        assert_eq!(Sampler::new(penalizing, None, &[0, 0]).unwrap().sample(&[-1.0, -1.5]).unwrap(), 1);
    }

    #[test]
    fn bad_logits_and_settings_are_errors() {
        for (place, bad) in [(3, f32::NAN), (299, f32::NAN), (140, f32::INFINITY)] {
            let mut logits = [0.0; 300];
            logits[place] = bad;
            let error = Sampler::new(Sampling::default(), None, &[]).unwrap().sample(&logits).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Numeric);
            assert!(error.to_string().starts_with(&format!("the logit of token {place} is {bad};")), "{error}");
        }
        assert!(Sampler::new(WARM, None, &[]).unwrap().sample(&[f32::NEG_INFINITY]).is_err());
        for sampling in [
            Sampling { temperature: f32::NAN, ..WARM },
            Sampling { top_p: 1.1, ..WARM },
            Sampling { min_p: -0.1, ..WARM },
            Sampling { repetition_penalty: 1e-44, ..WARM },
            Sampling { repetition_penalty: 101.0, ..WARM },
        ] {
            assert_eq!(Sampler::new(sampling, None, &[]).err().unwrap().kind(), ErrorKind::Input);
        }
    }

    #[test]
    fn exp2_is_close() {
        for x in (0..4400).map(|step| step as f32 / -100.0) {
            assert!((exp2(x) / x.exp2() - 1.0).abs() < 4e-6, "{x}");
        }
    }
}
