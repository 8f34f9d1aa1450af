//! The rules for steps, waits, children and follow-ups.
//!
//! The other rules hold for these jobs too. They find a flow that is left parked, and an attempt that a wait used.

use std::collections::BTreeMap;
use std::time::Duration;

use winddown_core::{CancelCause, JobId, JobState, RunEnd};

use super::{Checker, ROUNDING, Rule, Violation};
use crate::soak::clock::{Time, micros};
use crate::soak::evidence::Stored;
use crate::soak::notes::{Answer, Enqueued, Note, Notes};
use crate::soak::records::{Behaviour, ChildEnd, Fact, Failure, Message, Output, Value};
use crate::soak::script::{Ending, Messages, Part, Place, Point};

/// A store may cancel children a little after their caller's end. It may also read its clock for that
/// end before it waits for a lock, which a frozen process can hold for over three seconds.
const CANCELLING: Time = micros(Duration::from_secs(5));

/// The stored children and follow-ups of one flow. A follow-up is under the place of the child that it follows, if any.
#[derive(Default)]
struct Family<'a> {
    children: BTreeMap<Place, Vec<(JobId, &'a Stored)>>,
    follow_ups: BTreeMap<Option<Place>, Vec<JobId>>,
}

impl Checker<'_> {
    pub(super) fn flows(&mut self) {
        let evidence = self.evidence;
        for (&job, notes) in &evidence.notes {
            self.job = Some(job);
            self.replays(notes);
        }
        let mut families = BTreeMap::<_, Family>::new();
        for (&job, stored) in &evidence.stored {
            self.job = Some(job);
            let Stored { task, history, .. } = stored;
            let waits =
                matches!(task.behaviour, Behaviour::Flow(_) | Behaviour::Child(_, Part::Parks));
            let parked = history.iter().any(|past| past.end == RunEnd::Parked);
            require!(self, Waits, waits || !parked, "it was parked, and has no wait");
            match task.behaviour {
                Behaviour::Child(place, _) => {
                    let children = &mut families.entry(task.number).or_default().children;
                    children.entry(place).or_default().push((job, stored));
                }
                Behaviour::FollowUp(place) => {
                    let follow_ups = &mut families.entry(task.number).or_default().follow_ups;
                    follow_ups.entry(place).or_default().push(job);
                }
                _ => {}
            }
        }
        for (number, enqueued) in &evidence.flows {
            self.flow(*number, enqueued, &families.remove(number).unwrap_or_default());
        }
    }

    fn replays(&mut self, notes: &Notes) {
        let results = notes.results();
        for Note { at, run, fact } in &notes.0 {
            match fact {
                Fact::Gave(point, value) => {
                    let (_, first) = results[point];
                    let same = value == first;
                    require!(self, Replay, same, "{point:?} gave {first:?}, and {run:?} {value:?}");
                }
                Fact::Began(point @ Point::Step(_)) => {
                    let told = results.get(point).map_or(Time::MAX, |&(told, _)| told);
                    // A process that was frozen since before the save may not know yet that it lost the job.
                    let pauses =
                        self.evidence.lives.get(&run.0).into_iter().flat_map(|it| &it.pauses);
                    let pauses = Vec::from_iter(pauses.filter(|it| it.start <= told).cloned());
                    let again = *at > told && !self.evidence.covers(&pauses, *at);
                    require!(self, Replay, !again, "{run:?} began {point:?} after it was saved");
                }
                _ => {}
            }
        }
    }

    fn flow(&mut self, number: usize, enqueued: &Enqueued, family: &Family) {
        let (evidence, &Enqueued { job, flow, deleted, .. }) = (self.evidence, enqueued);
        self.job = Some(job);
        let stored = evidence.stored.get(&job);
        let back = deleted.is_some() && stored.is_some();
        require!(self, OneFinalState, !back, "it was deleted, and is still stored");
        let (notes, state) = (evidence.notes_of(job), stored.map(|stored| stored.state));
        let results = notes.results();
        let got_through = matches!(state, Some(JobState::Completed | JobState::Failed));
        for (stage, parts) in flow.stages.iter().enumerate() {
            if let Some((millis, &(at, _))) = parts.sleep.zip(results.get(&Point::Sleep(stage))) {
                self.lasted(notes, Point::Sleep(stage), Duration::from_millis(millis.into()), at);
            }
            if let Some(messages) = parts.messages {
                let received = self.messages(number, enqueued, stage, messages);
                let all = received == messages.count || !got_through;
                require!(self, Messages, all, "it got {received} messages in stage {stage}");
            }
            let passed = results.contains_key(&Point::Children(stage));
            let skipped = parts.children.is_some() && got_through && !passed;
            require!(self, Children, !skipped, "it never heard of its children of stage {stage}");
        }
        self.sendings(enqueued);
        for (point, (_, value)) in results {
            if let (Point::Children(stage), Value::Children(ends)) = (point, value) {
                let count = flow.stages.get(stage).and_then(|stage| stage.children);
                let all = ends.len() == usize::from(count.map_or(flow.strays, |it| it.count));
                require!(self, Children, all, "{point:?} gave {} values", ends.len());
                for (index, end) in (0..).zip(ends) {
                    self.child_end(family, Place { stage, index }, end);
                }
            }
        }
        // To its follow-up, a job that was deleted was cancelled.
        self.follow_ups(job, state.unwrap_or(JobState::Cancelled), family.follow_ups.get(&None));
        self.children(deleted.or(stored.and_then(|stored| stored.finished)), family);
    }

    /// A wait that ended by its time, at `at`, did not end too soon.
    fn lasted(&mut self, notes: &Notes, point: Point, time: Duration, at: Time) {
        let lasted = notes.began(point).is_some_and(|began| began + micros(time) <= at + ROUNDING);
        require!(self, Waits, lasted, "{point:?} ended before its {time:?}");
    }

    /// Returns how many were received.
    fn messages(&mut self, flow: usize, enqueued: &Enqueued, stage: usize, script: Messages) -> u8 {
        let (notes, mut index) = (self.evidence.notes_of(enqueued.job), 0);
        for (point, (at, value)) in notes.results() {
            let (Point::Message(of, call), Value::Message(message)) = (point, value) else {
                continue;
            };
            let (next, timeout) = (Message { flow, stage, index }, script.timeout(call, index));
            match message {
                _ if of != stage => {}
                Some(message) => {
                    let right = *message == next && index < script.count;
                    require!(self, Messages, right, "{point:?} gave {message:?} out of turn");
                    index += 1;
                }
                None => {
                    self.lasted(notes, point, timeout, at);
                    let times = enqueued.acknowledged(next).zip(notes.began(point));
                    let missed = times
                        .is_some_and(|(sent, began)| sent + ROUNDING < began + micros(timeout));
                    require!(self, Messages, !missed, "{point:?} timed out despite {next:?}");
                }
            }
        }
        index
    }

    fn sendings(&mut self, enqueued: &Enqueued) {
        let cancel = self.evidence.cancels.get(&enqueued.job);
        for sending in &enqueued.sendings {
            let right = match sending.answer {
                Answer::Duplicate => true,
                Answer::Delivered => !sending.repeat,
                Answer::Refused if enqueued.flow.ending == Ending::Deleted => true,
                // A flow that ends by itself has had all its messages by then.
                Answer::Refused => {
                    !sending.repeat && cancel.is_some_and(|cancel| cancel.sent < sending.answered)
                }
            };
            require!(self, Messages, right, "the store gave a wrong answer: {sending:?}");
        }
    }

    fn child_end(&mut self, family: &Family, place: Place, end: &ChildEnd) {
        let is_own = |&(child, stored): &(JobId, &Stored)| match end {
            ChildEnd::Output(output) => stored.output.map(Output::Run).as_ref() == Some(output),
            ChildEnd::Error(id, state) => {
                // No run of the caller comes after the end that cancels its children.
                let too_soon = matches!(stored.cause, Some(CancelCause::Caller(_)));
                *id == child && state == stored.state.as_str() && !too_soon
            }
        };
        let right = family.children.get(&place).is_some_and(|jobs| jobs.iter().any(is_own));
        require!(self, Children, right, "it was given {end:?} for {place:?}");
    }

    fn children(&mut self, caller_ended: Option<Time>, family: &Family) {
        let last = caller_ended.map_or(Time::MAX, |at| at + CANCELLING + self.evidence.slack);
        for (&place, jobs) in &family.children {
            let (first, stored) = jobs[0];
            for &(child, stored) in jobs {
                self.job = Some(child);
                require!(self, Children, child == first, "it is a double of {first}");
                let late = stored.history.iter().any(|past| past.claimed > last);
                require!(self, Children, !late, "it was claimed long after its caller's end");
            }
            if place.has_follow_up() && jobs.len() == 1 {
                self.follow_ups(first, stored.state, family.follow_ups.get(&Some(place)));
            }
        }
        for (place, jobs) in &family.follow_ups {
            self.job = jobs.first().copied();
            let known = place.is_none_or(|place| family.children.contains_key(&place));
            require!(self, FollowUp, known, "it follows a child that is not stored");
        }
    }

    fn follow_ups(&mut self, job: JobId, state: JobState, follow_ups: Option<&Vec<JobId>>) {
        let (evidence, follow_ups) = (self.evidence, follow_ups.map_or(&[][..], Vec::as_slice));
        let wanted = usize::from(matches!(state, JobState::Failed | JobState::Cancelled));
        let right = follow_ups.len() == wanted;
        require!(self, FollowUp, right, "it is {state}, with the follow-ups {follow_ups:?}");
        for note in follow_ups.iter().flat_map(|&follow_up| &evidence.notes_of(follow_up).0) {
            let Fact::Follows(failure @ Failure { steps, .. }) = &note.fact else { continue };
            let right = failure.job == job && failure.state == state.as_str();
            require!(self, FollowUp, right, "its follow-up was told of {failure:?}");
            for (point, (_, value)) in evidence.notes_of(job).results() {
                let seen = steps.get(&point.name()).is_some_and(|json| match value {
                    Value::Step(run) => serde_json::from_str(json).ok() == Some(*run),
                    _ => true,
                });
                require!(self, FollowUp, seen, "its follow-up did not see {point:?}: {steps:?}");
            }
        }
    }
}
