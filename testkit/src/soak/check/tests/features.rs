//! Each test adds jobs that use a feature rightly, and then wrongly.

use std::ops::Range;

use winddown_core::CancelCause;

use super::*;
use crate::soak::evidence::{Cancel, Sent};
use crate::soak::plan::{CAP, CAPPED, INTERVAL, KEYS, PACE, PACED, UNIQUE_KEYS};

pub(super) const NONE: Uses = Uses {
    unique: None,
    key: None,
    run_anyway: false,
    periodic: false,
    tenant: None,
    child: false,
    start_by: None,
};

pub(super) fn id(number: u8) -> JobId {
    JobId::from_bytes([number + 100; 16])
}

impl Evidence {
    /// Adds a job that is enqueued in its number's millisecond, and runs for these seconds.
    pub(super) fn add(&mut self, number: u8, uses: Uses, seconds: Range<Time>) -> &mut Stored {
        let (start, end) = (seconds.start * SECOND, seconds.end * SECOND);
        let task = Task { number: usize::from(number) + 1, ..Task::quick(uses) };
        let (run, outcome) = (RunId(2, number.into()), Some(Outcome::Completed));
        let at = Time::from(number) * 1000;
        self.sent.insert(id(number), Sent { at, answered: Some(at + 1), ..Sent::default() });
        self.runs
            .insert(id(number), vec![Run { id: run, task, start, end, outcome, saved: vec![] }]);
        self.final_count += 1;
        self.stored.entry(id(number)).or_insert(Stored {
            task,
            output: Some(run),
            steps: BTreeMap::new(),
            history: vec![StoredRun { claimed: start, ..stored_run(RunEnd::Completed, 102) }],
            finished: Some(end),
            ..sound().job().clone()
        })
    }

    /// Adds a job that was cancelled without a run, straight after the enqueues.
    pub(super) fn add_cancelled(
        &mut self,
        number: u8,
        uses: Uses,
        cause: CancelCause,
    ) -> &mut Stored {
        self.add(number, uses, 0..0);
        self.runs.remove(&id(number));
        if cause == CancelCause::Requested {
            self.ask_to_cancel(number, 0);
        }
        let job = self.stored.get_mut(&id(number)).unwrap();
        (job.state, job.cause) = (JobState::Cancelled, Some(cause));
        (job.attempts, job.output, job.history) = (0, None, Vec::new());
        job
    }

    fn ask_to_cancel(&mut self, number: u8, second: Time) {
        let cancel = Cancel {
            seen: JobState::Ready,
            sent: second * SECOND,
            accepted: Some(second * SECOND),
        };
        self.cancels.insert(id(number), cancel);
    }

    pub(super) fn sent(&mut self, number: u8) -> &mut Sent {
        self.sent.get_mut(&id(number)).unwrap()
    }
}

#[test]
fn a_stranded_job_or_a_leaked_place_is_caught() {
    caught(Rule::NotStranded, "still waiting", |e| e.job().state = JobState::Waiting);
    caught(Rule::NotStranded, "leaked", |e| e.refused.push(Uses { key: Some(0), ..NONE }));
}

#[test]
fn a_unique_key_is_neither_doubled_nor_leaked() {
    let uses = Uses { unique: Some(0), ..NONE };
    let second_stored_at = |second: Time| {
        move |e: &mut Evidence| {
            e.add(0, uses, 1..3);
            e.add(1, uses, 5..6);
            e.sent(1).answered = Some(second * SECOND);
        }
    };
    allowed(second_stored_at(4));
    caught(Rule::UniqueKey, "at once", second_stored_at(2));
    allowed(|e| {
        second_stored_at(2)(e);
        e.cancels.insert(id(0), Cancel { seen: JobState::Running, sent: SECOND, accepted: None });
    });
    caught(Rule::UniqueKey, "leaked", |e| e.refused.push(uses));
}

#[test]
fn a_holder_that_is_not_due_must_be_replaced() {
    let uses = Uses { unique: Some(UNIQUE_KEYS - 1), ..NONE };
    let replaced = CancelCause::Replaced(id(1));
    allowed(|e| {
        e.add_cancelled(0, uses, replaced).task.not_before = SECOND;
        e.add(1, uses, 1..2);
        e.sent(1).replaced = Some(id(0));
    });
    let both_run = |not_before, said| {
        move |e: &mut Evidence| {
            e.add(0, uses, 1..2).task.not_before = not_before;
            e.add(1, uses, 1..2);
            e.sent(1).replaced = said;
        }
    };
    allowed(both_run(0, None));
    caught(Rule::UniqueKey, "should have replaced", both_run(SECOND, None));
    caught(Rule::UniqueKey, "did not replace", both_run(0, Some(id(0))));
    caught(Rule::Cancelling, "for the cause", |e| {
        e.add_cancelled(0, uses, replaced);
        e.add(1, NONE, 1..2);
    });
}

#[test]
fn a_tick_is_neither_doubled_nor_lost() {
    let ticks = |halves: &'static [Time]| {
        move |e: &mut Evidence| {
            e.ticks = 0..3 * micros(INTERVAL);
            for (number, half) in (0..).zip(halves) {
                let job = e.add(number, Uses { periodic: true, ..NONE }, 1..2);
                (job.due, job.task.number) = (half * micros(INTERVAL) / 2, 0);
            }
        }
    };
    allowed(ticks(&[0, 2, 4, 6]));
    caught(Rule::Ticks, "doubled", ticks(&[0, 2, 2, 4]));
    caught(Rule::Ticks, "no tick", ticks(&[0, 2, 3, 4]));
    for lossy in [&[2, 4][..], &[0, 4], &[0, 2], &[0, 2, 4, 8]] {
        caught(Rule::Ticks, "lost", ticks(lossy));
    }
}

#[test]
fn a_job_is_cancelled_only_for_a_cause_and_is_then_not_claimed() {
    allowed(|e| _ = e.add_cancelled(0, NONE, CancelCause::Requested));
    caught(Rule::Cancelling, "for the cause", |e| {
        e.add_cancelled(0, NONE, CancelCause::Requested);
        e.cancels.clear();
    });
    caught(Rule::OwnFaults, "should have used", |e| {
        e.add_cancelled(0, NONE, CancelCause::Requested).attempts = 1;
    });
    caught(Rule::OneFinalState, "after its end", |e| {
        let history = vec![stored_run(RunEnd::Completed, 102)];
        e.add_cancelled(0, NONE, CancelCause::Requested).history = history;
    });
    let cancelled_at = |second| {
        move |e: &mut Evidence| {
            e.add(0, NONE, 2..4);
            e.ask_to_cancel(0, second);
        }
    };
    allowed(cancelled_at(3));
    caught(Rule::Cancelling, "claimed after", cancelled_at(1));
}

#[test]
fn only_code_that_cannot_be_stopped_may_exceed_a_concurrency_limit() {
    let full = |change: fn(&mut Evidence)| {
        move |e: &mut Evidence| {
            (0..CAP as u8).for_each(|number| e.add(number, NONE, 2..3).queue = CAPPED.to_owned());
            change(e);
        }
    };
    allowed(full(|e| e.add(9, NONE, 3..4).queue = CAPPED.to_owned()));
    caught(Rule::Limit, "ran at once", full(|e| e.add(9, NONE, 1..4).queue = CAPPED.to_owned()));
    caught(Rule::Limit, "ran at once", full(|e| e.job().queue = CAPPED.to_owned()));
    allowed(full(|e| {
        e.job().queue = CAPPED.to_owned();
        e.life().pauses.push(2 * SECOND..3 * SECOND);
    }));
    allowed(full(|e| {
        e.job().queue = CAPPED.to_owned();
        e.run(0).task.behaviour = Behaviour::BlocksInPlace;
    }));
}

#[test]
fn a_claim_beyond_the_rate_is_caught() {
    let one_more_after = |gap| {
        move |e: &mut Evidence| {
            for number in 0..=PACE.0 as u8 {
                let job = e.add(number, NONE, 1..2);
                job.queue = PACED.to_owned();
                job.history[0].claimed = if number == 0 { gap } else { 0 };
            }
        }
    };
    allowed(one_more_after(micros(PACE.1)));
    caught(Rule::Limit, "faster", one_more_after(micros(PACE.1) - 1000));
}

#[test]
fn a_key_keeps_its_limit_and_its_order() {
    let line = |key, starts: &'static [Time]| {
        move |e: &mut Evidence| {
            for (number, &start) in (0..).zip(starts) {
                e.add(number, Uses { key: Some(key), ..NONE }, start..start + 2);
            }
        }
    };
    allowed(line(0, &[1, 3, 5]));
    caught(Rule::Limit, "in progress", line(0, &[1, 2]));
    caught(Rule::KeyOrder, "ahead of", line(0, &[3, 1]));
    allowed(line(KEYS - 1, &[2, 2, 1, 3]));
    caught(Rule::Limit, "in progress", line(KEYS - 1, &[1, 1, 1, 2]));
    caught(Rule::KeyOrder, "ahead of", line(KEYS - 1, &[3, 3, 3, 1]));
    // An enqueue that got no answer may have reached the store after the next one.
    allowed(|e| {
        line(0, &[3, 1])(e);
        e.sent(0).answered = None;
    });
    caught(Rule::KeyOrder, "ahead of", |e| {
        line(0, &[3, 1])(e);
        (e.sent(0).answered, e.sent(1).at) = (None, 0);
    });
}

#[test]
fn a_dependant_waits_and_is_cancelled_exactly_when_it_should_be() {
    let starts_at = |start| {
        move |e: &mut Evidence| {
            e.add(0, NONE, 1..3);
            e.add(1, NONE, start..5);
            e.sent(1).parents.push(id(0));
        }
    };
    allowed(starts_at(3));
    caught(Rule::Parents, "started before", starts_at(2));

    let family = |parent_completes, run_anyway, runs| {
        move |e: &mut Evidence| {
            match parent_completes {
                true => e.add(0, NONE, 1..2),
                false => e.add_cancelled(0, NONE, CancelCause::Requested),
            };
            match runs {
                true => e.add(1, Uses { run_anyway, ..NONE }, 3..4),
                false => {
                    e.add_cancelled(1, Uses { run_anyway, ..NONE }, CancelCause::Parent(id(0)))
                }
            };
            e.sent(1).parents.push(id(0));
        }
    };
    allowed(family(false, false, false));
    allowed(family(false, true, true));
    caught(Rule::Parents, "should have cancelled", family(false, false, true));
    caught(Rule::Cancelling, "for the cause", family(false, true, false));
    caught(Rule::Cancelling, "for the cause", family(true, false, false));
}
