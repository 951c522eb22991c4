//! A row as a few numbers to sort, and as the bytes in which those differ from the last row's, for the temporary file.

use crate::analysis::audit::{Link, Row};
use crate::analysis::retries::RequestPrint;
use crate::model::attempt::{Attempt, CallRef, Caller, Idempotency, JobId, KeyId};
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::OperationId;
use crate::model::time::{Span, Time};

const WORDS: usize = 11;
pub type Packed = [u64; WORDS];

/// Four bits for the length of each word.
const LENGTHS_BYTES: usize = WORDS.div_ceil(2);
/// Room for any row's differences. A word is read and written whole, and only its first bytes count.
pub type Differences = [u8; 128];

const ANSWERS: [Outcome; 4] = [Outcome::Success, Outcome::Refused, Outcome::Exhausted, Outcome::Failed];

pub const fn sent(packed: &Packed) -> Time {
    Time::from_nanos(packed[0])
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
    [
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
    ]
}

/// Gives the number of bytes that count.
#[inline]
pub fn write_differences(last: &Packed, row: &Packed, out: &mut Differences) -> usize {
    let (mut lengths, mut end) = (0_u64, LENGTHS_BYTES);
    for place in 0..WORDS {
        let changed = last[place] ^ row[place];
        let length = 8 - changed.leading_zeros() as usize / 8;
        out[end..end + 8].copy_from_slice(&changed.to_le_bytes());
        (lengths, end) = (lengths | (length as u64) << (4 * place), end + length);
    }
    out[..LENGTHS_BYTES].copy_from_slice(&lengths.to_le_bytes()[..LENGTHS_BYTES]);
    end
}

/// Turns the last row into the next, and gives the number of bytes that counted.
#[inline]
pub fn apply_differences(row: &mut Packed, bytes: &Differences) -> usize {
    let word_at = |start: usize| bytes[start..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    let (lengths, mut end) = (word_at(0), LENGTHS_BYTES);
    for (place, word) in row.iter_mut().enumerate() {
        let length = ((lengths >> (4 * place) & 15) as u32).min(8);
        *word ^= word_at(end) & !u64::MAX.unbounded_shl(8 * length);
        end += length as usize;
    }
    end
}

#[inline]
pub fn unpack(packed: &Packed) -> Row {
    let word = |place: usize| packed[place];
    let (sent, answered, wait, idempotency) = (word(0), word(1), word(2), word(3));
    let (first, second, line) = (word(4), word(5), word(6));
    let halves = |place| (word(place) as u32, (word(place) >> 32) as u32);
    let ((key, group), (store, address)) = (halves(7), halves(8));
    let quarter = |part: u32| (word(9) >> (16 * part)) as u16;
    let (job, operation, status, route) = (quarter(0), quarter(1), quarter(2), quarter(3));
    let byte = |place: usize| usize::from(word(10).to_le_bytes()[place]);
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
