//! An int8 model as a `.c` and `.h` pair, for microcontrollers.
//!
//! `find` turns the graph into float layers, `calibrate` turns those into integer steps, and `source` prints a call of
//! one of the `kernels` for each.

mod arena;
mod calibrate;
mod find;
mod geometry;
mod interface;
mod layer;
mod numbers;
mod samples;
mod source;
mod step;
mod widen;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use frit_base::{Progress, Result, bail, ensure, files};
use frit_ir::{Backend, Tensor};
use frit_package::Card;

use self::arena::Arena;
use self::interface::{Buffer, Interface, Names};
use self::layer::{Ending, Network};
use self::samples::Samples;
use self::source::Source;
use self::step::Step;
use crate::{ExportReport, Footprint, Program, Signature};

/// Writes a `.c` and `.h` pair. `backend` runs the float model on the tensors of each file of `samples`.
pub fn write(
    program: &Program,
    out: &Path,
    samples: &[BTreeMap<String, Tensor>],
    backend: &dyn Backend,
    progress: &Progress,
) -> Result<ExportReport> {
    // A bad name is refused before the work.
    Names::new(out)?;
    Model::new(program, samples, backend, progress)?.write(out)
}

/// A calibrated model.
pub struct Model {
    network: Network,
    /// One for each layer.
    steps: Vec<Step>,
    arena: Arena,
    measured: Footprint,
    card: Card,
}

impl Model {
    /// Quantizes a program and measures what that loses, with the arguments of [`write()`].
    pub fn new(
        program: &Program,
        samples: &[BTreeMap<String, Tensor>],
        backend: &dyn Backend,
        progress: &Progress,
    ) -> Result<Self> {
        let [case] = &program.cases[..] else { bail!(Input, "an export to C takes one size for each symbol") };
        let function = program.fixed(case, &|_| true)?;
        ensure!(!function.outputs.is_empty(), Input, "the model has no outputs");
        let function = widen::widened(&function)?;
        let network = find::network(&function, &program.carried)?;
        let choices = calibrate::Choices::of(&network);
        let samples = Samples::new(&network.inputs, samples, choices.classes(), choices.count())?;
        let steps = calibrate::quantize(&function, &network, &samples, backend, progress)?;
        let measured = calibrate::measure(&function, (&network, &steps), &samples, backend, progress)?;
        Ok(Self { arena: Arena::plan(&network), network, steps, measured, card: program.card.clone() })
    }

    /// What the C code gives for the bytes of its inputs.
    pub fn run(&self, inputs: Vec<Vec<i8>>) -> Result<Vec<Vec<i32>>> {
        let Network { layers, inputs: declared, outputs } = &self.network;
        let sizes = Vec::from_iter(declared.iter().map(|input| layers[input.layer].size));
        ensure!(inputs.iter().map(Vec::len).eq(sizes.iter().copied()), Input, "the inputs' sizes must be {sizes:?}");
        let results = calibrate::run(&self.network, &self.steps, inputs);
        let outputs = outputs.iter().map(|output| match output.ending {
            Ending::ArgMax(lanes) => lanes.argmax(&results[output.layer]).iter().map(|&place| place as i32).collect(),
            _ => results[output.layer].iter().map(|&code| code.into()).collect(),
        });
        Ok(outputs.collect())
    }

    /// Writes the pair that `out` names, with either extension or none.
    pub fn write(&self, out: &Path) -> Result<ExportReport> {
        let (names, interface) = (Names::new(out)?, Interface::of(self));
        let source = Source::new(self, &interface);
        let code = names.fill(&source.text(&names.stem, &interface, self.arena.size > 0));
        let header = names.fill(&interface.header(&self.card, self.arena.size));
        // Both are written before either is replaced.
        files::replace(&names.header, |file| {
            file.write_all(header.as_bytes())?;
            file.flush()?;
            files::replace(&names.source, |file| Ok(file.write_all(code.as_bytes())?))
        })?;
        for output in &self.network.outputs {
            if let Ending::Omitted(function) = output.ending {
                tracing::warn!(
                    "the C code leaves out the {function} that ends '{}', and gives its logits",
                    output.name
                );
            }
        }
        let ports = |buffers: Vec<Buffer>| buffers.into_iter().map(|buffer| buffer.port).collect();
        let (inputs, outputs) = (ports(interface.inputs), ports(interface.outputs));
        Ok(ExportReport {
            signatures: vec![Signature { function: names.fill("@model_run"), inputs, outputs, ..Signature::default() }],
            files: [(names.source, code.len() as u64), (names.header, header.len() as u64)].into(),
            footprint: Some(Footprint { flash: source.flash, ram: self.arena.size, ..self.measured.clone() }),
        })
    }
}
