//! Keeps a reply within a grammar.

use frit_base::Result;

/// Says at each step which tokens may come next.
pub struct Constraint(std::convert::Infallible);

impl Constraint {
    /// Puts minus infinity on the tokens that may not come next.
    pub fn mask(&mut self, _logits: &mut [f32]) -> Result<()> {
        match self.0 {}
    }

    /// Moves past a token that the mask allowed, and that is no end token.
    pub fn accept(&mut self, _id: u32) -> Result<()> {
        match self.0 {}
    }

    /// Whether nothing but an end could follow.
    pub fn is_complete(&self) -> bool {
        match self.0 {}
    }
}
