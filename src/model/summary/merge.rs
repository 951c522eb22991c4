//! Adds up the summaries of a run's workers or shards.

use tiny_sort::stable::sort;

use super::tally::add_by_name;
use super::{AttemptCounts, JobSummary, LimitSummary, Summary, Tally};
use crate::model::time::Span;

/// Summaries that are not the parts of one run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error("there is no run to report")]
    Nothing,
    #[error(
        "only the shards of one run can be merged, and {0:?} was not run with --shard; to set two runs side by side, use `compare`"
    )]
    NotAShard(String),
    #[error("shard {0} is given twice")]
    Repeated(u32),
    #[error("these shards belong to different runs: their {0} differ")]
    DifferentRuns(&'static str),
}

impl Summary {
    /// Adds another part of the same traffic. Histograms are added; percentiles are never averaged.
    pub fn add(&mut self, other: &Self) {
        let start = self.started.min(other.started);
        let end = |part: &Self| (part.started - start).secs_f64() + part.duration_s;
        self.duration_s = end(self).max(end(other));
        let own = std::mem::take(&mut self.timeline);
        for (timeline, started) in [(&own, self.started), (&other.timeline, other.started)] {
            self.timeline.add(timeline, (started - start).secs_f64().round() as u64);
        }
        self.started = start;

        self.complete &= other.complete;
        self.generator_bound |= other.generator_bound;
        self.paused_s = self.paused_s.max(other.paused_s);
        self.refused_after_pause |= other.refused_after_pause;
        self.stopped = self.stopped.take().or_else(|| other.stopped.clone());
        self.credits_spent += other.credits_spent;
        self.total.add(&other.total);
        add_by_name(&mut self.limits, &other.limits, LimitSummary::add);
        add_by_name(&mut self.jobs, &other.jobs, JobSummary::add);
        add_by_name(&mut self.operations, &other.operations, Tally::add);
        add_by_name(&mut self.keys, &other.keys, AttemptCounts::add);
        self.trim_keys();
        for (kind, tally) in &other.kinds {
            self.kinds.entry(*kind).or_default().add(tally);
        }
        for (status, count) in &other.statuses {
            *self.statuses.entry(status.clone()).or_default() += count;
        }
        for (fault, count) in &other.faults {
            *self.faults.entry(*fault).or_default() += count;
        }
        for (rule, finding) in &other.verdicts {
            self.verdicts.entry(*rule).and_modify(|own| own.add(finding)).or_insert_with(|| finding.clone());
        }
        let lists = [&mut self.warnings, &mut self.assumptions, &mut self.withheld];
        for (own, other) in lists.into_iter().zip([&other.warnings, &other.assumptions, &other.withheld]) {
            let fresh: Vec<_> = other.iter().filter(|line| !own.contains(line)).cloned().collect();
            own.extend(fresh);
        }
        self.check_expectations();
    }
}

const MISSING: &str = "Missing shards";
const APART: &str = "Some shards did not run at the same time, so the API never had their load together. \
                     Line them up with --start-at.";

/// One run from its shards. A single summary is given back as it is, unless it is one shard of several.
pub fn merge(parts: Vec<Summary>) -> Result<Summary, MergeError> {
    let last_start = parts.iter().map(|part| part.started).max();
    let first_end = parts.iter().map(|part| part.started + Span::from_secs_f64(part.duration_s)).min();
    let mut parts = parts.into_iter();
    let mut whole = parts.next().ok_or(MergeError::Nothing)?;
    for part in parts {
        let own = whole.shards.as_mut().ok_or_else(|| MergeError::NotAShard(whole.name.clone()))?;
        let other = part.shards.as_ref().ok_or_else(|| MergeError::NotAShard(part.name.clone()))?;
        for (what, differ) in [
            ("scenarios, overrides or seeds", whole.fingerprint != part.fingerprint),
            ("numbers of shards", own.count != other.count),
            ("start times", own.start_at != other.start_at),
            ("targets", whole.target != part.target),
        ] {
            if differ {
                return Err(MergeError::DifferentRuns(what));
            }
        }
        if let Some(&index) = other.present.iter().find(|index| own.present.contains(index)) {
            return Err(MergeError::Repeated(index));
        }
        own.present.extend(&other.present);
        sort(&mut own.present);
        whole.add(&part);
    }
    if last_start > first_end && !whole.warnings.iter().any(|warning| warning == APART) {
        whole.warnings.push(APART.to_owned());
    }
    whole.warnings.retain(|warning| !warning.starts_with(MISSING));
    if let Some(shards) = &whole.shards {
        let absent = (0..shards.count).filter(|index| !shards.present.contains(index));
        let missing: Vec<_> = absent.take(20).map(|index| index.to_string()).collect();
        if !missing.is_empty() {
            let (present, count) = (shards.present.len(), shards.count);
            whole.mark_partial();
            whole
                .warnings
                .push(format!("{MISSING}: {}. These figures cover {present} of {count}.", missing.join(", ")));
        }
    }
    Ok(whole)
}
