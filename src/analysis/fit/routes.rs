//! The routes of a log in a few classes, and what each class spends under a limit.

use std::cmp::Reverse;

use http::Method;
use indexmap::IndexSet;
use tiny_sort::stable::sort_by_key;

use crate::analysis::distinct::distinct;
use crate::model::attempt::Attempt;
use crate::model::policy::Operation;

const MOST_CLASSES: usize = 32;
/// Past the busiest routes, the rest are one class for each of these methods, and one for any other.
const POOLED: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// What an attempt of each class spends. Zero takes the class out of the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteCosts {
    pub by_class: [u8; MOST_CLASSES],
    /// How many separate statements it takes to say so.
    pub choices: u8,
}

impl RouteCosts {
    pub const ONE_EACH: Self = Self { by_class: [1; MOST_CLASSES], choices: 0 };

    pub fn of(&self, class: usize) -> u64 {
        self.by_class[class].into()
    }

    /// What so many attempts of each class spend together.
    pub fn total(&self, attempts: &[u64]) -> f64 {
        attempts.iter().enumerate().map(|(class, count)| self.of(class) * count).sum::<u64>() as f64
    }

    pub fn most(&self) -> u64 {
        self.by_class.into_iter().max().unwrap_or(1).into()
    }
}

/// A set of classes, as bits.
pub type ClassSet = u32;

pub const fn has_class(set: ClassSet, class: usize) -> bool {
    set >> class & 1 == 1
}

#[derive(Clone, Debug)]
pub struct Classes {
    by_operation: Vec<usize>,
    /// Of each class.
    methods: Vec<Option<Method>>,
    /// Whether some class holds several routes.
    pub is_pooled: bool,
}

impl Classes {
    pub fn new(operations: &[Operation], attempts: &[Attempt]) -> Self {
        let mut counts = vec![0usize; operations.len()];
        for operation in attempts.iter().filter_map(|attempt| attempt.operation) {
            counts.get_mut(operation.index()).into_iter().for_each(|count| *count += 1);
        }
        let mut busiest: Vec<usize> = (0..operations.len()).collect();
        sort_by_key(&mut busiest, |&at| Reverse(counts[at]));
        let is_pooled = operations.len() > MOST_CLASSES;
        let apart = if is_pooled { MOST_CLASSES - POOLED.len() - 1 } else { MOST_CLASSES };
        let (mut classes, mut by_operation) = (IndexSet::new(), vec![0; operations.len()]);
        for (rank, at) in busiest.into_iter().enumerate() {
            let method = operations[at].method.clone().filter(|method| rank < apart || POOLED.contains(method));
            by_operation[at] = classes.insert_full((rank.min(apart), method)).0;
        }
        Self { by_operation, methods: classes.into_iter().map(|(_, method)| method).collect(), is_pooled }
    }

    pub fn count(&self) -> usize {
        self.methods.len().max(1)
    }

    pub fn of(&self, operation: usize) -> usize {
        self.by_operation.get(operation).copied().unwrap_or(0)
    }

    /// The sets that a limit may well treat alike: the writes, the reads, each method, and each of `singles`.
    pub fn groups(&self, singles: impl Iterator<Item = usize>) -> Vec<ClassSet> {
        let with = |wanted: &dyn Fn(&Option<Method>) -> bool| -> ClassSet {
            self.methods.iter().enumerate().map(|(class, method)| u32::from(wanted(method)) << class).sum()
        };
        let writes = [false, true].map(|safe| with(&|method| method.as_ref().is_some_and(Method::is_safe) == safe));
        let methods = self.methods.iter().map(|own| with(&|method| method == own));
        let sets = writes.into_iter().chain(methods).chain(singles.map(|class| 1 << class));
        distinct(sets.filter(|set| (1..self.count()).contains(&(set.count_ones() as usize))))
    }

    /// About the same proportions with the busiest route at one unit, if that is dear.
    pub fn reduced(&self, costs: RouteCosts) -> Option<RouteCosts> {
        let busiest = Some(costs.of(0)).filter(|&busiest| busiest > 2)?;
        self.units(|class| ((costs.of(class) + busiest / 2) / busiest).max(1))
    }

    /// `None` if it counts nothing, or only restates smaller units.
    pub fn units(&self, of: impl Fn(usize) -> u64) -> Option<RouteCosts> {
        let mut by_class = [1; MOST_CLASSES];
        for (class, units) in by_class.iter_mut().enumerate().take(self.count()) {
            *units = of(class).try_into().ok()?;
        }
        let used = &by_class[..self.count()];
        let least = *used.iter().filter(|&&units| units > 0).min()?;
        if (2..=least).any(|factor| used.iter().all(|units| units % factor == 0)) {
            return None;
        }
        let alike = |units: &u8| used.iter().filter(|&other| other == units).count();
        let exceptions = used.len() - used.iter().map(alike).max()?;
        let follows_methods = distinct(self.methods.iter().zip(used)).len() == distinct(&self.methods).len();
        let values = distinct(used).len();
        let choices = if follows_methods { values - 1 } else { exceptions } + usize::from(least > 1);
        Some(RouteCosts { by_class, choices: choices as u8 })
    }
}
