//! Running and training graphs.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use frit::{Graph, Session, SessionOptions, Step, Tensor, Tensors, Trainer, TrainerOptions};

use crate::building::{kept, lock};
use crate::macros::{classes, records, rows};

/// The number of updates can be read while another thread makes one.
struct Training(Mutex<Trainer>, AtomicU64);

impl Training {
    fn with<T>(&self, work: impl FnOnce(&mut Trainer) -> T) -> T {
        let mut trainer = lock(&self.0);
        let result = work(&mut trainer);
        self.1.store(trainer.updates(), Relaxed);
        result
    }
}

classes! {
    Session: Mutex<Session>;
    Trainer: Training;
}

rows! { _cx:
    /// Compiles the graph as it now stands.
    Slow Session.new(graph: Graph, options: SessionOptions) -> Mutex<Session> = Session::new(&graph, &options)?.into();
    /// Gives a param a copy of this value. Every param needs one before a run.
    Slow Session.set_param(session: &Mutex<Session>, name: &str, value: &Tensor) -> () = lock(session).set_param(name, kept(value)?)?;
    /// Runs the graph on all its inputs, and gives all its outputs.
    Slow Session.run(session: &Mutex<Session>, inputs: Tensors) -> Tensors = lock(session).run(inputs)?;
    /// Cuts the caches of a slot to their first tokens, and gives how many they now hold.
    Slow Session.truncate(session: &Mutex<Session>, slot: usize, tokens: usize) -> usize = lock(session).truncate(slot, tokens);

    /// Starts from a copy of a value for each of the graph's params. The graph needs an output `loss` of one `f32`.
    Slow Trainer.new(graph: Graph, params: Tensors, options: TrainerOptions) -> Training = {
        let params = params.into_iter().map(|(name, value)| Ok((name, kept(&value)?)));
        Training(Trainer::new(&graph, params.collect::<frit::Result<Tensors>>()?, &options)?.into(), 0.into())
    };
    /// Learns from one batch, which has a value for each of the graph's inputs.
    Slow Trainer.step(trainer: &Training, batch: Tensors) -> Step = trainer.with(|it| it.step(batch))?;
    /// The graph's outputs for a batch. Nothing is learnt.
    Slow Trainer.evaluate(trainer: &Training, batch: Tensors) -> Tensors = trainer.with(|it| it.evaluate(batch))?;
    /// How often the params have moved.
    Property Trainer.updates(trainer: &Training) -> u64 = trainer.1.load(Relaxed);
    /// Every param as it now is, the frozen ones too.
    Slow Trainer.params(trainer: &Training) -> Tensors = trainer.with(|it| it.params())?;
    /// Writes a checkpoint.
    Slow Trainer.save(trainer: &Training, path: PathBuf) -> () = trainer.with(|it| it.save(path))?;
    /// Goes on from a checkpoint.
    Slow Trainer.resume(trainer: &Training, path: PathBuf) -> () = trainer.with(|it| it.resume(path))?;
}

records! {
    /// What one batch gave.
    Step(it: Step) {
        /// Its loss, from before the update.
        loss: f32 = it.loss,
        /// Whether the params moved. They do not while gradients are being accumulated.
        updated: bool = it.updated,
        /// The learning rate of the update that it is part of.
        learning_rate: f64 = it.learning_rate,
        /// The length of all gradients together, before any clipping.
        gradient_norm: f32 = it.gradient_norm,
        /// All outputs of the graph.
        outputs: Tensors = it.outputs,
    }
}
