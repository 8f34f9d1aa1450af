//! Rows as the store contract's types. Every query lists the tally's four columns first.

use std::borrow::Cow;

use rusqlite::{Connection, Result, Row};
use winddown_core::store::{Claim, ClaimedJob, Key, Orphan, StoredJob, Tally, Token, read_state};
use winddown_core::{CancelCause, JobId, JobState, WaitingFor, WorkerId};

use crate::fault::Outcome;
use crate::journal;

/// The stored form of any id.
pub(crate) type Id = [u8; 16];

/// A list of ids as one value.
pub(crate) fn pack(ids: &[JobId]) -> Vec<u8> {
    ids.iter().flat_map(|id| *id.as_bytes()).collect()
}

pub(crate) fn unpack(ids: &[u8]) -> Vec<JobId> {
    ids.as_chunks().0.iter().copied().map(JobId::from_bytes).collect()
}

pub(crate) fn stored_job(connection: &Connection, id: JobId, row: &Row<'_>) -> Outcome<StoredJob> {
    let state = state(row, 9)?;
    let waiting_for = if row.get(20)? { WaitingFor::Key } else { WaitingFor::Parents };
    let cancelled_by = row.get::<_, Option<Id>>(22)?.map(JobId::from_bytes);
    let cause = match (optional_text(row, 21)?.as_deref(), cancelled_by) {
        (Some("requested"), None) => Some(CancelCause::Requested),
        (Some("replaced" | "requested"), Some(job)) => Some(CancelCause::Replaced(job)),
        (Some("parent"), Some(job)) => Some(CancelCause::Parent(job)),
        // It has none, or the row is damaged and can still be read and deleted.
        _ => None,
    };
    Ok(StoredJob {
        id,
        queue: text(row, 4)?,
        kind: text(row, 5)?,
        args: text(row, 6)?,
        options: optional_text(row, 7)?,
        priority: row.get(8)?,
        state,
        tally: tally(row)?,
        created_at: row.get(10)?,
        due_at: row.get(11)?,
        finished_at: row.get(12)?,
        journal: journal::read(connection, row.get(13)?)?,
        output: optional_text(row, 14)?,
        history: optional_text(row, 15)?,
        worker: row.get::<_, Option<Id>>(16)?.map(WorkerId::from_bytes),
        key: key(row, 17)?,
        parents: unpack(&row.get::<_, Option<Vec<u8>>>(19)?.unwrap_or_default()),
        waiting_for: (state == JobState::Waiting).then_some(waiting_for),
        cancel_cause: cause,
        damage: None,
    })
}

pub(crate) fn claimed_job(
    connection: &Connection,
    row: &Row<'_>,
    token: Token,
) -> Result<ClaimedJob> {
    Ok(ClaimedJob {
        claim: claim(row, token)?,
        queue: text(row, 9)?,
        args: text(row, 10)?,
        journal: journal::read(connection, row.get(11)?)?,
        damage: None,
    })
}

pub(crate) fn orphan(row: &Row<'_>) -> Result<Orphan> {
    let token = Token { worker: WorkerId::from_bytes(row.get(9)?), exchange: row.get(10)? };
    Ok(Orphan {
        claim: claim(row, token)?,
        worker_name: text(row, 11)?,
        stopping: row.get(12)?,
        renewed_at: 0,
        lease: Default::default(),
    })
}

/// From the name in `column` and the limit after it.
pub(crate) fn key(row: &Row<'_>, column: usize) -> Result<Option<Key>> {
    let Some(name) = optional_text(row, column)? else { return Ok(None) };
    let limit = row.get::<_, Option<u32>>(column + 1)?;
    Ok(limit.map(|limit| Key { name, limit }))
}

fn claim(row: &Row<'_>, token: Token) -> Result<Claim> {
    Ok(Claim {
        job: JobId::from_bytes(row.get(4)?),
        token,
        claimed_at: row.get(5)?,
        kind: text(row, 6)?,
        options: optional_text(row, 7)?,
        tally: tally(row)?,
        history: optional_text(row, 8)?,
    })
}

fn tally(row: &Row<'_>) -> Result<Tally> {
    Ok(Tally {
        attempts: row.get(0)?,
        interruptions: row.get(1)?,
        crashes: row.get(2)?,
        crash_streak: row.get(3)?,
    })
}

pub(crate) fn state(row: &Row<'_>, column: usize) -> Outcome<JobState> {
    Ok(read_state(&borrowed_text(row, column)?).0)
}

pub(crate) fn borrowed_text<'a>(row: &'a Row<'_>, column: usize) -> Result<Cow<'a, str>> {
    Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes()?))
}

pub(crate) fn text(row: &Row<'_>, column: usize) -> Result<String> {
    optional_text(row, column).map(Option::unwrap_or_default)
}

/// SQLite lets plain SQL store text that is not UTF-8. One such job must not fail every claim.
fn optional_text(row: &Row<'_>, column: usize) -> Result<Option<String>> {
    let bytes = row.get_ref(column)?.as_bytes_or_null()?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}
