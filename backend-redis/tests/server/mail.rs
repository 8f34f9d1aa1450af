//! Messages, parked jobs, children and follow-ups, as they bear on the server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::cmd;
use winddown_core::JobState::{Cancelled, Completed, Failed, Ready, Scheduled};
use winddown_core::store::{
    Action, Address, AdminStore, Caller, Claim, Delivery, Due, FollowUp, JobStore, Mark, Message,
    NewJob, Next, Report, Settlement,
};
use winddown_core::{CancelCause, JobId};
use winddown_redis::RedisStore;
use winddown_testkit::servers::Redis;

use crate::cutter::Cutter;
use crate::features::{after, job_with};
use crate::raw::contents;
use crate::support::{PATIENCE, ask, connection, enqueue, join, new_job, refusal, state, tell};
use crate::work::{check, claim, drain, ending, exchange, finishing, mend};

pub(crate) const REPORTS: &str = "children";
const CANCEL: Action = Action::Cancel { keep: Duration::ZERO };

pub(crate) fn message(job: JobId, name: &str, key: &str) -> Arc<Message> {
    Message::builder().to(Address::Job(job)).name(name).key(key).text("1").build().into()
}

fn marks(name: &str, count: u32) -> Vec<Mark> {
    vec![Mark { name: name.into(), count }]
}

pub(crate) fn parking(claim: &Claim, name: &str, count: u32) -> Settlement {
    ending(claim, Next::Park { until: 1 << 45, marks: marks(name, count) })
}

pub(crate) fn child_of(caller: JobId, cancel: Option<Duration>) -> NewJob {
    job_with(|job| job.caller = Some(Caller { job: caller, name: REPORTS.into(), cancel }.into()))
}

pub(crate) fn followed_up(job: NewJob) -> NewJob {
    let follow_up = FollowUp::builder().queue("default").kind("raw").args("{}").build();
    NewJob { follow_up: Some(follow_up.into()), ..job }
}

async fn reports(store: &RedisStore, caller: JobId) -> Result<Vec<Report>> {
    let read = store.mailbox(caller, &marks(REPORTS, 0), 1000).await?;
    read.messages.into_iter().map(|message| message.report.context("no report")).collect()
}

fn mailbox_key(job: JobId) -> String {
    format!("{{winddown}}:mail:{}", job.to_string().replace('-', ""))
}

#[tokio::test]
async fn a_full_server_refuses_a_message_but_reports_and_follows_up() -> Result<()> {
    let redis = Redis::start(&["maxmemory-policy noeviction"])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let caller = enqueue(&store).await?;
    store.enqueue([followed_up(child_of(caller, None))].into()).await?;
    tell(&redis, "CONFIG SET maxmemory 1")?;

    refusal(store.send(message(caller, "a", "1")).await, "out of memory")?;
    let worker = join(&store).await?;
    let held = claim(&*worker, 1, 2).await?;
    let ends = vec![parking(&held[0], REPORTS, 0), finishing(&held[1], Failed, PATIENCE)];
    assert_eq!(worker.exchange(exchange(2, ends, 9)).await?.claimed.len(), 2);
    assert_eq!(store.mailbox(caller, &[], 0).await?.counts, marks(REPORTS, 1));
    Ok(())
}

#[tokio::test]
async fn parked_jobs_have_no_keys_of_their_own_and_leave_nothing() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    store.enqueue((0..100).map(|_| followed_up(new_job())).collect()).await?;
    let worker = join(&store).await?;
    let held = claim(&*worker, 1, 100).await?;
    worker.settle(held.iter().map(|claim| parking(claim, "a", 1)).collect()).await?;
    assert!(contents(&redis)?.len() < 15, "{:?}", contents(&redis)?.keys());

    let ids = Vec::from_iter(held.iter().map(|claim| claim.job));
    store.send(message(ids[0], "a", "1")).await?;
    store.enqueue([child_of(ids[1], Some(Duration::ZERO)), child_of(ids[1], None)].into()).await?;
    store.change(&ids[..50], &[], CANCEL).await?;
    store.change(&ids[50..], &[], Action::Delete).await?;
    let last = claim(&*worker, 2, 1000).await?;
    assert_eq!(last.len(), 101);
    worker.settle(last.iter().map(|it| finishing(it, Completed, Duration::ZERO)).collect()).await?;
    worker.prune(1000).await?;
    worker.leave(1).await?;
    assert_eq!(Vec::from_iter(contents(&redis)?.into_keys()), ["format", "removed"]);
    Ok(())
}

#[tokio::test]
async fn a_caller_and_its_child_can_be_settled_together() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let worker = join(&store).await?;
    // This caller is stored after its child, so it is settled like the plain job before it.
    let [first, plain, caller] = [(); 3].map(|()| new_job());
    store.enqueue([NewJob { id: first.id, ..child_of(caller.id, None) }].into()).await?;
    store.enqueue([plain, caller.clone()].into()).await?;
    let done = Next::Finish { state: Completed, output: None, keep: PATIENCE };
    let held = claim(&*worker, 1, 3).await?;
    worker.settle(held.iter().map(|claim| ending(claim, done.clone())).collect()).await?;
    assert_eq!(state(&store, caller.id).await?, Some(Completed));
    assert_eq!(reports(&store, caller.id).await?.len(), 1);

    let caller = enqueue(&store).await?;
    store.enqueue([child_of(caller, Some(PATIENCE))].into()).await?;
    let held = claim(&*worker, 2, 2).await?;
    worker.settle([ending(&held[0], done), ending(&held[1], Next::Requeue)].into()).await?;
    let cancel_cause = Some(CancelCause::Caller(caller));
    let report = Report { job: held[1].job, state: Cancelled, cancel_cause };
    assert_eq!(reports(&store, caller).await?, [report]);
    assert_eq!(worker.heartbeat(0).await?.cancelled, []);
    assert_eq!(check(&store, None).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_long_chain_of_callers_is_cancelled_a_part_at_a_time() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let mut chain = vec![enqueue(&store).await?];
    for n in 0..2100 {
        let child = child_of(chain[n], Some(PATIENCE));
        chain.push(child.id);
        store.enqueue([child].into()).await?;
    }
    store.change(&chain[..1], &[], Action::Delete).await?;
    assert_eq!(state(&store, chain[2000]).await?, Some(Cancelled));
    assert_eq!(state(&store, chain[2001]).await?, Some(Ready));
    assert_eq!(check(&store, None).await?, []);
    assert_eq!(drain(&store).await?, []);
    assert_eq!(state(&store, chain[2100]).await?, Some(Cancelled));
    Ok(())
}

#[tokio::test]
async fn no_call_goes_through_all_of_a_large_fan_out() -> Result<()> {
    const CHILDREN: u32 = 5000;
    let cutter = Cutter::start().await?;
    let (store, worker) = (&cutter.store, join(&cutter.store).await?);
    let caller = enqueue(store).await?;
    worker.settle([parking(&claim(&*worker, 1, 1).await?[0], REPORTS, CHILDREN)].into()).await?;
    let first = u128::from_be_bytes(*JobId::generate().as_bytes()) & !(1 << 31);
    let child = |n| NewJob {
        id: JobId::from_bytes((first + u128::from(n)).to_be_bytes()),
        ..child_of(caller, Some(PATIENCE))
    };
    cutter.cut_at(100)?;
    store.enqueue((0..CHILDREN).map(child).collect()).await?;
    // The reports of one exchange are written together.
    cutter.cut_at(500)?;
    assert_eq!(drain(store).await?.len(), CHILDREN as usize);
    cutter.cut_at(0)?;
    assert_eq!(check(store, None).await?, []);

    cutter.cut_at(40)?;
    assert_eq!(store.send(message(caller, "a", "1")).await?, Delivery::Delivered(caller));
    assert_eq!(store.mailbox(caller, &marks(REPORTS, CHILDREN - 2), 9).await?.messages.len(), 2);
    assert_eq!(store.change(&[caller], &[], Action::Delete).await?, [caller]);
    assert!(!ask::<bool>(&cutter.redis, &format!("EXISTS {}", mailbox_key(caller)))?);
    Ok(())
}

#[tokio::test]
async fn a_mend_reports_children_that_are_lost_or_damaged() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let (caller, worker) = (enqueue(&store).await?, join(&store).await?);
    worker.settle([parking(&claim(&*worker, 1, 1).await?[0], REPORTS, 1)].into()).await?;
    let children = [child_of(caller, None), followed_up(child_of(caller, Some(PATIENCE)))];
    store.enqueue(children.clone().into()).await?;
    let [lost, spoilt] = children.map(|job| job.id);
    let mut harm = redis::pipe();
    harm.hdel("{winddown}:jobs", &lost.as_bytes()[..]);
    harm.hset("{winddown}:jobs", &spoilt.as_bytes()[..], "?").exec(&mut connection(&redis)?)?;

    check(&store, Some(mend())).await?;
    let told = [(lost, Cancelled), (spoilt, Failed)];
    let told = told.map(|(job, state)| Report { job, state, cancel_cause: None });
    let mut found = reports(&store, caller).await?;
    found.sort_by_key(|report| report.job);
    assert_eq!(found, told);
    assert_eq!(check(&store, None).await?, []);
    let ran = drain(&store).await?;
    assert!(ran.len() == 2 && ran.contains(&caller), "the caller and a follow-up: {ran:?}");
    Ok(())
}

#[tokio::test]
async fn a_mend_corrects_a_mailbox_and_wakes_its_job() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let (job, worker) = (enqueue(&store).await?, join(&store).await?);
    for key in ["1", "2", "3"] {
        store.send(message(job, "a", key)).await?;
    }
    let key = mailbox_key(job);
    for (number, count) in [(1, "1 1"), (2, "?"), (3, "900 1")] {
        cmd("HSET").arg((&key, "ca", count)).exec(&mut connection(&redis)?)?;
        let held = claim(&*worker, number, 1).await?;
        worker.settle([parking(&held[0], "a", 2)].into()).await?;
        assert_eq!(state(&store, job).await?, Some(if number < 3 { Scheduled } else { Ready }));
        assert!(!check(&store, Some(mend())).await?.is_empty());
        assert_eq!(store.mailbox(job, &[], 0).await?.counts, marks("a", 3));
        assert_eq!(state(&store, job).await?, Some(Ready));
    }

    cmd("HDEL").arg((&key, "ta\t2")).exec(&mut connection(&redis)?)?;
    let read = store.mailbox(job, &marks("a", 0), 9).await?.messages;
    assert_eq!(Vec::from_iter(read.iter().map(|it| it.text.is_some())), [true, false, true]);
    assert_eq!(check(&store, Some(mend())).await?.len(), 1);

    worker.settle([parking(&claim(&*worker, 4, 1).await?[0], "a", 3)].into()).await?;
    store.change(&[job], &[], Action::Reschedule(Due::After(PATIENCE))).await?;
    tell(&redis, "DEL {winddown}:marks")?;
    assert_eq!(check(&store, Some(mend())).await?.len(), 1);
    assert_eq!(state(&store, job).await?, Some(Ready));
    assert_eq!(check(&store, None).await?, []);
    Ok(())
}

#[tokio::test]
async fn large_follow_ups_are_made_over_several_scripts() -> Result<()> {
    let redis = Redis::start(&[])?;
    let store = RedisStore::connect(&redis.url()).await?;
    let args = format!("{:?}", "x".repeat(1 << 20));
    let follow_up = FollowUp::builder().queue("default").kind("raw").args(args).build();
    let followed = |job| NewJob { follow_up: Some(follow_up.clone().into()), ..job };

    let jobs = Vec::from_iter((0..20).map(|_| followed(new_job())));
    let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
    store.enqueue(jobs.into()).await?;
    // This loads the script.
    store.change(&[JobId::generate()], &[], CANCEL).await?;
    tell(&redis, "CONFIG RESETSTAT")?;
    assert_eq!(store.change(&ids, &[], CANCEL).await?, ids);
    assert!(ask::<String>(&redis, "INFO commandstats")?.contains("cmdstat_evalsha:calls=2,"));

    let worker = join(&store).await?;
    assert_eq!(worker.cancel_late(PATIENCE, 100).await?, 0);
    let late = || job_with(|job| job.start_by = Some(Due::At(1)));
    store.enqueue((0..20).map(|_| followed(late())).collect()).await?;
    tell(&redis, "CONFIG RESETSTAT")?;
    assert_eq!(worker.cancel_late(PATIENCE, 100).await?, 20);
    assert!(ask::<String>(&redis, "INFO commandstats")?.contains("cmdstat_evalsha:calls=2,"));

    let parent = enqueue(&store).await?;
    store.enqueue((0..20).map(|_| followed(after(vec![parent], Some(PATIENCE)))).collect()).await?;
    store.change(&[parent], &[], CANCEL).await?;
    assert_eq!(ask::<Vec<String>>(&redis, "KEYS *unblocks")?.len(), 1);
    claim(&*join(&store).await?, 1, 1).await?;
    assert_eq!(ask::<Vec<String>>(&redis, "KEYS *unblocks")?.len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_cancel_of_many_callers_looks_for_their_childrens_workers_once() -> Result<()> {
    let cutter = Cutter::start().await?;
    let (store, mut workers) = (&cutter.store, Vec::new());
    let callers = Vec::from_iter((0..100).map(|_| job_with(|job| job.queue = "callers".into())));
    let ids = Vec::from_iter(callers.iter().map(|job| job.id));
    let children = ids.iter().flat_map(|&id| [(); 2].map(|()| child_of(id, Some(PATIENCE))));
    store.enqueue(callers.into()).await?;
    store.enqueue(children.collect()).await?;
    for _ in 0..40 {
        let worker = join(store).await?;
        assert_eq!(claim(&*worker, 1, 5).await?.len(), 5);
        workers.push(worker);
    }
    cutter.cut_at(4000)?;
    assert_eq!(store.change(&ids, &[], CANCEL).await?, ids);
    for worker in workers {
        assert_eq!(worker.heartbeat(0).await?.cancelled.len(), 5);
    }
    Ok(())
}
