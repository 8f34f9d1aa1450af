//! Reading queues, and changing their settings and their tenants'.

use std::collections::BTreeSet;

use rusqlite::Connection;
use winddown_core::Rate;
use winddown_core::store::{Kinds, QueueSetting, StoredQueue, TenantSetting, UnixMs, millis};

use crate::cells::Lossy;
use crate::clock::now;
use crate::fault::Outcome;
use crate::limits::Settings;
use crate::params::Param;
use crate::statements::{Statements, integer};
use crate::{lanes, limits, rows, watch};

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
    let queue =
        |(Lossy(name), paused, most, jobs, period, each, own_jobs, own_period, oldest_ready)| {
            StoredQueue {
                name,
                paused,
                concurrency: Option::map(most, rows::count),
                rate: Option::zip(jobs, period).map(rows::rate),
                tenant_concurrency: Option::map(each, rows::count),
                tenant_rate: Option::zip(own_jobs, own_period).map(rows::rate),
                oldest_ready,
            }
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

/// Returns whether that changed anything.
pub(crate) fn configure(
    connection: &Connection,
    queue: &str,
    setting: QueueSetting,
    now: UnixMs,
) -> Outcome<bool> {
    let name = match &setting {
        QueueSetting::Tenant(tenant, _) => limits::tenant_row(queue, tenant),
        _ => queue.to_owned(),
    };
    let before = Settings::read(connection, &name)?;
    limits::add_row(connection, &name)?;
    let set = |sql, value: &dyn Param| connection.run(sql, (&name, value)).map(drop);
    match setting {
        QueueSetting::Paused(true) | QueueSetting::Tenant(_, TenantSetting::Paused(true)) => {
            set("UPDATE winddown_queue_settings SET paused = ?2 WHERE name = ?1", &true)?;
        }
        QueueSetting::Paused(false) | QueueSetting::Tenant(_, TenantSetting::Paused(false)) => {
            let resume = "UPDATE winddown_queue_settings SET paused = ?2, held_until = NULL \
                          WHERE name = ?1";
            set(resume, &false)?;
        }
        QueueSetting::Concurrency(jobs)
        | QueueSetting::Tenant(_, TenantSetting::Concurrency(jobs)) => {
            set("UPDATE winddown_queue_settings SET concurrency = ?2 WHERE name = ?1", &jobs)?;
        }
        QueueSetting::Rate(rate) | QueueSetting::Tenant(_, TenantSetting::Rate(rate)) => {
            if set_rate(connection, include_str!("sql/set_rate.sql"), &name, rate)? {
                forget_claims(connection, &name)?;
            }
        }
        QueueSetting::Tenant(_, TenantSetting::Weight(weight)) => {
            let weight = (weight > 1).then_some(weight);
            set("UPDATE winddown_queue_settings SET weight = ?2 WHERE name = ?1", &weight)?;
        }
        QueueSetting::Tenant(_, TenantSetting::Hold(until)) => {
            let hold = "UPDATE winddown_queue_settings \
                        SET held_until = max(?2, coalesce(held_until, ?2)) WHERE name = ?1";
            set(hold, &until.resolve(now))?;
        }
        QueueSetting::TenantConcurrency(jobs) => {
            let sql = "UPDATE winddown_queue_settings SET tenant_concurrency = ?2 WHERE name = ?1";
            set(sql, &jobs)?;
        }
        QueueSetting::TenantRate(rate) => {
            set_rate(connection, include_str!("sql/set_tenant_rate.sql"), queue, rate)?;
        }
    }
    let changed = Settings::read(connection, &name)? != before;
    // The next claim closes a tenant again, if it still has no room.
    match &setting {
        QueueSetting::Tenant(tenant, _) if changed => lanes::open(connection, queue, tenant)?,
        QueueSetting::TenantConcurrency(_) | QueueSetting::TenantRate(_) if changed => {
            lanes::open_all(connection, queue)?;
        }
        _ => {}
    }
    limits::delete_unused_row(connection, &name)?;
    watch::wake_workers(connection).map(|()| changed)
}

/// Returns whether that changed it.
fn set_rate(connection: &Connection, sql: &str, name: &str, rate: Option<Rate>) -> Outcome<bool> {
    let (jobs, period) = rate.map(|rate| (rate.jobs(), millis(rate.period()))).unzip();
    Ok(connection.run(sql, (name, jobs, period))? > 0)
}

fn forget_claims(connection: &Connection, name: &str) -> Outcome<()> {
    limits::take_claims(connection, &name, UnixMs::MIN, UnixMs::MAX)?;
    connection
        .run("UPDATE winddown_queue_settings SET claims = 0 WHERE name = ?1", [name])
        .map(drop)
}
