//! The runs that a worker holds, from claim until they are both idle and saved.
//!
//! A run that is told to end passes through the later [`Stage`]s until it goes idle. Its job is
//! settled when it does, or when it is abandoned; its slot is freed only when it does.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::task::AbortHandle;

use super::lease::Lease;
use super::observer::Observer;
use super::outbox::{Outbox, Sent, Write};
use super::queues::{Held, Queues};
use super::settings::Settings;
use crate::run::{Link, Message, Run, RunKey, is_last_chance, is_suspect};
use crate::store::{Exchange, Next, Reply};
use crate::supervisor::Shared;
use crate::{CancelReason, Error, Fate, JobId, Phase};

/// A job that the application's runtime has not started in this long is handed back, and the worker
/// claims no more until the runtime moves again.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    /// Spawned at this time, and not known to have started.
    Spawned(Instant),
    /// The timer is its timeout.
    Working,
    /// The timer drops its future.
    Cancelled,
    /// The timer abandons it.
    Dropping,
    /// Its settlement is on the way to the store.
    Settled(Fate),
    /// The store has answered.
    Answered,
}

struct Entry {
    run: Arc<Run>,
    task: Option<AbortHandle>,
    stage: Stage,
    timer: Option<Instant>,
    /// When it took the slot that it holds.
    slot: Option<Instant>,
    error: Option<String>,
}

pub(super) struct Runs {
    settings: Arc<Settings>,
    shared: Arc<Shared>,
    observer: Rc<Observer>,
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
    pub(super) fn new(
        settings: Arc<Settings>,
        shared: Arc<Shared>,
        observer: Rc<Observer>,
        link: Link,
    ) -> Self {
        Self {
            queues: Queues::new(&settings),
            settings,
            shared,
            observer,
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
        }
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
            && self.lease != Lease::Lost
            && self.stalled_on.is_none()
            && !self.suspect.is_some_and(|(_, alone)| alone)
    }

    pub(super) fn next_timer(&self) -> Instant {
        let timers =
            [self.timers.first().map(|&(at, _)| at), self.lease.until(), self.outbox.retry_at];
        timers.into_iter().flatten().fold(self.queues.next_timer(), Instant::min)
    }

    pub(super) fn wake_all(&mut self) {
        self.queues.wake_all();
    }

    pub(super) fn joined(&mut self, lease: Lease) {
        self.lease = lease;
        self.wake_all();
    }

    /// A lost lease stays lost until the next join.
    pub(super) fn set_lease(&mut self, lease: Lease, now: Instant) {
        if self.lease == Lease::Lost {
            return;
        }
        let ended_at = self.lease.until().map_or(now, |until| until.min(now));
        self.lease = lease;
        if lease == Lease::Lost {
            self.observer.lease_lost(self.unsaved);
            self.cancel_where(
                |_| true,
                CancelReason::LeaseLost,
                ended_at + self.settings.lease / 10,
            );
        }
    }

    pub(super) fn cancel_jobs(&mut self, jobs: &[JobId], now: Instant) {
        if !jobs.is_empty() {
            let (jobs, drop_at) =
                (HashSet::<_>::from_iter(jobs), now + self.shared.stop.policy().hard);
            if self.queues.holds_any(|job| jobs.contains(&job.claim.job)) {
                for held in self.queues.let_go(true, now) {
                    self.spawn(held, now);
                }
            }
            self.cancel_where(
                |run| jobs.contains(&run.claim.job),
                CancelReason::Requested,
                drop_at,
            );
        }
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

    pub(super) fn receive(&mut self, message: Message, now: Instant) {
        match message {
            Message::Idle(key) => self.went_idle(key, now),
            Message::Save(key, save) => {
                if self.entries.get(&key).is_some_and(|entry| entry.stage <= Stage::Dropping) {
                    self.outbox.push(key, Write::Save(save));
                }
            }
        }
    }

    /// The next exchange and its writes, if there is anything to save or to ask for.
    pub(super) fn next_exchange(&mut self, number: i64) -> Option<(Exchange, Sent)> {
        let mut exchange = Exchange::builder().number(number).build();
        let sent = self.outbox.fill(&mut exchange);
        // Claims wait for a backlog of writes, or results could pile up faster than they are saved.
        if self.may_claim() && self.outbox.is_empty() {
            (exchange.wants, exchange.take_suspect) = (self.queues.wants(), self.suspect.is_none());
        }
        self.claiming = !exchange.wants.is_empty();
        (!sent.is_empty() || self.claiming).then_some((exchange, sent))
    }

    pub(super) fn answered(
        &mut self,
        exchange: &Exchange,
        sent: Sent,
        mut reply: Reply,
        now: Instant,
    ) {
        self.claiming = false;
        let [stale, locked] =
            [&reply.refusals.stale, &reply.refusals.locked].map(HashSet::<_>::from_iter);
        for (key, save) in sent.saves {
            let result = match &save.checkpoint.job {
                job if stale.contains(job) => Err(Error::Stale),
                job if locked.contains(job) => Err(Error::Invalid(
                    "an open transaction has locked this job; save checkpoints before complete_in"
                        .to_owned(),
                )),
                _ => Ok(()),
            };
            if result.is_ok() && save.checkpoint.advanced {
                self.clear_suspect(key);
            }
            // The handler may have stopped waiting.
            drop(save.reply.send(result));
        }
        for (key, settlement) in sent.settled.into_iter().zip(&exchange.settlements) {
            let (stale, finished) =
                (stale.contains(&settlement.job), matches!(settlement.next, Next::Finish { .. }));
            if locked.contains(&settlement.job) {
                self.outbox.push_locked(key, Write::Settle(settlement.clone()), now);
            } else if finished && !stale {
                self.finished.push(key);
            } else {
                // At once, because this reply may have the job's next run.
                self.settlement_answered(key, stale);
            }
        }
        if !reply.live {
            self.set_lease(Lease::Lost, now);
        }
        self.queues.answered(&exchange.wants, &reply, now);
        // Suspects first, and otherwise in order. The jobs are too large to sort for nothing.
        if reply.claimed.iter().any(|job| is_suspect(job.claim.tally)) {
            reply.claimed.sort_by_key(|job| !is_suspect(job.claim.tally));
        }
        self.unsaved += reply.claimed.len();
        for job in reply.claimed {
            let options = self.settings.options(&job.claim, &self.shared.log);
            if let Some(held) = self.queues.hold(Held { job, options, since: now }) {
                // Those in front of it go first.
                self.spawn_held(now);
                self.spawn(held, now);
            }
        }
    }

    /// Does what `answered` has left, so that the next exchange need not wait for it.
    pub(super) fn catch_up(&mut self, now: Instant) {
        self.spawn_held(now);
        for key in std::mem::take(&mut self.finished) {
            self.settlement_answered(key, false);
        }
    }

    fn spawn_held(&mut self, now: Instant) {
        for held in self.queues.let_go(!self.may_claim(), now) {
            self.spawn(held, now);
        }
    }

    /// Makes a job a run, which is handed back unless it can have a slot.
    fn spawn(&mut self, Held { job, options, .. }: Held, now: Instant) {
        let key = self.next_key;
        self.next_key += 1;
        let (busy, args) = Run::prepare(key, Arc::clone(&self.link), job, options);
        let run = Arc::clone(&busy.0);
        self.observer.claimed(&run);
        let first_look = now + first_look(&run);
        let handler = self.settings.handlers.get(&run.claim.kind);
        let handler = handler.filter(|_| self.may_claim());
        let task = handler
            .filter(|_| self.queues.take_slot(&run.queue))
            .map(|handler| self.shared.application.spawn(handler.task(busy, args)).abort_handle());
        let slot = task.is_some().then_some(now);
        if slot.is_some() && is_suspect(run.claim.tally) {
            self.suspect = Some((key, is_last_chance(run.claim.tally, run.options.policy)));
        }
        let (stage, timer) = (Stage::Spawned(now), Some(first_look));
        self.entries.insert(key, Entry { run, task, stage, timer, slot, error: None });
        self.timers.insert((first_look, key));
        if slot.is_none() {
            self.settle(key, false);
        }
    }

    fn follow_phase(&mut self, now: Instant) {
        let phase = self.shared.stop.phase();
        let before = std::mem::replace(&mut self.phase, phase);
        if before != phase {
            self.observer.phase(phase);
        }
        if before < Phase::Draining && phase >= Phase::Draining {
            for key in self.keys() {
                self.withdraw(key);
                self.report(key, false);
            }
        }
        if before != phase && phase >= Phase::Cancelling {
            let closing = self.shared.stop.latest_entry(Phase::Closing);
            self.cancel_where(|_| true, CancelReason::Stop, closing.unwrap_or(now));
        }
    }

    fn timer_fired(&mut self, key: RunKey, now: Instant) {
        let Some(Entry { run, task, stage, .. }) = self.entries.get(&key) else { return };
        let policy = self.shared.stop.policy();
        match *stage {
            Stage::Spawned(_) | Stage::Working if let Some((at, reason)) = run.deadline() => {
                match at <= now {
                    true => self.cancel(key, reason, now + policy.hard),
                    false => self.enter(key, Stage::Working, Some(at)),
                }
            }
            Stage::Spawned(at) => {
                let look_again = (at + STALL).min(now + first_look(run));
                if now >= at + STALL && self.withdraw(key) {
                    self.stalled(key);
                } else {
                    self.enter(key, Stage::Spawned(at), Some(look_again));
                }
            }
            Stage::Cancelled => {
                task.iter().for_each(AbortHandle::abort);
                run.kill_children();
                self.enter(key, Stage::Dropping, Some(now + policy.drop_limit()));
            }
            Stage::Dropping => self.settle(key, true),
            Stage::Working | Stage::Settled(_) | Stage::Answered => {}
        }
    }

    fn stalled(&mut self, key: RunKey) {
        if self.stalled_on.replace(key).is_none() {
            self.observer.runtime_blocked();
        }
    }

    /// Hands back a job that has not started. Returns whether it had not.
    fn withdraw(&mut self, key: RunKey) -> bool {
        let unstarted =
            |entry: &Entry| matches!(entry.stage, Stage::Spawned(_)) && entry.run.withdraw();
        let withdrawn = self.entries.get(&key).is_some_and(unstarted);
        if withdrawn {
            self.settle(key, false);
        }
        withdrawn
    }

    fn cancel_where(
        &mut self,
        wanted: impl Fn(&Run) -> bool,
        reason: CancelReason,
        drop_at: Instant,
    ) {
        for key in self.keys() {
            if self.entries.get(&key).is_some_and(|entry| wanted(&entry.run)) && !self.withdraw(key)
            {
                self.cancel(key, reason, drop_at);
            }
        }
    }

    fn cancel(&mut self, key: RunKey, reason: CancelReason, drop_at: Instant) {
        if let Some(entry) = self.entries.get(&key).filter(|entry| entry.stage <= Stage::Cancelled)
        {
            let drop_at = entry.run.cancel(reason, drop_at);
            self.enter(key, Stage::Cancelled, Some(drop_at));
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
        let entry = self.entries.get_mut(&key).filter(|entry| entry.stage <= Stage::Dropping);
        let Some(Entry { run, error, .. }) = entry else { return };
        let end = run.end();
        let fate = match end.fate() {
            Fate::Interrupted if abandoned => Fate::Abandoned,
            fate => fate,
        };
        *error = end.describe(run.options.policy).and_then(|(_, error)| error);
        let settlement = run.settlement(end);
        self.observer.settled(run, fate, error.as_ref(), &settlement.next);
        // Its end may free a place under a limit, and asking needs no round trip of its own.
        self.queues.wake(&run.queue);
        self.outbox.push(key, Write::Settle(settlement));
        self.enter(key, Stage::Settled(fate), None);
        self.report(key, false);
    }

    fn settlement_answered(&mut self, key: RunKey, stale: bool) {
        let Some(Entry { run, error, stage: Stage::Settled(fate), .. }) =
            self.entries.get_mut(&key)
        else {
            return;
        };
        let saved = !stale || (run.completed_in_tx() && *fate == Fate::Completed);
        self.observer.answered(run, *fate, error.take(), saved);
        self.report(key, saved);
        self.unsaved -= 1;
        self.enter(key, Stage::Answered, None);
        self.forget_if_done(key);
    }

    /// During a stop, notes how the job stands. One that is still running would be abandoned if the
    /// report were made now.
    fn report(&self, key: RunKey, saved: bool) {
        match self.entries.get(&key).filter(|_| self.phase >= Phase::Draining) {
            None | Some(Entry { stage: Stage::Answered, .. }) => {}
            Some(Entry { run, stage: Stage::Settled(fate), .. }) => {
                self.observer.report(run, *fate, saved)
            }
            Some(Entry { run, .. }) => self.observer.report(run, Fate::Abandoned, saved),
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

/// How long a spawned run can be left alone: if it started at once, no limit of its ends sooner.
fn first_look(run: &Run) -> Duration {
    let policy = run.options.policy;
    policy.timeout().min(policy.progress_timeout()).clamp(Duration::from_millis(1), STALL)
}

impl Drop for Runs {
    /// No handler may go on without the thread that keeps its lease.
    fn drop(&mut self) {
        for Entry { run, task, .. } in self.entries.values() {
            run.cancel(CancelReason::Stop, Instant::now());
            run.kill_children();
            task.iter().for_each(AbortHandle::abort);
        }
    }
}
