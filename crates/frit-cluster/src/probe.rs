//! Measuring a device for a plan, on a part of the model that fits any machine.

use std::ops::{Range, RangeInclusive};
use std::time::{Duration, Instant};

use frit_base::{Result, bail, ensure};
use frit_ir::{Backend, DType, Function, Graph, Tensor};

use crate::Machine;
use crate::layers::Layers;

/// With fewer tokens a matmul only shows the bandwidth, and with more it is no faster.
const TOKENS: RangeInclusive<usize> = 4..=64;
/// The bytes of layers that are timed, which are more than a cache holds.
const SAMPLE: f64 = 128e6;
const TIME: Duration = Duration::from_millis(500);

/// The bandwidth of `backend`, and its compute on the weights of a bound decoder in steps of so many `tokens`.
pub fn measure(function: &Function, backend: &dyn Backend, tokens: usize) -> Result<Machine> {
    let Some(limits) = backend.limits()? else { bail!(Unsupported, "this device cannot be measured") };
    let (layers, tokens) = (Layers::of(function)?, tokens.clamp(*TOKENS.start(), *TOKENS.end()));
    let count = layers.count();
    let sampled = (1..count).find(|&end| layers.load(1, &(0..end)).weights > SAMPLE).unwrap_or(count);
    // The head is often in another encoding.
    let (some, head) = (time(&layers, 0..sampled, backend, tokens)?, time(&layers, count..count + 1, backend, tokens)?);
    let [multiply_adds, seconds] = [0, 1].map(|at| some[at] * count as f64 / sampled as f64 + head[at]);
    ensure!(multiply_adds > 0.0, Unsupported, "the model has no matmul to time, so give the compute");
    Ok(Machine::default().bandwidth(limits.bytes).compute(multiply_adds / seconds))
}

/// The multiply-adds and the seconds of the matmuls in some layers.
fn time(layers: &Layers<'_>, range: Range<usize>, backend: &dyn Backend, tokens: usize) -> Result<[f64; 2]> {
    let (graph, mut inputs, mut multiply_adds) = (Graph::new(), Vec::new(), 0);
    for (op, weight) in layers.matmuls(range) {
        let &[rows, columns] = weight.shape() else { continue };
        let (name, shape) = (inputs.len().to_string(), [tokens, columns]);
        let operands = [graph.input(&name, DType::F32, shape), graph.constant(weight.clone())];
        graph.output(&format!("{name}.product"), graph.apply(op.clone(), &operands));
        inputs.push(Tensor::new(&shape, vec![1.0f32; tokens * columns])?);
        multiply_adds += tokens * rows * columns;
    }
    if inputs.is_empty() {
        return Ok([0.0; 2]);
    }
    let (mut executor, views) = (backend.compile(&graph.finish()?)?, Vec::from_iter(inputs.iter().map(Tensor::view)));
    executor.run(&views)?;
    let (start, mut runs) = (Instant::now(), 0.0);
    while start.elapsed() < TIME {
        executor.run(&views)?;
        runs += 1.0;
    }
    Ok([multiply_adds as f64, start.elapsed().as_secs_f64() / runs])
}
