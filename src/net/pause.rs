//! Notices when this process stands still, as it does when it is stopped or its machine is starved.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustix::time::{ClockId, clock_gettime};

use super::clock;
use crate::model::summary::{Command, Conclusion, Summary};
use crate::model::time::{Span, Time};

const HEARTBEAT: Span = Span::from_millis(100);
/// A request that came this near to a pause may have been held up by it.
const NEAR: Span = Span::SECOND;
const MOST_PAUSES: usize = 1000;

/// The CPU time that this thread has taken.
pub fn thread_time() -> Span {
    let cpu = clock_gettime(ClockId::ThreadCPUTime);
    Span::from_secs(cpu.tv_sec as u64) + Span::from_nanos(cpu.tv_nsec as u64)
}

/// For a command that serves others. The generator of `run` goes by its own schedule instead.
pub struct PauseWatch {
    /// The clock and the thread's time at the last beat.
    last: Cell<(Time, Span)>,
    /// When each of the first pauses began and ended.
    pauses: RefCell<Vec<(Time, Time)>>,
}

impl PauseWatch {
    /// Needs a local runtime.
    pub fn start() -> Rc<Self> {
        let watch = Rc::new(Self { last: Cell::new((clock::now(), thread_time())), pauses: RefCell::default() });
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
        let mut pauses = self.pauses.borrow_mut();
        if now - before - (worked - worked_before) >= Summary::TELLING_PAUSE + HEARTBEAT && pauses.len() < MOST_PAUSES {
            pauses.push((before, now));
        }
    }

    /// Takes the blame for what went wrong, if there was a pause that could have caused it.
    pub fn excuse(&self, summary: &mut Summary) {
        self.beat();
        let has_errors = summary.total.attempts.errors > 0 || summary.statuses.contains_key("502");
        let went_wrong = match summary.command {
            // It drops connections on purpose, and its program may have timed out meanwhile.
            Command::Check => summary.conclusion() != Conclusion::Held,
            _ => summary.conclusion() == Conclusion::Failed || has_errors,
        };
        // A check's timeline is in its program's time, and that runs all along.
        let met_traffic = |&&(from, to): &&(Time, Time)| {
            summary.command == Command::Check
                || summary.timeline.has_attempts(from - NEAR - summary.started, to + NEAR - summary.started)
        };
        let longest = self.pauses.borrow().iter().filter(met_traffic).map(|&(from, to)| to - from).max();
        if let Some(longest) = longest.filter(|_| went_wrong) {
            summary.paused_s = longest.secs_f64();
        }
    }
}
