//! Reads traffic logs as people have them into rows, in the order that they were sent.
//!
//! Each format's reader sorts a line into a `Record`, and one `Intake` makes sense of all of them.
//! No key, query or body outlives its row, and no message quotes a line.

mod access;
mod answer;
mod causes;
mod clock;
mod columns;
mod conventions;
mod dialects;
mod documents;
mod doubts;
mod entry;
mod fields;
mod format;
mod frames;
mod har;
mod intake;
mod json;
mod labels;
mod layout;
mod mentions;
mod number;
mod options;
mod packing;
mod pages;
mod paths;
mod record;
mod repeats;
mod row_builder;
mod rows;
mod shapes;
mod source;
mod spool;
mod table;
#[cfg(test)]
mod tests;
mod timing;

use std::io::{self, Read};
use std::path::PathBuf;

pub use causes::{Causes, Legend};
use format::Format;
use indexmap::IndexSet;
use intake::Intake;
pub use labels::DeclaredKey;
pub use options::{Options, RequestEdge};
pub use rows::SortedRows;

use crate::analysis::audit::Route;
use crate::model::attempt::{Names, Side, Vantage};
use crate::model::failure::Failure;
use crate::model::policy::Policy;
use crate::model::summary::LogFile;
use crate::model::time::Span;

/// A row keeps its file's number in 16 bits.
const MOST_FILES: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("{0}")]
    Input(String),
    #[error("cannot sort the log in a temporary file; TMPDIR says where it goes")]
    Disk(#[source] io::Error),
}

/// Why a record gives no row.
enum RowError {
    /// The line is counted, and reading goes on.
    Unreadable(&'static str),
    /// Going on would mean guessing.
    Ambiguous(String),
}

/// Why a file was not read to its end.
enum FileError {
    /// What came before the damage stands.
    Damaged(String),
    Unusable(String),
    Disk(io::Error),
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// What the files read so far have come to.
struct Collected {
    spool: spool::Spool,
    labels: labels::Labels,
    paths: paths::Paths,
    repeats: repeats::Repeats,
    pages: pages::ExportPages,
    files: Vec<LogFile>,
}

/// Takes one file after another.
pub struct Reader<'a> {
    options: &'a Options,
    policy: &'a Policy,
    collected: Collected,
    vantage: Vantage,
    /// For each `--column`, whether some file has had it.
    found: Vec<bool>,
    may_be_ends: bool,
    shows_keys: bool,
    may_miss_refusals: bool,
    suspect_status: Option<u16>,
    hidden_status: Option<u16>,
    assumptions: IndexSet<String>,
    warnings: IndexSet<String>,
}

/// All the requests of some log files.
pub struct Log {
    pub names: Names,
    pub routes: Vec<Route>,
    pub vantage: Vantage,
    pub files: Vec<LogFile>,
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    /// False if addresses, or nothing at all, had to stand in for keys.
    pub shows_keys: bool,
    /// Some answers may be refusals that the policy knows only by a body or a header, which the log lacks.
    pub may_miss_refusals: bool,
    /// The status of answers that the policy takes for no refusals, but that ask to wait or speak of a limit.
    pub suspect_status: Option<u16>,
    /// The policy's status, where another field of such an answer has it.
    pub hidden_status: Option<u16>,
    /// Set if an export says that it lacks some of the log.
    pub shortfall: Option<String>,
    pub rows: SortedRows,
}

/// Reads the files, where `-` is standard input.
pub fn read(paths: &[PathBuf], options: &Options, policy: &Policy, keys: &[DeclaredKey]) -> Result<Log, LogError> {
    if paths.len() > MOST_FILES {
        return Err(LogError::Input(format!("at most {MOST_FILES} logs can be read at once")));
    }
    let (mut reader, mut seen) = (Reader::new(options, policy, keys), IndexSet::new());
    for path in paths {
        let name = if path.as_os_str() == "-" { "standard input".into() } else { path.to_string_lossy() };
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            reader.assumptions.insert(format!("{name} is given twice, and counts once."));
            continue;
        }
        reader
            .add(&name, source::open(path).map_err(|error| LogError::Input(format!("cannot read {name}: {error}")))?)?;
    }
    reader.finish()
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options, policy: &'a Policy, keys: &[DeclaredKey]) -> Self {
        let (labels, paths) = (labels::Labels::new(keys), paths::Paths::new(policy));
        Self {
            options,
            policy,
            collected: Collected {
                spool: spool::Spool::new(),
                labels,
                paths,
                repeats: repeats::Repeats::default(),
                pages: pages::ExportPages::default(),
                files: Vec::new(),
            },
            vantage: Vantage::CLIENT,
            found: vec![false; options.columns.len()],
            may_be_ends: true,
            shows_keys: false,
            may_miss_refusals: false,
            suspect_status: None,
            hidden_status: None,
            assumptions: IndexSet::new(),
            warnings: IndexSet::new(),
        }
    }

    pub fn add(&mut self, name: &str, bytes: impl Read) -> Result<(), LogError> {
        let unusable = |why: &str| LogError::Input(format!("cannot read {name}: {why}"));
        let (head, mut text) =
            source::decode(bytes, self.options.encoding).map_err(|error| unusable(&error.to_string()))?;
        let format = Format::of(&head, self.options, &self.policy.wire).map_err(|why| unusable(&why))?;
        let mut intake = Intake::new(name, &format, self.options, self.policy, &mut self.collected);
        let read = match &format {
            Format::Table(header) => table::read(text, header, &mut intake),
            Format::Lines(_) => entry::read_lines(text, &mut intake),
            Format::Json => documents::read(&mut text, 0, &mut intake),
        };
        match read {
            Ok(()) => {}
            Err(FileError::Damaged(why)) if intake.file.requests > 0 => intake.file.damage = Some(why),
            Err(FileError::Damaged(why) | FileError::Unusable(why)) => return Err(unusable(&why)),
            Err(FileError::Disk(error)) => return Err(LogError::Disk(error)),
        }
        intake.finish();
        if let Some(why) = intake.fault() {
            return Err(unusable(&why));
        }
        if intake.file.requests > 0 {
            self.vantage.precision = self.vantage.precision.max(intake.rows.timing.clock.precision());
        }
        if intake.is_server_log || (intake.rows.timing.saw_end && intake.rows.has_addresses) {
            self.vantage.side = Side::Server;
        }
        self.found.iter_mut().zip(intake.columns.found()).for_each(|(found, here)| *found |= here);
        self.may_be_ends &= intake.rows.timing.assumed_start || intake.file.requests == 0;
        self.shows_keys |= intake.rows.has_keys;
        self.may_miss_refusals |= intake.rows.answers.may_miss_refusals();
        self.suspect_status = self.suspect_status.or(intake.doubts.suspect_status);
        self.hidden_status = self.hidden_status.or(intake.doubts.hidden_status);
        self.assumptions.extend(intake.rows.assumptions(intake.file.requests > 0));
        self.warnings.extend(intake.rows.answers.missing_details().map(str::to_owned));
        let file = intake.file;
        self.collected.files.push(file);
        self.collected.spool.end_log().map_err(LogError::Disk)
    }

    pub fn finish(self) -> Result<Log, LogError> {
        let Collected { spool, labels, paths, repeats, pages, mut files } = self.collected;
        if files.iter().all(|file| file.requests == 0) {
            return Err(LogError::Input("the log holds no request".to_owned()));
        }
        if let Some((mapping, _)) = self.options.columns.iter().zip(self.found).find(|(_, found)| !found) {
            return Err(LogError::Input(format!("--column: the log has nothing named {:?}", mapping.name)));
        }
        let spool = repeats.remove(spool, &mut files).map_err(LogError::Disk)?;
        let (names, jobs) = labels.finish();
        let seen = Some(self.vantage.precision).filter(|&precision| precision > Span::from_micros(1));
        Ok(Log {
            names,
            routes: paths.finish(),
            vantage: Vantage { precision: self.options.precision.or(seen).unwrap_or_default(), ..self.vantage },
            files,
            assumptions: self.assumptions.into_iter().collect(),
            warnings: self.warnings.into_iter().collect(),
            shows_keys: self.shows_keys,
            may_miss_refusals: self.may_miss_refusals,
            suspect_status: self.suspect_status,
            hidden_status: self.hidden_status,
            shortfall: pages.shortfall(),
            rows: SortedRows { spool, jobs, may_be_ends: self.may_be_ends },
        })
    }
}

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        if matches!(error, LogError::Disk(_)) { Self::Blocked(error.into()) } else { Self::BadInput(error.into()) }
    }
}
