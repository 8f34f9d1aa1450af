//! Stops a worker that was to work only until its queues hold no unfinished job.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::control::Control;
use super::observer::Need;
use crate::stop::Event;
use crate::{Client, Counts, JobState, Phase, StopCause};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) async fn watch(control: &Control, client: &Client) -> Infallible {
    let (settings, stop) = (&control.settings, &control.shared.stop);
    stop.reached(Phase::Running).await;
    while settings.stop_when_done && stop.phase() == Phase::Running {
        // One count sees all the queues at one moment, so a job that passes work on is never missed.
        let began = Instant::now();
        let counts = count(control, client).await;
        let is_done = |counts: Counts| {
            let mut unfinished = JobState::ALL.iter().filter(|state| !state.is_final());
            unfinished.all(|&state| settings.queues.keys().all(|q| counts.in_queue(q, state) == 0))
        };
        // Counting may take a tenth of the time.
        let pause = if counts.is_some() { began.elapsed() * 9 } else { AFTER_FAILURE };
        if counts.is_some_and(is_done) {
            stop.handle(Event::Stop(StopCause::Done));
        }
        tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
    }
    std::future::pending().await
}

/// On the application's runtime, since the client's connections may be lent by its pool.
async fn count(control: &Control, client: &Client) -> Option<Counts> {
    let (mut task, client) = (JoinSet::new(), client.clone());
    task.spawn_on(async move { client.counts().await }, &control.shared.application);
    // A runtime that has dropped the task has begun the stop too.
    let counts = task.join_next().await?.ok()?;
    control.observer.call("count", Need::Upkeep, counts)
}
