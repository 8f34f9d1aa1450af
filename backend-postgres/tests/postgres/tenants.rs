//! Tenants beside open transactions, locks and plain SQL.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::{AssertSqlSafe, Executor};
use winddown_core::store::{
    Action, AdminStore, Due, Exchange, JobStore, NewJob, Query, QueueSetting, TenantSetting, Want,
    WorkerStore, Write,
};
use winddown_core::{JobId, JobState};

use crate::support::*;

const TURNS_LOCK: &str =
    "SET search_path = winddown; SELECT pg_advisory_xact_lock(turns_lock('default'))";

async fn tenants(worker: &dyn WorkerStore, number: i64, limit: usize) -> Result<Vec<String>> {
    let reply = soon("a claim", worker.exchange(claiming(number, limit))).await??;
    Ok(reply.claimed.into_iter().map(|job| job.tenant).collect())
}

#[tokio::test]
async fn an_open_enqueue_holds_up_nothing_and_brings_its_own_lane() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let (worker, mut open) = (join(&store).await?, database.begin().await?);
    write(&store, &mut open, Write::Enqueue(of_tenant("a", 1))).await?;
    soon("an enqueue", store.enqueue(of_tenant("a", 1).into())).await??;
    soon("a hold", set_for(&store, "a", TenantSetting::Hold(Due::At(1)))).await??;
    assert_eq!(tenants(&*worker, 1, 9).await?, ["a"]);
    assert_eq!(database.count("winddown.lanes").await?, 0);
    open.execute("COMMIT").await?;
    assert_eq!(check(&store, false).await?, []);
    assert_eq!(tenants(&*worker, 2, 9).await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_stuck_claim_holds_up_only_the_claims_that_take_turns() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let worker = join(&store).await?;
    set_for(&store, "held", TenantSetting::Paused(true)).await?;
    store.enqueue(of_tenant("held", 1).into()).await?;
    assert_eq!(claim(&*worker, 1, 9).await?, []);
    let mut stuck = database.begin().await?;
    stuck.execute(TURNS_LOCK).await?;
    enqueue(&store).await?;
    assert_eq!(tenants(&*worker, 2, 9).await?, [""]);

    soon("an enqueue", store.enqueue(of_tenant("a", 1).into())).await??;
    let holds = (0..200).map(|_| set_for(&store, "b", TenantSetting::Hold(Due::After(HOUR))));
    soon("the holds", try_join_all(holds)).await??;
    soon("a prune", worker.prune(10)).await??;
    let reply = soon("a claim", worker.exchange(claiming(3, 9))).await??;
    assert_eq!((reply.claimed.len(), reply.next_due), (0, Some(Duration::from_millis(100))));
    stuck.execute("COMMIT").await?;
    assert_eq!(tenants(&*worker, 4, 9).await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn a_long_reply_is_not_sent_under_the_lock_on_turns() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let mut jobs = [of_tenant("b", 2), of_tenant("a", 2)].concat();
    jobs.iter_mut().for_each(|job| job.args = "1".repeat(20_000));
    store.enqueue(jobs.into()).await?;
    let worker = join(&store).await?;
    let mut trial = database.begin().await?;
    let rows = "SELECT count(id), bool_or(unsent) FROM winddown.exchanges, winddown.exchange(worker, 1, \
                '{}', '{}', '{default}', '{9}', '{0}', '{}', '{work}', false, 4194304, 0, 0)";
    assert_eq!(sqlx::query_as::<_, (i64, bool)>(rows).fetch_one(&mut trial).await?, (0, true));
    trial.execute("ROLLBACK").await?;
    for _repeat in 0..2 {
        assert_eq!(tenants(&*worker, 1, 9).await?, ["a", "b", "a", "b"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_locked_job_is_passed_over_and_keeps_its_lane() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    let low = NewJob { priority: -1, tenant: "a".into(), ..job() };
    store.enqueue([of_tenant("a", 1), of_tenant("b", 2), vec![low]].concat().into()).await?;
    let (worker, mut open) = (join(&store).await?, database.begin().await?);
    open.execute("SELECT FROM winddown.jobs WHERE tenant = 'a' AND priority = 0 FOR UPDATE")
        .await?;
    assert_eq!(tenants(&*worker, 1, 1).await?, ["b"]);
    assert_eq!(tenants(&*worker, 2, 9).await?, ["b", "a"]);
    let next_due = worker.exchange(claiming(3, 9)).await?.next_due;
    assert!(next_due.is_some_and(|due| due <= Duration::from_millis(100)), "{next_due:?}");
    open.execute("COMMIT").await?;
    until_claimed(&*worker, 4, "a").await
}

/// Claims one job at a time, with exchanges from this number on, until it has one of this tenant.
async fn until_claimed(worker: &dyn WorkerStore, first: i64, name: &str) -> Result<()> {
    let mut number = first - 1;
    until("the tenant's job", async || {
        number += 1;
        Ok(tenants(worker, number, 1).await? == [name])
    })
    .await
}

fn one_each(tenants: usize) -> Vec<NewJob> {
    (0..tenants).flat_map(|number| of_tenant(&number.to_string(), 1)).collect()
}

#[tokio::test]
async fn the_locked_jobs_of_many_tenants_hide_no_other() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    store.enqueue([one_each(1200), of_tenant("last", 1)].concat().into()).await?;
    let (worker, mut open) = (join(&store).await?, database.begin().await?);
    open.execute("SELECT FROM winddown.jobs WHERE tenant <> 'last' FOR UPDATE").await?;
    until_claimed(&*worker, 1, "last").await
}

#[tokio::test]
async fn a_check_mends_many_lanes_while_arrivals_wait() -> Result<()> {
    for harm in [
        "DELETE FROM winddown.lanes",
        "UPDATE winddown.lanes SET opens_at = winddown.never()",
        "INSERT INTO winddown.lanes SELECT queue, tenant, priority, 'none', turn FROM winddown.lanes",
    ] {
        let database = Database::new().await?;
        let store = database.store().await?;
        store.enqueue(one_each(100).into()).await?;
        let worker = join(&store).await?;
        worker.prune(10).await?;
        database.execute(harm).await?;
        for _ in 0..30 {
            store.enqueue(of_tenant("new", 1).into()).await?;
        }
        let found = check(&store, true).await?;
        assert_eq!(found.iter().filter(|damage| damage.mended).count(), 100, "{harm}");
        assert_eq!(check(&store, false).await?, []);
        assert_eq!(claim(&*worker, 1, 999).await?.len(), 130, "{harm}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hold_binds_a_job_that_is_stored_while_a_claim_is_under_way() -> Result<()> {
    for name in ["a", ""] {
        let database = Database::new().await?;
        let store = database.store().await?;
        store.enqueue(of_tenant(name, 1).into()).await?;
        // The claim has chosen how to claim from both queues when it stops in the first.
        let gate = "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN new; END';
                    CREATE TRIGGER gate BEFORE UPDATE ON winddown.jobs FOR EACH ROW
                    WHEN (new.queue = 'first') EXECUTE FUNCTION gate()";
        database.execute(gate).await?;
        add(&store, NewJob { queue: "first".into(), tenant: "b".into(), ..job() }).await?;
        let (worker, mut closed) = (join(&store).await?, database.begin().await?);
        closed.execute("SELECT pg_advisory_xact_lock(7)").await?;
        let wants = ["first", "default"].map(|queue| Want::builder().queue(queue).limit(9).build());
        let exchange = Arc::new(Exchange::builder().number(1).wants(wants.into()).build());
        let meanwhile = async {
            until("the claim", async || {
                Ok(database.sessions("wait_event = 'advisory'").await? == 1)
            })
            .await?;
            set_for(&store, name, TenantSetting::Hold(Due::After(HOUR))).await?;
            store.enqueue(of_tenant(name, 1).into()).await?;
            anyhow::Ok(closed.execute("COMMIT").await?)
        };
        let (reply, _) =
            tokio::try_join!(async { Ok(worker.exchange(exchange).await?) }, meanwhile)?;
        assert_eq!(Vec::from_iter(reply.claimed.iter().map(|job| &job.tenant)), ["b"]);
    }
    Ok(())
}

#[tokio::test]
async fn every_way_of_ending_a_run_opens_a_full_tenant() -> Result<()> {
    for name in ["a", ""] {
        let database = Database::new().await?;
        let store = database.store().await?;
        set_for(&store, name, TenantSetting::Concurrency(Some(250))).await?;
        store.enqueue(of_tenant(name, 600).into()).await?;
        let (worker, mut open) = (join(&store).await?, database.begin().await?);
        let held = claim(&*worker, 1, 999).await?;
        assert_eq!(held.len(), 250);
        write(&store, &mut open, Write::Settle(completion(&held[0]))).await?;
        assert_eq!(claim(&*worker, 2, 999).await?, []);
        open.execute("COMMIT").await?;
        assert_eq!(claim(&*worker, 3, 999).await?.len(), 1);
        // So many are settled apart from the claim.
        let reply =
            worker.exchange(settling(4, held[1..].iter().map(completion).collect())).await?;
        assert_eq!(reply.next_due, Some(Duration::ZERO));
        assert_eq!(claim(&*worker, 5, 999).await?.len(), 249);
    }
    Ok(())
}

#[tokio::test]
async fn a_plain_insert_may_name_a_tenant() -> Result<()> {
    let database = Database::new().await?;
    let store = database.store().await?;
    store.enqueue(of_tenant("busy", 9).into()).await?;
    let ids = [(); 3].map(|()| JobId::generate());
    let insert = |id, due: i64, tenant: &str| {
        format!(
            "INSERT INTO winddown.jobs (id, kind, args, due_at, tenant) \
             VALUES ('{id}', 'work', '1', {due}, '{tenant}')"
        )
    };
    for name in [&"a".repeat(129), "\u{1}"] {
        assert!(database.execute(&insert(ids[0], 0, name)).await.is_err());
    }
    for (id, due) in ids.into_iter().zip([0, 1 << 50, 1 << 50]) {
        database.execute(&insert(id, due, "a")).await?;
    }
    let query = Arc::new(Query::builder().tenant("a").limit(9).build());
    assert_eq!(store.list(Arc::clone(&query)).await?.jobs.len(), 3);
    assert_eq!(tenants(&*join(&store).await?, 1, 2).await?, ["a", "busy"]);
    store.change(&ids[1..2], &[], Action::Cancel { keep: HOUR }).await?;
    store.change(&ids[2..], &[], Action::Reschedule(Due::At(0))).await?;
    let states = Vec::from_iter(store.list(query).await?.jobs.iter().map(|job| job.state));
    assert_eq!(states, [JobState::Ready, JobState::Cancelled, JobState::Running]);
    assert_eq!(check(&store, false).await?, []);
    Ok(())
}

#[tokio::test]
async fn no_race_strands_a_job_or_exceeds_a_limit() -> Result<()> {
    const JOBS: usize = 180;
    let database = Database::new().await?;
    let store = database.store().await?;
    store.configure("default", QueueSetting::TenantConcurrency(Some(2))).await?;
    let (done, names) = (AtomicUsize::new(0), ["a", "b", ""]);
    let enqueuer = async |first: usize| {
        let mut connection = database.connection().await?;
        for index in first..first + JOBS / 3 {
            connection.execute("BEGIN").await?;
            write(&store, &mut connection, Write::Enqueue(of_tenant(names[index % 3], 1))).await?;
            connection
                .execute(AssertSqlSafe(format!("SELECT pg_sleep(0.00{}); COMMIT", index % 9)))
                .await?;
        }
        anyhow::Ok(())
    };
    let worker = async |_| {
        let (worker, mut number) = (join(&store).await?, 0);
        until("every job", async || {
            number += 2;
            let held = claim(&*worker, number, 3).await?;
            let running = store.tenants("default", "", 9, u64::MAX).await?;
            assert!(running.iter().all(|tenant| tenant.running <= 2), "{running:?}");
            let reply = worker
                .exchange(settling(number + 1, held.iter().map(completion).collect()))
                .await?;
            assert!(reply.refusals.locked.is_empty() && reply.refusals.stale.is_empty());
            worker.prune(10).await?;
            Ok(done.fetch_add(held.len(), Ordering::Relaxed) + held.len() == JOBS)
        })
        .await
    };
    let checker = until("every job", async || {
        assert_eq!(check(&store, false).await?, []);
        Ok(done.load(Ordering::Relaxed) == JOBS)
    });
    tokio::try_join!(
        try_join_all((0..3).map(enqueuer)),
        try_join_all((0..3).map(worker)),
        checker
    )?;
    Ok(())
}
