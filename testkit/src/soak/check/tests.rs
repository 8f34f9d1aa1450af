//! Each test spoils sound evidence in one way, and expects one rule to object.

mod features;
mod flows;
mod tenants;
mod trouble;

use super::*;
use crate::soak::evidence::Exit;
use crate::soak::records::{Report, RunId, Task, Uses};

const SECOND: Time = 1_000_000;
const FIRST: RunId = RunId(0, 0);
const LAST: RunId = RunId(1, 0);

fn job() -> JobId {
    JobId::from_bytes([1; 16])
}

fn stored_run(end: RunEnd, pid: u32) -> StoredRun {
    StoredRun { end, claimed: 0, pid, rescued: false, error: String::new() }
}

/// A job saves two steps in one process, is interrupted by its stop, and completes in another.
fn sound() -> Evidence {
    let task =
        Task { behaviour: Behaviour::Steps, not_before: SECOND, ..Task::quick(Uses::default()) };
    let run = |id, start: Time, outcome, steps: [usize; 2]| Run {
        id,
        task,
        start: start * SECOND,
        end: (start + 2) * SECOND,
        outcome: Some(outcome),
        saved: steps.map(|step| (step, (start + 1) * SECOND)).into(),
    };
    let life = |pid, signalled: Time, jobs| Life {
        pid,
        signalled: Some(signalled * SECOND),
        stopping: Some(signalled * SECOND),
        exit: Some(Exit { at: (signalled + 1) * SECOND, code: Some(0), killed: false }),
        report: Some(Report { exit_code: 0, jobs }),
        ..Life::default()
    };
    let interrupted = Reported { job: job(), fate: "Interrupted".to_owned(), saved: true };
    let runs =
        vec![run(FIRST, 1, Outcome::Dropped, [0, 1]), run(LAST, 4, Outcome::Completed, [2, 3])];
    let stored = Stored {
        task,
        queue: "default".to_owned(),
        tenant: None,
        state: JobState::Completed,
        cause: None,
        due: SECOND,
        finished: Some(6 * SECOND),
        attempts: 1,
        output: Some(LAST),
        steps: [(0, FIRST), (1, FIRST), (2, LAST), (3, LAST)].into(),
        history: vec![stored_run(RunEnd::Interrupted, 100), stored_run(RunEnd::Completed, 101)],
    };
    Evidence {
        slack: SECOND / 4,
        acknowledged: [job()].into(),
        lives: [(0, life(100, 2, vec![interrupted])), (1, life(101, 9, Vec::new()))].into(),
        runs: [(job(), runs)].into(),
        stored: [(job(), stored)].into(),
        final_count: 1,
        ..Evidence::default()
    }
}

impl Evidence {
    fn job(&mut self) -> &mut Stored {
        self.stored.get_mut(&job()).unwrap()
    }

    fn run(&mut self, index: usize) -> &mut Run {
        &mut self.runs.get_mut(&job()).unwrap()[index]
    }

    fn life(&mut self) -> &mut Life {
        self.lives.get_mut(&0).unwrap()
    }

    fn exit(&mut self) -> &mut Exit {
        self.life().exit.as_mut().unwrap()
    }

    fn report(&mut self) -> &mut Report {
        self.life().report.as_mut().unwrap()
    }
}

fn violations(change: impl FnOnce(&mut Evidence)) -> Vec<Violation> {
    let mut evidence = sound();
    change(&mut evidence);
    all(&evidence)
}

#[track_caller]
fn allowed(change: impl FnOnce(&mut Evidence)) {
    let found = violations(change);
    assert!(found.is_empty(), "{found:?}");
}

#[track_caller]
fn caught(rule: Rule, words: &str, change: impl FnOnce(&mut Evidence)) {
    let found = violations(change);
    assert!(found.iter().any(|one| one.rule == rule && one.what.contains(words)), "{found:?}");
}

#[test]
fn sound_evidence_passes() {
    allowed(|_| {});
}

#[test]
fn a_job_must_end_once_and_rightly() {
    let rule = Rule::OneFinalState;
    caught(rule, "not in the store", |e| _ = e.acknowledged.insert(JobId::generate()));
    caught(rule, "should be completed", |e| e.job().state = JobState::Running);
    caught(rule, "should be completed", |e| e.job().state = JobState::Failed);
    caught(rule, "the store counts 2", |e| e.final_count = 2);
    caught(rule, "after its end", |e| e.job().history[0].end = RunEnd::Completed);
    caught(rule, "after its end", |e| e.job().history.push(stored_run(RunEnd::Crashed, 101)));
    caught(rule, "before it was due", |e| e.job().task.not_before = 2 * SECOND);
    caught(rule, "a double", |e| {
        let double = e.job().clone();
        e.stored.insert(JobId::generate(), double);
    });
}

#[test]
fn a_stale_write_is_caught() {
    let rule = Rule::NoStaleWrite;
    caught(rule, "no run returned", |e| e.job().output = Some(FIRST));
    caught(rule, "the output of", |e| {
        e.run(0).outcome = Some(Outcome::Completed);
        e.job().output = Some(FIRST);
    });
    caught(rule, "was overwritten", |e| _ = e.job().steps.insert(2, FIRST));
    caught(rule, "the step of", |e| e.run(0).saved[1].1 = 5 * SECOND);
    caught(rule, "not all stored", |e| _ = e.job().steps.remove(&3));
    caught(rule, "the failure of", |e| {
        (e.run(0).outcome, e.run(0).end) = (Some(Outcome::Failed), 5 * SECOND);
        e.job().history[0] = StoredRun { error: blame(FIRST), ..stored_run(RunEnd::Failed, 100) };
    });
}

#[test]
fn a_run_that_starts_late_is_stale_only_if_its_process_was_frozen() {
    let start_late = |e: &mut Evidence| {
        (e.run(0).start, e.run(0).end, e.run(0).saved) = (7 * SECOND, 7 * SECOND, Vec::new());
    };
    caught(Rule::NoStaleWrite, "the output of", start_late);
    allowed(|e| {
        start_late(e);
        e.life().pauses.push(SECOND..7 * SECOND);
    });
}

#[test]
fn only_code_that_cannot_be_stopped_may_overlap() {
    let overlapping = |change: fn(&mut Evidence)| {
        move |e: &mut Evidence| {
            e.run(0).end = 5 * SECOND;
            change(e);
        }
    };
    caught(Rule::NoOverlap, "overlapped", overlapping(|_| {}));
    let woke_long_before = overlapping(|e| e.life().pauses.push(SECOND..4 * SECOND));
    caught(Rule::NoOverlap, "overlapped", woke_long_before);
    allowed(overlapping(|e| e.life().pauses.push(SECOND..5 * SECOND)));
    allowed(overlapping(|e| e.run(0).task.behaviour = Behaviour::BlocksInPlace));
}

#[test]
fn an_attempt_that_no_run_earned_is_caught() {
    let rule = Rule::OwnFaults;
    caught(rule, "should have used 1", |e| e.job().attempts = 2);
    caught(rule, "should have used 1", |e| e.job().history[0].end = RunEnd::Failed);
    caught(rule, "timed out", |e| e.job().history[0].end = RunEnd::TimedOut);
    let failure = StoredRun { error: blame(FIRST), ..stored_run(RunEnd::Failed, 100) };
    caught(rule, "no run earned", |e| {
        e.run(0).outcome = Some(Outcome::GaveWay);
        e.job().history[0] = failure.clone();
    });
    caught(rule, "no run earned", |e| {
        e.run(0).outcome = Some(Outcome::Failed);
        e.job().history.splice(..1, [failure.clone(), failure.clone()]);
    });
}

#[test]
fn a_stop_must_meet_its_deadline_apart_from_time_frozen() {
    let rule = Rule::Deadline;
    caught(rule, "the stop took", |e| e.exit().at = 5 * SECOND);
    caught(rule, "the stop took", |e| {
        e.exit().at = 5 * SECOND;
        e.life().freezes.push(0..2 * SECOND);
    });
    allowed(|e| {
        e.exit().at = 5 * SECOND;
        e.life().freezes.push(3 * SECOND..4 * SECOND);
    });
    allowed(|e| {
        e.exit().at = 5 * SECOND;
        e.life().pauses.push(4 * SECOND..5 * SECOND);
    });
    caught(rule, "the stop took", |e| {
        e.exit().at = 6 * SECOND;
        e.life().freezes.push(3 * SECOND..4 * SECOND);
        e.life().pauses.push(3 * SECOND..4 * SECOND);
    });
    caught(rule, "as it was told", |e| e.life().signalled = None);
    caught(rule, "as it was told", |e| e.exit().code = Some(1));
    caught(rule, "as it was told", |e| e.exit().killed = true);
}

#[test]
fn a_report_must_agree_with_the_store() {
    let rule = Rule::TrueReport;
    caught(rule, "no report", |e| e.life().report = None);
    caught(rule, "exit code", |e| e.report().exit_code = 75);
    caught(rule, "a clean stop left", |e| e.report().jobs[0].saved = false);
    caught(rule, "does not have", |e| e.report().jobs[0].fate = "Completed".to_owned());
    caught(rule, "does not have", |e| e.job().history[0].rescued = true);
    caught(rule, "does not have", |e| e.job().history[0].claimed = Time::MAX / 2);
    caught(rule, "leaves out", |e| e.report().jobs.clear());
}

#[test]
fn a_violation_is_explained_with_its_job_and_processes() {
    let found = violations(|e| e.job().output = Some(FIRST));
    let text = found[0].explain(&sound());
    for part in [&job().to_string(), "RunId(1, 0)", "process 0", "pid: 101"] {
        assert!(text.contains(part), "{text}");
    }
}
