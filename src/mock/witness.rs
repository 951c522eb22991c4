//! Records and judges what the mock sees.

use std::collections::BTreeSet;

use super::api::Incoming;
use crate::attempt::{Attempt, Vantage};
use crate::judge::{Linker, Look};
use crate::live::Gauge;
use crate::report::words::{clipped, listed};
use crate::results::{Finished, Recording};
use crate::summary::Command;
use crate::time::Time;

const MOST_UNMATCHED: usize = 50;

pub struct Witness {
    recording: Recording,
    linker: Linker,
    gauge: Gauge,
    /// The method and path of requests that matched no operation.
    unmatched: BTreeSet<String>,
}

impl Witness {
    pub fn new(recording: Recording, gauge: Gauge) -> Self {
        Self { recording, linker: Linker::new(Vantage::SERVER), gauge, unmatched: BTreeSet::new() }
    }

    pub fn saw(&mut self, incoming: Incoming<'_>, mut attempt: Attempt) {
        let (method, uri) = (incoming.head.method.as_str(), &incoming.head.uri);
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        self.linker.link(&mut attempt, Look::of(method, target, Some(incoming.body)));
        self.recording.observed(&mut attempt);
    }

    /// Notes a request that matched no operation. Its query is left out and its token masked.
    pub fn saw_unmatched(&mut self, incoming: Incoming<'_>, token: &[u8]) {
        if self.unmatched.len() < MOST_UNMATCHED {
            let (path, token) = (incoming.head.uri.path(), String::from_utf8_lossy(token));
            let path = if token.len() < 4 { path.to_owned() } else { path.replace(&*token, "[key]") };
            self.unmatched.insert(clipped(&format!("{} {path}", incoming.head.method), 100));
        }
    }

    pub fn flush(&mut self) {
        self.recording.flush();
        self.gauge.set(self.recording.stats.progress());
    }

    pub fn finish(self, end: Time) -> Finished {
        let mut finished = self.recording.finish(Command::Mock, end);
        if !self.unmatched.is_empty() {
            finished.summary.assumptions.push(format!(
                "These requests match no operation, so they spent only the limits that count every kind: {}.",
                listed(self.unmatched, MOST_UNMATCHED)
            ));
        }
        finished
    }
}
