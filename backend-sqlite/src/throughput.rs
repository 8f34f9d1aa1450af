//! The runs that ended, by minute and queue.

use rusqlite::Connection;
use winddown_core::store::{Throughput, UnixMs};

use crate::cells::Lossy;
use crate::fault::Outcome;
use crate::statements::Statements;

pub(crate) fn add(connection: &Connection, ends: &[Throughput], oldest: UnixMs) -> Outcome<()> {
    for Throughput { minute, queue, completed, failed, interrupted } in ends {
        let values = (minute, queue, completed, failed, interrupted);
        connection.run(include_str!("sql/add_throughput.sql"), values)?;
    }
    connection.run("DELETE FROM winddown_throughput WHERE minute < ?1", [oldest]).map(drop)
}

pub(crate) fn list(connection: &Connection, since: UnixMs) -> Outcome<Vec<Throughput>> {
    let minute = |(minute, Lossy(queue), completed, failed, interrupted)| Throughput {
        minute,
        queue,
        completed,
        failed,
        interrupted,
    };
    let rows = connection.all(include_str!("sql/throughput.sql"), [since])?;
    Ok(rows.into_iter().map(minute).collect())
}
