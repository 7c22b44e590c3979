//! Guessing tokens ahead, so that one step can confirm several.
//!
//! A guess is kept only if it is the very token that the sequence chooses there, from the same logits and with the same
//! random numbers as without it. So guesses change nothing but the time.

mod draft;
mod lookup;

pub(crate) use self::draft::{Draft, Drafting};
pub(crate) use self::lookup::Lookup;

/// The most guesses of one sequence in a step.
pub(crate) const MAX_GUESSES: usize = 15;
/// What one more token adds to a step, as a share of a step of one token.
const TOKEN_COST: f32 = 0.3;

/// The time of a guess, and of a token without one, as shares of a step of one token.
#[derive(Clone, Copy)]
pub(crate) struct Price {
    guess: f32,
    token: f32,
}

impl Price {
    /// The more sequences share a step, the less there is to save. After a miss, a recurrent state reads the hits again.
    pub fn new(sequences: usize, is_recurrent: bool) -> Self {
        let guess = if is_recurrent { 1.5 * TOKEN_COST } else { TOKEN_COST };
        Self { guess, token: TOKEN_COST + (1.0 - TOKEN_COST) / sequences as f32 }
    }

    /// How many guesses in a row are worth their time, if each is right with this chance once those before it are.
    fn worthwhile(self, chances: impl Iterator<Item = f32>) -> usize {
        let mut so_far = 1.0;
        let pays = |chance: &f32| {
            so_far *= chance;
            so_far * self.token > self.guess
        };
        chances.take(MAX_GUESSES).take_while(pays).count()
    }
}

/// How often a kind of guess has been right of late.
#[derive(Clone, Copy)]
struct Odds {
    hits: f32,
    tries: f32,
}

impl Odds {
    const MEMORY: f32 = 0.97;

    /// A belief that is worth a few tries.
    const fn believed(chance: f32) -> Self {
        Self { hits: 4.0 * chance, tries: 4.0 }
    }

    fn chance(self) -> f32 {
        self.hits / self.tries
    }

    fn record(&mut self, is_hit: bool) {
        *self = Self { hits: self.hits * Self::MEMORY + f32::from(is_hit), tries: self.tries * Self::MEMORY + 1.0 };
    }
}
