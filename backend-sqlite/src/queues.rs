//! Queues' settings, and what they allow a claim.

use std::collections::BTreeSet;

use rusqlite::Connection;
use winddown_core::Rate;
use winddown_core::store::{Kinds, QueueSetting, StoredQueue, UnixMs, millis};

use crate::cells::Lossy;
use crate::clock::now;
use crate::fault::Outcome;
use crate::params::Param;
use crate::statements::{Statements, integer};
use crate::{rows, watch};

/// How many kinds of ready jobs, and how many jobs that have come due, a search for kinds reads.
const MOST_KINDS: usize = 1000;

pub(crate) fn list(connection: &mut Connection, names: &[String]) -> Outcome<Vec<StoredQueue>> {
    let snapshot = connection.transaction()?;
    if names.is_empty() {
        // A blob sorts after all text.
        return between(&snapshot, "", &[0_u8]);
    }
    let mut queues = Vec::new();
    for name in BTreeSet::from_iter(names) {
        queues.extend(between(&snapshot, name, name)?);
    }
    Ok(queues)
}

fn between(connection: &Connection, first: &str, last: &dyn Param) -> Outcome<Vec<StoredQueue>> {
    let jobs = |stored: i64| u32::try_from(stored.max(0)).unwrap_or(u32::MAX);
    let queue = |(Lossy(name), paused, concurrency, rate, period, oldest_ready)| StoredQueue {
        tenant_concurrency: None, // _stub
        tenant_rate: None,
        name,
        paused,
        concurrency: Option::map(concurrency, jobs),
        rate: Option::zip(rate, period).map(|(rate, ms)| Rate::new(jobs(rate), rows::duration(ms))),
        oldest_ready,
    };
    let found = connection.all(include_str!("sql/queues.sql"), (now(), first, last))?;
    Ok(found.into_iter().map(queue).collect())
}

pub(crate) fn kinds(connection: &mut Connection, queue: &str) -> Outcome<Kinds> {
    let (snapshot, most) = (connection.transaction()?, integer(MOST_KINDS + 1));
    let ready: Vec<(Lossy,)> = snapshot.all(include_str!("sql/ready_kinds.sql"), (queue, most))?;
    let due: Vec<(Lossy,)> =
        snapshot.all(include_str!("sql/due_kinds.sql"), (queue, most, now()))?;
    let complete = ready.len().max(due.len()) <= MOST_KINDS;
    let names: BTreeSet<_> = ready.into_iter().chain(due).map(|(kind,)| kind.0).collect();
    Ok(Kinds { names: names.into_iter().collect(), complete })
}

pub(crate) fn configure(
    connection: &Connection,
    queue: &str,
    setting: QueueSetting,
) -> Outcome<()> {
    connection.run("INSERT OR IGNORE INTO winddown_queue_settings (name) VALUES (?1)", [queue])?;
    match setting {
        QueueSetting::TenantConcurrency(_)
        | QueueSetting::TenantRate(_)
        | QueueSetting::Tenant(..) => {} // _stub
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
    watch::wake_workers(connection)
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
            room = concurrency.saturating_sub(running);
        }
        if let Some((jobs, period)) = self.rate {
            let old = self.take_claims(UnixMs::MIN, now)?;
            // Claims that lie in the future, since the clock has been set back, count as made now.
            let until = now.saturating_add(period);
            let ahead = self.take_claims(until.saturating_add(1), UnixMs::MAX)?;
            if ahead > 0 {
                let values = (self.queue, until, ahead);
                self.connection.run(include_str!("sql/record_claims.sql"), values)?;
            }
            if old > 0 {
                self.add_claims(-old)?;
            }
            room = room.min(jobs.saturating_sub(self.claims.saturating_sub(old)));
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

    /// Deletes the claims that expire in this span, and returns how many they were.
    fn take_claims(&self, first: UnixMs, last: UnixMs) -> Outcome<i64> {
        let taken: Vec<(i64,)> =
            self.connection.all(include_str!("sql/take_claims.sql"), (self.queue, first, last))?;
        Ok(taken.iter().fold(0, |sum, (jobs,)| jobs.saturating_add(sum)))
    }

    fn add_claims(&self, jobs: i64) -> Outcome<()> {
        let add = "UPDATE winddown_queue_settings SET claims = claims + ?2 WHERE name = ?1";
        self.connection.run(add, (self.queue, jobs)).map(drop)
    }
}
