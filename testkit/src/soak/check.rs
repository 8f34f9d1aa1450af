//! The rules that a soak's evidence must meet. Nothing here reads a clock, a file or a store.

use std::collections::{BTreeMap, BTreeSet};

use winddown_core::{CancelCause, JobId, JobState, RunEnd};

use super::clock::{Time, micros};
use super::evidence::{Evidence, Life, Run, Stored, StoredRun};
use super::plan::{CLOSE, HARD_STOP, SOFT_STOP};
use super::records::{Behaviour, Outcome, Reported};
use super::task::blame;

pub(super) const DEADLINE: Time = micros(SOFT_STOP) + micros(HARD_STOP) + micros(CLOSE);

/// Stores keep whole milliseconds.
const ROUNDING: Time = 2000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// An acknowledged job is stored once, waits out its delay, and ends once, in the right state.
    OneFinalState,
    /// The store keeps the writes of a job's owner, and no one else's.
    NoStaleWrite,
    /// Two runs of a job overlap only if one blocks a thread or its process is frozen.
    NoOverlap,
    /// An attempt is used only by a run that ended of its own accord: never for a stop, a crash, a
    /// shortage, or a refusal of everyone's writes.
    OwnFaults,
    /// A process exits only when told to, and then by its deadline.
    Deadline,
    /// A stop's report lists what was running, and the store has what it says was saved.
    TrueReport,
    /// A unique key has one holder at a time, and is free once that has ended.
    UniqueKey,
    /// Each tick of the schedule is enqueued exactly once.
    Ticks,
    /// A job is cancelled only for a cause, and is not claimed afterwards.
    Cancelling,
    /// No queue or tenant exceeds its concurrency or its rate, and no key its limit.
    Limit,
    /// A job has the tenant that it was given or inherited, and starts only once it is claimed.
    Tenant,
    /// While a tenant has a ready job, no other gets more turns than its weight allows.
    Turns,
    /// A handler's hold is sent, and nothing is claimed for a tenant that is held or paused.
    Closed,
    /// No run starts after its job's time to start by.
    Late,
    /// The jobs of a key are let through in the order of their arrival.
    KeyOrder,
    /// A job starts after its parents have ended, and never if one of them should cancel it.
    Parents,
    /// Every job ends, and gives up its place under its key.
    NotStranded,
    /// Every run gets the same result from a step or a wait, and none begins a step that was saved.
    Replay,
    /// Only a job that waits is parked, and no sleep or timeout ends early.
    Waits,
    /// An acknowledged message is received once and in order, unless its job is cancelled or deleted first.
    Messages,
    /// A flow has one child in each place, gets that child's value, and stops it by its own end.
    Children,
    /// A job that did not complete has one follow-up, which sees its steps. No other job has one.
    FollowUp,
    /// A worker with no fault of its own is charged no crash, and loses no result.
    LiveWorker,
    /// A worker on a narrow link holds few jobs that it has not started.
    NarrowLink,
    /// A job whose output is rejected fails with the store's reason.
    Rejection,
    /// After a step of the store's clock, the schedule makes no flood, and all goes on.
    Clock,
    /// A check of the store finds nothing.
    NoDamage,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) rule: Rule,
    what: String,
    job: Option<JobId>,
    process: Option<usize>,
}

impl Violation {
    /// The violation, and all that is known of its job and processes.
    pub(super) fn explain(&self, evidence: &Evidence) -> String {
        let mut lines = vec![format!("{:?}: {}", self.rule, self.what)];
        let mut processes = BTreeSet::from_iter(self.process);
        if let Some(job) = self.job {
            lines.push(format!("job {job}: {:?}", evidence.stored.get(&job)));
            lines.extend(evidence.sent.get(&job).map(|sent| format!("{sent:?}")));
            lines.extend(evidence.cancels.get(&job).map(|cancel| format!("{cancel:?}")));
            lines.extend(evidence.claims.of(job).iter().map(|claim| format!("{claim:?}")));
            lines.extend(evidence.runs_of(job).iter().map(|run| format!("{run:?}")));
            let flow = evidence.flows.values().find(|flow| flow.job == job);
            lines.extend(flow.map(|flow| format!("{flow:?}")));
            lines.extend(evidence.notes_of(job).0.iter().map(|note| format!("{note:?}")));
            processes.extend(evidence.runs_of(job).iter().map(|run| run.id.0));
        }
        for (number, life) in evidence.lives.iter().filter(|(n, _)| processes.contains(n)) {
            lines.push(format!("process {number}: {:?}", Life { report: None, ..life.clone() }));
        }
        lines.join("\n    ")
    }
}

pub(super) fn all(evidence: &Evidence) -> Vec<Violation> {
    let mut checker = Checker { evidence, found: Vec::new(), job: None, process: None };
    checker.totals();
    for (&job, stored) in &evidence.stored {
        checker.job = Some(job);
        let runs = evidence.runs_of(job);
        checker.final_state(stored, runs);
        checker.attempts(stored, runs);
        checker.output(stored, runs);
        checker.steps(stored, runs);
    }
    checker.overlaps();
    checker.features();
    checker.flows();
    checker.tenants();
    checker.trouble();
    for (&process, life) in &evidence.lives {
        (checker.job, checker.process) = (None, Some(process));
        checker.exit(life);
        checker.report(process, life);
    }
    checker.found
}

struct Checker<'a> {
    evidence: &'a Evidence,
    found: Vec<Violation>,
    /// What is being looked at.
    job: Option<JobId>,
    process: Option<usize>,
}

macro_rules! require {
    ($checker:ident, $rule:ident, $holds:expr, $($what:tt)+) => {{
        let (holds, job, process): (bool, _, _) = ($holds, $checker.job, $checker.process);
        if !holds {
            $checker.found.push(Violation { rule: Rule::$rule, what: format!($($what)+), job, process });
        }
    }};
}

// After the macro, which they use.
mod features;
mod flows;
pub(super) mod tenants;
mod trouble;

impl Checker<'_> {
    fn totals(&mut self) {
        let Evidence { acknowledged, runs, stored, final_count, .. } = self.evidence;
        let known = stored.values().filter(|job| job.state.is_final()).count() as u64;
        let agree = known == *final_count;
        require!(
            self,
            OneFinalState,
            agree,
            "{known} jobs are final; the store counts {final_count}"
        );
        for &job in acknowledged.iter().chain(runs.keys()).collect::<BTreeSet<_>>() {
            self.job = Some(job);
            let known = stored.contains_key(&job) || self.evidence.is_deleted(job);
            require!(self, OneFinalState, known, "the job is not in the store");
        }
        let mut numbers = BTreeMap::new();
        let numbered = |job: &Stored| !job.task.uses.periodic && !job.task.uses.child;
        for (&job, stored) in stored.iter().filter(|(_, job)| numbered(job)) {
            self.job = Some(job);
            let first = *numbers.entry(stored.task.number).or_insert(job);
            require!(self, OneFinalState, first == job, "the job is a double of {first}");
        }
    }

    fn final_state(&mut self, stored: &Stored, runs: &[Run]) {
        let (state, _) = stored.task.behaviour.expected();
        // Whether it was right to cancel it is for another rule.
        let cancelled = stored.state == JobState::Cancelled;
        require!(
            self,
            OneFinalState,
            stored.state == state || cancelled,
            "the job should be {state}"
        );
        if let Some((last, earlier)) = stored.history.split_last() {
            let ended_before = earlier
                .iter()
                .any(|past| matches!(past.end, RunEnd::Completed | RunEnd::Cancelled));
            let ends = match cancelled {
                true => last.end != RunEnd::Completed,
                false => uses_attempt(last) || !stored.state.is_final(),
            };
            require!(self, OneFinalState, ends && !ended_before, "the job went on after its end");
        }
        let early = runs.iter().any(|run| run.start + ROUNDING < stored.task.not_before);
        require!(self, OneFinalState, !early, "the job ran before it was due");
    }

    fn attempts(&mut self, stored: &Stored, runs: &[Run]) {
        let (end, expected) = stored.task.behaviour.expected();
        let replaced = matches!(stored.cause, Some(CancelCause::Replaced(_)));
        let recorded = stored.history.iter().filter(|past| uses_attempt(past)).count();
        let right = stored.attempts as usize == recorded
            && match stored.state {
                // A run that was replaced ends as cancelled even if it fails its last attempt.
                JobState::Cancelled if replaced && end == JobState::Failed => {
                    stored.attempts <= expected
                }
                JobState::Cancelled => stored.attempts < expected,
                state => stored.attempts == expected || !state.is_final(),
            };
        require!(self, OwnFaults, right, "the job should have used {expected} attempts");
        let mut charged = BTreeSet::new();
        for past in &stored.history {
            if past.end == RunEnd::TimedOut {
                let may = stored.task.behaviour == Behaviour::TimesOut;
                require!(self, OwnFaults, may, "a job with time to spare timed out");
            } else if past.end == RunEnd::Failed && stored.task.behaviour == Behaviour::Rejected {
                let returned = runs.iter().any(|run| run.outcome == Some(Outcome::Completed));
                require!(self, Rejection, returned, "no run returned an output to reject");
            } else if past.end == RunEnd::Failed {
                let run = runs.iter().find(|run| past.error.contains(&blame(run.id)));
                let run =
                    run.filter(|r| r.outcome == Some(Outcome::Failed) && charged.insert(r.id));
                require!(self, OwnFaults, run.is_some(), "no run earned {past:?}");
                if let Some(run) = run {
                    self.owned("failure", run, run.end, runs);
                }
            }
        }
    }

    fn output(&mut self, stored: &Stored, runs: &[Run]) {
        if stored.state != JobState::Completed {
            return;
        }
        let run = runs.iter().find(|run| Some(run.id) == stored.output);
        let run = run.filter(|run| run.outcome == Some(Outcome::Completed));
        require!(self, NoStaleWrite, run.is_some(), "no run returned the stored output");
        if let Some(run) = run {
            // A completed job has no later owner at all.
            self.owned("output", run, Time::MAX, runs);
        }
        let whole = stored.steps.len() == stored.task.behaviour.steps();
        require!(self, NoStaleWrite, whole, "the job completed, but its steps are not all stored");
    }

    /// A step is never done again once it is saved, so an acknowledged one must be there to the end.
    fn steps(&mut self, stored: &Stored, runs: &[Run]) {
        for run in runs {
            for &(step, sent) in &run.saved {
                let kept = stored.steps.get(&step) == Some(&run.id);
                require!(self, NoStaleWrite, kept, "step {step} of {:?} was overwritten", run.id);
                self.owned("step", run, sent, runs);
            }
        }
    }

    /// The store accepted a write that `run` made at `sent`, so no one had taken the job over.
    fn owned(&mut self, write: &str, run: &Run, sent: Time, runs: &[Run]) {
        // A process that froze between a claim and its start can start a run that is long stale.
        let successor = runs.iter().find(|other| {
            (run.start + 1..sent).contains(&other.start)
                && !self.evidence.paused(other.id.0, other.start)
        });
        let (id, successor) = (run.id, successor.map(|run| run.id));
        let owned = successor.is_none();
        require!(self, NoStaleWrite, owned, "the {write} of {id:?} was kept despite {successor:?}");
    }

    fn overlaps(&mut self) {
        for (job, [first, second], until) in self.evidence.overlaps() {
            self.job = Some(job);
            let allowed = self.unstoppable(first, until) || self.unstoppable(second, until);
            require!(self, NoOverlap, allowed, "{:?} overlapped {:?}", first.id, second.id);
        }
    }

    fn unstoppable(&self, run: &Run, time: Time) -> bool {
        run.task.behaviour.blocks() || self.evidence.paused(run.id.0, time)
    }

    fn exit(&mut self, life: &Life) {
        let told = life.exit.is_some_and(|exit| match exit.killed {
            true => life.kill_sent,
            false => life.signalled.is_some() && matches!(exit.code, Some(0 | 75)),
        });
        require!(self, Deadline, told, "the process did not end as it was told to");
        let took = life.stop_time_awake().unwrap_or_default();
        let in_time = took <= DEADLINE + self.evidence.slack;
        require!(self, Deadline, in_time, "the stop took {took} µs of its {DEADLINE}");
    }

    fn report(&mut self, process: usize, life: &Life) {
        let Some(exit) = life.exit else { return };
        let Some(report) = &life.report else {
            // The deadline comes before the report, for a process that wakes up at it.
            let late = life.signalled.is_some_and(|at| exit.at - at >= micros(CLOSE) * 9 / 10);
            let excused = exit.killed || (late && self.evidence.paused(process, exit.at));
            require!(self, TrueReport, excused, "the stop gave no report");
            return;
        };
        let same_code = exit.killed || exit.code == Some(report.exit_code);
        require!(self, TrueReport, same_code, "the report's exit code is {}", report.exit_code);
        let slack = self.evidence.slack;
        let is_own = |past: &StoredRun| life.claimed(past, slack);
        for reported in &report.jobs {
            self.job = Some(reported.job);
            let hidden = !reported.saved && report.exit_code == 0;
            require!(self, TrueReport, !hidden, "a clean stop left {reported:?}");
            let stored = self.evidence.stored.get(&reported.job);
            let kept = !reported.saved
                || self.evidence.is_deleted(reported.job)
                || stored.is_some_and(|job| has(job, is_own, reported));
            require!(self, TrueReport, kept, "the store does not have {reported:?}");
        }
        let Some(stopping) = life.stopping else { return };
        for (&job, runs) in &self.evidence.runs {
            // An unstoppable run may have been given up before the stop.
            let held = |run: &Run| {
                run.id.0 == process && run.end > stopping && !self.unstoppable(run, stopping)
            };
            if runs.iter().any(held) {
                self.job = Some(job);
                let listed = report.jobs.iter().any(|reported| reported.job == job);
                require!(self, TrueReport, listed, "the report leaves out a job that was running");
            }
        }
    }
}

fn uses_attempt(past: &StoredRun) -> bool {
    matches!(past.end, RunEnd::Completed | RunEnd::Failed | RunEnd::TimedOut)
}

/// Whether the last run that the process recorded for the job ended as reported.
fn has(stored: &Stored, is_own: impl Fn(&StoredRun) -> bool, reported: &Reported) -> bool {
    let last = stored.history.iter().rfind(|past| is_own(past) && !past.rescued);
    matches!(
        (reported.fate.as_str(), last.map(|past| past.end)),
        ("Unstarted", _)
            | ("Completed", Some(RunEnd::Completed))
            | ("Failed", Some(RunEnd::Failed | RunEnd::TimedOut))
            | ("Cancelled", Some(RunEnd::Cancelled))
            | ("Snoozed", Some(RunEnd::Snoozed))
            | ("Parked", Some(RunEnd::Parked))
            | ("Interrupted" | "Abandoned", Some(RunEnd::Interrupted))
    )
}

#[cfg(test)]
mod tests;
