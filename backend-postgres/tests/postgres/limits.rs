//! Many workers and enqueuers at once, half of whose writes are in transactions.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::Executor;
use winddown_core::store::{AdminStore, JobStore, QueueSetting, Write};
use winddown_core::{JobId, JobState};

use crate::support::*;

const ENQUEUERS: usize = 3;
const JOBS_EACH: usize = 40;
const CONCURRENCY: u32 = 3;

#[tokio::test]
async fn no_limit_is_exceeded_and_no_job_is_stranded() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    store.configure("default", QueueSetting::Concurrency(Some(CONCURRENCY))).await?;
    let enqueued = Mutex::new(Vec::<JobId>::new());
    // The keys of runs, from after their claims until before their settlements.
    let running = Mutex::new(BTreeSet::new());

    let enqueuer = async |seed: usize| {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut connection = database.connection().await?;
        for _ in 0..JOBS_EACH {
            let mut job = keyed(&random.u8(..5).to_string());
            let parents: Vec<_> = enqueued.lock().unwrap().iter().rev().take(2).copied().collect();
            if !parents.is_empty() && random.u8(..3) == 0 {
                job.parents = dependant(&parents).parents;
            }
            if random.bool() {
                connection.execute("BEGIN").await?;
                write(&store, &mut connection, Write::Enqueue(vec![job.clone()])).await?;
                connection.execute("COMMIT").await?;
            } else {
                add(&store, job.clone()).await?;
            }
            enqueued.lock().unwrap().push(job.id);
        }
        anyhow::Ok(())
    };
    let worker = async |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (worker, mut connection) = (join(&store).await?, database.connection().await?);
        let mut number = 0;
        loop {
            number += 1;
            let Some(run) = claim(&*worker, number, 1).await?.pop() else {
                let counts = store.counts(&[]).await?;
                let done = counts.iter().find(|count| count.state == JobState::Completed);
                if done.is_some_and(|count| count.jobs == (ENQUEUERS * JOBS_EACH) as u64) {
                    return anyhow::Ok(());
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
                continue;
            };
            let job = store.job(run.job).await?.unwrap();
            let key = job.key.unwrap().name;
            assert!(running.lock().unwrap().insert(key.clone()), "two jobs of key {key} run");
            for parent in job.parents {
                assert_eq!(state(&store, parent).await?, JobState::Completed);
            }
            let counts = store.counts(&[]).await?;
            let at_once = counts.iter().find(|count| count.state == JobState::Running).unwrap();
            assert!(at_once.jobs <= CONCURRENCY.into(), "{counts:?}");
            running.lock().unwrap().remove(&key);

            if random.bool() {
                connection.execute("BEGIN").await?;
                write(&store, &mut connection, Write::Settle(completion(&run))).await?;
                connection.execute("COMMIT").await?;
                continue;
            }
            while state(&store, run.job).await? == JobState::Running {
                number += 1;
                worker.exchange(settling(number, vec![completion(&run)])).await?;
            }
        }
    };
    let all = async {
        let enqueuers = try_join_all((0..ENQUEUERS).map(enqueuer));
        tokio::try_join!(enqueuers, try_join_all((0..6).map(worker)))
    };
    soon("every job", all).await??;
    claim(&*join(&store).await?, 1, 1).await?;
    database.check_tidy().await
}
