//! The ranks of a job, and the collectives on tensors.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use frit_base::{Result, bail, ensure, error};
use frit_ir::{DType, Graph, Interpreter, Op, Reduction, Tensor};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::link::Alone;
use crate::wire::{self, Cargo, Failure};
use crate::{Channel, Link};

/// Where Open MPI, MPICH and Slurm tell a process how many they started. An `mpirun` within Slurm comes first.
const SIZES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The processes that `mpirun` or `srun` has started, each of which is a *rank*. Clones are the same cluster.
///
/// All ranks must make the same collective calls in the same order, from one thread at a time. If they are in different
/// calls, or their arguments do not fit together, each of them gets an error that says so.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    link: Arc<dyn Link>,
    /// Whether this rank has a split model open, which keeps the others busy.
    is_leading: AtomicBool,
}

impl Cluster {
    /// Joins the job for the time of `work`, which a process can do once. Without a launcher there is one rank.
    ///
    /// Several ranks need frit's feature `mpi`. Let the process exit after an error: the launcher then ends the others.
    pub fn run<T>(work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let work = |link| {
            let cluster = Self::over(link);
            work(&cluster).and_then(|result| cluster.link().map(|_| result))
        };
        match Self::launched() {
            1 => work(Arc::new(Alone)),
            #[cfg(feature = "mpi")]
            size => crate::mpi::join(size, work),
            #[cfg(not(feature = "mpi"))]
            size => bail!(Unsupported, "this is one of {size} ranks, but frit was built without the feature 'mpi'"),
        }
    }

    /// How many ranks the launcher has started, by what it has put in the environment.
    #[doc(hidden)]
    pub fn launched() -> usize {
        SIZES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()).unwrap_or(1usize).max(1)
    }

    /// A cluster of this process alone.
    #[doc(hidden)]
    pub fn alone() -> Self {
        Self::over(Arc::new(Alone))
    }

    /// A rank on any link.
    #[doc(hidden)]
    pub fn over(link: Arc<dyn Link>) -> Self {
        Self(Arc::new(Shared { link, is_leading: AtomicBool::new(false) }))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.link.place().0
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.0.link.place().1
    }

    /// Sends a tensor to another rank. It may wait until that [receives](Self::receive) it.
    pub fn send(&self, tensor: &Tensor, to: usize) -> Result<()> {
        self.link()?.send(self.other(to)?, Channel::Tensors, &wire::pack(tensor)?)
    }

    /// Waits for the next tensor that a rank sends to this one.
    pub fn receive(&self, from: usize) -> Result<Tensor> {
        wire::unpack(self.link()?.receive(self.other(from)?, Channel::Tensors)?)
    }

    /// Gives all ranks the tensor of the rank `from`. The others need not have one.
    pub fn broadcast(&self, tensor: Option<&Tensor>, from: usize) -> Result<Tensor> {
        let own = self.known(from).and_then(|_| match tensor.filter(|_| self.rank() == from) {
            Some(tensor) => wire::pack(tensor),
            None if self.rank() == from => bail!(Input, "it has no tensor to broadcast"),
            None => Ok(Vec::new()),
        });
        let own = self.agree(&format!("a broadcast from rank {from}"), own)?;
        wire::unpack(self.link()?.broadcast(from, own)?)
    }

    /// Gives all ranks the tensor of each, in order. They may differ in type and shape.
    pub fn all_gather(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        let own = self.agree("an all-gather", wire::pack(tensor))?;
        self.link()?.all_gather(&own)?.into_iter().map(wire::unpack).collect()
    }

    /// Combines the ranks' tensors element by element. They must have one type and shape.
    ///
    /// A sum of `f32` is MPI's own. Any other is gathered and then combined, as a graph would, in the order of the ranks.
    pub fn all_reduce(&self, tensor: &Tensor, reduction: Reduction) -> Result<Tensor> {
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        self.agree(&format!("an all-reduce to the {} of {dtype}{shape:?}", reduction.name()), Ok(()))?;
        if (dtype, reduction) == (DType::F32, Reduction::Sum) {
            let mut values = tensor.values()?.to_vec();
            return self.sum(&mut values).and_then(|()| Tensor::new(shape, values));
        }
        let (graph, all) = (Graph::new(), self.all_gather(tensor)?);
        let inputs = (0..all.len()).map(|rank| graph.input(&rank.to_string(), dtype, shape.iter().copied()));
        let combined = inputs.reduce(|a, b| graph.apply(Op::Binary { kind: reduction.step() }, &[a, b]));
        combined.into_iter().for_each(|value| graph.output("combined", value));
        Ok(Interpreter::default().run(&graph.finish()?, &all)?.remove(0))
    }

    /// Waits until all ranks have come here.
    pub fn barrier(&self) -> Result<()> {
        self.agree("a barrier", Ok(()))
    }

    /// Sums without a check, for callers that have agreed on the length.
    #[doc(hidden)]
    pub fn sum(&self, values: &mut [f32]) -> Result<()> {
        self.link()?.sum(values)
    }

    /// Gives all ranks the value of each, or else the first error among them. `doing` must be the same on all.
    #[doc(hidden)]
    pub fn gather<T: Serialize + DeserializeOwned>(&self, doing: &str, own: Result<T>) -> Result<Vec<T>> {
        if self.size() == 1 {
            return Ok(vec![own?]);
        }
        let own = own.map_err(|cause| Failure::of(self.rank(), &cause));
        let all = self.link()?.all_gather(&wire::encode(&(doing, own), &Cargo::new())?)?;
        let all = all.into_iter().map(|bytes| Ok(wire::decode(bytes)?.0));
        let (doings, values): (Vec<String>, Vec<Result<Value, Failure>>) = all.collect::<Result<_>>()?;
        let values = values.into_iter().collect::<Result<Vec<_>, _>>()?;
        if let Some(rank) = doings.iter().position(|other| *other != doings[0]) {
            bail!(Input, "rank 0 is in {}, but rank {rank} is in {}", doings[0], doings[rank]);
        }
        let read = |value| serde_json::from_value(value).map_err(|cause| error!(Format, "{doing}: {cause}"));
        values.into_iter().map(read).collect()
    }

    /// This rank's result, unless any rank has failed.
    #[doc(hidden)]
    pub fn agree<T>(&self, doing: &str, own: Result<T>) -> Result<T> {
        self.gather(doing, own.as_ref().map(drop).map_err(Clone::clone)).and(own)
    }

    /// Refuses ranks whose `facts` differ, each of which is a name and a value.
    #[doc(hidden)]
    pub fn require_same(&self, doing: &str, facts: Result<Vec<(String, String)>>) -> Result<()> {
        let all = self.gather(doing, facts)?;
        for (rank, theirs) in all.iter().enumerate() {
            if let Some(((name, first), (_, other))) = all[0].iter().zip(theirs).find(|(first, other)| first != other) {
                bail!(Input, "the ranks differ in the {name}: rank 0 has {first}, and rank {rank} has {other}");
            }
        }
        Ok(())
    }

    pub(crate) fn link(&self) -> Result<&Arc<dyn Link>> {
        let is_leading = self.0.is_leading.load(Relaxed);
        ensure!(!is_leading, Input, "the other ranks are running a split model; drop the model first");
        Ok(&self.0.link)
    }

    pub(crate) fn set_leading(&self, is_leading: bool) {
        self.0.is_leading.store(is_leading, Relaxed);
    }

    fn known(&self, rank: usize) -> Result<usize> {
        ensure!(rank < self.size(), Input, "there is no rank {rank}; they are 0 to {}", self.size() - 1);
        Ok(rank)
    }

    fn other(&self, rank: usize) -> Result<usize> {
        ensure!(rank != self.rank(), Input, "rank {rank} cannot send to itself");
        self.known(rank)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
