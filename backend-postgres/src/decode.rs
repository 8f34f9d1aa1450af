//! Rows as the contract's values.

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{ColumnIndex, Decode, Postgres, Row, Type};
use winddown_core::store::{
    Claim, ClaimedJob, Count, Orphan, Refusals, Reply, StoredJob, Tally, Token,
};
use winddown_core::{Error, JobId, Result};

use crate::error::unexpected;
use crate::uuid::Uuid;

/// Reads a column.
pub(crate) fn get<'r, T>(row: &'r PgRow, column: impl ColumnIndex<PgRow>) -> Result<T>
where
    T: Decode<'r, Postgres> + Type<Postgres>,
{
    row.try_get(column).map_err(unexpected)
}

/// The last row of a statement that always returns one.
pub(crate) fn last(rows: &[PgRow]) -> Result<&PgRow> {
    rows.last().ok_or_else(|| unexpected(sqlx::Error::RowNotFound))
}

pub(crate) fn job(row: &PgRow) -> Result<StoredJob> {
    Ok(StoredJob::builder()
        .id(get::<Uuid>(row, "id")?.into())
        .queue(get(row, "queue")?)
        .kind(get(row, "kind")?)
        .args(get(row, "args")?)
        .maybe_options(get(row, "options")?)
        .priority(get(row, "priority")?)
        .state(state(get(row, "state")?)?)
        .tally(tally(row)?)
        .created_at(get(row, "created_at")?)
        .due_at(get(row, "due_at")?)
        .maybe_finished_at(get(row, "finished_at")?)
        .maybe_checkpoint(get(row, "checkpoint")?)
        .maybe_output(get(row, "output")?)
        .maybe_history(get(row, "history")?)
        .build())
}

pub(crate) fn count(row: &PgRow) -> Result<Count> {
    let jobs = get::<i64>(row, 2)?.unsigned_abs();
    Ok(Count::builder().queue(get(row, 0)?).state(state(get(row, 1)?)?).jobs(jobs).build())
}

/// The reply to the exchange that `token` stands for.
pub(crate) fn reply(rows: &[PgRow], token: Token) -> Result<Reply> {
    let summary = last(rows)?;
    let claimed = rows[..rows.len() - 1].iter().map(|row| {
        Ok(ClaimedJob::builder()
            .claim(claim(row, token)?)
            .queue(get(row, "queue")?)
            .args(get(row, "args")?)
            .maybe_checkpoint(get(row, "checkpoint")?)
            .build())
    });
    let next_due = get::<Option<i64>>(summary, "next_due")?;
    Ok(Reply::builder()
        .live(get(summary, "live")?)
        .refusals(refusals(summary)?)
        .claimed(claimed.collect::<Result<_>>()?)
        .maybe_next_due(next_due.map(|ms| Duration::from_millis(ms.max(0).unsigned_abs())))
        .build())
}

pub(crate) fn refusals(row: &PgRow) -> Result<Refusals> {
    let ids = |column| -> Result<Vec<JobId>> {
        Ok(get::<Vec<Uuid>>(row, column)?.into_iter().map(JobId::from).collect())
    };
    Ok(Refusals::builder().stale(ids("stale")?).locked(ids("locked")?).build())
}

pub(crate) fn orphan(row: &PgRow) -> Result<Orphan> {
    let worker = get::<Uuid>(row, "worker")?.into();
    Ok(Orphan::builder()
        .claim(claim(row, Token { worker, exchange: get(row, "exchange")? })?)
        .worker_name(get(row, "worker_name")?)
        .stopping(get(row, "stopping")?)
        .build())
}

fn claim(row: &PgRow, token: Token) -> Result<Claim> {
    Ok(Claim::builder()
        .job(get::<Uuid>(row, "id")?.into())
        .token(token)
        .claimed_at(get(row, "claimed_at")?)
        .kind(get(row, "kind")?)
        .maybe_options(get(row, "options")?)
        .tally(tally(row)?)
        .maybe_history(get(row, "history")?)
        .build())
}

fn tally(row: &PgRow) -> Result<Tally> {
    Ok(Tally::builder()
        .attempts(get(row, "attempts")?)
        .interruptions(get(row, "interruptions")?)
        .crashes(get(row, "crashes")?)
        .crash_streak(get(row, "crash_streak")?)
        .build())
}

fn state(name: &str) -> Result<winddown_core::JobState> {
    name.parse().map_err(|_| {
        Error::Incompatible(format!(
            "a job is in the state {name:?}, which this release does not know; upgrade winddown"
        ))
    })
}
