//! Storing, reading, settling and pruning jobs. Writes run inside the caller's transaction.

use rusqlite::{Connection, params};
use winddown_core::store::{Count, NewJob, Next, Settlement, StoredJob, UnixMs, millis};
use winddown_core::{JobId, JobState};

use crate::database::{Outcome, now, write};
use crate::{rows, watch};

pub(crate) fn insert(connection: &Connection, jobs: &[NewJob], now: UnixMs) -> Outcome<()> {
    let mut insert = connection.prepare_cached(include_str!("sql/insert_job.sql"))?;
    for NewJob { id, queue, kind, priority, due, options, args, .. } in jobs {
        let (id, due_at) = (id.as_bytes(), due.resolve(now));
        insert.execute(params![id, queue, kind, priority, now, due_at, options, args])?;
    }
    Ok(())
}

pub(crate) fn read(connection: &Connection, id: JobId) -> Outcome<Option<StoredJob>> {
    let mut read = connection.prepare_cached(include_str!("sql/read_job.sql"))?;
    let mut found = read.query(params![id.as_bytes(), now()])?;
    found.next()?.map(|row| rows::stored_job(id, row)).transpose()
}

pub(crate) fn count(connection: &Connection) -> Outcome<Vec<Count>> {
    let mut count = connection.prepare_cached(include_str!("sql/count_jobs.sql"))?;
    let counts = count.query_and_then([now()], |row| {
        let (state, jobs) = (rows::text(row, 1)?.parse()?, row.get::<_, i64>(2)?.unsigned_abs());
        Ok(Count::builder().queue(rows::text(row, 0)?).state(state).jobs(jobs).build())
    })?;
    counts.collect()
}

/// The one way out of the running state. Returns the jobs whose settlements were stale.
pub(crate) fn settle(
    connection: &Connection,
    settlements: &[Settlement],
    now: UnixMs,
) -> Outcome<Vec<JobId>> {
    let mut settle = connection.prepare_cached(include_str!("sql/settle.sql"))?;
    let (mut stale, mut requeued) = (Vec::new(), false);
    for Settlement { job, token, next, tally, suspect, history, .. } in settlements {
        let after = |duration| Some(now.saturating_add(millis(duration)));
        let (state, due_at, prune_at, output) = match next {
            Next::Requeue => (JobState::Ready, None, None, None),
            Next::Schedule(delay) => (JobState::Scheduled, after(*delay), None, None),
            Next::Finish { state, output, keep } => (*state, None, after(*keep), output.as_ref()),
        };
        let changed = settle.execute(params![
            job.as_bytes(),
            token.worker.as_bytes(),
            token.exchange,
            tally.attempts,
            tally.interruptions,
            tally.crashes,
            tally.crash_streak,
            suspect,
            history,
            state.as_str(),
            due_at,
            state.is_final().then_some(now),
            prune_at,
            output,
        ])?;
        match changed {
            0 => stale.push(*job),
            _ => requeued |= !state.is_final(),
        }
    }
    if requeued {
        watch::wake_workers(connection)?;
    }
    Ok(stale)
}

pub(crate) fn prune(connection: &mut Connection, limit: i64) -> Outcome<usize> {
    // Mostly there is nothing to prune, which is found without the write lock.
    let any = "SELECT 1 FROM winddown_jobs WHERE prune_at <= ?1";
    if !connection.prepare_cached(any)?.exists([now()])? {
        return Ok(0);
    }
    write(connection, |connection, now| {
        // Deleting the highest `seq` lets a new job take it unnoticed.
        watch::wake_workers(connection)?;
        Ok(connection.prepare_cached(include_str!("sql/prune.sql"))?.execute([now, limit])?)
    })
}
