//! All that is known once a soak is over, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};
use winddown_core::store::Damage;
use winddown_core::{CancelCause, JobId, JobRecord, JobState, RunEnd, RunRecord};

use super::claims::{Claim, Claims};
use super::clock::{Clock, Time, micros};
use super::notes::{Enqueued, Note, Notes};
use super::plan::{CATCH_UP, INTERVAL, LEASE, TICK};
use super::records::{Event, Outcome, Report, RunId, Task, Uses};
use super::tenant::{HOLD, Tenant};

/// A runtime that has not ticked for this long was frozen, by a signal or by a busy machine.
const PAUSE: Time = 5 * micros(TICK);

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub(super) slack: Time,
    pub(super) faults: BTreeMap<&'static str, usize>,
    pub(super) acknowledged: BTreeSet<JobId>,
    pub(super) lives: BTreeMap<usize, Life>,
    pub(super) runs: BTreeMap<JobId, Vec<Run>>,
    pub(super) stored: BTreeMap<JobId, Stored>,
    /// How many final jobs the store says that it has.
    pub(super) final_count: u64,
    /// Every job that a producer tried to enqueue.
    pub(super) sent: BTreeMap<JobId, Sent>,
    /// How many of those were left out for the holder of their unique key.
    pub(super) duplicates: usize,
    pub(super) cancels: BTreeMap<JobId, Cancel>,
    /// From the schedule's first tick to a time before which it must have enqueued them all.
    pub(super) ticks: Range<Time>,
    /// The jobs that were kept out, or kept waiting, after all the others had ended.
    pub(super) refused: Vec<Uses>,
    /// By their numbers.
    pub(super) flows: BTreeMap<usize, Enqueued>,
    pub(super) notes: BTreeMap<JobId, Notes>,
    pub(super) claims: Claims,
    pub(super) closures: Vec<Closure>,
    pub(super) holdings: Vec<Holding>,
    pub(super) steps: Vec<Step>,
    /// What the checks of the store found.
    pub(super) damage: Vec<Damage>,
    /// The sorts of faults that were chosen, and that the backend cannot have.
    pub(super) not_tried: Vec<&'static str>,
}

/// A time in which a tenant was surely held or paused.
#[derive(Clone, Debug)]
pub(super) struct Closure {
    pub(super) tenant: Tenant,
    pub(super) span: Range<Time>,
}

/// The large jobs that a worker on a narrow link held, just before `at`.
#[derive(Clone, Debug)]
pub(super) struct Holding {
    pub(super) process: usize,
    pub(super) at: Time,
    pub(super) jobs: Vec<JobId>,
}

/// How things stand some time after a step of the store's clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub(super) name: &'static str,
    /// The steps, the true time, and the ticks that have started, since the schedule was stored.
    pub(super) steps: usize,
    pub(super) elapsed: Time,
    pub(super) ticks: usize,
    /// The ticks that have started since this step.
    pub(super) ticks_since: usize,
    /// By the time that the store's clock should show. So this also proves that it was stepped.
    pub(super) next_tick_in: Time,
    /// The jobs of the rate and of the key that have not started.
    pub(super) paced_left: usize,
    pub(super) keyed_left: usize,
    /// Whether the frozen worker's job has started again.
    pub(super) rescued: bool,
}

impl Step {
    pub(super) fn flooded(&self) -> bool {
        // A worker learns of a step from its next heartbeat, which begins within a fifth of the lease and is answered
        // within a third. Until the last has, it ticks by the old time, and the first then makes that stretch's
        // ticks by the new time. A step can also fall just before a tick.
        let twice = (micros(LEASE / 5 + LEASE / 3) / micros(INTERVAL)) as usize;
        let made_up = self.steps * (usize::from(CATCH_UP) + twice + 1);
        self.ticks > (self.elapsed / micros(INTERVAL)) as usize + 1 + made_up
    }

    /// A few ticks could be left from before the step.
    pub(super) fn ticks_on(&self) -> bool {
        self.ticks_since >= 20 && self.next_tick_in.abs() < 600 * micros(INTERVAL)
    }

    pub(super) fn went_on(&self) -> bool {
        self.ticks_on() && self.paced_left + self.keyed_left == 0 && self.rescued
    }
}

/// One job of an enqueue.
#[derive(Clone, Debug, Default)]
pub(super) struct Sent {
    /// When the call began, which tells it from every other call.
    pub(super) at: Time,
    /// When the call said that this job was stored. If it did not, the job may be stored at any time.
    pub(super) answered: Option<Time>,
    pub(super) parents: Vec<JobId>,
    pub(super) replaced: Option<JobId>,
}

/// A request to cancel a job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cancel {
    /// The job's state just before.
    pub(super) seen: JobState,
    pub(super) sent: Time,
    /// When the call said that it had changed the job. If it did not, it may have all the same.
    pub(super) accepted: Option<Time>,
}

/// One process.
#[derive(Clone, Debug, Default)]
pub(super) struct Life {
    pub(super) pid: u32,
    /// A time before it started.
    pub(super) began: Time,
    /// Whether it was [spared](super::records::Setup::spared).
    pub(super) spared: bool,
    /// When it was first told to stop.
    pub(super) signalled: Option<Time>,
    pub(super) kill_sent: bool,
    pub(super) freezes: Vec<Range<Time>>,
    pub(super) exit: Option<Exit>,
    /// The gaps in its ticks.
    pub(super) pauses: Vec<Range<Time>>,
    /// A time by which its stop had begun.
    pub(super) stopping: Option<Time>,
    pub(super) report: Option<Report>,
    pub(super) holds_sent: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Exit {
    pub(super) at: Time,
    pub(super) code: Option<i32>,
    pub(super) killed: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) id: RunId,
    pub(super) task: Task,
    pub(super) start: Time,
    /// Its end, or the last tick of the process that it died with.
    pub(super) end: Time,
    pub(super) outcome: Option<Outcome>,
    /// The steps that the store acknowledged, and when each was sent.
    pub(super) saved: Vec<(usize, Time)>,
}

/// A job as the store has it.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub(super) task: Task,
    pub(super) queue: String,
    pub(super) tenant: Option<String>,
    pub(super) state: JobState,
    pub(super) cause: Option<CancelCause>,
    pub(super) due: Time,
    pub(super) finished: Option<Time>,
    pub(super) attempts: u32,
    pub(super) output: Option<RunId>,
    pub(super) steps: BTreeMap<usize, RunId>,
    pub(super) history: Vec<StoredRun>,
}

/// One run in a stored history.
#[derive(Clone, Debug)]
pub(super) struct StoredRun {
    pub(super) end: RunEnd,
    pub(super) claimed: Time,
    pub(super) pid: u32,
    /// Whether another worker wrote it.
    pub(super) rescued: bool,
    pub(super) error: String,
}

impl Evidence {
    pub(super) fn add_log(&mut self, process: usize, events: Vec<(Time, Event)>) -> Result<()> {
        let life = self.lives.get_mut(&process).context("a log has no process")?;
        let (mut runs, mut ticks) = (BTreeMap::new(), Vec::new());
        for (at, event) in events {
            match event {
                Event::Tick => ticks.push(at),
                Event::Start { run: id, job, task } => {
                    let run =
                        Run { id, task, start: at, end: at, outcome: None, saved: Vec::new() };
                    runs.insert(id, (job, run));
                }
                Event::Saved { run, step, sent } => {
                    runs.get_mut(&run).context("a step has no run")?.1.saved.push((step, sent));
                }
                Event::Note { run, fact } => {
                    let (job, _) = runs.get(&run).context("a note has no run")?;
                    self.notes.entry(*job).or_default().0.push(Note { at, run, fact });
                }
                Event::End { run, outcome } => {
                    let (_, run) = runs.get_mut(&run).context("an end has no run")?;
                    (run.end, run.outcome) = (at, Some(outcome));
                }
                Event::Asking(exchange) => self.claims.ask(exchange, at),
                Event::Claimed { by, jobs } => {
                    jobs.into_iter()
                        .for_each(|job| self.claims.see(job, by.clone(), at, Some(process)));
                }
                Event::Returning { job, by } => self.claims.see(job, by, at, None),
                Event::Holding => life.holds_sent += 1,
                Event::Held { sent } => {
                    self.closures
                        .push(Closure { tenant: Tenant::Held, span: at..sent + micros(HOLD) });
                }
                Event::Stopping => life.stopping = Some(at),
                Event::Report(report) => life.report = Some(report),
            }
        }
        for (job, mut run) in runs.into_values() {
            if run.outcome.is_none() {
                run.end = run.start.max(ticks.last().copied().unwrap_or_default());
            }
            self.runs.entry(job).or_default().push(run);
        }
        ticks.extend(life.exit.map(|exit| exit.at));
        let gaps = ticks.windows(2).map(|pair| pair[0]..pair[1]);
        life.pauses = gaps.filter(|gap| gap.end - gap.start > PAUSE).collect();
        Ok(())
    }

    pub(super) fn runs_of(&self, job: JobId) -> &[Run] {
        self.runs.get(&job).map_or(&[], Vec::as_slice)
    }

    pub(super) fn notes_of(&self, job: JobId) -> &Notes {
        static NONE: Notes = Notes(Vec::new());
        self.notes.get(&job).unwrap_or(&NONE)
    }

    /// Whether the job is not in the store, because the operator deleted it.
    pub(super) fn is_deleted(&self, job: JobId) -> bool {
        !self.stored.contains_key(&job)
            && self.flows.values().any(|flow| flow.job == job && flow.deleted.is_some())
    }

    pub(super) fn parents_of(&self, job: JobId) -> &[JobId] {
        self.sent.get(&job).map_or(&[], |sent| &sent.parents)
    }

    pub(super) fn answered(&self, job: JobId) -> Option<Time> {
        self.sent.get(&job)?.answered
    }

    pub(super) fn jobs_of(&self, tenant: Tenant) -> impl Iterator<Item = (JobId, &Stored)> {
        let own = self.stored.iter().filter(move |(_, job)| job.task.uses.tenant == Some(tenant));
        own.map(|(&job, stored)| (job, stored))
    }

    pub(super) fn claims_for(&self, tenant: Tenant) -> impl Iterator<Item = (JobId, Claim)> {
        let claims = |(job, _)| self.claims.of(job).into_iter().map(move |claim| (job, claim));
        self.jobs_of(tenant).flat_map(claims)
    }

    /// When a tenant's job was surely stored, and not yet claimed, cancelled or late.
    pub(super) fn surely_ready(&self, job: JobId) -> Option<Range<Time>> {
        let claimed = self.claims.of(job).first().map(|claim| claim.earliest);
        let cancelled = self.cancels.get(&job).map(|cancel| cancel.sent);
        let late = self.stored.get(&job)?.task.uses.start_by;
        let end = [claimed, cancelled, late].into_iter().flatten().min().unwrap_or(Time::MAX);
        Some(self.answered(job)?..end).filter(|span| !span.is_empty())
    }

    /// Whether the store must have admitted `first` before `second`. Ids rise within a group.
    pub(super) fn ahead(&self, first: JobId, second: JobId) -> bool {
        self.sent.get(&first).zip(self.sent.get(&second)).is_some_and(|(a, b)| {
            a.answered.is_some_and(|at| at < b.at) || (a.at == b.at && first < second)
        })
    }

    /// How many of the jobs the worker had not started.
    pub(super) fn unstarted(&self, holding: &Holding) -> usize {
        let started = |run: &Run| run.id.0 == holding.process && run.start <= holding.at;
        holding.jobs.iter().filter(|&&job| !self.runs_of(job).iter().any(started)).count()
    }

    /// Whether the process was paused at `time`, or had only just woken.
    pub(super) fn paused(&self, process: usize, time: Time) -> bool {
        let life = self.lives.get(&process);
        life.is_some_and(|life| self.covers(&life.pauses, time))
    }

    pub(super) fn covers(&self, spans: &[Range<Time>], time: Time) -> bool {
        spans.iter().any(|span| (span.start..=span.end + self.slack).contains(&time))
    }

    /// Each pair of one job's runs that overlapped, the earlier first, and when that ended.
    pub(super) fn overlaps(&self) -> impl Iterator<Item = (JobId, [&Run; 2], Time)> {
        self.runs.iter().flat_map(|(&job, runs)| {
            let pairs = runs.iter().flat_map(move |a| runs.iter().map(move |b| [a, b]));
            pairs
                .filter(|[a, b]| (a.start, a.id) < (b.start, b.id) && b.start < a.end)
                .map(move |[a, b]| (job, [a, b], a.end.min(b.end)))
        })
    }
}

impl Life {
    /// Whether it claimed this run, give or take `slack`. The system may have given its id to another
    /// process before or since.
    pub(super) fn claimed(&self, run: &StoredRun, slack: Time) -> bool {
        let end = self.exit.map_or(Time::MAX, |exit| exit.at + slack);
        run.pid == self.pid && (self.began - slack..end).contains(&run.claimed)
    }

    /// From the first signal to the exit, less the time spent frozen.
    pub(super) fn stop_time(&self) -> Option<Time> {
        self.stop_time_less(&self.freezes)
    }

    /// The same, less the time for which a busy machine ran no tick or kept the soak from seeing
    /// the exit. A process that merely overruns goes on ticking.
    pub(super) fn stop_time_awake(&self) -> Option<Time> {
        self.stop_time().min(self.stop_time_less(&self.pauses))
    }

    fn stop_time_less(&self, spans: &[Range<Time>]) -> Option<Time> {
        let (from, to) = (self.signalled?, self.exit?.at);
        let within = spans.iter().map(|span| (span.end.min(to) - span.start.max(from)).max(0));
        Some(to - from - within.sum::<Time>())
    }
}

impl Stored {
    pub(super) fn new(record: &JobRecord, clock: Clock) -> Result<Self> {
        let step =
            |(name, run): (&str, &str)| anyhow::Ok((name.parse()?, serde_json::from_str(run)?));
        // The notes have the results of the waits.
        let steps = record.steps().filter(|(name, _)| !name.starts_with(char::is_alphabetic));
        Ok(Self {
            task: serde_json::from_str(record.args())?,
            queue: record.queue().to_owned(),
            tenant: record.tenant().map(str::to_owned),
            state: record.state(),
            cause: record.cancel_cause(),
            due: clock.at(record.due_at()),
            finished: record.finished_at().map(|time| clock.at(time)),
            attempts: record.attempts(),
            output: record
                .output()
                .map(serde_json::from_str)
                .transpose()
                .context("an output that the store should reject is stored")?,
            steps: steps.map(step).collect::<Result<_>>()?,
            history: record
                .history()
                .iter()
                .map(|run| StoredRun::new(run, clock))
                .collect::<Result<_>>()?,
        })
    }
}

impl StoredRun {
    fn new(run: &RunRecord, clock: Clock) -> Result<Self> {
        let (_host, pid) =
            run.worker_name().rsplit_once(':').context("a worker's name has no pid")?;
        let error = run.error().unwrap_or_default().to_owned();
        Ok(Self {
            end: run.end(),
            claimed: clock.at(run.started_at()),
            pid: pid.parse()?,
            rescued: run.duration().is_none(),
            error,
        })
    }
}
