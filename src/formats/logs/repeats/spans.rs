//! Finds the requests that both their client and their server logged, in a trace or a mesh.

use foldhash::{HashMap, HashSet};

use crate::analysis::audit::Row;
use crate::formats::logs::fields::LogField;
use crate::formats::logs::record::Record;
use crate::model::attempt::Side;
use crate::model::hash::hash;
use crate::model::outcome::Outcome;

/// Spans past this many on one side are not paired.
const MOST_SPANS: usize = 1 << 20;

/// One side's entry for a request.
struct LoggedSpan {
    /// The same on both sides.
    id: u64,
    line: u64,
    file: u16,
    is_refused: bool,
}

#[derive(Default)]
pub struct SpanPairs {
    clients: Vec<LoggedSpan>,
    servers: Vec<LoggedSpan>,
}

impl SpanPairs {
    #[inline]
    pub fn observe(&mut self, row: &Row, record: &Record) {
        let (spans, field) = match record.span_side() {
            Some(Side::Client) => (&mut self.clients, LogField::SpanId),
            Some(Side::Server) => (&mut self.servers, LogField::ParentId),
            None => return,
        };
        // A mesh passes one id on to the calls that a request causes.
        let in_mesh =
            || Some(hash((record.get(LogField::MeshId)?, record.get(LogField::MeshHost), record.get(LogField::Path))));
        if let Some(id) = record.get(field).map(hash).or_else(in_mesh).filter(|_| spans.len() < MOST_SPANS) {
            let is_refused = row.attempt.outcome == Outcome::Refused;
            spans.push(LoggedSpan { id, line: row.line, file: row.file, is_refused });
        }
    }

    /// The file and line of each entry that the other side has too. The client's entries name the job and so are kept,
    /// unless something between the two retried, and hid a refusal from them.
    pub fn repeats(&self) -> HashSet<(u16, u64)> {
        let ids = |spans: &[LoggedSpan]| spans.iter().map(|span| span.id).collect::<HashSet<_>>();
        let mut shown: HashMap<_, _> = self.clients.iter().map(|span| (span.id, 0_i64)).collect();
        for (spans, change) in [(&self.clients, 1), (&self.servers, -1)] {
            spans
                .iter()
                .filter(|span| span.is_refused)
                .for_each(|span| _ = shown.entry(span.id).and_modify(|shown| *shown += change));
        }
        let hides_refusals = shown.values().any(|&refusals| refusals < 0);
        let [kept, others] =
            if hides_refusals { [&self.servers, &self.clients] } else { [&self.clients, &self.servers] };
        let kept = ids(kept);
        others.iter().filter(|span| kept.contains(&span.id)).map(|span| (span.file, span.line)).collect()
    }
}
