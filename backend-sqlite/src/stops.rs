//! Core's accounts of the latest stops.

use rusqlite::Connection;

use crate::cells::Lossy;
use crate::fault::Outcome;
use crate::statements::{Statements, integer};

pub(crate) fn add(connection: &Connection, stop: &str, keep: usize) -> Outcome<()> {
    connection.run("INSERT INTO winddown_stops (text) VALUES (?1)", [stop])?;
    connection.run(include_str!("sql/drop_old_stops.sql"), [integer(keep)]).map(drop)
}

pub(crate) fn list(connection: &Connection) -> Outcome<Vec<String>> {
    let rows = connection.all("SELECT text FROM winddown_stops ORDER BY number DESC", [])?;
    Ok(rows.into_iter().map(|(Lossy(text),)| text).collect())
}
