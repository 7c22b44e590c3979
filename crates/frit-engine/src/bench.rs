use std::fmt;
use std::time::{Duration, Instant};

use frit_base::{Result, ensure};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::LanguageModel;
use crate::decoder::{CHUNK, Decoder, Segment};

/// A test of a language model's speed, as in llama-bench. It displays as its name there, such as `pp512`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Benchmark {
    generates: bool,
    tokens: usize,
    depth: usize,
    repeats: usize,
}

impl Benchmark {
    /// Reading a prompt, with logits for its last token.
    pub fn prompt(tokens: usize) -> Self {
        Self { generates: false, tokens, depth: 0, repeats: 3 }
    }

    /// Generating a token at a time, with logits for each.
    pub fn generation(tokens: usize) -> Self {
        Self { generates: true, ..Self::prompt(tokens) }
    }

    /// Puts this many tokens in the context first, untimed. The default is none.
    #[must_use]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth, ..self }
    }

    /// How many timings to take the median of. The default is 3.
    #[must_use]
    pub fn repeats(self, repeats: usize) -> Self {
        Self { repeats, ..self }
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.generates { "tg" } else { "pp" }, self.tokens)
    }
}

impl LanguageModel {
    /// Tokens a second, on fresh random tokens.
    pub fn bench(&self, test: Benchmark) -> Result<f64> {
        let Benchmark { generates, tokens, depth, repeats } = test;
        ensure!(tokens > 0, Input, "a benchmark needs at least one token");
        self.check_length(&format!("{test} at depth {depth}"), depth.saturating_add(tokens))?;
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let mut fresh = Vec::new();
        // Feeds `count` tokens as one prompt.
        let mut feed = |decoder: &mut Decoder, slot: usize, count: usize| {
            for start in (0..count).step_by(CHUNK) {
                fresh.clear();
                fresh.extend((start..count).take(CHUNK).map(|_| random.random_range(0..self.vocab() as u32)));
                decoder.step([Segment { slot, tokens: &fresh, wanted: (start + fresh.len() == count).into() }])?;
            }
            Result::<()>::Ok(())
        };
        let (prompts, prompt_len) = if generates { (tokens, 1) } else { (1, tokens) };
        let time = self.with_slots(1, |decoder, slots| {
            let slot = slots[0];
            median(repeats, |warming_up| {
                decoder.truncate(slot, depth);
                let missing = depth - decoder.held(slot);
                feed(decoder, slot, missing)?;
                timed(|| (0..if warming_up { 1 } else { prompts }).try_for_each(|_| feed(decoder, slot, prompt_len)))
            })
        })?;
        Ok(tokens as f64 / time.as_secs_f64())
    }
}

/// The median time of `repeats` calls of `work`, after one to warm up.
pub fn median_time(repeats: usize, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    median(repeats, |_| timed(&mut work))
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    ensure!(!cfg!(all(target_family = "wasm", target_os = "unknown")), Unsupported, "this platform has no clock");
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

/// `measure` is told whether it is only warming up.
fn median(repeats: usize, mut measure: impl FnMut(bool) -> Result<Duration>) -> Result<Duration> {
    ensure!(repeats > 0, Input, "a benchmark needs at least one repeat");
    measure(true)?;
    let mut times = (0..repeats).map(|_| measure(false)).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok((times[(repeats - 1) / 2] + times[repeats / 2]) / 2)
}
