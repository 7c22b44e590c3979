//! The `frit` command, as a library so that the Python package can install it too.
//!
//! This crate is internal to frit and has no stable interface.
#![forbid(unsafe_code)]

mod arguments;
mod bake;
mod bench;
mod chat;
mod completions;
mod debug;
mod devices;
mod embed;
mod eval;
mod export;
mod generate;
mod generating;
mod inspect;
mod logging;
mod output;
mod plan;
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
use frit::{Cluster, Result};
use frit_base::error;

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
    Plan(plan::Plan),
    Devices(devices::Devices),
    Debug(debug::Debug),
    Completions(completions::Completions),
}

impl Command {
    fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Chat(command) => command.run(global),
            Self::Generate(command) => command.run(global),
            Self::SavePrompt(command) => command.run(global),
            Self::Embed(command) => command.run(global),
            Self::Rerank(command) => command.run(global),
            Self::Transcribe(command) => command.run(global),
            Self::Speak(command) => command.run(global),
            Self::Serve(command) => command.run(global),
            Self::Run(command) => command.run(global),
            Self::Tokenize(command) => command.run(global),
            Self::Bake(command) => command.run(global),
            Self::Train(command) => command.run(global),
            Self::Export(command) => command.run(global),
            Self::Inspect(command) => command.run(global),
            Self::Verify(command) => command.run(global),
            Self::Eval(command) => command.run(global),
            Self::Decrypt(command) => command.run(global),
            Self::Bench(command) => command.run(global),
            Self::Plan(command) => command.run(global),
            Self::Devices(command) => command.run(global),
            Self::Debug(command) => command.run(global),
            Self::Completions(command) => command.run(),
        }
    }

    /// Whether the ranks of an MPI job do it together.
    fn is_shared(&self) -> bool {
        matches!(
            self,
            Self::Chat(_) | Self::Generate(_) | Self::Serve(_) | Self::Run(_) | Self::Bench(_) | Self::Train(_)
        )
    }

    /// What the ranks other than 0 do. They read no prompt and print no result.
    fn follow(self, global: &Global) -> Result<()> {
        match self {
            Self::Chat(command) if command.show_prompt => Ok(()),
            Self::Chat(chat::Chat { source, .. })
            | Self::Generate(generate::Generate { source, .. })
            | Self::Bench(bench::Bench { source, .. }) => source.follow(global),
            Self::Serve(command) => command.follow(global),
            Self::Run(command) => command.follow(global),
            command => command.run(global),
        }
    }
}

/// Runs a command line, which starts with the program's name, and gives the exit status.
///
/// Call it once, as all that the process does: it sets the logger and the handler of Ctrl-C, and may exit.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, mut global } = Cli::parse_from(arguments);
    logging::start();
    let result = if let Err(error) = global.plugins.iter().try_for_each(frit::load_plugin) {
        Err(error)
    } else if global.split.is_some() && !command.is_shared() {
        Err(error!(Input, "this command runs on one rank, so it takes no --split"))
    } else if global.alone || !command.is_shared() || Cluster::launched() == 1 {
        command.run(&global)
    } else if !cfg!(feature = "mpi") {
        let advice = "build it with --features mpi, or give --alone to run each by itself";
        Err(error!(Unsupported, "this is one of {} ranks, but frit has no MPI; {advice}", Cluster::launched()))
    } else {
        Cluster::run(|cluster| {
            global.cluster = Some(cluster.clone());
            if cluster.rank() == 0 { command.run(&global) } else { command.follow(&global) }
        })
    };
    result.inspect_err(|error| output::note(format_args!("error: {error}"))).is_err().into()
}
