//! Statistics and the judge over a stream of attempts, with `attempts.csv` and `latency.hlog` written as it goes.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

use anyhow::Context;

use super::rows::{AttemptRows, HEADER};
use super::{ATTEMPTS, LATENCY_LOG};
use crate::analysis::judge::Judge;
use crate::analysis::stats::Recorder;
use crate::model::attempt::{Attempt, Names, Vantage};
use crate::model::policy::Policy;
use crate::model::summary::{Command, Summary};
use crate::model::time::Time;

const BUFFER_BYTES: usize = 64 << 10;
const EARLIER_ATTEMPTS: &str = "attempts.earlier.csv";

/// Opened to append, and written in whole rows, so that the workers of one run can share them.
struct OpenFiles {
    rows: AttemptRows,
    attempts: File,
    latency_log: File,
}

/// A summary, and what kept part of the results from the disk.
#[derive(Debug)]
pub struct Finished {
    pub summary: Summary,
    pub lost: Option<anyhow::Error>,
}

impl From<Summary> for Finished {
    fn from(summary: Summary) -> Self {
        Self { summary, lost: None }
    }
}

/// All that is done with each attempt of one source.
pub struct Recording {
    pub stats: Recorder,
    pub judge: Judge,
    /// `None` with no folder, and after a write has failed.
    files: Option<OpenFiles>,
    lost: Option<anyhow::Error>,
}

impl Recording {
    /// With no `folder`, nothing is written. Several recordings can share one.
    pub fn new(
        folder: Option<&Path>,
        policy: &Policy,
        names: Names,
        start: Time,
        vantage: Vantage,
    ) -> anyhow::Result<Self> {
        let mut stats = Recorder::new(policy, names, start, vantage);
        let files = folder.map(|folder| {
            anyhow::Ok(OpenFiles {
                rows: AttemptRows::new(policy),
                attempts: open(&folder.join(ATTEMPTS), HEADER.as_bytes())?,
                latency_log: open(&folder.join(LATENCY_LOG), &stats.take_log())?,
            })
        });
        Ok(Self { files: files.transpose()?, stats, judge: Judge::new(policy, vantage), lost: None })
    }

    /// For a source that reports its calls to [`Recording::stats`] itself.
    pub fn attempt(&mut self, attempt: &mut Attempt) {
        self.stats.attempt(attempt);
        self.judge_and_write(attempt);
    }

    /// For a source that shows only attempts.
    pub fn observed(&mut self, attempt: &mut Attempt) {
        self.stats.observed(attempt);
        self.judge_and_write(attempt);
    }

    fn judge_and_write(&mut self, attempt: &Attempt) {
        self.judge.observe(attempt);
        if let Some(files) = &mut self.files {
            files.rows.push(attempt, self.stats.names());
            if files.rows.text.len() >= BUFFER_BYTES {
                self.flush();
            }
        }
    }

    /// A live driver calls this at least once a second, so that a kill loses no more than that.
    pub fn flush(&mut self) {
        let log = self.stats.take_log();
        self.lost = self.lost.take().or_else(|| write(&mut self.files, &log));
    }

    /// For a command with no end: once `attempts.csv` passes `most_bytes`, starts it afresh and keeps only the last
    /// one. Says whether older rows were dropped.
    pub fn rotate(&mut self, folder: &Path, most_bytes: u64) -> bool {
        let is_full = |files: &&mut OpenFiles| files.attempts.metadata().is_ok_and(|file| file.len() >= most_bytes);
        let Some(files) = self.files.as_mut().filter(is_full) else { return false };
        let (current, earlier) = (folder.join(ATTEMPTS), folder.join(EARLIER_ATTEMPTS));
        let drops_rows = earlier.exists();
        let moved = std::fs::rename(&current, earlier).context("cannot write the results");
        match moved.and_then(|()| open(&current, HEADER.as_bytes())) {
            Ok(fresh) => files.attempts = fresh,
            Err(error) => (self.files, self.lost) = (None, Some(error)),
        }
        drops_rows
    }

    /// Makes one `attempts.csv` of what [`Recording::rotate`] kept, once the recording is finished.
    pub fn join_rotated(folder: &Path) -> anyhow::Result<()> {
        let (current, earlier) = (folder.join(ATTEMPTS), folder.join(EARLIER_ATTEMPTS));
        let join = || -> io::Result<()> {
            let mut rows = File::open(&current)?;
            rows.seek(io::SeekFrom::Start(HEADER.len() as u64))?;
            io::copy(&mut rows, &mut File::options().append(true).open(&earlier)?)?;
            std::fs::rename(&earlier, &current)
        };
        if earlier.exists() { join().context("cannot write the results") } else { Ok(()) }
    }

    /// Whether a write has failed, as on a full disk. Counting goes on.
    pub const fn has_lost_results(&self) -> bool {
        self.lost.is_some()
    }

    pub fn finish(mut self, command: Command, end: Time) -> Finished {
        let server_fault = self.judge.server_fault().filter(|_| command == Command::Run);
        let verdicts = self.judge.finish(self.stats.names(), self.stats.start());
        let (mut summary, log) = self.stats.finish(command, end);
        let lost = self.lost.or_else(|| write(&mut self.files, &log));
        summary.verdicts = verdicts;
        summary.warnings.extend(server_fault);
        if let Some(error) = &lost {
            summary.complete = false;
            summary.warnings.push(format!("Results were lost: {error:#}. The counts here are whole up to the stop."));
        }
        Finished { summary, lost }
    }
}

fn open(path: &Path, header: &[u8]) -> anyhow::Result<File> {
    let open = || -> io::Result<File> {
        let mut file = File::options().create(true).append(true).open(path)?;
        if file.metadata()?.len() == 0 {
            file.write_all(header)?;
        }
        Ok(file)
    };
    open().with_context(|| format!("cannot write {}", path.display()))
}

/// Gives the files up at the first failure.
fn write(files: &mut Option<OpenFiles>, log: &[u8]) -> Option<anyhow::Error> {
    let OpenFiles { rows, attempts, latency_log } = files.as_mut()?;
    let written = (attempts.write_all(&rows.text).context(ATTEMPTS))
        .and_then(|()| latency_log.write_all(log).context(LATENCY_LOG));
    rows.text.clear();
    let error = written.err()?;
    *files = None;
    Some(error.context("cannot write the results"))
}
