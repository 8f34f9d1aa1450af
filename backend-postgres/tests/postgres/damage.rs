//! Rows that were added, changed or removed by hand.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use sqlx::Executor;
use winddown_core::store::{
    Action, AdminStore, Entry, Exchange, Expired, JobStore, Mark, NewJob, Query, QueueSetting,
    TenantSetting, WorkerStore, Write,
};
use winddown_core::{JobId, JobState, Rate};
use winddown_postgres::PostgresStore;

use crate::support::*;

/// Each harm, and a part of the problem that a check must report. In the SQL, `:name` is the id of
/// that job of [`Scene`].
const HARMS: &[(&str, &str)] = &[
    ("UPDATE jobs SET state = 'pending' WHERE id = :behind", "state is unknown"),
    ("UPDATE jobs SET state = 'pending' WHERE id = :child", "state is unknown"),
    ("DELETE FROM long_args", "arguments are missing"),
    ("DELETE FROM journal WHERE number = 1", "journal is missing"),
    ("UPDATE jobs SET entries = -1 WHERE id = :held", "journal is missing"),
    ("UPDATE jobs SET parents = parents || NULL::uuid WHERE id = :child", "list of parents"),
    ("UPDATE jobs SET parents = ARRAY[parents] WHERE id = :child", "list of parents"),
    ("UPDATE jobs SET cancel_cause = 'bored' WHERE id = :done", "cause of cancelling"),
    ("UPDATE jobs SET attempts = -5 WHERE id = :done", "negative"),
    ("UPDATE jobs SET key_limit = 0 WHERE id = :behind", "no usable limit"),
    ("UPDATE jobs SET key_limit = NULL WHERE id = :behind", "no usable limit"),
    ("UPDATE jobs SET state = 'cancelled' WHERE id = :head", "has not ended"),
    ("UPDATE jobs SET state = 'cancelled' WHERE id = :behind", "has not ended"),
    ("UPDATE jobs SET state = 'completed' WHERE id = :held", "has not ended"),
    ("UPDATE jobs SET state = 'ready', expires_at = 0 WHERE id = :done", "times of an end"),
    ("UPDATE jobs SET state = 'ready' WHERE id = :held", "not running, but has a worker"),
    ("UPDATE jobs SET state = 'running' WHERE id = :head", "has no worker"),
    ("UPDATE jobs SET worker = NULL, exchange = NULL, claimed_at = NULL", "has no worker"),
    ("UPDATE jobs SET state = 'ready' WHERE id IN (:behind, :child)", "not waiting, but"),
    ("UPDATE jobs SET place = NULL", "waiting, but not"),
    ("UPDATE jobs SET parents_left = 7 WHERE id = :child", "waiting, but not"),
    ("DELETE FROM waits", "waiting, but not"),
    ("DELETE FROM pins", "not pinned"),
    ("UPDATE jobs SET expires_at = NULL", "never be pruned"),
    ("DELETE FROM keys", "has no count"),
    ("DELETE FROM keys; DELETE FROM jobs WHERE id = :head", "does not move"),
    ("UPDATE keys SET in_progress = 5", "wrong count of jobs"),
    ("UPDATE keys SET in_progress = -9223372036854775808", "wrong count of jobs"),
    ("DELETE FROM jobs WHERE id = :head", "arguments are left"),
    ("DELETE FROM jobs WHERE id = :head", "unique key"),
    ("DELETE FROM jobs WHERE id = :held", "journal is left"),
    ("DELETE FROM jobs WHERE id = :child", "its wait for the parent"),
    ("DELETE FROM jobs WHERE id = :child", "still pins"),
    ("UPDATE jobs SET awaited = NULL", "never unblock"),
    ("UPDATE waits SET retries = 3", "never unblock"),
    ("UPDATE queue_settings SET concurrency = -1", "limit below 1"),
    ("DELETE FROM exchanges", "record of the worker"),
    ("DELETE FROM lanes", "no lane for it"),
    ("UPDATE jobs SET tenant = 'b' WHERE id = :head", "a lane with no jobs"),
    ("UPDATE lanes SET opens_at = 9223372036854775807", "never open"),
    ("UPDATE lanes SET turn = 9223372036854775807", "never come"),
    ("DELETE FROM rounds", "never come"),
    ("UPDATE tenant_settings SET weight = 0, concurrency = -9223372036854775808", "limit below 1"),
    ("DELETE FROM tenant_jobs", "not listed"),
    ("DELETE FROM jobs WHERE id = :head", "listed under the tenant 'a'"),
];

/// The same for what [`Scene::add_caller`] adds. Only the caller has marks.
const HARMS_TO_MAIL: &[(&str, &str)] = &[
    ("DELETE FROM messages WHERE reporter IS NOT NULL", "mailbox is missing"),
    ("UPDATE jobs SET message_count = NULL", "wrong count of its messages"),
    ("UPDATE jobs SET sent_count = 1000 WHERE marks IS NOT NULL", "wrong count of its messages"),
    ("UPDATE jobs SET marks = '[1]' WHERE marks IS NOT NULL", "marks cannot be read"),
    (r#"UPDATE jobs SET marks = '{"a": [1]}' WHERE marks IS NOT NULL"#, "marks cannot be read"),
    (r#"UPDATE jobs SET marks = '{"a": 0}' WHERE marks IS NOT NULL"#, "should have woken it"),
    ("DELETE FROM follow_ups", "follow-up is missing"),
    ("UPDATE jobs SET has_follow_up = NULL", "would never be made"),
    ("DELETE FROM children", "lost its record"),
    ("DELETE FROM jobs WHERE caller IS NOT NULL", "has not reported"),
    ("UPDATE jobs SET caller = NULL", "would not be reported"),
    ("UPDATE children SET retries = 3", "never cancel it"),
    ("DELETE FROM jobs WHERE marks IS NOT NULL", "never cancel it"),
    ("DELETE FROM jobs WHERE marks IS NOT NULL", "mailbox is left"),
    ("DELETE FROM jobs WHERE marks IS NOT NULL", "follow-up is left"),
    ("UPDATE messages SET state = NULL", "no final state"),
    (
        "INSERT INTO post (job, name) VALUES (:done, 'a'), (gen_random_uuid(), 'a')",
        "never be delivered",
    ),
];

/// Changes that hold nothing up, and that a check need not report.
const HARMLESS: &[&str] = &[
    "UPDATE jobs SET exchange = NULL, claimed_at = NULL",
    "UPDATE jobs SET created_at = 9223372036854775807, due_at = -9223372036854775808",
    "UPDATE workers SET queues = '{{a},{NULL}}', kinds = '[5:5]={b}', phase = -1",
    "UPDATE workers SET expires_at = -9223372036854775808, lease = -1",
    "INSERT INTO unblocks (key) VALUES (NULL), ('line')",
    "UPDATE recent_claims SET total = 9223372036854775807",
    "UPDATE rounds SET turn = 9223372036854775807, newest = -9223372036854775808",
    "UPDATE lanes SET turn = -9223372036854775808, opens_at = 9223372036854775806",
    "INSERT INTO arrivals VALUES ('default', DEFAULT, 'ready', '{{a},{NULL}}', '{}', '{1,2,3}')",
    "DELETE FROM store_format",
];

/// A store with a row in nearly every table, and a worker that holds one job.
struct Scene {
    store: PostgresStore,
    jobs: [(&'static str, JobId); 5],
    database: Database,
}

impl Scene {
    async fn new() -> Result<Self> {
        let database = Database::new().await?;
        let store = database.store().await?;
        store.configure("default", QueueSetting::Rate(Some(Rate::new(1000, HOUR)))).await?;
        let (done, held) = (enqueue(&store).await?, enqueue(&store).await?);
        let worker = join(&store).await?;
        let claims = claim(&*worker, 1, 2).await?;
        worker.exchange(settling(2, vec![completion(&claims[0])])).await?;
        for number in [3, 4] {
            let (token, text) = (claims[1].token, "{}".into());
            let entry = Entry { job: held, token, text, replaces: false, advanced: false };
            let exchange = Exchange::builder().number(number).entries(vec![entry]).build();
            worker.exchange(Arc::new(exchange)).await?;
        }
        worker.leave(1).await?;
        let mut head = keyed("line");
        (head.unique, head.args) = (unique(None).unique, "1".repeat(500));
        head.tenant = "a".into();
        set_for(&store, "a", TenantSetting::Weight(2)).await?;
        let (head, behind) = (add(&store, head).await?, add(&store, keyed("line")).await?);
        let child = add(&store, dependant(&[done, held])).await?;
        // This makes the lane.
        join(&store).await?.prune(1).await?;
        let jobs = [
            (":done", done),
            (":held", held),
            (":head", head),
            (":behind", behind),
            (":child", child),
        ];
        Ok(Self { store, jobs, database })
    }

    /// Adds a job that has a follow-up, a message and a report, and is parked for its second child.
    async fn add_caller(&self) -> Result<()> {
        let (store, worker) = (&self.store, join(&self.store).await?);
        let caller = add(store, followed_up(NewJob { priority: 9, ..job() })).await?;
        let run = claim(&*worker, 1, 1).await?.remove(0);
        worker.exchange(settling(2, vec![park(&run, "children", 1)])).await?;
        store.send(message(caller, "1").into()).await?;
        store.change(&[add(store, child_of(caller)).await?], &[], Action::Delete).await?;
        add(store, child_of(caller)).await.map(drop)
    }

    async fn harm(&self, sql: &str) -> Result<()> {
        let named = |sql: String, (name, id): &(&str, JobId)| sql.replace(name, &format!("'{id}'"));
        let sql = self.jobs.iter().fold(sql.to_owned(), named);
        self.database.execute(&format!("SET search_path = winddown; {sql}")).await
    }

    async fn read_everything(&self) -> Result<()> {
        let store = &self.store;
        let marks = ["a", "children"].map(|name| Mark { name: name.into(), count: 0 });
        for job in store.list(Arc::new(Query::builder().limit(100).build())).await?.jobs {
            store.mailbox(job.id, &marks, 9).await?;
        }
        tokio::try_join!(store.counts(&[]), store.queues(&[]), store.workers())?;
        store.tenants("default", "", 10, u64::MAX).await?;
        Ok(store.kinds("default").await.map(drop)?)
    }

    /// Rescues, claims and completes whatever it can, and prunes.
    async fn work(&self) -> Result<()> {
        let worker: Arc<dyn WorkerStore> = join(&self.store).await?;
        ensure!(worker.heartbeat(0).await?.live);
        worker.prune(100).await?;
        let orphans = worker.rescue(Some(Expired::before(0)), 100).await?;
        let ends = orphans.iter().map(|orphan| completion(&orphan.claim)).collect();
        ensure!(worker.settle(ends).await?.stale.is_empty(), "an orphan cannot be settled");
        for round in 0..4 {
            let ends = claim(&*worker, 2 * round + 1, 10).await?.iter().map(completion).collect();
            worker.exchange(settling(2 * round + 2, ends)).await?;
        }
        Ok(worker.leave(1).await.map(drop)?)
    }

    async fn check_that_all_ends(&self) -> Result<()> {
        self.work().await?;
        let counts = self.store.counts(&[]).await?;
        ensure!(counts.iter().all(|count| count.state.is_final()), "{counts:?}");
        let found = check(&self.store, false).await?;
        ensure!(found.is_empty(), "still damaged: {found:?}");
        ensure!(self.database.count("winddown.unblocks").await? == 0, "unblocks are left");
        Ok(())
    }
}

/// Runs a test on a new scene for each of these harms.
async fn after_each<'a>(
    harms: impl IntoIterator<Item = (&'a str, &'a str)>,
    test: impl AsyncFn(&Scene, &str) -> Result<()>,
) -> Result<()> {
    let one = async |(sql, problem): (&str, &str)| {
        let scene = Scene::new().await?;
        if HARMS_TO_MAIL.contains(&(sql, problem)) {
            scene.add_caller().await?;
        }
        scene.harm(sql).await?;
        test(&scene, problem).await.with_context(|| format!("after {sql}"))
    };
    stream::iter(harms).map(one).buffer_unordered(2).try_collect().await
}

#[tokio::test]
async fn each_harm_is_found_and_mended() -> Result<()> {
    let test = async |scene: &Scene, problem: &str| {
        let found = check(&scene.store, false).await?;
        ensure!(found.iter().any(|damage| damage.problem.contains(problem)), "found {found:?}");
        ensure!(check(&scene.store, false).await? == found, "a check that only reads has written");
        let mended = check(&scene.store, true).await?;
        ensure!(mended.iter().all(|damage| damage.mended), "{mended:?}");
        let left = check(&scene.store, false).await?;
        ensure!(left.is_empty(), "left {left:?}");
        scene.check_that_all_ends().await
    };
    after_each(HARMS.iter().chain(HARMS_TO_MAIL).copied(), test).await
}

#[tokio::test]
async fn no_harm_fails_a_call_or_outlasts_a_later_mend() -> Result<()> {
    let test = async |scene: &Scene, _: &str| {
        scene.read_everything().await?;
        scene.work().await?;
        check(&scene.store, true).await?;
        scene.check_that_all_ends().await
    };
    let harms = HARMS.iter().chain(HARMS_TO_MAIL).copied();
    after_each(harms.chain(HARMLESS.iter().map(|sql| (*sql, ""))), test).await
}

#[tokio::test]
async fn a_job_that_lacks_an_entry_is_read_and_claimed_as_damaged() -> Result<()> {
    let scene = Scene::new().await?;
    let requeue = "UPDATE jobs SET state = 'ready', worker = NULL WHERE id = :held";
    scene.harm(&format!("DELETE FROM journal WHERE number = 1; {requeue}")).await?;
    let read = scene.store.job(scene.jobs[1].1).await?.unwrap();
    assert!(read.journal.is_empty() && read.damage.is_some(), "{read:?}");
    let claimed = join(&scene.store).await?.exchange(claiming(1, 2)).await?.claimed;
    assert_eq!((claimed[1].claim.job, &claimed[1].damage), (read.id, &read.damage));
    Ok(())
}

#[tokio::test]
async fn a_plain_insert_with_an_unknown_state_can_be_deleted_as_failed() -> Result<()> {
    let database = Database::new().await?;
    let (store, id) = (database.store().await?, JobId::generate());
    let insert = "INSERT INTO winddown.jobs (id, kind, args, state) VALUES";
    database.execute(&format!("{insert} ('{id}', 'work', '1', 'pending')")).await?;
    assert!(store.job(id).await?.unwrap().damage.unwrap().contains("pending"));
    assert_eq!(store.change(&[id], &[JobState::Failed], Action::Delete).await?, [id]);
    exercise(&store).await
}

#[tokio::test]
async fn a_rate_with_no_period_is_refused() -> Result<()> {
    let scene = Scene::new().await?;
    let refusal = scene.harm("UPDATE queue_settings SET rate_period = NULL").await.unwrap_err();
    assert!(refusal.to_string().contains("rate_has_a_usable_period"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn open_transactions_are_neither_accused_nor_waited_for() -> Result<()> {
    let scene = Scene::new().await?;
    let (store, [_, _, (_, head), (_, behind), _]) = (&scene.store, scene.jobs);
    let held = claim(&*join(store).await?, 1, 1).await?;
    let mut open = scene.database.begin().await?;
    let added = vec![keyed("line"), keyed("other"), dependant(&[head, behind])];
    write(store, &mut open, Write::Enqueue(added)).await?;
    write(store, &mut open, Write::Settle(completion(&held[0]))).await?;
    assert_eq!(soon("a check", check(store, true)).await??, []);
    // Its unblocks are stored, and no worker has done them.
    open.execute("COMMIT").await?;
    assert_eq!(check(store, true).await?, []);

    scene.harm("UPDATE jobs SET attempts = -1 WHERE id = :behind").await?;
    open.execute("BEGIN; SELECT FROM winddown.jobs FOR UPDATE").await?;
    let found = soon("a check", check(store, true)).await??;
    assert!(!found[0].mended && found[0].problem.contains("open transaction"), "{found:?}");
    Ok(())
}
