//! Pruning, in transactions that hold the write lock only briefly.
//!
//! The application's foreign key or trigger may reject the removal of a job, as late as the commit,
//! and may roll back the whole transaction. So a batch that is rejected is halved, each try in a new
//! transaction, until one job is left. The worker then goes on from behind that job. It notes this only
//! in memory, since a change to the job could be rejected too.

use std::time::{Duration, Instant};

use rusqlite::Connection;
use winddown_core::store::UnixMs;

use crate::clock::now;
use crate::database::write;
use crate::fault::{Fault, Outcome};
use crate::locking::{LOCK_WAIT, MOST_ROWS, wait_for_locks_until};
use crate::statements::{Statements, integer};
use crate::{removal, watch};

/// The most batches that one prune tries. It takes more than one only after a rejection.
const TRIES: usize = 40;

/// How long the jobs that were passed over are left alone.
const REST: Duration = Duration::from_secs(3600);

const NEXT: &str = include_str!("sql/next_to_prune.sql");

/// A job's `expires_at` and `seq`, in whose order jobs are pruned.
type Spot = (UnixMs, i64);

/// One worker's pruning.
#[derive(Default)]
pub(crate) struct Pruner {
    /// The last job that was passed over, and when to start from the first one again.
    passed: Option<(Spot, Instant)>,
}

#[derive(Default)]
struct Batch {
    jobs: Vec<Spot>,
    /// Whether it ends early, for the many rows that go with its jobs.
    heavy: bool,
}

impl Pruner {
    pub(crate) fn prune(&mut self, connection: &mut Connection, limit: usize) -> Outcome<usize> {
        let windows = forget(connection, limit)?;
        let jobs = self.prune_jobs(connection, limit)?;
        // Only once it has caught up, so that no number of rejections keeps it from the other jobs.
        self.passed.take_if(|(_, again_at)| jobs < limit && *again_at <= Instant::now());
        Ok(jobs.max(windows))
    }

    /// Returns `limit` if it stops early, so that the worker comes back at once.
    fn prune_jobs(&mut self, connection: &mut Connection, limit: usize) -> Outcome<usize> {
        let (mut counted, mut size) = (0, limit);
        for _ in 0..TRIES {
            let after = self.passed.map_or((UnixMs::MIN, i64::MIN), |(spot, _)| spot);
            // Mostly there is nothing to prune, which is found without the write lock.
            if counted == limit || !connection.any(NEXT, [after.0, after.1, now()])? {
                return Ok(counted);
            }
            size = size.min(limit - counted);
            let mut batch = Batch::default();
            wait_for_locks_until(Instant::now() + LOCK_WAIT);
            let pruned = write(connection, |own, now| batch.prune(own, after, size, now));
            match (pruned, &batch.jobs[..]) {
                (Ok(()), _) if batch.heavy => break,
                (Ok(()), jobs) if jobs.len() < size => return Ok(counted + jobs.len()),
                (Ok(()), _) => (counted, size) = (counted + size, size.saturating_mul(2)),
                (Err(fault), &[job]) if fault.is_rejection() => self.pass_over(job, &fault),
                (Err(fault), jobs @ [_, ..]) if fault.is_rejection() => size = jobs.len() / 2,
                (Err(fault), _) => return Err(fault),
            }
        }
        Ok(limit)
    }

    fn pass_over(&mut self, job: Spot, fault: &Fault) {
        let first = || {
            tracing::warn!(
                "a foreign key or trigger rejects the pruning of the job whose seq is {}: {fault}. \
                 Such jobs stay, and are tried again in an hour",
                job.1
            );
            (job, Instant::now() + REST)
        };
        self.passed.get_or_insert_with(first).0 = job;
    }
}

impl Batch {
    /// Takes up to `size` jobs, and removes them or sets them aside.
    fn prune(
        &mut self,
        connection: &Connection,
        after: Spot,
        size: usize,
        now: UnixMs,
    ) -> Outcome<()> {
        let (mut removed, mut kept, mut rows) = (Vec::new(), Vec::new(), 0);
        let mut next = connection.prepare_cached(NEXT)?;
        for job in next.query_map([after.0, after.1, now], |row| row.try_into())?.take(size) {
            let (expires_at, seq, weight, pinned, unfinished): (_, _, i64, bool, bool) = job?;
            self.jobs.push((expires_at, seq));
            if unfinished {
                kept.push((include_str!("sql/clear_end.sql"), seq));
            } else if pinned {
                kept.push(("UPDATE winddown_jobs SET pinned = 1 WHERE seq = ?1", seq));
            } else {
                removed.push(seq);
            }
            rows += weight;
            self.heavy = rows >= MOST_ROWS;
            if self.heavy {
                break;
            }
        }
        // First, so that the removal of a dependant unpins its parent.
        for (set_aside, seq) in kept {
            connection.run(set_aside, [seq])?;
        }
        removed.sort_unstable();
        removal::remove(connection, &removed, now)?;
        Ok(watch::wake_workers(connection)?)
    }
}

/// Deletes windows and remembered ids whose time has passed. Returns the number of windows.
fn forget(connection: &mut Connection, limit: usize) -> Outcome<usize> {
    if !connection.any(include_str!("sql/any_to_forget.sql"), [now()])? {
        return Ok(0);
    }
    write(connection, |connection, now| {
        connection.run(include_str!("sql/forget_removed.sql"), [now, MOST_ROWS])?;
        connection.run(include_str!("sql/prune_windows.sql"), [now, integer(limit)])
    })
}
