//! Encodings, panels and the quantizer.

mod gguf_blocks;
mod panels;
mod rounding;
mod separate;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

fn rng() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(7)
}
