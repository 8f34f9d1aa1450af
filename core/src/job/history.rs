//! A job's history: a JSON array of its latest runs, oldest first.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::time::{UnixMs, system_time};

const MAX_BYTES: usize = 32 * 1024;

/// How a run ended, as its job's history has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunEnd {
    /// The handler returned `Ok`.
    Completed,
    /// The handler returned an error or panicked. It used an attempt.
    Failed,
    /// The run outlasted its timeout or its progress timeout. It used an attempt.
    TimedOut,
    /// The handler asked to run again later.
    Snoozed,
    /// A stop or a lost lease cut the run short.
    Interrupted,
    /// The job was cancelled while it ran.
    Cancelled,
    /// The worker died.
    Crashed,
}

impl RunEnd {
    /// Its name, as it is stored and printed.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Snoozed => "snoozed",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Crashed => "crashed",
        }
    }
}

/// One run in a job's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    pub(crate) end: RunEnd,
    pub(crate) at: UnixMs,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ms: Option<u64>,
    pub(crate) worker: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) advanced: bool,
}

impl RunRecord {
    /// How the run ended.
    pub fn end(&self) -> RunEnd {
        self.end
    }

    /// When the job was claimed, by the store's clock.
    pub fn started_at(&self) -> SystemTime {
        system_time(self.at)
    }

    /// How long the run took. Not known if its worker died.
    pub fn duration(&self) -> Option<Duration> {
        self.ms.map(Duration::from_millis)
    }

    /// The worker's host and process id.
    pub fn worker_name(&self) -> &str {
        &self.worker
    }

    /// What went wrong: at most 2,000 bytes, ending in `[cut]` if there was more, with control
    /// characters other than tab and newline replaced, and the passwords in URLs masked.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// A history that is not JSON was not written by winddown, and has no runs.
pub(crate) fn runs(history: Option<&str>) -> Vec<RunRecord> {
    history.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// Whether each of the last three runs was interrupted without its checkpoint advancing.
pub(crate) fn is_not_advancing(history: Option<&str>) -> bool {
    let in_vain = |run: &RunRecord| run.end == RunEnd::Interrupted && !run.advanced;
    runs(history).last_chunk::<3>().is_some_and(|last| last.iter().all(in_vain))
}

/// Adds a run, and drops the oldest ones that no longer fit.
pub(crate) fn append(history: Option<&str>, run: &RunRecord) -> Option<String> {
    // Old runs stay raw, since only their sizes matter. A history that is not JSON was not written
    // by winddown, and must not stop the run from being recorded.
    let old: Vec<&RawValue> =
        history.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let new = serde_json::to_string(run).ok()?;
    let mut size = new.len() + "[]".len();
    let fitting = old.iter().rev().take_while(|entry| {
        size += entry.get().len() + ",".len();
        size <= MAX_BYTES
    });
    let kept = &old[old.len() - fitting.count()..];
    let mut history = String::with_capacity(size.min(MAX_BYTES));
    history.push('[');
    history.extend(kept.iter().flat_map(|entry| [entry.get(), ","]));
    history.extend([&new, "]"]);
    Some(history)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(at: UnixMs) -> RunRecord {
        let error = Some("\"".repeat(2000));
        RunRecord {
            end: RunEnd::Failed,
            at,
            ms: None,
            worker: "host:1".into(),
            error,
            advanced: false,
        }
    }

    #[test]
    fn the_newest_runs_that_fit_are_kept_in_order() {
        let history = (0..50).fold(None, |history, at| append(history.as_deref(), &run(at)));
        let history = history.unwrap();
        assert!(history.len() <= MAX_BYTES);
        let runs: Vec<RunRecord> = serde_json::from_str(&history).unwrap();
        assert_eq!(runs, (42..50).map(run).collect::<Vec<_>>());
    }
}
