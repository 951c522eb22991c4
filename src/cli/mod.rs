//! The command line: a short file for each command.

mod audit;
mod check;
mod compare;
mod exit;
mod init;
mod kubernetes;
mod mock;
mod network;
mod output;
mod pace;
mod plan;
mod probe;
mod report;
mod run;
mod schema;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use exit::Exit;

use crate::model::failure::{Blame, Failure};
use crate::net::clock;
use crate::net::signals::Interrupt;

/// Load tests, capacity plans and client compliance checks for rate-limited HTTP APIs.
#[derive(Parser)]
#[command(name = "quotabench", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Subcommands,
}

#[derive(Subcommand)]
enum Subcommands {
    Run(run::RunArgs),
    Mock(mock::MockArgs),
    Plan(plan::PlanArgs),
    Check(check::CheckArgs),
    Pace(pace::PaceArgs),
    Audit(Box<audit::AuditArgs>),
    Probe(Box<probe::ProbeArgs>),
    Report(report::ReportArgs),
    Compare(compare::CompareArgs),
    Init(init::InitArgs),
    Kubernetes(kubernetes::KubernetesArgs),
    Schema(schema::SchemaArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  quotabench completions bash > ~/.local/share/bash-completion/completions/quotabench"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    // A release build aborts on a panic, which could leave the keys in a core dump.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    if let Some(exit) = crate::net::sandbox::run_as_helper() {
        return exit;
    }
    allow_many_connections();
    let command = Cli::parse().command;
    let ended = clock::runtime().or_blocked().and_then(|runtime| {
        let ended = runtime.block_on(dispatch(command));
        // A thread may still be waiting for input that an interrupt has made moot.
        runtime.shutdown_background();
        ended
    });
    let (exit, error) = match ended {
        Ok(exit) => return exit.into(),
        Err(Failure::BadInput(error)) => (Exit::BadInput, error),
        Err(failure) => (Exit::Undecided, failure.into()),
    };
    output::note(format!("error: {error:#}"));
    exit.into()
}

async fn dispatch(command: Subcommands) -> Result<Exit, Failure> {
    let interrupt = &Interrupt::listen().or_blocked()?;
    let ended = match command {
        Subcommands::Run(args) => run::run(args, interrupt).await,
        Subcommands::Mock(args) => mock::run(args, interrupt).await,
        Subcommands::Plan(args) => plan::run(args, interrupt).await,
        Subcommands::Check(args) => check::run(args, interrupt).await,
        Subcommands::Pace(args) => pace::run(args, interrupt).await,
        Subcommands::Audit(args) => audit::run(*args, interrupt).await,
        Subcommands::Probe(args) => probe::run(*args, interrupt).await,
        Subcommands::Report(args) => report::run(args, interrupt),
        Subcommands::Compare(args) => compare::run(args, interrupt),
        Subcommands::Init(args) => init::run(args),
        Subcommands::Kubernetes(args) => kubernetes::run(args),
        Subcommands::Schema(args) => schema::run(args),
        Subcommands::Completions { shell } => completions(shell),
    };
    match (ended, Exit::after(interrupt)) {
        (Err(Failure::Interrupted), Some(exit)) => Ok(exit),
        (ended, _) => ended,
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "quotabench", &mut script);
    std::io::stdout().write_all(&script).or_blocked()?;
    Ok(Exit::Held)
}

/// A shell's usual limit of 256 or 1,024 open files is less than a load test's connections.
fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(200_000);
    // If this is refused, running out is still reported as a local error.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum });
}
