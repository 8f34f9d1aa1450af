//! What a flow is to do. Its handler, its senders and the checker all read the same script.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use winddown_core::JobState;

/// Outlasts the soak, so that no lost wake-up can hide behind a timeout.
pub(super) const FOR_EVER: Duration = Duration::from_secs(86_400);

pub(super) const STAGES: usize = 4;

/// A job that waits. It goes through its stages, enqueues its strays, and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Flow {
    pub(super) stages: [Stage; STAGES],
    /// How many children it has last, as stage [`STAGES`]. Only its own end ends them.
    pub(super) strays: u8,
    pub(super) ending: Ending,
}

/// The parts of one stage run side by side, under `join!`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stage {
    /// Whether an attempt fails just before it. It then has a step, which gives that attempt back.
    pub(super) stumbles: bool,
    pub(super) step: bool,
    /// In milliseconds.
    pub(super) sleep: Option<u16>,
    pub(super) messages: Option<Messages>,
    pub(super) children: Option<Children>,
}

/// The flow receives them all, and then waits in vain for one more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Messages {
    pub(super) count: u8,
    /// The timeout of the last call.
    pub(super) millis: u16,
    /// Whether the first call has that timeout too, so that it races with the first message.
    pub(super) hurried: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Children {
    pub(super) count: u8,
    /// The places of those that fail and of those that cancel themselves, as bits.
    pub(super) failing: u8,
    pub(super) quitting: u8,
    /// Whether they wait in line under a key.
    pub(super) keyed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Ending {
    #[default]
    Completes,
    /// It uses up its attempts.
    Fails,
    /// It waits for its strays until the operator cancels it, which may be much sooner.
    Cancelled,
    /// The same, but the operator deletes it.
    Deleted,
}

/// Which child of its flow a job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub(super) stage: usize,
    pub(super) index: u8,
}

/// What a child does. The last three are for strays.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Part {
    Completes,
    Fails,
    /// Cancels itself.
    Quits,
    Parks,
    Snoozes,
    NeverDue,
}

/// A step or a wait of a job, by the number of its stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Point {
    Step(usize),
    Sleep(usize),
    /// Also by which call of `receive` it is, from 0.
    Message(usize, u8),
    Children(usize),
}

impl Flow {
    /// The endings are dealt in turn, so that a few flows have them all.
    pub(super) fn draw(turn: usize, rng: &mut Rng) -> Self {
        use Ending::{Cancelled, Completes, Deleted, Fails};
        let endings = [Completes, Fails, Completes, Cancelled, Completes, Deleted, Completes];
        let (ending, length) = (endings[turn % endings.len()], rng.usize(1..=STAGES));
        let mut flow = Self { ending, ..Self::default() };
        // The operator should mostly find it with its strays.
        let length = if flow.ends_itself() { length } else { length.div_ceil(2) };
        flow.stages[..length].fill_with(|| Stage::draw(rng));
        if ending != Completes || rng.u8(..5) == 0 {
            flow.strays = rng.u8(1..=3);
        }
        flow
    }

    pub(super) fn ends_itself(self) -> bool {
        matches!(self.ending, Ending::Completes | Ending::Fails)
    }

    /// Those in the first so many stages.
    pub(super) fn stumbles(self, stages: usize) -> u32 {
        self.stages[..stages].iter().map(|stage| u32::from(stage.stumbles)).sum()
    }

    /// So few that it fails if a wait uses one, or if a step gives none back.
    pub(super) fn max_attempts(self) -> u32 {
        1 + self.stumbles(STAGES).min(1)
    }

    /// As [`Behaviour::expected`](super::records::Behaviour::expected).
    pub(super) fn expected(self) -> (JobState, u32) {
        let stumbles = self.stumbles(STAGES);
        match self.ending {
            Ending::Completes => (JobState::Completed, stumbles + 1),
            Ending::Fails => (JobState::Failed, stumbles + self.max_attempts()),
            Ending::Cancelled | Ending::Deleted => (JobState::Cancelled, stumbles + 1),
        }
    }

    pub(super) fn steps(self) -> usize {
        self.stages.iter().filter(|stage| stage.step).count()
    }
}

impl Stage {
    fn draw(rng: &mut Rng) -> Self {
        let mut stage = Self::default();
        for _ in 0..rng.usize(1..=2) {
            match rng.u8(..6) {
                0 => stage.sleep = Some(rng.u16(..500)),
                1..=3 => {
                    let (count, millis, hurried) = (rng.u8(..=3), rng.u16(..300), rng.bool());
                    stage.messages = Some(Messages { count, millis, hurried });
                }
                _ => {
                    let count = if rng.bool() { 1 } else { rng.u8(2..=6) };
                    let mut few = || rng.u8(..) & rng.u8(..) & rng.u8(..);
                    let (failing, quitting) = (few(), few());
                    let keyed = rng.u8(..5) == 0;
                    stage.children = Some(Children { count, failing, quitting, keyed });
                }
            }
        }
        stage.step = rng.bool();
        stage.stumbles = stage.step && rng.bool();
        stage
    }
}

impl Messages {
    /// That of a call, once so many messages have been received.
    pub(super) fn timeout(self, call: u8, received: u8) -> Duration {
        match received >= self.count || (self.hurried && call == 0) {
            true => Duration::from_millis(self.millis.into()),
            false => FOR_EVER,
        }
    }
}

impl Children {
    pub(super) fn part(self, index: u8) -> Part {
        match [self.failing, self.quitting].map(|bits| bits >> index & 1 == 1) {
            [true, _] => Part::Fails,
            [_, true] => Part::Quits,
            _ => Part::Completes,
        }
    }
}

impl Place {
    pub(super) fn has_follow_up(self) -> bool {
        self.index.is_multiple_of(2)
    }
}

impl Part {
    pub(super) fn state(self) -> JobState {
        match self {
            Self::Completes => JobState::Completed,
            Self::Fails => JobState::Failed,
            _ => JobState::Cancelled,
        }
    }
}

impl Point {
    /// Its name in the job's journal. Only those of steps are numbers.
    pub(super) fn name(self) -> String {
        match self {
            Self::Step(stage) => stage.to_string(),
            Self::Sleep(stage) => format!("sleep {stage}"),
            Self::Message(stage, 0) => format!("message {stage}"),
            Self::Message(stage, call) => format!("message {stage} #{}", call + 1),
            Self::Children(stage) => format!("children {stage}"),
        }
    }
}
