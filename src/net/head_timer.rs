//! hyper's timer for a request's head. It is put off after every request, so here that only notes the new time.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use hyper::rt::{Sleep, Timer};

pub struct HeadTimer;

struct HeadDeadline {
    deadline: Instant,
    /// Never later than the deadline. It is set anew only when it goes off.
    alarm: Pin<Box<tokio::time::Sleep>>,
    wakes: Waker,
}

impl Timer for HeadTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        let alarm = Box::pin(tokio::time::sleep_until(deadline.into()));
        Box::pin(HeadDeadline { deadline, alarm, wakes: Waker::noop().clone() })
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<HeadDeadline>() {
            Some(mut own) if own.deadline <= deadline => own.deadline = deadline,
            _ => *sleep = self.sleep_until(deadline),
        }
    }
}

impl Sleep for HeadDeadline {}

impl Future for HeadDeadline {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.wakes.will_wake(context.waker()) && !self.alarm.is_elapsed() {
            return Poll::Pending;
        }
        self.wakes.clone_from(context.waker());
        loop {
            // The runtime must not cut this poll short, since the next may be skipped.
            ready!(Pin::new(&mut tokio::task::unconstrained(self.alarm.as_mut())).poll(context));
            let deadline = self.deadline.into();
            if self.alarm.deadline() >= deadline {
                return Poll::Ready(());
            }
            self.alarm.as_mut().reset(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_that_is_moved_ends_at_its_last_time() {
        crate::net::clock::runtime().unwrap().block_on(async {
            for (first, last) in [(5, 40), (3_600_000, 20)] {
                let [first, last] = [first, last].map(|millis| Instant::now() + Duration::from_millis(millis));
                let mut sleep = HeadTimer.sleep_until(first);
                let _ = std::future::poll_fn(|context| Poll::Ready(sleep.as_mut().poll(context))).await;
                HeadTimer.reset(&mut sleep, last);
                sleep.await;
                assert!(Instant::now() >= last);
            }
        });
    }
}
