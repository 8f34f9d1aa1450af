//! Makes each call on both sides, and compares all that the contract fixes.

mod compare;
mod exchange;
mod mail;

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use super::generate::{Call, Generator, Mix};
use super::open::is_left_open;
use super::shares::Shares;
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
    /// Only where the workers have the same kinds.
    shares: Option<Shares>,
    /// How many claims each tenant has had, by queue and name.
    claims: HashMap<(String, String), usize>,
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
        let shares = (mix == Mix::Turns).then(|| Shares::new(generator.common_kinds()));
        let (handles, model, claims, calls) = Default::default();
        Ok(Self {
            store,
            observer,
            handles,
            mix,
            generator,
            model,
            shares,
            claims,
            start,
            now: start,
            calls,
        })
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
            if let Some(shares) = &mut self.shares {
                for queue in self.generator.queue_names() {
                    shares.look(&self.model, &queue, self.now);
                }
            }
            if self.model.jobs.values().any(|job| job.stored.due_at == self.now) {
                // What this call made due must be older than what the next one does.
                self.observer.let_pass(Duration::ZERO).await?;
            }
            if !self.mix.is_plain() {
                // One call may change any job.
                self.compare_every_job().await?;
                self.compare_new_mail().await?;
            }
            // Counting is the dearest call, and a wrong count stays wrong.
            if number.is_multiple_of(10) {
                self.compare_counts().await?;
                self.compare_queues().await?;
                self.compare_workers().await?;
                for queue in self.generator.queue_names().iter().filter(|_| self.mix.has_tenants())
                {
                    self.compare_tenants(queue, "", BATCH).await?;
                }
            }
        }
        for id in self.model.jobs.keys() {
            self.compare_job(*id).await?;
            if self.mix.has_waits() {
                self.compare_mailbox(*id, &[], 0).await?;
            }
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
                let got = self.store.enqueue(jobs.clone()).await?;
                self.take_follow_up_ids(call).await?;
                same("the collisions", got, self.model.enqueue(jobs, self.now)?)?;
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
                        beat.requests,
                        beat.next_tick.filter(|_| beat.live),
                    )
                });
                same("the heartbeat", got, expected)?;
            }
            Call::Exchange { by, exchange } => {
                let got = self.handles[by].exchange(exchange.clone()).await?;
                self.take_follow_up_ids(call).await?;
                self.compare_exchange(*by, exchange, got).await?;
            }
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
                let got = self.handles[by].settle(settlements.clone()).await?;
                self.take_follow_up_ids(call).await?;
                compare_refusals(got, self.model.settle(settlements, self.now))?;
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
            Call::CancelLate { by, keep, limit } => {
                let got = self.handles[by].cancel_late(*keep, *limit).await?;
                self.take_follow_up_ids(call).await?;
                same("the number late", got, self.model.cancel_late(*keep, *limit, self.now))?;
            }
            Call::Change { jobs, states, action } => {
                let got = self.store.change(jobs, states, action.clone()).await?;
                self.take_follow_up_ids(call).await?;
                let expected = self.model.change(jobs, states, action.clone(), self.now);
                same("the jobs changed", sorted(got), sorted(expected))?;
            }
            Call::List(query) => self.compare_listing(query).await?,
            Call::Tenants { queue, from, limit } => {
                self.compare_tenants(queue, from, *limit).await?
            }
            Call::Configure { queue, setting } => {
                if let QueueSetting::Tenant(name, TenantSetting::Weight(_)) = setting {
                    self.shares.iter_mut().for_each(|shares| shares.forget(queue, name));
                }
                self.model.configure(queue, setting.clone(), self.now);
                self.store.configure(queue, setting.clone()).await?;
                self.compare_tenants(queue, "", BATCH).await?;
            }
            Call::Request(worker, request) => {
                same(
                    "live",
                    self.store.request(*worker, *request).await?,
                    self.model.request(*worker, *request),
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
                let got = self.handles[by].fire(firing.clone()).await?;
                self.take_follow_up_ids(call).await?;
                same("whether it fired", got == 1, self.model.fire(&firing[0], self.now)?)?;
                self.compare_schedules().await?;
            }
            Call::Send(message) => {
                let got = self.store.offer(message).await?;
                same("the delivery", got, self.model.send(message, self.now))?;
            }
            Call::Mailbox { job, marks, limit } => {
                self.compare_mailbox(*job, marks, *limit).await?
            }
        }
        Ok(())
    }

    /// Leaves nothing for a later round to rescue, cancel, prune or fire.
    async fn tidy_up(&self) -> Result<()> {
        for name in self.model.schedules.keys() {
            self.store.remove_schedule(name).await?;
        }
        let past_every_lease = Some(self.observer.now().await? + millis(4 * HOUR));
        self.observer
            .hand_back(&self.observer.rescue(past_every_lease.map(Expired::before), BATCH).await?)
            .await?;
        self.observer.cancel_late(HOUR, BATCH).await?;
        self.observer.prune_all().await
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
