//! Reads the scripts' replies. Each script describes its own.

use std::time::Duration;

use winddown_core::store::{
    Claim, ClaimedJob, Orphan, Refusals, Reply, StoredJob, Token, WorkerId,
};
use winddown_core::{JobId, Result};

use crate::error::damaged;
use crate::record::{Reader, Record, read_optional};

type Bytes = Vec<u8>;

pub(crate) type RawJob = (Bytes, String, Option<Bytes>, Option<Bytes>, String);
pub(crate) type RawReply =
    (bool, Bytes, Option<u64>, Bytes, Bytes, Vec<Bytes>, Vec<String>, Vec<Option<Bytes>>);
pub(crate) type RawOrphans = Vec<(String, String, bool, Vec<Bytes>, Vec<Bytes>, Vec<Bytes>)>;

pub(crate) fn job(
    id: JobId,
    (record, args, checkpoint, output, state): RawJob,
) -> Result<StoredJob> {
    let record = Record::read(&record)?;
    Ok(StoredJob::builder()
        .id(id)
        .queue(record.queue)
        .kind(record.kind)
        .args(args)
        .maybe_options(record.options)
        .priority(record.priority)
        .state(state.parse()?)
        .tally(record.tally)
        .created_at(record.created_at)
        .due_at(record.due_at)
        .maybe_finished_at(record.finished_at)
        .maybe_checkpoint(read_optional(&checkpoint.unwrap_or_default())?)
        .maybe_output(read_optional(&output.unwrap_or_default())?)
        .maybe_history(record.history)
        .build())
}

pub(crate) fn reply(worker: WorkerId, raw: RawReply) -> Result<Reply> {
    let (live, stale, next_due, hold, joined, records, args, checkpoints) = raw;
    let jobs = ids(&joined).zip(records).zip(args).zip(checkpoints);
    let claimed = jobs.map(|(((id, record), args), checkpoint)| {
        let (claim, queue) = claim(worker, id, &hold, &record)?;
        let job = ClaimedJob::builder().claim(claim).queue(queue).args(args);
        Ok(job.maybe_checkpoint(read_optional(&checkpoint.unwrap_or_default())?).build())
    });
    Ok(Reply::builder()
        .live(live)
        .refusals(refusals(&stale))
        .claimed(claimed.collect::<Result<_>>()?)
        .maybe_next_due(next_due.map(Duration::from_millis))
        .build())
}

pub(crate) fn orphans(raw: RawOrphans) -> Result<Vec<Orphan>> {
    let mut orphans = Vec::new();
    for (worker, name, stopping, ids, holds, records) in raw {
        let worker = worker.parse().map_err(damaged)?;
        for ((id, hold), record) in ids.iter().zip(holds).zip(records) {
            let (claim, _) = claim(worker, JobId::from_bytes(Reader(id).array()?), &hold, &record)?;
            let orphan = Orphan::builder().claim(claim).worker_name(name.clone());
            orphans.push(orphan.stopping(stopping).build());
        }
    }
    Ok(orphans)
}

pub(crate) fn refusals(stale: &[u8]) -> Refusals {
    Refusals::builder().stale(ids(stale).collect()).build()
}

fn ids(joined: &[u8]) -> impl Iterator<Item = JobId> {
    joined.as_chunks().0.iter().copied().map(JobId::from_bytes)
}

/// A claim and its job's queue. A hold is the exchange's number and then the time of the claim.
fn claim(worker: WorkerId, job: JobId, hold: &[u8], record: &[u8]) -> Result<(Claim, String)> {
    let (mut hold, record) = (Reader(hold), Record::read(record)?);
    let claim = Claim::builder()
        .job(job)
        .token(Token { worker, exchange: i64::from_be_bytes(hold.array()?) })
        .claimed_at(hold.time()?)
        .kind(record.kind)
        .maybe_options(record.options)
        .tally(record.tally)
        .maybe_history(record.history)
        .build();
    Ok((claim, record.queue))
}
