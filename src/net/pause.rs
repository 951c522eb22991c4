//! Notices when this process stands still, as it does when it is stopped or its machine is starved.

use std::cell::Cell;
use std::rc::Rc;

use rustix::time::{ClockId, clock_gettime};

use super::clock;
use crate::model::summary::{Command, Conclusion, Summary};
use crate::model::time::{Span, Time};

const HEARTBEAT: Span = Span::from_millis(100);

/// The CPU time that this thread has taken.
pub fn thread_time() -> Span {
    let cpu = clock_gettime(ClockId::ThreadCPUTime);
    Span::from_secs(cpu.tv_sec as u64) + Span::from_nanos(cpu.tv_nsec as u64)
}

/// For a command that serves others. The generator of `run` goes by its own schedule instead.
pub struct PauseWatch {
    /// The clock and the thread's time at the last beat.
    last: Cell<(Time, Span)>,
    longest: Cell<Span>,
}

impl PauseWatch {
    /// Needs a local runtime.
    pub fn start() -> Rc<Self> {
        let watch = Rc::new(Self { last: Cell::new((clock::now(), thread_time())), longest: Cell::default() });
        let watched = Rc::downgrade(&watch);
        tokio::task::spawn_local(async move {
            while watched.upgrade().map(|watch| watch.beat()).is_some() {
                tokio::time::sleep(HEARTBEAT.into()).await;
            }
        });
        watch
    }

    /// Time that the thread spent at work is no pause.
    fn beat(&self) {
        let (now, worked) = (clock::now(), thread_time());
        let (before, worked_before) = self.last.replace((now, worked));
        self.longest.update(|longest| longest.max(now - before - (worked - worked_before)));
    }

    /// Takes the blame for what went wrong, if there was a pause that could have caused it.
    pub fn excuse(&self, summary: &mut Summary) {
        self.beat();
        // A check drops connections on purpose.
        let has_errors = summary.total.attempts.errors > 0 || summary.statuses.contains_key("502");
        let went_wrong =
            summary.conclusion() == Conclusion::Failed || (has_errors && summary.command != Command::Check);
        if went_wrong && self.longest.get() >= Summary::TELLING_PAUSE + HEARTBEAT {
            summary.paused_s = self.longest.get().secs_f64();
        }
    }
}
