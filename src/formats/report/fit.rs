//! The limits that were fitted: each with its ranges, then the rivals and what is left open.

use super::document::{Section, Table};
use crate::model::policy::{Algorithm, Stacking};
use crate::model::summary::{FitSummary, FittedLimit, FittedPolicy};
use crate::model::words::{count, number, seconds};

/// The section on the fit. With `in_headline`, the report has already said what was found.
pub fn section(fit: &FitSummary, in_headline: bool) -> Section {
    let lead = [fit.headline()]
        .into_iter()
        .chain(fit.next_step().map(|next| format!("Next: {next}")))
        .filter(|_| !in_headline);
    let section = Section::new("Fitted limits").paragraph(lead.collect::<Vec<_>>().join(" "));
    let Some(best) = &fit.best else {
        let causes = "Several servers may count apart, other traffic may spend the same budget, the server may be \
                      overloaded, or it may have had an outage. A safe rate helps only with the first two.";
        let is_puzzling = (2..fit.attempts).contains(&fit.refusals);
        return section.list(fit.notes.iter().cloned().chain(is_puzzling.then(|| causes.to_owned())));
    };
    let mut table = Table::new(["Limit", "Algorithm", "Burst", "Per second", "Window or refill"]);
    for limit in &best.limits {
        table.row(row(limit));
    }
    let rivals = fit.rivals.iter().map(|rival| format!("Fits about as well: {rival}."));
    let remarks = (stacking(best).map(str::to_owned).into_iter()).chain(rivals).chain(fit.notes.iter().cloned());
    section
        .table(table)
        .paragraph(fit.agreement())
        .list(remarks.chain([fit.reach()]))
        .page_only()
        .paragraph("A range in brackets spans the other values that were tried and fit about as well.")
}

fn row(limit: &FittedLimit) -> [String; 5] {
    let with_range = |value: String, [low, high]: [String; 2]| {
        if low == high { value } else { format!("{value} ({low} to {high})") }
    };
    [
        limit.name.clone(),
        limit.algorithm.map_or("concurrent", Algorithm::name).to_owned(),
        with_range(count(limit.capacity()), limit.at_once.map(count)),
        limit.rate.map_or_else(String::new, |rate| with_range(number(rate.per_second()), limit.per_second.map(number))),
        limit.rate.map_or_else(String::new, |rate| {
            with_range(rate.time_for(limit.capacity()).in_words(), limit.window_s.map(seconds))
        }),
    ]
}

fn stacking(policy: &FittedPolicy) -> Option<&'static str> {
    match policy.stacking {
        _ if policy.limits.len() == 1 => None,
        Stacking::Atomic => Some("An attempt that one limit refuses spends none of them."),
        Stacking::Chain => Some("The limits are asked in this order, and those before a refusal keep the count."),
        Stacking::Independent => Some("Each limit counts for itself, even an attempt that another refuses."),
    }
}
