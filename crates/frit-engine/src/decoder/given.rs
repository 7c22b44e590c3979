//! The given rows of one step.

use frit_base::{Result, ensure};
use frit_ir::View;

use super::Segment;
use crate::splice::Run;

/// The values of a [splice's inputs](frit_package::splice::INPUTS), kept for their memory.
pub(super) struct Given {
    places: Vec<i64>,
    rows: Vec<f32>,
    /// That of the rows. Their width is 0 for a model that takes none.
    shape: [usize; 2],
}

impl Given {
    pub fn new(width: Option<usize>) -> Self {
        Self { places: Vec::new(), rows: Vec::new(), shape: [0, width.unwrap_or(0)] }
    }

    pub fn is_taken(&self) -> bool {
        self.shape[1] > 0
    }

    /// Takes the parts of the runs that fall in a step's segments, each of which comes with its past length.
    pub fn gather<'a>(&mut self, segments: impl Iterator<Item = (usize, Segment<'a>)>) -> Result<()> {
        self.places.clear();
        self.rows.clear();
        let (width, mut before) = (self.shape[1], 0);
        for (past, Segment { tokens, runs, .. }) in segments {
            for Run { place, content } in runs {
                let (start, end) = (place.start.max(past), place.end.min(past + tokens.len()));
                if start < end {
                    let (rows, count) = (content.rows()?, place.len());
                    ensure!(rows.len() == count * width, Graph, "an image's rows are not the {width} wide of a step's");
                    self.rows.extend(&rows[(start - place.start) * width..(end - place.start) * width]);
                    self.places.extend((start..end).map(|at| (before + at - past) as i64));
                }
            }
            before += tokens.len();
        }
        self.shape[0] = self.places.len();
        Ok(())
    }

    /// Gives the tokens that are replaced an id that the embedding table has.
    pub fn blank(&self, tokens: &mut [i64]) {
        self.places.iter().for_each(|&place| tokens[place as usize] = 0);
    }

    pub fn view(&self, input: usize) -> View<'_> {
        if input == 0 { View::new(&self.shape[..1], &self.places) } else { View::new(&self.shape, &self.rows) }
    }
}
