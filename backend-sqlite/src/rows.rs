//! Rows as the store contract's types. Every query lists the tally's four columns first.

use rusqlite::{Result, Row};
use winddown_core::JobId;
use winddown_core::store::{Claim, ClaimedJob, Orphan, StoredJob, Tally, Token, WorkerId};

use crate::database::Outcome;

pub(crate) fn stored_job(id: JobId, row: &Row<'_>) -> Outcome<StoredJob> {
    Ok(StoredJob::builder()
        .id(id)
        .tally(tally(row)?)
        .queue(text(row, 4)?)
        .kind(text(row, 5)?)
        .args(text(row, 6)?)
        .maybe_options(optional_text(row, 7)?)
        .priority(row.get(8)?)
        .state(text(row, 9)?.parse()?)
        .created_at(row.get(10)?)
        .due_at(row.get(11)?)
        .maybe_finished_at(row.get(12)?)
        .maybe_checkpoint(optional_text(row, 13)?)
        .maybe_output(optional_text(row, 14)?)
        .maybe_history(optional_text(row, 15)?)
        .build())
}

pub(crate) fn claimed_job(row: &Row<'_>) -> Result<ClaimedJob> {
    Ok(ClaimedJob::builder()
        .claim(claim(row)?)
        .queue(text(row, 11)?)
        .args(text(row, 12)?)
        .maybe_checkpoint(optional_text(row, 13)?)
        .build())
}

pub(crate) fn orphan(row: &Row<'_>) -> Result<Orphan> {
    Ok(Orphan::builder()
        .claim(claim(row)?)
        .worker_name(text(row, 11)?)
        .stopping(row.get(12)?)
        .build())
}

fn claim(row: &Row<'_>) -> Result<Claim> {
    Ok(Claim::builder()
        .tally(tally(row)?)
        .job(JobId::from_bytes(row.get(4)?))
        .token(Token { worker: WorkerId::from_bytes(row.get(5)?), exchange: row.get(6)? })
        .claimed_at(row.get(7)?)
        .kind(text(row, 8)?)
        .maybe_options(optional_text(row, 9)?)
        .maybe_history(optional_text(row, 10)?)
        .build())
}

fn tally(row: &Row<'_>) -> Result<Tally> {
    Ok(Tally::builder()
        .attempts(row.get(0)?)
        .interruptions(row.get(1)?)
        .crashes(row.get(2)?)
        .crash_streak(row.get(3)?)
        .build())
}

pub(crate) fn text(row: &Row<'_>, column: usize) -> Result<String> {
    optional_text(row, column).map(Option::unwrap_or_default)
}

/// SQLite lets plain SQL store text that is not UTF-8. One such job must not fail every claim.
fn optional_text(row: &Row<'_>, column: usize) -> Result<Option<String>> {
    let bytes = row.get_ref(column)?.as_bytes_or_null()?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}
