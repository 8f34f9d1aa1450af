//! Ways to check that a worker is woken.

use tokio::time::timeout;
use winddown_core::store::Hint;

use super::*;

pub(crate) async fn wakes_within(worker: &Worker, millis: u64) -> bool {
    timeout(ms(millis), worker.wait()).await.is_ok()
}

/// Uses up the wake-ups for what has happened so far.
pub(crate) async fn quieten(worker: &Worker) -> Result<()> {
    until("the wake-ups to end", async || Ok(!wakes_within(worker, 100).await)).await
}

pub(crate) async fn woken(worker: &Worker) -> Result<()> {
    woken_for(worker, QUEUE).await
}

pub(crate) async fn woken_for(worker: &Worker, queue: &str) -> Result<()> {
    let is_for_others = |hint| matches!(hint, Hint::Queues(names) if !names.contains(queue));
    wake_up(async { while is_for_others(worker.wait().await) {} }).await
}

pub(crate) async fn wake_up<T>(wait: impl Future<Output = T>) -> Result<T> {
    // This crate's own tests lose wake-ups on purpose, in a store that otherwise gives them at once.
    if cfg!(test) {
        return timeout(ms(3000), wait).await.context("the worker was not woken");
    }
    soon("the worker to be woken", wait).await
}

/// A quiet worker that shares no connection with the rest of the case.
pub(crate) async fn sleeper(fixture: &Fixture) -> Result<Worker> {
    let worker = Store::open(fixture).await?.rescuer().await?;
    quieten(&worker).await?;
    Ok(worker)
}

/// Checks that the call wakes a worker that had gone quiet.
pub(crate) async fn wakes<T>(worker: &Worker, call: impl Future<Output = Result<T>>) -> Result<T> {
    wakes_for(worker, QUEUE, call).await
}

pub(crate) async fn wakes_for<T>(
    worker: &Worker,
    queue: &str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    quieten(worker).await?;
    Ok(tokio::try_join!(woken_for(worker, queue), call)?.1)
}
