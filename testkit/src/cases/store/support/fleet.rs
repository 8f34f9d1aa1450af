//! Several clients or workers at once, each on connections of its own.

use std::cell::Cell;

pub(crate) use futures_util::future::try_join_all;

use super::*;

pub(crate) async fn clients(fixture: &Fixture, count: usize) -> Result<Vec<Store>> {
    let mut stores = Vec::new();
    for _ in 0..count {
        stores.push(Store::open(fixture).await?);
    }
    Ok(stores)
}

pub(crate) async fn fleet(fixture: &Fixture, count: usize) -> Result<Vec<Worker>> {
    try_join_all(clients(fixture, count).await?.iter().map(Store::worker)).await
}

/// Has the workers complete `total` jobs of [`QUEUE`] between them. A job is shown to `started`
/// after its claim and to `ending` before its settlement, so it is running all the time between.
pub(crate) async fn work_together(
    workers: &[Worker],
    total: usize,
    started: impl Fn(&ClaimedJob),
    ending: impl Fn(&ClaimedJob),
) -> Result<()> {
    let left = Cell::new(total);
    let work = async |worker: &Worker| {
        let mut held: Vec<ClaimedJob> = Vec::new();
        while left.get() > 0 {
            held.iter().for_each(&ending);
            let exchange = worker.prepare(|ask| {
                ask.settlements = held.iter().map(|job| complete(&job.claim)).collect();
                ask.wants = vec![want(QUEUE, 3)];
            });
            let reply = worker.exchange(Arc::clone(&exchange)).await?;
            worker.settle_locked(&exchange, &reply).await?;
            left.set(left.get().checked_sub(held.len()).context("too many jobs ran")?);
            held = reply.claimed;
            held.iter().for_each(&started);
            // Lets the runs of different workers overlap.
            sleep(ms(2)).await;
        }
        anyhow::Ok(())
    };
    let all = soon("every job to run", try_join_all(workers.iter().map(work))).await;
    all.with_context(|| format!("{} of {total} jobs are stranded", left.get()))?.map(drop)
}

impl Worker {
    /// Sends again, as core does, the exchange's settlements that met a lock. None may be stale.
    ///
    /// Another worker's claim or an enqueue may have a running job locked until it commits.
    pub(crate) async fn settle_locked(&self, exchange: &Exchange, reply: &Reply) -> Result<()> {
        let (mut ends, mut refusals) = (exchange.settlements.clone(), reply.refusals.clone());
        while refusals.stale.is_empty() && !refusals.locked.is_empty() {
            ends.retain(|end| refusals.locked.contains(&end.job));
            sleep(ms(20)).await;
            let again = self.prepare(|ask| ask.settlements.clone_from(&ends));
            refusals = self.exchange(again).await?.refusals;
        }
        accepted(&refusals)
    }

    /// Asks for the jobs of an empty queue until the store says that nothing is left to unblock.
    pub(crate) async fn unblock_all(&self) -> Result<()> {
        let rounds = async {
            let ask = |ask: &mut Exchange| ask.wants = vec![want(OTHER_QUEUE, 1)];
            while self.send(ask).await?.next_due == Some(Duration::ZERO) {
                tokio::task::yield_now().await;
            }
            Ok(())
        };
        soon("the unblocking to end", rounds).await?
    }

    /// Completes jobs of [`QUEUE`] until there is nothing to claim or to unblock, and returns them.
    pub(crate) async fn drain(&self, keep: Duration) -> Result<Vec<JobId>> {
        let (mut all, mut held) = (Vec::new(), Vec::new());
        let rounds = async {
            loop {
                let exchange = self.prepare(|ask| {
                    ask.settlements = held.iter().map(|c| finish(c, Completed, keep)).collect();
                    ask.wants = vec![want(QUEUE, BATCH)];
                });
                // As core does: a store may give up waiting behind another worker's long exchange.
                let reply = loop {
                    match self.exchange(Arc::clone(&exchange)).await {
                        Err(winddown_core::Error::Unavailable { .. }) => sleep(ms(20)).await,
                        reply => break reply?,
                    }
                };
                self.settle_locked(&exchange, &reply).await?;
                held = claims(&reply);
                all.extend(ids(&held));
                // A settlement that came after the claim may have unblocked more.
                let more =
                    reply.next_due == Some(Duration::ZERO) || !reply.refusals.locked.is_empty();
                if held.is_empty() && !more {
                    return anyhow::Ok(());
                }
                tokio::task::yield_now().await;
            }
        };
        soon("the queue to drain", rounds).await??;
        Ok(all)
    }
}
