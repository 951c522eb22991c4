//! The rows of `attempts.csv`. This runs for every request, so it formats nothing twice and allocates nothing.

use crate::model::attempt::{Attempt, JobId, KeyId, Names};
use crate::model::policy::Policy;
use crate::model::time::{Span, Time};
use crate::model::words::spreadsheet_safe;

pub const HEADER: &str =
    "time,job,key,operation,kind,call,attempt,status,limit,retry_after,lag_ms,latency_ms,outcome\n";

/// A name as a CSV cell that no spreadsheet will run.
fn cell(text: &str) -> Box<[u8]> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(64).from_writer(Vec::new());
    // Writing to memory cannot fail. Only a whole record closes a field's quotes.
    let _ = writer.write_record([spreadsheet_safe(text).as_bytes(), b""]);
    let mut record = writer.into_inner().unwrap_or_default();
    record.truncate(record.len().saturating_sub(",\n".len()));
    record.into()
}

pub struct AttemptRows {
    /// Rows that have not been written out yet.
    pub text: Vec<u8>,
    /// The last second that was formatted, and its text.
    second: (Time, String),
    jobs: Vec<Box<[u8]>>,
    keys: Vec<Box<[u8]>>,
    /// Each with its kind.
    operations: Vec<Vec<u8>>,
    limits: Vec<Box<[u8]>>,
}

impl AttemptRows {
    pub fn new(policy: &Policy) -> Self {
        let operations =
            policy.operations.iter().map(|one| [&cell(&one.name), &b","[..], one.kind.name().as_bytes()].concat());
        Self {
            text: Vec::new(),
            second: (Time::NEVER, String::new()),
            jobs: Vec::new(),
            keys: Vec::new(),
            operations: operations.collect(),
            limits: policy.limits.iter().map(|limit| cell(&limit.name)).collect(),
        }
    }

    pub fn push(&mut self, attempt: &Attempt, names: &Names) {
        self.time(attempt.sent);
        self.job(attempt.job, names);
        self.key(attempt.caller.key, names);
        let (text, mut cells) = (&mut self.text, NumberCells::new());
        text.extend_from_slice(attempt.operation.map_or(b",", |operation| &self.operations[operation.index()]));
        cells.thousandths(Some(attempt.latency().micros()));
        cells.thousandths(attempt.lag.map(Span::micros));
        match attempt.wait.span().map(|wait| wait.nanos().div_ceil(1_000_000)) {
            Some(millis) if millis % 1000 == 0 => cells.whole(Some(millis / 1000)),
            millis => cells.thousandths(millis),
        }
        let limit_at = cells.start;
        cells.put(b',');
        cells.whole(attempt.status.map(u64::from));
        cells.whole(attempt.call.map(|call| call.attempt.into()));
        cells.whole(attempt.call.map(|call| call.id));
        if let Some(limit) = attempt.limit {
            text.extend_from_slice(&cells.bytes[std::mem::replace(&mut cells.start, limit_at)..limit_at]);
            text.extend_from_slice(&self.limits[limit.index()]);
        }
        text.extend_from_slice(&cells.bytes[cells.start..]);
        text.extend_from_slice(attempt.outcome.name().as_bytes());
        text.push(b'\n');
    }

    fn time(&mut self, time: Time) {
        let second = time.floor(Span::SECOND);
        if self.second.0 != second {
            self.second = (second, format!("{:.0}", second.timestamp()).replace('Z', "."));
        }
        let micros = (time - second).micros() as usize;
        let ([a, b, c], [d, e, f]) = (THREE_DIGITS[micros / 1000 % 1000], THREE_DIGITS[micros % 1000]);
        self.text.extend_from_slice(self.second.1.as_bytes());
        self.text.extend_from_slice(&[a, b, c, d, e, f, b'Z', b',']);
    }

    fn job(&mut self, job: JobId, names: &Names) {
        while self.jobs.len() <= job.index() {
            self.jobs.push(cell(names.job(JobId(self.jobs.len() as u16))));
        }
        self.text.extend_from_slice(&self.jobs[job.index()]);
        self.text.push(b',');
    }

    fn key(&mut self, key: KeyId, names: &Names) {
        if self.keys.len() < names.keys.len() {
            self.keys.extend(names.keys[self.keys.len()..].iter().map(|name| cell(name)));
        }
        if let Some(name) = self.keys.get(key.index()) {
            self.text.extend_from_slice(name);
        } else {
            self.text.extend_from_slice(Names::UNDECLARED.as_bytes());
            self.text.extend_from_slice(itoa::Buffer::new().format(key.index() - self.keys.len() + 1).as_bytes());
        }
        self.text.push(b',');
    }
}

/// A row's numbers, written from the last backwards so that one copy takes them all. A comma stands around each.
struct NumberCells {
    bytes: [u8; 128],
    start: usize,
}

impl NumberCells {
    const fn new() -> Self {
        Self { bytes: [b','; 128], start: 127 }
    }

    #[inline(always)]
    const fn put(&mut self, byte: u8) {
        self.start -= 1;
        self.bytes[self.start % 128] = byte;
    }

    /// The last three digits, zeros and all.
    #[inline(always)]
    fn put_three(&mut self, number: u64) {
        self.start -= 3;
        if let Some(place) = self.bytes[self.start..].first_chunk_mut() {
            *place = THREE_DIGITS[(number % 1000) as usize];
        }
    }

    #[inline(always)]
    fn whole(&mut self, number: Option<u64>) {
        if let Some(mut number) = number {
            while number >= 1000 {
                self.put_three(number);
                number /= 1000;
            }
            self.put_three(number);
            self.start += usize::from(number < 10) + usize::from(number < 100);
        }
        self.put(b',');
    }

    #[inline(always)]
    fn thousandths(&mut self, number: Option<u64>) {
        if let Some(number) = number {
            self.put_three(number);
            self.put(b'.');
        }
        self.whole(number.map(|number| number / 1000));
    }
}

static THREE_DIGITS: [[u8; 3]; 1000] = {
    let (mut digits, mut number) = ([[0; 3]; 1000], 0);
    while number < 1000 {
        digits[number] = [b'0' + (number / 100) as u8, b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8];
        number += 1;
    }
    digits
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::{CallRef, Caller};
    use crate::model::outcome::{Fault, Outcome, Wait};
    use crate::model::policy::{LimitId, OperationId};

    #[test]
    fn rows_hold_what_is_known_and_names_stay_text() {
        let policy = crate::formats::scenario::load("partner", &[]).unwrap().policy;
        let names = Names { jobs: vec!["=1+1, \"x\"".to_owned()], keys: vec!["main".to_owned()] };
        let sent: Time = "2027-01-01T00:00:07.000042Z".parse().unwrap();
        let refused = Attempt {
            answered: sent + Span::from_micros(12_005),
            lag: Some(Span::from_micros(80)),
            operation: Some(OperationId::new(3)),
            call: Some(CallRef { id: 61, attempt: 2, certain: true }),
            status: Some(429),
            limit: Some(LimitId::new(2)),
            wait: Wait::Nonstandard(Span::from_millis(2900)),
            ..Attempt::new(sent, Caller::alone(KeyId(0)), Outcome::Refused)
        };
        let mut rows = AttemptRows::new(&policy);
        rows.push(&refused, &names);
        rows.push(&Attempt::new(sent + Span::SECOND, Caller::alone(KeyId(2)), Outcome::Error(Fault::Cut)), &names);
        insta::assert_snapshot!(String::from_utf8(rows.text).unwrap(), @r#"
        2027-01-01T00:00:07.000042Z,"'=1+1, ""x""",main,contacts.update,write,61,2,429,writes,2.900,0.080,12.005,refused
        2027-01-01T00:00:08.000042Z,"'=1+1, ""x""",key#2,,,,,,,,,0.000,cut
        "#);
    }
}
