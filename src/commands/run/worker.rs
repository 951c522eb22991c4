//! The real-time driver: one thread that sends what its client asks for, when it asks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};

use tokio::sync::Notify;

use super::generator::{Generator, InFlight};
use crate::formats::scenario::Scenario;
use crate::model::outcome::Fault;
use crate::model::policy::{Operation, Wire};
use crate::model::time::{Span, Time};
use crate::net::alarm::Alarm;
use crate::net::client::{BodyLimits, Connector, HttpClient, Outgoing};
use crate::net::clock;
use crate::net::metrics::Gauge;
use crate::net::signals::Interrupt;

/// Waking costs as much as a request, so calls that are due closer together than this share a wake-up.
const TICK: Span = Span::from_millis(1);
/// How often results reach the disk and the progress line.
const HOUSEKEEPING: Span = Span::from_millis(250);
/// The driver wakes at least this often, so a wake-up that is later than this shows that the process stood still.
const HEARTBEAT: Span = Span::from_millis(50);

/// A task that sends one attempt at a time.
#[derive(Default)]
struct SenderTask {
    flight: Option<InFlight>,
    /// Until the task picks it up.
    request: Option<Outgoing>,
    waker: Option<Waker>,
}

struct WorkerState {
    generator: Generator,
    senders: Vec<SenderTask>,
    /// The last to finish goes first, so that few connections do most of the work.
    idle: Vec<usize>,
    /// When the driver means to look again.
    alarm_at: Time,
}

struct Worker {
    /// `None` once the run is over.
    state: RefCell<Option<Box<WorkerState>>>,
    client: HttpClient,
    /// By operation.
    limits: Vec<BodyLimits>,
    timeout: Span,
    /// Wakes the driver when an answer has changed its plans.
    replan: Notify,
}

impl WorkerState {
    /// Hands out what can be sent. Only the driver takes up what time has made due, which keeps sends in batches.
    fn send(&mut self, shared: &Rc<Worker>, mut now: Time, with_due: bool) {
        // A driver that is far behind still has to let answers in.
        for _ in 0..1024 {
            let client = &mut self.generator.client;
            let Some(dispatch) = (if with_due { client.poll(now) } else { client.ready(now) }) else { return };
            let Some((flight, request)) = self.generator.open(dispatch) else { continue };
            let index = self.idle.pop().unwrap_or_else(|| {
                tokio::task::spawn_local(send_each(Rc::clone(shared), self.senders.len()));
                self.senders.push(SenderTask::default());
                self.senders.len() - 1
            });
            let sender = &mut self.senders[index];
            (sender.flight, sender.request) = (Some(flight), Some(request));
            sender.waker.iter().for_each(Waker::wake_by_ref);
            now = clock::now();
        }
        shared.replan.notify_one();
    }

    fn cancel_all(&mut self, now: Time) {
        for flight in self.senders.iter_mut().filter_map(|sender| sender.flight.take()) {
            self.generator.close(&flight, Err(Fault::Cancelled), now);
        }
    }
}

async fn send_each(shared: Rc<Worker>, index: usize) {
    // Putting one timer off is far cheaper than setting a new one.
    let mut deadline = std::pin::pin!(tokio::time::sleep(shared.timeout.into()));
    loop {
        let (request, sent, operation) = poll_fn(|context| {
            let mut state = shared.state.borrow_mut();
            let Some(sender) = state.as_mut().map(|state| &mut state.senders[index]) else { return Poll::Pending };
            if let Some((request, flight)) = sender.request.take().zip(sender.flight) {
                return Poll::Ready((request, flight.dispatch.sent, flight.dispatch.call.operation));
            }
            sender.waker.get_or_insert_with(|| context.waker().clone());
            Poll::Pending
        })
        .await;
        deadline.as_mut().reset(clock::instant(sent + shared.timeout));
        let limits = shared.limits[operation.index()];
        let answer = shared.client.exchange_by(&request, limits, deadline.as_mut(), shared.timeout).await;
        let (now, mut state) = (clock::now(), shared.state.borrow_mut());
        let Some(state) = state.as_mut() else { return };
        if let Some(flight) = state.senders[index].flight.take() {
            state.generator.close(&flight, answer, now);
        }
        state.idle.push(index);
        state.send(&shared, now, false);
        state.generator.post(now);
        let client = &state.generator.client;
        if client.next_wake() + TICK < state.alarm_at || client.is_done() || client.halt().is_some() {
            shared.replan.notify_one();
        }
    }
}

/// Drives the client until its calls have ended or its time is up.
pub async fn drive(
    generator: Generator,
    connector: Connector,
    scenario: &Scenario,
    interrupt: &Interrupt,
    gauge: &Gauge,
) -> io::Result<Generator> {
    let alarm = Alarm::new()?;
    let state = WorkerState { generator, senders: Vec::new(), idle: Vec::new(), alarm_at: Time::NEVER };
    let usual = if scenario.policy.wire.reads_bodies() { Wire::TELLING_BYTES } else { 0 };
    let limits = |operation: &Operation| BodyLimits {
        most: scenario.max_body,
        keep: if operation.reads_answers() { usize::MAX } else { usual },
    };
    let shared = Rc::new(Worker {
        state: RefCell::new(Some(Box::new(state))),
        client: HttpClient::new(connector),
        limits: scenario.policy.operations.iter().map(limits).collect(),
        timeout: scenario.workload.timeout,
        replan: Notify::new(),
    });
    let (mut stop, mut abort) =
        (std::pin::pin!(interrupt.stop.cancelled()), std::pin::pin!(interrupt.abort.cancelled()));
    let (mut is_stopped, mut is_aborted, mut housekeeping_at) = (false, false, Time::EPOCH);
    loop {
        let Some(mut state) = shared.state.take() else { unreachable!("only the driver takes the state") };
        let now = clock::now();
        let late = now - state.alarm_at.max(state.generator.recording.stats.start());
        if late > HEARTBEAT {
            // The pause may have begun at any time since the wake-up before.
            state.generator.pauses.ended(late + HEARTBEAT, now);
        }
        if is_stopped {
            state.generator.client.stop(now);
        }
        state.send(&shared, now, true);
        let is_over = is_aborted || state.generator.client.is_out_of_time(now);
        if is_over {
            state.generator.client.stop(now);
            state.cancel_all(now);
        }
        state.generator.post(now);
        if now >= housekeeping_at {
            housekeeping_at = now + HOUSEKEEPING;
            state.generator.recording.flush();
            gauge.set(state.generator.recording.stats.progress());
        }
        if state.generator.client.halt().is_some() || state.generator.recording.has_lost_results() {
            interrupt.stop.cancel();
        }
        if is_over || state.generator.client.is_done() {
            return Ok(state.generator);
        }
        let alarm_at = state.generator.client.next_wake().clamp(now + TICK, now + HEARTBEAT);
        state.alarm_at = alarm_at;
        shared.state.replace(Some(state));
        tokio::select! {
            biased;
            () = &mut stop, if !is_stopped => is_stopped = true,
            () = &mut abort, if is_stopped => is_aborted = true,
            rang = alarm.ring_at(alarm_at) => rang?,
            () = shared.replan.notified() => tokio::task::yield_now().await,
        }
    }
}
