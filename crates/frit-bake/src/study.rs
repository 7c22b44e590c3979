//! What a lossy bake works with: samples, a processor, and room for what it sets aside.

use std::collections::{HashMap, hash_map};
use std::io::Write;
use std::path::PathBuf;

use frit_base::{Buffer, Bytes, Progress, Result, files};
use frit_cpu::Cpu;
use frit_ir::Function;
use frit_opt::Substitute;
use frit_package::{Entry, Package};
use frit_quant::Packed;

use crate::judge::Judge;
use crate::meter::Meter;
use crate::samples::{Calibration, Samples};

/// The means to run a model while it is baked.
pub struct Study {
    /// What it is run on.
    pub calibration: Calibration,
    /// What runs it.
    pub cpu: Cpu,
    /// The folder for temporary files. With none, all stays in memory.
    pub scratch: Option<PathBuf>,
    /// Hears how far the work has come.
    pub progress: Progress,
}

/// The function that is studied, and its context if it is a language model.
pub(crate) struct Subject {
    pub function: Function,
    pub context: Option<usize>,
    pub entry: Entry,
}

impl Subject {
    pub fn of(package: &Package) -> Result<Self> {
        let entry = package.main_entry()?;
        let context = if let Entry::Generate { context, .. } = entry { Some(*context) } else { None };
        let mut function = package.function(entry.function())?.bind(&package.weights)?;
        // Stages pass values on by name, so an output must not hide an input.
        let inputs = function.inputs();
        for (name, _) in function.outputs.iter_mut().filter(|(name, _)| inputs.iter().any(|(input, _)| input == name)) {
            *name = format!("{name} (output)").into();
        }
        Ok(Self { function, context, entry: entry.clone() })
    }
}

impl Study {
    /// Notes on the card of a quantized `package` how far it is from its `source`, if there is something to run
    /// them on.
    pub fn measure(&self, source: &Package, package: &mut Package) -> Result<()> {
        let source = Subject::of(source)?;
        if source.context.map_or(self.calibration.files.is_empty(), |context| context < 2) {
            return Ok(());
        }
        // Rounding is slow, so it is done once, for the measurement and for the file.
        let ([writing, judging], mut kept) = (self.meter("measuring").split([2.0, 1.0]), Kept::default());
        for function in package.functions.values_mut() {
            *function = kept.all(self, function)?;
        }
        let subject = Subject::of(package)?;
        let held_out = Samples::for_measuring(self, &subject, &package.files, writing)?;
        package.card.fidelity = Some(Judge::new(self, &source, &held_out, judging)?.assess(&subject.function)?);
        judging.report(1, 1);
        Ok(())
    }

    pub(crate) fn meter(&self, task: &'static str) -> Meter<'_> {
        Meter::new(&self.progress, task)
    }

    /// Sets aside the `size` bytes that `write` gives.
    pub(crate) fn hold(&self, size: usize, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Bytes> {
        if let Some(folder) = &self.scratch {
            return files::spool(folder, write);
        }
        let mut buffer = Buffer::zeroed(size)?;
        write(&mut &mut buffer[..]).map(|()| Bytes::new(buffer))
    }

    /// Lays a weight out, and sets its panels aside.
    pub(crate) fn keep(&self, weight: &Packed) -> Result<Packed> {
        let write = |out: &mut dyn Write| weight.stream(self.cpu.threads(), &mut |piece| Ok(out.write_all(piece)?));
        Packed::from_panels(weight.shape(), *weight.format(), self.hold(weight.size(), write)?)
    }
}

/// Weights that have been set aside, each with the one that it was, by that one's identity.
#[derive(Default)]
pub(crate) struct Kept(HashMap<usize, (Packed, Packed)>);

impl Kept {
    /// `function` with its matrices set aside.
    pub fn all(&mut self, study: &Study, function: &Function) -> Result<Function> {
        frit_opt::substitute(function, &mut |source| {
            if let hash_map::Entry::Vacant(entry) = self.0.entry(source.identity()) {
                entry.insert((source.clone(), study.keep(source)?));
            }
            Ok(Some(Substitute { weight: self.0[&source.identity()].1.clone(), rotation: None, int8: None }))
        })
    }
}
