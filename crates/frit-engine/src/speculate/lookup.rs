//! Prompt lookup: a sequence that ends as it did once before may go on as it did then.

use super::{Odds, Price};
use crate::splice::FIRST_ID;

/// What is believed at first of a match of 1 token, of 2 or 3, of 4 to 7, and so on.
const BELIEFS: [f32; 5] = [0.1, 0.25, 0.45, 0.7, 0.9];
/// No longer match is looked for.
const LONG: usize = 1 << (BELIEFS.len() - 1);

pub(crate) struct Lookup {
    /// The tokens that have been followed.
    seen: usize,
    /// Their last `matched` also stand just before this place.
    cursor: usize,
    matched: usize,
    odds: [Odds; BELIEFS.len()],
}

impl Lookup {
    pub fn new(prompt: &[u32]) -> Self {
        let mut lookup = Self { seen: prompt.len(), cursor: 0, matched: 0, odds: BELIEFS.map(Odds::believed) };
        lookup.search(prompt);
        lookup
    }

    /// Finds the longest match, and of those the latest.
    fn search(&mut self, tokens: &[u32]) {
        let alike = |end: usize| {
            tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONG).take_while(|(a, b)| a == b).count()
        };
        (self.matched, self.cursor) = (1..tokens.len()).map(|end| (alike(end), end)).max().unwrap_or_default();
    }

    fn odds_of(matched: usize) -> usize {
        matched.min(LONG).ilog2() as usize
    }

    /// Follows the new tokens. It learns from each whether a guess would have been right, so trying costs nothing.
    fn follow(&mut self, tokens: &[u32]) {
        for len in self.seen + 1..=tokens.len() {
            let is_hit = self.matched > 0 && tokens[self.cursor] == tokens[len - 1];
            if self.matched > 0 {
                self.odds[Self::odds_of(self.matched)].record(is_hit);
            }
            if is_hit {
                (self.matched, self.cursor) = (self.matched + 1, self.cursor + 1);
            } else {
                self.search(&tokens[..len]);
            }
        }
        self.seen = tokens.len();
    }

    /// Appends up to `most` guesses.
    pub fn guess(&mut self, tokens: &mut Vec<u32>, most: usize, price: Price) {
        self.follow(tokens);
        if self.matched > 0 {
            let chances = (self.matched..).map(|matched| self.odds[Self::odds_of(matched)].chance());
            // A match may run on into the guesses themselves, as a repeating pattern does.
            for at in (self.cursor..).take(price.worthwhile(chances.take(most))) {
                // A model never writes given rows.
                if tokens[at] >= FIRST_ID {
                    break;
                }
                tokens.push(tokens[at]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guesses(lookup: &mut Lookup, tokens: &[u32], sequences: usize) -> Vec<u32> {
        let mut guessed = tokens.to_vec();
        lookup.guess(&mut guessed, 9, Price::new(sequences, false));
        guessed.split_off(tokens.len())
    }

    #[test]
    fn a_long_match_goes_on_unless_the_step_is_crowded() {
        let tokens: Vec<u32> = (0..40).chain(0..20).collect();
        assert_eq!(guesses(&mut Lookup::new(&tokens), &tokens, 1), Vec::from_iter(20..29));
        assert_eq!(guesses(&mut Lookup::new(&tokens), &tokens, 32), [0u32; 0]);
        assert_eq!(guesses(&mut Lookup::new(&tokens[..41]), &tokens[..41], 1), [0u32; 0]);
    }

    #[test]
    fn guesses_stop_before_given_rows() {
        let tokens: Vec<u32> = (0..22).chain([FIRST_ID; 4]).chain(0..20).collect();
        assert_eq!(guesses(&mut Lookup::new(&tokens), &tokens, 1), [20, 21]);
    }

    #[test]
    fn it_backs_off_from_matches_that_have_misled() {
        let tokens: Vec<u32> = (10..30).flat_map(|fresh| [1, 2, 3, 4, fresh]).chain([1, 2, 3, 4]).collect();
        assert_eq!(guesses(&mut Lookup::new(&tokens), &tokens, 1), [29]);
        assert_eq!(guesses(&mut Lookup::new(&tokens[..1]), &tokens, 1), [0u32; 0]);
    }
}
