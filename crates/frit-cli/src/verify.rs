use std::path::PathBuf;

use frit::{ModelOptions, Result};
use serde_json::json;

use crate::arguments::Global;
use crate::secret::Secret;
use crate::{output, progress};

/// Check every byte of a .frit file
#[derive(clap::Args)]
pub struct Verify {
    /// The .frit file
    model: PathBuf,
    #[command(flatten)]
    secret: Secret,
}

impl Verify {
    pub fn run(self, global: &Global) -> Result<()> {
        let mut options = ModelOptions::default().progress(progress::bars());
        options.password = self.secret.to_open(&self.model)?;
        frit::verify(&self.model, &options)?;
        if global.json {
            output::line(json!({"whole": true}))
        } else {
            output::line(format_args!("{} is whole", self.model.display()))
        }
    }
}
