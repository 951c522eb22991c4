//! What a refusal holds back, and for how long.

use foldhash::HashMap;
use rand::RngExt;
use rand_pcg::Pcg64;

use crate::engine::limiter::Request;
use crate::model::attempt::{Attempt, KeyId};
use crate::model::policy::{Backoff, Level, OperationId, PauseScope, Policy, Rule};
use crate::model::time::Time;

/// A key, or one operation on a key where the API asks for no pause of the whole key.
pub type PauseId = (KeyId, Option<OperationId>);

#[derive(Debug)]
pub struct Pauses {
    backoff: Backoff,
    is_by_key: bool,
    until: HashMap<PauseId, Time>,
    random: Pcg64,
}

impl Pauses {
    pub fn new(policy: &Policy, seed: u64) -> Self {
        Self {
            backoff: policy.backoff.clone(),
            is_by_key: policy.backoff.pause == PauseScope::Key || policy.rules.level(Rule::KeyPause) != Level::Off,
            until: HashMap::default(),
            random: Pcg64::new(seed.into(), 0x9ace),
        }
    }

    pub fn id(&self, request: Request) -> PauseId {
        (request.caller.key, request.operation.filter(|_| !self.is_by_key))
    }

    pub fn until(&self, request: Request) -> Time {
        self.until.get(&self.id(request)).copied().unwrap_or(Time::EPOCH)
    }

    pub fn len(&self) -> usize {
        self.until.len()
    }

    /// Drops the pauses that are over, and gives the keys of the rest.
    pub fn forget_over(&mut self, now: Time) -> impl Iterator<Item = KeyId> {
        self.until.retain(|_, until| *until > now);
        self.until.shrink_to(self.len() * 2);
        self.until.keys().map(|&(key, _)| key)
    }

    /// A wait past the client's patience is cut to it, so that one absurd header cannot shut a key out for good.
    pub fn refused(&mut self, request: Request, refusal: &Attempt) {
        let asked = refusal.wait.span().unwrap_or_else(|| self.backoff.step(number(refusal)));
        let until = self.until.entry(self.id(request)).or_default();
        *until = (*until).max(refusal.answered + asked.min(self.backoff.patience));
    }

    /// The call's next try, without and with the random part, if it has one left.
    pub fn retry_at(&mut self, refusal: &Attempt) -> Option<(Time, Time)> {
        let wait = refusal.wait.span().unwrap_or_default().max(self.backoff.step(number(refusal)));
        let least = refusal.answered + wait;
        (number(refusal) < self.backoff.attempts)
            .then(|| (least, least + self.backoff.jitter.scaled(self.random.random())))
    }
}

fn number(attempt: &Attempt) -> u32 {
    attempt.call.map_or(1, |call| call.attempt)
}
