//! Which queues to ask for jobs, for how many, and when.

use std::time::{Duration, Instant};

use super::settings::Settings;
use crate::store::{Reply, Want};

const MAX_WANTED: usize = 1000;

/// Keeps a stream of due times, or a due job that is locked, from making a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);

struct Queue {
    name: String,
    free: usize,
    /// False once the store has run short, until something suggests otherwise.
    may_have_jobs: bool,
}

pub(super) struct Queues {
    /// Sorted by name.
    queues: Vec<Queue>,
    /// Rotates, so that queues take turns at the limit on one exchange and at the one suspect.
    first: usize,
    poll_interval: Duration,
    pub(super) poll_at: Instant,
}

impl Queues {
    pub(super) fn new(settings: &Settings) -> Self {
        let queue =
            |(name, &free): (&String, _)| Queue { name: name.clone(), free, may_have_jobs: true };
        let queues = settings.queues.iter().map(queue).collect();
        Self { queues, first: 0, poll_interval: settings.poll_interval, poll_at: Instant::now() }
    }

    pub(super) fn take_slot(&mut self, name: &str) -> bool {
        let queue = self.named(name).filter(|queue| queue.free > 0);
        queue.map(|queue| queue.free -= 1).is_some()
    }

    pub(super) fn free_slot(&mut self, name: &str) {
        if let Some(queue) = self.named(name) {
            queue.free += 1;
        }
    }

    pub(super) fn wake(&mut self, name: &str) {
        if let Some(queue) = self.named(name) {
            queue.may_have_jobs = true;
        }
    }

    pub(super) fn wake_all(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.may_have_jobs = true);
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if now >= self.poll_at {
            self.poll_at = now + self.poll_interval;
            self.wake_all();
        }
    }

    /// What to ask for now. The queues count as empty from here, so that a wake-up that comes while
    /// the store is answering is not lost.
    pub(super) fn wants(&mut self) -> Vec<Want> {
        let (mut wants, mut room) = (Vec::new(), MAX_WANTED);
        self.first = (self.first + 1) % self.queues.len();
        let (behind, ahead) = self.queues.split_at_mut(self.first);
        for queue in ahead.iter_mut().chain(behind) {
            let limit = queue.free.min(room);
            if queue.may_have_jobs && limit > 0 {
                (queue.may_have_jobs, room) = (false, room - limit);
                wants.push(Want { queue: queue.name.clone(), limit });
            }
        }
        wants
    }

    pub(super) fn answered(&mut self, wants: &[Want], reply: &Reply, now: Instant) {
        for Want { queue, limit } in wants {
            if reply.claimed.iter().filter(|job| job.queue == *queue).count() >= *limit {
                self.wake(queue);
            }
        }
        if let Some(wait) = reply.next_due {
            self.poll_at = self.poll_at.min(now + wait.clamp(SHORTEST_WAIT, self.poll_interval));
        }
    }

    fn named(&mut self, name: &str) -> Option<&mut Queue> {
        let index = self.queues.binary_search_by(|queue| queue.name.as_str().cmp(name)).ok()?;
        self.queues.get_mut(index)
    }
}
