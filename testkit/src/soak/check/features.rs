//! The rules for unique jobs, schedules, cancelling, limits, keys and parents.
//!
//! A store reads its clock before it commits, and perhaps before it waits for a lock, so its times
//! can only be early. A reply or a handler's start can only be late. Each rule therefore objects only
//! where a late time comes before an early one.

use std::collections::BTreeMap;
use std::ops::Range;

use winddown_core::{CancelCause, JobId, JobState};

use super::{Checker, ROUNDING, Rule, Violation};
use crate::soak::clock::{Time, micros};
use crate::soak::evidence::{Evidence, Run, Stored};
use crate::soak::plan::{CAP, CAPPED, INTERVAL, PACE, PACED, limit, replaces};
use crate::soak::records::Behaviour;
use crate::soak::script::Part;

type Jobs<'a> = Vec<(JobId, &'a Stored)>;

impl Checker<'_> {
    pub(super) fn features(&mut self) {
        let evidence = self.evidence;
        for (&job, stored) in &evidence.stored {
            self.job = Some(job);
            require!(self, NotStranded, stored.state.is_final(), "it is still {}", stored.state);
            self.cancellation(job, stored);
            self.parents(job, stored);
            self.collision(job, stored);
        }
        for (key, jobs) in groups(evidence, |job| job.task.uses.unique) {
            if replaces(key) { self.replacing(&jobs) } else { self.keeping_first(&jobs) }
        }
        for (key, jobs) in groups(evidence, |job| job.task.uses.key) {
            self.key(limit(key) as usize, &jobs);
        }
        self.concurrency();
        self.rate();
        self.ticks();
        self.job = None;
        for uses in &evidence.refused {
            require!(self, UniqueKey, uses.unique.is_none(), "a key has leaked: {uses:?}");
            require!(self, NotStranded, uses.key.is_none(), "a place has leaked: {uses:?}");
        }
    }

    fn cancellation(&mut self, job: JobId, stored: &Stored) {
        let evidence = self.evidence;
        let cancel = evidence.cancels.get(&job);
        let mut called_off = cancel.and_then(|cancel| cancel.accepted);
        let earned = match stored.cause {
            Some(CancelCause::Requested) => {
                cancel.is_some()
                    || matches!(stored.task.behaviour, Behaviour::Child(_, Part::Quits))
            }
            Some(CancelCause::Caller(caller)) => {
                let own = matches!(stored.task.behaviour, Behaviour::Child(..))
                    && evidence.flows.get(&stored.task.number).is_some_and(|it| it.job == caller);
                own && evidence.stored.get(&caller).is_none_or(|caller| caller.state.is_final())
            }
            Some(CancelCause::Replaced(by)) => {
                called_off = evidence.answered(by);
                let key = stored.task.uses.unique.filter(|&key| replaces(key));
                let same = |other: &Stored| key.is_some() && other.task.uses.unique == key;
                by != job && evidence.stored.get(&by).is_some_and(same)
            }
            Some(CancelCause::Parent(parent)) => {
                let own = evidence.parents_of(job).contains(&parent);
                own && !stored.task.uses.run_anyway && did_not_complete(evidence, parent)
            }
            Some(CancelCause::TooLate) => {
                let times = stored.task.uses.start_by.zip(stored.finished);
                times.is_some_and(|(start_by, finished)| start_by <= finished + ROUNDING)
            }
            _ => false,
        };
        let right =
            if stored.state == JobState::Cancelled { earned } else { stored.cause.is_none() };
        require!(
            self,
            Cancelling,
            right,
            "it is {} for the cause {:?}",
            stored.state,
            stored.cause
        );
        // A run that was claimed in time may still start, and may still finish the job.
        let last = called_off.map_or(Time::MAX, |at| at + ROUNDING);
        let late = stored.history.iter().any(|past| past.claimed > last);
        require!(self, Cancelling, !late, "it was claimed after it was cancelled");
    }

    fn parents(&mut self, job: JobId, stored: &Stored) {
        let evidence = self.evidence;
        let start = first_start(evidence, job);
        for &parent in evidence.parents_of(job) {
            let ended = evidence.stored.get(&parent).map_or(Time::MAX, earliest_end);
            require!(self, Parents, start >= ended, "it started before {parent} had ended");
            if !stored.task.uses.run_anyway && did_not_complete(evidence, parent) {
                let cancelled = stored.state == JobState::Cancelled && start == Time::MAX;
                require!(self, Parents, cancelled, "{parent} should have cancelled it");
            }
        }
    }

    /// What the enqueue said of a replacement is what the store holds.
    fn collision(&mut self, job: JobId, stored: &Stored) {
        let Evidence { sent, stored: all, .. } = self.evidence;
        if let Some(old) = sent.get(&job).and_then(|sent| sent.replaced) {
            let cause = all.get(&old).and_then(|old| old.cause);
            let replaced = cause == Some(CancelCause::Replaced(job));
            require!(self, UniqueKey, replaced, "{:?} did not replace {old}", stored.task.uses);
        }
    }

    fn keeping_first(&mut self, jobs: &Jobs) {
        let evidence = self.evidence;
        let held = |&(job, stored): &(JobId, &Stored)| {
            let admitted = evidence.answered(job).unwrap_or(Time::MAX);
            // A running job gives up its key as soon as it is cancelled.
            let cancelled = evidence.cancels.get(&job).map_or(Time::MAX, |cancel| cancel.sent);
            (job, admitted.min(first_start(evidence, job))..earliest_end(stored).min(cancelled))
        };
        for (job, all) in crowds(jobs.iter().map(held), 1) {
            self.job = Some(job);
            require!(self, UniqueKey, false, "{all:?} held one unique key at once");
        }
    }

    /// A running holder may complete, so only one that was not yet due is sure to be replaced.
    fn replacing(&mut self, jobs: &Jobs) {
        let evidence = self.evidence;
        for &(job, stored) in jobs {
            self.job = Some(job);
            let waited = earliest_end(stored).min(stored.task.not_before - ROUNDING);
            let newer = jobs.iter().find(|&&(other, _)| {
                evidence.answered(other).is_some_and(|at| at < waited) && evidence.ahead(job, other)
            });
            let newer = newer.map(|&(other, _)| other);
            require!(self, UniqueKey, newer.is_none(), "{newer:?} should have replaced it");
        }
    }

    /// A job is in progress from before its first run until it is final, whatever its runs meet.
    fn key(&mut self, limit: usize, jobs: &Jobs) {
        let evidence = self.evidence;
        let progress: Vec<_> = jobs
            .iter()
            .map(|&(job, stored)| (job, first_start(evidence, job)..earliest_end(stored)))
            .collect();
        for (job, all) in crowds(progress.iter().cloned(), limit) {
            self.job = Some(job);
            require!(self, Limit, false, "{all:?} were in progress under a key of limit {limit}");
        }
        for (job, own) in &progress {
            self.job = Some(*job);
            // A job with parents joins the line only once they have ended.
            let passed = progress.iter().filter(|(other, span)| {
                span.end > own.start
                    && evidence.ahead(*other, *job)
                    && evidence.parents_of(*other).is_empty()
            });
            let passed: Vec<_> = passed.map(|(other, _)| other).collect();
            require!(self, KeyOrder, passed.len() < limit, "it started ahead of {passed:?}");
        }
    }

    fn concurrency(&mut self) {
        let evidence = self.evidence;
        let capped = evidence.stored.iter().filter(|(_, stored)| stored.queue == CAPPED);
        let spans = capped.flat_map(|(&job, stored)| {
            evidence.runs_of(job).iter().map(move |run| (job, surely_held(evidence, stored, run)))
        });
        for (job, all) in crowds(spans, CAP as usize) {
            self.job = Some(job);
            require!(self, Limit, false, "{all:?} ran at once in a queue limited to {CAP}");
        }
    }

    /// A claim that was handed back unstarted is in no history, so this can only count too few.
    fn rate(&mut self) {
        let paced = self.evidence.stored.iter().filter(|(_, stored)| stored.queue == PACED);
        let spans = paced.flat_map(|(&job, stored)| {
            stored.history.iter().map(move |run| (job, run.claimed..run.claimed + micros(PACE.1)))
        });
        for (job, all) in crowds(spans, PACE.0 as usize) {
            self.job = Some(job);
            require!(self, Limit, false, "{all:?} were claimed faster than {PACE:?}");
        }
    }

    fn ticks(&mut self) {
        let Evidence { stored, ticks, .. } = self.evidence;
        let (interval, mut seen) = (micros(INTERVAL), BTreeMap::new());
        // These jobs never fail, so each keeps its tick as its due time.
        for (&job, stored) in stored.iter().filter(|(_, stored)| stored.task.uses.periodic) {
            self.job = Some(job);
            let on_time = stored.due >= ticks.start && (stored.due - ticks.start) % interval == 0;
            require!(self, Ticks, on_time, "its due time is no tick");
            let double = seen.insert(stored.due, job);
            require!(self, Ticks, double.is_none(), "its tick is doubled by {double:?}");
        }
        self.job = None;
        let end = seen.last_key_value().map_or(ticks.end, |(&last, _)| last.max(ticks.end));
        for tick in (ticks.start..end).step_by(interval as usize) {
            require!(self, Ticks, seen.contains_key(&tick), "the tick at {tick} is lost");
        }
    }
}

fn groups(evidence: &Evidence, key: impl Fn(&Stored) -> Option<u8>) -> BTreeMap<u8, Jobs<'_>> {
    let mut groups = BTreeMap::<_, Jobs>::new();
    for (&job, stored) in &evidence.stored {
        if let Some(key) = key(stored) {
            groups.entry(key).or_default().push((job, stored));
        }
    }
    groups
}

/// Each job whose span began as one too many, with the jobs of all the spans that were open then.
pub(super) fn crowds(
    spans: impl Iterator<Item = (JobId, Range<Time>)>,
    most: usize,
) -> Vec<(JobId, Vec<JobId>)> {
    let mut spans: Vec<_> = spans.filter(|(_, span)| !span.is_empty()).collect();
    spans.sort_by_key(|(_, span)| span.start);
    let (mut open, mut found) = (Vec::new(), Vec::new());
    for (job, span) in spans {
        open.retain(|&(_, end)| end > span.start);
        open.push((job, span.end));
        if open.len() > most {
            found.push((job, open.iter().map(|&(job, _)| job).collect()));
        }
    }
    found
}

/// The part of a run for which its job must have been running in the store.
pub(super) fn surely_held(evidence: &Evidence, stored: &Stored, run: &Run) -> Range<Time> {
    if stored.output == Some(run.id) {
        return run.start..run.end;
    }
    // Code that cannot be stopped may outlast its claim, and other code is dropped a little late.
    if run.task.behaviour.blocks() || evidence.paused(run.id.0, run.start) {
        return run.start..run.start;
    }
    let pauses = evidence.lives.get(&run.id.0).into_iter().flat_map(|life| &life.pauses);
    let later = pauses.map(|pause| pause.start).filter(|&at| at >= run.start);
    run.start..later.fold(run.end - evidence.slack, Time::min)
}

fn first_start(evidence: &Evidence, job: JobId) -> Time {
    evidence.runs_of(job).iter().map(|run| run.start).min().unwrap_or(Time::MAX)
}

fn earliest_end(stored: &Stored) -> Time {
    stored.finished.map_or(Time::MAX, |at| at - ROUNDING)
}

fn did_not_complete(evidence: &Evidence, job: JobId) -> bool {
    let state = evidence.stored.get(&job).map(|stored| stored.state);
    matches!(state, Some(JobState::Failed | JobState::Cancelled))
}
