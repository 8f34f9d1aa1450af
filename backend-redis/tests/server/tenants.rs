//! What tenants cost a script, in commands, and what a damaged one does to the others.

use std::collections::BTreeSet;

use anyhow::Result;
use redis::cmd;
use winddown_core::JobState::Ready;
use winddown_core::store::{
    AdminStore, Count, Due, JobStore, NewJob, QueueSetting, TenantSetting, WorkerInfo, WorkerStore,
};
use winddown_core::{JobId, Rate, WorkerId};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::cutter::Cutter;
use crate::support::{PATIENCE, ask, connection, join, new_job, tell};
use crate::work::{check, claim, drain, exchange, for_tenant, mend, of_tenant};

const MANY: usize = 10_000;
const TURNS: &str = "{winddown}:turns:default";
/// The field that has the highest turn taken at priority 0.
const PRESENT: &[u8] = b"present\x7f\xff";

/// `each` jobs for each of so many tenants, interleaved.
fn spread(tenants: usize, each: usize) -> Vec<NewJob> {
    (0..tenants * each).map(|n| of_tenant(&format!("t{:05}", n % tenants))).collect()
}

/// What a call returns, and how many commands on keys it took.
async fn counted<T>(redis: &Redis, call: impl Future<Output = Result<T>>) -> Result<(T, usize)> {
    tell(redis, "CONFIG RESETSTAT")?;
    let (result, mut commands) = (call.await?, 0);
    let stats: String = ask(redis, "INFO commandstats")?;
    for (name, rest) in stats.lines().filter_map(|line| line.split_once(":calls=")) {
        let name = name.trim_start_matches("cmdstat_");
        let others = ["hello", "script", "ssubscribe"].iter().any(|it| name.starts_with(it));
        if !others && (name.starts_with(['h', 's', 'z']) || name == "exists") {
            commands += rest.split(',').next().unwrap_or_default().parse::<usize>()?;
        }
    }
    Ok((result, commands))
}

/// Claims until the store has nothing to give and nothing to catch up on. Returns how many it got.
async fn exhaust(worker: &dyn WorkerStore, number: &mut i64) -> Result<usize> {
    let mut jobs = 0;
    loop {
        *number += 1;
        let reply = worker.exchange(exchange(*number, Vec::new(), 1000)).await?;
        jobs += reply.claimed.len();
        if reply.claimed.is_empty() && reply.next_due.is_none_or(|wait| !wait.is_zero()) {
            return Ok(jobs);
        }
    }
}

#[tokio::test]
async fn closed_tenants_and_their_jobs_cost_a_claim_no_command() -> Result<()> {
    let mut costs = Vec::new();
    for (tenants, each) in [(1, 1), (1, MANY), (3000, 1)] {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        // Paused, since a held tenant is looked at again after a minute.
        for job in spread(tenants, 1) {
            store
                .configure("default", for_tenant(&job.tenant, TenantSetting::Paused(true)))
                .await?;
        }
        store.enqueue(spread(tenants, each).into()).await?;
        let (worker, mut number) = (join(&store).await?, 0);
        assert_eq!(exhaust(&*worker, &mut number).await?, 0);
        let mut cost = Vec::new();
        for names in [["", ""], ["a", "b"]] {
            store.enqueue(names.repeat(5).into_iter().map(of_tenant).collect()).await?;
            number += 1;
            let (claimed, commands) = counted(&redis, claim(&*worker, number, 10)).await?;
            assert_eq!(claimed.len(), 10);
            cost.push(commands);
        }
        costs.push(cost);
    }
    assert!(costs.iter().all(|cost| *cost == costs[0] && cost[0] > 0), "{costs:?}");
    Ok(())
}

#[tokio::test]
async fn a_large_claim_among_deep_backlogs_reads_few_lanes() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.enqueue(spread(1000, 20).into()).await?;
    let worker = join(&store).await?;
    // Each lane is new at first, and must have its turn.
    claim(&*worker, 1, 1000).await?;
    let (claimed, commands) = counted(&redis, claim(&*worker, 2, 1000)).await?;
    assert!(claimed.len() == 1000 && commands < 200, "{commands} commands");
    // A smaller claim gives each tenant as many as the largest did.
    let (claimed, commands) = counted(&redis, claim(&*worker, 3, 200)).await?;
    assert!(claimed.len() == 200 && commands < 80, "{commands} commands");
    Ok(())
}

#[tokio::test]
async fn a_bulk_enqueue_takes_no_command_for_each_tenant() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let enqueue = async { Ok(store.enqueue(spread(1000, 1).into()).await?) };
    let (_, commands) = counted(&redis, enqueue).await?;
    assert!(commands < 50, "{commands} commands");
    Ok(())
}

#[tokio::test]
async fn with_no_late_job_one_key_is_read_besides_the_format() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.enqueue([NewJob { start_by: Some(Due::After(PATIENCE)), ..new_job() }].into()).await?;
    let worker = join(&store).await?;
    let call = async { Ok(worker.cancel_late(PATIENCE, 10).await?) };
    assert_eq!(counted(&redis, call).await?, (0, 2));
    Ok(())
}

#[tokio::test]
async fn many_tenants_are_read_closed_and_opened_a_part_at_a_time() -> Result<()> {
    let cutter = Cutter::start().await?;
    let (store, worker) = (&cutter.store, join(&cutter.store).await?);
    let mut jobs = spread(MANY, 2);
    // The last lane has the oldest job.
    jobs[MANY - 1].due = Due::At(1);
    store.enqueue(jobs.into()).await?;

    cutter.cut_at(20)?;
    let all = Count { queue: "default".into(), state: Ready, jobs: 2 * MANY as u64 };
    assert_eq!(store.counts(&[]).await?, [all]);
    assert_eq!(store.kinds("default").await?.names, ["raw"]);
    assert_eq!(store.tenants("default", "t05", 1000, u64::MAX).await?.len(), 1000);
    store.configure("default", QueueSetting::TenantRate(Some(Rate::new(1, 10 * PATIENCE)))).await?;
    cutter.cut_at(2100)?;
    assert_eq!(store.queues(&[]).await?[0].oldest_ready, Some(1));

    cutter.cut_at(20_000)?;
    let mut number = 0;
    assert_eq!(exhaust(&*worker, &mut number).await?, MANY);

    assert_eq!(check(store, None).await?, []);
    cutter.cut_at(20)?;
    store.configure("default", QueueSetting::TenantRate(None)).await?;
    cutter.cut_at(2000)?;
    assert_eq!(exhaust(&*worker, &mut number).await?, MANY);
    Ok(())
}

#[tokio::test]
async fn a_tenant_whose_lane_or_settings_are_damaged_holds_up_no_other() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let jobs = ["lost", "spoilt", "sound"].map(of_tenant);
    let [lost, spoilt, sound] = jobs.each_ref().map(|job| job.id);
    store.enqueue(jobs.into()).await?;
    tell(&redis, "ZPOPMIN {winddown}:open:default")?;
    cmd("ZADD").arg(("{winddown}:open:default", 0, "raw\t")).exec(&mut connection(&redis)?)?;
    cmd("HSET")
        .arg(("{winddown}:queues", "default\tspoilt", "?"))
        .exec(&mut connection(&redis)?)?;
    assert_eq!(BTreeSet::from_iter(drain(&store).await?), [spoilt, sound].into());

    let found = check(&store, Some(mend())).await?;
    let about: Vec<Option<JobId>> = found.iter().map(|damage| damage.job).collect();
    assert_eq!(about, [None, Some(lost)], "{found:?}");
    assert_eq!((drain(&store).await?, check(&store, None).await?), (vec![lost], vec![]));
    Ok(())
}

#[tokio::test]
async fn a_new_tenant_starves_no_other_when_the_present_turn_is_lost() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.enqueue(spread(1, 200).into()).await?;
    let worker = join(&store).await?;
    claim(&*worker, 1, 100).await?;
    assert!(cmd("HDEL").arg((TURNS, PRESENT)).query::<bool>(&mut connection(&redis)?)?);
    store.enqueue(["new"; 20].map(of_tenant).into()).await?;
    let claimed = worker.exchange(exchange(2, Vec::new(), 20)).await?.claimed;
    let share = claimed.iter().filter(|job| job.tenant == "new").count();
    assert!((8..=12).contains(&share), "{share} of 20");
    Ok(())
}

#[tokio::test]
async fn a_prune_that_leaves_lapsed_rates_asks_for_another() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.configure("default", QueueSetting::TenantRate(Some(Rate::new(9, PATIENCE)))).await?;
    store.enqueue(spread(1500, 1).into()).await?;
    let worker = join(&store).await?;
    assert_eq!(exhaust(&*worker, &mut 0).await?, 1500);
    // With no rate the logs count no longer, and this makes them due.
    store.configure("default", QueueSetting::TenantRate(None)).await?;
    tell(&redis, "ZUNIONSTORE {winddown}:lapses 1 {winddown}:lapses WEIGHTS 0")?;
    assert_eq!([worker.prune(10).await?, worker.prune(10).await?], [10, 0]);
    assert_eq!(ask::<Vec<String>>(&redis, "KEYS *:claims:*")?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_claim_among_many_tenants_of_many_kinds_ends_early_and_asks_again() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let kinds = Vec::from_iter((0..50).map(|n| format!("k{n}")));
    for kind in &kinds {
        let jobs = spread(400, 1).into_iter().map(|job| NewJob { kind: kind.clone(), ..job });
        store.enqueue(jobs.collect()).await?;
    }
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("test").lease(PATIENCE);
    let worker =
        store.join(info.queues(vec!["default".into()]).kinds(kinds).build().into()).await?;
    let call = async { Ok(worker.exchange(exchange(1, Vec::new(), 400)).await?) };
    let (reply, commands) = counted(&redis, call).await?;
    assert!(commands < 12_000, "{commands} commands");
    assert!(!reply.claimed.is_empty() && reply.next_due.is_some_and(|wait| wait.is_zero()));
    Ok(())
}

#[tokio::test]
async fn a_mend_gives_back_a_time_to_start_by() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.enqueue([NewJob { start_by: Some(Due::At(1)), ..new_job() }].into()).await?;
    tell(&redis, "DEL {winddown}:deadlines")?;
    assert_eq!(check(&store, Some(mend())).await?.len(), 1);
    assert_eq!(join(&store).await?.cancel_late(PATIENCE, 10).await?, 1);
    Ok(())
}

#[tokio::test]
async fn tenants_take_turns_after_years_of_rounds() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let present = (TURNS, PRESENT, &2_f64.powi(66).to_be_bytes()[..]);
    cmd("HSET").arg(present).exec(&mut connection(&redis)?)?;
    store.configure("default", for_tenant("t00000", TenantSetting::Weight(1000))).await?;
    store.enqueue(spread(2, 1000).into()).await?;
    let claimed = join(&store).await?.exchange(exchange(1, Vec::new(), 1000)).await?.claimed;
    assert!(claimed.iter().any(|job| job.tenant == "t00001"));
    Ok(())
}
