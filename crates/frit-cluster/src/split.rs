//! How many layers each rank takes.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use frit_base::{Error, Result, ensure, error};

use crate::Cluster;
use crate::layers::Layers;

/// Each rank's share of a model's weights. It parses from and displays as `even`, `memory`, or numbers such as `3,1`.
///
/// Rank 0 also has the head, which counts towards its share.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Split {
    /// The same for all.
    #[default]
    Even,
    /// By the memory that each has free. Ranks on one machine share its memory equally.
    Memory,
    /// In these proportions, one for each rank.
    Weights(Vec<f64>),
}

impl Split {
    /// Each rank's layers. All ranks call it, and get the same.
    pub(crate) fn shares(&self, cluster: &Cluster, layers: &Layers<'_>) -> Result<Vec<Range<usize>>> {
        let weights = match self {
            Self::Even => vec![1.0; cluster.size()],
            Self::Weights(weights) => weights.clone(),
            Self::Memory => {
                let hosts = cluster.gather("measuring its memory", cluster.link()?.host())?;
                let ranks_on = |name: &String| hosts.iter().filter(|(other, _)| other == name).count();
                hosts.iter().map(|(name, free)| (*free).max(1) as f64 / ranks_on(name) as f64).collect()
            }
        };
        let (given, ranks, count) = (weights.len(), cluster.size(), layers.count());
        ensure!(given == ranks, Input, "the split has {given} weights, but there are {ranks} ranks");
        check(&weights)?;
        // Such a sum is least where each load is in proportion to its weight.
        let greatest = weights.iter().copied().fold(0.0, f64::max);
        let cost = |rank, share: &_| layers.load(rank, share).stored().powi(2) / (weights[rank] / greatest).max(1e-9);
        layers.divide(ranks, cost).ok_or_else(|| error!(Input, "{ranks} ranks are too many for {count} layers"))
    }
}

fn check(weights: &[f64]) -> Result<()> {
    let is_sound = |weight: &f64| weight.is_finite() && *weight > 0.0;
    ensure!(weights.iter().all(is_sound), Input, "the weights of a split must be above zero, not {weights:?}");
    Ok(())
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match &*text.trim().to_lowercase() {
            "even" => Self::Even,
            "memory" => Self::Memory,
            numbers => {
                let weights: Result<Vec<f64>, _> = numbers.split(',').map(|number| number.trim().parse()).collect();
                let weights = weights
                    .map_err(|_| error!(Input, "a split is even, memory, or a weight for each rank such as 3,1"))?;
                check(&weights).map(|()| Self::Weights(weights))?
            }
        })
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Even => f.pad("even"),
            Self::Memory => f.pad("memory"),
            Self::Weights(weights) => f.pad(&Vec::from_iter(weights.iter().map(f64::to_string)).join(",")),
        }
    }
}
