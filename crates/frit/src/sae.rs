//! Asking for a sparse autoencoder, and splicing one into a model as it opens.

use frit_base::{Context, Result, ensure};
use frit_import::onnx::Source;
use frit_package::Package;
use frit_train::sae::{self, Sae, Use};

use crate::{Inspection, ModelOptions, TrainOptions, Type};

/// The autoencoder that the options ask to train, if they ask for one.
pub(crate) fn wanted(options: &TrainOptions) -> Result<Option<Sae>> {
    let TrainOptions { sae_features: features, sae_active: active, seed, ref trainer, .. } = *options;
    let Some(value) = options.sae.clone() else {
        ensure!(features.or(active).is_none(), Input, "the sizes of an autoencoder need a value to train it on");
        return Ok(None);
    };
    let selects = options.lora.is_some() || !trainer.train.is_empty() || !trainer.freeze.is_empty();
    ensure!(!selects, Input, "an autoencoder leaves the model as it is, so it takes no LoRA and no patterns");
    ensure!(options.loss.is_none() && options.loss_on.is_none(), Input, "an autoencoder has a loss of its own");
    Ok(Some(Sae { value, features, active, seed }))
}

/// `model` with the autoencoder that the options name, if they name one.
pub(crate) fn splice(mut model: Package, options: &ModelOptions) -> Result<Package> {
    let Some(path) = &options.sae else {
        ensure!(!options.sae_output, Input, "features come from a sparse autoencoder, and none is given");
        return Ok(model);
    };
    let is_fixed = Source::carried_by(&model).is_none();
    ensure!(is_fixed, Unsupported, "the model's graph depends on its inputs, so it cannot take an autoencoder");
    model.require_graph("take an autoencoder")?;
    let own = frit_package::open(path, options.password.as_ref().filter(|_| frit_package::is_sealed(path)))?;
    let purpose = if options.sae_output { Use::Features } else { Use::Reconstruction };
    sae::splice(&mut model, &own, purpose).at(|| path.display())?;
    Ok(model)
}

impl Inspection {
    /// The name and type of each activation that a sparse autoencoder can be trained on, from first to last.
    pub fn values(&self) -> Result<Vec<(String, Type)>> {
        self.package.require_alone("have an autoencoder trained on it")?;
        let function = self.package.function(self.package.main_entry()?.function())?;
        Ok(sae::values(function).into_iter().map(|(name, id)| (name, function.ty(id).clone())).collect())
    }
}
