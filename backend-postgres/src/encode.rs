//! Batches as arguments: one array for each field, in the order that the SQL takes them.

use std::time::Duration;

use sqlx::postgres::PgBindIterExt;
use winddown_core::JobState;
use winddown_core::store::{self, Checkpoint, Due, NewJob, Next, Settlement};

use crate::sql::Query;
use crate::uuid::Uuid;

/// A duration that the server can add to its clock without overflow.
pub(crate) fn millis(duration: Duration) -> i64 {
    store::millis(duration).min(i64::MAX / 2)
}

/// A number of rows. The cap leaves the SQL room to multiply it.
pub(crate) fn limit(limit: usize) -> i64 {
    i32::try_from(limit).unwrap_or(i32::MAX).into()
}

pub(crate) fn jobs(query: Query, jobs: &[NewJob]) -> Query {
    let due = jobs.iter().map(|job| match job.due {
        Due::At(time) => (Some(time), None),
        Due::After(delay) => (None, Some(millis(delay))),
    });
    query
        .bind(jobs.iter().map(|job| Uuid::from(job.id)).bind_iter())
        .bind(jobs.iter().map(|job| job.queue.as_str()).bind_iter())
        .bind(jobs.iter().map(|job| job.kind.as_str()).bind_iter())
        .bind(jobs.iter().map(|job| job.args.as_str()).bind_iter())
        .bind(jobs.iter().map(|job| job.options.as_deref()).bind_iter())
        .bind(jobs.iter().map(|job| job.priority).bind_iter())
        .bind(due.clone().map(|(time, _)| time).bind_iter())
        .bind(due.map(|(_, delay)| delay).bind_iter())
}

pub(crate) fn checkpoints(query: Query, all: &[Checkpoint]) -> Query {
    query
        .bind(all.iter().map(|one| Uuid::from(one.job)).bind_iter())
        .bind(all.iter().map(|one| Uuid::from(one.token.worker)).bind_iter())
        .bind(all.iter().map(|one| one.token.exchange).bind_iter())
        .bind(all.iter().map(|one| one.value.as_deref()).bind_iter())
        .bind(all.iter().map(|one| one.advanced).bind_iter())
}

pub(crate) fn settlements(query: Query, all: &[Settlement]) -> Query {
    let next = || all.iter().map(|one| Destination::from(&one.next));
    query
        .bind(all.iter().map(|one| Uuid::from(one.job)).bind_iter())
        .bind(all.iter().map(|one| Uuid::from(one.token.worker)).bind_iter())
        .bind(all.iter().map(|one| one.token.exchange).bind_iter())
        .bind(next().map(|next| next.state.as_str()).bind_iter())
        .bind(next().map(|next| next.delay).bind_iter())
        .bind(next().map(|next| next.keep).bind_iter())
        .bind(next().map(|next| next.output).bind_iter())
        .bind(all.iter().map(|one| one.tally.attempts).bind_iter())
        .bind(all.iter().map(|one| one.tally.interruptions).bind_iter())
        .bind(all.iter().map(|one| one.tally.crashes).bind_iter())
        .bind(all.iter().map(|one| one.tally.crash_streak).bind_iter())
        .bind(all.iter().map(|one| one.suspect).bind_iter())
        .bind(all.iter().map(|one| one.history.as_deref()).bind_iter())
}

/// A [`Next`] as columns.
struct Destination<'a> {
    state: JobState,
    delay: Option<i64>,
    keep: Option<i64>,
    output: Option<&'a str>,
}

impl<'a> From<&'a Next> for Destination<'a> {
    fn from(next: &'a Next) -> Self {
        let ready = Self { state: JobState::Ready, delay: None, keep: None, output: None };
        match next {
            Next::Requeue => ready,
            Next::Schedule(Duration::ZERO) => Self { delay: Some(0), ..ready },
            Next::Schedule(delay) => {
                Self { state: JobState::Scheduled, delay: Some(millis(*delay)), ..ready }
            }
            Next::Finish { state, output, keep } => Self {
                state: *state,
                delay: None,
                keep: Some(millis(*keep)),
                output: output.as_deref(),
            },
        }
    }
}
