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
use crate::fault::{Fault, Outcome};
use crate::locking::MOST_ROWS;
use crate::statements::{Statements, integer};
use crate::{inbox, mailbox, removed, tenants, watch};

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
    jobs: Vec<Expired>,
    /// Whether it ends early, for the many rows that go with its jobs.
    heavy: bool,
}

struct Expired {
    expires_at: UnixMs,
    seq: i64,
    created_at: UnixMs,
    /// If it must stay, the statement that takes it out of the way.
    set_aside: Option<&'static str>,
}

impl Pruner {
    pub(crate) fn prune(&mut self, connection: &mut Connection, limit: usize) -> Outcome<usize> {
        let jobs = self.prune_jobs(connection, limit)?;
        let windows = forget(connection, limit)?;
        // Only once it has caught up, so that no number of rejections keeps it from the other jobs.
        self.passed.take_if(|(_, again_at)| jobs < limit && *again_at <= Instant::now());
        let caught_up = tenants::prune(connection)?;
        Ok(if caught_up { jobs.max(windows) } else { limit })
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
            let pruned = inbox::write(connection, |connection, now| {
                batch = Batch::read(connection, after, size, now)?;
                batch.prune(connection, now)
            });
            match (pruned, &batch.jobs[..]) {
                (Ok(None), _) => break,
                (Ok(_), _) if batch.heavy => break,
                (Ok(_), jobs) if jobs.len() < size => return Ok(counted + jobs.len()),
                (Ok(_), _) => (counted, size) = (counted + size, size.saturating_mul(2)),
                (Err(fault), [job]) if fault.is_rejection() => self.pass_over(job, &fault),
                (Err(fault), jobs @ [_, ..]) if fault.is_rejection() => size = jobs.len() / 2,
                (Err(fault), _) => return Err(fault),
            }
        }
        Ok(limit)
    }

    fn pass_over(&mut self, job: &Expired, fault: &Fault) {
        let spot = (job.expires_at, job.seq);
        let first = || {
            tracing::warn!(
                "a foreign key or trigger rejects the pruning of the job whose seq is {}: {fault}. \
                 Such jobs stay, and are tried again in an hour",
                job.seq
            );
            (spot, Instant::now() + REST)
        };
        self.passed.get_or_insert_with(first).0 = spot;
    }
}

impl Batch {
    fn read(connection: &Connection, after: Spot, size: usize, now: UnixMs) -> Outcome<Self> {
        let (mut jobs, mut rows) = (Vec::new(), 0);
        let mut next = connection.prepare_cached(NEXT)?;
        for job in next.query_map([after.0, after.1, now], |row| row.try_into())?.take(size) {
            let (expires_at, seq, created_at, weight, pinned, unfinished): (_, _, _, i64, _, _) =
                job?;
            let set_aside = match (unfinished, pinned) {
                (true, _) => Some("UPDATE winddown_jobs SET expires_at = NULL WHERE seq = ?1"),
                (_, true) => Some("UPDATE winddown_jobs SET pinned = 1 WHERE seq = ?1"),
                _ => None,
            };
            jobs.push(Expired { expires_at, seq, created_at, set_aside });
            rows += weight;
            if rows >= MOST_ROWS {
                break;
            }
        }
        Ok(Self { jobs, heavy: rows >= MOST_ROWS })
    }

    fn prune(&self, connection: &Connection, now: UnixMs) -> Outcome<()> {
        let mut changed = 0;
        // Those that stay come first, so that the removal of a dependant unpins its parent.
        for Expired { seq, created_at, set_aside, .. } in &self.jobs {
            match set_aside {
                Some(sql) => changed += connection.run(sql, [seq])?,
                None => removed::remember(connection, *seq, *created_at, now)?,
            }
        }
        // A run has no gap, since a job that has just been unpinned could be in it.
        let follows = |a: &Expired, b: &Expired| a.expires_at == b.expires_at && a.seq + 1 == b.seq;
        let runs = self.jobs.split(|job| job.set_aside.is_some());
        for run in runs.flat_map(|jobs| jobs.chunk_by(follows)) {
            let values = [run[0].expires_at, run[0].seq, run[run.len() - 1].seq];
            changed += connection.run(include_str!("sql/prune.sql"), values)?;
        }
        if changed < self.jobs.len() {
            return Err(Fault::Ignored);
        }
        // Deleting the highest `seq` lets a new job take it unnoticed.
        watch::wake_workers(connection)
    }
}

/// Deletes windows and remembered ids whose time has passed, and the messages of removed jobs. Returns
/// the number of windows, or `limit` if messages are left or the inbox has yet to be emptied: a job
/// there may be a duplicate within one of the windows.
fn forget(connection: &mut Connection, limit: usize) -> Outcome<usize> {
    if !connection.any(include_str!("sql/any_to_forget.sql"), [now()])? {
        return Ok(0);
    }
    let windows = inbox::write(connection, |connection, now| {
        connection.run(include_str!("sql/forget_removed.sql"), [now, MOST_ROWS])?;
        let windows =
            connection.run(include_str!("sql/prune_windows.sql"), [now, integer(limit)])?;
        Ok(if mailbox::delete_old(connection)? { limit } else { windows })
    })?;
    Ok(windows.unwrap_or(limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_was_passed_over_is_tried_again_after_the_rest() -> anyhow::Result<()> {
        let mut connection = Connection::open_in_memory()?;
        connection.execute_batch(include_str!("schema.sql"))?;
        connection.execute_batch(
            "INSERT INTO winddown_jobs (kind, args, state, expires_at) VALUES ('', '', 'failed', 0);
             CREATE TABLE mine (job REFERENCES winddown_jobs (seq));
             INSERT INTO mine VALUES (1)",
        )?;
        let mut pruner = Pruner::default();
        assert_eq!(pruner.prune(&mut connection, 10)?, 0);
        connection.execute_batch("DELETE FROM mine")?;
        pruner.passed = pruner.passed.map(|(spot, _)| (spot, Instant::now()));
        for pruned in [0, 1] {
            assert_eq!(pruner.prune(&mut connection, 10)?, pruned);
        }
        Ok(())
    }
}
