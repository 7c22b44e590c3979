//! One suite of small graphs that covers every op, for every backend and instruction set.

mod attention;
mod control;
mod families;
mod general;
mod gradients;
mod matmuls;
mod ops;
mod state;
mod training;
mod window_gradients;
mod windows;

use frit_ir::{Backend, Dim, Function, Graph, Tensor, Value};

pub use gradients::differentiable;
pub use matmuls::formats;

use crate::assert_agree;

/// A function, and the inputs of some runs in a row.
pub struct Case {
    /// What it covers.
    pub name: String,
    /// The graph.
    pub function: Function,
    /// The inputs of each run.
    pub runs: Vec<Vec<Tensor>>,
}

impl Case {
    /// A case with one run, whose inputs have fixed shapes.
    fn new(
        name: impl Into<String>,
        inputs: Vec<Tensor>,
        build: impl for<'g> FnOnce(&'g Graph, &[Value<'g>]) -> Vec<Value<'g>>,
    ) -> Self {
        Self::with_runs(name, vec![inputs], build)
    }

    /// A size that differs between the runs becomes a symbol, shared by the axes that vary alike.
    fn with_runs(
        name: impl Into<String>,
        runs: Vec<Vec<Tensor>>,
        build: impl for<'g> FnOnce(&'g Graph, &[Value<'g>]) -> Vec<Value<'g>>,
    ) -> Self {
        let (name, graph) = (name.into(), Graph::new());
        let dim = |input: usize, axis: usize| {
            let sizes: Vec<usize> = runs.iter().map(|run| run[input].shape()[axis]).collect();
            let symbol: String = sizes.iter().map(|size| format!("_{size}")).collect();
            if sizes.iter().all(|&size| size == sizes[0]) { Dim::from(sizes[0]) } else { symbol.as_str().into() }
        };
        let declare = |(index, tensor): (usize, &Tensor)| {
            graph.input(&format!("x{index}"), tensor.dtype(), (0..tensor.shape().len()).map(|axis| dim(index, axis)))
        };
        let outputs = build(&graph, &runs[0].iter().enumerate().map(declare).collect::<Vec<_>>());
        outputs.into_iter().enumerate().for_each(|(index, value)| graph.output(&format!("y{index}"), value));
        Self { function: graph.finish().unwrap_or_else(|error| panic!("{name}: {error}")), name, runs }
    }

    /// Asserts that `backend` agrees with the interpreter.
    pub fn check(&self, backend: &dyn Backend) {
        assert_agree(backend, &self.function, &self.runs, 2e-5, &self.name);
    }
}

/// The cases that every backend must run by itself.
pub fn common() -> Vec<Case> {
    let forward =
        [ops::cases, general::cases, control::cases, attention::cases, windows::cases, matmuls::cases, state::cases];
    // Only training, which is the CPU's, computes its experts' weights.
    let backward = gradients::cases().into_iter().filter(|case| case.name != "gradient of experts");
    forward.iter().flat_map(|cases| cases()).chain(backward).collect()
}

/// Those, and the cases for the kernels that training needs.
pub fn all() -> Vec<Case> {
    let training = [window_gradients::cases, families::cases, training::cases];
    common().into_iter().chain(training.iter().flat_map(|cases| cases())).collect()
}
