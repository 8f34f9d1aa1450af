//! Stops a worker that was to work only until its queues hold no unfinished job, and judges the batch.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::control::Control;
use super::observer::Need;
use super::settings::Settings;
use crate::stop::Event;
use crate::{CancelCause, Client, Filter, JobRecord, JobState, Phase, Result, StopCause};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

const UNDONE: [JobState; 2] = [JobState::Failed, JobState::Cancelled];

enum Standing {
    Unfinished,
    /// With the reason, if it did not succeed.
    Finished(Option<String>),
}

pub(super) async fn watch(control: &Control, client: &Client) -> Infallible {
    let stop = &control.shared.stop;
    stop.reached(Phase::Running).await;
    while let Some(verdict) = &control.settings.batch
        && stop.phase() == Phase::Running
    {
        let began = Instant::now();
        let standing = look(control, client).await;
        // Looking may take a tenth of the time.
        let pause = if standing.is_some() { began.elapsed() * 9 } else { AFTER_FAILURE };
        if let Some(Standing::Finished(fault)) = standing {
            verdict.give(fault);
            stop.handle(Event::Stop(StopCause::Done));
        }
        tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
    }
    std::future::pending().await
}

/// On the application's runtime, since the client's connections may be lent by its pool.
async fn look(control: &Control, client: &Client) -> Option<Standing> {
    let mut task = JoinSet::new();
    let standing = standing(client.clone(), Arc::clone(&control.settings));
    task.spawn_on(standing, &control.shared.application);
    // A runtime that has dropped the task has begun the stop too.
    let standing = task.join_next().await?.ok()?;
    control.observer.call("count", Need::Upkeep, standing)
}

/// Asks the store and not this worker, so that other workers' jobs and earlier runs count too.
async fn standing(client: Client, settings: Arc<Settings>) -> Result<Standing> {
    // One count sees all the queues at one moment, so a job that passes work on is never missed.
    let counts = client.counts().await?;
    let holds = |queue: &String, state: JobState| counts.in_queue(queue, state) > 0;
    let mut unfinished = JobState::ALL.iter().filter(|state| !state.is_final());
    if unfinished.any(|&state| settings.queues.keys().any(|queue| holds(queue, state))) {
        return Ok(Standing::Unfinished);
    }
    for queue in settings.queues.keys().filter(|q| UNDONE.iter().any(|&state| holds(q, state))) {
        if let Some(job) = first_undone(&client, queue).await? {
            let (id, state) = (job.id(), job.state());
            return Ok(Standing::Finished(Some(format!(
                "job {id} of queue {queue:?} is {state}; retry or delete it, and any others that \
                 are failed or cancelled there"
            ))));
        }
    }
    Ok(Standing::Finished(None))
}

/// A job that was replaced does not count, since another has taken over its work.
async fn first_undone(client: &Client, queue: &str) -> Result<Option<JobRecord>> {
    let counts = |job: &JobRecord| !matches!(job.cancel_cause(), Some(CancelCause::Replaced(_)));
    let mut page = Some(UNDONE.into_iter().fold(Filter::new().queue(queue), Filter::state));
    while let Some(filter) = page {
        let found = client.list(filter.clone()).await?;
        page = found.next().map(|id| filter.before(id));
        if let Some(job) = found.into_items().into_iter().find(counts) {
            return Ok(Some(job));
        }
    }
    Ok(None)
}
