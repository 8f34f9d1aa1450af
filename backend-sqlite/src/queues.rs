//! Queues' settings, and what they allow a claim.

use std::time::Duration;

use rusqlite::Connection;
use winddown_core::Rate;
use winddown_core::store::{QueueSetting, StoredQueue, UnixMs, millis};

use crate::database::{Outcome, Statements, integer, now};
use crate::{rows, watch};

pub(crate) fn list(connection: &Connection) -> Outcome<Vec<StoredQueue>> {
    let mut list = connection.prepare_cached(include_str!("sql/queues.sql"))?;
    let queues = list.query_and_then([now()], |row| {
        let period =
            row.get::<_, Option<i64>>(4)?.map(|ms| Duration::from_millis(ms.unsigned_abs()));
        let rate = row.get::<_, Option<u32>>(3)?.zip(period);
        Ok(StoredQueue {
            name: rows::text(row, 0)?,
            paused: row.get(1)?,
            concurrency: row.get(2)?,
            rate: rate.map(|(jobs, period)| Rate::new(jobs, period)),
            oldest_ready: row.get(5)?,
        })
    })?;
    queues.collect()
}

pub(crate) fn configure(
    connection: &Connection,
    queue: &str,
    setting: QueueSetting,
) -> Outcome<()> {
    connection.run("INSERT OR IGNORE INTO winddown_queues (name) VALUES (?1)", [queue])?;
    match setting {
        QueueSetting::Paused(paused) => {
            connection
                .run("UPDATE winddown_queues SET paused = ?2 WHERE name = ?1", (queue, paused))?;
        }
        QueueSetting::Concurrency(jobs) => {
            let set = "UPDATE winddown_queues SET concurrency = ?2 WHERE name = ?1";
            connection.run(set, (queue, jobs))?;
        }
        QueueSetting::Rate(rate) => {
            let (jobs, period) = rate.map(|rate| (rate.jobs(), millis(rate.period()))).unzip();
            if connection.run(include_str!("sql/set_rate.sql"), (queue, jobs, period))? > 0 {
                connection.run("DELETE FROM winddown_claims WHERE queue = ?1", [queue])?;
            }
        }
    }
    connection.run(include_str!("sql/delete_queue.sql"), [queue])?;
    Ok(watch::wake_workers(connection)?)
}

/// One queue's settings, inside an exchange.
pub(crate) struct Limits<'a> {
    connection: &'a Connection,
    queue: &'a str,
    pub(crate) paused: bool,
    concurrency: Option<i64>,
    /// So many jobs in so many milliseconds.
    rate: Option<(i64, i64)>,
    /// The claims that counted against the rate when this was read.
    claimed: i64,
}

impl<'a> Limits<'a> {
    pub(crate) fn read(connection: &'a Connection, queue: &'a str) -> Outcome<Self> {
        let settings = connection.first(include_str!("sql/read_queue.sql"), [queue])?;
        let (paused, concurrency, jobs, period, claimed) = settings.unwrap_or_default();
        let rate = Option::zip(jobs, period);
        Ok(Self { connection, queue, paused, concurrency, rate, claimed })
    }

    pub(crate) fn any(&self) -> bool {
        self.concurrency.is_some() || self.rate.is_some()
    }

    /// How many jobs may be claimed now. Forgets the claims that no longer count against the rate.
    pub(crate) fn room(&self, now: UnixMs) -> Outcome<usize> {
        if self.paused {
            return Ok(0);
        }
        let mut room = i64::MAX;
        if let Some(concurrency) = self.concurrency {
            let count =
                self.connection.first(include_str!("sql/count_running.sql"), [self.queue])?;
            let (running,): (i64,) = count.unwrap_or_default();
            room = concurrency - running;
        }
        if let Some((jobs, period)) = self.rate {
            let forget =
                "DELETE FROM winddown_claims WHERE queue = ?1 AND claimed_at <= ?2 RETURNING jobs";
            let old: Vec<(i64,)> =
                self.connection.all(forget, (self.queue, now.saturating_sub(period)))?;
            let old: i64 = old.iter().map(|(jobs,)| jobs).sum();
            if old > 0 {
                self.add_claimed(-old)?;
            }
            room = room.min(jobs - (self.claimed - old));
        }
        Ok(room.max(0).try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn count_claims(&self, jobs: usize, now: UnixMs) -> Outcome<()> {
        if self.rate.is_some() && jobs > 0 {
            self.connection
                .run(include_str!("sql/record_claims.sql"), (self.queue, now, integer(jobs)))?;
            self.add_claimed(integer(jobs))?;
        }
        Ok(())
    }

    /// If the rate allows no claim, when it will.
    pub(crate) fn rate_spent_until(&self) -> Outcome<Option<UnixMs>> {
        let Some((_, period)) = self.rate.filter(|(jobs, _)| self.claimed >= *jobs) else {
            return Ok(None);
        };
        let oldest = "SELECT claimed_at FROM winddown_claims WHERE queue = ?1 ORDER BY claimed_at";
        let oldest: Option<(UnixMs,)> = self.connection.first(oldest, [self.queue])?;
        Ok(oldest.map(|(claimed_at,)| claimed_at.saturating_add(period)))
    }

    fn add_claimed(&self, jobs: i64) -> Outcome<()> {
        let add = "UPDATE winddown_queues SET claimed = claimed + ?2 WHERE name = ?1";
        self.connection.run(add, (self.queue, jobs)).map(drop)
    }
}
