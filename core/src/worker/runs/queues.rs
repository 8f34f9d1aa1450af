//! The slots of each queue, the jobs that wait for one, and how many more to ask for.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::ahead::{Ahead, MOST_JOBS};
use super::doubts::Doubts;
use super::lineup::{Lineup, Unslotted};
use super::polling::Polling;
use crate::store::{ClaimedJob, Exchange, Hint, Reply, Want};
use crate::time::FOREVER;
use crate::worker::settings::Settings;

const MAX_WANTED: usize = 1000;

/// How long a slot stays empty after a shortage, which slows claiming to what the worker can bear.
const SHORTAGE_REST: Duration = Duration::from_secs(3);

struct Queue {
    name: String,
    slots: usize,
    free: usize,
    held: Lineup,
    ahead: Ahead,
    /// Counts the jobs of a reply, and is 0 otherwise.
    claimed: usize,
}

impl Queue {
    fn new(name: String, slots: usize) -> Self {
        let (held, ahead) = Default::default();
        Self { name, slots, free: slots, held, ahead, claimed: 0 }
    }
}

pub(super) struct Queues {
    queues: Vec<Queue>,
    indexes: HashMap<String, usize>,
    /// Has every queue with a job that waits for a slot.
    holding: BTreeSet<usize>,
    pub(super) polling: Polling,
    /// Rotates, so that no queue always comes first for the room in an exchange or the one suspect.
    first: usize,
    /// In one exchange.
    most_wanted: usize,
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
        let (holding, resting, doubts) = Default::default();
        let indexes = queues.iter().map(|queue| queue.name.clone()).zip(0..).collect();
        let polling = Polling::new(queues.len(), poll_interval, now);
        Self { queues, indexes, holding, polling, first: 0, most_wanted, resting, doubts }
    }

    /// Keeps a job until a slot is free, or gives it back if it must not wait: a crash would be
    /// held against it although it never started.
    pub(super) fn hold(&mut self, held: Unslotted) -> Option<Unslotted> {
        let Unslotted { job, options, .. } = &held;
        let Some(index) = self.index(&job.queue) else { return Some(held) };
        let queue = &mut self.queues[index];
        if options.policy.is_fragile() {
            return Some(held);
        }
        if job.claim.tally.crash_streak > 0 {
            queue.ahead.start_again();
            return Some(held);
        }
        if queue.held.len() == 0 {
            self.holding.insert(index);
        }
        queue.held.add(held, queue.free);
        None
    }

    /// Lets go of the jobs that have a slot to go to, and of all those of a queue that has kept
    /// one waiting too long. With `all`, of every job.
    pub(super) fn let_go(&mut self, all: bool, now: Instant) -> Vec<Unslotted> {
        let mut jobs = Vec::new();
        self.holding.retain(|&index| {
            let queue = &mut self.queues[index];
            let mut count = queue.free.min(queue.held.len());
            if queue.held.until(count).is_some_and(|until| all || now >= until) {
                count = queue.held.len();
                queue.ahead.start_again();
            }
            jobs.extend((0..count).filter_map(|_| queue.held.take_first()));
            queue.held.len() > 0
        });
        jobs
    }

    pub(super) fn let_go_of(&mut self, queue: &str, tenant: &str) -> Vec<Unslotted> {
        self.named(queue).map(|queue| queue.held.take_tenant(tenant)).unwrap_or_default()
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &Unslotted> {
        self.lineups().flat_map(Lineup::iter)
    }

    fn lineups(&self) -> impl Iterator<Item = &Lineup> {
        self.holding.iter().map(|&index| &self.queues[index].held)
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
        if let Some(index) = self.index(name) {
            self.polling.wake(index);
        }
    }

    pub(super) fn hint(&mut self, hint: &Hint) {
        match hint {
            Hint::Queues(names) => names.iter().for_each(|name| self.wake(name)),
            Hint::Any => self.polling.wake_any(),
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.polling.tick(now);
        while let Some((index, _)) = self.resting.pop_front_if(|(_, until)| *until <= now) {
            self.queues[index].free += 1;
        }
        self.doubts.tick(now);
    }

    pub(super) fn next_timer(&self) -> Instant {
        let oldest = self.lineups().filter_map(|held| held.until(0));
        let rests = self.doubts.next_timer().into_iter();
        let rests = rests.chain(self.resting.front().map(|&(_, until)| until));
        oldest.chain(rests).fold(self.polling.next_timer(), Instant::min)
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

    /// Whether each queue that there is to ask still has half of the jobs that it claims ahead. An exchange
    /// costs the store as much as dozens of jobs do, so it then waits until it can carry more.
    pub(super) fn are_stocked(&self) -> bool {
        let is_stocked = |index: usize| {
            let Queue { slots, free, held, ahead, .. } = &self.queues[index];
            (1..2 * held.len().saturating_sub(*free)).contains(&ahead.jobs(*slots).min(MOST_JOBS))
        };
        let mut awake = self.polling.awake(0).peekable();
        awake.peek().is_some() && awake.all(is_stocked)
    }

    /// What to ask for now.
    pub(super) fn wants(&mut self) -> Vec<Want> {
        let (mut asking, mut room) = (Vec::new(), self.most_wanted);
        for index in self.polling.awake(self.first) {
            if room == 0 {
                break;
            }
            let queue = &self.queues[index];
            let limit = queue.free.saturating_sub(queue.held.len()).min(room);
            let waiting = queue.held.len().saturating_sub(queue.free);
            let ahead = queue.ahead.jobs(queue.slots).saturating_sub(waiting);
            if !self.doubts.contains(index) && limit + ahead > 0 {
                asking.push((index, limit, ahead));
                room -= limit;
            }
        }
        let last = asking.last().filter(|_| room == 0).map_or(self.first, |&(index, ..)| index);
        self.first = (last + 1) % self.queues.len();

        // Free slots come first, and the queues share what is left evenly. Jobs that arrived
        // together are then claimed together, which is how a store has them on its pages.
        let held: usize = self.lineups().map(Lineup::len).sum();
        let mut spare = MOST_JOBS.saturating_sub(held).min(room);
        let mut sharing = asking.iter().filter(|&&(.., ahead)| ahead > 0).count();
        let mut wants = Vec::new();
        for (index, limit, mut ahead) in asking {
            if ahead > 0 {
                ahead = ahead.min(spare.div_ceil(sharing));
                (spare, sharing) = (spare - ahead, sharing - 1);
            }
            if limit + ahead > 0 {
                self.polling.ask(index);
                wants.push(Want { queue: self.queues[index].name.clone(), limit, ahead });
            }
        }
        wants
    }

    /// Returns the size of the jobs that were claimed.
    pub(super) fn answered(&mut self, exchange: &Exchange, reply: &Reply, now: Instant) -> usize {
        let mut all_bytes = 0;
        for job in &reply.claimed {
            let bytes = job.text_bytes();
            all_bytes += bytes;
            if let Some(queue) = self.named(&job.queue) {
                queue.claimed += 1;
                queue.ahead.claimed(bytes);
            }
        }
        // The claims ended at their limit of bytes.
        let cut = all_bytes >= exchange.bytes;
        for Want { queue, limit, ahead } in &exchange.wants {
            let Some(index) = self.index(queue) else { continue };
            let queue = &mut self.queues[index];
            let claimed = std::mem::take(&mut queue.claimed);
            if cut || claimed >= *limit {
                self.polling.wake(index);
            } else if let Some(wait) = reply.next_due {
                self.polling.wake_after(index, wait, now);
            }
            if !cut && claimed < limit + ahead {
                queue.ahead.start_again();
            }
            self.doubts.clear(index);
        }
        // The store has work left, which may be for any queue.
        if let Some(wait) =
            reply.next_due.filter(|wait| wait.is_zero() || exchange.wants.is_empty())
        {
            self.polling.poll_after(wait, now);
        }
        self.swept(exchange, reply, now);
        all_bytes
    }

    pub(super) fn swept(&mut self, exchange: &Exchange, reply: &Reply, now: Instant) {
        if exchange.sweep && reply.with_jobs.is_none() {
            self.polling.wake_each();
        }
        for (name, wait) in reply.with_jobs.iter().flatten() {
            match self.index(name) {
                Some(index) if wait.is_zero() => self.polling.wake(index),
                Some(index) => self.polling.wake_after(index, *wait, now),
                None => {}
            }
        }
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.indexes.get(name).copied()
    }

    fn named(&mut self, name: &str) -> Option<&mut Queue> {
        let index = self.index(name)?;
        self.queues.get_mut(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Refusals;
    use crate::worker::runs::lineup::tests::held;

    const SECOND: Duration = Duration::from_secs(1);

    /// Makes an exchange at `now`. Returns the queues that it wanted, and whether it swept.
    fn exchange(
        queues: &mut Queues,
        now: Instant,
        with_jobs: Option<Vec<(String, Duration)>>,
    ) -> (String, bool) {
        queues.tick(now);
        let (wants, sweep) = (queues.wants(), queues.polling.take_sweep());
        let exchange = Exchange::builder().number(1).wants(wants).sweep(sweep).build();
        let (refusals, claimed) = (Refusals::default(), Vec::new());
        let reply = Reply { live: true, refusals, claimed, next_due: None, with_jobs };
        queues.answered(&exchange, &reply, now);
        (Vec::from_iter(exchange.wants.iter().map(|want| &*want.queue)).join(" "), sweep)
    }

    #[test]
    fn an_exchange_waits_only_while_every_queue_to_ask_has_half_of_its_jobs_ahead() {
        let two = ["", "other"].map(|name| Queue::new(name.to_owned(), 1));
        let queues = &mut Queues::of(two.into(), MAX_WANTED, SECOND, Instant::now());
        queues.wake("");
        while queues.queues[0].ahead.jobs(1) < 10 {
            queues.queues[0].ahead.ran(Duration::from_micros(100));
        }
        // One is for the free slot.
        for _ in 0..7 {
            assert!(!queues.are_stocked() && queues.hold(held('-')).is_none());
        }
        assert!(queues.are_stocked());
        queues.wake("other");
        assert!(!queues.are_stocked());
    }

    #[test]
    fn of_many_queues_only_those_that_were_hinted_or_found_are_asked() {
        let (all, now) = ((0..100).map(|n| Queue::new(n.to_string(), 1)), Instant::now());
        let queues = &mut Queues::of(all.collect(), MAX_WANTED, SECOND, now);
        let found = [
            ("7", Duration::ZERO),
            ("8", SECOND / 2),
            ("9", 2 * SECOND),
            ("other", Duration::ZERO),
        ];
        let found = found.map(|(name, wait)| (name.to_owned(), wait)).to_vec();
        assert_eq!(exchange(queues, now, Some(found)), (String::new(), true));
        assert_eq!(exchange(queues, now, None), ("7".to_owned(), false));
        queues.hint(&Hint::Queues(["42".to_owned()].into()));
        assert_eq!(exchange(queues, now, None), ("42".to_owned(), false));
        assert_eq!(queues.next_timer(), now + SECOND / 2);
        assert_eq!(exchange(queues, now + SECOND / 2, None), ("8".to_owned(), false));

        // The store gives no answer to this sweep.
        assert_eq!(exchange(queues, now + SECOND, None), (String::new(), true));
        assert_eq!(exchange(queues, now + SECOND, None).0.split(' ').count(), 100);
    }
}
