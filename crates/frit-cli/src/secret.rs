//! Passwords, and the command that removes one.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use frit::{Error, ErrorKind, Password, Result};
use serde_json::json;

use crate::arguments::Global;
use crate::output;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Secret {
    /// Take the password from this environment variable
    #[arg(long, value_name = "NAME")]
    password_env: Option<String>,
    /// The password itself, which other users of the machine can see. Put last with no TEXT, it asks
    #[arg(long, value_name = "TEXT")]
    password: Option<Option<String>>,
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Password, message)
}

fn ask(prompt: &str) -> Result<String> {
    rpassword::prompt_password(prompt).map_err(|cause| refusal(format!("cannot ask for a password: {cause}")))
}

impl Secret {
    fn given(&self) -> Result<Option<String>> {
        let Some(name) = &self.password_env else { return Ok(self.password.clone().flatten()) };
        std::env::var(name).map(Some).map_err(|cause| refusal(format!("--password-env {name}: {cause}")))
    }

    /// The password for reading `model`. A sealed file is asked about if someone is there to answer.
    pub fn to_open(&self, model: &Path) -> Result<Option<Password>> {
        let prompt = format!("Password for {}: ", model.display());
        match self.given()? {
            None if !frit::is_sealed(model) => Ok(None),
            None if self.password.is_some() || std::io::stdin().is_terminal() => Ok(Some(ask(&prompt)?.into())),
            None => Err(refusal(format!(
                "{} is sealed, so a password is needed: give --password-env NAME",
                model.display()
            ))),
            given => Ok(given.map(Password::from)),
        }
    }

    /// The password for sealing a new file, if one was asked for.
    pub fn to_seal(&self) -> Result<Option<Password>> {
        if self.password != Some(None) {
            return Ok(self.given()?.map(Password::from));
        }
        let password = ask("New password: ")?;
        if ask("The same again: ")? == password {
            Ok(Some(password.into()))
        } else {
            Err(refusal("the two passwords differ"))
        }
    }
}

/// Write a sealed file's contents without the seal
#[derive(clap::Args)]
pub struct Decrypt {
    /// The sealed .frit file
    model: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    secret: Secret,
}

impl Decrypt {
    pub fn run(self, global: &Global) -> Result<()> {
        // With no password the file is not sealed, or not there, and the library says which.
        let password = self.secret.to_open(&self.model)?.unwrap_or_else(|| String::new().into());
        output::clean_up_on_interrupt()?;
        frit::decrypt(&self.model, &self.output, &password)?;
        if global.json { output::line(json!({"output": self.output.to_string_lossy()})) } else { Ok(()) }
    }
}
