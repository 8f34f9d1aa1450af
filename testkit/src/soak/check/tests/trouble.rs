//! Each test has a fault stay where it began, and then spread.

use winddown_core::store::Damage;

use super::*;
use crate::backend::Refusal;
use crate::soak::evidence::{Holding, Step};
use crate::soak::plan::MOST_UNSTARTED;

#[test]
fn a_worker_with_no_fault_of_its_own_is_charged_no_crash() {
    let crashed = |change: fn(&mut Evidence)| {
        move |e: &mut Evidence| {
            e.job().history.insert(0, stored_run(RunEnd::Crashed, 100));
            e.life().spared = true;
            change(e);
        }
    };
    caught(Rule::LiveWorker, "charged a crash", crashed(|_| {}));
    caught(Rule::LiveWorker, "charged a crash", crashed(|e| e.life().pauses.push(0..SECOND / 5)));
    allowed(crashed(|e| e.life().pauses.push(0..SECOND)));
    allowed(crashed(|e| e.life().spared = false));
    allowed(crashed(|e| (e.life().began, e.job().history[1].claimed) = (SECOND, SECOND)));
}

#[test]
fn a_worker_with_no_fault_of_its_own_loses_no_result() {
    let lost = |change: fn(&mut Evidence)| {
        move |e: &mut Evidence| {
            (e.run(0).outcome, e.life().spared) = (Some(Outcome::Completed), true);
            change(e);
        }
    };
    caught(Rule::LiveWorker, "was lost", lost(|_| {}));
    caught(Rule::LiveWorker, "was lost", lost(|e| e.life().pauses.push(0..SECOND)));
    allowed(lost(|e| e.life().pauses.push(SECOND..2 * SECOND)));
    allowed(lost(|e| e.life().spared = false));
    allowed(lost(|e| {
        (e.report().jobs[0].saved, e.report().exit_code, e.exit().code) = (false, 75, Some(75));
    }));
    allowed(lost(|e| e.run(0).outcome = Some(Outcome::Dropped)));
}

#[test]
fn a_worker_on_a_narrow_link_holds_few_jobs_that_it_has_not_started() {
    // The sound job is one more, and starts in this process after one second.
    let holding = |process, at| {
        let others = (0..MOST_UNSTARTED).map(|_| JobId::generate());
        move |e: &mut Evidence| {
            e.holdings.push(Holding { process, at, jobs: others.chain([job()]).collect() });
        }
    };
    allowed(holding(0, 2 * SECOND));
    caught(Rule::NarrowLink, "unstarted", holding(0, SECOND / 2));
    caught(Rule::NarrowLink, "unstarted", holding(1, 2 * SECOND));
}

#[test]
fn only_a_job_whose_output_is_rejected_fails_with_the_stores_reason() {
    let failed = |behaviour, error: &'static str| {
        move |e: &mut Evidence| {
            let job = e.job();
            (job.task.behaviour, job.state, job.output) = (behaviour, JobState::Failed, None);
            job.history[1] = StoredRun { error: error.into(), ..stored_run(RunEnd::Failed, 101) };
        }
    };
    allowed(failed(Behaviour::Rejected, Refusal::REASON));
    caught(Rule::Rejection, "without the store's reason", failed(Behaviour::Rejected, "no"));
    caught(Rule::OneFinalState, "should be failed", |e| {
        e.job().task.behaviour = Behaviour::Rejected
    });
    caught(Rule::OwnFaults, "no run earned", failed(Behaviour::Steps, Refusal::REASON));
    caught(Rule::Rejection, "no run returned", |e| {
        failed(Behaviour::Rejected, Refusal::REASON)(e);
        e.run(1).outcome = Some(Outcome::Dropped);
    });
}

#[test]
fn a_shortage_or_a_refusal_uses_no_attempt() {
    let ended = |end, outcome, error: &'static str| {
        move |e: &mut Evidence| {
            e.run(0).outcome = Some(outcome);
            e.job().history.insert(0, StoredRun { error: error.into(), ..stored_run(end, 100) });
        }
    };
    allowed(ended(RunEnd::Interrupted, Outcome::Short, "Too many open files"));
    caught(
        Rule::OwnFaults,
        "open files",
        ended(RunEnd::Failed, Outcome::Short, "Too many open files"),
    );
    caught(Rule::OwnFaults, "no writes", ended(RunEnd::Failed, Outcome::Completed, "no writes"));
}

#[test]
fn all_goes_on_after_a_step_of_the_clock() {
    let step = |change: fn(&mut Step)| {
        let mut step = Step {
            name: "clock back",
            steps: 1,
            elapsed: 5 * SECOND,
            ticks: 52,
            ticks_since: 30,
            next_tick_in: SECOND / 20,
            paced_left: 0,
            keyed_left: 0,
            rescued: true,
        };
        change(&mut step);
        move |e: &mut Evidence| e.steps.push(step)
    };
    allowed(step(|_| {}));
    allowed(step(|step| step.ticks = 60));
    caught(Rule::Clock, "a flood", step(|step| step.ticks = 70));
    caught(Rule::Clock, "schedule stalled", step(|step| step.ticks_since = 3));
    caught(Rule::Clock, "schedule stalled", step(|step| step.next_tick_in = 3600 * SECOND));
    caught(Rule::Clock, "schedule stalled", step(|step| step.next_tick_in = -3600 * SECOND));
    caught(Rule::Clock, "a rate", step(|step| step.paced_left = 1));
    caught(Rule::Clock, "a key", step(|step| step.keyed_left = 1));
    caught(Rule::Clock, "frozen worker", step(|step| step.rescued = false));
}

#[test]
fn the_check_must_find_nothing() {
    let damage = Damage { job: None, problem: "a count is wrong".to_owned(), mended: false };
    caught(Rule::NoDamage, "a count is wrong", |e| e.damage.push(damage));
}
