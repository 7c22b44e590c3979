use frit_base::{Result, bail};
use frit_ir::{Footprint, State};

use crate::Queue;

pub struct Cache;

impl Cache {
    pub fn new(_: &[State]) -> Self {
        Self
    }

    pub fn truncate(&mut self, _: usize, _: usize) -> usize {
        0
    }

    pub fn fork(&mut self, _: usize, _: usize) {}

    pub fn footprint(&self) -> Footprint {
        Footprint { used: 0, page_tokens: 1, page: 0, recurrent: 0 }
    }

    pub fn save(&mut self, _: &mut Queue, _: usize, _: usize) -> Result<Vec<u8>> {
        bail!(Unsupported, "this device cannot save a state")
    }

    pub fn restore(&mut self, _: &mut Queue, _: usize, _: usize, _: usize, _: &[u8]) -> Result<()> {
        bail!(Unsupported, "this device cannot restore a state")
    }

    pub fn release(&mut self, _: &mut Queue) {}
}
