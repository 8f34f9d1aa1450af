//! Makes each call on both sides, and compares all that the contract fixes.

mod compare;

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use super::generate::{Call, Generator, Mix};
use super::open::is_left_open;
use crate::cases::store::support::*;
use crate::reference::State;

pub(super) struct Round<'a> {
    store: &'a Store,
    /// A worker that the model knows nothing of. It reads the clock and tidies up.
    observer: &'a Worker,
    handles: HashMap<WorkerId, Box<dyn WorkerStore>>,
    mix: Mix,
    generator: Generator,
    model: State,
    start: UnixMs,
    /// The model's clock, which moves by a millisecond for each call.
    now: UnixMs,
    calls: Vec<String>,
}

impl<'a> Round<'a> {
    pub(super) async fn new(
        store: &'a Store,
        observer: &'a Worker,
        seed: u64,
        mix: Mix,
    ) -> Result<Self> {
        let start = observer.now().await?;
        let generator = Generator::new(seed, mix, start);
        let (handles, model, calls) = Default::default();
        Ok(Self { store, observer, handles, mix, generator, model, start, now: start, calls })
    }

    pub(super) async fn play(&mut self, calls: usize) -> Result<()> {
        for number in 1..=calls {
            let call = self.generator.next(&self.model);
            if !self.mix.is_plain() && is_left_open(&call, &self.model, self.now + 1) {
                // Any call may be lost on its way.
                continue;
            }
            self.calls.push(format!("{number:3}. {call:?}"));
            self.now += 1;
            self.make(&call).await?;
            if uses_the_present(&call) {
                // What this call made due must be older than what the next one does.
                self.observer.let_pass(Duration::ZERO).await?;
            }
            if !self.mix.is_plain() {
                // One call may change any job.
                self.compare_every_job().await?;
            }
            // Counting is the dearest call, and a wrong count stays wrong.
            if number.is_multiple_of(10) {
                self.compare_counts().await?;
                self.compare_queues().await?;
                self.compare_workers().await?;
            }
        }
        for id in self.model.jobs.keys() {
            self.compare_job(*id).await?;
        }
        same("the damage", self.store.check_all(None).await?, Vec::new())?;
        self.tidy_up().await
    }

    /// The calls so far and the error, with ids cut down to the part that differs.
    pub(super) fn explain(&self, error: &anyhow::Error) -> String {
        format!("{}\n\n{error:#}", self.calls.join("\n")).replace(&self.generator.prefix(), "")
    }

    async fn make(&mut self, call: &Call) -> Result<()> {
        match call {
            Call::Enqueue(jobs) => {
                let expected = self.model.enqueue(jobs, self.now)?;
                same("the collisions", self.store.enqueue(jobs.clone()).await?, expected)?;
            }
            Call::Join { info, replaces } => {
                self.model.join(info, self.now);
                self.handles.retain(|id, _| Some(*id) != *replaces);
                self.handles.insert(info.id, self.store.join(info.clone()).await?);
            }
            Call::Heartbeat { by, phase } => {
                let expected = self.model.heartbeat(*by, *phase, self.now);
                let got = self.handles[by].heartbeat(*phase).await?;
                let [got, expected] = [got, expected].map(|beat| {
                    (
                        beat.live,
                        sorted(beat.cancelled),
                        beat.stop,
                        beat.next_tick.filter(|_| beat.live),
                    )
                });
                same("the heartbeat", got, expected)?;
            }
            Call::Exchange { by, exchange } => self.exchange(*by, exchange).await?,
            Call::Leave { by, limit } => {
                let all = self.model.leave(*by, usize::MAX);
                compare_orphans(self.handles[by].leave(*limit).await?, all, *limit)?;
            }
            Call::Rescue { by, expired_before, limit } => {
                let all = self.model.rescue(expired_before.map(Expired::before), usize::MAX);
                let got =
                    self.handles[by].rescue(expired_before.map(Expired::before), *limit).await?;
                compare_orphans(got, all, *limit)?;
            }
            Call::Settle { by, settlements } => {
                let expected = self.model.settle(settlements, self.now);
                compare_refusals(self.handles[by].settle(settlements.clone()).await?, expected)?;
                for settlement in settlements.iter() {
                    self.compare_job(settlement.job).await?;
                }
            }
            Call::Prune { by } => {
                self.observer.let_pass(Duration::ZERO).await?;
                let expected = self.model.prune(BATCH, self.now);
                let got = self.handles[by].prune(BATCH).await?;
                // A backend may also count the parents that it passes over.
                if self.mix.is_plain() {
                    same("the number pruned", got, expected)?;
                } else {
                    // One call may leave the jobs that it unpins.
                    self.model.prune(BATCH, self.now);
                    self.handles[by].prune(BATCH).await?;
                }
            }
            Call::Change { jobs, states, action } => {
                let expected = self.model.change(jobs, states, *action, self.now);
                let got = self.store.change(jobs, states, *action).await?;
                same("the jobs changed", sorted(got), sorted(expected))?;
            }
            Call::List(query) => self.compare_listing(query).await?,
            Call::Configure { queue, setting } => {
                self.model.configure(queue, setting.clone(), self.now);
                self.store.configure(queue, setting.clone()).await?;
            }
            Call::RequestStop(worker) => {
                same(
                    "live",
                    self.store.request_stop(*worker).await?,
                    self.model.request_stop(*worker),
                )?;
            }
            Call::PutSchedule(schedule) => {
                self.model.put_schedule(schedule);
                self.store.put_schedule(schedule).await?;
                self.compare_schedules().await?;
            }
            Call::RemoveSchedule(name) => {
                let expected = self.model.remove_schedule(name);
                same("whether there was one", self.store.remove_schedule(name).await?, expected)?;
            }
            Call::Fire { by, firing } => {
                let expected = self.model.fire(firing, self.now)?;
                same("whether it fired", self.handles[by].fire(firing.clone()).await?, expected)?;
                self.compare_schedules().await?;
            }
        }
        Ok(())
    }

    async fn exchange(&mut self, by: WorkerId, exchange: &Arc<Exchange>) -> Result<()> {
        let last = self.model.workers.get(&by).map_or(0, |record| record.number);
        let (is_new, is_late) = (exchange.number > last, exchange.number < last);
        // A backend may delete such a record sooner than the model does, and its refusals with it.
        let deletable = !self.model.is_live(by) && !self.model.holders().contains(&by);
        let expected = self.model.exchange(by, exchange, self.now);
        let got = self.handles[&by].exchange(exchange.clone()).await?;

        if is_new {
            self.generator.claims.extend(claims(&expected));
        }
        if !is_late {
            same("live", got.live, expected.live)?;
            // A backend need not look for a job that a spent rate would not let it claim.
            let mut queues = exchange.wants.iter().filter_map(|w| self.model.queues.get(&w.queue));
            let is_spent = queues.any(|queue| queue.limits.rate_reopens(self.now).is_some());
            if is_new && expected.live && !is_spent {
                let hours = |reply: &Reply| reply.next_due.map(|delay| whole_hours(millis(delay)));
                same("the hours until next_due", hours(&got), hours(&expected))?;
            }
            if is_new || !deletable {
                compare_refusals(got.refusals, expected.refusals)?;
            }
            let [got, expected] = [got.claimed, expected.claimed].map(|mut jobs| {
                jobs.iter_mut().for_each(|job| job.claim.claimed_at = 0);
                // Queues may come in any order. Where a repeat lists a suspect does not matter.
                jobs.sort_by_key(|job| (job.queue.clone(), (!is_new).then_some(job.claim.job)));
                jobs
            });
            same("the jobs claimed", got, expected)?;
        }
        let entries = exchange.entries.iter().map(|write| write.job);
        for id in entries.chain(exchange.settlements.iter().map(|write| write.job)) {
            self.compare_job(id).await?;
        }
        Ok(())
    }

    /// Leaves nothing for a later round to rescue, prune or fire.
    async fn tidy_up(&self) -> Result<()> {
        for name in self.model.schedules.keys() {
            self.store.remove_schedule(name).await?;
        }
        let past_every_lease = Some(self.observer.now().await? + millis(4 * HOUR));
        self.observer
            .hand_back(&self.observer.rescue(past_every_lease.map(Expired::before), BATCH).await?)
            .await?;
        self.observer.prune_all().await
    }
}

fn uses_the_present(call: &Call) -> bool {
    let at_once = |end: &Settlement| end.next == Next::Schedule(Duration::ZERO);
    match call {
        Call::Enqueue(jobs) => jobs.iter().any(|job| job.due == Due::After(Duration::ZERO)),
        Call::Exchange { exchange, .. } => exchange.settlements.iter().any(at_once),
        Call::Settle { settlements, .. } => settlements.iter().any(at_once),
        Call::Change { action, .. } => *action == Action::Retry,
        _ => false,
    }
}

fn whole_hours(time: i64) -> i64 {
    (time + millis(HOUR / 2)) / millis(HOUR)
}

fn compare_refusals(got: Refusals, expected: Refusals) -> Result<()> {
    same("the locked writes", got.locked, expected.locked)?;
    same("the stale writes", sorted(got.stale), sorted(expected.stale))
}

/// A backend may return any `limit` of the orphans, in any order.
fn compare_orphans(got: Vec<Orphan>, all: Vec<Orphan>, limit: usize) -> Result<()> {
    same("the number of orphans", got.len(), all.len().min(limit))?;
    let [got, mut expected] = [got, all].map(|mut orphans| {
        orphans.iter_mut().for_each(|orphan| (orphan.claim.claimed_at, orphan.renewed_at) = (0, 0));
        orphans.sort_by_key(|orphan| orphan.claim.job);
        orphans
    });
    expected.retain(|orphan| got.iter().any(|other| other.claim.job == orphan.claim.job));
    same("the orphans", got, expected)
}

fn same<T: Debug + PartialEq>(what: &str, got: T, expected: T) -> Result<()> {
    ensure!(got == expected, "they differ in {what}\n  backend: {got:?}\nreference: {expected:?}");
    Ok(())
}
