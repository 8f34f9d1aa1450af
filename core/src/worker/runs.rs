//! The runs that a worker holds, from claim until they are both idle and saved.
//!
//! A run that is told to end passes through the later [`Stage`]s until it goes idle. Its job is
//! settled when it does, or when it is abandoned; its slot is freed only when it does.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::AbortHandle;

use super::lease::Lease;
use super::outbox::{Outbox, Write};
use super::queues::Queues;
use super::settings::Settings;
use crate::run::{Link, Message, Run, RunKey, is_suspect};
use crate::store::{ClaimedJob, Exchange, Next, Reply, Settlement, Want};
use crate::supervisor::Shared;
use crate::{CancelReason, Error, Fate, JobReport, Phase};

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
    holds_slot: bool,
}

pub(super) struct Runs {
    settings: Arc<Settings>,
    shared: Arc<Shared>,
    link: Arc<Link>,
    entries: HashMap<RunKey, Entry>,
    next_key: RunKey,
    timers: BTreeSet<(Instant, RunKey)>,
    queues: Queues,
    outbox: Outbox,
    /// The entries short of [`Stage::Answered`].
    unsaved: usize,
    suspect: Option<RunKey>,
    /// A withdrawn run whose task the application's runtime has yet to poll.
    stalled_on: Option<RunKey>,
    phase: Phase,
    lease: Lease,
}

impl Runs {
    pub(super) fn new(settings: Arc<Settings>, shared: Arc<Shared>, link: Link) -> Self {
        Self {
            queues: Queues::new(&settings),
            settings,
            shared,
            link: Arc::new(link),
            entries: HashMap::new(),
            next_key: 0,
            timers: BTreeSet::new(),
            outbox: Outbox::default(),
            unsaved: 0,
            suspect: None,
            stalled_on: None,
            phase: Phase::Starting,
            lease: Lease::Lost,
        }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn all_saved(&self) -> bool {
        self.unsaved == 0
    }

    /// Whether there will be nothing more to exchange under the present id.
    pub(super) fn is_finished(&self) -> bool {
        self.all_saved() && (self.phase >= Phase::Draining || self.lease == Lease::Lost)
    }

    pub(super) fn may_claim(&self) -> bool {
        self.shared.stop.phase() == Phase::Running
            && self.lease != Lease::Lost
            && self.stalled_on.is_none()
    }

    pub(super) fn next_timer(&self) -> Instant {
        let timers =
            [self.timers.first().map(|&(at, _)| at), self.lease.until(), self.outbox.retry_at];
        timers.into_iter().flatten().fold(self.queues.poll_at, Instant::min)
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
            let jobs = self.unsaved;
            self.shared
                .log
                .emit(move || tracing::error!(jobs, "lost the lease; giving up the jobs"));
            self.cancel_all(CancelReason::LeaseLost, ended_at + self.settings.lease / 10);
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

    pub(super) fn receive(&mut self, message: Message) {
        match message {
            Message::Idle(key) => self.went_idle(key),
            Message::Save(key, save) => {
                if self.entries.get(&key).is_some_and(|entry| entry.stage <= Stage::Dropping) {
                    self.outbox.push(key, Write::Save(save));
                }
            }
        }
    }

    /// The next exchange and its writes, if there is anything to save or to ask for.
    pub(super) fn next_exchange(
        &mut self,
        number: i64,
    ) -> Option<(Exchange, Vec<(RunKey, Write)>)> {
        let mut exchange = Exchange::builder().number(number).build();
        let writes = self.outbox.fill(&mut exchange);
        // Claims wait for a backlog of writes, or results could pile up faster than they are saved.
        if self.may_claim() && self.outbox.is_empty() {
            (exchange.wants, exchange.take_suspect) = (self.queues.wants(), self.suspect.is_none());
        }
        (!writes.is_empty() || !exchange.wants.is_empty()).then_some((exchange, writes))
    }

    pub(super) fn answered(
        &mut self,
        wants: &[Want],
        writes: Vec<(RunKey, Write)>,
        reply: Reply,
        now: Instant,
    ) {
        for (key, write) in writes {
            let job = write.job();
            let (stale, locked) =
                (reply.refusals.stale.contains(&job), reply.refusals.locked.contains(&job));
            match write {
                Write::Settle(_) if locked => self.outbox.push_locked(key, write, now),
                Write::Settle(_) => self.settlement_answered(key, stale),
                Write::Save(save) => {
                    let result = match (stale, locked) {
                        (true, _) => Err(Error::Stale),
                        (_, true) => Err(Error::Invalid(
                            "an open transaction has locked this job; \
                             save checkpoints before complete_in"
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
            }
        }
        if !reply.live {
            self.set_lease(Lease::Lost, now);
        }
        self.queues.answered(wants, &reply, now);
        reply.claimed.into_iter().for_each(|job| self.spawn(job, now));
    }

    fn spawn(&mut self, job: ClaimedJob, now: Instant) {
        let key = self.next_key;
        self.next_key += 1;
        self.unsaved += 1;
        let policy = self.settings.policy(&job.claim, &self.shared.log);
        let (busy, args) = Run::prepare(key, Arc::clone(&self.link), job, policy);
        let run = Arc::clone(&busy.0);
        let handler = self.settings.handlers.get(&run.claim.kind);
        let handler = handler.filter(|_| self.may_claim());
        let task = handler
            .filter(|_| self.queues.take_slot(&run.queue))
            .map(|handler| self.shared.application.spawn(handler.task(busy, args)).abort_handle());
        let holds_slot = task.is_some();
        if holds_slot && is_suspect(run.claim.tally) {
            self.suspect = Some(key);
        }
        self.entries
            .insert(key, Entry { run, task, stage: Stage::Working, timer: None, holds_slot });
        if holds_slot {
            self.enter(key, Stage::Spawned(now), Some(now + policy.timeout().min(STALL)));
        } else {
            self.settle(key, false);
        }
    }

    fn follow_phase(&mut self, now: Instant) {
        let phase = self.shared.stop.phase();
        let before = std::mem::replace(&mut self.phase, phase);
        if before < Phase::Draining && phase >= Phase::Draining {
            for key in self.keys() {
                self.withdraw(key);
                self.report(key, false);
            }
        }
        if before != phase && phase >= Phase::Cancelling {
            let closing = self.shared.stop.latest_entry(Phase::Closing);
            self.cancel_all(CancelReason::Stop, closing.unwrap_or(now));
        }
    }

    fn timer_fired(&mut self, key: RunKey, now: Instant) {
        let Some(Entry { run, task, stage, .. }) = self.entries.get(&key) else { return };
        let (policy, timeout) = (self.shared.stop.policy(), run.policy.timeout());
        match *stage {
            Stage::Spawned(at) => match run.started_at() {
                Some(started_at) => self.enter(key, Stage::Working, Some(started_at + timeout)),
                None if now >= at + STALL && self.withdraw(key) => self.stalled(key),
                None => self.enter(key, Stage::Spawned(at), Some((at + STALL).min(now + timeout))),
            },
            Stage::Working => self.cancel(key, CancelReason::Timeout, now + policy.hard),
            Stage::Cancelled => {
                task.iter().for_each(AbortHandle::abort);
                run.kill_children();
                self.enter(key, Stage::Dropping, Some(now + policy.drop_limit()));
            }
            Stage::Dropping => self.settle(key, true),
            Stage::Settled(_) | Stage::Answered => {}
        }
    }

    fn stalled(&mut self, key: RunKey) {
        if self.stalled_on.replace(key).is_none() {
            self.shared.log.emit(|| {
                tracing::warn!("the runtime is blocked; claiming no jobs until it moves again");
            });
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

    fn cancel_all(&mut self, reason: CancelReason, drop_at: Instant) {
        for key in self.keys() {
            if !self.withdraw(key) {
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

    fn went_idle(&mut self, key: RunKey) {
        self.settle(key, false);
        self.clear_suspect(key);
        self.stalled_on.take_if(|stalled| *stalled == key);
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if std::mem::take(&mut entry.holds_slot) {
            self.queues.free_slot(&entry.run.queue);
        }
        self.forget_if_done(key);
    }

    /// Decides what becomes of the job, unless that has been done.
    fn settle(&mut self, key: RunKey, abandoned: bool) {
        let entry = self.entries.get(&key).filter(|entry| entry.stage <= Stage::Dropping);
        let Some(Entry { run, .. }) = entry else { return };
        let end = run.end();
        let fate = match end.fate() {
            Fate::Interrupted if abandoned => Fate::Abandoned,
            fate => fate,
        };
        let error = matches!(fate, Fate::Failed).then(|| end.describe(run.policy)).flatten();
        let settlement = run.settlement(end);
        self.log_end(run, &settlement, error.and_then(|(_, error)| error), abandoned);
        if !matches!(settlement.next, Next::Finish { .. }) {
            self.queues.wake(&run.queue);
        }
        self.outbox.push(key, Write::Settle(settlement));
        self.enter(key, Stage::Settled(fate), None);
        self.report(key, false);
    }

    fn log_end(&self, run: &Run, settlement: &Settlement, error: Option<String>, abandoned: bool) {
        if error.is_none() && !abandoned {
            return;
        }
        let (id, kind, attempt) = (run.claim.job, run.claim.kind.clone(), run.attempt());
        let retry = matches!(settlement.next, Next::Schedule(_));
        self.shared.log.emit(move || {
            if abandoned {
                tracing::warn!(%id, kind, "abandoned a run that is blocking a thread");
            }
            match error {
                Some(error) if retry => tracing::warn!(%id, kind, attempt, error, "attempt failed"),
                Some(error) => tracing::error!(%id, kind, attempt, error, "job failed"),
                None => {}
            }
        });
    }

    fn settlement_answered(&mut self, key: RunKey, stale: bool) {
        let Some(Entry { run, stage, .. }) = self.entries.get(&key) else { return };
        let saved = !stale || (run.completed_in_tx() && *stage == Stage::Settled(Fate::Completed));
        if !saved {
            let id = run.claim.job;
            self.shared.log.emit(move || {
                tracing::warn!(%id, "the store refused the end of a run that no longer owns its job");
            });
        }
        self.report(key, saved);
        self.unsaved -= 1;
        self.enter(key, Stage::Answered, None);
        self.forget_if_done(key);
    }

    /// During a stop, notes how the job stands. One that is still running would be abandoned if the
    /// report were made now.
    fn report(&self, key: RunKey, saved: bool) {
        let Some(entry) = self.entries.get(&key).filter(|_| self.phase >= Phase::Draining) else {
            return;
        };
        let fate = match entry.stage {
            Stage::Answered => return,
            Stage::Settled(fate) => fate,
            _ => Fate::Abandoned,
        };
        let (id, kind) = (entry.run.claim.job, entry.run.claim.kind.clone());
        self.shared.jobs.lock().insert(id, JobReport { id, kind, fate, saved });
    }

    fn clear_suspect(&mut self, key: RunKey) {
        if self.suspect.take_if(|suspect| *suspect == key).is_some() {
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
        if self.entries.get(&key).is_some_and(|e| e.stage == Stage::Answered && !e.holds_slot) {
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
            run.cancel(CancelReason::Stop, Instant::now());
            run.kill_children();
            task.iter().for_each(AbortHandle::abort);
        }
    }
}
