//! What a kernel is run with.

use std::ops::{Deref, DerefMut};

use frit_base::Result;
use frit_ir::{Bindings, Name, Type};

use crate::cache::Cache;
use crate::values::{Operand, Outcome, Values};
use crate::{KernelRef, Queue, Region};

/// The sizes of a value, which borrow nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    sizes: [usize; Type::MAX_RANK],
    rank: usize,
}

impl From<&[usize]> for Shape {
    fn from(sizes: &[usize]) -> Self {
        let mut shape = Self { rank: sizes.len(), ..Self::default() };
        shape.copy_from_slice(sizes);
        shape
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.sizes[..self.rank]
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..self.rank]
    }
}

/// One node, while it records its launches on the [`Queue`] that this derefs to.
pub struct Call<'a> {
    queue: &'a mut Queue,
    values: &'a mut Values,
    inputs: &'a [Operand],
    results: &'a [Outcome],
    cache: Option<&'a mut Cache>,
}

impl<'a> Call<'a> {
    pub fn new(
        queue: &'a mut Queue,
        cache: &'a mut Cache,
        values: &'a mut Values,
        inputs: &'a [Operand],
        results: &'a [Outcome],
    ) -> Self {
        Self { queue, values, inputs, results, cache: Some(cache) }
    }

    pub fn bindings(&self) -> &Bindings {
        &self.values.bindings
    }

    pub fn shape(&self, input: usize) -> Shape {
        self.values.shape(self.inputs[input].ty).into()
    }

    pub fn result_shape(&self, result: usize) -> Shape {
        self.values.shape(self.results[result].ty).into()
    }

    pub fn input(&mut self, input: usize) -> Result<Region> {
        self.values.region(self.queue, self.inputs[input])
    }

    /// Each result has a buffer of its own.
    pub fn result(&self, result: usize) -> Region {
        self.values.slots[self.results[result].slot].held()
    }

    /// Replaces `out` with an `i64` input. Only one that a kernel computed has to be read back.
    pub fn numbers(&mut self, input: usize, out: &mut Vec<i64>) -> Result<()> {
        self.values.fetch(self.queue, self.inputs[input])?.values()?.clone_into(out);
        Ok(())
    }

    /// Gives an `i64` result that the host knows. It is uploaded only if a kernel reads it.
    pub fn give(&mut self, result: usize, numbers: &[i64]) {
        self.values.slots[self.results[result].slot].give(numbers);
    }

    /// Gives the node's new symbol its value, and so makes room for the results.
    pub fn measure(&mut self, symbol: &Name, size: usize) -> Result<()> {
        self.values.bindings.measure(symbol, size as i64)?;
        self.results.iter().try_for_each(|&result| self.values.hold(self.queue, result).map(drop))
    }

    /// As [`Queue::launch`], but its arguments may borrow the call.
    pub fn launch(&mut self, kernel: KernelRef, blocks: usize, regions: &[Region], params: &[u32]) -> Result<()> {
        self.queue.launch(kernel, blocks, regions, params)
    }

    pub fn with_cache<T>(&mut self, work: impl FnOnce(&mut Cache, &mut Self) -> T) -> T {
        let cache = self.cache.take().expect("the cache is not lent twice");
        let outcome = work(cache, self);
        self.cache = Some(cache);
        outcome
    }
}

impl Deref for Call<'_> {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        self.queue
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Queue {
        self.queue
    }
}
