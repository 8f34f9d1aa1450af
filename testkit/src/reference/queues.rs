//! Queues' settings, and the room that they leave for claims.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use winddown_core::JobState;
use winddown_core::store::{QueueSetting, StoredQueue, UnixMs};

use super::state::{Limits, Queue, State, after};

impl Limits {
    pub(crate) fn is_limited(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    /// When the rate will allow another claim, if it allows none now.
    pub(crate) fn rate_reopens(&self, now: UnixMs) -> Option<UnixMs> {
        let decisive = self.claims.len().checked_sub(self.rate?.jobs() as usize)?;
        Some(self.claims[decisive]).filter(|until| *until > now)
    }

    /// Whether one more job may be claimed.
    pub(super) fn have_room(&self, running: impl FnOnce() -> usize, now: UnixMs) -> bool {
        !self.paused
            && self.rate_reopens(now).is_none()
            && self.concurrency.is_none_or(|limit| running() < limit as usize)
    }

    pub(super) fn count_claim(&mut self, period: Duration, now: UnixMs) {
        let until = after(now, period);
        self.claims.retain(|other| *other > now);
        self.claims.insert(self.claims.partition_point(|other| *other <= until), until);
    }
}

impl State {
    pub(crate) fn configure(&mut self, name: &str, setting: QueueSetting, now: UnixMs) {
        let mut queue = self.queues.remove(name).unwrap_or_default();
        let limits = &mut queue.limits;
        match setting {
            QueueSetting::Paused(paused) => limits.paused = paused,
            QueueSetting::Concurrency(limit) => limits.concurrency = limit,
            QueueSetting::Rate(rate) if rate == limits.rate => {}
            QueueSetting::Rate(rate) => (limits.rate, limits.claims) = (rate, VecDeque::new()),
            QueueSetting::TenantConcurrency(limit) => queue.tenant_concurrency = limit,
            QueueSetting::TenantRate(rate) if rate == queue.tenant_rate => {}
            QueueSetting::TenantRate(rate) => {
                queue.tenant_rate = rate;
                self.forget_default_claims(name);
            }
            QueueSetting::Tenant(tenant, setting) => {
                self.configure_tenant(name, tenant, setting, now)
            }
        }
        if queue != Queue::default() {
            self.queues.insert(name.to_owned(), queue);
        }
        self.hints.insert(name.to_owned());
    }

    pub(crate) fn stored_queues(&self, now: UnixMs) -> Vec<StoredQueue> {
        let mut all = BTreeMap::new();
        for (name, Queue { limits, tenant_concurrency, tenant_rate }) in &self.queues {
            let stored = all.entry(name).or_insert(StoredQueue::unused(name));
            (stored.paused, stored.concurrency, stored.rate) =
                (limits.paused, limits.concurrency, limits.rate);
            (stored.tenant_concurrency, stored.tenant_rate) = (*tenant_concurrency, *tenant_rate);
        }
        for job in self.jobs.values().filter(|job| job.state(now) == JobState::Ready) {
            let (name, due_at) = (&job.stored.queue, job.stored.due_at);
            let oldest =
                &mut all.entry(name).or_insert_with(|| StoredQueue::unused(name)).oldest_ready;
            *oldest = Some(oldest.map_or(due_at, |time| time.min(due_at)));
        }
        all.into_values().collect()
    }

    pub(super) fn limits(&self, queue: &str) -> Option<&Limits> {
        self.queues.get(queue).map(|queue| &queue.limits)
    }

    pub(super) fn has_room(&self, queue: &str, now: UnixMs) -> bool {
        let running = || self.jobs.values().filter(|j| j.held.is_some() && j.stored.queue == queue);
        self.limits(queue).is_none_or(|limits| limits.have_room(|| running().count(), now))
    }

    pub(super) fn count_claim(&mut self, name: &str, now: UnixMs) {
        if let Some(Queue { limits, .. }) = self.queues.get_mut(name)
            && let Some(rate) = limits.rate
        {
            limits.count_claim(rate.period(), now);
        }
    }
}
