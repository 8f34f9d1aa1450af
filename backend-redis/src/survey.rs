//! Reads what grows with the number of queues, kinds or workers, in scripts that each do a bounded part.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use winddown_core::store::{Count, StoredQueue, StoredWorker, Throughput, UnixMs};
use winddown_core::{JobState, Rate, Result};

use crate::decode::{Bytes, RawWorker, line};
use crate::link::Link;
use crate::script::Script;
use crate::{decode, script};

/// How many queues one script reads, unless they are named.
const QUEUES: usize = 100;
/// The cursor at which a scan begins and ends.
const START: &str = "0";

/// A queue's name, its numbers, the number for some of its lanes, and a cursor if it has more.
type Row<const N: usize> = (Bytes, Numbers<N>, Option<i64>, Option<String>);
type Numbers<const N: usize> = [Option<i64>; N];

pub(crate) async fn counts(link: &Link, names: &[String]) -> Result<Vec<Count>> {
    let mut counts = Vec::new();
    let queues = survey(link, &script::COUNTS, names, false, i64::saturating_add).await?;
    for (queue, (numbers, in_lanes)) in queues {
        let [waiting, completed, failed, cancelled, set_aside, open, timed, due] =
            numbers.map(Option::unwrap_or_default);
        // Lanes that a later script read may have jobs that came since.
        let scheduled = (timed - due).min(open);
        let ready = due.saturating_add(in_lanes.unwrap_or(0)).min(open - scheduled);
        let states = [
            (JobState::Waiting, waiting),
            (JobState::Scheduled, scheduled),
            (JobState::Ready, ready),
            (JobState::Running, open - scheduled - ready),
            (JobState::Completed, completed),
            (JobState::Failed, failed + set_aside),
            (JobState::Cancelled, cancelled),
        ];
        counts.extend(
            states.into_iter().filter(|(_, jobs)| *jobs > 0).map(|(state, jobs)| Count {
                queue: line(&queue),
                state,
                jobs: jobs.unsigned_abs(),
            }),
        );
    }
    Ok(counts)
}

pub(crate) async fn queues(link: &Link, names: &[String]) -> Result<Vec<StoredQueue>> {
    let mut queues = Vec::new();
    for (name, (numbers, in_lanes)) in survey(link, &script::QUEUES, names, true, i64::min).await? {
        let [paused, concurrency, jobs, period, due] = numbers;
        let small = |number: Option<i64>| u32::try_from(number?).ok();
        let period = Duration::from_millis(period.unwrap_or(0).unsigned_abs());
        if numbers.iter().chain([&in_lanes]).any(Option::is_some) {
            queues.push(StoredQueue {
                tenant_concurrency: None, // _stub
                tenant_rate: None,
                name: line(&name),
                paused: paused.is_some(),
                concurrency: small(concurrency),
                rate: small(jobs).map(|jobs| Rate::new(jobs, period)),
                oldest_ready: due.into_iter().chain(in_lanes).min(),
            });
        }
    }
    Ok(queues)
}

/// Runs a script of `lua/lib/survey.lua` until it has read the queues, or all if none is named.
/// `join` makes one number of those for two parts of a queue's lanes.
async fn survey<const N: usize>(
    link: &Link,
    script: &'static Script,
    names: &[String],
    with_settings: bool,
    join: fn(i64, i64) -> i64,
) -> Result<BTreeMap<Bytes, (Numbers<N>, Option<i64>)>> {
    let read = async |queues: &[(Bytes, String)]| {
        let mut call = link.call(script);
        for (name, cursor) in queues {
            call.arg(name).arg(cursor);
        }
        link.look::<Option<Vec<Row<N>>>>(&call).await
    };
    let unread = |names: BTreeSet<Bytes>| names.into_iter().map(|name| (name, START.to_owned()));
    let named: Vec<_> = unread(names.iter().map(|name| name.clone().into()).collect()).collect();
    let (mut rows, mut left) = match read(&named).await? {
        Some(rows) => (rows, Vec::new()),
        None => (Vec::new(), unread(all_queues(link, with_settings).await?).collect()),
    };
    let mut queues = BTreeMap::new();
    loop {
        for (name, numbers, part, cursor) in rows {
            left.extend(cursor.map(|cursor| (name.clone(), cursor)));
            let (_, so_far) = queues.entry(name).or_insert((numbers, None));
            *so_far = part.into_iter().chain(*so_far).reduce(join);
        }
        if left.is_empty() {
            return Ok(queues);
        }
        rows = read(&left.split_off(left.len().saturating_sub(QUEUES))).await?.unwrap_or_default();
    }
}

async fn all_queues(link: &Link, with_settings: bool) -> Result<BTreeSet<Bytes>> {
    let mut queues = BTreeSet::new();
    // A field of `counts` begins with a stage.
    for (hash, stage) in [("counts", 1)].into_iter().chain(with_settings.then_some(("queues", 0))) {
        let fields: Vec<Bytes> = scan(link, &script::FIELDS, Some(hash)).await?;
        queues.extend(fields.iter().filter_map(|field| field.get(stage..)).map(Bytes::from));
    }
    Ok(queues)
}

/// Runs a script that scans a key until it has finished. A scan may give an item twice.
async fn scan<T>(link: &Link, script: &'static Script, key: Option<&str>) -> Result<Vec<T>>
where
    T: redis::FromRedisValue,
{
    let (mut all, mut cursor) = (Vec::new(), START.to_owned());
    loop {
        let page: Vec<T>;
        (cursor, page) = link.look(link.call(script).arg(key).arg(&cursor)).await?;
        all.extend(page);
        if cursor == START {
            return Ok(all);
        }
    }
}

pub(crate) async fn workers(link: &Link) -> Result<Vec<StoredWorker>> {
    let rows: Vec<RawWorker> = scan(link, &script::WORKERS, None).await?;
    let workers = rows.into_iter().filter_map(decode::worker);
    Ok(BTreeMap::from_iter(workers.map(|worker| (worker.info.id, worker))).into_values().collect())
}

pub(crate) async fn throughput(link: &Link, since: UnixMs) -> Result<Vec<Throughput>> {
    let (mut all, mut next) = (BTreeMap::new(), Some((since.to_string(), START.to_owned())));
    while let Some(from) = next {
        let rows: Vec<(UnixMs, Bytes, i64, i64, i64)>;
        (rows, next) = link.look(link.call(&script::THROUGHPUT).arg(from)).await?;
        for (minute, name, completed, failed, interrupted) in rows {
            let queue = line(&name);
            all.insert(
                (minute, name),
                Throughput { minute, queue, completed, failed, interrupted },
            );
        }
    }
    Ok(all.into_values().collect())
}
