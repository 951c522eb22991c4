//! Random policies and a simulated network, for testing in virtual time against the real [`Limiter`].

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::engine::limiter::{Limiter, Request};
use crate::formats::scenario;
use crate::model::attempt::{Attempt, Caller, KeyId};
use crate::model::outcome::{Outcome, Wait};
use crate::model::policy::{OperationId, Policy, Quota};
use crate::model::time::{Span, Time};

const OPERATIONS: &str = r#"
[api.operations]
list = { kind = "read", method = "GET" }
search = { kind = "read", method = "GET", costs = { COSTS } }
create = { kind = "write", method = "POST" }
"#;

/// What kind of policy to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variety {
    Plain,
    CountsRefused,
    LocksOut,
    Stacked,
    Offset,
    Steps,
    ByMethod,
    ByRoute,
    Costly,
}

impl Variety {
    /// Those that show through one route.
    pub const OF_ONE_ROUTE: [Self; 6] =
        [Self::Plain, Self::CountsRefused, Self::LocksOut, Self::Stacked, Self::Offset, Self::Steps];
    pub const OF_ROUTES: [Self; 3] = [Self::ByMethod, Self::ByRoute, Self::Costly];
}

/// Limiters behind a network.
pub struct Trial {
    pub truth: Policy,
    pub random: Pcg64,
    /// The least time each way, and the most that is added to it.
    pub delay: (Span, Span),
    /// The least time that a success takes, and the most that is added to it.
    pub service: (Span, Span),
    pub announces_waits: bool,
    pub start: Time,
    /// Each counts for itself, and a request goes to any.
    pub servers: Vec<Limiter>,
    in_flight: Vec<(Time, usize, Request)>,
    decided: Time,
}

fn pick<T: Copy>(random: &mut Pcg64, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

/// The fields of a limit, without their braces.
fn random_limit(random: &mut Pcg64, count: u64, secs: u64) -> String {
    let burst = pick(random, &[count, count, count / 2 + 1, count * 3 / 2]).max(5);
    let algorithm = match random.random_range(0..9) {
        0 | 1 => format!("'token-bucket', burst = {burst}"),
        2 | 3 => "'fixed-window'".to_owned(),
        4 | 5 => "'sliding-log'".to_owned(),
        6 => "'fixed-window', anchor = 'clock'".to_owned(),
        7 => "'sliding-counter'".to_owned(),
        _ => "'sliding-counter', anchor = 'clock'".to_owned(),
    };
    format!("rate = '{count}/{secs}s', algorithm = {algorithm}")
}

impl Trial {
    pub fn random(seed: u64, variety: Variety) -> Self {
        let random = &mut Pcg64::seed_from_u64(seed);
        let (count, secs) = (pick(random, &[8, 10, 12, 15, 17, 20, 25, 30]), pick(random, &[1, 1, 2, 3, 4, 5, 7]));
        let (one, offset) = (random_limit(random, count, secs), random.random_range(1..10) * secs * 100);
        let stacking = pick(random, &["atomic", "chain", "independent"]);
        let two =
            |other: String| format!("stacking = '{stacking}'\nlimits.one = {{ {one} }}\nlimits.two = {{ {other} }}");
        let only = |fields: String| format!("limits.one = {{ {fields} }}");
        let (api, cost) = match variety {
            Variety::Plain => (only(one), 0),
            Variety::CountsRefused => (only(format!("{one}, counts_refused = true")) + "\nstacking = 'chain'", 0),
            Variety::LocksOut => (only(format!("{one}, block = '{}s'", secs * 2 + 1)), 0),
            Variety::Stacked => (two(random_limit(random, count.div_ceil(5) * 15, secs * 10)), 0),
            Variety::Offset => {
                (only(format!("rate = '{count}/{secs}s', algorithm = 'fixed-window', offset = '{offset}ms'")), 0)
            }
            Variety::Steps => {
                let start = pick(random, &["anchor = 'first-request'", &format!("offset = '{offset}ms'")]).to_owned();
                let bucket = format!("algorithm = 'token-bucket', refill = 'steps', burst = {}", count * 2);
                (only(format!("rate = '{count}/{secs}s', {bucket}, {start}")), 0)
            }
            Variety::ByMethod => (two(random_limit(random, count / 2, secs * 4) + ", methods = 'POST'"), 0),
            Variety::ByRoute => (only(format!("{one}, operations = 'search'")), 0),
            Variety::Costly => (only(one), pick(random, &[2, 3, 5])),
        };
        let costs = if cost > 0 { format!("one = {cost}") } else { String::new() };
        let operations = if Variety::OF_ROUTES.contains(&variety) { OPERATIONS } else { "" };
        Self::of(&(api + &operations.replace("COSTS", &costs)), random.random())
    }

    /// With one limit of these fields.
    pub fn limited(fields: &str) -> Self {
        Self::of(&format!("limits.one = {{ {fields} }}"), 1)
    }

    /// `api` is the text of a scenario's `[api]`.
    pub fn of(api: &str, seed: u64) -> Self {
        let truth = scenario::parse(&format!("[api]\n{api}"), &[]).unwrap_or_else(|error| panic!("{error}")).policy;
        let (mut random, servers) = (Pcg64::seed_from_u64(seed), vec![Limiter::new(&truth)]);
        let start = Time::EPOCH + Span::DAY * 20_000 + Span::HOUR.scaled(random.random());
        let (delay, service) = ((Span::from_micros(200), Span::from_millis(2)), (Span::ZERO, Span::ZERO));
        Self {
            truth,
            random,
            delay,
            service,
            announces_waits: false,
            start,
            servers,
            in_flight: Vec::new(),
            decided: start,
        }
    }

    /// Sends one attempt, no earlier than the last. Keys share an address two by two.
    pub fn send(&mut self, sent: Time, key: u32) -> Attempt {
        let [there, back] = [(); 2].map(|()| self.delay.0 + self.delay.1.scaled(self.random.random::<f64>().powi(3)));
        self.decided = self.decided.max(sent + there);
        for (_, server, request) in self.in_flight.extract_if(.., |(done, ..)| *done <= self.decided) {
            self.servers[server].release(request);
        }
        let (caller, operations) =
            (Caller { address: key / 2, ..Caller::alone(KeyId(key)) }, self.truth.operations.len());
        let operation = (operations > 0).then(|| OperationId::new(self.random.random_range(0..operations)));
        let (server, request) = (self.random.random_range(0..self.servers.len()), Request::new(caller, operation));
        let refused = self.servers[server].attempt(self.decided, request).err();
        let told = refused.filter(|_| self.announces_waits).map(|refused| Span::from_secs(refused.wait.ceil_secs()));
        let (outcome, status) = if refused.is_some() { (Outcome::Refused, 429) } else { (Outcome::Success, 200) };
        let mut done = self.decided;
        if refused.is_none() {
            done += self.service.0 + self.service.1.scaled(self.random.random());
            self.in_flight.push((done, server, request));
        }
        let wait = told.map_or(Wait::Absent, Wait::Standard);
        Attempt { answered: done + back, operation, status: Some(status), wait, ..Attempt::new(sent, caller, outcome) }
    }

    /// Bursts, rests and steady stretches on `keys` keys, scaled to the policy so that every limit is met.
    pub fn traffic(&mut self, count: usize, keys: u32) -> Vec<Attempt> {
        let (mut now, mut attempts) = (self.start, Vec::new());
        while attempts.len() < count {
            let limit = self.truth.limits.choose(&mut self.random).unwrap();
            let (capacity, thinning) = (limit.quota.capacity() as f64, if limit.is_selective() { 3.0 } else { 1.0 });
            let rate = limit.quota.sustained().map_or(capacity * 3.0, |rate| rate.per_second());
            let pace = pick(&mut self.random, &[0.7, 1.3, 2.0, 3.0, 15.0]) * rate * thinning * f64::from(keys);
            for _ in 0..((capacity * thinning * self.random.random_range(0.7..2.5)) as u32 + 3) * keys {
                now += Span::from_secs_f64(-self.random.random::<f64>().ln() / pace);
                let key = self.random.random_range(0..keys);
                attempts.push(self.send(now, key));
            }
            now += Span::from_secs_f64(capacity / rate * pick(&mut self.random, &[0.0, 0.2, 0.5, 0.9, 1.4]));
        }
        attempts
    }

    /// Whether `found` has the true algorithms and costs, each rate within 5% and each capacity within one request.
    pub fn is_recovered_by(&self, found: &Policy) -> bool {
        let shape = |policy: &Policy, at: usize| {
            let limit = &policy.limits[at];
            let form = match limit.quota {
                Quota::Rate { algorithm, is_stepped, .. } => Some((algorithm, is_stepped)),
                _ => None,
            };
            let units = (0..self.truth.operations.len()).map(|operation| limit.units(policy.operations.get(operation)));
            let rate = limit.quota.sustained().map_or(1.0, |rate| rate.per_second());
            ((form, units.collect::<Vec<_>>()), rate, limit.quota.capacity())
        };
        let is_alike = |own, other| {
            let (own, other) = (shape(&self.truth, own), shape(found, other));
            own.0 == other.0 && (other.1 / own.1 - 1.0).abs() <= 0.05 && own.2.abs_diff(other.2) <= 1
        };
        let count = self.truth.limits.len();
        found.limits.len() == count && (0..count).all(|own| (0..count).any(|other| is_alike(own, other)))
    }
}
