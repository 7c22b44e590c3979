//! The checkpoint of a job: a trainer's, with the history so far and with what it is the checkpoint of.

use std::path::Path;

use frit_base::{Context, Result, bail, ensure, error};
use frit_ir::Tensor;
use frit_package::{Password, WriteOptions};

use crate::{TrainReport, Trainer, Validation};

const LOSSES: &str = "history:losses";
const VALIDATION: &str = "training.validation";

/// Where a run keeps its checkpoint.
pub struct Checkpoint<'a> {
    pub path: &'a Path,
    pub password: Option<&'a Password>,
    /// All that decides the result, each by its name in a message.
    pub identity: Vec<(String, String)>,
}

impl Checkpoint<'_> {
    pub fn save(&self, trainer: &Trainer, report: &mut TrainReport) -> Result<()> {
        let mut package = trainer.checkpoint()?;
        package.weights.insert(LOSSES.into(), Tensor::vector(report.losses.clone()).into());
        let validation = Vec::from_iter(report.validation.iter().map(|it| (it.step, it.loss, it.accuracy)));
        package.card.metadata.insert(VALIDATION.into(), serde_json::json!(validation).to_string());
        package.card.metadata.extend(self.identity.iter().map(|(name, value)| (key(name), value.clone())));
        frit_package::write(
            &package,
            self.path,
            &WriteOptions { password: self.password.cloned(), ..Default::default() },
        )?;
        report.checkpoint = Some(self.path.into());
        Ok(())
    }

    /// Goes on from the checkpoint, if there is one. One that is not of this very run is an error.
    pub fn resume(&self, trainer: &mut Trainer, report: &mut TrainReport) -> Result<()> {
        if !self.path.try_exists()? {
            return Ok(());
        }
        let place = || {
            format!("cannot resume from {}; delete it to start afresh, or choose another output", self.path.display())
        };
        self.read(trainer, report).at(place)?;
        (report.resumed_at, report.checkpoint) = (Some(trainer.updates()), Some(self.path.into()));
        Ok(())
    }

    fn read(&self, trainer: &mut Trainer, report: &mut TrainReport) -> Result<()> {
        let mut package = frit_package::open(self.path, self.password)?;
        let (losses, metadata) = (package.weights.remove(LOSSES), &package.card.metadata);
        let (Some(losses), Some(validation)) = (losses, metadata.get(VALIDATION)) else {
            bail!(Format, "it is not the checkpoint of a run");
        };
        for (name, ours) in &self.identity {
            let theirs = metadata.get(&key(name)).map_or("unknown", String::as_str);
            ensure!(theirs == ours, Input, "it is of another run, whose {name} was {theirs} and not {ours}");
        }
        let validation: Vec<_> = serde_json::from_str(validation).map_err(|cause| error!(Format, "{cause}"))?;
        report.validation =
            validation.into_iter().map(|(step, loss, accuracy)| Validation { step, loss, accuracy }).collect();
        report.losses = losses.to_tensor()?.values()?.to_vec();
        trainer.restore(&package)?;
        ensure!(report.losses.len() as u64 == trainer.updates(), Format, "its history does not match its updates");
        Ok(())
    }
}

fn key(name: &str) -> String {
    format!("run.{}", name.replace(' ', "_"))
}
