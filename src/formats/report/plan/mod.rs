//! What `plan` leads with: whether the workload fits, what binds, and what would help.

mod request;
mod sweep;
mod wording;

use std::path::Path;

use tiny_sort::stable::sort_by_key;
use wording::{NAME, capitalised, fares, finish, troubles, windows};

use super::document::{Cell, Document, Entry, Figure, Headline, Section, Table, Tone};
use super::write_file;
use crate::model::summary::{Lever, LoggedJob, Need, Outlook, PlanSummary, Remedy, Summary};
use crate::model::words::{clipped, count, counted, listed, number, percent, seconds, shell_word};

const REQUEST: &str = "support-request.md";

pub fn lead(document: &mut Document, summary: &Summary, plan: &PlanSummary) {
    let worse = &Outlook::at_worst(&plan.outlooks);
    document.figures.splice(..0, figures(plan, worse));
    let sections = [
        logged(plan),
        jobs(summary, plan, worse),
        limits(plan),
        remedies(plan),
        sweep::what_if(plan),
        sweep::curves(plan),
    ];
    // On a terminal, one seed's traffic would push the answer off the screen.
    document.sections.retain(|section| section.title != "Traffic");
    let differing: Vec<_> = plan
        .logged
        .iter()
        .filter(|(_, job)| !job.agrees())
        .map(|(name, _)| format!("\"{}\"", clipped(name, NAME)))
        .collect();
    document.notices.extend((!differing.is_empty()).then(|| {
        format!("The simulation does not reproduce the log for {}. Check the limits, or correct the jobs in `traffic.toml` and plan that.", listed(differing, 3))
    }));
    // An interrupted search has ruled nothing in or out.
    let headline = if summary.complete { headline(summary, plan, worse) } else { document.headline.clone() };
    document.lead(headline, sections);
    document.sections.push(Section::new("Assumptions").terminal_only().list(&summary.assumptions));
}

/// Writes the request to support and the sweep's table, where the plan has them.
pub fn write_files(summary: &Summary, plan: &PlanSummary, folder: &Path) -> anyhow::Result<()> {
    if let Some(request) = &plan.request {
        write_file(&folder.join(REQUEST), request::text(summary, plan, request))?;
        if let Some(evidence) = &request.evidence {
            write_file(&folder.join(request::EVIDENCE), request::evidence(summary, evidence))?;
        }
    }
    plan.sweep.as_ref().map_or(Ok(()), |swept| write_file(&folder.join("sweep.csv"), sweep::csv(swept)?))
}

fn headline(summary: &Summary, plan: &PlanSummary, worse: &Outlook) -> Headline {
    let rules: Vec<_> = summary.broken_rules().map(|rule| format!("`{rule}`")).collect();
    let (tone, verdict, sentence) = match (plan.fits, rules.is_empty()) {
        (true, true) => (Tone::Good, "FITS", format!("{}.", capitalised(&fares(worse)))),
        (true, false) => {
            let broken = format!("That breaks the required rule {}.", listed(rules, 3));
            (Tone::Warn, "FITS, BUT", format!("{}. {broken}", capitalised(&fares(worse))))
        }
        (false, _) => {
            let clauses: Vec<_> = troubles(worse).into_iter().take(1).chain(binding(plan)).collect();
            (Tone::Bad, "DOES NOT FIT", format!("{}.", capitalised(&clauses.join("; "))))
        }
    };
    if plan.fits && summary.limits.is_empty() {
        let detail = Some("The scenario has no limits, so this says nothing of throttling.".to_owned());
        let next = Some("add the API's limits under `[api.limits]`, or find them with `quotabench probe`.".to_owned());
        return Headline { detail, next, ..Headline::new(Tone::Warn, verdict, sentence) };
    }
    let next = match plan.remedies.first() {
        Some(remedy) => Some(format!("{}.", next_step(remedy))),
        None if tone == Tone::Good => None,
        None if plan.ruled_out.is_empty() => Some("look for remedies with `--search full`.".to_owned()),
        None => Some("cut the work or loosen its bounds, as no remedy that was tried is enough.".to_owned()),
    };
    let detail = next.is_none().then(|| growth(plan)).flatten();
    Headline { detail, next, ..Headline::new(tone, verdict, sentence) }
}

/// All of a remedy if that is short, or else its dearest change.
fn next_step(Remedy { changes, dearest, .. }: &Remedy) -> String {
    const SHORT: usize = 120;
    let all = changes.join("; ");
    let main = changes.get(*dearest).or(changes.first());
    main.filter(|_| all.len() > SHORT && changes.len() > 1).map_or(all, |main| {
        format!("{main}, with the first remedy's {}", counted(changes.len() as u64 - 1, "other change"))
    })
}

/// Changes have lists of their own, so commas would not part them.
fn steps(changes: &[String]) -> String {
    let most = 8;
    let rest = (changes.len() > most).then(|| format!("and {} more", changes.len() - most));
    changes.iter().take(most).cloned().chain(rest).collect::<Vec<_>>().join("; ")
}

fn logged(plan: &PlanSummary) -> Section {
    let mut table = Table::new([
        "Job",
        "Read as",
        "Calls in log",
        "Simulated",
        "Refused in log",
        "Simulated",
        "Time in log",
        "Simulated",
    ]);
    for (name, job @ LoggedJob { log, simulated }) in &plan.logged {
        let mut counts = [log.calls, simulated.calls, log.refused, simulated.refused].map(count);
        if let Some([least, most]) = log.calls_between {
            counts[0] = format!("{} to {}", count(least), count(most));
        }
        let times = [log.finish_s, simulated.finish_s].map(|finish| finish.map(seconds).unwrap_or_default());
        let name = Cell::toned(if job.agrees() { Tone::Plain } else { Tone::Warn }, name);
        let sort = Cell::from(if log.finish_s.is_some() { "batch" } else { "stream" });
        table.row([name, sort].into_iter().chain(counts.into_iter().chain(times).map(Cell::from)));
    }
    let caption = if table.rows.is_empty() {
        ""
    } else {
        "Calls leave retries out. `traffic.toml` has these jobs as a scenario to edit."
    };
    Section::new("The log, and its simulation with nothing changed")
        .table(table.without_empty_columns())
        .paragraph(caption)
}

fn binding(plan: &PlanSummary) -> Option<String> {
    let Some(name) = &plan.binding else {
        let has_tried = plan.ruled_out.iter().any(|tried| tried.lever == Lever::Limits);
        return has_tried.then(|| "no higher limit would help".to_owned());
    };
    let is_said = plan.outlooks.first()?.objections.first().is_some_and(|clause| clause.contains(name));
    (!is_said).then(|| format!("the limit \"{}\" binds", clipped(name, NAME)))
}

fn growth(plan: &PlanSummary) -> Option<String> {
    let subject = if plan.fits { "All traffic" } else { "With the first remedy, all traffic" };
    Some(match plan.growth? {
        growth if growth.is_most_tried => {
            format!("{subject} can grow to at least {} times its size.", growth.percent / 100 + 1)
        }
        growth if growth.percent == 0 => format!("{subject} has no room to grow."),
        growth => format!("{subject} can grow by {}% and still fit.", growth.percent),
    })
}

fn figures(plan: &PlanSummary, worse: &Outlook) -> Vec<Figure> {
    let seeds = Figure::new("Fits in", format!("{} of {}", worse.fitting, worse.seeds), "seeds");
    let binding =
        plan.binding.iter().map(|name| Figure::new("Binding limit", clipped(name, 16), "its relief helps most"));
    let asks = plan.ask.iter().take(2).map(|(name, figure)| Figure::new("Ask for", figure, clipped(name, NAME)));
    (!worse.certain).then_some(seeds).into_iter().chain(binding).chain(asks).collect()
}

fn jobs(summary: &Summary, plan: &PlanSummary, worse: &Outlook) -> Section {
    let mut table = Table::new(["Job", "Finishes", "Best to worst seed", "Floor", "Deadline", "Lost, at worst"]);
    let mut jobs: Vec<_> = worse.jobs.iter().collect();
    sort_by_key(&mut jobs, |(_, job)| (job.late == 0, job.lost_percent.most == 0.0, job.finish_s.is_none()));
    for (name, job) in jobs {
        let range =
            job.finish_s.map(|range| (seconds(range.least), seconds(range.most))).filter(|(least, most)| least != most);
        table.row([
            Cell::from(name),
            Cell::toned(
                if job.late + job.cut_off > 0 { Tone::Bad } else { Tone::Plain },
                finish(job).unwrap_or_default(),
            ),
            Cell::from(range.map(|(least, most)| format!("{least} to {most}")).unwrap_or_default()),
            Cell::from(summary.jobs.get(name).and_then(|job| job.floor_s).map(seconds).unwrap_or_default()),
            Cell::from(job.deadline_s.map(seconds).unwrap_or_default()),
            Cell::from(percent(job.lost_percent.most)),
        ]);
    }
    let mut by_algorithm: Vec<_> = plan.outlooks.iter().map(|outlook| (windows(outlook), fares(outlook))).collect();
    if let [(own, sliding), (_, fixed)] = &mut by_algorithm[..]
        && sliding == fixed
    {
        *own = "Fixed or sliding windows";
        by_algorithm.pop();
    }
    let by_algorithm = by_algorithm.into_iter().filter(|(windows, _)| !windows.is_empty());
    let credits = worse.credits_spent;
    let at_worst =
        if credits.most > credits.median { format!(", and at most {}", number(credits.most)) } else { String::new() };
    let credits = (credits.most > 0.0).then(|| format!("Credits spent: {}{at_worst}.", number(credits.median.round())));
    let others = troubles(worse).into_iter().skip(1).take(3).map(|trouble| format!("{}.", capitalised(&trouble)));
    let worst =
        (!plan.fits && worse.fitting > 0).then(|| format!("`--set seed={}` shows the worst seed.", worse.worst_seed));
    let under = if plan.outlooks.len() > 1 && plan.logged.is_empty() {
        format!(", with {}", windows(worse).to_lowercase())
    } else {
        String::new()
    };
    Section::new("The jobs")
        .table(table.without_empty_columns())
        .list(by_algorithm.map(|(windows, fares)| format!("{windows}: {fares}.")).chain(others).chain(worst).chain(credits))
        .page_only()
        .paragraph(format!(
            "A finish is the median over the seeds. The floor is the earliest that any client could finish the job alone. \
             The verdicts, plots and tables further down are the run of the scenario's own seed{under}."
        ))
}

fn limits(plan: &PlanSummary) -> Section {
    let mut table = Table::new(["Limit", "Allows", "Need", "Headroom", "Needed by", "Binds"]);
    for (name, Need { need, allowance, unit, headroom_percent, by_job }) in &plan.needs {
        let if_needed = |text: String| if *need > 0.0 { text } else { String::new() };
        let parts = by_job.iter().map(|(job, &part)| format!("{} {}", clipped(job, NAME), number(part)));
        let tone = if *headroom_percent < 0.0 { Tone::Bad } else { Tone::Plain };
        table.row([
            Cell::from(name),
            Cell::from(format!("{}{unit}", count(*allowance))),
            Cell::from(if_needed(format!("{}{unit}", number(*need)))),
            Cell::toned(tone, if_needed(format!("{}%", number(headroom_percent.round() + 0.0)))),
            Cell::from(listed(parts, 3)),
            Cell::toned(Tone::Bad, if plan.binding.as_ref() == Some(name) { "yes" } else { "" }),
        ]);
    }
    let caption = if table.rows.is_empty() {
        ""
    } else {
        "Need is that of the limit's busiest budget, with each batch spread evenly up to its deadline; a batch with no \
         deadline is not counted. The binding limit is the one whose relief helps most, which need not be the one that refuses most."
    };
    Section::new("Need against each limit").table(table.without_empty_columns()).page_only().paragraph(caption)
}

fn remedies(plan: &PlanSummary) -> Section {
    let words = |remedy: &Remedy| capitalised(&steps(&remedy.changes));
    let found = plan.remedies.iter().map(|remedy| {
        let badge = match remedy.lever {
            Lever::Client => "CLIENT",
            Lever::Keys => "KEYS",
            Lever::Credits => "CREDITS",
            Lever::Limits => "ASK",
            Lever::Workload => "WORKLOAD",
        };
        let flags: Vec<_> = remedy.set.iter().map(|set| format!("--set {}", shell_word(set))).collect();
        let flags = match flags.len() {
            0 => None,
            1..=12 => Some(format!("To simulate it: `{}`", flags.join(" "))),
            _ => Some("`plan.remedies` in `summary.json` has the `--set` values that simulate it.".to_owned()),
        };
        let command = remedy.command.as_ref().map(|command| format!("Point the programs at `{command}`"));
        let outcome = format!("{}.", capitalised(&fares(&remedy.outlook)));
        Entry::new(Tone::Good, badge, words(remedy), "").details([outcome].into_iter().chain(command).chain(flags))
    });
    let ruled_out = plan.ruled_out.iter().map(|tried| {
        let trouble = format!("Still, {}.", listed(troubles(&tried.outlook), 2));
        Entry::new(Tone::Muted, "TOO LITTLE", words(tried), "").details([trouble])
    });
    let request = plan.request.as_ref().map(|request| {
        let state = if request::missing(request).is_empty() {
            "is ready to send"
        } else {
            "lists at its top what it still needs"
        };
        let evidence = match request.evidence {
            Some(_) => format!("Attach `{}`.", request::EVIDENCE),
            None => "With `--evidence` and a saved `check`, it also shows how the client behaves.".to_owned(),
        };
        format!("`{REQUEST}` asks for the limits of the first ASK, promises its other changes, and {state}. {evidence}")
    });
    let notes: Vec<_> = growth(plan).filter(|_| !plan.remedies.is_empty()).into_iter().chain(request).collect();
    Section::new("Remedies, cheapest first").entries(found.chain(ruled_out)).paragraph(notes.join(" "))
}
