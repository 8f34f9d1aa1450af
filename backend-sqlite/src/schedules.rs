//! Periodic jobs.

use rusqlite::{Connection, Params};
use winddown_core::store::{Firing, Schedule, UnixMs};

use crate::fault::Outcome;
use crate::statements::{Statements, integer};
use crate::transition::Transition;

pub(crate) fn put(connection: &Connection, schedule: &Schedule) -> Outcome<()> {
    let Schedule { name, timing, template, next_at } = schedule;
    connection
        .run(include_str!("sql/put_schedule.sql"), (name, timing, template, next_at))
        .map(drop)
}

pub(crate) fn remove(connection: &Connection, name: &str) -> Outcome<bool> {
    Ok(connection.run("DELETE FROM winddown_schedules WHERE name = ?1", [name])? > 0)
}

pub(crate) fn list(connection: &Connection, after: &str, limit: usize) -> Outcome<Vec<Schedule>> {
    read(connection, include_str!("sql/schedules.sql"), (after, integer(limit)))
}

pub(crate) fn due(connection: &Connection, by: UnixMs, limit: usize) -> Outcome<Vec<Schedule>> {
    read(connection, include_str!("sql/due_schedules.sql"), (by, integer(limit)))
}

pub(crate) fn next_tick(connection: &Connection) -> Outcome<Option<UnixMs>> {
    let earliest = connection.first("SELECT min(next_at) FROM winddown_schedules", [])?;
    Ok(earliest.and_then(|(time,)| time))
}

pub(crate) fn fire(connection: &Connection, firing: &Firing, now: UnixMs) -> Outcome<bool> {
    let Schedule { name, timing, next_at, .. } = &firing.schedule;
    let advance = include_str!("sql/advance_schedule.sql");
    let fired = connection.run(advance, (name, timing, next_at, firing.next_at))? > 0;
    if fired {
        Transition::run(connection, now, |transition| transition.enqueue(&firing.jobs))?;
    }
    Ok(fired)
}

fn read(connection: &Connection, sql: &str, params: impl Params) -> Outcome<Vec<Schedule>> {
    let schedule = |(name, timing, template, next_at)| Schedule { name, timing, template, next_at };
    Ok(connection.all(sql, params)?.into_iter().map(schedule).collect())
}
