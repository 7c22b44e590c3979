//! Telling whether a value is the one that an autoencoder was trained on.
//!
//! A hash of the weights would refuse every other bake of the same model. So the autoencoder keeps a few rows of the
//! value for made-up inputs, and the model must compute them again.

use frit_base::{Result, ensure, error};
use frit_cpu::Cpu;
use frit_ir::{Backend, Function, Graph, Id, Name, Op, Tensor, Type, Weight};
use frit_package::{Entry, Package};

use super::values::up_to;

/// The function of the autoencoder's package that gives the rows. It has no entry.
const PROBE: &str = "probe";
/// The key on its card that says that they come from quantized weights.
const QUANTIZED: &str = "sae.quantized";
const ROWS: usize = 8;

/// The size of every free axis and the distance between token ids. The first pair that a model accepts is used.
const ATTEMPTS: [(usize, usize); 5] = [(8, 997), (8, 1), (2, 1), (1, 0), (64, 0)];

/// The relative error that a float model may have, and a quantized one. Unrelated rows have about 1.4.
const TOLERANCES: [f64; 2] = [0.05, 0.6];

struct Sample {
    rows: Tensor,
    is_quantized: bool,
}

/// Puts the rows of a `model`'s `value` in the package of its autoencoder.
pub(super) fn record(sae: &mut Package, model: &Package, value: Id) -> Result<()> {
    match sample(model, value) {
        Ok(Sample { rows, is_quantized }) => {
            let graph = Graph::new();
            graph.output("rows", graph.constant(rows));
            sae.functions.insert(PROBE.into(), graph.finish()?);
            sae.card.metadata.extend(is_quantized.then(|| (QUANTIZED.into(), "true".into())));
        }
        Err(cause) => {
            tracing::warn!("the autoencoder will know its model by the value's name and width alone: {cause}")
        }
    }
    Ok(())
}

/// Refuses a `value` of a `model` that does not give the recorded rows.
pub(super) fn check(sae: &Package, model: &Package, value: Id) -> Result<()> {
    let Some(probe) = sae.functions.get(PROBE) else { return Ok(()) };
    let then = probe.outputs.first().and_then(|&(_, id)| probe.constant(id));
    let then = then.ok_or_else(|| error!(Format, "the function '{PROBE}' gives no constant"))?.to_tensor()?;
    let Sample { rows: now, is_quantized } = sample(model, value)?;
    ensure!(now.shape() == then.shape(), Input, "here it has another shape");
    let (width, then, now) = (now.shape()[1], then.to_f64(), now.to_f64());
    let relative = |(then, now): (&[f64], &[f64])| {
        let error: f64 = then.iter().zip(now).map(|(a, b)| (a - b) * (a - b)).sum();
        (error / then.iter().map(|a| a * a).sum::<f64>().max(1e-30)).sqrt()
    };
    let error = then.chunks(width).zip(now.chunks(width)).map(relative).sum::<f64>() / (now.len() / width) as f64;
    let tolerance = TOLERANCES[usize::from(is_quantized || sae.card.metadata.contains_key(QUANTIZED))];
    ensure!(error <= tolerance, Input, "here it differs by {:.0}%", error * 100.0);
    Ok(())
}

fn sample(model: &Package, value: Id) -> Result<Sample> {
    let entry = model.main_entry()?;
    let mut part = up_to(model.function(entry.function())?, value)?;
    part.outputs.push(("value".into(), value));
    let part = frit_opt::prune(&part.bind(&model.weights)?)?;
    let is_quantized = |op: &Op| matches!(op, Op::Constant { value } if Weight::is_quantized(value));
    let is_quantized = part.nodes().iter().any(|node| is_quantized(&node.op));

    let (mut executor, mut outcome) = (Cpu::new(Some(1))?.compile(&part)?, Ok(()));
    for attempt in ATTEMPTS {
        executor.truncate(0, 0);
        outcome = inputs(&part, entry, attempt)
            .and_then(|inputs| executor.run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>()));
        if outcome.is_ok() {
            break;
        }
    }
    let all = outcome.map(|()| executor.output(0))?;
    let (width, all) = (all.shape.last().copied().unwrap_or(1), all.values::<f32>()?);
    ensure!(!all.is_empty() && all.iter().all(|it| it.is_finite()), Numeric, "made-up inputs give it no finite value");
    let rows: Vec<f32> = all.chunks(width).step_by((all.len() / width).div_ceil(ROWS)).flatten().copied().collect();
    Ok(Sample { rows: Tensor::new(&[rows.len() / width, width], rows)?, is_quantized })
}

/// One sequence of tokens for a language model or an encoder. Any other graph gets waves, and integers of 1.
fn inputs(function: &Function, entry: &Entry, (size, stride): (usize, usize)) -> Result<Vec<Tensor>> {
    let reads_text = !matches!(entry, Entry::Run { .. });
    let make = |(name, ty): (Name, Type)| {
        let free = |symbol: &Name| Some(if reads_text && &**symbol == "sequences" { 1 } else { size as i64 });
        let shape: Option<Vec<usize>> = ty.shape.iter().map(|dim| dim.evaluate(&free)?.try_into().ok()).collect();
        let count = shape.iter().flatten().try_fold(1usize, |count, &size| count.checked_mul(size));
        let (shape, count) = shape
            .zip(count.filter(|&count| count <= 1 << 26))
            .ok_or_else(|| error!(Limit, "input '{name}' ({ty}) cannot be made up"))?;
        let element = |at: usize| match &*name {
            _ if ty.dtype.is_float() => 0.5 + 0.5 * (at as f64 * 2.4).sin(),
            _ if !reads_text => 1.0,
            "tokens" => ((at + 1) * stride) as f64,
            "positions" | "rows" => at as f64,
            "lengths" => size as f64,
            _ => 0.0,
        };
        Ok(Tensor::from_f64(ty.dtype, &shape, (0..count).map(element)))
    };
    function.inputs().into_iter().map(make).collect()
}
