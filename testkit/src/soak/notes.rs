//! The evidence of steps and waits: what the runs noted, and what was done to the flows from outside.

use std::collections::BTreeMap;

use winddown_core::JobId;

use super::clock::Time;
use super::records::{Fact, Message, RunId, Value};
use super::script::{Flow, Point};

#[derive(Clone, Debug)]
pub(super) struct Note {
    pub(super) at: Time,
    pub(super) run: RunId,
    pub(super) fact: Fact,
}

/// What the runs of one job noted, in any order.
#[derive(Debug, Default)]
pub(super) struct Notes(pub(super) Vec<Note>);

/// A flow whose enqueue was acknowledged.
#[derive(Debug)]
pub(super) struct Enqueued {
    pub(super) job: JobId,
    pub(super) flow: Flow,
    pub(super) sendings: Vec<Sending>,
    /// A time by which the operator had deleted it.
    pub(super) deleted: Option<Time>,
}

/// A message that was sent until the store answered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sending {
    pub(super) message: Message,
    /// Whether the store had acknowledged the same message before.
    pub(super) repeat: bool,
    pub(super) answered: Time,
    pub(super) answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    Delivered,
    Duplicate,
    /// The job is final or gone.
    Refused,
}

impl Notes {
    /// When a run first came to the point.
    pub(super) fn began(&self, point: Point) -> Option<Time> {
        self.0.iter().filter(|note| note.fact == Fact::Began(point)).map(|note| note.at).min()
    }

    /// For each point that was passed, the first result that a run was given, and when.
    pub(super) fn results(&self) -> BTreeMap<Point, (Time, &Value)> {
        let mut results = BTreeMap::new();
        for note in &self.0 {
            if let Fact::Gave(point, value) = &note.fact
                && results.get(point).is_none_or(|&(at, _)| note.at < at)
            {
                results.insert(*point, (note.at, value));
            }
        }
        results
    }
}

impl Enqueued {
    pub(super) fn new(job: JobId, flow: Flow) -> Self {
        Self { job, flow, sendings: Vec::new(), deleted: None }
    }

    pub(super) fn acknowledged(&self, message: Message) -> Option<Time> {
        let taken = |it: &&Sending| it.message == message && it.answer != Answer::Refused;
        self.sendings.iter().find(taken).map(|sending| sending.answered)
    }
}
