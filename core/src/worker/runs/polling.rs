//! Which queues may have jobs in the store, and when the others next may.
//!
//! Nothing here goes through all the queues for one job, since a worker may have thousands.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// A poll asks this many queues one by one. With more, a sweep first finds those that have jobs.
const FEW: usize = 16;

/// The least time between two sweeps, for each of the worker's queues.
const SWEEP_GAP: Duration = Duration::from_micros(20);

/// Keeps a stream of due times, or a due job that is locked, from making a busy loop.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);

/// A queue is its index among the worker's.
pub(super) struct Polling {
    /// A queue is left out once the store has run short, until something suggests otherwise.
    awake: BTreeSet<usize>,
    /// For each queue, when a job is due before the next poll. `timers` has the same in order.
    due_at: Vec<Option<Instant>>,
    timers: BTreeSet<(Instant, usize)>,
    interval: Duration,
    poll_at: Instant,
    /// Whether the next exchange is to sweep, and how soon another may.
    sweep: bool,
    sweep_from: Instant,
}

impl Polling {
    pub(super) fn new(queues: usize, interval: Duration, now: Instant) -> Self {
        let ((awake, timers), due_at) = (Default::default(), vec![None; queues]);
        Self { awake, due_at, timers, interval, poll_at: now, sweep: false, sweep_from: now }
    }

    /// The queues to ask, from `first` on and round again.
    pub(super) fn awake(&self, first: usize) -> impl Iterator<Item = usize> {
        self.awake.range(first..).chain(self.awake.range(..first)).copied()
    }

    /// It counts as empty from here, so that a hint that comes while the store is answering is not lost.
    pub(super) fn ask(&mut self, queue: usize) {
        self.awake.remove(&queue);
    }

    pub(super) fn wake(&mut self, queue: usize) {
        self.awake.insert(queue);
    }

    pub(super) fn wake_each(&mut self) {
        self.awake.extend(0..self.due_at.len());
    }

    /// Any queue may have a job.
    pub(super) fn wake_any(&mut self) {
        match self.due_at.len() {
            ..=FEW => self.wake_each(),
            _ => self.poll_at = self.poll_at.min(self.sweep_from),
        }
    }

    pub(super) fn wake_after(&mut self, queue: usize, wait: Duration, now: Instant) {
        let at = now + wait.clamp(SHORTEST_WAIT, self.interval);
        if at < self.due_at[queue].unwrap_or(self.poll_at) {
            if let Some(later) = self.due_at[queue].replace(at) {
                self.timers.remove(&(later, queue));
            }
            self.timers.insert((at, queue));
        }
    }

    pub(super) fn poll_after(&mut self, wait: Duration, now: Instant) {
        let at = now + wait.clamp(SHORTEST_WAIT, self.interval);
        self.poll_at = self.poll_at.min(at.max(self.sweep_from));
    }

    pub(super) fn take_sweep(&mut self) -> bool {
        std::mem::take(&mut self.sweep)
    }

    pub(super) fn tick(&mut self, now: Instant) {
        if now >= self.poll_at {
            self.poll_at = now + self.interval;
            match self.due_at.len() {
                ..=FEW => self.wake_each(),
                many => {
                    (self.sweep, self.sweep_from) = (true, now + SWEEP_GAP.mul_f64(many as f64))
                }
            }
        }
        while let Some(&(_, queue)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.due_at[queue] = None;
            self.wake(queue);
        }
    }

    pub(super) fn next_timer(&self) -> Instant {
        self.timers.first().map_or(self.poll_at, |&(at, _)| at.min(self.poll_at))
    }
}
