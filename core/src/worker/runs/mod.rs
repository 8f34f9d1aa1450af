//! The runs that a worker holds, from claim until they are both idle and saved.
//!
//! This is the one run loop. It never waits and never calls the store: its owner gives it the time,
//! the runs' messages and the store's replies. The control thread owns one, and so does each run of
//! the test queue.
//!
//! A run that is told to end passes through the later [`Stage`]s until it goes idle. Its job is
//! settled when it does, or when it is abandoned; its slot is freed only when it does.

mod cancel;
mod exchange;
mod host;
mod reporter;
mod start;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::mpsc;

use self::host::Task;
pub(super) use self::host::{Executor, Host};
use self::reporter::Reporter;
use super::Publisher;
use super::lease::Lease;
use super::outbox::{Outbox, Write};
use super::queues::Queues;
use super::settings::Settings;
use crate::run::{Link, Message, Run, RunKey};
use crate::store::Throughput;
use crate::supervisor::Shared;
use crate::{CancelReason, Client, Fate, Phase};

pub(super) type Inbox = mpsc::UnboundedReceiver<Message>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    /// Spawned at this time, and not known to have started.
    Spawned(Instant),
    /// The timer is its timeout.
    Working,
    /// The timer drops its future.
    Cancelled,
    /// The timer abandons it, or finds it blocked.
    Dropping,
    /// It is blocking a thread, and is held so that no other run can overlap with it.
    Blocked,
    /// Its settlement is on the way to the store.
    Settled(Fate),
    /// The store has answered.
    Answered,
}

struct Entry {
    run: Arc<Run>,
    task: Option<Task>,
    stage: Stage,
    timer: Option<Instant>,
    /// When it took the slot that it holds.
    slot: Option<Instant>,
    error: Option<String>,
}

pub(super) struct Runs {
    settings: Arc<Settings>,
    shared: Arc<Shared>,
    reporter: Reporter,
    pub(super) executor: Executor,
    link: Arc<Link>,
    entries: HashMap<RunKey, Entry>,
    next_key: RunKey,
    timers: BTreeSet<(Instant, RunKey)>,
    queues: Queues,
    outbox: Outbox,
    /// The runs whose jobs the store has just made final.
    finished: Vec<RunKey>,
    /// The jobs that wait for a slot, and the entries short of [`Stage::Answered`].
    unsaved: usize,
    /// Whether an exchange that asked for jobs is unanswered.
    claiming: bool,
    /// The suspect that is held, and whether it must run alone.
    suspect: Option<(RunKey, bool)>,
    /// A withdrawn run whose task the application's runtime has yet to poll.
    stalled_on: Option<RunKey>,
    phase: Phase,
    lease: Lease,
}

impl Runs {
    /// Also gives the runs' messages, which the caller must pass to [`follow`](Self::follow).
    pub(super) fn new(
        client: Client,
        settings: Arc<Settings>,
        shared: Arc<Shared>,
        events: Publisher,
        Host { clock, executor, queues, metrics }: Host,
    ) -> (Self, Inbox) {
        let (messages, inbox) = mpsc::unbounded_channel();
        let link = Link {
            client,
            stop: shared.stop.clone(),
            clock,
            application: shared.application.clone(),
            events: events.clone(),
            retry_policy: settings.retry_policy.clone(),
            worker_name: settings.name(),
            retention: settings.retention,
            messages,
        };
        let runs = Self {
            reporter: Reporter::new(Arc::clone(&shared), events, metrics),
            queues,
            executor,
            settings,
            shared,
            link: Arc::new(link),
            entries: HashMap::default(),
            next_key: 0,
            timers: BTreeSet::new(),
            outbox: Outbox::default(),
            finished: Vec::new(),
            unsaved: 0,
            claiming: false,
            suspect: None,
            stalled_on: None,
            phase: Phase::Starting,
            lease: Lease::Lost,
        };
        (runs, inbox)
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the store is known to hold no job for this worker.
    pub(super) fn all_saved(&self) -> bool {
        self.unsaved == 0 && !self.claiming
    }

    /// Whether there will be nothing more to exchange under the present id.
    pub(super) fn is_finished(&self) -> bool {
        self.all_saved() && (self.phase >= Phase::Draining || self.lease == Lease::Lost)
    }

    pub(super) fn may_claim(&self) -> bool {
        self.shared.stop.phase() == Phase::Running
            && matches!(self.lease, Lease::Held { .. })
            && self.stalled_on.is_none()
            && !self.suspect.is_some_and(|(_, alone)| alone)
    }

    pub(super) fn next_timer(&self) -> Instant {
        let timers =
            [self.timers.first().map(|&(at, _)| at), self.lease.until(), self.outbox.retry_at];
        timers.into_iter().flatten().fold(self.queues.next_timer(), Instant::min)
    }

    /// The ends of runs that have been counted since the last call, by queue.
    pub(super) fn take_ends(&mut self) -> Vec<Throughput> {
        self.reporter.take_ends()
    }

    pub(super) fn wake_all(&mut self) {
        self.queues.wake_all();
    }

    pub(super) fn joined(&mut self, lease: Lease) {
        self.lease = lease;
        self.wake_all();
    }

    /// Acts on the phase and on whatever is due.
    pub(super) fn tick(&mut self, now: Instant) {
        self.follow_phase(now);
        if self.lease.until().is_some_and(|until| until <= now) {
            self.set_lease(Lease::Lost, now);
        }
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= now) {
            self.timers.pop_first();
            self.timer_fired(key, now);
        }
        self.queues.tick(now);
        self.outbox.tick(now);
    }

    /// One pass of the run loop: acts on what is due and on the runs' messages, and starts the jobs
    /// that have a slot. Call it again by [`next_timer`](Self::next_timer), and after any other change.
    pub(super) fn follow(&mut self, messages: &mut Vec<Message>, now: Instant) {
        self.tick(now);
        messages.drain(..).for_each(|message| self.receive(message, now));
        self.catch_up(now);
    }

    fn receive(&mut self, message: Message, now: Instant) {
        match message {
            Message::Idle(key) => self.went_idle(key, now),
            Message::Save(key, save) => {
                if self.entries.get(&key).is_some_and(|entry| entry.stage <= Stage::Blocked) {
                    self.outbox.push(key, Write::Save(save));
                }
            }
        }
    }

    fn went_idle(&mut self, key: RunKey, now: Instant) {
        self.settle(key, false);
        self.clear_suspect(key);
        self.stalled_on.take_if(|stalled| *stalled == key);
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if let Some(since) = entry.slot.take() {
            self.queues.free_slot(&entry.run.queue, now - since);
        }
        self.forget_if_done(key);
    }

    /// Decides what becomes of the job, unless that has been done.
    fn settle(&mut self, key: RunKey, abandoned: bool) {
        let entry = self.entries.get_mut(&key).filter(|entry| entry.stage <= Stage::Blocked);
        let Some(Entry { run, error, .. }) = entry else { return };
        let end = run.end();
        let fate = match end.fate() {
            Fate::Interrupted if abandoned => Fate::Abandoned,
            fate => fate,
        };
        // Only the store knows whether the handler's transaction committed. If so, it refuses this.
        let in_doubt = fate == Fate::Completed && run.completed_in_tx();
        let end = if in_doubt { run.uncommitted() } else { end };
        *error = end.describe(run.options.policy).and_then(|(_, error)| error);
        let settlement = run.settlement(end);
        if !in_doubt {
            self.reporter.settled(run, fate, error.as_ref(), &settlement.next);
        }
        // Its end may free a place under a limit, and asking needs no round trip of its own.
        self.queues.wake(&run.queue);
        self.outbox.push(key, Write::Settle(settlement));
        self.enter(key, Stage::Settled(fate), None);
        self.report(key, false);
    }

    /// During a stop, notes how the job stands. One that is still running would be abandoned if the
    /// report were made now.
    fn report(&self, key: RunKey, saved: bool) {
        match self.entries.get(&key).filter(|_| self.phase >= Phase::Draining) {
            None | Some(Entry { stage: Stage::Answered, .. }) => {}
            Some(Entry { run, stage: Stage::Settled(fate), .. }) => {
                self.reporter.report(run, *fate, saved)
            }
            Some(Entry { run, .. }) => self.reporter.report(run, Fate::Abandoned, saved),
        }
    }

    fn clear_suspect(&mut self, key: RunKey) {
        if self.suspect.take_if(|(suspect, _)| *suspect == key).is_some() {
            self.wake_all();
        }
    }

    fn enter(&mut self, key: RunKey, stage: Stage, timer: Option<Instant>) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        entry.stage = stage;
        if let Some(old) = std::mem::replace(&mut entry.timer, timer) {
            self.timers.remove(&(old, key));
        }
        self.timers.extend(timer.map(|at| (at, key)));
    }

    fn forget_if_done(&mut self, key: RunKey) {
        if self.entries.get(&key).is_some_and(|e| e.stage == Stage::Answered && e.slot.is_none()) {
            self.entries.remove(&key);
        }
    }

    fn keys(&self) -> Vec<RunKey> {
        self.entries.keys().copied().collect()
    }
}

impl Drop for Runs {
    /// No handler may go on without the thread that keeps its lease.
    fn drop(&mut self) {
        for Entry { run, task, .. } in self.entries.values() {
            run.cancel(CancelReason::Stop, self.link.clock.now());
            run.kill_children();
            task.iter().for_each(Task::abort);
        }
    }
}
