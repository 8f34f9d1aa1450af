//! Servers that people rent, which have URLs of their own, or lack or limit something.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use winddown_core::store::{AdminStore, Exchange, JobStore, NewJob, Next, Settlement, Want};
use winddown_core::{Client, Error, JobState};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::failover::pair;
use crate::features::{after, firing, schedule};
use crate::front::Front;
use crate::load::{run_some, worker};
use crate::risks::{logged, warnings};
use crate::support::{
    enqueue, exercise, join, new_job, port, refusal, state, tell, until, until_it_says,
};

#[tokio::test]
async fn urls_that_were_written_for_other_clients_work() -> Result<()> {
    let redis = Redis::start(&[])?;
    let url = redis.url();
    let id = enqueue(&RedisStore::connect(&format!("{url}/1")).await?).await?;
    for url in [
        format!("{}/1", url.replace("redis:", "valkey:")),
        format!("{}/1/", url.replace("://", "://default")),
        format!("{url}/1?protocol=resp3"),
        format!("{url}/1?family=6"),
    ] {
        assert_eq!(state(&RedisStore::connect(&url).await?, id).await?, Some(JobState::Ready));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn workers_poll_a_server_that_has_no_sharded_pub_sub() -> Result<()> {
    let redis = Redis::start(&["rename-command SPUBLISH \"\"", "rename-command SSUBSCRIBE \"\""])?;
    // Upstash has words of its own for that, and a Lua of its own.
    let few =
        "local redis = { call = redis.call, pcall = redis.pcall, error_reply = redis.error_reply }";
    let lacks = "ERR Command is not available: 'SSUBSCRIBE'";
    let front =
        Front::start(&redis, few, move |words| (words[0] == b"SSUBSCRIBE").then_some(lacks));
    let front = front.await?;
    for url in [&redis.url(), &front.url] {
        let store = RedisStore::connect(url).await?;
        // A worker joins on its own thread, which logs nothing above the debug level.
        assert_eq!(logged(join(&store)).await?, "");
        let client = Client::new(store);
        let worker = worker(&client).poll_interval(Duration::from_millis(20));
        let worker = worker.build()?.start().await?;
        run_some(&client).await?;
        worker.stop().await;
    }
    Ok(())
}

#[tokio::test]
async fn a_command_that_the_server_lacks_is_named() -> Result<()> {
    let redis = Redis::start(&["rename-command UNLINK \"\"", "rename-command HSCAN \"\""])?;
    let error = refusal(RedisStore::connect(&redis.url()).await, "UNLINK, HSCAN")?;
    assert!(matches!(error, Error::Incompatible(_)), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn no_request_has_more_than_3999_arguments() -> Result<()> {
    let (redis, most) = (Redis::start(&[])?, Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let front = Front::start(&redis, "", move |words| {
        seen.fetch_max(words.len(), SeqCst);
        (words.len() > 3999).then_some("ERR too many arguments")
    });
    let front = front.await?;
    let store = RedisStore::connect(&front.url).await?;
    let numbered = |n| NewJob { args: format!("[{n},\"é\"]"), ..new_job() };
    // These sizes lie on both sides of the limit.
    for size in [1993, 1994] {
        let jobs: Arc<[_]> = (0..size).map(numbered).collect();
        store.enqueue(jobs.clone()).await?;
        for job in [&jobs[0], &jobs[size - 1]] {
            assert_eq!(store.job(job.id).await?.map(|job| job.args), Some(job.args.clone()));
        }
    }
    assert!(most.load(SeqCst) > 3990, "no call came near the limit");

    let worker = join(&store).await?;
    let wants = vec![Want::builder().queue("default").limit(1000).build()];
    let exchange = Exchange::builder().number(1).wants(wants).build();
    let claimed = worker.exchange(Arc::new(exchange)).await?.claimed;
    let settlements = claimed.iter().enumerate().map(|(n, claimed)| {
        let (state, keep) = (JobState::Completed, Duration::from_secs(600));
        let next = Next::Finish { state, output: Some(n.to_string()), keep };
        Settlement::builder().job(claimed.claim.job).token(claimed.claim.token).next(next).build()
    });
    let exchange = Exchange::builder().number(2).settlements(settlements.collect()).build();
    assert_eq!(worker.exchange(Arc::new(exchange)).await?.refusals.stale, []);
    let client = Client::new(store.clone());
    assert_eq!(client.counts().await?.total(JobState::Completed), 1000);

    // A large call is still all or none.
    let parent = enqueue(&store).await?;
    let before = store.counts(&[]).await?;
    let jobs: Arc<[_]> = (0..3000).map(numbered).chain([after(vec![parent], None)]).collect();
    tell(&redis, "SET {winddown}:parents wrong")?;
    refusal(store.enqueue(jobs.clone()).await, "nothing was changed")?;
    assert_eq!(store.counts(&[]).await?, before);
    tell(&redis, "DEL {winddown}:parents")?;
    store.enqueue(jobs.clone()).await?;
    assert_eq!(state(&store, jobs[3000].id).await?, Some(JobState::Waiting));
    Ok(())
}

#[tokio::test]
async fn the_largest_enqueues_fit_in_the_packed_argument() -> Result<()> {
    for (count, bytes, plain) in [(100_000, 8, true), (100_000, 8, false), (4096, 16 << 10, true)] {
        let redis = Redis::start(&[])?;
        let store = RedisStore::connect(&redis.url()).await?;
        let sized = |n: u64| NewJob { args: n.to_string() + &"0".repeat(bytes), ..new_job() };
        let mut jobs: Vec<_> = (1..=count).map(sized).collect();
        jobs.iter_mut().for_each(|job| job.args.truncate(bytes));
        if !plain {
            jobs[1] = after(vec![jobs[0].id], None);
        }
        let last = jobs[jobs.len() - 1].clone();
        store.enqueue(jobs.into()).await?;
        assert!(store.job(last.id).await?.is_some_and(|job| job.args == last.args));
        let counts = Client::new(store).counts().await?;
        assert_eq!(counts.total(JobState::Ready) + counts.total(JobState::Waiting), count);
    }
    Ok(())
}

/// Lua that puts `body` in the way of every command of a script. It has the command's `words`.
pub(crate) fn intercepting(body: &str) -> String {
    format!(
        "local real = redis
        local redis = setmetatable({{ call = function(...)
          local words = {{ ... }}
          {body}
          return real.call(...)
        end }}, {{ __index = real }})"
    )
}

#[tokio::test]
async fn a_server_that_refuses_undeclared_keys_is_told_of_the_flag() -> Result<()> {
    let redis = Redis::start(&[])?;
    let strict = intercepting(
        "if words[1] ~= 'INFO' and words[2] and words[2] ~= KEYS[1] then
          error({ err = 'ERR script tried accessing undeclared key, key: ' .. words[2] })
        end",
    );
    let front = Front::start(&redis, &strict, |_| None).await?;
    let flag = "--default_lua_flags=allow-undeclared-keys";
    let error = refusal(RedisStore::connect(&front.url).await, flag)?;
    assert!(matches!(error, Error::Incompatible(_)), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn a_server_that_does_not_know_the_flags_of_scripts_is_refused() -> Result<()> {
    let redis = Redis::start(&[])?;
    let front = Front::start(&redis, "#!lua", |_| None).await?;
    let error = refusal(RedisStore::connect(&front.url).await, "use Redis 7 or later")?;
    assert!(matches!(error, Error::Incompatible(_)), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn a_server_with_resp3_turned_off_is_told_to_turn_it_on() -> Result<()> {
    let redis = Redis::start(&[])?;
    // The proxy's refusals need a login, which HELLO would have made.
    tell(&redis, "ACL SETUSER default nopass")?;
    let old = |words: &[Vec<u8>]| (words[0] == b"HELLO").then_some("NOPROTO unsupported protocol");
    let front = Front::start(&redis, "", old).await?;
    refusal(RedisStore::connect(&front.url).await, "turn on RESP3").map(drop)
}

#[tokio::test]
async fn what_a_server_hides_of_its_risks_is_warned_of_and_the_rest_is_refused() -> Result<()> {
    let forgetting = Redis::start(&["rename-command CONFIG \"\"", "appendonly no"])?;
    let evicting = Redis::start(&["maxmemory 1gb", "maxmemory-policy allkeys-lru"])?;
    for (redis, hidden, cure) in [
        (&forgetting, "maxmemory_policy", Some("turn on persistence")),
        (&forgetting, "aof_enabled", None),
        (&evicting, "connected_slaves", Some("noeviction")),
    ] {
        let hiding = intercepting(&format!(
            "if words[1] == 'INFO' then return (string.gsub(real.call(...), '{hidden}:', '')) end"
        ));
        let no_info = |words: &[Vec<u8>]| (words[0] == b"INFO").then_some("ERR unknown command");
        let front = Front::start(redis, &hiding, no_info).await?;
        let logged = warnings(&front.url).await?;
        assert!(logged.contains("could not check") && logged.contains(hidden), "{logged}");
        let result = enqueue(&RedisStore::connect(&front.url).await?).await;
        match cure {
            Some(cure) => drop(refusal(result, cure)?),
            None => drop(result?),
        }
    }
    Ok(())
}

pub(crate) const NO_INFO_IN_SCRIPTS: &str =
    "if words[1] == 'INFO' then error('not allowed from script') end";

#[tokio::test]
async fn a_server_that_hides_info_from_scripts_is_still_checked() -> Result<()> {
    let redis = Redis::start(&["appendonly no"])?;
    let front = Front::start(&redis, &intercepting(NO_INFO_IN_SCRIPTS), |_| None).await?;
    assert!(warnings(&front.url).await?.contains("appendonly yes"));
    let accepting = RedisStore::builder(&front.url).prefix("other").accept_data_loss(true);
    exercise(&accepting.connect().await?).await?;

    let store = RedisStore::connect(&front.url).await?;
    store.put_schedule(&schedule()).await?;
    refusal(enqueue(&store).await, "appendonly yes")?;
    refusal(join(&store).await?.fire(firing()).await, "appendonly yes")?;
    assert_eq!(store.counts(&[]).await?, []);
    tell(&redis, "CONFIG SET appendonly yes")?;
    enqueue(&store).await?;

    tell(&redis, "CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru")?;
    until("it is refused", async || Ok(enqueue(&store).await.is_err())).await?;
    refusal(enqueue(&store).await, "noeviction").map(drop)
}

#[tokio::test]
async fn a_server_that_hides_info_from_scripts_may_lose_its_replica_for_a_while() -> Result<()> {
    let (primary, replica) = pair().await?;
    tell(&primary, "CONFIG SET appendonly no")?;
    let front = Front::start(&primary, &intercepting(NO_INFO_IN_SCRIPTS), |_| None).await?;
    let store = RedisStore::connect(&front.url).await?;
    replica.server().stop();
    until_it_says(&primary, "INFO replication", "connected_slaves:0").await?;
    enqueue(&store).await?;
    Ok(enqueue(&RedisStore::connect(&front.url).await?).await.map(drop)?)
}

#[tokio::test]
async fn a_server_that_hides_info_from_scripts_takes_jobs_once_it_is_promoted() -> Result<()> {
    let (_primary, replica) = pair().await?;
    tell(&replica, "CONFIG SET appendonly no")?;
    tell(&replica, "REPLICAOF NO ONE")?;
    let front = Front::start(&replica, &intercepting(NO_INFO_IN_SCRIPTS), |_| None).await?;
    Ok(enqueue(&RedisStore::connect(&front.url).await?).await.map(drop)?)
}

#[tokio::test]
async fn a_backup_is_no_replica_of_a_server_that_hides_info_from_scripts() -> Result<()> {
    // The delay keeps the backup connected.
    let redis = Redis::start(&["appendonly no", "repl-diskless-sync-delay 600"])?;
    let folder = tempfile::tempdir()?;
    let mut backup = tokio::process::Command::new("redis-cli");
    backup.args(["-p", &port(&redis).to_string(), "--rdb"]).arg(folder.path().join("backup.rdb"));
    backup.env("REDISCLI_AUTH", Redis::password()).stderr(Stdio::null()).kill_on_drop(true);
    let mut backup = backup.spawn().context("install redis-cli")?;
    until_it_says(&redis, "INFO replication", "connected_slaves:1").await?;

    let front = Front::start(&redis, &intercepting(NO_INFO_IN_SCRIPTS), |_| None).await?;
    let store = RedisStore::connect(&front.url).await?;
    refusal(enqueue(&store).await, "appendonly yes")?;
    backup.kill().await?;
    until_it_says(&redis, "INFO replication", "connected_slaves:0").await?;
    refusal(enqueue(&store).await, "appendonly yes").map(drop)
}

#[tokio::test]
async fn a_risk_that_scripts_can_judge_is_left_to_them() -> Result<()> {
    let forgetting = Redis::start(&["appendonly no"])?;
    let evicting = Redis::start(&["maxmemory 1gb", "maxmemory-policy allkeys-lru"])?;
    // Scripts are told that all is well, so only the client's own INFO could refuse.
    for (redis, hidden, risky, safe) in [
        (&forgetting, "maxmemory_policy:", "aof_enabled:0", "aof_enabled:1"),
        (&evicting, "aof_enabled:", "allkeys.lru", "noeviction"),
    ] {
        let changing = intercepting(&format!(
            "if words[1] == 'INFO' then
              return (real.call(...):gsub('{hidden}', ''):gsub('{risky}', '{safe}'))
            end"
        ));
        let front = Front::start(redis, &changing, |_| None).await?;
        enqueue(&RedisStore::connect(&front.url).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn enqueues_of_the_same_moment_share_one_info() -> Result<()> {
    let (redis, asked) = (Redis::start(&[])?, Arc::new(AtomicUsize::new(0)));
    let (count, hiding) = (asked.clone(), intercepting(NO_INFO_IN_SCRIPTS));
    let front = Front::start(&redis, &hiding, move |words| {
        count.fetch_add(usize::from(words[0] == b"INFO"), SeqCst);
        None
    });
    let front = front.await?;
    let store = RedisStore::connect(&front.url).await?;
    asked.store(0, SeqCst);
    try_join_all((0..20).map(|_| enqueue(&store))).await?;
    assert_eq!(asked.load(SeqCst), 1);
    Ok(())
}
