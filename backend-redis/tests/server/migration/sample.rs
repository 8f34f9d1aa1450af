//! A store with all that the migration must change, as changes that either format can make.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use winddown_core::JobState::{self, Completed, Failed};
use winddown_core::store::{
    Action, AdminStore, Due, Entry, Exchange, JobStore, Key, NewJob, Next, Settlement, UniqueKey,
    Want, WorkerInfo,
};
use winddown_core::{JobId, WorkerId};
use winddown_redis::RedisStore;

use super::format_1::{Format1, WORKER_NAME};
use crate::features::{after, job_with};
use crate::support::{PATIENCE, new_job};

/// What `cjson` would round, turn into `{}`, reorder or refuse.
pub(super) const AWKWARD: &str = r#"{"z":9007199254740993, "a":[],"n":"\u0000\ud800é","e":1e400}"#;
const DAY: Duration = Duration::from_secs(86_400);
/// More than one script unblocks.
pub(super) const FAN: usize = 2100;

pub(super) enum Change {
    Enqueue(Vec<NewJob>),
    /// Claims the ready jobs of the default queue.
    ClaimAll,
    Save(JobId, &'static str),
    Finish(JobId, JobState, Duration),
    Cancel(JobId, Duration),
    Prune,
}

pub(super) struct Sample {
    worker: WorkerId,
    changes: Vec<Change>,
    /// A running job, whose arguments, options and checkpoint are all awkward.
    pub(super) awkward: JobId,
    /// Running jobs whose cancel was requested: one with a unique key, and one with a window too.
    pub(super) cancelled: [NewJob; 2],
    /// A completed parent that has expired.
    pub(super) expired: JobId,
    /// Its dependants: one that failed, which format 1 has forgotten, and one that is scheduled.
    pub(super) dependants: [JobId; 2],
    /// A completed job, and a dependant of it that another parent cancelled at its enqueue.
    pub(super) untied: [JobId; 2],
}

impl Sample {
    pub(super) fn new() -> Self {
        // A fixed due time, so that the two formats' lanes can be compared.
        let due = |job: NewJob| NewJob { due: Due::At(1), ..job };
        let elsewhere = |job: NewJob| NewJob { queue: "other".into(), ..due(job) };
        let unique = |digit: &str, window| {
            let unique = UniqueKey::builder().key(digit.repeat(32)).maybe_window(window).build();
            due(job_with(|job| job.unique = Some(unique)))
        };
        let options = [
            (r#"{"at_most_once":true}"#, true),
            (r#"{"max_crashes":0}"#, true),
            (r#"{"max_crashes":1,"metadata":{"a":"\u0000"}}"#, true),
            (r#"{"max_crashes":10}"#, false),
            (r#"{"max_crashes":2,"at_most_once":false}"#, false),
            (r#"{"metadata":{"a":"\"at_most_once\":true"}}"#, false),
        ];
        let mut others = Vec::from(options.map(|(text, never_ahead)| {
            elsewhere(NewJob { options: Some(text.into()), never_ahead, ..new_job() })
        }));
        others.push(NewJob { queue: r#""at_most_once":true"#.into(), ..due(new_job()) });
        let key = Some(Key { name: "key".into(), limit: 1 });
        let keyed = NewJob { key, ..others[0].clone() };
        others.extend([(); 2].map(|()| NewJob { id: JobId::generate(), ..keyed.clone() }));

        let text = || AWKWARD.to_owned();
        let awkward = NewJob { args: text(), options: Some(text()), ..due(new_job()) };
        let cancelled = [unique("0", None), unique("1", Some(DAY))];
        let [expired, completed, failed] = [(); 3].map(|()| due(new_job()));
        let forgotten = due(after(vec![expired.id], Some(DAY)));
        let scheduled = NewJob { due: Due::At(1 << 45), ..after(vec![expired.id], Some(DAY)) };
        let untied = due(after(vec![failed.id, completed.id], Some(DAY)));
        let fan_parent = elsewhere(new_job());
        let fan = (0..FAN)
            .map(|_| NewJob { queue: "fan".into(), ..due(after(vec![fan_parent.id], None)) });

        let first = [&awkward, &expired, &completed, &failed, &forgotten, &scheduled, &fan_parent];
        let jobs = first.into_iter().chain(&cancelled).cloned().chain(others).chain(fan);
        let changes = vec![
            Change::Enqueue(jobs.collect()),
            Change::ClaimAll,
            Change::Save(awkward.id, AWKWARD),
            Change::Save(failed.id, "1"),
            Change::Finish(expired.id, Completed, Duration::ZERO),
            Change::Finish(completed.id, Completed, DAY),
            Change::Finish(failed.id, Failed, DAY),
            Change::ClaimAll,
            Change::Finish(forgotten.id, Failed, DAY),
            Change::Enqueue(vec![untied.clone()]),
            Change::Prune,
            Change::Cancel(cancelled[0].id, DAY),
            Change::Cancel(cancelled[1].id, DAY),
            Change::Cancel(fan_parent.id, DAY),
        ];
        Self {
            worker: WorkerId::generate(),
            changes,
            awkward: awkward.id,
            cancelled,
            expired: expired.id,
            dependants: [forgotten.id, scheduled.id],
            untied: [completed.id, untied.id],
        }
    }

    /// Writes it in format 1, and returns the client that did, which is still connected.
    pub(super) fn write_old(&self, url: &str) -> Result<Format1> {
        let mut old = Format1::connect(url, self.worker)?;
        old.make(&self.changes)?;
        Ok(old)
    }

    pub(super) async fn write_new(&self, store: &RedisStore) -> Result<()> {
        let info = WorkerInfo::builder().id(self.worker).name(WORKER_NAME).lease(PATIENCE);
        let info = info.queues(vec!["default".into()]).kinds(vec!["raw".into()]);
        let (worker, mut tokens) = (store.join(Arc::new(info.build())).await?, HashMap::new());
        for (number, change) in (1..).zip(&self.changes) {
            let mut exchange = Exchange::builder().number(number).build();
            match *change {
                Change::Enqueue(ref jobs) => {
                    ensure!(store.enqueue(jobs[..].into()).await?.is_empty());
                    continue;
                }
                Change::Cancel(id, keep) => {
                    ensure!(store.change(&[id], &[], Action::Cancel { keep }).await? == [id]);
                    continue;
                }
                Change::Prune => {
                    worker.prune(1000).await?;
                    continue;
                }
                Change::ClaimAll => {
                    exchange.wants.push(Want::builder().queue("default").limit(1000).build());
                }
                Change::Save(job, text) => {
                    let (token, text) = (tokens[&job], text.into());
                    exchange.entries.push(Entry {
                        job,
                        token,
                        text,
                        replaces: true,
                        advanced: false,
                    });
                }
                Change::Finish(job, state, keep) => {
                    let settlement = Settlement::builder().job(job).token(tokens[&job]);
                    let next = Next::Finish { state, output: None, keep };
                    exchange.settlements.push(settlement.next(next).build());
                }
            }
            let claimed = worker.exchange(Arc::new(exchange)).await?.claimed;
            tokens.extend(claimed.into_iter().map(|job| (job.claim.job, job.claim.token)));
        }
        Ok(())
    }
}
