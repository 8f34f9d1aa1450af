//! Queues' settings, and what they allow a claim.

use std::time::Duration;

use rusqlite::Connection;
use winddown_core::Rate;
use winddown_core::store::{QueueSetting, StoredQueue, UnixMs, millis};

use crate::clock::now;
use crate::fault::Outcome;
use crate::statements::{Statements, integer};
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
    connection.run("INSERT OR IGNORE INTO winddown_queue_settings (name) VALUES (?1)", [queue])?;
    match setting {
        QueueSetting::Paused(paused) => {
            let set = "UPDATE winddown_queue_settings SET paused = ?2 WHERE name = ?1";
            connection.run(set, (queue, paused))?;
        }
        QueueSetting::Concurrency(jobs) => {
            let set = "UPDATE winddown_queue_settings SET concurrency = ?2 WHERE name = ?1";
            connection.run(set, (queue, jobs))?;
        }
        QueueSetting::Rate(rate) => {
            let (jobs, period) = rate.map(|rate| (rate.jobs(), millis(rate.period()))).unzip();
            if connection.run(include_str!("sql/set_rate.sql"), (queue, jobs, period))? > 0 {
                connection.run("DELETE FROM winddown_recent_claims WHERE queue = ?1", [queue])?;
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
    claims: i64,
}

impl<'a> Limits<'a> {
    pub(crate) fn read(connection: &'a Connection, queue: &'a str) -> Outcome<Self> {
        let settings = connection.first(include_str!("sql/read_queue.sql"), [queue])?;
        let (paused, concurrency, jobs, period, claims) = settings.unwrap_or_default();
        let rate = Option::zip(jobs, period);
        Ok(Self { connection, queue, paused, concurrency, rate, claims })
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
        if let Some((jobs, _)) = self.rate {
            let forget = "DELETE FROM winddown_recent_claims WHERE queue = ?1 AND expires_at <= ?2 \
                          RETURNING claims";
            let old: Vec<(i64,)> = self.connection.all(forget, (self.queue, now))?;
            let old: i64 = old.iter().map(|(jobs,)| jobs).sum();
            if old > 0 {
                self.add_claims(-old)?;
            }
            room = room.min(jobs - (self.claims - old));
        }
        Ok(room.max(0).try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn count_claims(&self, jobs: usize, now: UnixMs) -> Outcome<()> {
        if let Some((_, period)) = self.rate
            && jobs > 0
        {
            let values = (self.queue, now.saturating_add(period), integer(jobs));
            self.connection.run(include_str!("sql/record_claims.sql"), values)?;
            self.add_claims(integer(jobs))?;
        }
        Ok(())
    }

    /// If the rate allows no claim, when it will.
    pub(crate) fn rate_spent_until(&self) -> Outcome<Option<UnixMs>> {
        if self.rate.is_none_or(|(jobs, _)| self.claims < jobs) {
            return Ok(None);
        }
        let oldest =
            "SELECT expires_at FROM winddown_recent_claims WHERE queue = ?1 ORDER BY expires_at";
        let oldest: Option<(UnixMs,)> = self.connection.first(oldest, [self.queue])?;
        Ok(oldest.map(|(expires_at,)| expires_at))
    }

    fn add_claims(&self, jobs: i64) -> Outcome<()> {
        let add = "UPDATE winddown_queue_settings SET claims = claims + ?2 WHERE name = ?1";
        self.connection.run(add, (self.queue, jobs)).map(drop)
    }
}
