//! Times the sampler at the size of Qwen3.5's vocabulary: `cargo run --release --example sampling`.

use std::hint::black_box;
use std::time::Instant;

use frit_base::Result;
use frit_text::{Sampler, Sampling};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const VOCABULARY: usize = 248_320;
const DRAWS: usize = 201;

/// Bell-shaped noise with the standard deviation `spread`, and `favourites` tokens that stand out of it.
fn logits(spread: f32, favourites: usize) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut noise = || (0..12).map(|_| random.random::<f32>() - 0.5).sum::<f32>();
    let mut logits: Vec<f32> = (0..VOCABULARY).map(|_| spread * noise()).collect();
    for rank in 1..=favourites {
        logits[random.random_range(0..VOCABULARY)] = 20.0 - 2.0 * (rank as f32).ln();
    }
    logits
}

fn median_microseconds(sampling: Sampling, logits: &[f32]) -> Result<u128> {
    let mut sampler = Sampler::new(sampling, Some(0), &[])?;
    let mut times = [0; DRAWS];
    for time in &mut times {
        let start = Instant::now();
        black_box(sampler.sample(black_box(logits))?);
        *time = start.elapsed().as_micros();
    }
    Ok(*times.select_nth_unstable(DRAWS / 2).1)
}

fn main() -> Result<()> {
    let (peaked, flat) = (logits(2.5, 100), logits(0.1, 0));
    let warm = Sampling { temperature: 0.8, ..Sampling::default() };
    println!("{:<24}{:>8}{:>8}", "microseconds a token", "peaked", "flat");
    for (name, sampling) in [
        ("greedy", Sampling::default()),
        ("top-k 20, top-p 0.95", Sampling { top_k: 20, top_p: 0.95, ..warm }),
        ("top-p 0.95", Sampling { top_p: 0.95, ..warm }),
        ("min-p 0.05", Sampling { min_p: 0.05, ..warm }),
        ("temperature", warm),
        ("temperature, penalty", Sampling { repetition_penalty: 1.1, ..warm }),
    ] {
        println!(
            "{name:<24}{:>8}{:>8}",
            median_microseconds(sampling, &peaked)?,
            median_microseconds(sampling, &flat)?
        );
    }
    Ok(())
}
