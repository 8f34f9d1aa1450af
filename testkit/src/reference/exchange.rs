//! Entries, settlements and claims.

use std::cmp::Reverse;
use std::time::Duration;

use winddown_core::store::{Entry, Exchange, Next, Refusals, Reply, Settlement, Token, UnixMs};
use winddown_core::{CancelCause, JobId, JobState, WorkerId};

use super::state::{Job, State, after};

impl State {
    pub(crate) fn exchange(&mut self, worker: WorkerId, exchange: &Exchange, now: UnixMs) -> Reply {
        let Some(mut record) = self.workers.remove(&worker) else {
            let entries = exchange.entries.iter().map(|write| write.job);
            let stale = entries.chain(exchange.settlements.iter().map(|write| write.job));
            let refusals = Refusals { stale: stale.collect(), locked: Vec::new() };
            return Reply { live: false, refusals, claimed: Vec::new(), next_due: None };
        };
        let token = Token { worker, exchange: exchange.number };
        if exchange.number > record.number {
            record.number = exchange.number;
            record.refusals = self.add_entries(&exchange.entries);
            record.refusals.stale.extend(self.settle(&exchange.settlements, now).stale);
            record.claimed.clear();
            if record.live {
                record.claimed = self.claim(&record.stored.info.kinds, token, exchange, now);
            }
        }
        let mut reply = Reply {
            live: record.live,
            refusals: Refusals::default(),
            claimed: Vec::new(),
            next_due: None,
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
            let queue = job.stored.queue.clone();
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
            };
            let frees_room = self.queues.get(&queue).is_some_and(|q| q.concurrency.is_some());
            self.wake_ups += u64::from(end.is_none() || frees_room);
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

    fn claim(&mut self, kinds: &[String], token: Token, ask: &Exchange, now: UnixMs) -> Vec<JobId> {
        let mut claimed = Vec::new();
        let (mut suspects_left, mut bytes) = (usize::from(ask.take_suspect), 0);
        for want in &ask.wants {
            let limited = self.queues.get(&want.queue).is_some_and(|queue| queue.is_limited());
            let limit = want.limit + if limited { 0 } else { want.ahead };
            let (limit, before) = (limit.min(self.room(&want.queue, now)), claimed.len());
            let mut ready: Vec<&mut Job> = self.jobs.values_mut().collect();
            ready.retain(|job| {
                job.state(now) == JobState::Ready
                    && job.stored.queue == want.queue
                    && kinds.contains(&job.stored.kind)
            });
            ready.sort_by_key(|job| {
                (Reverse(job.stored.priority), job.stored.due_at, job.stored.id)
            });
            let (suspects, others): (Vec<_>, Vec<_>) = ready.into_iter().partition(|j| j.suspect);
            for job in suspects.into_iter().take(suspects_left).chain(others).take(limit) {
                if bytes >= ask.bytes || (job.never_ahead && claimed.len() - before >= want.limit) {
                    break;
                }
                suspects_left -= usize::from(job.suspect);
                job.stored.state = JobState::Running;
                job.held = Some((token, now));
                bytes += job.claimed().map_or(0, |job| job.text_bytes());
                claimed.push(job.stored.id);
            }
            self.count_claims(&want.queue, claimed.len() - before, now);
        }
        claimed
    }

    fn next_due(&self, exchange: &Exchange, now: UnixMs) -> Option<Duration> {
        let times = self.jobs.values().filter_map(|job| {
            let wanted = exchange.wants.iter().any(|want| want.queue == job.stored.queue);
            let queue = self.queues.get(&job.stored.queue);
            match job.state(now) {
                _ if !wanted || queue.is_some_and(|queue| queue.paused) => None,
                JobState::Scheduled => Some(job.stored.due_at),
                JobState::Ready => queue?.rate_reopens(now),
                _ => None,
            }
        });
        times.min().map(|time| Duration::from_millis(time.abs_diff(now)))
    }
}
