//! What every measuring command shares: its scenario, its folder, and handing over its results.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;

use super::exit::Exit;
use crate::commands::{Invocation, Notice};
use crate::formats::report;
use crate::formats::results::{Finished, RunFolder, unmark_running};
use crate::formats::scenario::{self, Scenario};
use crate::model::failure::{Blame, Failure};
use crate::net::signals::Interrupt;

/// A command that ends sooner than this shows no progress line.
const QUIET: Duration = Duration::from_millis(400);

#[derive(clap::Args, Debug)]
pub struct ScenarioArgs {
    /// A TOML file, or a built-in name (`quotabench init` lists them)
    pub scenario: String,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(clap::Args, Debug)]
pub struct Overrides {
    /// Override a field of the scenario, as in api.limits.writes.rate=120/min
    #[arg(long, value_name = "PATH=VALUE")]
    pub set: Vec<String>,
}

impl ScenarioArgs {
    pub fn load(&self) -> Result<Scenario, Failure> {
        scenario::load(&self.scenario, &self.overrides.set).or_bad_input()
    }

    pub fn load_endless(&self) -> Result<Scenario, Failure> {
        scenario::load_endless(&self.scenario, &self.overrides.set).or_bad_input()
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// A new or empty folder for the results [default: reports/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print summary.json, and nothing else, on standard output
    #[arg(long)]
    pub json: bool,
    /// Also write the plots as PNG
    #[arg(long)]
    pub png: bool,
}

/// A line of progress or a diagnostic. With standard error closed there is nobody to tell.
pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<(), Failure> {
    match writeln!(anstream::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::Blocked(anyhow::Error::new(error).context("cannot write to standard output")))
        }
        _ => Ok(()),
    }
}

impl Output {
    /// Claims the folder for the results.
    pub fn begin(&self, name: &str, interrupt: &Interrupt) -> Result<Session<'_>, Failure> {
        interrupt.defer();
        let (folder, line) = (
            RunFolder::create(self.out.as_deref(), name)?,
            ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
        );
        let shown = line.clone();
        let tell = Arc::new(move |notice| match notice {
            Notice::Line(text) => shown.suspend(|| note(text)),
            Notice::Progress(text) if shown.elapsed() >= QUIET => {
                shown.set_message(format!("{} s   {text}", shown.elapsed().as_secs()))
            }
            Notice::Progress(_) => {}
        });
        let invocation = Invocation { folder: folder.path().to_owned(), interrupt: interrupt.clone(), tell };
        Ok(Session { invocation, output: self, line, _folder: folder })
    }

    /// `text` for people or, with `--json`, `value` for programs: on one line unless a person is looking.
    pub fn show(&self, text: &str, value: &impl Serialize) -> Result<(), Failure> {
        if !self.json {
            return print(text.trim_end());
        }
        note(text.trim_end());
        let json =
            if io::stdout().is_terminal() { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
        print(json.or_blocked()?)
    }
}

/// A command at work in its folder.
pub struct Session<'a> {
    pub invocation: Invocation,
    output: &'a Output,
    line: ProgressBar,
    _folder: RunFolder,
}

impl Session<'_> {
    /// For a command that a signal cuts short.
    pub fn deliver(&self, mut finished: Finished) -> Result<Exit, Failure> {
        let interruption = Exit::after(&self.invocation.interrupt);
        if interruption.is_some() {
            finished.summary.mark_partial();
        }
        self.deliver_whole(finished).map(|exit| interruption.unwrap_or(exit))
    }

    /// Writes every report and shows the summary, which is shown even if the files could not be written.
    pub fn deliver_whole(&self, Finished { mut summary, lost }: Finished) -> Result<Exit, Failure> {
        self.line.finish_and_clear();
        let folder = &self.invocation.folder;
        let written = report::write_all(&summary, folder, self.output.png);
        if written.is_ok() {
            unmark_running(folder);
        }
        summary.complete &= written.is_ok();
        let place = written.is_ok().then(|| format!("\n\nReport: {}", folder.join("report.html").display()));
        self.output.show(&format!("{}{}", report::text(&summary).trim_end(), place.unwrap_or_default()), &summary)?;
        lost.or(written.err()).map_or(Ok(summary.conclusion().into()), |error| Err(Failure::Blocked(error)))
    }
}
