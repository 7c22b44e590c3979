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
    /// What makes it this run, each by its name in a message.
    pub identity: Vec<(String, String)>,
    /// What has a say in it too, but may change on the way with a warning.
    pub conditions: [(&'static str, String); 5],
}

impl Checkpoint<'_> {
    pub fn save(&self, trainer: &mut Trainer, report: &mut TrainReport) -> Result<()> {
        trainer.with_checkpoint(|mut package| {
            package.weights.insert(LOSSES.into(), Tensor::vector(report.losses.clone()).into());
            let validation = Vec::from_iter(report.validation.iter().map(|it| (it.step, it.loss, it.accuracy)));
            package.card.metadata.insert(VALIDATION.into(), serde_json::json!(validation).to_string());
            package.card.metadata.extend(self.identity.iter().map(|(name, value)| (key(name), value.clone())));
            package.card.metadata.extend(self.conditions.iter().map(|(name, value)| (key(name), value.clone())));
            let options = WriteOptions { password: self.password.cloned(), ..WriteOptions::default() };
            frit_package::write(&package, self.path, &options).map(drop)
        })?;
        report.checkpoint = Some(self.path.into());
        Ok(())
    }

    /// Goes on from the checkpoint. One that is not of this very run is an error.
    pub fn resume(&self, trainer: &mut Trainer, report: &mut TrainReport) -> Result<()> {
        let place = || {
            format!("cannot resume from {}; delete it to start afresh, or choose another output", self.path.display())
        };
        self.read(trainer, report).at(place)?;
        report.checkpoint = Some(self.path.into());
        if self.password.is_some() && !frit_package::is_sealed(self.path) {
            self.save(trainer, report)?;
            tracing::warn!("{} was not sealed, and now is", self.path.display());
        }
        Ok(())
    }

    fn read(&self, trainer: &mut Trainer, report: &mut TrainReport) -> Result<()> {
        let mut package = frit_package::open(self.path, self.password)?;
        let (losses, metadata) = (package.weights.remove(LOSSES), &package.card.metadata);
        let (Some(losses), Some(validation)) = (losses, metadata.get(VALIDATION)) else {
            bail!(Format, "it is not the checkpoint of a run");
        };
        let recorded = |name: &str| metadata.get(&key(name)).map_or("unknown", String::as_str);
        for (name, ours) in &self.identity {
            let theirs = recorded(name);
            ensure!(theirs == ours, Input, "it is of another run, whose {name} was {theirs} and not {ours}");
        }
        let validation: Vec<_> = serde_json::from_str(validation).map_err(|cause| error!(Format, "{cause}"))?;
        report.validation =
            validation.into_iter().map(|(step, loss, accuracy)| Validation { step, loss, accuracy }).collect();
        report.losses = losses.to_tensor()?.values()?.to_vec();
        trainer.restore(&package)?;
        ensure!(report.losses.len() as u64 == trainer.updates(), Format, "its history does not match its updates");
        for (name, ours) in self.conditions.iter().filter(|(name, ours)| recorded(name) != ours) {
            let theirs = recorded(name);
            tracing::warn!(
                "the {name} was {theirs} and is now {ours}, so the result may differ from an unbroken run's"
            );
        }
        Ok(())
    }
}

fn key(name: &str) -> String {
    format!("run.{}", name.replace(' ', "_"))
}
