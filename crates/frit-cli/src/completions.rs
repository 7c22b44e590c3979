use clap::CommandFactory;
use clap_complete::Shell;
use frit::Result;

use crate::{Cli, output};

/// Print the script that completes frit's commands and flags in a shell
///
/// For one session of Bash: source <(frit completions bash)
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if it cannot write, as to a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "frit", &mut script);
        output::write(String::from_utf8_lossy(&script))
    }
}
