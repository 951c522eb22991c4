//! An outlook in words.

use crate::formats::report::overview::broken_expectation;
use crate::model::policy::Algorithm;
use crate::model::summary::{JobOutlook, Outlook};
use crate::model::words::{clipped, counted, listed, percent, seconds};

/// The most characters of a name in a sentence.
pub const NAME: usize = 40;

/// A clause as the start of a sentence. Clauses open with a word of ours, never with a name.
pub fn capitalised(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// What follows a figure: `/min` as ` a minute`.
pub fn spoken_unit(unit: &str) -> String {
    match unit.strip_prefix('/') {
        Some("s") => " a second".to_owned(),
        Some("min") => " a minute".to_owned(),
        Some("h") => " an hour".to_owned(),
        Some("day") => " a day".to_owned(),
        Some("month" | "30d") => " a month".to_owned(),
        Some(period) => format!(" per {period}"),
        None => unit.replace("a calendar", "a").replace("a clock", "an"),
    }
}

fn up_to(share: f64) -> String {
    if share < 0.1 { "under 0.1%".to_owned() } else { format!("up to {}", percent(share)) }
}

/// Empty if every algorithm is known.
pub const fn windows(outlook: &Outlook) -> &'static str {
    match outlook.algorithm {
        None => "",
        Some(Algorithm::FixedWindow) => "Fixed windows",
        Some(_) => "Sliding windows",
    }
}

pub fn how_often(outlook: &Outlook) -> String {
    format!("in {} of {}", outlook.fitting, counted(outlook.seeds.into(), "seed"))
}

/// A batch's median finish.
pub fn finish(job: &JobOutlook) -> Option<String> {
    let range = job.finish_s?;
    Some(if job.cut_off > 0 { "not at all".to_owned() } else { seconds(range.median) })
}

/// When the batches finish, what is lost and how often it fits, as one clause.
pub fn fares(outlook: &Outlook) -> String {
    let finishes = outlook.jobs.iter().filter_map(|(name, job)| {
        let deadline =
            job.deadline_s.map(|deadline| format!(" of the {} allowed", seconds(deadline))).unwrap_or_default();
        let how =
            if job.cut_off > 0 { "does not finish".to_owned() } else { format!("takes {}{deadline}", finish(job)?) };
        Some(format!("the job \"{}\" {how}", clipped(name, NAME)))
    });
    let losses = outlook.jobs.iter().filter(|(_, job)| job.lost_percent.most > 0.0 && job.cut_off == 0);
    let losses = losses.map(|(name, job)| {
        format!("the job \"{}\" loses {} of its calls", clipped(name, NAME), up_to(job.lost_percent.most))
    });
    let refused = Some(outlook.throttled_percent.most).filter(|&most| most > 0.0);
    let refused = refused
        .map_or_else(|| "nothing is refused".to_owned(), |most| format!("{} of attempts are refused", up_to(most)));
    let clauses: Vec<_> = finishes.take(2).chain(losses.take(2)).chain([refused]).collect();
    let chance = if outlook.certain { String::new() } else { format!("; it fits {}", how_often(outlook)) };
    format!("{}{chance}", listed(clauses, 5))
}

/// Each reason that it does not fit, as a clause.
pub fn troubles(outlook: &Outlook) -> Vec<String> {
    let credits = outlook.runs_out_of_credits.then(|| "the credits run out".to_owned());
    let late = outlook.jobs.iter().filter_map(|(name, job)| {
        let (name, range) = (clipped(name, NAME), job.finish_s?);
        if job.cut_off > 0 {
            return Some(format!("the job \"{name}\" is cut off with work left after {}", seconds(range.most)));
        }
        let (about, needs) = if job.late * 2 > outlook.seeds { ("", range.median) } else { ("up to ", range.most) };
        let deadline = job.deadline_s.filter(|_| job.late > 0)?;
        Some(format!("the job \"{name}\" needs {about}{} of the {} allowed", seconds(needs), seconds(deadline)))
    });
    let at_worst = if outlook.seeds > 1 { "in the worst seed, " } else { "" };
    let broken = outlook.broken.iter().map(|expected| format!("{at_worst}{}", broken_expectation(expected)));
    outlook.objections.iter().cloned().chain(credits).chain(late).chain(broken).collect()
}
