//! The sessions of calls that were given up on.
//!
//! Closing a socket does not end a session that waits, as for a synchronous standby. So the next
//! call ends those sessions before it does anything else, and they cannot pile up. That needs no
//! answer on the old connection, and so works after a silence too.
//!
//! After a silence the server may not hear of any other close either. So a connection that is closed
//! after a call was given up on leaves its mark too, and the next new connection ends that session.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long after one abandoned call others are expected, at least.
const LATELY: Duration = Duration::from_secs(60);

/// Text by which the server can find a session again. See `sql/mark.sql`.
pub(crate) type Mark = String;

/// Is shared by a store and its workers.
#[derive(Debug, Default)]
pub(crate) struct Abandoned {
    /// Each call empties this before it can add to it, so it is no longer than there are connections.
    marks: Mutex<Vec<Mark>>,
    /// Those of [`Trace`]s. Each new connection empties this. They are no reason to test an idle one.
    closed: Mutex<Vec<Mark>>,
    calls: AtomicU64,
    latest: Mutex<Option<Instant>>,
}

impl Abandoned {
    /// How many calls have been left with no answer so far.
    pub(crate) fn calls(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }

    /// True from an abandoned call until one is answered, [`LATELY`] or more after it. Time alone does
    /// not end that, or a process that calls seldom would leave a session behind each time.
    pub(crate) fn lately(&self) -> bool {
        self.latest.lock().is_some()
    }

    pub(crate) fn has_marks(&self) -> bool {
        !self.marks.lock().is_empty()
    }

    pub(crate) fn marks(&self) -> Vec<Mark> {
        let mut marks = self.marks.lock().clone();
        marks.extend_from_slice(&self.closed.lock());
        marks
    }

    pub(crate) fn forget(&self, ended: &[Mark]) {
        for marks in [&self.marks, &self.closed] {
            marks.lock().retain(|mark| !ended.contains(mark));
        }
    }

    /// Drop the trace only together with its connection, since its session may then be ended.
    pub(crate) fn trace(self: &Arc<Self>, mark: Mark) -> Trace {
        Trace { abandoned: Arc::clone(self), calls: self.calls(), mark }
    }

    /// Watches a call, which counts as abandoned unless it is [answered](Call::answered).
    pub(crate) fn watch(&self) -> Call<'_> {
        Call { abandoned: Some(self), mark: None }
    }
}

/// Leaves a session's mark when its connection is closed, if a call was abandoned while that was open.
#[derive(Debug)]
pub(crate) struct Trace {
    abandoned: Arc<Abandoned>,
    calls: u64,
    mark: Mark,
}

impl Drop for Trace {
    fn drop(&mut self) {
        if self.abandoned.calls() != self.calls {
            self.abandoned.closed.lock().push(std::mem::take(&mut self.mark));
        }
    }
}

pub(crate) struct Call<'a> {
    abandoned: Option<&'a Abandoned>,
    /// Set once the call has sent something that may wait.
    pub(crate) mark: Option<Mark>,
}

impl Call<'_> {
    pub(crate) fn answered(mut self) {
        if let Some(abandoned) = self.abandoned.take() {
            abandoned.latest.lock().take_if(|latest| latest.elapsed() >= LATELY);
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if let Some(abandoned) = self.abandoned {
            abandoned.marks.lock().extend(self.mark.take());
            abandoned.calls.fetch_add(1, Ordering::Relaxed);
            *abandoned.latest.lock() = Some(Instant::now());
        }
    }
}
