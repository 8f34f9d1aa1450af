use rusqlite::Connection;
use winddown_core::store::{Key, Token, UnixMs};
use winddown_core::{JobId, JobState, WorkerId};

use crate::fault::Outcome;
use crate::rows::{self, Id};

/// What a change needs to know of a job: its state and its ties to others, without its texts.
pub(super) struct Standing {
    pub(super) id: JobId,
    pub(super) seq: i64,
    pub(super) state: JobState,
    pub(super) due_at: UnixMs,
    pub(super) token: Option<Token>,
    pub(super) retries: i64,
    pub(super) keep_after_cancel: Option<i64>,
    pub(super) keep_after_parent: Option<i64>,
    pub(super) unique_key: Option<String>,
    pub(super) key: Option<Key>,
    pub(super) in_line: bool,
    pub(super) has_parents: bool,
    /// Whether a dependant waits for its end.
    pub(super) awaited: bool,
    /// Whether its queue limits concurrency.
    pub(super) limited: bool,
    /// Whether its cause is that another job has replaced it.
    pub(super) is_replaced: bool,
}

impl Standing {
    /// A job in a state that only plain SQL can have written counts as missing. An error would undo
    /// every exchange that met it.
    pub(super) fn read(connection: &Connection, id: JobId) -> Outcome<Option<Self>> {
        let mut read = connection.prepare_cached(include_str!("../sql/standing.sql"))?;
        let mut found = read.query([id.as_bytes()])?;
        let Some(row) = found.next()? else { return Ok(None) };
        let Ok(state) = rows::borrowed_text(row, 1)?.parse() else { return Ok(None) };
        let worker = row.get::<_, Option<Id>>(3)?.map(WorkerId::from_bytes);
        Ok(Some(Self {
            id,
            seq: row.get(0)?,
            state,
            due_at: row.get(2)?,
            token: worker.zip(row.get(4)?).map(|(worker, exchange)| Token { worker, exchange }),
            retries: row.get(5)?,
            keep_after_cancel: row.get(6)?,
            keep_after_parent: row.get(7)?,
            unique_key: row.get(8)?,
            key: rows::key(row, 9)?,
            in_line: row.get(11)?,
            has_parents: row.get(12)?,
            awaited: row.get(13)?,
            limited: row.get(14)?,
            is_replaced: row.get(15)?,
        }))
    }

    /// Whether it is neither running nor final.
    pub(super) fn is_pending(&self) -> bool {
        matches!(self.state, JobState::Waiting | JobState::Scheduled | JobState::Ready)
    }
}
