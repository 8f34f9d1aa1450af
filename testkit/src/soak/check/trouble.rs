//! The rules for faults that must stay where they began: of the whole fleet, a link, a job or the clock.

use winddown_core::{JobState, RunEnd};

use super::{Checker, Rule, Violation};
use crate::backend::Refusal;
use crate::soak::clock::Time;
use crate::soak::evidence::{Holding, Life, Step, Stored};
use crate::soak::plan::MOST_UNSTARTED;
use crate::soak::records::{Behaviour, Outcome};

impl Checker<'_> {
    pub(super) fn trouble(&mut self) {
        let evidence = self.evidence;
        for (&job, stored) in &evidence.stored {
            self.job = Some(job);
            self.rejection(stored);
        }
        for damage in &evidence.damage {
            self.job = damage.job;
            require!(self, NoDamage, false, "the check found: {}", damage.problem);
        }
        self.job = None;
        evidence.steps.iter().for_each(|step| self.step(step));
        evidence.holdings.iter().for_each(|holding| self.holding(holding));
        for (&process, life) in evidence.lives.iter().filter(|(_, life)| life.spared) {
            self.process = Some(process);
            self.spared(process, life);
        }
    }

    fn rejection(&mut self, stored: &Stored) {
        if stored.task.behaviour == Behaviour::Rejected && stored.state == JobState::Failed {
            let told =
                stored.history.last().is_some_and(|last| last.error.contains(Refusal::REASON));
            require!(self, Rejection, told, "it failed without the store's reason");
        }
    }

    fn spared(&mut self, process: usize, life: &Life) {
        let evidence = self.evidence;
        // A busy machine may have kept it from renewing its lease while it held the job.
        let starved = |since: Time| {
            life.pauses
                .iter()
                .any(|pause| pause.end - pause.start > evidence.slack && pause.end > since)
        };
        // A stop may run out of time to save a result. Its report then says so.
        let reported = life.report.iter().flat_map(|report| &report.jobs);
        let unsaved: Vec<_> = reported.filter(|job| !job.saved).map(|job| job.job).collect();
        for (&job, stored) in &evidence.stored {
            self.job = Some(job);
            for past in &stored.history {
                let charged =
                    life.claimed(past, 0) && past.end == RunEnd::Crashed && !starved(past.claimed);
                require!(self, LiveWorker, !charged, "a live worker was charged a crash");
            }
            // A blocked run is given up with the lease, and may return afterwards.
            if stored.state == JobState::Completed && !stored.task.behaviour.blocks() {
                for run in evidence.runs_of(job).iter().filter(|run| run.id.0 == process) {
                    let lost = run.outcome == Some(Outcome::Completed)
                        && stored.output != Some(run.id)
                        && !starved(run.start)
                        && !unsaved.contains(&job);
                    require!(self, LiveWorker, !lost, "the result of {:?} was lost", run.id);
                }
            }
        }
    }

    fn holding(&mut self, holding: &Holding) {
        // The limit leaves room for a busy machine, so no pause excuses more.
        let (unstarted, at) = (self.evidence.unstarted(holding), holding.at);
        self.process = Some(holding.process);
        let few = unstarted <= MOST_UNSTARTED;
        require!(self, NarrowLink, few, "at {at} it held {unstarted} large jobs unstarted");
    }

    fn step(&mut self, step: &Step) {
        let mut require =
            |holds, what| require!(self, Clock, holds, "{}: {what}: {step:?}", step.name);
        require(!step.flooded(), "the schedule made a flood");
        // A flood ends the wait for all else.
        if !step.flooded() {
            require(step.ticks_on(), "the schedule stalled");
            require(step.paced_left == 0, "a rate stalled");
            require(step.keyed_left == 0, "a key stalled");
            require(step.rescued, "a frozen worker kept its job");
        }
    }
}
