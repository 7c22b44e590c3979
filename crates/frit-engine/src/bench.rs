use std::fmt;
use std::time::{Duration, Instant};

use frit_base::{Result, ensure};
use frit_ir::Span;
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
    batch: usize,
}

impl Benchmark {
    /// Reading a prompt, with logits for its last token.
    pub fn prompt(tokens: usize) -> Self {
        Self { generates: false, tokens, depth: 0, repeats: 3, batch: 1 }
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

    /// Runs this many sequences together, and counts the tokens of all. The default is one.
    #[must_use]
    pub fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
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
        self.measure(test, false).map(|(time, _)| test.tokens as f64 * test.batch as f64 / time.as_secs_f64())
    }

    /// Every step of one more run of `test`.
    pub fn profile(&self, test: Benchmark) -> Result<Vec<Span>> {
        self.measure(test.repeats(1), true).map(|(_, spans)| spans)
    }

    fn measure(&self, test: Benchmark, traced: bool) -> Result<(Duration, Vec<Span>)> {
        let Benchmark { generates, tokens, depth, repeats, batch } = test;
        ensure!(tokens > 0, Input, "a benchmark needs at least one token");
        ensure!((1..=CHUNK).contains(&batch), Input, "a benchmark takes 1 to {CHUNK} sequences, not {batch}");
        self.check_length(&format!("{test} at depth {depth}"), depth.saturating_add(tokens))?;
        let (mut random, mut fresh, mut spans) = (ChaCha8Rng::seed_from_u64(0), Vec::new(), Vec::new());
        // Feeds each slot `count` tokens as one prompt.
        let mut feed = |decoder: &mut Decoder, slots: &[usize], count: usize| {
            for start in (0..count).step_by(CHUNK / batch) {
                let len = (CHUNK / batch).min(count - start);
                fresh.clear();
                fresh.extend((0..len * batch).map(|_| random.random_range(0..self.vocab() as u32)));
                let wanted = (start + len == count).into();
                let segments = slots.iter().zip(fresh.chunks(len));
                // As a greedy reply does, it asks for the best token and its runner-up.
                decoder.narrow_step(segments.map(|(&slot, tokens)| Segment::new(slot, tokens, wanted)), Some(2))?;
            }
            Result::<()>::Ok(())
        };
        let (prompts, prompt_len) = if generates { (tokens, 1) } else { (1, tokens) };
        let time = self.with_slots(batch, |decoder, slots| {
            median(repeats, |warming_up| {
                slots.iter().for_each(|&slot| decoder.truncate(slot, depth));
                feed(decoder, slots, depth - decoder.held(slots[0]))?;
                decoder.trace(traced);
                let time = timed(|| {
                    (0..if warming_up { 1 } else { prompts }).try_for_each(|_| feed(decoder, slots, prompt_len))
                });
                spans = decoder.trace(false);
                time
            })
        })?;
        Ok((time, spans))
    }
}

/// The median time of `repeats` calls of `work`, after one to warm up.
pub fn median_time(repeats: usize, mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    median(repeats, |_| timed(&mut work))
}

pub(crate) fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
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
