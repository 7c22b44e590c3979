//! Planning a cluster before there is one.

use std::path::Path;

use frit_base::{Result, ensure, options};
use frit_cluster::Workload;
use frit_cpu::Cpu;
use frit_package::Entry;

use crate::{Machine, ModelOptions, Plan, runner, source};

const USUAL_DEPTH: usize = 512;

options! {
    /// What a [plan](plan()) is for.
    PlanOptions {
        /// How the model is opened. Its threads are those with which this machine is measured.
        model: ModelOptions,
        /// The sequences that are generated at once. The default is one.
        clients: Option<usize>,
        /// The tokens that each has so far. The default is 512.
        depth: Option<usize>,
    }
}

/// Estimates the best split of a language model across `machines`, in their order, and how fast it would generate.
///
/// The model need not fit this machine. If a machine lacks a rate, this one's CPU is measured, which takes a few seconds.
pub fn plan(source: impl AsRef<Path>, machines: &[Machine], options: &PlanOptions) -> Result<Plan> {
    let package = source::open(source.as_ref(), &options.model)?;
    let generates = matches!(package.main_entry()?, Entry::Generate { .. });
    ensure!(generates, Unsupported, "only a language model can be split across ranks");
    let function = runner::prepare(&mut package.only("generate"), &options.model)?;
    let workload = Workload { clients: options.clients.unwrap_or(1), depth: options.depth.unwrap_or(USUAL_DEPTH) };
    let mut machines = machines.to_vec();
    if machines.iter().any(|machine| machine.bandwidth.and(machine.compute).is_none()) {
        let here = frit_cluster::measure(
            &function,
            &Cpu::new(options.model.threads)?,
            workload.clients.div_ceil(machines.len()),
        )?;
        for Machine { bandwidth, compute, .. } in &mut machines {
            (*bandwidth, *compute) = (bandwidth.or(here.bandwidth), compute.or(here.compute));
        }
    }
    frit_cluster::plan(&function, &machines, workload)
}
