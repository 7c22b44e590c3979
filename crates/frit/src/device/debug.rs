//! Finding out where a device goes wrong.

use std::path::Path;
use std::sync::{Arc, Mutex};

use frit_base::{ErrorKind, ProgressUnit, Result, bail, ensure, error};
use frit_cpu::{Cpu, Isa};
use frit_engine::lock;
use frit_engine::trial::{Examiner, Fault, FaultKind, Sample};
use frit_gpu::GpuOptions;
use frit_ir::{Backend, Executor, Function, Reference, View};

use super::{Device, Placer, gpu_options};
use crate::{DebugOptions, Model, ModelOptions, Tensor};
use frit_engine::named;

/// More than the tokens that a kernel for a few at a time takes.
const DEFAULT_TOKENS: usize = 16;
/// Every value of every token is kept twice.
const MAX_TOKENS: usize = 4096;

type Open<'a> = &'a dyn Fn(GpuOptions) -> Result<Arc<dyn Backend>>;
type Switch = fn(&mut GpuOptions) -> &mut bool;

/// The narrowest is first. A broader one may help too, by changing which kernels run.
const OPTIMIZATIONS: [(&str, Switch); 5] = [
    ("without replaying launches", |options| &mut options.replay),
    ("without tensor cores", |options| &mut options.tensor_cores),
    ("without subgroup operations", |options| &mut options.subgroups),
    ("without fusing ops", |options| &mut options.fuse),
    ("without optimizing the graph", |options| &mut options.optimize),
];

/// What [`debug`] has found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// What the device was judged by: `cpu` or `interpreter`.
    pub reference: String,
    /// How many results of steps there were to compare.
    pub values: usize,
    /// The first thing that is wrong, if any is.
    pub fault: Option<Fault>,
    /// If the device is at fault, how it fares with each optimization off. The first that helps is the likeliest cause.
    pub remedies: Vec<Remedy>,
}

/// A try with one optimization off.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Remedy {
    /// What was changed, such as `without tensor cores`.
    pub change: String,
    /// What is still wrong. The change helps if nothing is.
    pub fault: Option<Fault>,
}

/// Runs a model on the device of its `options` beside a reference, and names the first op that diverges or is not finite.
///
/// A GPU is judged by the CPU, and the CPU by the interpreter. Each op gets the reference's inputs, so that rounding
/// does not add up from layer to layer.
///
/// ```
/// use frit::{DebugOptions, ModelOptions};
///
/// let source = "smol.frit";
/// # let source = &tempfile::tempdir()?;
/// # frit_testing::models::Llama::default().write_checkpoint(source.path());
/// let diagnosis = frit::debug(source, &ModelOptions::default(), &DebugOptions::default().tokens(4))?;
/// assert_eq!(diagnosis.fault, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn debug(source: impl AsRef<Path>, options: &ModelOptions, input: &DebugOptions) -> Result<Diagnosis> {
    debug_on(source.as_ref(), options, input, &|switches| options.device.gpu(switches))
}

fn debug_on(source: &Path, options: &ModelOptions, input: &DebugOptions, open: Open<'_>) -> Result<Diagnosis> {
    let (device, cpu) = (options.device, Cpu::new(options.threads)?);
    ensure!(device != Device::Auto, Input, "name the device to debug, as `auto` is none");
    let gpu = gpu_options(options.threads, options.host_fallback);
    let (backend, reference): (Arc<dyn Backend>, (_, &dyn Backend)) = match device {
        Device::Cpu => (Arc::new(cpu.clone()), ("interpreter", &Reference)),
        _ => (open(gpu)?, ("cpu", &cpu)),
    };
    let (function, sample) = observe(source, options, input, cpu.clone())?;
    let report =
        |task, done: usize, total: usize| options.progress.report(task, done as u64, total as u64, ProgressUnit::Steps);

    report("comparing", 0, 2);
    let examiner = Examiner::new(&function, &sample, reference.1)?;
    report("comparing", 1, 2);
    let fault = examiner.examine(&*backend).map(|fault| examiner.pinpoint(&*backend, fault));
    report("comparing", 2, 2);
    drop(backend);

    let mut remedies = Vec::new();
    let mut attempt = |change: String, backend: Result<Arc<dyn Backend>>, total| {
        // A fault can leave a device unable to open, and must still be reported.
        let fault = backend.map_or_else(|cause| Some(cause.into()), |backend| examiner.examine(&*backend));
        remedies.push(Remedy { change, fault });
        report("turning optimizations off", remedies.len(), total);
    };
    match fault.as_ref().filter(|fault| fault.kind != FaultKind::NeverFinite) {
        None => {}
        Some(_) if device == Device::Cpu => {
            let others = Vec::from_iter(Isa::available().into_iter().filter(|isa| isa.name() != cpu.isa().name()));
            for &isa in &others {
                attempt(format!("with FRIT_ISA={}", isa.name()), Ok(Arc::new(cpu.clone().with_isa(isa))), others.len());
            }
        }
        Some(_) => {
            for (change, switch) in OPTIMIZATIONS {
                let mut plainer = gpu;
                *switch(&mut plainer) = false;
                attempt(change.into(), open(plainer), OPTIMIZATIONS.len());
            }
        }
    }
    Ok(Diagnosis { reference: reference.0.into(), values: examiner.values(), fault, remedies })
}

/// The function that the model runs for `input`, and what that function is given.
fn observe(source: &Path, options: &ModelOptions, input: &DebugOptions, cpu: Cpu) -> Result<(Function, Sample)> {
    let DebugOptions { prompt, tokens, inputs } = input;
    let given = usize::from(prompt.is_some()) + usize::from(tokens.is_some()) + usize::from(!inputs.is_empty());
    ensure!(given <= 1, Input, "give a prompt, a number of random tokens or inputs, but only one of them");
    let observer = Arc::new(Observer { cpu, function: Mutex::default(), sample: Mutex::default() });
    let options = ModelOptions { draft: None, lazy_tokenizer: true, ..options.clone() };
    let package = crate::source::open(source, &options)?;
    package.require_alone("be debugged")?;
    let model = Model::compile(source, package, &options, Placer::standing_in(observer.clone()))?;
    let takes_text = model.tasks() != ["run"];
    ensure!(takes_text || prompt.is_none() && tokens.is_none(), Input, "the model takes no tokens; give it inputs");

    let mut inputs = named(inputs.iter().cloned())?;
    if let Some(prompt) = prompt {
        let ids = Vec::from_iter(model.tokenize(prompt)?.into_iter().map(i64::from));
        inputs.insert("input_ids".into(), Tensor::new(&[1, ids.len()], ids)?);
    }
    let is_random = takes_text && inputs.is_empty();
    let count = inputs.get("input_ids").map_or(tokens.unwrap_or(DEFAULT_TOKENS), |ids| ids.shape().iter().product());
    let fits = !takes_text || (1..=MAX_TOKENS).contains(&count);
    ensure!(fits, Input, "a model is debugged on 1 to {MAX_TOKENS} tokens, not {count}");
    // This checks the inputs. Numbers that are not finite are what is being looked for.
    if let Some(Err(cause)) = (!is_random).then(|| model.run(inputs.clone()))
        && cause.kind() != ErrorKind::Numeric
    {
        return Err(cause);
    }
    // A model of two towers compiles each at its first use.
    if is_random {
        model.runner("run")?;
    }
    let Some(function) = lock(&observer.function).take() else { bail!(Graph, "the model has compiled nothing") };
    let sample = match inputs.get("input_ids").filter(|_| model.context().is_some()) {
        Some(ids) => Some(Sample::of_tokens(&function, ids.values()?, ids.shape()[1])),
        None if is_random => Sample::random(&function, 1, count),
        None => lock(&observer.sample).take(),
    };
    Ok((function, sample.ok_or_else(|| error!(Input, "no input can be made up for this model; give it one"))?))
}

/// The CPU, which keeps the last function that it has compiled or started to run.
struct Observer {
    cpu: Cpu,
    function: Mutex<Option<Function>>,
    sample: Mutex<Option<Sample>>,
}

impl Backend for Observer {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        *lock(&self.function) = Some(function.clone());
        self.cpu.compile(function)
    }

    fn reconsider(&self, function: &Function, inputs: &[View<'_>]) -> Result<Option<Box<dyn Executor>>> {
        *lock(&self.function) = Some(function.clone());
        *lock(&self.sample) = Some(Sample::of_inputs(inputs.iter().map(View::to_tensor).collect::<Result<_>>()?));
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use frit_ir::{Op, Unary};
    use frit_testing::models::Llama;

    use super::*;

    /// The CPU, with GELU in place of SiLU.
    struct Mistaken;

    impl Backend for Mistaken {
        fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
            let [right, wrong] = [Unary::Silu, Unary::Gelu].map(|kind| Op::Unary { kind });
            let mut changed = Function::with_states(&function.states);
            for node in function.nodes() {
                changed
                    .push(node.like(if node.op == right { &wrong } else { &node.op }.clone(), node.inputs.clone()))?;
            }
            changed.outputs.clone_from(&function.outputs);
            Cpu::new(Some(1))?.compile(&changed)
        }
    }

    fn diagnose(open: Open<'_>) -> Vec<Remedy> {
        let (folder, options) = (tempfile::tempdir().unwrap(), ModelOptions::default().device(Device::Cuda(None)));
        Llama::default().write_checkpoint(folder.path());
        let diagnosis = debug_on(folder.path(), &options, &DebugOptions::default().tokens(2), open).unwrap();
        assert!(diagnosis.fault.unwrap().op.unwrap().starts_with("silu"));
        diagnosis.remedies
    }

    #[test]
    fn only_the_optimization_at_fault_is_a_remedy() {
        for (change, switch) in OPTIMIZATIONS {
            let remedies = diagnose(&|mut options| {
                Ok(if *switch(&mut options) { Arc::new(Mistaken) } else { Arc::new(Cpu::new(Some(1))?) })
            });
            let helping = remedies.iter().filter(|remedy| remedy.fault.is_none()).map(|remedy| &remedy.change);
            assert_eq!((remedies.len(), Vec::from_iter(helping)), (5, vec![&change.to_owned()]));
        }
    }

    #[test]
    fn a_fault_is_reported_though_the_device_opens_no_more() {
        let is_lost = Cell::new(false);
        let remedies = diagnose(&|_| {
            ensure!(!is_lost.replace(true), Unsupported, "the device is lost");
            Ok(Arc::new(Mistaken))
        });
        let faults = Vec::from_iter(remedies.into_iter().map(|remedy| remedy.fault.unwrap().to_string()));
        assert_eq!(faults, ["the model fails: the device is lost"; 5]);
    }
}
