//! Reading tenants, and pruning what is left of them.

use std::collections::BTreeSet;

use rusqlite::Connection;
use winddown_core::store::{StoredTenant, UnixMs};

use crate::cells::{Maybe, Stored};
use crate::clock::now;
use crate::database::write_again;
use crate::fault::Outcome;
use crate::limits::{self, Settings};
use crate::params::{Param, params};
use crate::statements::{Driver, Statements, integer};
use crate::{lanes, rows};

/// How many rows of each sort one prune looks after.
const MOST_PRUNED: usize = 1000;

/// No one index has all of a tenant's unfinished jobs, since every run would have to change it.
pub(crate) fn list(
    connection: &mut Connection,
    queue: &str,
    from: &str,
    limit: usize,
) -> Outcome<Vec<StoredTenant>> {
    let (snapshot, now) = (connection.transaction()?, now());
    let values = params![queue, from, now];
    let mut names = BTreeSet::new();
    for (sql, values) in [
        (include_str!("sql/tenants/with_settings.sql"), values),
        (include_str!("sql/tenants/with_lanes.sql"), &values[..2]),
        (include_str!("sql/tenants/outside_lanes.sql"), &values[..2]),
        (include_str!("sql/tenants/running.sql"), &values[..2]),
    ] {
        names.append(&mut first_names(&snapshot, sql, values, limit)?);
    }
    names.into_iter().take(limit).map(|name| read(&snapshot, queue, name, now)).collect()
}

/// Leaves out a name that is not UTF-8, since no page could go on from it.
fn first_names(
    connection: &Connection,
    sql: &str,
    values: &[&dyn Param],
    limit: usize,
) -> Outcome<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    connection.scan(sql, values, usize::MAX, &mut |row| {
        names.extend(row.get::<Maybe<String>>(0)?.0);
        Ok(names.len() < limit)
    })?;
    Ok(names)
}

fn read(connection: &Connection, queue: &str, name: String, now: UnixMs) -> Outcome<StoredTenant> {
    let settings = Settings::read(connection, &limits::tenant_row(queue, &name))?;
    let (mut backlog, mut running) = (0_i64, 0);
    if !name.is_empty() {
        let count = connection.first(include_str!("sql/tenants/backlog.sql"), [queue, &name])?;
        (backlog,) = count.unwrap_or_default();
        running = limits::running(connection, queue, Some(&name))?;
    }
    Ok(StoredTenant {
        name,
        weight: settings.weight.map_or(1, rows::count),
        paused: settings.paused,
        held_until: settings.held_until.filter(|until| *until > now),
        concurrency: settings.concurrency.map(rows::count),
        rate: settings.rate.map(rows::rate),
        backlog: backlog.unsigned_abs(),
        running: running.unsigned_abs(),
    })
}

/// Deletes ended holds, lapsed claims, empty lanes and unused turns. Returns whether that was all.
pub(crate) fn prune(connection: &mut Connection) -> Outcome<bool> {
    let (lapsed, empty, unused) = (
        include_str!("sql/tenants/lapsed.sql"),
        include_str!("sql/lanes/empty_without_tenant.sql"),
        include_str!("sql/lanes/unused_turns.sql"),
    );
    // Mostly there is nothing, which is found without the write lock.
    if !(connection.any(lapsed, [now(), 1])?
        || connection.any(empty, [1])?
        || connection.any(unused, [1])?)
    {
        return Ok(true);
    }
    let most = integer(MOST_PRUNED);
    write_again(connection, |connection, now| {
        let tenants: Vec<(Stored,)> = connection.all(lapsed, [now, most])?;
        for (name,) in &tenants {
            limits::take_claims(connection, name.param(), UnixMs::MIN, now)?;
            connection.run(include_str!("sql/tenants/end_hold.sql"), (name.param(), now))?;
            limits::delete_unused_row(connection, name.param())?;
        }
        let lanes: Vec<(i64,)> = connection.all(empty, [most])?;
        lanes.iter().try_for_each(|&(lane,)| lanes::delete_if_empty(connection, lane))?;
        let queues: Vec<(Stored,)> = connection.all(unused, [most])?;
        for (queue,) in &queues {
            let delete = "DELETE FROM winddown_turns WHERE queue = CAST(?1 AS TEXT)";
            connection.run(delete, [queue.param()])?;
        }
        Ok(tenants.len().max(lanes.len()).max(queues.len()) < MOST_PRUNED)
    })
}
