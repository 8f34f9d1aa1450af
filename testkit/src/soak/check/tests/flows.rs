//! Each test spoils a sound flow in one way.

use winddown_core::CancelCause;

use super::features::{NONE, id};
use super::*;
use crate::soak::notes::{Answer, Enqueued, Note, Sending};
use crate::soak::records::{ChildEnd, Fact, Failure, Message, Output, Value};
use crate::soak::script::{Children, Ending, Flow, Messages, Part, Place, Point, STAGES, Stage};

const FLOW: u8 = 0;
const CHILD: u8 = 1;
const STRAY: u8 = 2;
const FOLLOW_UP: u8 = 3;
const OTHER: u8 = 4;

const NUMBER: usize = 1;
const RUN: RunId = RunId(2, 0);
const PLACE: Place = Place { stage: 0, index: 0 };
const STRAYS_PLACE: Place = Place { stage: STAGES, index: 1 };

fn message(index: u8) -> Message {
    Message { flow: NUMBER, stage: 0, index }
}

impl Evidence {
    /// A flow passes a stage that has every part, from second 10 to 12. It fails at second 13, and leaves a stray.
    fn add_flow(&mut self) {
        let mut flow = Flow { strays: 2, ending: Ending::Fails, ..Flow::default() };
        flow.stages[0] = Stage {
            stumbles: false,
            step: true,
            sleep: Some(1000),
            messages: Some(Messages { count: 2, millis: 1000, hurried: false }),
            children: Some(Children { count: 1, failing: 0, quitting: 0, keyed: false }),
        };
        let stored = self.add(FLOW, NONE, 10..13);
        (stored.task.behaviour, stored.state) = (Behaviour::Flow(flow), JobState::Failed);
        let failed = StoredRun { error: blame(RUN), ..stored_run(RunEnd::Failed, 102) };
        stored.history = vec![stored_run(RunEnd::Parked, 102), failed];
        self.runs.get_mut(&id(FLOW)).unwrap()[0].outcome = Some(Outcome::Failed);
        let sending = |index| {
            let (message, answer) = (message(index), Answer::Delivered);
            Sending { message, repeat: false, answered: 9 * SECOND, answer }
        };
        let sendings = vec![sending(0), sending(1)];
        self.flows.insert(NUMBER, Enqueued { sendings, ..Enqueued::new(id(FLOW), flow) });

        self.add_kin(CHILD, Behaviour::Child(PLACE, Part::Completes));
        self.add_cancelled(STRAY, NONE, CancelCause::Caller(id(FLOW)));
        self.add_kin(STRAY, Behaviour::Child(STRAYS_PLACE, Part::Snoozes));
        self.add_kin(FOLLOW_UP, Behaviour::FollowUp(None));
        let output = ChildEnd::Output(Output::Run(RunId(2, CHILD.into())));
        let results = [
            (Point::Step(0), Value::Step(RUN)),
            (Point::Sleep(0), Value::Slept),
            (Point::Message(0, 0), Value::Message(Some(message(0)))),
            (Point::Message(0, 1), Value::Message(Some(message(1)))),
            (Point::Message(0, 2), Value::Message(None)),
            (Point::Children(0), Value::Children(vec![output])),
        ];
        let steps = results.iter().map(|(point, _)| (point.name(), "[2,0]".to_owned())).collect();
        let failure = Failure { job: id(FLOW), state: "failed".to_owned(), steps };
        self.note(FOLLOW_UP, 14, Fact::Follows(failure));
        for (point, value) in results {
            self.note(FLOW, 10, Fact::Began(point));
            self.note(FLOW, 12, Fact::Gave(point, value));
        }
    }

    /// Makes a job, which is added if it is new, a child or a follow-up of the flow.
    fn add_kin(&mut self, number: u8, behaviour: Behaviour) {
        if !self.stored.contains_key(&id(number)) {
            self.add(number, NONE, 11..11);
        }
        let uses = Uses { child: true, ..NONE };
        self.kin(number).task = Task { number: NUMBER, behaviour, ..Task::quick(uses) };
    }

    fn kin(&mut self, number: u8) -> &mut Stored {
        self.stored.get_mut(&id(number)).unwrap()
    }

    fn remove(&mut self, number: u8) {
        self.stored.remove(&id(number));
        self.final_count -= 1;
    }

    fn note(&mut self, number: u8, second: Time, fact: Fact) {
        let note = Note { at: second * SECOND, run: FIRST, fact };
        self.notes.entry(id(number)).or_default().0.push(note);
    }

    /// Changes what a point gave, and when.
    fn give(&mut self, point: Point, second: Time, value: Value) {
        self.forget(point);
        self.note(FLOW, second, Fact::Gave(point, value));
    }

    fn forget(&mut self, point: Point) {
        let notes = &mut self.notes.get_mut(&id(FLOW)).unwrap().0;
        notes.retain(|note| !matches!(note.fact, Fact::Gave(at, _) if at == point));
    }

    fn enqueued(&mut self) -> &mut Enqueued {
        self.flows.get_mut(&NUMBER).unwrap()
    }

    fn failure(&mut self) -> &mut Failure {
        match &mut self.notes.get_mut(&id(FOLLOW_UP)).unwrap().0[0].fact {
            Fact::Follows(failure) => failure,
            fact => panic!("{fact:?}"),
        }
    }
}

fn flow(change: impl FnOnce(&mut Evidence)) -> impl FnOnce(&mut Evidence) {
    |e| {
        e.add_flow();
        change(e);
    }
}

#[test]
fn a_sound_flow_passes() {
    allowed(flow(|_| {}));
}

#[test]
fn every_run_sees_the_same_and_none_begins_a_finished_step() {
    let again = |value| flow(|e| e.note(FLOW, 13, Fact::Gave(Point::Message(0, 2), value)));
    allowed(again(Value::Message(None)));
    caught(Rule::Replay, "gave", again(Value::Message(Some(message(2)))));
    let begun = |pause: Option<std::ops::Range<Time>>| {
        flow(|e| {
            e.note(FLOW, 14, Fact::Began(Point::Step(0)));
            e.life().pauses.extend(pause);
        })
    };
    caught(Rule::Replay, "after it was saved", begun(None));
    caught(Rule::Replay, "after it was saved", begun(Some(13 * SECOND..14 * SECOND)));
    allowed(begun(Some(11 * SECOND..14 * SECOND)));
}

#[test]
fn a_wait_lasts_its_time_uses_no_attempt_and_ends() {
    caught(Rule::Waits, "ended before", flow(|e| e.give(Point::Sleep(0), 10, Value::Slept)));
    let hasty = flow(|e| e.give(Point::Message(0, 2), 10, Value::Message(None)));
    caught(Rule::Waits, "ended before", hasty);
    caught(Rule::Waits, "has no wait", |e| {
        e.job().history.insert(0, stored_run(RunEnd::Parked, 1))
    });
    caught(Rule::OwnFaults, "should have used 1", flow(|e| e.kin(FLOW).attempts = 2));
    caught(Rule::NotStranded, "still scheduled", flow(|e| e.kin(FLOW).state = JobState::Scheduled));
}

#[test]
fn a_report_says_parked_only_of_a_run_that_was() {
    let reported = |end| {
        flow(move |e| {
            e.kin(FLOW).history.insert(0, stored_run(end, 100));
            e.report().jobs.push(Reported { job: id(FLOW), fate: "Parked".into(), saved: true });
        })
    };
    allowed(reported(RunEnd::Parked));
    caught(Rule::TrueReport, "does not have", reported(RunEnd::Interrupted));
}

#[test]
fn each_message_is_received_once_and_in_order() {
    let rule = Rule::Messages;
    let given =
        |call, message| flow(move |e| e.give(Point::Message(0, call), 12, Value::Message(message)));
    caught(rule, "out of turn", given(0, Some(message(1))));
    caught(rule, "out of turn", given(1, Some(message(0))));
    caught(rule, "out of turn", given(2, Some(message(2))));
    caught(rule, "out of turn", given(0, Some(Message { flow: 9, ..message(0) })));
    caught(rule, "timed out despite", given(1, None));
    caught(rule, "got 1 messages", flow(|e| e.forget(Point::Message(0, 1))));
    let answered = |repeat, answer| {
        flow(move |e| {
            let sendings = &mut e.enqueued().sendings;
            sendings.push(Sending { repeat, answer, ..sendings[0] });
        })
    };
    allowed(answered(true, Answer::Duplicate));
    caught(rule, "wrong answer", answered(true, Answer::Delivered));
    caught(rule, "wrong answer", answered(false, Answer::Refused));
}

#[test]
fn each_place_has_one_child_whose_value_reaches_the_caller() {
    let rule = Rule::Children;
    let given = |ends| flow(|e| e.give(Point::Children(0), 12, Value::Children(ends)));
    caught(rule, "a double", flow(|e| e.add_kin(OTHER, Behaviour::Child(PLACE, Part::Completes))));
    caught(rule, "was given", given(vec![ChildEnd::Output(Output::Run(RUN))]));
    caught(rule, "was given", given(vec![ChildEnd::Error(id(CHILD), "cancelled".into())]));
    caught(rule, "was given", flow(|e| e.remove(CHILD)));
    caught(rule, "gave 0 values", given(Vec::new()));
    caught(rule, "never heard", flow(|e| e.forget(Point::Children(0))));
}

#[test]
fn a_child_is_cancelled_by_its_own_callers_end_and_soon() {
    let claimed = |second: Time| {
        let run = StoredRun { claimed: second * SECOND, ..stored_run(RunEnd::Snoozed, 102) };
        flow(|e| e.kin(STRAY).history.push(run))
    };
    allowed(claimed(14));
    caught(Rule::Children, "long after", claimed(19));
    let cause = |cause| flow(move |e| e.kin(STRAY).cause = Some(cause));
    caught(Rule::Cancelling, "for the cause", cause(CancelCause::Caller(job())));
    caught(Rule::Cancelling, "for the cause", cause(CancelCause::Requested));
    caught(Rule::Cancelling, "for the cause", flow(|e| e.kin(FLOW).state = JobState::Scheduled));
}

#[test]
fn only_a_job_that_did_not_complete_has_a_follow_up_which_sees_its_steps() {
    let rule = Rule::FollowUp;
    let added = |place| flow(move |e| e.add_kin(OTHER, Behaviour::FollowUp(place)));
    caught(rule, "is failed, with", flow(|e| e.remove(FOLLOW_UP)));
    caught(rule, "is failed, with", added(None));
    caught(rule, "is completed, with", added(Some(PLACE)));
    caught(rule, "not stored", added(Some(Place { stage: 1, index: 0 })));
    caught(rule, "was told of", flow(|e| e.failure().job = job()));
    caught(rule, "was told of", flow(|e| e.failure().state = "cancelled".into()));
    caught(rule, "did not see Sleep", flow(|e| _ = e.failure().steps.remove("sleep 0")));
    let other_run = flow(|e| _ = e.failure().steps.insert("0".into(), "[2,1]".into()));
    caught(rule, "did not see Step", other_run);
}

#[test]
fn only_a_flow_that_was_deleted_may_be_gone() {
    let gone = |deleted| {
        flow(move |e| {
            e.remove(FLOW);
            (e.enqueued().deleted, e.failure().state) = (deleted, "cancelled".into());
        })
    };
    allowed(gone(Some(13 * SECOND)));
    caught(Rule::OneFinalState, "not in the store", gone(None));
    caught(Rule::OneFinalState, "still stored", flow(|e| e.enqueued().deleted = Some(SECOND)));
}
