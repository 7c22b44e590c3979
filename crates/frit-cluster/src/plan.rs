//! Estimating how fast some machines would generate, and with which split.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use frit_base::{Result, bail, ensure, options};
use frit_ir::Function;

use crate::Split;
use crate::layers::{Layers, Load};

/// 10 Gbit Ethernet.
const USUAL_LINK: (f64, Duration) = (1.25e9, Duration::from_micros(100));

options! {
    /// What one rank would run on. Rates are for all of its threads together.
    Machine {
        /// The bytes that it has for weights and state. By default there is no limit.
        memory: Option<u64>,
        /// The bytes a second that it reads from memory. By default this machine's are measured.
        bandwidth: Option<f64>,
        /// The multiply-adds a second of its matmuls on this model's weights. By default this machine's are measured.
        compute: Option<f64>,
        /// The bytes a second that it sends to the next rank. The default is 10 Gbit Ethernet's.
        link: Option<f64>,
        /// How long a message takes to arrive there. The default is 100 microseconds.
        latency: Option<Duration>,
    }
}

/// What the machines are asked to do.
#[derive(Clone, Copy)]
pub struct Workload {
    /// The sequences that are generated at once.
    pub clients: usize,
    /// The tokens that each has before the new one.
    pub depth: usize,
}

/// The best use of some machines.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// One for each machine that it uses, from the first. It leaves out the last ones if it is faster without them.
    pub ranks: Vec<RankPlan>,
    /// What gives each rank those layers.
    pub split: Split,
    /// The tokens a second of all clients together, while they generate.
    pub tokens_per_second: f64,
    /// What takes most of the time.
    pub bottleneck: Bottleneck,
}

/// One machine's part of a [`Plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankPlan {
    /// The layers that it runs.
    pub layers: Range<usize>,
    /// The bytes of its weights and state.
    pub memory: u64,
    /// The share of the time in which it computes.
    pub busy: f64,
    /// The machine, with what was measured or assumed of it.
    pub machine: Machine,
}

/// What limits a [`Plan`], and on which rank. It displays as a phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bottleneck {
    /// Reading weights and state.
    Bandwidth(usize),
    /// Arithmetic.
    Compute(usize),
    /// Sending to the next rank.
    Link(usize),
    /// The time that messages are under way.
    Latency(usize),
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bandwidth(rank) => write!(f, "the memory bandwidth of rank {rank}"),
            Self::Compute(rank) => write!(f, "the compute of rank {rank}"),
            Self::Link(rank) => write!(f, "the link from rank {rank}"),
            Self::Latency(rank) => write!(f, "the latency from rank {rank}"),
        }
    }
}

/// The best plan for a bound decoder, on machines whose bandwidth and compute are known.
pub fn plan(function: &Function, machines: &[Machine], workload: Workload) -> Result<Plan> {
    ensure!(!machines.is_empty() && workload.clients > 0, Input, "a plan needs a machine and a client");
    for (rank, Machine { bandwidth, compute, link, .. }) in machines.iter().enumerate() {
        for (name, rate) in [("bandwidth", bandwidth), ("compute", compute), ("link", link)] {
            ensure!(rate.is_none_or(|rate| rate >= 1.0), Input, "the {name} of machine {rank} must be at least 1");
        }
    }
    let layers = Layers::of(function)?;
    let rings =
        (1..=machines.len().min(layers.count() + 1)).map(|ranks| Ring::new(&layers, &machines[..ranks], workload));
    // A lone client waits for the sum of the ranks' times, and many wait for the greatest. A power leads from one to the other.
    let plans = rings.flat_map(|ring| [1, 4, 16].map(|power| ring.best(power))).flatten();
    let best = plans.reduce(|best, other| if other.tokens_per_second > best.tokens_per_second { other } else { best });
    let Some(best) = best else {
        let needed = Ring::new(&layers, machines, workload).memory(&layers.load(0, &(0..layers.count())));
        let total = machines.iter().filter_map(|it| it.memory).fold(0, u64::saturating_add);
        bail!(
            Limit,
            "no split fits: whole layers and their state take {needed:.0} bytes, and the machines have {total}"
        );
    };
    Ok(best)
}

/// Some machines, among which the clients are dealt as the scheduler deals them.
struct Ring<'a> {
    layers: &'a Layers<'a>,
    machines: &'a [Machine],
    clients: f64,
    depth: f64,
    /// The tokens in a step, and the steps that are under way.
    tokens: f64,
    steps: f64,
}

impl<'a> Ring<'a> {
    fn new(layers: &'a Layers<'a>, machines: &'a [Machine], Workload { clients, depth }: Workload) -> Self {
        let tokens = clients.div_ceil(machines.len());
        let [clients, depth, tokens, steps] = [clients, depth, tokens, clients.div_ceil(tokens)].map(|it| it as f64);
        Self { layers, machines, clients, depth, tokens, steps }
    }

    fn state(&self, load: &Load) -> f64 {
        load.cache * self.depth + load.recurrent
    }

    fn memory(&self, load: &Load) -> f64 {
        load.stored() + self.clients * self.state(load)
    }

    /// The seconds of one step on a rank, which reads and computes at once, and which of the two takes longer.
    fn work(&self, rank: usize, load: &Load) -> (f64, Bottleneck) {
        let (machine, tokens) = (&self.machines[rank], self.tokens);
        let unchosen = (1.0 - load.chosen / load.experts.max(1.0)).max(0.0).powf(tokens);
        let bytes = load.weights + load.experts * (1.0 - unchosen) + tokens * self.state(load);
        let reading = bytes / machine.bandwidth.unwrap_or(f64::INFINITY);
        let computing =
            tokens * (load.multiply_adds + load.attending * self.depth) / machine.compute.unwrap_or(f64::INFINITY);
        if reading > computing {
            (reading, Bottleneck::Bandwidth(rank))
        } else {
            (computing, Bottleneck::Compute(rank))
        }
    }

    /// The plan with the least sum of the ranks' times to this power, if any fits their memory.
    fn best(&self, power: i32) -> Option<Plan> {
        let shares = self.layers.divide(self.machines.len(), |rank, share| {
            let load = self.layers.load(rank, share);
            let fits = self.machines[rank].memory.is_none_or(|memory| self.memory(&load) <= memory as f64);
            if fits { self.work(rank, &load).0.powi(power) } else { f64::INFINITY }
        })?;
        let loads = Vec::from_iter(shares.iter().enumerate().map(|(rank, share)| self.layers.load(rank, share)));
        let works = Vec::from_iter(loads.iter().enumerate().map(|(rank, load)| self.work(rank, load)));
        let machines = self
            .machines
            .iter()
            .map(|it| it.clone().link(it.link.unwrap_or(USUAL_LINK.0)).latency(it.latency.unwrap_or(USUAL_LINK.1)));
        let (machines, message) = (Vec::from_iter(machines), self.tokens * self.layers.traffic());

        let mut times = works.clone();
        for (rank, Machine { link, latency, .. }) in machines.iter().enumerate().filter(|_| machines.len() > 1) {
            times.push((message / (*link)?, Bottleneck::Link(rank)));
            times.push(((*latency)?.as_secs_f64(), Bottleneck::Latency(rank)));
        }
        // A token takes one trip round the ring, or as long as the busiest part needs for all steps.
        let longest = |times: &[(f64, Bottleneck)]| times.iter().copied().max_by(|a, b| a.0.total_cmp(&b.0));
        let trip = (times.iter().map(|(time, _)| time).sum(), longest(&times)?.1);
        times.retain(|(_, cause)| !matches!(cause, Bottleneck::Latency(_)));
        let (cycle, bottleneck) = longest(&[trip, longest(&times).map(|(time, cause)| (self.steps * time, cause))?])?;

        let total: f64 = loads.iter().map(Load::stored).sum();
        let percent = |load: &Load| (1e4 * load.stored() / total).round().max(1.0) / 100.0;
        let ranks = shares.into_iter().zip(machines).enumerate().map(|(rank, (layers, machine))| RankPlan {
            layers,
            memory: self.memory(&loads[rank]) as u64,
            busy: self.steps * works[rank].0 / cycle,
            machine,
        });
        Some(Plan {
            ranks: ranks.collect(),
            split: Split::Weights(loads.iter().map(percent).collect()),
            tokens_per_second: self.clients / cycle,
            bottleneck,
        })
    }
}
