//! Queues' settings, and the room that they leave for claims.

use std::collections::{BTreeMap, VecDeque};
use std::iter::repeat_n;

use winddown_core::JobState;
use winddown_core::store::{QueueSetting, StoredQueue, UnixMs};

use super::state::{Queue, State, after};

impl Queue {
    pub(crate) fn is_limited(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    fn rate_allows(&self, now: UnixMs) -> usize {
        let counted = self.claims.len() - self.claims.partition_point(|until| *until <= now);
        self.rate.map_or(usize::MAX, |rate| (rate.jobs() as usize).saturating_sub(counted))
    }

    /// When the rate will allow another claim, if it allows none now.
    pub(crate) fn rate_reopens(&self, now: UnixMs) -> Option<UnixMs> {
        self.claims.front().copied().filter(|_| self.rate_allows(now) == 0)
    }
}

impl State {
    pub(crate) fn configure(&mut self, name: &str, setting: QueueSetting) {
        let mut queue = self.queues.remove(name).unwrap_or_default();
        match setting {
            QueueSetting::Paused(paused) => queue.paused = paused,
            QueueSetting::Concurrency(limit) => queue.concurrency = limit,
            QueueSetting::Rate(rate) if rate == queue.rate => {}
            QueueSetting::Rate(rate) => (queue.rate, queue.claims) = (rate, VecDeque::new()),
        }
        if queue != Queue::default() {
            self.queues.insert(name.to_owned(), queue);
        }
        self.wake_ups += 1;
    }

    pub(crate) fn stored_queues(&self, now: UnixMs) -> Vec<StoredQueue> {
        let unset = |name: &str| StoredQueue {
            name: name.into(),
            paused: false,
            concurrency: None,
            rate: None,
            oldest_ready: None,
        };
        let mut all = BTreeMap::new();
        for (name, queue) in &self.queues {
            let stored = all.entry(name).or_insert(unset(name));
            stored.paused = queue.paused;
            stored.concurrency = queue.concurrency;
            stored.rate = queue.rate;
        }
        for job in self.jobs.values().filter(|job| job.state(now) == JobState::Ready) {
            let (name, due_at) = (&job.stored.queue, job.stored.due_at);
            let oldest = &mut all.entry(name).or_insert_with(|| unset(name)).oldest_ready;
            *oldest = Some(oldest.map_or(due_at, |time| time.min(due_at)));
        }
        all.into_values().collect()
    }

    /// How many jobs the queue's settings let a claim take.
    pub(super) fn room(&self, name: &str, now: UnixMs) -> usize {
        let Some(queue) = self.queues.get(name) else { return usize::MAX };
        let running = self.jobs.values().filter(|j| j.held.is_some() && j.stored.queue == name);
        let limit = queue.concurrency.map_or(usize::MAX, |limit| limit as usize);
        let room = limit.saturating_sub(running.count()).min(queue.rate_allows(now));
        if queue.paused { 0 } else { room }
    }

    pub(super) fn count_claims(&mut self, name: &str, claims: usize, now: UnixMs) {
        if let Some(queue) = self.queues.get_mut(name)
            && let Some(rate) = queue.rate
        {
            queue.claims.retain(|until| *until > now);
            queue.claims.extend(repeat_n(after(now, rate.period()), claims));
        }
    }
}
