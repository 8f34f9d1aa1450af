//! The settings of queues and tenants, and what they allow a claim.

use rusqlite::Connection;
use winddown_core::store::{AHEAD_WAIT, UnixMs, millis};

use crate::fault::Outcome;
use crate::params::Param;
use crate::statements::{Row, Statements, integer};

/// The name of a tenant's row among the settings. No name of a queue has a newline.
pub(crate) fn tenant_row(queue: &str, tenant: &str) -> String {
    [queue, "\n", tenant].concat()
}

pub(crate) fn add_row(connection: &Connection, name: &str) -> Outcome<()> {
    let add = "INSERT OR IGNORE INTO winddown_queue_settings (name) VALUES (?1)";
    connection.run(add, [name]).map(drop)
}

pub(crate) fn delete_unused_row(connection: &Connection, name: &dyn Param) -> Outcome<()> {
    connection.run(include_str!("sql/delete_settings.sql"), [name]).map(drop)
}

/// Deletes the claims that expire in this span, and returns how many they were.
pub(crate) fn take_claims(
    connection: &Connection,
    name: &dyn Param,
    first: UnixMs,
    last: UnixMs,
) -> Outcome<i64> {
    let taken: Vec<(i64,)> =
        connection.all(include_str!("sql/take_claims.sql"), (name, first, last))?;
    let claims = taken.iter().fold(0, |sum, (jobs,)| jobs.saturating_add(sum));
    if claims != 0 {
        connection.run(include_str!("sql/add_claims.sql"), (name, claims.saturating_neg()))?;
    }
    Ok(claims)
}

/// One row of the settings. A rate is so many jobs in so many milliseconds.
#[derive(Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) paused: bool,
    pub(crate) concurrency: Option<i64>,
    pub(crate) rate: Option<(i64, i64)>,
    /// The claims that count against the rate.
    claims: i64,
    tenant_concurrency: Option<i64>,
    tenant_rate: Option<(i64, i64)>,
    pub(crate) weight: Option<i64>,
    pub(crate) held_until: Option<UnixMs>,
}

impl Settings {
    pub(crate) fn read(connection: &Connection, name: &str) -> Outcome<Self> {
        let settings = |row: &dyn Row| {
            Ok(Self {
                paused: row.get(0)?,
                concurrency: row.get(1)?,
                rate: Option::zip(row.get(2)?, row.get(3)?),
                claims: row.get(4)?,
                tenant_concurrency: row.get(5)?,
                tenant_rate: Option::zip(row.get(6)?, row.get(7)?),
                weight: row.get(8)?,
                held_until: row.get(9)?,
            })
        };
        let read = include_str!("sql/read_settings.sql");
        Ok(connection.first_with(read, [name], settings)?.unwrap_or_default())
    }
}

/// The limits of one queue or of one of its tenants, inside an exchange.
pub(crate) struct Limits<'a> {
    connection: &'a Connection,
    queue: &'a str,
    /// The name of its row.
    name: String,
    pub(crate) settings: Settings,
}

impl<'a> Limits<'a> {
    pub(crate) fn of_queue(connection: &'a Connection, queue: &'a str) -> Outcome<Self> {
        let settings = Settings::read(connection, queue)?;
        Ok(Self { connection, queue, name: queue.to_owned(), settings })
    }

    /// Those of a tenant of this queue, with the queue's defaults where it has none of its own.
    pub(crate) fn of_tenant(&self, tenant: &str) -> Outcome<Self> {
        let name = tenant_row(self.queue, tenant);
        let mut settings = Settings::read(self.connection, &name)?;
        settings.concurrency = settings.concurrency.or(self.settings.tenant_concurrency);
        settings.rate = settings.rate.or(self.settings.tenant_rate);
        Ok(Self { name, settings, ..*self })
    }

    fn tenant(&self) -> Option<&str> {
        self.name.get(self.queue.len() + 1..)
    }

    pub(crate) fn any(&self) -> bool {
        self.settings.concurrency.is_some() || self.settings.rate.is_some()
    }

    pub(crate) fn any_default(&self) -> bool {
        self.settings.tenant_concurrency.is_some() || self.settings.tenant_rate.is_some()
    }

    /// How many jobs may be claimed now. Forgets the claims that no longer count against the rate.
    pub(crate) fn room(&mut self, now: UnixMs) -> Outcome<usize> {
        if self.settings.paused || self.held_until(now).is_some() {
            return Ok(0);
        }
        let mut room = i64::MAX;
        if let Some(concurrency) = self.settings.concurrency {
            room = concurrency.saturating_sub(running(self.connection, self.queue, self.tenant())?);
        }
        if let Some((jobs, _)) = self.settings.rate {
            self.fit_claims(now)?;
            room = room.min(jobs.saturating_sub(self.settings.claims));
        }
        Ok(room.max(0).try_into().unwrap_or(usize::MAX))
    }

    /// Forgets the claims that no longer count. Those that would count for longer than a new one, since
    /// the clock has been set back or the rate has changed, count as made now.
    pub(crate) fn fit_claims(&mut self, now: UnixMs) -> Outcome<()> {
        let last = if self.settings.rate.is_some() { now } else { UnixMs::MAX };
        let old = take_claims(self.connection, &self.name, UnixMs::MIN, last)?;
        self.settings.claims = self.settings.claims.saturating_sub(old);
        let Some((_, period)) = self.settings.rate else { return Ok(()) };
        let until = self.expiry(period, true, now);
        let after = until.saturating_add(1);
        self.record(take_claims(self.connection, &self.name, after, UnixMs::MAX)?, until)
    }

    /// `ahead` tells whether the queue was asked for any jobs ahead.
    pub(crate) fn count_claims(&mut self, jobs: usize, ahead: bool, now: UnixMs) -> Outcome<()> {
        let Some((_, period)) = self.settings.rate.filter(|_| jobs > 0) else { return Ok(()) };
        if self.settings.claims == 0 {
            // A tenant with only the default rate may have no row.
            add_row(self.connection, &self.name)?;
        }
        self.settings.claims = self.settings.claims.saturating_add(integer(jobs));
        self.record(integer(jobs), self.expiry(period, ahead, now))
    }

    /// If the rate allows no claim, when it will.
    pub(crate) fn rate_spent_until(&self) -> Outcome<Option<UnixMs>> {
        if self.settings.rate.is_none_or(|(jobs, _)| self.settings.claims < jobs) {
            return Ok(None);
        }
        let oldest = "SELECT expires_at FROM winddown_recent_claims WHERE queue = ?1 \
                      ORDER BY queue, expires_at";
        let oldest: Option<(UnixMs,)> = self.connection.first(oldest, [&self.name])?;
        Ok(oldest.map(|(expires_at,)| expires_at))
    }

    /// If a hold or the rate allows no claim, when both will.
    pub(crate) fn closed_until(&self, now: UnixMs) -> Outcome<Option<UnixMs>> {
        Ok(self.held_until(now).max(self.rate_spent_until()?).filter(|time| *time > now))
    }

    fn held_until(&self, now: UnixMs) -> Option<UnixMs> {
        self.settings.held_until.filter(|until| *until > now && self.tenant().is_some())
    }

    /// When a claim that is made now stops counting.
    fn expiry(&self, period: i64, ahead: bool, now: UnixMs) -> UnixMs {
        let wait = if ahead && self.tenant().is_some() { millis(AHEAD_WAIT) } else { 0 };
        now.saturating_add(period).saturating_add(wait)
    }

    fn record(&self, claims: i64, expires_at: UnixMs) -> Outcome<()> {
        if claims > 0 {
            let values = (&self.name, expires_at, claims);
            self.connection.run(include_str!("sql/record_claims.sql"), values)?;
            self.connection.run(include_str!("sql/add_claims.sql"), (&self.name, claims))?;
        }
        Ok(())
    }
}

/// How many jobs of a queue are running, or of one of its tenants.
pub(crate) fn running(connection: &Connection, queue: &str, tenant: Option<&str>) -> Outcome<i64> {
    let count = match tenant {
        None => connection.first(include_str!("sql/count_running.sql"), [queue])?,
        Some(tenant) => {
            connection.first(include_str!("sql/count_tenants_running.sql"), [queue, tenant])?
        }
    };
    Ok(count.map_or(0, |(jobs,)| jobs))
}
