//! Reads the scripts' replies. Each script describes its own.

use std::time::Duration;

use winddown_core::store::{
    Claim, ClaimedJob, Collision, Heartbeat, Key, Orphan, Page, Refusals, Reply, Schedule,
    StoredJob, StoredQueue, StoredWorker, Token, UnixMs, WorkerInfo, read_state,
};
use winddown_core::{CancelCause, Error, JobId, JobState, Rate, Result, WaitingFor, WorkerId};

use crate::error::damaged;
use crate::record::{Reader, Record, read_optional};

type Bytes = Vec<u8>;

pub(crate) type RawJob = (
    Bytes,
    Bytes,
    String,
    Vec<String>,
    Option<Bytes>,
    String,
    Option<String>,
    Option<String>,
    u32,
    Bytes,
    bool,
    Bytes,
);
pub(crate) type RawQueue = (String, bool, Option<u32>, Option<u32>, u64, Option<UnixMs>);
pub(crate) type RawWorker =
    (String, String, u64, String, String, String, UnixMs, UnixMs, u8, u64, bool);
pub(crate) type RawHeartbeat = (bool, UnixMs, Bytes, bool, Option<UnixMs>);
pub(crate) type RawReply =
    (bool, Bytes, Option<u64>, Bytes, Bytes, Vec<Bytes>, Vec<String>, Vec<Option<Vec<String>>>);
pub(crate) type RawOrphans = Vec<(String, String, bool, Vec<Bytes>, Vec<Bytes>, Vec<Bytes>)>;

pub(crate) fn job(raw: RawJob) -> Result<StoredJob> {
    let (job, record, args, journal, output, state, worker, key, limit, parents, pending, cause) =
        raw;
    let (record, state) = (Record::read(&record)?, read_state(&state).0);
    let waiting_for = if pending { WaitingFor::Parents } else { WaitingFor::Key };
    Ok(StoredJob {
        id: id(&job)?,
        queue: record.queue,
        kind: record.kind,
        args,
        options: record.options,
        priority: record.priority,
        state,
        tally: record.tally,
        created_at: record.created_at,
        due_at: record.due_at,
        finished_at: record.finished_at,
        journal,
        output: read_optional(&output.unwrap_or_default())?,
        history: record.history,
        worker: worker.map(|worker| worker.parse()).transpose().map_err(damaged)?,
        key: key.map(|name| Key { name, limit }),
        parents: ids(&parents).collect(),
        waiting_for: (state == JobState::Waiting).then_some(waiting_for),
        cancel_cause: cancel_cause(&cause)?,
        damage: None,
    })
}

fn cancel_cause(bytes: &[u8]) -> Result<Option<CancelCause>> {
    Ok(match bytes {
        [b'r'] => Some(CancelCause::Requested),
        [b'u' | b'r', job @ ..] => Some(CancelCause::Replaced(id(job)?)),
        [b'p', job @ ..] => Some(CancelCause::Parent(id(job)?)),
        [] => None,
        _ => return Err(damaged("a job has an unknown cause of cancelling")),
    })
}

pub(crate) fn page((jobs, next): (Vec<RawJob>, Option<Bytes>)) -> Result<Page> {
    let jobs = jobs.into_iter().map(job).collect::<Result<_>>()?;
    Ok(Page { jobs, next: next.as_deref().map(id).transpose()? })
}

pub(crate) fn collisions((unknown, pairs): (Option<Bytes>, Bytes)) -> Result<Vec<Collision>> {
    if let Some(parent) = unknown {
        return Err(Error::unknown_parent(id(&parent)?));
    }
    let collision = |pair: &[u8; 32]| {
        let (job, holder) = pair.split_at(16);
        Ok(Collision { job: id(job)?, holder: id(holder)? })
    };
    pairs.as_chunks().0.iter().map(collision).collect()
}

pub(crate) fn queue((name, paused, concurrency, jobs, period, oldest): RawQueue) -> StoredQueue {
    StoredQueue {
        name,
        paused,
        concurrency,
        rate: jobs.map(|jobs| Rate::new(jobs, Duration::from_millis(period))),
        oldest_ready: oldest,
    }
}

pub(crate) fn worker(raw: RawWorker) -> Result<StoredWorker> {
    let (id, name, lease, queues, kinds, details, joined_at, renewed_at, phase, jobs, stop) = raw;
    let names = |joined: &str| joined.split('\t').map(str::to_owned).collect();
    let info = WorkerInfo {
        id: id.parse().map_err(damaged)?,
        name,
        lease: Duration::from_millis(lease),
        queues: names(&queues),
        kinds: names(&kinds),
        details,
    };
    Ok(StoredWorker { info, joined_at, renewed_at, phase, jobs, stop_requested: stop })
}

pub(crate) fn schedules(rows: Vec<(String, String, String, UnixMs)>) -> Vec<Schedule> {
    let schedule = |(name, timing, template, next_at)| Schedule { name, timing, template, next_at };
    rows.into_iter().map(schedule).collect()
}

pub(crate) fn heartbeat((live, now, cancelled, stop, next_tick): RawHeartbeat) -> Heartbeat {
    Heartbeat { live, now, cancelled: ids(&cancelled).collect(), stop, next_tick }
}

pub(crate) fn reply(worker: WorkerId, raw: RawReply) -> Result<Reply> {
    let (live, stale, next_due, hold, joined, records, args, journals) = raw;
    let journals = journals.into_iter().chain(std::iter::repeat(None));
    let jobs = ids(&joined).zip(records).zip(args).zip(journals);
    let claimed = jobs.map(|(((id, record), args), journal)| {
        let (claim, queue) = claim(worker, id, &hold, &record)?;
        Ok(ClaimedJob { claim, queue, args, journal: journal.unwrap_or_default(), damage: None })
    });
    Ok(Reply {
        live,
        refusals: refusals(&stale),
        claimed: claimed.collect::<Result<_>>()?,
        next_due: next_due.map(Duration::from_millis),
    })
}

pub(crate) fn orphans(raw: RawOrphans) -> Result<Vec<Orphan>> {
    let mut orphans = Vec::new();
    for (worker, name, stopping, ids, holds, records) in raw {
        let worker = worker.parse().map_err(damaged)?;
        for ((job, hold), record) in ids.iter().zip(holds).zip(records) {
            let (claim, _) = claim(worker, id(job)?, &hold, &record)?;
            orphans.push(Orphan {
                claim,
                worker_name: name.clone(),
                stopping,
                renewed_at: 0,
                lease: Default::default(),
            });
        }
    }
    Ok(orphans)
}

pub(crate) fn refusals(stale: &[u8]) -> Refusals {
    Refusals { stale: ids(stale).collect(), locked: Vec::new() }
}

fn id(bytes: &[u8]) -> Result<JobId> {
    Reader(bytes).array().map(JobId::from_bytes)
}

pub(crate) fn ids(joined: &[u8]) -> impl Iterator<Item = JobId> {
    joined.as_chunks().0.iter().copied().map(JobId::from_bytes)
}

/// A claim and its job's queue. A hold is the exchange's number and then the time of the claim.
fn claim(worker: WorkerId, job: JobId, hold: &[u8], record: &[u8]) -> Result<(Claim, String)> {
    let (mut hold, record) = (Reader(hold), Record::read(record)?);
    let claim = Claim {
        job,
        token: Token { worker, exchange: i64::from_be_bytes(hold.array()?) },
        claimed_at: hold.time()?,
        kind: record.kind,
        options: record.options,
        tally: record.tally,
        history: record.history,
    };
    Ok((claim, record.queue))
}
