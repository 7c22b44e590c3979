//! The `frit` command, as a library so that the Python package can install it too.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod arguments;
mod bake;
mod bench;
mod chat;
mod debug;
mod devices;
mod embed;
mod eval;
mod export;
mod generate;
mod generating;
mod inspect;
mod output;
mod prefix;
mod profile;
mod progress;
mod reply;
mod run;
mod secret;
mod serve;
mod speak;
mod tokenize;
mod train;
mod transcribe;
mod verify;

use std::ffi::OsString;

use clap::Parser;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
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
    SavePrompt(prefix::SavePrompt),
    Embed(embed::Embed),
    Rerank(embed::Rerank),
    Transcribe(transcribe::Transcribe),
    Speak(speak::Speak),
    Serve(serve::Serve),
    Run(run::Run),
    Tokenize(tokenize::Tokenize),
    Bake(bake::Bake),
    Train(train::Train),
    Export(export::Export),
    Inspect(inspect::Inspect),
    Verify(verify::Verify),
    Eval(eval::Eval),
    Decrypt(secret::Decrypt),
    Bench(bench::Bench),
    Devices(devices::Devices),
    Debug(debug::Debug),
}

/// Runs a command line, which starts with the program's name, and gives the exit status.
///
/// Call it once, as all that the process does: it sets the logger and the handler of Ctrl-C, and may exit.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, global } = Cli::parse_from(arguments);
    start_logging();
    let result = match command {
        Command::Chat(command) => command.run(&global),
        Command::Generate(command) => command.run(&global),
        Command::SavePrompt(command) => command.run(&global),
        Command::Embed(command) => command.run(&global),
        Command::Rerank(command) => command.run(&global),
        Command::Transcribe(command) => command.run(&global),
        Command::Speak(command) => command.run(&global),
        Command::Serve(command) => command.run(&global),
        Command::Run(command) => command.run(&global),
        Command::Tokenize(command) => command.run(&global),
        Command::Bake(command) => command.run(&global),
        Command::Train(command) => command.run(&global),
        Command::Export(command) => command.run(&global),
        Command::Inspect(command) => command.run(&global),
        Command::Verify(command) => command.run(&global),
        Command::Eval(command) => command.run(&global),
        Command::Decrypt(command) => command.run(&global),
        Command::Bench(command) => command.run(&global),
        Command::Devices(command) => command.run(&global),
        Command::Debug(command) => command.run(&global),
    };
    result.inspect_err(|error| output::note(format_args!("error: {error}"))).is_err().into()
}

/// `FRIT_LOG` is a level for frit's own crates, or a list of any, such as `frit_cpu=trace,hf_hub=debug`.
fn start_logging() {
    let own = |level| Targets::new().with_target("frit", level);
    let usual = || own(LevelFilter::WARN).with_target("frit::device", LevelFilter::INFO);
    let filter = match std::env::var("FRIT_LOG").ok().filter(|setting| !setting.is_empty()) {
        None => usual(),
        Some(setting) => setting.parse().map(own).or_else(|_| setting.parse()).unwrap_or_else(|cause| {
            output::note(format_args!("warning: FRIT_LOG: {cause}"));
            usual()
        }),
    };
    let log = fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_timer(fmt::time::uptime());
    tracing_subscriber::registry().with(log).with(filter).init();
}
