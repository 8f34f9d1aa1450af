//! Cancelling the jobs whose time to start by has come.
//!
//! As in [pruning](crate::prune), a batch that is rejected is halved until one job is left, and the
//! worker goes on from behind that job. Once it has caught up, it starts from the first job again.

use std::sync::Once;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use winddown_core::JobId;
use winddown_core::store::UnixMs;

use crate::clock::now;
use crate::fault::{Fault, Outcome};
use crate::inbox;
use crate::locking::{LOCK_WAIT, wait_for_locks_until};
use crate::rows::Id;
use crate::statements::{Statements, integer};

/// The most batches that one call tries.
const TRIES: usize = 40;

/// One worker's search for late jobs.
#[derive(Default)]
pub(crate) struct LateJobs {
    /// The `start_by` and `seq` of the last job that was passed over.
    passed: Option<(UnixMs, i64)>,
}

impl LateJobs {
    /// Gives `None` if it has only admitted a part of the [inbox], and must be called again.
    pub(crate) fn cancel(
        &mut self,
        connection: &mut Connection,
        keep: Duration,
        limit: usize,
    ) -> Outcome<Option<usize>> {
        let (mut cancelled, mut size) = (0, limit);
        for _ in 0..TRIES {
            // Mostly no job is late, which is found without the write lock.
            let (start_by, seq) = self.passed.unwrap_or((UnixMs::MIN, i64::MIN));
            let values = [start_by, seq, now(), integer(size.min(limit - cancelled))];
            let late: Vec<(UnixMs, i64, Id)> =
                connection.all(include_str!("sql/next_late.sql"), values)?;
            let Some(&(start_by, seq, _)) = late.first() else {
                self.passed = None;
                break;
            };
            let jobs = Vec::from_iter(late.iter().map(|&(.., id)| JobId::from_bytes(id)));
            match inbox::commit(connection, |own| own.cancel_late(&jobs, keep)) {
                Ok(None) => return Ok((cancelled > 0).then_some(cancelled)),
                Ok(Some(jobs)) => (cancelled, size) = (cancelled + jobs, size.saturating_mul(2)),
                Err(fault) if fault.is_rejection() && jobs.len() > 1 => size = jobs.len() / 2,
                Err(fault) if fault.is_rejection() => {
                    warn(&fault);
                    self.passed = Some((start_by, seq));
                }
                Err(fault) => return Err(fault),
            }
            if cancelled == limit {
                break;
            }
            wait_for_locks_until(Instant::now() + LOCK_WAIT);
        }
        Ok(Some(cancelled))
    }
}

fn warn(fault: &Fault) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| tracing::warn!("a late job stays while its cancel is rejected: {fault}"));
}
