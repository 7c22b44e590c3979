//! The `frit` command, as a user runs it.

mod baking;
mod chat;
mod cluster;
mod commands;
mod devices;
mod encoders;
mod errors;
mod exporting;
mod generating;
mod images;
mod manual;
#[cfg(unix)]
mod plugins;
mod sae;
mod seeing;
mod speaking;
mod training;
mod transcribing;

use std::path::PathBuf;

use assert_cmd::Command;
use frit::Tensor;
use frit_testing::models::Llama;
use tempfile::TempDir;

const FRIT: &str = env!("CARGO_BIN_EXE_frit");

/// A folder to run in. It holds one model twice: as `tiny/` and as `tiny.gguf`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        Llama::default().write_checkpoint(&folder.path("tiny"));
        Llama::default().write_gguf(&folder.path("tiny.gguf"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes `in.safetensors`.
    fn input(&self, name: &str, shape: &[usize], ids: &[i64]) {
        let tensors = [(name.to_owned(), Tensor::new(shape, ids.to_vec()).unwrap())].into();
        frit::tensors::write_safetensors(self.path("in.safetensors"), &tensors).unwrap();
    }

    /// `arguments` are split at spaces. The command has a Hub cache and a plugin folder of its own, and no way to the Hub.
    fn frit(&self, arguments: &str) -> Command {
        let mut command = Command::new(FRIT);
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if upper.starts_with("HF_")
                || upper.starts_with("HUGGING")
                || upper.ends_with("_PROXY")
                || upper == "FRIT_LOG"
            {
                command.env_remove(name);
            }
        }
        command.env("HF_HOME", self.path("hub")).env("HF_HUB_OFFLINE", "1");
        command.env("HOME", self.0.path()).env("XDG_DATA_HOME", self.path("data"));
        command.current_dir(&self.0).args(arguments.split(' '));
        command
    }
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    String::from_utf8(command.assert().success().stderr("").get_output().stdout.clone()).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&stdout(command.arg("--json"))).unwrap()
}
