//! This release on a store that a later one has changed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::{Connection, cmd};
use tokio::time::timeout;
use winddown_core::store::{
    Action, AdminStore, Due, Exchange, JobStore, Key, Next, Parents, Query, QueueSetting,
    Settlement,
};
use winddown_core::{Client, Error, JobId, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::load::{run_some, worker};
use crate::support::{
    PATIENCE, ask, claiming, completing, enqueue, exercise, join, new_job, refusal, state, tell,
};

const CANCEL: Action = Action::Cancel { keep: PATIENCE };
const NEXT_FORMAT: &str = "HSET {winddown}:format version 2";
/// Format 1's ten links with none set, and an eleventh, as `cmsgpack` packs them.
const NO_LINKS: &[u8] = &[0xc0; 10];
const LATER_LINK: &[u8] = b"\xa5later";

fn format(redis: &Redis) -> Result<(u32, u32)> {
    ask(redis, "HMGET {winddown}:format version oldest_usable")
}

fn connection(redis: &Redis) -> Result<Connection> {
    Ok(redis::Client::open(redis.url())?.get_connection()?)
}

/// A job's record, in three parts.
struct Record {
    head: Vec<u8>,
    links: Vec<u8>,
    history: Vec<u8>,
}

impl Record {
    fn read(redis: &Redis, id: JobId) -> Result<Self> {
        let mut get = cmd("HGET");
        let bytes: Vec<u8> =
            get.arg("{winddown}:jobs").arg(&id.as_bytes()[..]).query(&mut connection(redis)?)?;
        let past = |at: usize, width: usize| {
            at + width + bytes[at..at + width].iter().fold(0, |n, &byte| n << 8 | usize::from(byte))
        };
        let links = [2, 2, 4].into_iter().fold(37, past);
        let history = past(links, 2);
        let (head, history, links) =
            (&bytes[..links], &bytes[history..], &bytes[links + 2..history]);
        Ok(Self { head: head.into(), links: links.into(), history: history.into() })
    }

    fn edit(redis: &Redis, id: JobId, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut record = Self::read(redis, id)?;
        change(&mut record);
        let length = u16::try_from(record.links.len())?.to_be_bytes();
        let bytes = [record.head, length.into(), record.links, record.history].concat();
        let mut set = cmd("HSET");
        set.arg("{winddown}:jobs").arg(&id.as_bytes()[..]).arg(bytes);
        Ok(set.exec(&mut connection(redis)?)?)
    }
}

fn add_later_link(record: &mut Record) {
    if record.links.is_empty() {
        record.links.extend(NO_LINKS);
    }
    record.links.extend(LATER_LINK);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_store_of_the_next_format_is_worked_and_keeps_its_additions() -> Result<()> {
    let redis = Redis::start(&[])?;
    let id = enqueue(&RedisStore::connect(&redis.url()).await?).await?;
    assert_eq!(format(&redis)?, (1, 1));
    tell(&redis, NEXT_FORMAT)?;
    tell(&redis, "SET {winddown}:later kept")?;
    let setting = &b"\x81\xa6weight\x03"[..];
    let mut set = cmd("HSET");
    set.arg("{winddown}:queues").arg("default").arg(setting).exec(&mut connection(&redis)?)?;
    Record::edit(&redis, id, add_later_link)?;

    let store = RedisStore::builder(&redis.url()).verify_only(true).connect().await?;
    store.configure("default", QueueSetting::Concurrency(Some(5))).await?;
    assert_eq!(store.queues().await?[0].concurrency, Some(5));
    let raw = join(&store).await?;
    let claim = raw.exchange(claiming(1)).await?.claimed.remove(0).claim;
    let requeue = Settlement::builder().job(id).token(claim.token).next(Next::Requeue).build();
    assert_eq!(raw.settle([requeue].into()).await?.stale, []);
    let client = Client::new(store.clone());
    let patient = winddown_core::StopPolicy::default().with_close_timeout(Duration::from_secs(60));
    let running = worker(&client).stop_policy(patient).build()?.start().await?;
    run_some(&client).await?;
    assert!(running.stop().await.is_clean());
    store.configure("default", QueueSetting::Concurrency(None)).await?;

    assert_eq!(format(&redis)?, (2, 1));
    assert_eq!(ask::<String>(&redis, "GET {winddown}:later")?, "kept");
    assert_eq!(ask::<Vec<u8>>(&redis, "HGET {winddown}:queues default")?, setting);
    assert_eq!(Record::read(&redis, id)?.links, [NO_LINKS, LATER_LINK].concat());
    store.change(&[id], &[], Action::Delete).await?;
    assert_eq!(state(&store, id).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_later_link_outlasts_every_change_to_its_job() -> Result<()> {
    for key in [None, Some(Key { name: "tenant".into(), limit: 1 })] {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        let mut job = new_job();
        job.key = key;
        let id = job.id;
        store.enqueue([job].into()).await?;
        Record::edit(&redis, id, add_later_link)?;
        let kept = |step: &str| {
            ensure!(Record::read(&redis, id)?.links.ends_with(LATER_LINK), "lost by {step}");
            Ok(())
        };

        for action in [Action::Reschedule(Due::After(Duration::ZERO)), CANCEL, Action::Retry] {
            let step = format!("{action:?}");
            assert_eq!(store.change(&[id], &[], action).await?, [id]);
            kept(&step)?;
        }
        let mut dependant = new_job();
        dependant.parents = Some(Parents::builder().ids(vec![id]).build());
        store.enqueue([dependant].into()).await?;
        kept("gaining a dependant")?;

        let worker = join(&store).await?;
        let claim = worker.exchange(claiming(1)).await?.claimed.remove(0).claim;
        let entry = winddown_core::store::Entry {
            job: id,
            token: claim.token,
            text: "1".into(),
            replaces: true,
            advanced: true,
        };
        let exchange = Exchange::builder().number(2).entries(vec![entry]);
        assert_eq!(worker.exchange(Arc::new(exchange.build())).await?.refusals.stale, []);
        kept("a checkpoint")?;
        worker.exchange(completing(3, &claim)).await?;
        assert_eq!(state(&store, id).await?, Some(JobState::Completed));
        kept("completing")?;
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_cause_reads_as_none_and_an_unknown_stage_is_incompatible() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let id = enqueue(&store).await?;
    store.change(&[id], &[], CANCEL).await?;
    Record::edit(&redis, id, |record| record.links = [&NO_LINKS[..8], b"\xa2zz\xc0"].concat())?;
    let read = store.job(id).await?.map(|job| (job.state, job.cancel_cause));
    assert_eq!(read, Some((JobState::Cancelled, None)));

    Record::edit(&redis, id, |record| record.head[8] = b'z')?;
    tell(&redis, "HSET {winddown}:counts zdefault 1")?;
    let all = Arc::new(Query::builder().limit(10).build());
    for error in [
        refusal(store.job(id).await, "upgrade winddown")?,
        refusal(store.list(all).await, "upgrade winddown")?,
        refusal(store.counts().await, "upgrade winddown")?,
    ] {
        assert!(matches!(error, Error::Incompatible(_)));
    }
    Ok(())
}

#[tokio::test]
async fn a_newer_format_is_used_only_while_it_admits_this_release() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    tell(&redis, "HSET {winddown}:format version 3")?;
    exercise(&RedisStore::connect(&redis.url()).await?).await?;
    assert_eq!(format(&redis)?, (3, 1));

    tell(&redis, "HSET {winddown}:format oldest_usable 2")?;
    let cause = "needs a release of format 2 or later, and this one's is 1";
    for error in [
        refusal(RedisStore::connect(&redis.url()).await, cause)?,
        refusal(enqueue(&store).await, cause)?,
        refusal(join(&store).await, cause)?,
    ] {
        assert!(matches!(error, Error::Incompatible(_)));
    }
    assert_eq!((format(&redis)?, ask(&redis, "DBSIZE")?), ((3, 2), 1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_running_worker_fails_once_the_store_shuts_its_release_out() -> Result<()> {
    let redis = Redis::start(&[])?;
    let client = Client::new(RedisStore::connect(&redis.url()).await?);
    let running = worker(&client).build()?.start().await?;
    run_some(&client).await?;
    tell(&redis, &format!("{NEXT_FORMAT} oldest_usable 2"))?;
    let report = timeout(PATIENCE, running.stopped()).await?;
    assert_eq!(report.exit_code(), 1, "{report}");
    assert!(report.to_string().contains("needs a release of format 2 or later"), "{report}");
    Ok(())
}
