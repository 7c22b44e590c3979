use frit::Result;

use crate::arguments::{Generating, Global, Input, Source};
use crate::output;

/// Continue a text, with no chat template
#[derive(clap::Args)]
pub struct Generate {
    #[command(flatten)]
    source: Source,
    /// The text to continue
    prompt: String,
    #[command(flatten)]
    generating: Generating,
}

impl Generate {
    pub fn run(self, global: &Global) -> Result<()> {
        let model = self.source.open(global, Input::Text)?;
        output::generation(model.generate(&self.prompt, &self.generating.options())?, global.json).map(drop)
    }
}
