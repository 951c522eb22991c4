//! What the program does when left alone, learnt from two runs: which fields vary, which requests repeat, and which
//! values belong to one call.

use foldhash::{HashMap, HashSet};

use super::{Exchange, ProgramRequest};
use crate::model::content::{ContentField, ContentValue};
use crate::model::hash::hash;
use crate::model::outcome::Outcome;
use crate::model::time::Span;

/// How much of two requests is the same, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sameness {
    Exact,
    /// All but timestamps and nonces.
    Steady,
    /// All but those and the fields that differ from run to run.
    Masked,
}

impl Sameness {
    const ALL: [Self; 3] = [Self::Exact, Self::Steady, Self::Masked];
}

/// A request's hash at each level of [`Sameness`].
#[derive(Clone, Copy, Debug)]
pub struct Prints([u64; 3]);

impl Prints {
    const fn at(self, level: Sameness) -> u64 {
        self.0[level as usize]
    }

    pub fn sameness(self, other: Self) -> Option<Sameness> {
        Sameness::ALL.into_iter().find(|&level| self.at(level) == other.at(level))
    }
}

/// Separate calls of one undisturbed run that look alike, as polls do.
#[derive(Clone, Copy, Debug)]
pub struct Twins {
    /// The strictest level at which two of them are the same.
    pub level: Sameness,
    /// The longest time between one and the next, among the first few.
    pub gap: Span,
}

#[derive(Default)]
pub struct Baseline {
    /// By operation and name.
    varying: HashSet<(usize, u64)>,
    /// The masked print of every request that was kept.
    known: HashSet<u64>,
    twins: HashMap<u64, Twins>,
    /// In how many calls of its operation each value stands, if it is the same in every run.
    values: HashMap<(usize, u64), u32>,
    /// The second run made next to no request that the first had not.
    pub(super) is_repeatable: bool,
    /// Separate calls carry one `Idempotency-Key`, so it does not mark a retry.
    pub(super) shares_idempotency_keys: bool,
    pub facts: RunFacts,
}

/// What the undisturbed runs show as a whole, beyond the requests that were kept.
#[derive(Default)]
pub struct RunFacts {
    /// By operation: the calls of a whole run, if both runs agree on that.
    pub usual_calls: Vec<Option<u64>>,
    /// How long the program was watched, if it had to be stopped.
    pub cut_after: Option<Span>,
    pub is_concurrent: bool,
    pub longest_gap: Span,
}

/// Each call once: the attempts that were refused come again.
pub fn calls(run: &[Exchange]) -> impl Iterator<Item = &Exchange> {
    run.iter().filter(|exchange| matches!(exchange.attempt.outcome, Outcome::Success | Outcome::Failed))
}

impl Baseline {
    pub fn learn(first: &[Exchange], second: &[Exchange], facts: RunFacts) -> Self {
        let mut baseline = Self { varying: varying(first, second), facts, ..Self::default() };
        let [firsts, seconds] = [first, second].map(|run| {
            calls(run).map(|call| baseline.prints(&call.request).at(Sameness::Masked)).collect::<HashSet<_>>()
        });
        // Workers side by side do not always end on the same call.
        baseline.is_repeatable =
            baseline.facts.cut_after.is_none() && seconds.difference(&firsts).count() * 20 <= seconds.len();
        baseline.known = firsts.union(&seconds).copied().collect();
        baseline.find_twins(first);
        baseline.find_twins(second);
        let mut keys = HashSet::default();
        baseline.shares_idempotency_keys =
            calls(first).any(|call| call.request.idempotency.key().is_some_and(|key| !keys.insert(key)));
        for ProgramRequest { content, operation, .. } in calls(first).map(|call| &call.request) {
            content.values.iter().for_each(|value| *baseline.values.entry((*operation, value.hash)).or_default() += 1);
        }
        baseline
    }

    fn find_twins(&mut self, run: &[Exchange]) {
        let (mut seen, mut latest) = (HashSet::default(), HashMap::default());
        for Exchange { request, attempt, .. } in calls(run) {
            let prints = self.prints(request);
            let repeated = Sameness::ALL.map(|level| (!seen.insert((level as u8, prints.at(level)))).then_some(level));
            let (count, before) = latest.entry(prints.at(Sameness::Masked)).or_insert((0, attempt.sent));
            if let Some(level) = repeated.into_iter().flatten().next() {
                let gap = if *count <= 4 { attempt.sent - *before } else { Span::ZERO };
                let twins = self.twins.entry(prints.at(Sameness::Masked)).or_insert(Twins { level, gap });
                *twins = Twins { level: twins.level.min(level), gap: twins.gap.max(gap) };
            }
            (*count, *before) = (*count + 1, attempt.sent);
        }
    }

    /// The fields that count at [`Sameness::Masked`]: those that name the call if there are any, else all that do not vary.
    pub fn masked<'a>(&'a self, request: &'a ProgramRequest) -> impl Iterator<Item = &'a ContentField> {
        let has_identity = request.content.fields.iter().any(|field| field.is_identity);
        request.content.fields.iter().filter(move |field| {
            let is_constant = !field.is_volatile && !self.varying.contains(&(request.operation, field.name));
            is_constant && (field.is_identity || !has_identity)
        })
    }

    pub fn prints(&self, request: &ProgramRequest) -> Prints {
        let masked = self.masked(request).fold(request.content.route, |sum, field| hash((sum, field)));
        Prints([request.content.exact, request.content.steady(), masked])
    }

    /// Whether no undisturbed run is known to have made such a request.
    pub fn is_novel(&self, prints: Prints) -> bool {
        !self.known.contains(&prints.at(Sameness::Masked))
    }

    pub fn twins(&self, prints: Prints) -> Option<Twins> {
        self.twins.get(&prints.at(Sameness::Masked)).copied()
    }

    /// The request's values, each with the number of undisturbed calls of its operation that hold it.
    pub fn values<'a>(&'a self, request: &'a ProgramRequest) -> impl Iterator<Item = (ContentValue, u32)> {
        let calls = |value: &ContentValue| self.values.get(&(request.operation, value.hash)).copied().unwrap_or(0);
        request.content.values.iter().map(move |value| (*value, calls(value)))
    }

    pub fn usual_calls(&self, operation: usize) -> Option<u64> {
        self.facts.usual_calls.get(operation).copied().flatten()
    }

    /// Whether no undisturbed run is known to call the operation.
    pub fn is_unusual(&self, operation: usize) -> bool {
        self.usual_calls(operation).is_none_or(|calls| calls == 0)
    }
}

/// The fields whose values in the two runs have at most half in common.
fn varying(first: &[Exchange], second: &[Exchange]) -> HashSet<(usize, u64)> {
    let [firsts, seconds] = [first, second].map(|run| {
        let mut values = HashMap::<_, HashSet<u64>>::default();
        for Exchange { request, .. } in run {
            for field in &request.content.fields {
                values.entry((request.operation, field.name)).or_default().insert(field.value);
            }
        }
        values
    });
    let varies = |ours: &HashSet<u64>, theirs: &HashSet<u64>| {
        ours.intersection(theirs).count() * 2 <= ours.len().min(theirs.len())
    };
    let differs = |(name, ours): &(_, &HashSet<u64>)| seconds.get(name).is_some_and(|theirs| varies(ours, theirs));
    firsts.iter().map(|(&name, ours)| (name, ours)).filter(differs).map(|(name, _)| name).collect()
}
