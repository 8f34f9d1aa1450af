//! Which queues to ask for jobs, for how many, and when; and the jobs that wait for a slot.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::ahead::{Ahead, MOST_JOBS};
use super::doubts::Doubts;
use super::lineup::{Lineup, Unslotted};
use crate::store::{ClaimedJob, Exchange, Reply, Want};
use crate::time::FOREVER;
use crate::worker::settings::Settings;

const MAX_WANTED: usize = 1000;

/// Keeps a stream of due times, or a due job that is locked, from making a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);

/// How long a slot stays empty after a shortage, which slows claiming to what the worker can bear.
const SHORTAGE_REST: Duration = Duration::from_secs(3);

struct Queue {
    name: String,
    slots: usize,
    free: usize,
    held: Lineup,
    ahead: Ahead,
    /// False once the store has run short, until something suggests otherwise.
    may_have_jobs: bool,
}

impl Queue {
    fn new(name: String, slots: usize) -> Self {
        let (held, ahead) = Default::default();
        Self { name, slots, free: slots, held, ahead, may_have_jobs: true }
    }
}

pub(super) struct Queues {
    /// Sorted by name.
    queues: Vec<Queue>,
    /// Rotates, so that no queue always comes first for the room in an exchange or the one suspect.
    first: usize,
    /// In one exchange.
    most_wanted: usize,
    poll_interval: Duration,
    poll_at: Instant,
    /// The slots that rest, as their queues, and until when.
    resting: VecDeque<(usize, Instant)>,
    doubts: Doubts,
}

impl Queues {
    pub(super) fn new(settings: &Settings) -> Self {
        // A job of such a kind that was enqueued by name has no mark for the store to see.
        let fragile =
            settings.handlers.values().any(|kind| kind.options.stored.policy.is_fragile());
        let queue = |(name, &slots): (&String, _)| {
            let mut queue = Queue::new(name.clone(), slots);
            if fragile {
                queue.ahead.forbid();
            }
            queue
        };
        let (queues, poll_interval) =
            (settings.queues.iter().map(queue).collect(), settings.poll_interval);
        Self::of(queues, MAX_WANTED, poll_interval, Instant::now())
    }

    /// One slot for a job that is already claimed. It never asks for another.
    pub(super) fn for_one(job: &ClaimedJob, now: Instant) -> Self {
        let queues = vec![Queue::new(job.queue.clone(), 1)];
        Self::of(queues, 0, FOREVER, now)
    }

    fn of(queues: Vec<Queue>, most_wanted: usize, poll_interval: Duration, now: Instant) -> Self {
        let (resting, doubts) = Default::default();
        Self { queues, first: 0, most_wanted, poll_interval, poll_at: now, resting, doubts }
    }

    /// Keeps a job until a slot is free, or gives it back if it must not wait: a crash would be
    /// held against it although it never started.
    pub(super) fn hold(&mut self, held: Unslotted) -> Option<Unslotted> {
        let Unslotted { job, options, .. } = &held;
        let Some(queue) = self.named(&job.queue) else { return Some(held) };
        if options.policy.is_fragile() {
            return Some(held);
        }
        if job.claim.tally.crash_streak > 0 {
            queue.ahead.start_again();
            return Some(held);
        }
        queue.held.add(held, queue.free);
        None
    }

    /// Lets go of the jobs that have a slot to go to, and of all those of a queue that has kept
    /// one waiting too long. With `all`, of every job.
    pub(super) fn let_go(&mut self, all: bool, now: Instant) -> Vec<Unslotted> {
        let mut jobs = Vec::new();
        for queue in &mut self.queues {
            let mut count = queue.free.min(queue.held.len());
            if queue.held.until(count).is_some_and(|until| all || now >= until) {
                count = queue.held.len();
                queue.ahead.start_again();
            }
            jobs.extend((0..count).filter_map(|_| queue.held.take_first()));
        }
        jobs
    }

    pub(super) fn let_go_of(&mut self, queue: &str, tenant: &str) -> Vec<Unslotted> {
        self.named(queue).map(|queue| queue.held.take_tenant(tenant)).unwrap_or_default()
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &Unslotted> {
        self.queues.iter().flat_map(|queue| queue.held.iter())
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = (String, usize)> {
        self.queues.iter().map(|queue| (queue.name.clone(), queue.slots))
    }

    pub(super) fn take_slot(&mut self, name: &str) -> bool {
        let queue = self.named(name).filter(|queue| queue.free > 0);
        queue.map(|queue| queue.free -= 1).is_some()
    }

    pub(super) fn free_slot(&mut self, name: &str, held_for: Duration) {
        if let Some(queue) = self.named(name) {
            queue.free += 1;
            queue.ahead.ran(held_for);
        }
    }

    /// Frees a slot a while from now.
    pub(super) fn rest_slot(&mut self, name: &str, now: Instant) {
        if let Some(index) = self.index(name) {
            self.queues[index].ahead.start_again();
            self.resting.push_back((index, now + SHORTAGE_REST));
        }
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let rejected = self.doubts.proved().map(|(index, reason)| {
            let queue = &self.queues[index].name;
            format!("the store rejects its claims from queue {queue:?}: {reason}")
        });
        let short = "it is short of descriptors, processes or memory, so it runs fewer jobs";
        rejected.or_else(|| self.resting.front().map(|_| short.to_owned()))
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
        while let Some((index, _)) = self.resting.pop_front_if(|(_, until)| *until <= now) {
            self.queues[index].free += 1;
        }
        self.doubts.tick(now);
    }

    pub(super) fn next_timer(&self) -> Instant {
        let oldest = self.queues.iter().filter_map(|queue| queue.held.until(0));
        let rests = self.doubts.next_timer().into_iter();
        let rests = rests.chain(self.resting.front().map(|&(_, until)| until));
        oldest.chain(rests).fold(self.poll_at, Instant::min)
    }

    /// The store has rejected an exchange that had these wants and no writes.
    pub(super) fn rejected(&mut self, wants: &[Want], reason: &str, now: Instant) {
        for want in wants {
            if let Some(index) = self.index(&want.queue) {
                self.doubts.raise(index, wants.len() == 1, reason, now);
            }
        }
    }

    /// One job of a doubted queue, to ask for in an exchange of its own.
    pub(super) fn want_alone(&self) -> Option<Want> {
        let has_room = |index: usize| self.queues[index].free > self.queues[index].held.len();
        let queue = &self.queues[self.doubts.next_to_ask(has_room)?];
        Some(Want { queue: queue.name.clone(), limit: 1, ahead: 0 })
    }

    /// What to ask for now. The queues count as empty from here, so that a wake-up that comes while
    /// the store is answering is not lost.
    pub(super) fn wants(&mut self) -> Vec<Want> {
        let (mut asking, mut room) = (Vec::new(), self.most_wanted);
        for index in (self.first..self.queues.len()).chain(0..self.first) {
            let queue = &self.queues[index];
            let limit = queue.free.saturating_sub(queue.held.len()).min(room);
            let waiting = queue.held.len().saturating_sub(queue.free);
            let ahead = queue.ahead.jobs(queue.slots).saturating_sub(waiting);
            if queue.may_have_jobs && !self.doubts.contains(index) && limit + ahead > 0 && room > 0
            {
                asking.push((index, limit, ahead));
                room -= limit;
            }
        }
        let last = asking.last().filter(|_| room == 0).map_or(self.first, |&(index, ..)| index);
        self.first = (last + 1) % self.queues.len();

        // Free slots come first, and the queues share what is left evenly. Jobs that arrived
        // together are then claimed together, which is how a store has them on its pages.
        let held: usize = self.queues.iter().map(|queue| queue.held.len()).sum();
        let mut spare = MOST_JOBS.saturating_sub(held).min(room);
        let mut sharing = asking.iter().filter(|&&(.., ahead)| ahead > 0).count();
        let mut wants = Vec::new();
        for (index, limit, mut ahead) in asking {
            if ahead > 0 {
                ahead = ahead.min(spare.div_ceil(sharing));
                (spare, sharing) = (spare - ahead, sharing - 1);
            }
            if limit + ahead > 0 {
                let queue = &mut self.queues[index];
                queue.may_have_jobs = false;
                wants.push(Want { queue: queue.name.clone(), limit, ahead });
            }
        }
        wants
    }

    /// Returns the size of the jobs that were claimed.
    pub(super) fn answered(&mut self, exchange: &Exchange, reply: &Reply, now: Instant) -> usize {
        let (mut claimed, mut all_bytes) = (vec![0; self.queues.len()], 0);
        for job in &reply.claimed {
            let bytes = job.text_bytes();
            all_bytes += bytes;
            if let Some(index) = self.index(&job.queue) {
                claimed[index] += 1;
                self.queues[index].ahead.claimed(bytes);
            }
        }
        // The claims ended at their limit of bytes.
        let cut = all_bytes >= exchange.bytes;
        for Want { queue, limit, ahead } in &exchange.wants {
            let Some(index) = self.index(queue) else { continue };
            let queue = &mut self.queues[index];
            queue.may_have_jobs |= cut || claimed[index] >= *limit;
            if !cut && claimed[index] < limit + ahead {
                queue.ahead.start_again();
            }
            self.doubts.clear(index);
        }
        if let Some(wait) = reply.next_due {
            self.poll_at = self.poll_at.min(now + wait.clamp(SHORTEST_WAIT, self.poll_interval));
        }
        all_bytes
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.queues.binary_search_by(|queue| queue.name.as_str().cmp(name)).ok()
    }

    fn named(&mut self, name: &str) -> Option<&mut Queue> {
        let index = self.index(name)?;
        self.queues.get_mut(index)
    }
}
