//! A row as bytes of one length, for the temporary file that it is sorted in.

use crate::analysis::audit::{Link, Row};
use crate::analysis::judge::RequestPrint;
use crate::model::attempt::{Attempt, CallRef, Caller, Idempotency, JobId, KeyId};
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::OperationId;
use crate::model::time::{Span, Time};

pub const WORDS: usize = 11;
pub type Packed = [[u8; 8]; WORDS];

const ANSWERS: [Outcome; 4] = [Outcome::Success, Outcome::Refused, Outcome::Exhausted, Outcome::Failed];

pub fn sent(packed: &Packed) -> Time {
    Time::from_nanos(u64::from_le_bytes(packed[0]))
}

#[inline]
pub fn pack(row: &Row) -> Packed {
    let Attempt { sent, answered, caller, .. } = row.attempt;
    let (wait_kind, wait) = match row.attempt.wait {
        Wait::Absent => (0, Span::ZERO),
        Wait::Standard(span) => (1, span),
        Wait::Nonstandard(span) => (2, span),
        Wait::Implied(span) => (3, span),
        Wait::Unreadable => (4, Span::ZERO),
    };
    let (idempotency_kind, idempotency) = match row.attempt.idempotency {
        Idempotency::Unknown => (0, 0),
        Idempotency::Missing => (1, 0),
        Idempotency::Key(value) => (2, value),
    };
    let (link_kind, ([first, second], flag)) = match row.link {
        Link::Stated(call) => (0, ([call.id, call.attempt.into()], call.certain)),
        Link::Looks(look) => (2, look.to_parts()),
    };
    let outcome = match row.attempt.outcome {
        Outcome::Error(fault) => ANSWERS.len() + fault as usize,
        answer => ANSWERS.iter().position(|&one| one == answer).unwrap_or_default(),
    };
    let payload = row.attempt.has_payload.map_or(0, |has| 1 + u8::from(has));
    let operation = row.attempt.operation.map_or(u16::MAX, |id| id.index() as u16);

    let halves = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let quarters =
        |[a, b, c, d]: [u16; 4]| halves(u32::from(b) << 16 | u32::from(a), u32::from(d) << 16 | u32::from(c));
    let [file_low, file_high] = row.file.to_le_bytes();
    let words = [
        sent.nanos(),
        answered.nanos(),
        wait.nanos(),
        idempotency,
        first,
        second,
        row.line,
        halves(caller.key.0, caller.group),
        halves(caller.store, caller.address),
        quarters([row.attempt.job.0, operation, row.attempt.status.unwrap_or(0), row.route]),
        u64::from_le_bytes([
            wait_kind,
            idempotency_kind,
            link_kind + u8::from(flag),
            outcome as u8,
            payload,
            file_low,
            file_high,
            0,
        ]),
    ];
    let mut packed = [[0; 8]; WORDS];
    for place in 0..WORDS {
        packed[place] = words[place].to_le_bytes();
    }
    packed
}

#[inline]
pub fn unpack(packed: &Packed) -> Row {
    let word = |place: usize| u64::from_le_bytes(packed[place]);
    let (sent, answered, wait, idempotency) = (word(0), word(1), word(2), word(3));
    let (first, second, line) = (word(4), word(5), word(6));
    let halves = |place| (word(place) as u32, (word(place) >> 32) as u32);
    let ((key, group), (store, address)) = (halves(7), halves(8));
    let quarter = |part: u32| (word(9) >> (16 * part)) as u16;
    let (job, operation, status, route) = (quarter(0), quarter(1), quarter(2), quarter(3));
    let byte = |place: usize| usize::from(packed[10][place]);
    let (wait_kind, idempotency_kind, link_kind, outcome, payload) = (byte(0), byte(1), byte(2), byte(3), byte(4));
    let file = (byte(6) << 8 | byte(5)) as u16;

    let wait = Span::from_nanos(wait);
    let outcome = ANSWERS.get(outcome).copied().unwrap_or_else(|| Outcome::Error(Fault::ALL[outcome - ANSWERS.len()]));
    let attempt = Attempt {
        answered: Time::from_nanos(answered),
        job: JobId(job),
        operation: (operation != u16::MAX).then(|| OperationId::new(operation.into())),
        endpoint: route.into(),
        status: (status != 0).then_some(status),
        wait: [Wait::Absent, Wait::Standard(wait), Wait::Nonstandard(wait), Wait::Implied(wait), Wait::Unreadable]
            [wait_kind],
        idempotency: [Idempotency::Unknown, Idempotency::Missing, Idempotency::Key(idempotency)][idempotency_kind],
        has_payload: [None, Some(false), Some(true)][payload],
        ..Attempt::new(Time::from_nanos(sent), Caller { key: KeyId(key), group, store, address }, outcome)
    };
    let flag = link_kind % 2 == 1;
    let link = match link_kind / 2 {
        0 => Link::Stated(CallRef { id: first, attempt: second as u32, certain: flag }),
        _ => Link::Looks(RequestPrint::from_parts([first, second], flag)),
    };
    Row { attempt, link, route, file, line }
}
