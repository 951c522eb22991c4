//! The command line: a short file for each command.

mod exit;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use exit::{Exit, Failure};

/// Load tests, capacity plans and client compliance checks for rate-limited HTTP APIs.
#[derive(Parser)]
#[command(name = "quotabench", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  quotabench completions bash > ~/.local/share/bash-completion/completions/quotabench"
    )]
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let ended = match Cli::parse().command {
        Command::Completions { shell } => completions(shell),
    };
    ended
        .unwrap_or_else(|failure| {
            // With standard error closed there is nobody left to tell.
            let _ = writeln!(std::io::stderr(), "error: {:#}", failure.error);
            failure.exit
        })
        .into()
}

fn completions(shell: clap_complete::Shell) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "quotabench", &mut script);
    std::io::stdout().write_all(&script).map_err(Failure::undecided)?;
    Ok(Exit::Held)
}
