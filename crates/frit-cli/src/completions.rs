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
        let script = String::from_utf8_lossy(&script);
        output::write(if self.shell == Shell::Bash { leaving_paths_to_bash(&script) } else { script.into() })
    }
}

/// Bash completes paths itself, with their spaces and slashes, wherever a script offers nothing.
fn leaving_paths_to_bash(script: &str) -> String {
    let flags_only_after_a_dash = r#"compgen -W "${opts}" -X "$([[ ${cur} == -* ]] || echo '-*')""#;
    script.replace(r#"($(compgen -f "${cur}"))"#, "()").replace(r#"compgen -W "${opts}""#, flags_only_after_a_dash)
}
