//! The text of `support-request.md` and its attachment. Both read as well pasted into a mail as rendered.

use super::wording::{NAME, capitalised, finish, spoken_unit};
use crate::model::policy::Level;
use crate::model::summary::{
    ConductEvidence, JobOutlook, JobWork, Need, PlanSummary, Summary, SupportRequest, Verdict,
};
use crate::model::support::job_for_others;
use crate::model::words::{clipped, count, counted, listed, printable, seconds};

pub const EVIDENCE: &str = "support-evidence.md";
const MOST_JOBS: usize = 6;

/// Text that makes no markup. An underscore within a word makes none, and a backslash would show in a mail.
fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text.trim()).chars() {
        escaped.extend("\\`*[]<".contains(letter).then_some('\\'));
        escaped.push(letter);
    }
    escaped
}

fn name(text: &str) -> String {
    format!("\"{}\"", plain(&clipped(text, NAME * 2)))
}

fn job(name: &str) -> String {
    plain(&job_for_others(&clipped(name, NAME * 2)))
}

fn sentence(text: &str) -> String {
    let text = capitalised(text);
    if text.ends_with(['.', '!', '?']) { text } else { text + "." }
}

fn part(title: &str, lead: &str, items: impl IntoIterator<Item = String>) -> Option<String> {
    let items: String = items.into_iter().map(|item| format!("\n- {item}")).collect();
    let lead = if lead.is_empty() { String::new() } else { format!("\n{lead}\n") };
    (!items.is_empty()).then(|| format!("## {title}\n{lead}{items}"))
}

/// `120/min` as `120 a minute`.
fn spoken(quota: &str) -> String {
    let (figure, rest) = quota.split_at(quota.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(quota.len()));
    let (unit, burst) =
        rest.split_once(", burst ").map_or((rest, String::new()), |(unit, size)| (unit, format!(" (burst {size})")));
    let unit = spoken_unit(unit);
    format!("{}{unit}{burst}", figure.parse().map(count).unwrap_or_default())
}

/// What stands between the letter and the post, a sentence each.
pub fn missing(request: &SupportRequest) -> Vec<String> {
    let details = [("account", &request.account), ("reason", &request.reason), ("contact", &request.contact)];
    let absent: Vec<_> =
        details.iter().filter(|(_, given)| given.is_none()).map(|(field, _)| format!("`{field}`")).collect();
    let details = (!absent.is_empty()).then(|| {
        format!("Missing: {}. Give them under `[support]` in the scenario, and plan again.", listed(absent, 3))
    });
    let findings = request.evidence.iter().flat_map(|evidence| &evidence.verdicts);
    let broken = findings.filter(|(_, finding)| finding.verdict == Verdict::Fail && finding.level == Level::Require);
    let broken = listed(broken.map(|(rule, _)| format!("`{rule}`")), 4);
    let broken = (!broken.is_empty())
        .then(|| format!("The attached check shows the program breaking {broken}. Mend that and check it again."));
    details.into_iter().chain(broken).chain(request.to_confirm.iter().cloned()).collect()
}

pub fn text(summary: &Summary, plan: &PlanSummary, request: &SupportRequest) -> String {
    let raises = plan.ask.iter().map(|(limit, figure)| {
        let now = summary.limits.get(limit).map(|limit| format!(" from {}", spoken(&limit.quota))).unwrap_or_default();
        format!("the limit {}{now} to {}", name(limit), spoken(figure))
    });
    let keys = match &request.keys[..] {
        [] if request.key_count > 1 => format!("our {} API keys", count(request.key_count)),
        [] => "our API key".to_owned(),
        [key] if request.key_count <= 1 => format!("our key {}", name(key)),
        keys => format!("our keys {}", listed(keys.iter().map(|key| name(key)), 12)),
    };
    let account = request.account.as_ref().map(|account| format!(" (account {})", plain(account))).unwrap_or_default();
    let others = if summary.limits.len() > plan.ask.len() { " The other limits can stay as they are." } else { "" };
    let marks: String = missing(request).iter().map(|mark| format!("\n> - {}", printable(mark))).collect();
    let mut work: Vec<_> = request.jobs.iter().take(MOST_JOBS).map(|(job, work)| sends(summary, job, work)).collect();
    let rest = request.jobs.len() - work.len();
    work.extend((rest > 0).then(|| format!("The figure also covers {}.", counted(rest as u64, "other job"))));
    let tested = request.evidence.as_ref().map(|_| {
        format!("We tested our program against a simulation of your limits. The results are attached as {EVIDENCE}.")
    });
    let parts = [
        (!marks.is_empty()).then(|| format!("> **Before you send this** (then remove this note):{marks}")),
        Some(format!("# Request for a higher rate limit on {}", plain(&summary.api))),
        Some("Hello,".to_owned()),
        Some(format!("For {keys}{account}, please raise {}.{others}", listed(raises, 32))),
        request.reason.as_ref().map(|reason| format!("Why we need it: {}", sentence(&plain(reason)))),
        part("What we need to send", "", work),
        part("How we reach the figure", "", reasons(summary, plan, request)),
        part("What we will do on our side", "", request.advice.iter().map(|step| plain(step))),
        tested.and_then(|lead| part("How our client behaves", &lead, request.conduct.iter().map(|habit| plain(habit)))),
        part("Questions about the limits", "", request.questions.iter().map(|question| plain(question))),
        Some(
            request
                .contact
                .as_ref()
                .map_or("Thank you.\n".to_owned(), |contact| format!("Thank you,\n\n{}\n", plain(contact))),
        ),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn sends(summary: &Summary, name: &str, work: &JobWork) -> String {
    // Rounded up as a whole, as the job's part of the sum below is.
    let (mut exact, mut total, mut parts) = (0.0, 0, Vec::new());
    for (operation, calls) in &work.calls {
        exact += calls;
        let own = (exact - 1e-3).ceil() as u64 - total;
        total += own;
        parts.extend((own > 0).then_some((operation, own)));
    }
    let of = match parts[..] {
        [(only, _)] => format!(", all to {}", plain(only)),
        _ => format!(
            ": {}",
            listed(parts.iter().map(|&(operation, calls)| format!("{} {}", count(calls), plain(operation))), 8)
        ),
    };
    let (job, calls) = (job(name), counted(total, "call"));
    sentence(&match (work.batch, summary.jobs.get(name).and_then(|job| job.deadline_s)) {
        (true, Some(deadline)) => format!("{job} must make {calls} within {}{of}", seconds(deadline)),
        (true, None) => format!("{job} makes {calls}{of}"),
        (false, _) => {
            format!("{job} makes about {calls} {}{of}", work.period.as_deref().unwrap_or("a minute"))
        }
    })
}

/// The parts, their sum, and what is left of the figure.
fn arithmetic(limit: &str, need: &Need, ask: &str) -> String {
    let parts = need.by_job.iter().map(|(name, &part)| format!("{} for {}", count(part.round() as u64), job(name)));
    let parts = if need.by_job.len() > 1 { format!(": {}", listed(parts, 8)) } else { String::new() };
    let (sum, figure) = (need.need.round() as u64, need.allowance);
    let needed = format!("For the limit {} we need {}{parts}.", name(limit), spoken(&format!("{sum}{}", need.unit)));
    match figure.saturating_sub(sum) {
        _ if sum == 0 => {
            format!(
                "For the limit {}, {} is the lowest round figure at which our simulation fits.",
                name(limit),
                spoken(ask)
            )
        }
        0 => needed,
        spare if spare * 2 <= sum => {
            format!("{needed} We ask for {}, which leaves {} spare for peaks and retries.", count(figure), count(spare))
        }
        _ => format!(
            "{needed} That is an average, and our calls come in peaks: {} is the lowest round figure at which our simulation fits.",
            spoken(ask)
        ),
    }
}

fn reasons(summary: &Summary, plan: &PlanSummary, request: &SupportRequest) -> Vec<String> {
    let sums = request.needs.iter().filter_map(|(limit, need)| Some(arithmetic(limit, need, plan.ask.get(limit)?)));
    // A floor was worked out for the calls as written, and larger pages make fewer.
    let floors = summary.jobs.iter().filter_map(|(name, row)| {
        request.jobs.get(name).filter(|work| work.calls.values().sum::<f64>() == row.tally.calls.offered as f64)?;
        let floor = row.floor_s.filter(|&floor| row.deadline_s.is_some_and(|deadline| floor > deadline))?;
        Some(format!(
            "At the present limits, {} cannot finish in under {}, however it is written.",
            job(name),
            seconds(floor.floor())
        ))
    });
    let simulated = plan.remedies.iter().find(|remedy| remedy.ask == plan.ask).map(|remedy| {
        let finishes = remedy.outlook.jobs.iter().filter(|(_, own)| finish(own).is_some()).filter_map(|(name, own)| {
            Some(format!("; {} then takes {}", job(name), seconds(own.finish_s?.median.ceil())))
        });
        // A reader who divides the calls by the figure gets a longer time.
        let outruns_the_rate = |(name, own): (&String, &JobOutlook)| {
            let mut needs = request.needs.values().filter(|need| need.by_job.contains_key(name));
            let times = own.finish_s.zip(own.deadline_s);
            times.is_some_and(|(finish, deadline)| {
                needs.any(|need| finish.median < 0.9 * deadline * need.need / need.allowance as f64)
            })
        };
        let why =
            remedy.outlook.jobs.iter().any(outruns_the_rate).then_some(
                " That is sooner than the rate alone gives, because the first allowance is there at the start.",
            );
        format!(
            "We simulated this work with what we ask for, starting from an unspent allowance, and it fits{}.{}",
            finishes.take(3).collect::<String>(),
            why.unwrap_or_default()
        )
    });
    floors.take(2).chain(request.workings.iter().map(|step| plain(step))).chain(sums).chain(simulated).collect()
}

/// Every rule that the check judged, whatever it found.
pub fn evidence(summary: &Summary, evidence: &ConductEvidence) -> String {
    let rows = evidence.verdicts.iter().map(|(rule, finding)| {
        let result = match finding.verdict {
            Verdict::Pass => "kept",
            Verdict::Fail => "broken",
            Verdict::Inconclusive | Verdict::NotExercised => "not shown",
        };
        format!(
            "| {rule} | {} | {result} | {} | {} |\n",
            plain(&finding.asks).replace('|', "\\|"),
            count(finding.tested),
            count(finding.broken)
        )
    });
    format!(
        "# How our client answers {}\n\nOn {}, `quotabench check` ran our program {} against a local simulation of the API, \
         and forced refusals and errors on it. No request reached you.\n\n\
         | Rule | What it asks | Result | Times tested | Times broken |\n|---|---|---|--:|--:|\n{}",
        plain(&summary.api),
        evidence.checked_at.timestamp().strftime("%Y-%m-%d"),
        counted(evidence.runs, "time"),
        rows.collect::<String>()
    )
}
