//! The rows of lanes: adding, deleting, closing and opening them. `schema.sql` says what a lane is.
//!
//! A closed lane is out of the order that claims read, so it costs them nothing. To open a lane is
//! always safe, since a claim looks at the tenant's limits and closes it again.

use rusqlite::Connection;
use winddown_core::store::UnixMs;

use crate::cells::Lossy;
use crate::fault::Outcome;
use crate::limits::Limits;
use crate::params::{Value, params};
use crate::statements::{Driver, Statements, integer};

/// The longest that a lane is closed for, in milliseconds, unless its tenant is paused.
const LONGEST_CLOSED: i64 = 60_000;

/// How many lanes of a queue one exchange opens.
const MOST_OPENED: usize = 1000;

const ADD: &str =
    "INSERT INTO winddown_add_lane (queue, kind, priority, tenant) VALUES (?1, ?2, ?3, ?4)";

/// Call this after jobs of these tenants have been made ready.
pub(crate) fn add<'a>(
    connection: &dyn Driver,
    (queue, kind, priority): (&str, &str, i64),
    tenants: impl IntoIterator<Item = &'a str>,
) -> Outcome<()> {
    let mut tenants = tenants.into_iter().map(Value::Text);
    connection.repeat(ADD, params![queue, kind, priority], 1, &mut tenants)
}

/// Gives a lane to the first ready jobs of this kind that have no tenant. Those of lower priorities need
/// none until these are gone.
pub(crate) fn add_without_tenant(connection: &Connection, queue: &str, kind: &str) -> Outcome<()> {
    match connection.first(include_str!("sql/head_of_queue.sql"), [queue, kind])? {
        Some::<(i64,)>((rank,)) => add(connection, (queue, kind, !rank), [""]),
        None => Ok(()),
    }
}

/// Runs `promote`, which makes the first 1,000 due jobs of a queue ready, and gives them their lanes.
pub(crate) fn add_with(
    connection: &Connection,
    queue: &str,
    now: UnixMs,
    promote: impl FnOnce() -> Outcome<()>,
) -> Outcome<()> {
    let first = connection.first(include_str!("sql/lanes/first_outside.sql"), [queue])?;
    let Some((Lossy(tenant),)) = first else { return promote() };
    if tenant.is_empty() {
        // A plain `INSERT` has written this for no tenant.
        connection.run(include_str!("sql/lanes/clear_empty_name.sql"), [queue])?;
    }
    let lanes = connection.all(include_str!("sql/lanes/of_due_jobs.sql"), (queue, now))?;
    promote()?;
    lanes.into_iter().try_for_each(|(Lossy(tenant), priority, Lossy(kind))| {
        add(connection, (queue, &kind, priority), [&*tenant])
    })
}

pub(crate) fn delete_if_empty(connection: &dyn Driver, lane: i64) -> Outcome<()> {
    connection.run(include_str!("sql/lanes/delete_if_empty.sql"), [lane]).map(drop)
}

/// Closes all the lanes of a tenant whose `limits` leave it no room.
pub(crate) fn close(
    connection: &Connection,
    queue: &str,
    tenant: &str,
    limits: &Limits<'_>,
    now: UnixMs,
) -> Outcome<()> {
    let opens_at = match limits.settings.paused {
        true => UnixMs::MAX,
        false => limits.closed_until(now)?.unwrap_or(UnixMs::MAX).min(now + LONGEST_CLOSED),
    };
    connection.run(include_str!("sql/lanes/set_opening.sql"), (queue, tenant, opens_at)).map(drop)
}

pub(crate) fn open(connection: &Connection, queue: &str, tenant: &str) -> Outcome<()> {
    let values = (queue, tenant, Value::Null);
    connection.run(include_str!("sql/lanes/set_opening.sql"), values).map(drop)
}

/// Opens all the lanes of a queue but those of paused tenants.
pub(crate) fn open_all(connection: &Connection, queue: &str) -> Outcome<()> {
    connection.run(include_str!("sql/lanes/open_all.sql"), [queue]).map(drop)
}

/// What a claim has to do about a queue's lanes.
#[derive(PartialEq)]
pub(crate) enum Need {
    /// Only jobs with no tenant can be claimed, and they have no setting.
    Nothing,
    Turns,
    /// More lanes are due to open, and any of them may have the highest priority.
    MoreOpening,
}

/// Opens the lanes whose time has come.
pub(crate) fn prepare(connection: &Connection, queue: &str, now: UnixMs) -> Outcome<Need> {
    let survey = connection.first(include_str!("sql/lanes/survey.sql"), [queue])?;
    let (any_closed, mut takes_turns): (bool, bool) = survey.unwrap_or_default();
    if any_closed {
        let values = (queue, now, now + LONGEST_CLOSED, integer(MOST_OPENED + 1));
        let due: Vec<(i64,)> = connection.all(include_str!("sql/lanes/due_to_open.sql"), values)?;
        for (lane,) in due.iter().take(MOST_OPENED) {
            connection.run("UPDATE winddown_lanes SET opens_at = NULL WHERE seq = ?1", [lane])?;
        }
        if due.len() > MOST_OPENED {
            return Ok(Need::MoreOpening);
        }
        takes_turns |= !due.is_empty();
    }
    Ok(if takes_turns { Need::Turns } else { Need::Nothing })
}

/// Whether an exchange may have left tenants of this queue to close.
pub(crate) fn partly_closed(connection: &Connection, queue: &str) -> Outcome<bool> {
    let found = connection.first(include_str!("sql/lanes/partly_closed.sql"), [queue])?;
    Ok(found == Some((true,)))
}

pub(crate) fn next_opening(connection: &Connection, queue: &str) -> Outcome<Option<UnixMs>> {
    let first = connection.first(include_str!("sql/lanes/next_opening.sql"), [queue])?;
    Ok(first.map(|(opens_at,)| opens_at))
}
