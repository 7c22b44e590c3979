//! What frit holds for a program.

use std::collections::HashMap;

use frit_base::{Result, bail, error};
use frit_engine::Cache;
use frit_guest::Handle;
use frit_ir::Tensor;

use crate::Answer;
use crate::limits::{Charge, Meter};

/// The bytes that a handle counts for, beside what it holds.
const OVERHEAD: usize = 256;

pub enum Object {
    Tensor(Tensor),
    /// With the size of its function's weights.
    Cache(Cache, usize),
    Answer(Box<dyn Answer>),
}

/// Handles count from 1 and are never used again, so a stale one is always an error.
pub struct Handles {
    objects: HashMap<Handle, (Object, Charge)>,
    last: Handle,
    meter: Meter,
}

impl Handles {
    pub fn new(meter: Meter) -> Self {
        Self { objects: HashMap::new(), last: 0, meter }
    }

    /// Takes the memory for an object of `size` bytes, and then makes it.
    pub fn add(&mut self, size: usize, make: impl FnOnce() -> Result<Object>) -> Result<Handle> {
        let charge = self.meter.charge(size.saturating_add(OVERHEAD))?;
        self.last = self.last.checked_add(1).ok_or_else(|| error!(Limit, "it has used up its handles"))?;
        self.objects.insert(self.last, (make()?, charge));
        Ok(self.last)
    }

    pub fn add_tensor(&mut self, tensor: Tensor) -> Result<Handle> {
        self.add(tensor.bytes().len(), || Ok(Object::Tensor(tensor)))
    }

    /// For a tensor that takes no memory of the program's, as it is mapped or the caller's.
    pub fn share_tensor(&mut self, tensor: Tensor) -> Result<Handle> {
        self.add(0, || Ok(Object::Tensor(tensor)))
    }

    pub fn resize(&mut self, handle: Handle, size: usize) -> Result<()> {
        self.get(handle)?.1.set(size.saturating_add(OVERHEAD))
    }

    pub fn free(&mut self, handle: Handle) -> Result<()> {
        self.get(handle)?;
        self.objects.remove(&handle);
        Ok(())
    }

    pub fn tensor(&mut self, handle: Handle) -> Result<Tensor> {
        let (Object::Tensor(tensor), _) = self.get(handle)? else { bail!(Program, "the handle {handle} is no tensor") };
        Ok(tensor.clone())
    }

    pub fn cache(&mut self, handle: Handle) -> Result<(&mut Cache, usize)> {
        let (Object::Cache(cache, size), _) = self.get(handle)? else {
            bail!(Program, "the handle {handle} is no cache")
        };
        Ok((cache, *size))
    }

    pub fn answer(&mut self, handle: Handle) -> Result<&mut dyn Answer> {
        let (Object::Answer(answer), _) = self.get(handle)? else { bail!(Program, "the handle {handle} is no answer") };
        Ok(&mut **answer)
    }

    fn get(&mut self, handle: Handle) -> Result<&mut (Object, Charge)> {
        self.objects
            .get_mut(&handle)
            .ok_or_else(|| error!(Program, "the handle {handle} was never made, or has been freed"))
    }
}
