//! One run's mock on its connections: each request waits, is answered and is recorded in the program's time.

use std::cell::{RefCell, RefMut};
use std::io;
use std::rc::Rc;

use http::header::DATE;

use super::CheckSetup;
use crate::analysis::check::drilled_api::{DrilledApi, Visit};
use crate::analysis::check::run::Observed;
use crate::engine::headers;
use crate::model::attempt::JobId;
use crate::model::outcome::Outcome;
use crate::model::time::{Span, Time};
use crate::net::clock::ProgramClock;
use crate::net::server::{self, MOST_BODY_BYTES, Served};

pub struct RunMock {
    pub setup: Rc<CheckSetup>,

    pub clock: ProgramClock,
    pub job: JobId,
    /// Real time that the run may take beyond its time limit, however its drills go.
    pub grace: Span,
    pub is_virtual: bool,
    /// `None` once the run is over.
    pub api: RefCell<Option<DrilledApi>>,
}

/// Records a request when it is answered, and also when its sender leaves first.
struct OpenVisit<'a> {
    mock: &'a RunMock,
    visit: Visit,
    is_answered: bool,
}

impl Drop for OpenVisit<'_> {
    fn drop(&mut self) {
        let now = self.mock.clock.now();
        if let Some(attempt) =
            self.mock.api().ok().and_then(|mut api| api.leave(&mut self.visit, self.is_answered, now))
        {
            self.mock.setup.record.borrow_mut().attempt(self.mock.job, attempt);
        }
    }
}

impl RunMock {
    fn api(&self) -> io::Result<RefMut<'_, DrilledApi>> {
        RefMut::filter_map(self.api.borrow_mut(), Option::as_mut).map_err(|_| io::ErrorKind::ConnectionAborted.into())
    }

    pub async fn answer(&self, request: http::Request<server::RequestBody>) -> Served {
        let (head, body) = request.into_parts();
        let Some(body) = server::read_body(body, MOST_BODY_BYTES).await? else {
            return server::too_large();
        };

        let visit = self.api()?.arrive(&head, &body, self.clock.now());
        let mut open = OpenVisit { mock: self, visit, is_answered: false };
        self.clock.sleep_until(open.visit.decide_at).await;

        let mut handled = self.api()?.decide(&mut open.visit, &head, &body, self.clock.now());
        self.record_neighbours(&mut *self.api()?);
        if let Some(upstream) = &self.setup.upstream
            && handled.attempt.is_some_and(|attempt| attempt.outcome == Outcome::Success)
        {
            upstream.forward(&head, body, &mut handled, || self.clock.now()).await;
            let operation = handled.attempt.and_then(|attempt| attempt.operation);
            let login = operation.and_then(|id| self.setup.context.policy.operation(id).login.as_ref());
            handled.response.iter().for_each(|answer| self.setup.issued.borrow_mut().observe(answer, login));
        }
        self.api()?.settle(&mut open.visit, &mut handled);
        self.clock.sleep_until(open.visit.answer_at).await;
        open.is_answered = true;

        let mut response = handled.response.ok_or(io::ErrorKind::ConnectionAborted)?;
        headers::replace(response.headers_mut(), DATE, &self.clock.now().http_date());
        Ok(server::whole(response))
    }

    /// When to stop the program, as things stand.
    pub fn ends_at(&self) -> Option<Time> {
        self.api().ok()?.ends_at()
    }

    /// The real time that is not held against the program's time limit.
    pub fn waits_asked(&self) -> Span {
        self.grace + self.api().ok().filter(|_| !self.is_virtual).map_or(Span::ZERO, |api| api.time_added())
    }

    pub fn finish(&self, was_stopped: bool, ended: Time) -> Observed {
        let Some(mut api) = self.api.take() else { return Observed::default() };
        let seen = api.finish(was_stopped, ended);
        self.record_neighbours(&mut api);
        seen
    }

    fn record_neighbours(&self, api: &mut DrilledApi) {
        api.neighbours_attempts.drain(..).for_each(|attempt| self.setup.record.borrow_mut().beside(attempt));
    }
}
