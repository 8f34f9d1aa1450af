//! What a worker process writes down, outside the store: one line of JSON for each event.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use winddown_core::JobId;

use super::task::Task;

/// Microseconds on the monotonic clock, which all the processes of a machine share.
pub(super) type Time = i64;

pub(super) fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

pub(super) const fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

/// Puts the store's times on the logs' clock. The store runs on this machine.
#[derive(Clone, Copy, Debug)]
pub(super) struct Clock {
    offset: Time,
}

impl Clock {
    pub(super) fn new() -> Self {
        // A delay between the two readings makes the offset too small, so the largest is the best.
        let offset = |_| now() - Self { offset: 0 }.at(SystemTime::now());
        Self { offset: (0..16).map(offset).max().unwrap_or_default() }
    }

    pub(super) fn at(self, time: SystemTime) -> Time {
        micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()) + self.offset
    }
}

/// A process's number, and a run's number within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RunId(pub(super) usize, pub(super) u64);

/// How a run ended, as its handler saw it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Outcome {
    Completed,
    /// It failed of its own accord.
    Failed,
    Snoozed,
    /// It returned an error because it was told to end, or because a save was refused.
    GaveWay,
    Dropped,
}

/// A stop's report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) exit_code: i32,
    pub(super) jobs: Vec<Reported>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reported {
    pub(super) job: JobId,
    /// The name of a [`Fate`](winddown_core::Fate).
    pub(super) fate: String,
    pub(super) saved: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// The handlers' runtime is moving.
    Tick,
    Start {
        run: RunId,
        job: JobId,
        task: Task,
    },
    /// The store acknowledged a step that the run had finished at `sent`.
    Saved {
        run: RunId,
        step: usize,
        sent: Time,
    },
    End {
        run: RunId,
        outcome: Outcome,
    },
    Stopping,
    Report(Report),
}

#[derive(Debug)]
pub(super) struct Log(File);

impl Log {
    pub(super) fn create(path: &Path) -> Result<Self> {
        Ok(Self(File::options().append(true).create_new(true).open(path)?))
    }

    /// Appends with one system call, so that the line survives a kill and threads need no lock.
    pub(super) fn write(&self, event: Event) {
        let line = serde_json::to_string(&(now(), event)).map_err(std::io::Error::from);
        if let Err(error) = line.and_then(|line| (&self.0).write_all((line + "\n").as_bytes())) {
            // A log with a hole in it would mislead the checker.
            eprintln!("could not write the soak's log: {error}");
            std::process::abort();
        }
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<(Time, Event)>> {
    let text = std::fs::read_to_string(path)?;
    // A kill can cut the last line short.
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let events = whole.map(serde_json::from_str).collect::<Result<_, _>>();
    events.with_context(|| format!("could not read {}", path.display()))
}
