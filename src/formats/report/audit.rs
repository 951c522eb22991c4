//! What `audit` leads with: who used each budget, who was hurt, and what the log and the policy disagree on.

use std::cmp::Reverse;

use indexmap::IndexMap;
use tiny_sort::stable::sort_by_key;

use super::document::{Document, Entry, Figure, Headline, Section, Table, Tone};
use crate::model::summary::{AuditSummary, Conclusion, Diagnosis, LimitBlame, LogFile, ServerFault, Summary};
use crate::model::words::{clipped, count, counted, listed, millis, percent, share};

/// The most characters of a job's name in a sentence or a cell.
const NAME: usize = 32;

pub fn lead(document: &mut Document, summary: &Summary, audit: &AuditSummary) {
    let refused = summary.total.attempts.throttled;
    if refused > 0 {
        let note = format!("{} of {}", count(audit.explained), counted(refused, "refusal"));
        document.figures.push(Figure::new("Explained", share(audit.explained, refused), note));
    }
    if audit.lost_at_most > 0 {
        document.figures.push(Figure::new(
            "Calls lost",
            between(audit.lost_at_least, audit.lost_at_most),
            "never succeeded",
        ));
    }
    let sections = [budgets(summary, audit), lost(audit), agreement(summary, audit), server(audit), reading(audit)];
    document.lead(headline(&document.headline, summary, audit), sections);
}

fn headline(usual: &Headline, summary: &Summary, audit: &AuditSummary) -> Headline {
    let attempts = summary.total.attempts;
    if attempts.throttled == 0 {
        let sentence = format!("None of {} was refused.", counted(attempts.sent, "request"));
        return match summary.conclusion() {
            Conclusion::Held => Headline::new(Tone::Good, "NOT THROTTLED", sentence),
            Conclusion::Undecided if !audit.doubts.is_empty() => {
                let sentence =
                    format!("No refusal was read in {}, but the log may hold some.", counted(attempts.sent, "request"));
                Headline { detail: Some(audit.doubts.join(" ")), ..Headline::new(Tone::Warn, "UNDECIDED", sentence) }
            }
            _ => usual.clone(),
        };
    }
    let part = share(attempts.throttled, attempts.sent);
    let all = format!("{} of {} ({part}) refused", count(attempts.throttled), counted(attempts.sent, "request"));
    let worst = summary.busiest_limit().and_then(|(name, limit)| Some((name, limit, audit.limits.get(name)?)));
    let Some((name, limit, blame)) = worst.filter(|_| audit.explained >= audit.unexplained) else {
        let sentence = match audit.explained {
            0 => format!("{all}, which no known limit explains."),
            explained => format!("{all}, and the known limits explain only {}.", count(explained)),
        };
        return Headline { detail: audit.doubts.first().cloned(), ..Headline::new(Tone::Bad, "THROTTLED", sentence) };
    };
    let whose = if limit.refused == attempts.throttled { "all".to_owned() } else { count(limit.refused) };
    let sentence = match &summary.fit {
        None => format!("{all}, {whose} by the limit \"{}\" ({}).", clipped(name, NAME), limit.quota),
        Some(fit) => {
            let doubt = if fit.is_settled() { "" } else { ", which the log does not settle" };
            format!("{all}, {whose} by a fitted limit of {}{doubt}.", limit.quota)
        }
    };
    let held = blame.used_by.first().filter(|_| summary.jobs.len() > 1).map(|(job, &held)| {
        if blame.contested == 0 && blame.used_by.len() > 1 {
            return "Under that limit, each job filled a budget of its own.".to_owned();
        }
        let hurt = blame.hurt.iter().find(|(other, _)| *other != job).map(|(other, &refusals)| {
            format!(", and {} took {} as a bystander", clipped(other, NAME), counted(refusals, "refusal"))
        });
        format!("{} held {} of that budget{}.", clipped(job, NAME), percent(held), hurt.unwrap_or_default())
    });
    let next = Some("`quotabench plan traffic.toml`, in the report's folder, finds what would stop them.".to_owned());
    Headline { detail: held, next, ..Headline::new(Tone::Bad, "THROTTLED", sentence) }
}

fn budgets(summary: &Summary, audit: &AuditSummary) -> Section {
    let mut refusing: Vec<_> = (summary.limits.iter())
        .filter_map(|(name, limit)| Some((name, limit, audit.limits.get(name)?)))
        .filter(|(_, limit, _)| limit.refused > 0)
        .collect();
    sort_by_key(&mut refusing, |(_, limit, _)| Reverse(limit.refused));
    let mut table = Table::new(["Limit", "Refusals", "Certain", "Used the budget", "Also hurt"]);
    for (name, limit, LimitBlame { certain, contested, used_by, hurt, .. }) in refusing {
        table.row([
            format!("{} ({})", clipped(name, NAME), limit.quota),
            count(limit.refused),
            share(*certain, limit.refused),
            match used_by.len() {
                jobs @ 2.. if *contested == 0 => format!("each of {jobs} jobs its own"),
                _ => leaders(used_by, |&held| percent(held.round().max(held.min(1.0)))),
            },
            leaders(hurt, |&refusals| count(refusals)),
        ]);
    }
    let caption = if table.rows.is_empty() {
        ""
    } else {
        "Shares are of the refusing budget, at the moment of each refusal. A job is hurt when it is refused while \
         another holds more. A cause is certain when no reading of the log's times changes it. `causes.csv` has a \
         row for each refusal."
    };
    Section::new("Who used each budget").table(table.without_empty_columns()).page_only().paragraph(caption)
}

fn between(least: u64, most: u64) -> String {
    if least == most { count(most) } else { format!("{} to {}", count(least), count(most)) }
}

fn lost(audit: &AuditSummary) -> Section {
    let (least, most) = (audit.lost_at_least, audit.lost_at_most);
    let subject = format!("{} {} never succeeded", between(least, most), if most == 1 { "call" } else { "calls" });
    let remark = leaders(&audit.lost_by_job, |lost| between(lost.lost_at_least, lost.lost_at_most));
    let why = "The log does not show whether a request that repeats a failed one is its retry or a new call. Log an \
               Idempotency-Key to settle that.";
    let (tone, badge) = if least > 0 { (Tone::Bad, "LOST") } else { (Tone::Warn, "MAYBE LOST") };
    let entry = Entry::new(tone, badge, subject, remark).details((least < most).then_some(why));
    let mut table = Table::new(["Job", "Lost at least", "Lost at most"]);
    for (job, lost) in &audit.lost_by_job {
        table.row([clipped(job, NAME), count(lost.lost_at_least), count(lost.lost_at_most)]);
    }
    Section::new("What was lost").entries((most > 0).then_some(entry)).page_only().table(table)
}

fn leaders<T>(by_job: &IndexMap<String, T>, figure: impl Fn(&T) -> String) -> String {
    let most = if by_job.len() == 3 { 3 } else { 2 };
    listed(by_job.iter().map(|(job, value)| format!("{} {}", clipped(job, NAME), figure(value))), most)
}

fn agreement(summary: &Summary, audit: &AuditSummary) -> Section {
    let (tone, badge) = match audit.diagnosis {
        Diagnosis::Consistent => (Tone::Good, "AGREES"),
        Diagnosis::PolicyWrong => (Tone::Warn, "POLICY LIKELY WRONG"),
        Diagnosis::TrafficMissing => (Tone::Warn, "TRAFFIC LIKELY MISSING"),
        Diagnosis::Unclear => (Tone::Warn, "CAUSE UNCLEAR"),
    };
    let refusals = counted(audit.explained + audit.unexplained, "refusal");
    let subject = format!("{} of {refusals} explained", count(audit.explained));
    let remark = format!("{} of {} successes contradict the policy", count(audit.contradicted), count(audit.successes));
    let refit = (audit.diagnosis == Diagnosis::PolicyWrong && summary.fit.is_none())
        .then(|| "Audit the log without `--api` to fit its limits and get them as `api.toml`.".to_owned());
    let shortest_s = summary.limits.values().filter_map(|limit| limit.period_s).reduce(f64::min);
    let coarse =
        shortest_s.filter(|period_s| audit.precision_ms >= period_s * 100.0 && audit.explained > 0).map(|_| {
            let precision = millis(audit.precision_ms);
            format!("The log's times are only good to {precision}, so trust the shares more than any one cause.")
        });
    let entry =
        Entry::new(tone, badge, subject, remark).details(audit.reasons.iter().cloned().chain(refit).chain(coarse));
    Section::new("The log against the policy")
        .entries((!summary.limits.is_empty() || summary.fit.is_none()).then_some(entry))
}

fn server(audit: &AuditSummary) -> Section {
    let entry = |(fault, what): (&ServerFault, &str)| {
        let subject = format!("{} announced {what}", counted(fault.count, "refusal"));
        let entry = Entry::new(Tone::Warn, "SERVER", subject, "the client is not to blame");
        (fault.count > 0).then(|| entry.details(fault.evidence.iter().take(2)))
    };
    let faults = [(&audit.waits_too_short, "too short a wait"), (&audit.waits_nonsensical, "a nonsensical wait")];
    Section::new("The server's waits").entries(faults.into_iter().filter_map(entry))
}

fn reading(audit: &AuditSummary) -> Section {
    let mut table = Table::new(["File", "Read as", "Requests", "Repeats", "Other entries", "Unreadable lines"]);
    for file in &audit.files {
        let counts = [file.requests, file.repeated, file.passed_over, file.unreadable].map(count);
        table.row([clipped(&file.name, 60), file.format.clone()].into_iter().chain(counts));
    }
    let losses = audit.files.iter().flat_map(losses).take(10);
    Section::new("How the log was read").entries(losses).page_only().table(table).terminal_only().list(&audit.assumed)
}

fn losses(file: &LogFile) -> impl Iterator<Item = Entry> {
    let name = clipped(&file.name, 60);
    let damage = file.damage.as_ref().map(|why| {
        Entry::new(Tone::Bad, "CUT SHORT", &name, format!("read up to request {}: {why}", count(file.requests)))
    });
    let samples =
        file.samples.iter().map(|sample| format!("line {}: {}: {}", sample.line, sample.reason, sample.shape));
    let remark = "left out, and shown here with letters and digits masked";
    let subject = format!("{} of {name}", counted(file.unreadable, "line"));
    let unreadable =
        (file.unreadable > 0).then(|| Entry::new(Tone::Warn, "UNREADABLE", subject, remark).details(samples));
    let repeated = (file.repeated > 0).then(|| {
        let subject = format!("{} of {name}", counted(file.repeated, "request"));
        Entry::new(Tone::Muted, "REPEATED", subject, "logged twice, and counted once")
    });
    let passed_over = (file.passed_over > 0).then(|| {
        let subject = format!("{} of {name}", counted(file.passed_over, "record"));
        Entry::new(Tone::Muted, "LEFT OUT", subject, "no request that a server answered")
    });
    let unclear = file.first_unclear.map(|line| {
        let subject = format!("{} of {name}", counted(file.unclear, "line"));
        Entry::new(
            Tone::Warn,
            "NO STATUS",
            subject,
            format!("not counted as refusals, but may be; the first is line {line}"),
        )
    });
    [damage, unreadable, unclear, repeated, passed_over].into_iter().flatten()
}
