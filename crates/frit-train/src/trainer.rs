use std::fmt;
use std::path::Path;
use std::sync::Arc;

use frit_base::{Buffer, Bytes, Context, Result, bail, checksum, ensure, error, unknown};
use frit_cpu::Cpu;
use frit_engine::{Tensors, in_order, named};
use frit_ir::{Backend, DType, Executor, Function, Graph, Name, Node, Op, Tensor, Type, Weight, Weights};
use frit_package::{Package, WriteOptions};

use crate::options::Settings;
use crate::peers::Peers;
use crate::update::{self, Controls};
use crate::{TrainerOptions, select};

/// The output that training makes small.
pub const LOSS: &str = "loss";
/// The output, if there is one, that says how much a batch counts among those of one update.
pub const WEIGHT: &str = "weight";

/// The keys under which a checkpoint's card has the updates so far, and the batches summed up for the next.
const COUNTS: [&str; 2] = ["training.updates", "training.pending"];

/// Moves the params of a [`Graph`] so that its output `loss` falls.
///
/// The forward pass, the gradients and the optimizer are one compiled graph on the CPU, for batches of every size.
/// The same batches give the same bits on any number of threads, and after a [`resume`](Self::resume).
///
/// With a [`cluster`](TrainerOptions#structfield.cluster), all ranks call `new`, `step` and `resume` together. They start from
/// the params of rank 0, and a step is that of one batch made of theirs, if the loss is a mean over examples.
pub struct Trainer {
    cpu: Cpu,
    settings: Settings,
    /// The loss, whose only params are those that are trained.
    loss: Function,
    frozen: Weights,
    declared: Vec<(Name, Type)>,
    /// Its first outputs are the state, even before it has run.
    executor: Box<dyn Executor>,
    evaluator: Option<Box<dyn Executor>>,
    peers: Option<Peers>,
    controls: Controls,
}

/// What one batch gave.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// Its loss, from before the update.
    pub loss: f32,
    /// Whether the params moved. They do not while gradients are being accumulated.
    pub updated: bool,
    /// The learning rate of the update that it is part of.
    pub learning_rate: f64,
    /// The length of all gradients together, before any clipping.
    pub gradient_norm: f32,
    /// All outputs of the graph.
    pub outputs: Tensors,
}

impl Trainer {
    /// Starts from a value for each of the graph's params. Those that are trained must be `f32`.
    ///
    /// The graph needs an output `loss` of one `f32`. With accumulation, an output `weight` of the same kind says how
    /// much each batch counts, such as the number of tokens that its loss is the mean of.
    pub fn new(
        graph: &Graph,
        params: impl IntoIterator<Item = (impl Into<String>, Tensor)>,
        options: &TrainerOptions,
    ) -> Result<Self> {
        let weights = named(params)?.into_iter().map(|(name, tensor)| (name, tensor.into())).collect();
        Self::of(&graph.finish()?, &weights, options)
    }

    /// [`new`](Self::new) with weights that may be packed. Frozen ones stay so.
    #[doc(hidden)]
    pub fn of(function: &Function, weights: &Weights, options: &TrainerOptions) -> Result<Self> {
        let (settings, cpu, params) = (Settings::of(options)?, Cpu::new(options.threads)?, function.params());
        check(function, weights)?;
        let floats: Vec<&str> = params.iter().filter(|(_, ty)| ty.dtype.is_float()).map(|(name, _)| &**name).collect();
        let trained = select(&floats, &options.train, &options.freeze)?;
        ensure!(!trained.is_empty(), Input, "there is no param to train");
        let mut frozen = weights.clone();
        let values: Vec<Weight> = trained.iter().filter_map(|&name| frozen.remove(name)).collect();
        for (name, dtype) in trained.iter().zip(values.iter().map(Weight::dtype)) {
            ensure!(dtype == DType::F32, Input, "param '{name}' is {dtype}; make it f32, or freeze it");
        }

        let loss = freeze(function, &frozen)?;
        let declared = update::state(&loss.params(), &settings);
        let (mut executor, peers) = match options.cluster.clone().filter(|cluster| cluster.size() > 1) {
            None => (cpu.compile(&update::step(&loss, &declared, &settings)?)?, None),
            Some(cluster) => {
                let hash = |text: String| format!("{:016x}", checksum::sum(text.as_bytes()));
                let facts =
                    [("hash of the params", format!("{declared:?}")), ("hash of the options", format!("{settings:?}"))];
                cluster.require_same("making a trainer", Ok(facts.map(|(name, it)| (name.into(), hash(it))).into()))?;
                let [backward, apply] = update::halves(&loss, &declared, &settings)?;
                let first = values.len() + loss.outputs.len();
                (cpu.compile(&apply)?, Some(Peers::new(cluster, &backward, cpu.compile(&backward)?, first)))
            }
        };
        for (place, (_, ty)) in declared.iter().enumerate() {
            let mut first = match values.get(place) {
                Some(value) => Buffer::copy_of(value.to_tensor()?.bytes())?,
                None => Buffer::zeroed(ty.count().as_size().unwrap_or(0) * ty.dtype.size())?,
            };
            executor.exchange(place, &mut first)?;
        }
        let controls = Controls { done: 0, pending: 0 };
        let mut trainer = Self { cpu, settings, loss, frozen, declared, executor, evaluator: None, peers, controls };
        trainer.align(values.len()).map(|()| trainer)
    }

    /// Learns from one batch, which has a value for each of the graph's inputs.
    ///
    /// An error leaves the params and the optimizer as they were. A loss or a gradient that is not finite is one,
    /// and also drops the gradients that were being accumulated.
    pub fn step(&mut self, batch: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Step> {
        self.step_on(named(batch), 1)
    }

    /// A [`step`](Self::step) in which this rank counts by its `examples`, unless the graph gives a weight.
    pub(crate) fn step_on(&mut self, batch: Result<Tensors>, examples: usize) -> Result<Step> {
        let (controls, count) = (self.controls.tensors(&self.settings), self.declared.len());
        let controls = controls.iter().map(Tensor::view);
        let outputs = if let Some(peers) = &mut self.peers {
            let own = batch.and_then(|batch| lend(&mut *self.executor, &mut *peers.backward, &self.loss, &batch));
            let outputs = peers.average(own, examples, self.controls)?;
            self.executor.advance(count, &Vec::from_iter(peers.averages().chain(controls)))?;
            outputs
        } else {
            let batch = batch?;
            let given = in_order(&self.loss.inputs(), &batch)?.into_iter().map(Tensor::view);
            self.executor.advance(count, &Vec::from_iter(given.chain(controls)))?;
            outputs(&self.loss, &*self.executor, count + 1)?
        };
        let (loss, gradient_norm) =
            (outputs[LOSS].values::<f32>()?[0], self.executor.output(count).values::<f32>()?[0]);
        let (Controls { done, pending }, learning_rate) = (self.controls, self.settings.rate(self.controls.done));
        self.controls.pending = 0;
        ensure!(loss.is_finite(), Numeric, "the loss of step {} is {loss}", done + 1);
        ensure!(gradient_norm.is_finite(), Numeric, "the gradient of step {} has the length {gradient_norm}", done + 1);
        let updated = pending + 1 == self.settings.accumulate;
        self.controls =
            if updated { Controls { done: done + 1, pending: 0 } } else { Controls { done, pending: pending + 1 } };
        Ok(Step { loss, updated, learning_rate, gradient_norm, outputs })
    }

    /// The graph's outputs for a batch, with the params as they now are. Nothing is learnt.
    pub fn evaluate(&mut self, batch: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Result<Tensors> {
        let (batch, count) = (named(batch)?, self.loss.params().len());
        let evaluator = match &mut self.evaluator {
            Some(evaluator) => evaluator,
            none => none.insert(self.cpu.compile(&update::evaluation(&self.loss, &self.declared[..count])?)?),
        };
        lend(&mut *self.executor, &mut **evaluator, &self.loss, &batch)
    }

    /// How often the params have moved.
    pub fn updates(&self) -> u64 {
        self.controls.done
    }

    /// Every param as it now is, the frozen ones too.
    pub fn params(&self) -> Result<Tensors> {
        let frozen = self.frozen.iter().map(|(name, weight)| Ok((name.clone(), weight.to_tensor()?)));
        let trained = self.loss.params().into_iter().enumerate();
        frozen
            .chain(trained.map(|(place, (name, _))| Ok((name.to_string(), self.executor.output(place).to_tensor()?))))
            .collect()
    }

    /// The params that are not frozen, uncopied.
    #[doc(hidden)]
    pub fn into_trained(mut self) -> Result<Tensors> {
        let trained = self.loss.params().into_iter().enumerate();
        trained.map(|(place, (name, ty))| Ok((name.to_string(), tensor(&ty, Bytes::new(self.take(place)?))?))).collect()
    }

    /// Writes a checkpoint: the trained params, the optimizer's state and the place in the schedule.
    /// The file keeps what it held until the new one is whole.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.with_checkpoint(|package| frit_package::write(&package, path.as_ref(), &WriteOptions::default()).map(drop))
    }

    /// Goes on from the checkpoint of a trainer with the same params and the same kind of optimizer.
    /// Of a cluster only rank 0 reads it.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.resume_by(|trainer| {
            trainer.restore(&frit_package::open(path.as_ref(), None)?).at(|| path.as_ref().display())
        })
    }

    /// Lets rank 0 `read` a checkpoint, and gives the other ranks what it then has.
    pub(crate) fn resume_by(&mut self, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Some(cluster) = self.peers.as_ref().map(|peers| peers.cluster.clone()) else { return read(self) };
        let read = if cluster.rank() == 0 { read(self) } else { Ok(()) };
        let [done, pending] =
            cluster.gather("resuming", read.map(|()| [self.controls.done, self.controls.pending]))?[0];
        self.controls = Controls { done, pending };
        self.align(self.declared.len())
    }

    /// Gives every rank the first `count` parts of rank 0's state.
    fn align(&mut self, count: usize) -> Result<()> {
        let Some(cluster) = self.peers.as_ref().map(|peers| &peers.cluster) else { return Ok(()) };
        for place in 0..count {
            let own = (cluster.rank() == 0).then(|| self.executor.output(place).to_tensor()).transpose()?;
            self.executor.exchange(place, &mut Buffer::copy_of(cluster.broadcast(own.as_ref(), 0)?.bytes())?)?;
        }
        Ok(())
    }

    /// Lends `write` what [`save`](Self::save) writes. The state is most of the memory, so it is not copied.
    #[doc(hidden)]
    pub fn with_checkpoint(&mut self, write: impl FnOnce(Package) -> Result<()>) -> Result<()> {
        struct Lent(Arc<Buffer>);
        impl AsRef<[u8]> for Lent {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let state = (0..self.declared.len()).map(|place| self.take(place).map(Arc::new)).collect::<Result<Vec<_>>>()?;
        let mut package = Package::default();
        let counts = [self.controls.done, self.controls.pending].map(|count| count.to_string());
        package.card.metadata.extend(COUNTS.map(String::from).into_iter().zip(counts));
        let parts = self.declared.iter().zip(&state);
        let weights =
            parts.map(|((name, ty), part)| Ok((name.to_string(), tensor(ty, Bytes::new(Lent(part.clone())))?.into())));
        let written = weights.collect::<Result<_>>().and_then(|weights| write(Package { weights, ..package }));
        for (place, part) in state.into_iter().enumerate() {
            self.executor.exchange(place, &mut Arc::try_unwrap(part).or_else(|kept| Buffer::copy_of(&kept))?)?;
        }
        written
    }

    /// What [`resume`](Self::resume) does with the file's contents.
    #[doc(hidden)]
    pub fn restore(&mut self, package: &Package) -> Result<()> {
        let [Some(done), Some(pending)] = COUNTS.map(|key| package.card.metadata.get(key)?.parse().ok()) else {
            bail!(Format, "it is not a trainer's checkpoint");
        };
        let take = |(name, ty): &(Name, Type)| match package.weights.get(&**name) {
            Some(Weight::Dense(value)) if Weight::from(value.clone()).ty() == *ty => Ok(value.bytes()),
            _ => Err(error!(Input, "the checkpoint is of another run: it has no '{name}' of {ty}")),
        };
        let state = self.declared.iter().map(take).collect::<Result<Vec<_>>>()?;
        let fits = state.len() == package.weights.len() && pending < self.settings.accumulate && done < u64::MAX / 2;
        ensure!(fits, Input, "the checkpoint is of another run: it trained more params, or with other options");
        for (place, part) in state.into_iter().enumerate() {
            self.executor.exchange(place, &mut Buffer::copy_of(part)?)?;
        }
        self.controls = Controls { done, pending };
        Ok(())
    }

    fn take(&mut self, place: usize) -> Result<Buffer> {
        let mut buffer = Buffer::default();
        self.executor.exchange(place, &mut buffer).map(|()| buffer)
    }
}

impl fmt::Debug for Trainer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trainer").field("updates", &self.updates()).finish_non_exhaustive()
    }
}

fn check(function: &Function, weights: &Weights) -> Result<()> {
    function.verify().and_then(|()| function.bind(weights))?;
    ensure!(
        function.states.is_empty(),
        Unsupported,
        "a graph with a cache or a recurrent state cannot be trained as it is"
    );
    let (params, outputs) = (function.params(), function.outputs.iter().map(|(name, _)| &**name));
    // Every param has a value, so one is stray only if there are more.
    let is_stray = |given: &&String| weights.len() > params.len() && !params.iter().any(|(name, _)| **name == ***given);
    if let Some(stray) = weights.keys().find(is_stray) {
        bail!(Input, "{}", unknown("param", stray, params.iter().map(|(name, _)| name)));
    }
    ensure!(
        outputs.clone().any(|name| name == LOSS),
        Graph,
        "training needs a loss: {}",
        unknown("output", LOSS, outputs)
    );
    for (name, id) in function.outputs.iter().filter(|(name, _)| [LOSS, WEIGHT].contains(&&**name)) {
        let ty = function.ty(*id);
        let is_number = ty.dtype == DType::F32 && ty.count().as_number() == Some(1);
        ensure!(is_number, Graph, "the output '{name}' must be one f32, not {ty}");
    }
    Ok(())
}

/// `function` with constants for the params that are `frozen`.
pub(crate) fn freeze(function: &Function, frozen: &Weights) -> Result<Function> {
    let mut copy = Function::default();
    for node in function.nodes() {
        let value = if let Op::Param { name, .. } = &node.op { frozen.get(&**name).cloned() } else { None };
        let constant = |value| Node { op: Op::Constant { value }, name: node.title().cloned(), ..node.clone() };
        copy.push(value.map_or_else(|| node.clone(), constant))?;
    }
    copy.outputs.clone_from(&function.outputs);
    Ok(copy)
}

fn tensor(ty: &Type, bytes: Bytes) -> Result<Tensor> {
    Tensor::from_bytes(ty.dtype, &ty.sizes().unwrap_or_default(), bytes)
}

/// Runs `borrower` on a batch, with the params that are `owner`'s first outputs, and gives the outputs of the `loss`.
fn lend(owner: &mut dyn Executor, borrower: &mut dyn Executor, loss: &Function, batch: &Tensors) -> Result<Tensors> {
    let (inputs, count) = (in_order(&loss.inputs(), batch)?, loss.params().len());
    hand_over(owner, borrower, count)?;
    let ran = borrower.advance(count, &Vec::from_iter(inputs.into_iter().map(Tensor::view)));
    let results = ran.and_then(|()| outputs(loss, borrower, count));
    hand_over(borrower, owner, count).and(results)
}

/// Moves the first outputs of one executor to another, uncopied.
fn hand_over(from: &mut dyn Executor, to: &mut dyn Executor, count: usize) -> Result<()> {
    let buffer = &mut Buffer::default();
    (0..count).try_for_each(|place| from.exchange(place, buffer).and_then(|()| to.exchange(place, buffer)))
}

fn outputs(loss: &Function, executor: &dyn Executor, first: usize) -> Result<Tensors> {
    (first..)
        .zip(&loss.outputs)
        .map(|(place, (name, _))| Ok((name.to_string(), executor.output(place).to_tensor()?)))
        .collect()
}
