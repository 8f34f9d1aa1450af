use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redis::{Connection, FromRedisValue};
use tokio::time::{Instant, sleep, timeout};
use winddown_core::store::{
    Claim, Exchange, Expired, JobStore, NewJob, Next, Settlement, Want, WorkerInfo, WorkerStore,
};
use winddown_core::{Error, JobId, JobState, WorkerId};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

/// Far above what anything needs on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn connection(redis: &Redis) -> Result<Connection> {
    // No timeout: a read that has one fails when a signal arrives, as when another test's server ends.
    Ok(redis::Client::open(redis.url())?.get_connection()?)
}

/// Runs a command, given as words, on a connection of its own.
pub(crate) fn ask<T: FromRedisValue>(redis: &Redis, command: &str) -> Result<T> {
    let mut connection = connection(redis)?;
    let words: Vec<_> = command.split_whitespace().collect();
    redis::Cmd::new().arg(words).query(&mut connection).with_context(|| command.to_owned())
}

pub(crate) fn tell(redis: &Redis, command: &str) -> Result<()> {
    ask(redis, command)
}

pub(crate) fn port(redis: &Redis) -> u16 {
    redis.server().port()
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await.with_context(|| format!("while waiting until {what}"))? {
        ensure!(Instant::now() < deadline, "it never happened that {what}");
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Waits until the reply to `command` contains `text`.
pub(crate) async fn until_it_says(redis: &Redis, command: &str, text: &str) -> Result<()> {
    let what = format!("{command} says {text}");
    until(&what, async || Ok(ask::<String>(redis, command)?.contains(text))).await
}

/// The error in `result`, which must mention `cause` and show no password in any form.
pub(crate) fn refusal<T>(result: Result<T, Error>, cause: &str) -> Result<Error> {
    let Err(error) = result else { bail!("no error, where {cause:?} was expected") };
    ensure!(error.to_string().contains(cause), "{cause:?} is not in: {error}");
    let all = format!("{error} {error:?}");
    ensure!(!all.contains("s3cret") && !all.contains(Redis::password()), "a password is in: {all}");
    Ok(error)
}

pub(crate) fn new_job() -> NewJob {
    NewJob::builder().id(JobId::generate()).queue("default").kind("raw").args("{}").build()
}

pub(crate) async fn enqueue(store: &RedisStore) -> Result<JobId, Error> {
    let job = new_job();
    store.enqueue([job.clone()].into()).await.map(|_| job.id)
}

pub(crate) async fn state(store: &RedisStore, id: JobId) -> Result<Option<JobState>> {
    Ok(store.job(id).await?.map(|job| job.state))
}

pub(crate) async fn join(store: &RedisStore) -> Result<Box<dyn WorkerStore>, Error> {
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("test").lease(PATIENCE);
    store
        .join(Arc::new(info.queues(vec!["default".into()]).kinds(vec!["raw".into()]).build()))
        .await
}

pub(crate) fn claiming(number: i64) -> Arc<Exchange> {
    let want = Want::builder().queue("default").limit(1).build();
    Arc::new(Exchange::builder().number(number).wants(vec![want]).build())
}

pub(crate) fn completing(number: i64, claim: &Claim) -> Arc<Exchange> {
    let next = Next::Finish { state: JobState::Completed, output: None, keep: Duration::ZERO };
    let settlement = Settlement::builder().job(claim.job).token(claim.token).next(next).build();
    Arc::new(Exchange::builder().number(number).settlements(vec![settlement]).build())
}

/// Takes a job through an empty store, with a wake-up and every script on the way.
pub(crate) async fn exercise(store: &RedisStore) -> Result<()> {
    let worker = join(store).await?;
    let id = enqueue(store).await?;
    timeout(PATIENCE, worker.wait()).await.context("the worker was not woken")?;
    ensure!(store.counts(&[]).await?.len() == 1);
    let claimed = worker.exchange(claiming(1)).await?.claimed;
    ensure!(claimed.len() == 1 && state(store, id).await? == Some(JobState::Running));
    ensure!(worker.heartbeat(1).await?.live);
    ensure!(worker.leave(10).await?.len() == 1);
    ensure!(worker.rescue(Some(Expired::before(0)), 10).await?.len() == 1);
    let settlements = completing(2, &claimed[0].claim).settlements.clone();
    ensure!(worker.settle(settlements.into()).await?.stale.is_empty());
    ensure!(worker.leave(10).await?.is_empty());
    ensure!(worker.prune(10).await? == 1 && store.counts(&[]).await?.is_empty());
    Ok(())
}
