//! Bringing a store of an earlier format to this release's.

use std::convert::Infallible;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::text::clean;

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// Beyond a lease, for the last heartbeat of a worker that has just been killed.
const LEASE_MARGIN: Duration = Duration::from_secs(1);
const MOST_NAMES: usize = 20;

/// A backend's part in [`migrate`].
#[async_trait]
pub trait Migrator: Send {
    /// Does the next part of the migration, for as long as that takes.
    ///
    /// The process may be killed at any point, and any number of others may be migrating too. The
    /// store must then still open whole. The first change must shut out earlier releases, in the same
    /// commit in which it finds that none of their workers is live.
    async fn step(&mut self) -> Result<Step>;
}

/// What came of a [step](Migrator::step).
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// These workers, at least one, are live. Nothing was changed, and nothing stays locked.
    Blocked(Vec<OldWorker>),
    /// There is more to do.
    Part {
        /// How much is done, in any unit.
        done: u64,
        /// How much there is in all.
        total: u64,
    },
    /// The store has this release's format.
    Done,
}

/// A live worker of an earlier format. One that is shut out cannot hand back its jobs.
#[derive(Clone, Debug, PartialEq)]
pub struct OldWorker {
    /// Its [name](super::WorkerInfo::name): its host and process id.
    pub name: String,
    /// Its [lease](super::WorkerInfo::lease).
    pub lease: Duration,
}

/// Migrates the store at `place`, and logs how far it has got every second. It has no time limit.
///
/// It waits one lease for old workers to go, and then fails with an [`Error::NotMigrated`] that names
/// them. If the future is dropped, a later call goes on from where the store then stands.
pub async fn migrate(place: &str, migrator: &mut dyn Migrator) -> Result<()> {
    let (began, percent) = (Instant::now(), Mutex::new(Some(0)));
    tracing::info!("migrating {place}");
    tokio::select! {
        biased;
        result = take_steps(place, migrator, &percent) => result?,
        never = report(place, began, &percent) => match never {},
    }
    tracing::info!("migrated {place} in {:.1} s", began.elapsed().as_secs_f64());
    Ok(())
}

/// `percent` is `None` while old workers are in the way.
async fn take_steps(
    place: &str,
    migrator: &mut dyn Migrator,
    percent: &Mutex<Option<u64>>,
) -> Result<()> {
    let mut blocked_since = None;
    loop {
        let workers = match migrator.step().await? {
            Step::Done => return Ok(()),
            Step::Part { done, total } => {
                *percent.lock() = Some((done.saturating_mul(100) / total.max(1)).min(99));
                continue;
            }
            Step::Blocked(workers) => workers,
        };
        *percent.lock() = None;
        let since = *blocked_since.get_or_insert_with(|| {
            tracing::warn!(
                "waiting for workers of an earlier release to stop: {}",
                names(&workers)
            );
            Instant::now()
        });
        let lease = workers.iter().map(|worker| worker.lease).max().unwrap_or_default();
        if since.elapsed() > lease.saturating_add(LEASE_MARGIN) {
            let message = format!(
                "{place} was not migrated, because workers of an earlier release are using it: {}. \
                 Nothing was changed. Stop them, and try again",
                names(&workers)
            );
            return Err(Error::NotMigrated { message });
        }
        sleep(LOOK_INTERVAL).await;
    }
}

async fn report(place: &str, began: Instant, percent: &Mutex<Option<u64>>) -> Infallible {
    loop {
        sleep(REPORT_INTERVAL).await;
        let percent = *percent.lock();
        if let Some(percent) = percent {
            tracing::info!("migrating {place}: {percent}% after {} s", began.elapsed().as_secs());
        }
    }
}

fn names(workers: &[OldWorker]) -> String {
    let mut names: Vec<_> = workers.iter().map(|worker| clean(&worker.name)).collect();
    names.sort();
    names.dedup();
    if names.len() > MOST_NAMES {
        let more = names.split_off(MOST_NAMES).len();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Script<F>(F);

    #[async_trait]
    impl<F: FnMut() -> Step + Send> Migrator for Script<F> {
        async fn step(&mut self) -> Result<Step> {
            Ok(self.0())
        }
    }

    fn blocked(leases: &[Duration]) -> Step {
        let worker = |(pid, &lease)| OldWorker { name: format!("web\u{1b}:{pid}"), lease };
        Step::Blocked((7..).zip(leases).map(worker).collect())
    }

    #[tokio::test]
    async fn it_goes_on_once_the_old_workers_have_gone() {
        let part = Step::Part { done: 0, total: 0 };
        let mut steps = [blocked(&[Duration::MAX]), part, Step::Done].into_iter();
        migrate("the store", &mut Script(|| steps.next().unwrap())).await.unwrap();
        assert_eq!(steps.next(), None);
    }

    #[tokio::test]
    async fn workers_that_outlast_the_longest_lease_are_named() {
        let (began, longest) = (Instant::now(), Duration::from_millis(500));
        let mut script = Script(|| blocked(&[Duration::ZERO, longest]));
        let error = migrate("the store", &mut script).await.unwrap_err();
        assert!(began.elapsed() > longest + LEASE_MARGIN);
        assert!(matches!(error, Error::NotMigrated { .. }));
        let message = error.to_string();
        assert!(message.contains(":7, web") && message.contains(":8."), "{message}");
        assert!(!message.contains('\u{1b}'), "{message}");
    }
}
