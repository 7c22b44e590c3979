//! A decoder whose layers lie on a ring of ranks.
//!
//! A step starts on rank 0 with the embedding and the first layers, passes through each other rank, and comes back for
//! the head. So only hidden states travel, a tied table is held once, and the logits are where the scheduler is. All that
//! the ranks are told travels the same way, and so in order.

mod leader;
mod ledger;
mod post;
mod stage;

use std::ops::Range;

use frit_base::{Error, Result};
use frit_ir::{Backend, Executor, Function};

use self::leader::Leader;
use self::post::{Post, Task};
use self::stage::Stage;
use crate::layers::Layers;
use crate::{Cluster, Split};

const OPENING: &str = "opening a model";

/// What every rank brings to a split model.
pub struct Spread {
    /// The ranks.
    pub cluster: Cluster,
    /// Their shares.
    pub split: Split,
    /// What tells this rank's model from any other, each by its name in a message.
    pub identity: Vec<(String, String)>,
}

impl Spread {
    /// Tells the other ranks that this one cannot get as far as [`lead`](Self::lead) or [`follow`](Self::follow).
    /// It gives the first error among the ranks.
    pub fn withdraw(cluster: &Cluster, cause: Error) -> Error {
        cluster.agree::<()>(OPENING, Err(cause.clone())).err().unwrap_or(cause)
    }

    /// On rank 0, the executor of the whole bound decoder. The other ranks follow until it is dropped.
    pub fn lead(self, backend: &dyn Backend, function: &Function) -> Result<Box<dyn Executor>> {
        let parts = self.cut(function)?;
        let stages = Stage::compile(backend, &parts, 0, function)
            .and_then(|first| Ok((first, Stage::compile(backend, &parts, parts.len() - 1, function)?)));
        let (first, head) = self.cluster.agree(OPENING, stages)?;
        let sizes = self.cluster.gather(OPENING, Ok(first.sizes()))?;
        Ok(Box::new(Leader::new(self.cluster, function, first, head, &sizes)?))
    }

    /// On any other rank, runs its layers for as long as rank 0 asks.
    pub fn follow(self, backend: &dyn Backend, function: &Function) -> Result<()> {
        let stage = Stage::compile(backend, &self.cut(function)?, self.cluster.rank(), function);
        let mut stage = self.cluster.agree(OPENING, stage)?;
        self.cluster.gather(OPENING, Ok(stage.sizes()))?;
        let post = Post::open(&self.cluster)?;
        loop {
            let mut message = post.receive()?;
            stage.handle(&mut message);
            post.send(&message)?;
            if let Task::Stop = message.header.task {
                return Ok(());
            }
        }
    }

    /// The part of each rank, and then the head.
    fn cut(&self, function: &Function) -> Result<Vec<Function>> {
        let own = [("version of frit", env!("CARGO_PKG_VERSION").into()), ("split", self.split.to_string())];
        let facts = own.map(|(name, value)| (name.into(), value)).into_iter().chain(self.identity.iter().cloned());
        self.cluster.require_same(OPENING, Ok(facts.collect()))?;
        let layers = Layers::of(function)?;
        let shares = self.split.shares(&self.cluster, &layers)?;
        let Range { start, end } = shares[self.cluster.rank()];
        tracing::info!("rank {} runs layers {start}..{end} of {}", self.cluster.rank(), layers.count());
        layers.cut(&shares)
    }
}
