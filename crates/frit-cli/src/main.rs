//! The `frit` command.
#![forbid(unsafe_code)]

mod arguments;
mod bench;
mod chat;
mod generate;
mod output;
mod progress;
mod run;
mod tokenize;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::arguments::Global;

/// A machine-learning compiler and runtime.
#[derive(Parser)]
#[command(name = "frit", version, after_help = "FRIT_LOG=debug logs to standard error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Subcommand)]
enum Command {
    Chat(chat::Chat),
    Generate(generate::Generate),
    Run(run::Run),
    Tokenize(tokenize::Tokenize),
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    start_logging();
    let result = match command {
        Command::Chat(command) => command.run(&global),
        Command::Generate(command) => command.run(&global),
        Command::Run(command) => command.run(&global),
        Command::Tokenize(command) => command.run(&global),
        Command::Bench(command) => command.run(&global),
    };
    result.map_or_else(
        |error| {
            output::note(format_args!("error: {error}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// `FRIT_LOG` is a level, or a list such as `frit_cpu=trace,warn`.
fn start_logging() {
    let given = std::env::var("FRIT_LOG").ok().filter(|setting| !setting.is_empty()).and_then(|setting| {
        setting.parse::<Targets>().inspect_err(|cause| output::note(format_args!("warning: FRIT_LOG: {cause}"))).ok()
    });
    let filter = given.unwrap_or_else(|| Targets::new().with_target("frit", LevelFilter::WARN));
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_timer(tracing_subscriber::fmt::time::uptime());
    tracing_subscriber::registry().with(log).with(filter).init();
}
