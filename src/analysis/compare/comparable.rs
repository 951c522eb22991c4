//! Ways in which two runs did not measure the same thing.

use super::names_in_either;
use crate::model::summary::Summary;

pub fn differences(base: &Summary, new: &Summary) -> Vec<String> {
    let mut warnings = Vec::new();
    for (side, run) in [("base", base), ("new", new)] {
        let doubts = [
            (!run.complete, "is partial, so its lost calls and finish times say little"),
            (run.total.attempts.sent == 0, "has no attempts to compare"),
            (run.generator_bound, "could not keep its schedule, so its latency says little about the server"),
        ];
        warnings.extend(doubts.iter().filter(|(holds, _)| *holds).map(|(_, doubt)| format!("The {side} run {doubt}.")));
    }

    let mut differ = |what: &str, was: &str, is: &str| {
        if was != is {
            warnings.push(format!("The runs are not alike. {what}: {was} in the base run, {is} in the new."));
        }
    };
    let target = |run: &Summary| run.target.clone().unwrap_or_else(|| "the mock".to_owned());
    let shards = |run: &Summary| match &run.shards {
        Some(shards) if shards.present.len() < shards.count as usize => {
            format!("{:?} of {}", shards.present, shards.count)
        }
        _ => "all".to_owned(),
    };
    differ("Command", base.command.name(), new.command.name());
    differ("API", &base.api, &new.api);
    differ("Target", &target(base), &target(new));
    differ("Shards", &shards(base), &shards(new));
    for name in names_in_either(&base.limits, &new.limits) {
        let [was, is] = [base, new].map(|run| run.limits.get(name).map_or("absent", |limit| &limit.quota));
        differ(&format!("Limit \"{name}\""), was, is);
    }
    // A check's jobs are its runs, whose number is up to the drills.
    let is_ours = base.check.is_none() || new.check.is_none();
    for name in base.jobs.keys().chain(new.jobs.keys()).filter(|_| is_ours) {
        let [was, is] = [base, new].map(|run| if run.jobs.contains_key(name) { "present" } else { "absent" });
        differ(&format!("Job \"{name}\""), was, is);
    }
    // Random arrivals vary by about the root of their count.
    let [was, is] = [base, new].map(|run| run.total.calls.offered as f64);
    if is_ours && (was - is).abs() > (was * 0.1).max(3.0 * (was + is).sqrt()) {
        differ("Calls offered", &was.to_string(), &is.to_string());
    }

    if base.fingerprint != new.fingerprint && warnings.is_empty() {
        warnings.push("The runs are not alike: their scenarios, overrides or seeds differ.".to_owned());
    }
    warnings
}
