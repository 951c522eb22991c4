//! Records and judges what the mock sees.

use crate::analysis::retries::{Linker, RequestPrint};
use crate::engine::mock::{Incoming, Unmatched};
use crate::formats::results::{Finished, Recording};
use crate::model::attempt::{Attempt, Vantage};
use crate::model::redact;
use crate::model::summary::Command;
use crate::model::time::Time;
use crate::net::metrics::Gauge;

pub struct MockRecorder {
    recording: Recording,
    linker: Linker,
    gauge: Gauge,
    unmatched: Unmatched,
}

impl MockRecorder {
    pub fn new(recording: Recording, gauge: Gauge) -> Self {
        Self { recording, linker: Linker::new(Vantage::SERVER), gauge, unmatched: Unmatched::default() }
    }

    pub fn saw(&mut self, incoming: Incoming<'_>, connection: u64, mut attempt: Attempt) {
        let (method, uri) = (incoming.head.method.as_str(), &incoming.head.uri);
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        self.linker.link(&mut attempt, RequestPrint::of(method, target, Some(incoming.body)).on_connection(connection));
        self.recording.observed(&mut attempt);
    }

    /// Notes a request that matched no operation. Its query is left out, and ids and tokens in its path.
    pub fn saw_unmatched(&mut self, incoming: Incoming<'_>, token: &[u8]) {
        self.unmatched.note(|| {
            let path = redact::route(incoming.head.uri.path(), str::from_utf8(token).ok());
            format!("{} {path}", incoming.head.method)
        });
    }

    pub fn flush(&mut self) {
        self.recording.flush();
        self.gauge.set(self.recording.stats.progress());
    }

    pub fn finish(self, end: Time) -> Finished {
        let mut finished = self.recording.finish(Command::Mock, end);
        finished.summary.assumptions.extend(self.unmatched.assumption());
        finished
    }
}
