//! What a log cannot show, and how that limits the verdicts drawn from it.

use super::Route;
use crate::model::policy::{Policy, Rule};
use crate::model::summary::{Finding, LogFile, Summary, Verdict};
use crate::model::words::{count, counted};

/// With more unreadable lines than one in this many, the results are partial.
const TOLERABLE_LOSS: u64 = 10;
const MOST_ROUTES_NAMED: usize = 8;

/// Statuses that limiters refuse with, and that little else gives.
const REFUSING_STATUSES: [&str; 6] = ["429", "503", "420", "430", "509", "529"];

/// What is known of a log beyond its summary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caveats {
    pub shows_keys: bool,
    /// The user has said which status is a refusal.
    pub is_status_given: bool,
    /// The status of answers that ask to wait, or speak of a limit.
    pub suspect_status: Option<u16>,
    /// The policy's status, where another field of such an answer has it.
    pub hidden_status: Option<u16>,
    /// An error status whose answers a limit accounts for.
    pub likely_status: Option<u16>,
    /// The policy knows some answers by a header or a body that the log lacks.
    pub lacks_details: bool,
    /// An export says that it lacks some of the log.
    pub is_part: bool,
    /// The client asked for no more than the stated limits allow, and was refused all the same.
    pub kept_to_policy: bool,
}

/// Weakens the verdicts that rest on more than the log shows. `summary.audit` is already filled in.
pub fn qualify(summary: &mut Summary, caveats: Caveats) {
    let files = summary.audit.as_ref().map_or(&[][..], |audit| &audit.files);
    let unreadable: u64 = files.iter().map(|file| file.unreadable).sum();
    let (is_damaged, attempts) = (files.iter().any(|file| file.damage.is_some()), summary.total.attempts);
    summary.complete &= !is_damaged && unreadable * TOLERABLE_LOSS <= attempts.sent + unreadable;
    let mut doubts = if attempts.throttled == 0 { hidden_refusals(summary, files, caveats) } else { Vec::new() };
    let (explained, unexplained) = summary.audit.as_ref().map_or((0, 0), |audit| (audit.explained, audit.unexplained));
    if let Some(finding) = summary.verdicts.get_mut(&Rule::Budget) {
        if caveats.kept_to_policy {
            (finding.broken, finding.evidence) = (0, Vec::new());
        } else if explained > 0 && unexplained > 0 {
            finding.broken = finding.broken.min(explained);
            let others = format!("not counted: {} while within the policy", counted(unexplained, "refusal"));
            add_evidence(finding, 1, others);
        }
    }
    let mut doubt = |rule, verdict, why: &str| {
        if let Some(finding) = summary.verdicts.get_mut(&rule).filter(|finding| finding.verdict == verdict) {
            (finding.verdict, finding.fix) = (Verdict::Inconclusive, None);
            add_evidence(finding, 0, why.to_owned());
        }
    };
    if !doubts.is_empty() {
        doubt(Rule::Budget, Verdict::Pass, "no refusal was read, but the log may hold some");
        doubt(Rule::Budget, Verdict::NotExercised, "no refusal was read, but the log may hold some");
    } else if caveats.kept_to_policy {
        doubt(Rule::Budget, Verdict::Fail, "the client was refused, but asked for no more than the policy allows");
        doubts.push(
            "The client stayed within the policy: something else spent the budget, or the policy is wrong.".to_owned(),
        );
    }
    if !caveats.shows_keys {
        let why = "the log shows no keys, so these requests may have been on different ones";
        doubt(Rule::KeyPause, Verdict::Fail, why);
        doubt(
            Rule::KeySpreading,
            Verdict::Fail,
            "the log shows no keys, so the work may only have changed its address",
        );
        doubt(Rule::KeySpreading, Verdict::Pass, "the log shows no keys");
    }
    if let Some(audit) = &mut summary.audit {
        audit.doubts = doubts;
    }
}

fn add_evidence(finding: &mut Finding, place: usize, line: String) {
    finding.evidence.insert(place.min(finding.evidence.len()), line);
    finding.evidence.truncate(Finding::MOST_EVIDENCE);
}

/// Why a log in which no refusal was read may hold some.
fn hidden_refusals(summary: &Summary, files: &[LogFile], caveats: Caveats) -> Vec<String> {
    let attempts = summary.total.attempts;
    let is_common = |times: u64| times * TOLERABLE_LOSS > attempts.sent;
    // A 403 or nginx's 444 is mostly a matter of permission, but some limiters refuse with them.
    let is_suspect = |&(status, &times): &(&String, &u64)| {
        REFUSING_STATUSES.contains(&status.as_str())
            || caveats.likely_status.is_some_and(|likely| likely.to_string() == *status)
            || (["403", "444"].contains(&status.as_str()) && times * 50 > attempts.sent && times > 2)
    };
    let suspects = summary.statuses.iter().filter(|_| !caveats.is_status_given).filter(is_suspect);
    let by_status = suspects.max_by_key(|&(_, times)| times).map(|(status, &times)| {
        format!(
            "The status {status} is on {}. If the limiter refuses with that, pass --status {status}; if not, name the \
             status that it does refuse with.",
            counted(times, "answer")
        )
    });
    let by_words = caveats.suspect_status.filter(|_| !caveats.is_status_given).map(|status| {
        format!(
            "Some answers with the status {status} ask to wait, speak of a limit or show a refusal in another field. If \
             they are refusals, describe them in the policy's refused_when, or name that field with --column status=NAME; \
             if not, pass --status with the status that the limiter refuses with."
        )
    });
    let in_another_field = caveats.hidden_status.map(|status| {
        format!(
            "Some answers have the status {status} in another field, such as an upstream's. Name that field with \
             --column status=NAME."
        )
    });
    let by_words = in_another_field.or(by_words);
    let unclear = files.iter().find_map(|file| Some((file, file.first_unclear?))).map(|(file, line)| {
        format!(
            "{} with no status may stand for a refusal, first line {line} of {}. If the status is in another field, \
             pass --column status=NAME.",
            counted(files.iter().map(|file| file.unclear).sum(), "line"),
            file.name
        )
    });
    let unanswered = (unclear.is_none() && is_common(attempts.errors)).then(|| {
        format!("The log shows no answer to {} of {}.", count(attempts.errors), counted(attempts.sent, "request"))
    });
    let part = caveats.is_part.then(|| "The export is only a part of the log.".to_owned());
    let unread = (files.iter().any(|file| file.unreadable > 0 || file.damage.is_some()))
        .then(|| "Part of the log could not be read.".to_owned());
    let blind = (caveats.lacks_details && !caveats.is_status_given)
        .then(|| "The policy knows some refusals only by a header or a body, which the log lacks.".to_owned());
    [by_status.or(by_words), unclear, unanswered, unread, part, blind].into_iter().flatten().collect()
}

/// Names the requests that match none of the policy's operations, if it has any.
pub fn unlisted(policy: &Policy, routes: &[Route]) -> Option<String> {
    let named: Vec<String> = routes.iter().take(MOST_ROUTES_NAMED).map(Route::to_string).collect();
    let more =
        if routes.len() > named.len() { format!(" and {} more", routes.len() - named.len()) } else { String::new() };
    (!policy.operations.is_empty() && !routes.is_empty()).then(|| {
        format!("These match no operation, and spend only limits that count every kind: {}{more}.", named.join(", "))
    })
}
