//! Entries, settlements and claims.

use std::collections::BTreeMap;
use std::time::Duration;

use winddown_core::store::{
    Entry, Exchange, Next, Refusals, Reply, Settlement, Token, UnixMs, Want,
};
use winddown_core::{CancelCause, JobId, JobState, WorkerId};

use super::state::{Job, Limits, State, after};

/// Is asked before each job is claimed from a queue, and may name the tenant whose turn it is.
type Favour<'a> = &'a mut dyn FnMut(&State, &str) -> Option<String>;

impl State {
    pub(crate) fn exchange(&mut self, worker: WorkerId, exchange: &Exchange, now: UnixMs) -> Reply {
        self.exchange_favouring(worker, exchange, now, &mut |_, _| None)
    }

    /// Keeps every rule but that of turns: a tenant that is named comes next, if it may.
    pub(crate) fn exchange_favouring(
        &mut self,
        worker: WorkerId,
        exchange: &Exchange,
        now: UnixMs,
        favour: Favour,
    ) -> Reply {
        let Some(mut record) = self.workers.remove(&worker) else {
            let entries = exchange.entries.iter().map(|write| write.job);
            let stale = entries.chain(exchange.settlements.iter().map(|write| write.job));
            let refusals = Refusals { stale: stale.collect(), locked: Vec::new() };
            return Reply {
                live: false,
                refusals,
                claimed: Vec::new(),
                next_due: None,
                with_jobs: None,
            };
        };
        let token = Token { worker, exchange: exchange.number };
        if exchange.number > record.number {
            record.number = exchange.number;
            record.refusals = self.add_entries(&exchange.entries);
            record.refusals.stale.extend(self.settle(&exchange.settlements, now).stale);
            record.claimed.clear();
            if record.live {
                record.claimed = self.claim(
                    exchange.kinds.as_ref().unwrap_or(&record.stored.info.kinds),
                    token,
                    exchange,
                    now,
                    favour,
                );
            }
        }
        let mut reply = Reply {
            live: record.live,
            refusals: Refusals::default(),
            claimed: Vec::new(),
            next_due: None,
            with_jobs: exchange.sweep.then(|| self.with_jobs(now)),
        };
        if exchange.number == record.number {
            let claimed = record.claimed.iter().filter_map(|id| self.jobs.get(id));
            let held = claimed.filter(|job| job.token() == Some(token));
            reply.claimed = held.filter_map(Job::claimed).collect();
            reply.refusals = record.refusals.clone();
            reply.next_due = self.next_due(exchange, now);
        }
        self.workers.insert(worker, record);
        reply
    }

    fn add_entries(&mut self, entries: &[Entry]) -> Refusals {
        let mut refusals = Refusals::default();
        for entry in entries {
            let Some(job) = self.owned(entry.job, entry.token) else {
                refusals.stale.push(entry.job);
                continue;
            };
            if entry.replaces {
                job.stored.journal.clear();
            }
            job.stored.journal.push(entry.text.clone());
            if entry.advanced {
                job.stored.tally.crash_streak = 0;
                job.suspect = false;
            }
        }
        refusals
    }

    pub(crate) fn settle(&mut self, settlements: &[Settlement], now: UnixMs) -> Refusals {
        let mut refusals = Refusals::default();
        for settlement in settlements {
            let Some(job) = self.owned(settlement.job, settlement.token) else {
                refusals.stale.push(settlement.job);
                continue;
            };
            (job.held, job.cancel_requested) = (None, false);
            job.suspect = settlement.suspect;
            job.stored.tally = settlement.tally;
            job.stored.history = settlement.history.clone();
            job.stored.state = JobState::Scheduled;
            let (queue, tenant) = (job.stored.queue.clone(), job.stored.tenant.clone());
            let replaced = matches!(job.stored.cancel_cause, Some(CancelCause::Replaced(_)));
            let end = match (&settlement.next, job.keep_after_cancel.take()) {
                (Next::Finish { state: JobState::Failed, .. }, Some(keep)) if replaced => {
                    Some((JobState::Cancelled, keep))
                }
                (Next::Finish { state, output, keep }, _) => {
                    job.stored.output = output.clone();
                    job.stored.cancel_cause = None;
                    Some((*state, *keep))
                }
                (_, Some(keep)) => Some((JobState::Cancelled, keep)),
                (Next::Requeue, None) => None,
                (Next::Schedule(delay), None) => {
                    job.stored.due_at = after(now, *delay);
                    None
                }
                (Next::Park { until, marks }, None) => {
                    (job.stored.due_at, job.marks) = (*until, marks.clone());
                    self.wake(settlement.job, now);
                    None
                }
            };
            let frees_room = self.limits(&queue).is_some_and(|limits| limits.concurrency.is_some())
                || self.tenant(&queue, &tenant).limits.concurrency.is_some();
            self.hints.extend((end.is_none() || frees_room).then(|| queue.clone()));
            if let Some((state, keep)) = end {
                self.end(settlement.job, state, keep, now);
            }
        }
        refusals
    }

    /// The fence.
    fn owned(&mut self, id: JobId, token: Token) -> Option<&mut Job> {
        self.jobs.get_mut(&id).filter(|job| job.token() == Some(token))
    }

    fn claim(
        &mut self,
        kinds: &[String],
        token: Token,
        ask: &Exchange,
        now: UnixMs,
        favour: Favour,
    ) -> Vec<JobId> {
        let mut claimed = Vec::new();
        let (mut take_suspect, mut bytes) = (ask.take_suspect, 0);
        for want @ Want { queue, limit, ahead } in &ask.wants {
            let limited = self.limits(queue).is_some_and(Limits::is_limited);
            self.update_lanes(queue, now);
            let mut suspect = self.first_suspect(queue, kinds, now).filter(|_| take_suspect);
            let mut choices = self.choices(queue, kinds, now);
            for taken in 0..limit + if limited { 0 } else { *ahead } {
                if bytes >= ask.bytes || !self.has_room(queue, now) {
                    break;
                }
                let favoured = favour(self, queue);
                let next = suspect
                    .take()
                    .or_else(|| self.choose(queue, kinds, &mut choices, favoured, now));
                let job = next.and_then(|id| self.jobs.get_mut(&id));
                let Some(job) = job.filter(|job| !job.never_ahead || taken < *limit) else { break };
                job.stored.state = JobState::Running;
                job.held = Some((token, now));
                job.marks.clear();
                bytes += job.claimed().map_or(0, |job| job.text_bytes());
                claimed.push(job.stored.id);
                let (tenant, priority) = (job.stored.tenant.clone(), job.stored.priority);
                match job.suspect {
                    true => take_suspect = false,
                    false => self.take_turn(queue, &tenant, priority, kinds),
                }
                self.count_claim(queue, now);
                self.count_tenants_claim(want, &tenant, now);
            }
            self.update_lanes(queue, now);
        }
        claimed
    }

    fn first_suspect(&self, queue: &str, kinds: &[String], now: UnixMs) -> Option<JobId> {
        let suspects = self.ready(queue, now).into_iter().filter(|job| job.suspect);
        let mut known = suspects.map(|job| &job.stored).filter(|job| kinds.contains(&job.kind));
        known.find(|job| self.is_open(queue, &job.tenant, now)).map(|job| job.id)
    }

    fn with_jobs(&self, now: UnixMs) -> Vec<(String, Duration)> {
        let mut waits = BTreeMap::new();
        for job in self.jobs.values() {
            let wait = match job.state(now) {
                JobState::Ready => Duration::ZERO,
                JobState::Scheduled => Duration::from_millis(job.stored.due_at.abs_diff(now)),
                _ => continue,
            };
            let first = waits.entry(job.stored.queue.clone()).or_insert(wait);
            *first = wait.min(*first);
        }
        waits.into_iter().collect()
    }

    fn next_due(&self, exchange: &Exchange, now: UnixMs) -> Option<Duration> {
        let times = self.jobs.values().filter_map(|job| {
            let wanted = exchange.wants.iter().any(|want| want.queue == job.stored.queue);
            let (queue, limits) = (&job.stored.queue, self.limits(&job.stored.queue));
            match job.state(now) {
                _ if !wanted || limits.is_some_and(|limits| limits.paused) => None,
                JobState::Scheduled => Some(job.stored.due_at),
                JobState::Ready => (limits.and_then(|limits| limits.rate_reopens(now)))
                    .max(self.tenant_reopens(queue, &job.stored.tenant, now)),
                _ => None,
            }
        });
        times.min().map(|time| Duration::from_millis(time.abs_diff(now)))
    }
}
