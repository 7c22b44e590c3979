use std::sync::Arc;

use frit_base::Result;
use frit_engine::named;

use crate::device::Placer;
use crate::{Graph, Placement, SessionOptions, Tensor, Tensors};

/// A compiled [`Graph`], with the values of its params and its caches.
///
/// One compilation serves every size of input. Setting params compiles again, once, at the next run.
pub struct Session(frit_engine::Session, Arc<Placer>);

impl Session {
    /// Takes the graph as it now stands, or reports the first mistake in it.
    pub fn new(graph: &Graph, options: &SessionOptions) -> Result<Self> {
        let placer = Placer::new(options.device, options.threads, options.host_fallback)?;
        Ok(Self(frit_engine::Session::new(placer.clone(), graph.finish()?)?, placer))
    }

    /// Where it runs, and which of its ops a GPU leaves to the CPU. A graph with params knows after its first run.
    pub fn placement(&self) -> Placement {
        self.1.placement()
    }

    /// Gives a param its value. Every param needs one before a run. Caches keep what they hold.
    pub fn set_param(&mut self, name: &str, value: Tensor) -> Result<()> {
        self.0.set_param(name, value.into())
    }

    /// Runs the graph on all its inputs, and returns all its outputs.
    pub fn run(&mut self, inputs: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Tensors> {
        self.0.run(&named(inputs)?)
    }

    /// Cuts the caches of a slot to their first `len` tokens, and returns how many they now hold.
    pub fn truncate(&mut self, slot: usize, len: usize) -> usize {
        self.0.truncate(slot, len)
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
