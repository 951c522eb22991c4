//! One drill on one call: from the first forced answer until the call's content is through, or never is.

use std::collections::BTreeMap;
use std::ops::Range;

use super::drill::{Drill, DrillBounds, DrillTask};
use super::run::KNOWN_CALLS;
use crate::analysis::retries::drilled::{
    Baseline, HOLD, Likeness, Prints, ProgramRequest, Return, Sameness, hold_for, is_regrouped, likeness,
};
use crate::model::content::ContentValue;
use crate::model::policy::Rule;
use crate::model::summary::Finding;
use crate::model::time::{Span, Time};

#[derive(Clone, Debug)]
pub struct Episode {
    pub task: DrillTask,
    /// The requests that came while it had the program's attention.
    pub serials: Range<u64>,
    pub first: ProgramRequest,
    /// The undisturbed runs show this part of the job.
    pub is_familiar: bool,
    pub has_twins: bool,
    began: Time,
    /// The request that got the last forced answer: its serial number, itself and its prints.
    pub latest: (u64, ProgramRequest, Prints),
    /// When the last forced answer is given, or the program stopped waiting for it.
    pub answered: Time,
    pub forced: u32,
    last_wait: Span,
    /// How like it the most like request was that came while an answer was held.
    concurrent: Option<Sameness>,
    pub returned: Option<Return>,
    /// The values that belong to this call alone, and whether each has since got through.
    wanted: Vec<(ContentValue, bool)>,
    /// Other calls since the last forced answer's wait ended.
    pub calls_since: u64,
    pub findings: BTreeMap<Rule, Finding>,
    /// Its failure under this rule could be chance, and must show again.
    pub marginal: Option<Rule>,
}

impl Episode {
    pub fn begin(task: DrillTask, serial: u64, request: &ProgramRequest, baseline: &Baseline, now: Time) -> Self {
        let prints = baseline.prints(request);
        let wanted = baseline.values(request).filter(|&(_, calls)| calls == 1).map(|(value, _)| (value, false));
        Self {
            task,
            serials: serial..serial + 1,
            first: request.clone(),
            is_familiar: task.after < KNOWN_CALLS / 2 && !baseline.is_novel(prints),
            has_twins: baseline.twins(prints).is_some(),
            began: now,
            latest: (serial, request.clone(), prints),
            answered: now,
            forced: 0,
            last_wait: Span::ZERO,
            concurrent: None,
            returned: None,
            wanted: wanted.collect(),
            calls_since: 0,
            findings: BTreeMap::new(),
            marginal: None,
        }
    }

    /// Gives this request the drill's answer, and says when.
    pub fn force(
        &mut self,
        serial: u64,
        request: &ProgramRequest,
        baseline: &Baseline,
        bounds: &DrillBounds,
        now: Time,
    ) -> Time {
        self.latest = (serial, request.clone(), baseline.prints(request));
        let hold = match self.task.drill {
            Drill::LateAnswer => bounds.late_answer,
            _ if self.forced == 0 => hold_for(baseline.twins(self.latest.2)).unwrap_or(HOLD),
            Drill::Wait(..) => HOLD,
            _ => Span::ZERO,
        };
        (self.forced, self.answered) = (self.forced + 1, now + hold);
        self.answered
    }

    /// The wait that the last forced answer announced.
    pub fn told(&self) -> Span {
        self.task.drill.wait(self.forced.saturating_sub(1))
    }

    /// How long the next retry may fairly take: a client may round the wait up, and more than double its last.
    pub fn time_to_retry(&self) -> Span {
        self.told() * 2 + self.last_wait * 3
    }

    pub fn lasted(&self) -> Span {
        self.answered - self.began
    }

    pub fn likeness(&self, request: &ProgramRequest, prints: Prints, baseline: &Baseline) -> Option<Likeness> {
        let is_part = || request.operation == self.first.operation && is_regrouped(baseline, &self.first, request);
        likeness(baseline, (&self.latest.1, self.latest.2), (request, prints), self.is_familiar)
            .or_else(|| is_part().then_some(Likeness::Regrouped))
    }

    /// How a request of this likeness brings the call back, if it does.
    pub fn recognise(
        &mut self,
        request: &ProgramRequest,
        likeness: Likeness,
        baseline: &Baseline,
        now: Time,
    ) -> Option<Return> {
        let twin_level = baseline.twins(self.latest.2).map(|twins| twins.level);
        // A program may stop waiting for an answer without closing its connection.
        let has_timed_out =
            self.task.drill == Drill::LateAnswer && !likeness.may_be_twin(twin_level) && now >= self.began + HOLD;
        if now < self.answered && !has_timed_out {
            self.concurrent = likeness.sameness().into_iter().chain(self.concurrent).min();
            return None;
        }
        likeness.on_arrival(twin_level, self.concurrent, request.is_write())
    }

    /// Whether a retry that comes now meets the drill again.
    pub fn goes_on(&mut self, bounds: &DrillBounds, now: Time) -> bool {
        self.last_wait = now - self.answered;
        self.task.drill.goes_on(self.forced, now - self.began, self.last_wait, bounds)
    }

    /// Whether the program would not have made this request but for the drill.
    pub fn has_provoked(&self, request: &ProgramRequest, baseline: &Baseline) -> bool {
        self.is_familiar && baseline.is_novel(baseline.prints(request))
    }

    /// Takes a request that was carried out after the drill began.
    pub fn got_through(&mut self, request: &ProgramRequest, baseline: &Baseline) {
        let is_own_operation = request.operation == self.first.operation;
        if self.is_delivered() || (!is_own_operation && request.is_write() != self.first.is_write()) {
            return;
        }
        // Another operation carries the work only if the program turned to it because of the drill.
        let is_provoked = self.has_provoked(request, baseline);
        if is_own_operation || is_provoked || baseline.is_unusual(request.operation) {
            self.wanted.iter_mut().for_each(|(value, is_through)| *is_through |= request.content.has(value.hash));
        }
        // Smaller pages have other numbers, so a list that is asked for in a new way cannot be followed.
        let has_records = self.wanted.iter().any(|(value, _)| value.is_record);
        if is_own_operation && is_provoked && !request.is_write() && !has_records {
            self.returned = Some(Return::Whole);
        }
    }

    /// The values that must get through and have not, and how many there are in all. In a list each one counts;
    /// otherwise any one shows that the call was made again.
    pub fn missing(&self) -> (usize, usize) {
        let records = self.wanted.iter().filter(|(value, _)| value.is_record);
        match records.clone().count() {
            0 if self.wanted.is_empty() => (0, 0),
            0 => (usize::from(self.wanted.iter().all(|(_, is_through)| !is_through)), 1),
            all => (records.filter(|(_, is_through)| !is_through).count(), all),
        }
    }

    pub fn is_delivered(&self) -> bool {
        match (self.returned, self.missing()) {
            (Some(Return::Whole), _) | (Some(Return::InParts), (0, 0)) => true,
            (_, (missing, all)) => missing == 0 && all > 0,
        }
    }
}
