//! Putting each function on its device, and telling where it went.

use std::sync::{Arc, Mutex, OnceLock};

use frit_base::{Result, ensure};
use frit_cluster::pipeline::Spread;
use frit_cpu::Cpu;
use frit_engine::lock;
use frit_engine::trial::{Choice, Rival, Sample, choose_device};
use frit_gpu::GpuOptions;
use frit_ir::{Backend, Executor, Function, Limits, View};

use super::{Device, DeviceInfo, devices, gpu_options};

/// The sequences and tokens on which a decoder is timed, and those for an encoder.
const DECODING: (usize, usize) = (1, 36);
const ENCODING: (usize, usize) = (8, 32);

/// Where a model runs.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Placement {
    /// The device. It stays [`Device::Auto`] until the choice is made, which for a plain graph is at its first run.
    pub device: Device,
    /// Why `Auto` chose it.
    pub reason: Option<String>,
    /// The ops that the GPU has no kernel for, and which run on the CPU.
    pub host_ops: Vec<String>,
}

/// The backend behind a [`Device`].
pub(crate) struct Placer {
    /// The named device, or for `Auto` the CPU.
    backend: Arc<dyn Backend>,
    auto: Option<Auto>,
    placement: Mutex<Placement>,
    spread: Mutex<Option<Spread>>,
}

struct Auto {
    /// All that is not a GPU and that the choice depends on.
    setup: String,
    options: GpuOptions,
    gpus: Vec<(DeviceInfo, OnceLock<Opened>)>,
}

type Opened = Result<Arc<dyn Backend>>;

impl Placer {
    pub fn new(device: Device, threads: Option<usize>, host_fallback: Option<bool>) -> Result<Arc<Self>> {
        ensure!(threads != Some(0), Input, "at least one thread is needed");
        let options = gpu_options(threads, host_fallback);
        Ok(match device {
            Device::Cpu => Self::on(device, Arc::new(Cpu::new(threads)?), None),
            Device::Wgpu(_) | Device::Cuda(_) => Self::on(device, device.gpu(options)?, None),
            Device::Auto => {
                let is_gpu = |it: &DeviceInfo| it.device != Device::Cpu && it.unavailable.is_none() && !it.is_software;
                let gpus = Vec::from_iter(devices().into_iter().filter(is_gpu).map(|gpu| (gpu, OnceLock::new())));
                let cpu = Cpu::new(threads)?;
                let setup = format!("{} {} {}", cpu.isa().name(), cpu.threads(), options.host_fallback);
                let auto = (!gpus.is_empty()).then_some(Auto { setup, options, gpus });
                let placer = Self::on(device, Arc::new(cpu), auto);
                if placer.auto.is_none() {
                    placer.announce(Device::Cpu, "there is no GPU, or only one in software".into());
                }
                placer
            }
        })
    }

    /// Runs all on `backend`, which stands in for the CPU.
    pub(super) fn standing_in(backend: Arc<dyn Backend>) -> Arc<Self> {
        Self::on(Device::Cpu, backend, None)
    }

    fn on(device: Device, backend: Arc<dyn Backend>, auto: Option<Auto>) -> Arc<Self> {
        let placement = Mutex::new(Placement { device, ..Placement::default() });
        Arc::new(Self { backend, auto, placement, spread: Mutex::default() })
    }

    /// Sets how the next function is split across ranks, and gives the setting that no function has taken. A model is
    /// compiled before its draft and its other entries, so those stay here.
    pub fn spread(&self, spread: Option<Spread>) -> Option<Spread> {
        std::mem::replace(&mut lock(&self.spread), spread)
    }

    pub fn placement(&self) -> Placement {
        lock(&self.placement).clone()
    }

    /// Of a model and then its draft, the placement tells of the model.
    fn announce(&self, device: Device, reason: String) {
        tracing::info!(target: "frit::device", "chose {device}: {reason}");
        let mut placement = lock(&self.placement);
        if placement.reason.is_none() {
            (placement.device, placement.reason) = (device, Some(reason));
        }
    }

    fn note_host_ops(&self, executor: Box<dyn Executor>) -> Box<dyn Executor> {
        let host_ops = &mut lock(&self.placement).host_ops;
        host_ops.extend(executor.host_ops());
        host_ops.sort();
        host_ops.dedup();
        executor
    }

    /// `function` on the GPU that wins it, if any does.
    fn race(&self, auto: &Auto, function: &Function, sample: &Sample) -> Option<Box<dyn Executor>> {
        let rivals = Vec::from_iter(auto.gpus.iter().map(|(DeviceInfo { device, name, detail, .. }, opened)| Rival {
            name: format!("{device} ({name}, {detail})"),
            open: Box::new(|| opened.get_or_init(|| device.gpu(auto.options)).clone()),
        }));
        let memory = dirs::cache_dir().map(|folder| folder.join("frit").join("choices"));
        let Choice { winner, reason } =
            choose_device(function, sample, (&*self.backend, &auto.setup), &rivals, memory.as_deref());
        self.announce(winner.as_ref().map_or(Device::Cpu, |&(index, _)| auto.gpus[index].0.device), reason);
        winner.map(|(_, executor)| self.note_host_ops(executor))
    }
}

/// What to time a model of tokens on. Any other is timed on its first inputs.
fn typical_sample(function: &Function) -> Option<Sample> {
    let (sequences, len) = if Sample::takes_steps(function) { DECODING } else { ENCODING };
    Sample::random(function, sequences, len)
}

impl Backend for Placer {
    fn compile(&self, function: &Function) -> Result<Box<dyn Executor>> {
        if let Some(spread) = self.spread(None) {
            return spread.lead(self, function);
        }
        let winner = self.auto.as_ref().and_then(|auto| self.race(auto, function, &typical_sample(function)?));
        winner.map_or_else(|| self.backend.compile(function).map(|executor| self.note_host_ops(executor)), Ok)
    }

    fn reconsider(&self, function: &Function, inputs: &[View<'_>]) -> Result<Option<Box<dyn Executor>>> {
        let Some(auto) = self.auto.as_ref().filter(|_| typical_sample(function).is_none()) else {
            return self.backend.reconsider(function, inputs);
        };
        let sample = Sample::of_inputs(inputs.iter().map(View::to_tensor).collect::<Result<_>>()?);
        // What was chosen for other inputs no longer holds.
        lock(&self.placement).reason = None;
        Ok(self.race(auto, function, &sample))
    }

    fn limits(&self) -> Result<Option<Limits>> {
        let is_elsewhere = self.auto.is_some() && lock(&self.placement).device != Device::Cpu;
        if is_elsewhere { Ok(None) } else { self.backend.limits() }
    }
}
