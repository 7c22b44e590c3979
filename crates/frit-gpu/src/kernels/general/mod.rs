use frit_base::Result;
use frit_ir::Node;

use super::{Run, Setup};

pub(crate) fn covers(_: &Node) -> bool {
    false
}

pub(crate) fn choose(_: &mut Setup<'_>) -> Result<Option<Run>> {
    Ok(None)
}

pub(crate) struct Top;

impl Top {
    pub fn new(_: &mut impl FnMut(crate::Kernel) -> crate::KernelRef, _: &crate::Target) -> Self {
        Self
    }

    pub fn run(&mut self, _: &mut crate::Queue, _: crate::Region, _: usize, _: usize, _: usize) -> Result<crate::Region> {
        frit_base::bail!(Unsupported, "this device cannot narrow an output")
    }
}
