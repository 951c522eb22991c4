//! A program's requests, as `check` records them.

use super::Likeness;
use crate::model::attempt::{Attempt, Idempotency};
use crate::model::content::Content;

/// What comes of a request being applied twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// A PUT or a delete: nothing.
    Repeatable,
    /// A POST or PATCH that writes: a duplicate.
    Once,
    /// A POST that the scenario does not list.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct ProgramRequest {
    pub content: Content,
    /// Its place in the table of operations.
    pub operation: usize,
    pub effect: Effect,
    pub idempotency: Idempotency,
}

impl ProgramRequest {
    pub const fn is_write(&self) -> bool {
        matches!(self.effect, Effect::Repeatable | Effect::Once)
    }
}

/// A request, and what became of it.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Counts the run's requests from 0.
    pub serial: u64,
    pub request: ProgramRequest,
    pub attempt: Attempt,
    /// Why it is taken for a retry.
    pub link: Option<Likeness>,
    /// It stays in the record when others make room.
    pub is_kept: bool,
}

impl Exchange {
    pub fn call_id(&self) -> Option<u64> {
        self.attempt.call.map(|call| call.id)
    }
}
