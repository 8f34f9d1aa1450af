//! The migration from format 1.

mod format_1;
mod parts;
mod sample;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use redis::cmd;
use winddown_core::JobState::{Cancelled, Completed, Ready, Running};
use winddown_core::store::{Action, AdminStore, Collision, Expired, JobStore, NewJob, millis};
use winddown_core::{Client, Error, JobId, WorkerId};
use winddown_redis::RedisStore;
use winddown_testkit::Proxy;
use winddown_testkit::servers::Redis;

use self::format_1::{Format1, WORKER_NAME};
use self::parts::migrate_for;
use self::sample::{AWKWARD, FAN, Sample};
use crate::access::documented_acl;
use crate::failover::{cluster, home, hosts, pair, sentinels, until_replicated};
use crate::format::format;
use crate::load::{run_some, worker};
use crate::raw::{Backup, Contents, contents, differences};
use crate::support::{
    PATIENCE, ask, claiming, connection, enqueue, join, new_job, port, refusal, state, tell, until,
};
use crate::work::check;

const NONE: [&str; 0] = [];
const NOT_MIGRATED: &str = "has format 1, which is older than this release's";

fn old_store() -> Result<(Redis, Sample, Format1)> {
    let (redis, sample) = (Redis::start(&[])?, Sample::new());
    let old = sample.write_old(&redis.url())?;
    Ok((redis, sample, old))
}

fn plain_jobs(count: usize) -> Vec<NewJob> {
    (0..count).map(|_| new_job()).collect()
}

fn ensure_shut_out(result: Result<()>) -> Result<()> {
    let error = result.err().context("format 1 was let in")?.to_string();
    ensure!(error.contains("TOONEW") && error.contains("2 1"), "{error}");
    Ok(())
}

async fn ready(store: &RedisStore, queue: &str) -> Result<usize> {
    let counts = store.counts(&[]).await?;
    let count = counts.iter().find(|count| count.queue == queue && count.state == Ready);
    Ok(count.map_or(0, |count| count.jobs as usize))
}

/// What a store holds, less its times, and the choices that are left to it.
fn layout(redis: &Redis) -> Result<Contents> {
    let mut layout = Contents::new();
    for (key, (sort, mut items)) in contents(redis)? {
        let name = key.split(':').next().unwrap_or_default();
        for value in items.values_mut() {
            match name {
                "jobs" => [9..15, 31..37].into_iter().for_each(|time| value[time].fill(0)),
                "counts" | "slots" => {
                    value.truncate(value.iter().take_while(|byte| **byte != b' ').count());
                }
                "dependants" | "expiry" | "held" | "leases" | "unique" | "windows" | "worker" => {
                    value.clear();
                }
                _ => {}
            }
        }
        // Any dependant that pins a job may be the one that keeps it.
        layout.insert(if name == "pinned" { name.to_owned() } else { key }, (sort, items));
    }
    Ok(layout)
}

#[tokio::test]
async fn a_migrated_store_is_like_a_new_one_and_the_documented_acl_is_enough() -> Result<()> {
    let ((migrated, sample, _), new) = (old_store()?, Redis::start(&[])?);
    sample.write_new(&RedisStore::connect(&new.url()).await?).await?;
    for redis in [&migrated, &new] {
        tell(redis, &documented_acl()?)?;
        let url = format!("redis://winddown:s3cret@127.0.0.1:{}", port(redis));
        let store = RedisStore::connect(&url).await?;
        assert_eq!(check(&store, None).await?, []);
        let worker = join(&store).await?;
        worker.prune(1000).await?;
        worker.leave(1).await?;
        assert_eq!(ask::<Vec<redis::Value>>(redis, "ACL LOG")?, []);
    }
    assert_eq!(differences(&layout(&migrated)?, &layout(&new)?), NONE);
    Ok(())
}

#[tokio::test]
async fn users_texts_are_kept_byte_for_byte() -> Result<()> {
    let (redis, sample, _) = old_store()?;
    let store = RedisStore::connect(&redis.url()).await?;
    let job = store.job(sample.awkward).await?.context("the job is gone")?;
    assert_eq!((job.state, &*job.args, job.options.as_deref()), (Running, AWKWARD, Some(AWKWARD)));
    assert_eq!(job.journal, [AWKWARD]);
    Ok(())
}

#[tokio::test]
async fn work_that_was_under_way_goes_on() -> Result<()> {
    let (redis, sample, _) = old_store()?;
    let store = RedisStore::connect(&redis.url()).await?;
    let worker = join(&store).await?;
    assert_eq!(worker.rescue(Some(Expired::before(store.now().await?)), 10).await?.len(), 3);
    assert!(ready(&store, "fan").await? < FAN);
    worker.exchange(claiming(1)).await?;
    assert_eq!(ready(&store, "fan").await?, FAN);

    let twins = sample.cancelled.clone().map(|job| NewJob { id: JobId::generate(), ..job });
    let in_window = Collision { job: twins[1].id, holder: sample.cancelled[1].id };
    assert_eq!(store.enqueue(twins.into()).await?, [in_window]);
    Ok(())
}

#[tokio::test]
async fn failed_and_cancelled_dependants_pin_their_completed_parents() -> Result<()> {
    let (redis, sample, _) = old_store()?;
    let store = RedisStore::connect(&redis.url()).await?;
    let (worker, [failed, scheduled]) = (join(&store).await?, sample.dependants);
    for (dependant, left) in [(scheduled, Some(Completed)), (failed, None)] {
        assert_eq!(store.change(&[dependant], &[], Action::Delete).await?, [dependant]);
        worker.prune(10).await?;
        assert_eq!(state(&store, sample.expired).await?, left);
    }

    let [parent, dependant] = sample.untied;
    assert_eq!(state(&store, dependant).await?, Some(Cancelled));
    let deleted = store.change(&[parent, dependant], &[], Action::Delete).await?;
    assert_eq!(deleted, [dependant]);
    Ok(())
}

#[tokio::test]
async fn a_live_worker_is_named_and_nothing_changes_until_it_is_dead() -> Result<()> {
    let redis = Redis::start(&[])?;
    let mut old = Format1::connect(&redis.url(), WorkerId::generate())?;
    old.enqueue(&plain_jobs(1))?;
    // The migration waits for as long as the lease that the worker joined with.
    old.join(Duration::from_millis(1))?;
    old.heartbeat(10 * millis(PATIENCE))?;
    let before = contents(&redis)?;
    let error = refusal(RedisStore::connect(&redis.url()).await, WORKER_NAME)?;
    assert!(matches!(error, Error::NotMigrated { .. }));
    assert_eq!(differences(&before, &contents(&redis)?), NONE);

    old.heartbeat(-1)?;
    RedisStore::connect(&redis.url()).await?;
    assert_eq!(format(&redis)?, (2, 2));
    ensure_shut_out(old.heartbeat(millis(PATIENCE)))
}

#[tokio::test]
async fn it_can_be_cut_short_at_any_write() -> Result<()> {
    let (redis, _, mut old) = old_store()?;
    let (backup, before) = (Backup::of(&redis)?, contents(&redis)?);
    RedisStore::connect(&redis.url()).await?;
    let whole = contents(&redis)?;
    for writes in 0.. {
        backup.restore(&redis)?;
        if migrate_for(&redis, writes)?.is_some() {
            ensure!(writes > 15, "it made only {writes} writes");
            break;
        }
        let verifying = RedisStore::builder(&redis.url()).verify_only(true).connect().await;
        assert!(matches!(refusal(verifying, NOT_MIGRATED)?, Error::NotMigrated { .. }));
        if writes == 0 {
            assert_eq!(differences(&before, &contents(&redis)?), NONE);
        } else {
            assert_eq!(format(&redis)?, (1, 2));
            ensure_shut_out(old.enqueue(&plain_jobs(1)))?;
            ensure_shut_out(old.join(PATIENCE))?;
        }
        RedisStore::connect(&redis.url()).await?;
        assert_eq!(differences(&whole, &contents(&redis)?), NONE, "after {writes} writes");
    }
    ensure_shut_out(old.enqueue(&plain_jobs(1)))
}

#[tokio::test]
async fn eight_migrate_at_once_while_an_old_client_enqueues() -> Result<()> {
    let (redis, _, mut old) = old_store()?;
    old.enqueue(&plain_jobs(20_000))?;
    let (started, has_started) = tokio::sync::oneshot::channel();
    let client = tokio::task::spawn_blocking(move || {
        let (mut acknowledged, mut started) = (20_000, Some(started));
        loop {
            match old.enqueue(&plain_jobs(1)) {
                Ok(()) => acknowledged += 1,
                refused => return ensure_shut_out(refused).map(|()| acknowledged),
            }
            started.take().map(|started| started.send(()));
        }
    });
    has_started.await?;
    let url = redis.url();
    let stores = try_join_all((0..8).map(|_| RedisStore::connect(&url))).await?;
    assert_eq!(ready(&stores[0], "default").await?, client.await??);
    assert_eq!(format(&redis)?, (2, 2));
    Ok(())
}

#[tokio::test]
async fn its_parts_are_short_and_show_progress() -> Result<()> {
    let redis = Redis::start(&[])?;
    let (mut old, jobs) =
        (Format1::connect(&redis.url(), WorkerId::generate())?, plain_jobs(10_000));
    old.enqueue(&jobs)?;
    let (mut connection, large) = (connection(&redis)?, format!("={}", "1".repeat(1 << 20)));
    for job in &jobs[..20] {
        let field = &job.id.as_bytes()[..];
        cmd("HSET").arg(("{winddown}:checkpoints", field, &large)).exec(&mut connection)?;
    }
    let parts = migrate_for(&redis, u32::MAX)?.context("it was cut short")?;
    let (done, totals): (Vec<_>, Vec<_>) = [(0, 10_020)].into_iter().chain(parts).unzip();
    assert!(totals.iter().all(|&total| total == 10_020), "{totals:?}");
    // A part ends with a whole member of `ids`, which has up to 256 jobs.
    assert!(done.windows(2).all(|pair| (1..2256).contains(&(pair[1] - pair[0]))), "{done:?}");
    assert!(done.ends_with(&[10_000, 10_008, 10_016, 10_020]), "{done:?}");
    Ok(())
}

#[tokio::test]
async fn a_damaged_record_does_not_stop_it() -> Result<()> {
    let (redis, sample, _) = old_store()?;
    let mut connection = connection(&redis)?;
    let jobs = |command: &str, id: JobId| {
        let mut call = cmd(command);
        call.arg("{winddown}:jobs").arg(&id.as_bytes()[..]);
        call
    };
    jobs("HSET", sample.expired).arg("cut short").exec(&mut connection)?;
    jobs("HDEL", sample.untied[0]).exec(&mut connection)?;
    // Its links end within the unique key.
    let mut record: Vec<u8> = jobs("HGET", sample.cancelled[1].id).query(&mut connection)?;
    let links = record.windows(2).rposition(|bytes| bytes == b"\xd9\x20").context("no links")?;
    record[links - 1] = 5;
    jobs("HSET", sample.cancelled[1].id).arg(&record).exec(&mut connection)?;

    let store = RedisStore::connect(&redis.url()).await?;
    assert_eq!(store.job(sample.awkward).await?.context("the job is gone")?.journal, [AWKWARD]);
    assert_eq!(jobs("HGET", sample.cancelled[1].id).query::<Vec<u8>>(&mut connection)?, record);
    Ok(())
}

#[tokio::test]
async fn a_server_that_evicts_is_not_migrated() -> Result<()> {
    let (redis, _, _) = old_store()?;
    let before = contents(&redis)?;
    tell(&redis, "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru")?;
    refusal(RedisStore::connect(&redis.url()).await, "Set maxmemory-policy to noeviction")?;
    assert_eq!(differences(&before, &contents(&redis)?), NONE);
    RedisStore::builder(&redis.url()).accept_data_loss(true).connect().await?;
    Ok(())
}

#[tokio::test]
async fn a_full_server_stops_it_with_advice_until_there_is_room() -> Result<()> {
    let (redis, _, _) = old_store()?;
    let backup = Backup::of(&redis)?;
    RedisStore::connect(&redis.url()).await?;
    let whole = contents(&redis)?;
    for writes in [0, 10] {
        backup.restore(&redis)?;
        ensure!(migrate_for(&redis, writes)?.is_none());
        let before = contents(&redis)?;
        tell(&redis, "CONFIG SET maxmemory 1")?;
        let error = refusal(RedisStore::connect(&redis.url()).await, "Raise maxmemory")?;
        assert!(matches!(error, Error::Store { .. }));
        tell(&redis, "CONFIG SET maxmemory 0")?;
        assert_eq!(differences(&before, &contents(&redis)?), NONE);
        RedisStore::connect(&redis.url()).await?;
        assert_eq!(differences(&whole, &contents(&redis)?), NONE);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn work_waits_for_a_migration_whose_end_a_failover_has_undone() -> Result<()> {
    let (primary, sample, _) = old_store()?;
    let link = Proxy::in_front_of(&primary.url())?;
    let replica = Redis::start(&[&format!("replicaof 127.0.0.1 {}", link.address().port())])?;
    ensure!(migrate_for(&primary, 5)?.is_none());
    until_replicated(&primary, &replica).await?;
    link.silence();

    let address = Proxy::in_front_of(&primary.url())?;
    let url = address.url(&primary.url())?;
    let store = RedisStore::builder(&url).accept_data_loss(true).connect().await?;
    let (client, raw) = (Client::new(store.clone()), join(&store).await?);
    let running = worker(&client).build()?.start().await?;
    run_some(&client).await?;

    tell(&replica, "REPLICAOF NO ONE")?;
    let before = contents(&replica)?;
    address.point_at(("127.0.0.1", port(&replica)))?;
    primary.server().stop();
    let told = |result: Result<(), Error>| matches!(result, Err(Error::NotMigrated { .. }));
    until("a client is told", async || Ok(told(enqueue(&store).await.map(drop)))).await?;
    until("a read is refused", async || Ok(told(store.counts(&[]).await.map(drop)))).await?;
    until("a worker is told", async || Ok(told(raw.heartbeat(0).await.map(drop)))).await?;
    until("it cannot claim", async || Ok(told(raw.exchange(claiming(1)).await.map(drop)))).await?;
    let says = async || Ok(format!("{:?}", running.health()).contains(NOT_MIGRATED));
    until("its health says why", says).await?;
    assert_eq!(differences(&before, &contents(&replica)?), NONE);

    RedisStore::connect(&url).await?;
    run_some(&client).await?;
    assert_eq!(store.job(sample.awkward).await?.context("the job is gone")?.journal, [AWKWARD]);
    Ok(())
}

#[tokio::test]
async fn it_works_in_a_cluster_and_behind_sentinel() -> Result<()> {
    let (nodes, (primary, _replica)) = (cluster(2, 0).await?, pair().await?);
    let (_sentinels, sentinel) = sentinels(&primary, 1, 600_000).await?;
    let ((_, owner), password) = (home(&nodes)?, Redis::password());
    for (server, url) in [
        (&nodes[owner], format!("redis+cluster://winddown:s3cret@{}", hosts([&nodes[1 - owner]]))),
        (
            &primary,
            format!("redis+sentinel://:{password}@{sentinel}/jobs?sentinel_password={password}"),
        ),
    ] {
        let sample = Sample::new();
        sample.write_old(&server.url())?;
        let store = RedisStore::connect(&url).await?;
        assert_eq!(store.job(sample.awkward).await?.context("the job is gone")?.journal, [AWKWARD]);
    }
    Ok(())
}
