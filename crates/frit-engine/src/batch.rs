//! Several generations, read by one thread.

use std::collections::VecDeque;

use frit_base::Result;
use frit_text::Piece;

use crate::{Generation, Reply};

/// Generations that run together. Each gives what it gives alone.
///
/// It is an iterator over their pieces as they come, each with its generation's index. `Ok(None)` or an error is the
/// last that it gives for that generation.
#[derive(Debug)]
#[must_use = "a batch does nothing until it is read"]
pub struct Batch {
    generations: Vec<Generation>,
    /// Those that have not ended, the next to be asked first.
    open: VecDeque<usize>,
}

impl Batch {
    /// Puts the generations in line, in this order. Only those of one model can share a step.
    pub fn new(mut generations: Vec<Generation>) -> Self {
        generations.iter_mut().for_each(Generation::start);
        Self { open: (0..generations.len()).collect(), generations }
    }

    /// The generations, in order.
    pub fn generations(&self) -> &[Generation] {
        &self.generations
    }

    /// The whole of one generation that has ended, while the others go on.
    #[doc(hidden)]
    pub fn reply(&mut self, index: usize) -> Result<Reply> {
        self.generations[index].reply()
    }

    /// Runs all to their end, and returns the whole of each.
    pub fn replies(mut self) -> Result<Vec<Reply>> {
        self.try_for_each(|(_, piece)| piece.map(drop))?;
        self.generations.iter_mut().map(Generation::reply).collect()
    }
}

impl Iterator for Batch {
    type Item = (usize, Result<Option<Piece>>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            for _ in 0..self.open.len() {
                let index = self.open.pop_front()?;
                let next = self.generations[index].poll();
                if matches!(next, None | Some(Ok(Some(_)))) {
                    // Each program holds memory of its own, so they run one after another.
                    if self.generations[index].shares_steps() {
                        self.open.push_back(index)
                    } else {
                        self.open.push_front(index)
                    }
                }
                if let Some(next) = next {
                    return Some((index, next));
                }
            }
            let open = || self.open.iter().map(|&index| &self.generations[index]);
            open().next()?.wait(|| open().any(Generation::has_news));
        }
    }
}

impl Drop for Batch {
    /// Each waits for its job to leave, and so they leave in the same step.
    fn drop(&mut self) {
        self.generations.iter().for_each(|generation| generation.canceller().cancel());
    }
}
