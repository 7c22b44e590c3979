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
    /// Where an adapter's base is now, if it has moved
    #[arg(long, value_name = "MODEL")]
    base: Option<PathBuf>,
    #[command(flatten)]
    secret: Secret,
}

impl Verify {
    pub fn run(self, global: &Global) -> Result<()> {
        let mut options = ModelOptions::default().progress(progress::bars());
        options.password = self.secret.to_open(&self.model)?;
        options.base = self.base;
        frit::verify(&self.model, &options)?;
        if global.json {
            output::line(json!({"whole": true}))
        } else {
            output::line(format_args!("{} is whole", self.model.display()))
        }
    }
}
