//! Tells of what the control thread does: in the log, events, metrics, health and the stop report.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use tokio::sync::SetOnce;

use super::events::{Event, Publisher};
use crate::client::STORED_PHASES;
use crate::job::history;
use crate::run::Run;
use crate::store::{Next, Orphan, Settlement};
use crate::supervisor::Shared;
use crate::text::describe;
use crate::{Error, Fate, JobReport, Phase, Result};

/// Calls are retried twice a second, which is too often to log.
const QUIET: Duration = Duration::from_secs(5);

/// Whether a failing call makes the worker unready.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    Vital,
    Upkeep,
}

pub(super) struct Observer {
    shared: Arc<Shared>,
    events: Publisher,
    /// Tells this worker's failing calls from those of others under the same supervisor.
    id: u64,
    /// By queue and kind, since looking a metric up costs more than running a short job.
    meters: RefCell<HashMap<String, HashMap<String, Meters>>>,
    logged_at: Cell<Option<Instant>>,
    unlogged: Cell<u64>,
    phase: Cell<Phase>,
    /// Why this release may no longer use the store.
    incompatible: SetOnce<String>,
    pub(super) ends: super::throughput::Ends,
}

struct Meters {
    held: Gauge,
    seconds: Histogram,
    ended: HashMap<Fate, Counter>,
}

impl Observer {
    pub(super) fn new(shared: Arc<Shared>, events: Publisher) -> Self {
        let (meters, logged_at, unlogged) = Default::default();
        Self {
            shared,
            events,
            id: fastrand::u64(..),
            meters,
            logged_at,
            unlogged,
            phase: Cell::new(Phase::Starting),
            incompatible: SetOnce::new(),
            ends: Default::default(),
        }
    }

    /// Tells of each phase that has begun since the last call, however briefly it lasted.
    pub(super) fn phase(&self, now: Phase) {
        let (told, was_ready) = (self.phase.replace(now), self.shared.stop.machine().was_ready());
        let phases =
            STORED_PHASES.into_iter().filter(|&phase| phase != Phase::Running || was_ready);
        for phase in phases.chain([Phase::Stopped]).filter(|&phase| told < phase && phase <= now) {
            self.events.publish(|| Event::Phase(phase));
        }
    }

    /// Notes how a store call went, and passes on its value.
    pub(super) fn call<T>(&self, call: &'static str, need: Need, result: Result<T>) -> Option<T> {
        let error = result.as_ref().err().map(|error| self.call_failed(call, error));
        if need == Need::Vital {
            if let Err(Error::Incompatible(why)) = &result {
                // The first account stands.
                drop(self.incompatible.set(why.clone()));
            }
            let failing = &mut self.shared.signs.lock().failing;
            match error {
                Some(error) => failing.insert((self.id, call), error),
                None => failing.remove(&(self.id, call)),
            };
        }
        result.ok()
    }

    /// Resolves once the store has refused this release, which no retry can cure.
    pub(super) async fn shut_out(&self) -> String {
        self.incompatible.wait().await.clone()
    }

    fn call_failed(&self, call: &'static str, error: &Error) -> String {
        let text = describe(error);
        counter!("winddown_store_errors_total", "call" => call).increment(1);
        self.unlogged.update(|failures| failures + 1);
        if self.logged_at.get().is_none_or(|at| at.elapsed() >= QUIET) {
            self.logged_at.set(Some(Instant::now()));
            let (failures, error) = (self.unlogged.take(), text.clone());
            self.shared
                .log
                .emit(move || tracing::warn!(call, failures, error, "retrying a store call"));
        }
        text
    }

    /// The error of one of this worker's vital calls that is failing.
    pub(super) fn store_error(&self) -> Option<String> {
        let failing = &self.shared.signs.lock().failing;
        failing.iter().find(|((id, _), _)| *id == self.id).map(|(_, error)| error.clone())
    }

    pub(super) fn lease_lost(&self, jobs: usize) {
        counter!("winddown_leases_lost_total").increment(1);
        self.events.publish(|| Event::LeaseLost {});
        self.shared.log.emit(move || tracing::error!(jobs, "lost the lease; giving up the jobs"));
    }

    pub(super) fn runtime_blocked(&self) {
        self.shared.log.emit(|| tracing::warn!("the runtime is blocked; claiming waits for it"));
    }

    pub(super) fn rescued(&self, orphan: Orphan, settlement: &Settlement) {
        let (id, kind, worker) = (settlement.job, orphan.claim.kind, orphan.worker_name);
        let failed = settlement.next != Next::Requeue;
        counter!("winddown_rescued_jobs_total").increment(1);
        self.events.publish(|| Event::Rescued { id });
        self.shared.log.emit(move || match failed {
            true => tracing::error!(%id, kind, worker, "job failed: its worker died"),
            false => tracing::warn!(%id, kind, worker, "rescued a job from a dead worker"),
        });
    }

    pub(super) fn claimed(&self, run: &Run) {
        self.with_meters(run, |meters| meters.held.increment(1));
        let claim = &run.claim;
        if claim.tally.interruptions > 0 && history::is_not_advancing(claim.history.as_deref()) {
            let (id, kind) = (claim.job, claim.kind.clone());
            self.events.publish(|| Event::NotAdvancing { id });
            self.shared.log.emit(move || {
                tracing::warn!(%id, kind, "this job keeps being interrupted without advancing; save checkpoints");
            });
        }
    }

    pub(super) fn run_blocked(&self, run: &Run) {
        let (id, kind) = (run.claim.job, run.claim.kind.clone());
        self.shared.log.emit(move || {
            tracing::warn!(%id, kind, "a run that was told to end is blocking a thread; its job is held until that ends");
        });
    }

    /// It is known how the run has ended.
    pub(super) fn settled(&self, run: &Run, fate: Fate, error: Option<&String>, next: &Next) {
        self.ends.count(&run.queue, fate);
        self.with_meters(run, |meters| {
            meters.held.decrement(1);
            run.started_at().inspect(|at| meters.seconds.record(at.elapsed()));
            let ended = meters.ended.entry(fate).or_insert_with(|| {
                let (queue, kind) = (run.queue.clone(), run.claim.kind.clone());
                counter!("winddown_runs_total", "queue" => queue, "kind" => kind, "fate" => fate.as_str())
            });
            ended.increment(1);
        });
        let failed = fate != Fate::Completed
            && matches!(next, Next::Finish { state: crate::JobState::Failed, .. });
        if failed || matches!(fate, Fate::Failed | Fate::Abandoned) {
            let (id, kind, attempt) = (run.claim.job, run.claim.kind.clone(), run.attempt());
            let error = error.cloned();
            let retry_in = if let Next::Schedule(delay) = next {
                Some(tracing::field::debug(*delay))
            } else {
                None
            };
            self.shared.log.emit(move || match fate {
                _ if failed => tracing::error!(%id, kind, attempt, error, "job failed"),
                Fate::Abandoned => {
                    tracing::warn!(%id, kind, "abandoned a run that is blocking a thread")
                }
                _ => tracing::warn!(%id, kind, attempt, error, retry_in, "attempt failed"),
            });
        }
    }

    pub(super) fn answered(&self, run: &Run, fate: Fate, error: Option<String>, saved: bool) {
        let id = run.claim.job;
        self.events.publish(|| Event::Ended {
            id,
            kind: run.claim.kind.clone(),
            fate,
            error,
            saved,
        });
        if !saved {
            self.shared.log.emit(move || {
                tracing::warn!(%id, "the store refused the end of a run that no longer owns its job");
            });
        }
    }

    /// Notes how a job stands, for the stop report.
    pub(super) fn report(&self, run: &Run, fate: Fate, saved: bool) {
        let (id, kind) = (run.claim.job, run.claim.kind.clone());
        let mut jobs = self.shared.jobs.lock();
        // The exchange that saved a run may have claimed its job again. It is the run that counts.
        let earlier = jobs.get(&id).filter(|_| fate == Fate::Unstarted).map(JobReport::fate);
        jobs.insert(id, JobReport { id, kind, fate: earlier.unwrap_or(fate), saved });
    }

    fn with_meters(&self, run: &Run, record: impl FnOnce(&mut Meters)) {
        let (queue, kind, mut all) = (&run.queue, &run.claim.kind, self.meters.borrow_mut());
        if let Some(meters) = all.get_mut(queue).and_then(|kinds| kinds.get_mut(kind)) {
            return record(meters);
        }
        let labels = [("queue", queue.clone()), ("kind", kind.clone())];
        let meters = Meters {
            held: gauge!("winddown_held_jobs", &labels),
            seconds: histogram!("winddown_run_duration_seconds", &labels),
            ended: HashMap::default(),
        };
        record(all.entry(queue.clone()).or_default().entry(kind.clone()).or_insert(meters));
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.phase(Phase::Stopped);
    }
}
