//! A run's folder: making it, streaming to it and reading it back.

mod damage;
mod folder;
mod recording;
mod recover;
mod rows;
mod stream;

use std::path::Path;

use anyhow::{Context, bail};
pub use folder::RunFolder;
pub use recording::{Finished, Recording};
pub use stream::summaries_in;

use crate::formats::report::write_file;
use crate::formats::text_file::read_text;
use crate::model::summary::{FORMAT, Summary};

/// Far above any real summary, or the summaries of all the shards of a run.
const MOST_SUMMARY_BYTES: u64 = 256 << 20;
const SUMMARY: &str = "summary.json";
const ATTEMPTS: &str = "attempts.csv";
const LATENCY_LOG: &str = "latency.hlog";
/// A summary with no figures yet, there only while a live run lasts.
const RUNNING: &str = "running.json";

/// Leaves what [`read_summary`] needs to recover the run, should it be killed.
pub fn mark_running(folder: &Path, begun: &Summary) -> anyhow::Result<()> {
    write_file(&folder.join(RUNNING), serde_json::to_vec(begun)?)
}

/// Call this once `summary.json` is safely written.
pub fn unmark_running(folder: &Path) {
    // Most commands never mark their folders.
    let _ = std::fs::remove_file(folder.join(RUNNING));
}

/// A summary from its JSON.
pub fn parse_summary(json: &str) -> anyhow::Result<Summary> {
    #[derive(serde::Deserialize)]
    struct Version {
        format: u32,
    }
    let Version { format } = serde_json::from_str(json).context("not a quotabench summary")?;
    if format > FORMAT {
        bail!("these results are in format {format}, and this quotabench reads up to format {FORMAT}; upgrade it");
    }
    let summary = serde_json::from_str(json).map_err(anyhow::Error::new);
    summary.and_then(|summary| damage::check(&summary).map(|()| summary)).context("the summary is damaged")
}

/// The summary of a run's folder or `summary.json`. A killed run's is recovered from its attempts, as incomplete.
pub fn read_summary(path: &Path) -> anyhow::Result<Summary> {
    let read = |file: &Path| {
        let text = read_text(file, MOST_SUMMARY_BYTES).map_err(anyhow::Error::msg);
        text.and_then(|text| parse_summary(&text)).with_context(|| file.display().to_string())
    };
    if !path.is_dir() {
        read(path)
    } else if path.join(SUMMARY).exists() {
        read(&path.join(SUMMARY))
    } else if path.join(RUNNING).exists() {
        let attempts = path.join(ATTEMPTS);
        recover::recover(read(&path.join(RUNNING))?, &attempts)
            .with_context(|| format!("cannot read {}", attempts.display()))
    } else {
        bail!("{} is not a run's folder: it has no {SUMMARY}", path.display())
    }
}
