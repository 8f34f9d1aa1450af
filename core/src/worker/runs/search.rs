//! How far the search for a rejected write has got. `rejection.rs` takes its steps.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::outbox::Write;
use crate::run::RunKey;
use crate::store::Settlement;

/// How long a write or a claim that the store has rejected waits for its next try.
pub(super) const REST: Duration = Duration::from_secs(1);

/// The worker claims nothing while the search has this many writes. Each keeps its job's result.
const MOST_WRITES: usize = 1000;

pub(super) type Keyed = (RunKey, Write);

/// An exchange of the search. It wants no jobs.
pub(super) enum Step {
    Part(Vec<Keyed>),
    /// These two have the reason for the write's rejection, unless this is their second round.
    Probe(Keyed, Option<String>),
    Again(Keyed, Option<String>),
    /// A failure for this reason, in place of the settlement.
    Fail(RunKey, Settlement, String),
}

/// The step that is under way, less the writes that are in its exchange.
pub(super) enum Asked {
    Probe(Keyed, Option<String>),
    Again(Option<String>),
    Fail(RunKey, Settlement, String),
}

#[derive(Default)]
pub(super) struct Search {
    pub(super) steps: VecDeque<Step>,
    pub(super) asked: Option<Asked>,
    pub(super) resting: Vec<Keyed>,
    pub(super) retry_at: Option<Instant>,
    /// Since when writes have been resting, and the store's latest reason.
    pub(super) stuck: Option<(Instant, String)>,
    /// The runs whose failure was rejected too, and why their own end was. They are not probed
    /// again until that reason changes.
    pub(super) hopeless: HashMap<RunKey, String>,
}

impl Search {
    pub(super) fn tick(&mut self, now: Instant) {
        // The rest begins once the search is over, however long that took.
        if !self.resting.is_empty() && self.steps.is_empty() && self.asked.is_none() {
            self.retry_at.get_or_insert(now + REST);
        }
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            // A job's entry may rest beside its settlement, and no exchange may have both.
            let (saves, ends): (Vec<_>, Vec<_>) =
                self.resting.drain(..).partition(|(_, write)| matches!(write, Write::Save(_)));
            for mut writes in [saves, ends] {
                while !writes.is_empty() {
                    self.steps
                        .push_back(Step::Part(writes.split_off(writes.len().saturating_sub(1000))));
                }
            }
        }
    }

    pub(super) fn is_full(&self) -> bool {
        let writes = |step: &Step| if let Step::Part(writes) = step { writes.len() } else { 1 };
        self.resting.len() + self.steps.iter().map(writes).sum::<usize>() >= MOST_WRITES
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.stuck.as_ref().map(|(_, reason)| {
            format!("the store rejects every write about some of its jobs: {reason}")
        })
    }
}
