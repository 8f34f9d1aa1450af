//! Messages, children and follow-ups: in the application's transaction, beside the inbox and the
//! application's triggers, and in large numbers.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use tokio::time::timeout;
use winddown_core::store::{
    Action, AdminStore, Delivery, Exchange, JobStore, Mark, Next, Transaction, WorkerStore, Write,
};
use winddown_core::{JobId, JobState, Recipient, Unique};
use winddown_sqlite::SqliteStore;

use crate::drivers::{Driver, with_each_driver};
use crate::support::{
    PATIENCE, Pay, Queue, REJECT_STATEMENT, REJECT_TRANSACTION, check, child, claim, claims,
    complete, follow_up, guard, job, join, mark, message, next, open, pay,
};

with_each_driver! {
    a_message_arrives_and_wakes_only_if_its_transaction_commits,
    a_refused_message_leaves_the_transaction_usable,
    a_message_finds_a_job_that_is_still_in_the_inbox,
    a_child_reports_in_the_commit_of_its_completion,
    a_job_that_is_replaced_in_a_transaction_is_followed_up_there,
}

const CANCEL: Action = Action::Cancel { keep: PATIENCE };
const MESSAGES: &str = "SELECT count(*) FROM winddown_messages";
const REFUND: &str = r#""on_failure":{"kind":"pay","args":7},"unique":{"key":"one"}"#;
const REFUNDS: &str = "SELECT count(*) FROM winddown_jobs WHERE args = '7'";

/// A store with one parked job, whose arguments are `parked`.
struct Parked {
    queue: Queue,
    store: Arc<SqliteStore>,
    /// Its next exchange has the number 3.
    worker: Box<dyn WorkerStore>,
    id: JobId,
}

impl Parked {
    async fn at(mark: Mark) -> Result<Self> {
        let queue = Queue::new().await?;
        let store = open(&queue).await?;
        store.enqueue([job(|job| job.args = "parked".into())].into()).await?;
        let worker = join(&store).await?;
        let held = claims(worker.exchange(claim(1)).await?);
        let mut park = complete(2, &held);
        let next = Next::Park { until: 1 << 45, marks: vec![mark] };
        Arc::make_mut(&mut park).settlements[0].next = next;
        worker.exchange(park).await?;
        Ok(Self { queue, store, worker, id: held[0].job })
    }

    async fn state(&self) -> Result<JobState> {
        Ok(self.store.job(self.id).await?.context("no such job")?.state)
    }
}

fn idle(number: i64) -> Arc<Exchange> {
    Arc::new(Exchange::builder().number(number).build())
}

async fn a_message_arrives_and_wakes_only_if_its_transaction_commits(driver: Driver) -> Result<()> {
    // The client puts this prefix before a message's name.
    let parked = Parked::at(mark("m:paid", 0)).await?;
    let (queue, other) = (&parked.queue, join(&parked.store).await?);
    let mut app = driver.begin(&queue.path).await?;
    app.send(queue.client.send(parked.id, "paid", &1)).await?;
    app.execute("ROLLBACK; BEGIN IMMEDIATE").await?;
    app.send(queue.client.send(parked.id, "paid", &2)).await?;
    assert_eq!((parked.state().await?, queue.read::<u8>(MESSAGES)?), (JobState::Scheduled, 0));
    app.execute("COMMIT").await?;

    timeout(PATIENCE, other.wait()).await.context("the worker was not woken")?;
    assert_eq!(other.exchange(claim(1)).await?.claimed.len(), 1);
    assert_eq!(queue.read::<String>("SELECT group_concat(text) FROM winddown_messages")?, "2");
    Ok(())
}

async fn a_refused_message_leaves_the_transaction_usable(driver: Driver) -> Result<()> {
    let Parked { queue, store, id, .. } = Parked::at(mark("paid", 0)).await?;
    store.change(&[id], &[], CANCEL).await?;
    let mut app = driver.begin(&queue.path).await?;
    for to in [id, JobId::generate()] {
        assert!(app.send(queue.client.send(to, "paid", &1)).await.is_err());
    }
    app.execute("INSERT INTO payments VALUES (5); COMMIT").await?;
    assert_eq!((queue.payments()?, queue.read::<u8>(MESSAGES)?), (1, 0));
    Ok(())
}

async fn a_message_finds_a_job_that_is_still_in_the_inbox(driver: Driver) -> Result<()> {
    let queue = Queue::new().await?;
    let [holder, duplicate, other] = [(); 3].map(|()| JobId::generate());
    let commit =
        |id, key| queue.enqueue(&pay(1, &format!(r#""id":"{id}","unique":{{"key":"{key}"}}"#)));
    let to = |key| queue.client.send(Recipient::by_key("pay", key), "paid", &1);
    commit(holder, "a")?;
    commit(duplicate, "a")?;
    let mut app = driver.begin(&queue.path).await?;
    assert!(app.send(queue.client.send(duplicate, "paid", &1)).await.is_err());
    assert_eq!(app.send(to("a")).await?.id(), holder);
    app.execute("COMMIT").await?;
    commit(other, "b")?;
    assert_eq!(to("b").await?.id(), other);
    assert_eq!(queue.read::<u8>(MESSAGES)?, 2);
    Ok(())
}

async fn a_child_reports_in_the_commit_of_its_completion(driver: Driver) -> Result<()> {
    let parked = Parked::at(mark("children", 0)).await?;
    parked.store.enqueue([child(parked.id, "1")].into()).await?;
    let (worker, mut started) = parked.queue.worker();
    let _worker = worker.build()?.start().await?;
    let (ctx, _end) = next(&mut started).await?;
    let mut app = driver.begin(&parked.queue.path).await?;
    app.complete(&ctx).await?;
    assert_eq!(parked.state().await?, JobState::Scheduled);
    app.execute("COMMIT").await?;
    let mail = parked.store.mailbox(parked.id, &[mark("children", 0)], 9).await?.messages;
    assert_eq!(Vec::from_iter(mail.iter().map(|it| it.text.as_deref())), [Some("99")]);
    assert_eq!(parked.queue.read::<u8>("SELECT count(*) FROM winddown_marks")?, 0);
    Ok(())
}

async fn a_job_that_is_replaced_in_a_transaction_is_followed_up_there(
    driver: Driver,
) -> Result<()> {
    let queue = Queue::new().await?;
    queue.enqueue(&pay(1, REFUND))?;
    for (end, refunds) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        let unique = Unique::by_key("one").replace();
        let mut app = driver.begin(&queue.path).await?;
        app.enqueue(queue.client.enqueue(Pay(2)).unique(unique)).await?;
        app.execute(end).await?;
        assert_eq!(queue.read::<u8>(REFUNDS)?, refunds);
    }
    Ok(())
}

#[tokio::test]
async fn a_duplicate_that_cannot_be_removed_sets_off_no_follow_up() -> Result<()> {
    let queue = Queue::new().await?;
    queue.execute(
        "CREATE TRIGGER keep BEFORE DELETE ON winddown_jobs BEGIN SELECT RAISE(ABORT, 'no'); END",
    )?;
    queue.enqueue(&format!("[{0},{0}]", pay(1, REFUND)))?;
    assert_eq!(queue.client.counts().await?.unfinished(), 1);
    assert_eq!(queue.read::<u8>("SELECT sum(state = 'cancelled') FROM winddown_jobs")?, 1);
    assert_eq!(queue.read::<u8>(REFUNDS)?, 0);
    Ok(())
}

#[tokio::test]
async fn a_child_ends_though_the_waking_of_its_caller_is_rejected() -> Result<()> {
    for body in REJECT_STATEMENT.into_iter().chain(REJECT_TRANSACTION) {
        let parked = Parked::at(mark("children", 0)).await?;
        let Parked { queue, store, worker, id } = &parked;
        store.enqueue([child(*id, "1"), child(*id, "2")].into()).await?;
        guard(queue, "new.args = 'parked'", body)?;
        let held = claims(worker.exchange(claim(3)).await?);
        worker.exchange(complete(4, &held)).await?;
        assert_eq!((parked.state().await?, queue.read::<u8>(MESSAGES)?), (JobState::Scheduled, 2));
        assert_eq!(queue.read::<u8>("SELECT count(*) FROM winddown_unblocks")?, 1, "{body}");
        assert_eq!(check(store, false).await?, [], "{body}");
        queue.execute("DROP TRIGGER guard")?;
        assert_eq!(worker.exchange(claim(5)).await?.claimed.len(), 1, "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn a_child_whose_cancel_is_rejected_holds_up_no_sibling() -> Result<()> {
    const READY: &str = "SELECT count(*) FROM winddown_jobs WHERE state = 'ready'";
    for body in REJECT_STATEMENT {
        let Parked { queue, store, worker, id } = Parked::at(mark("paid", 0)).await?;
        store.enqueue(["kept", "1", "kept", "1"].map(|args| child(id, args)).into()).await?;
        guard(&queue, "new.args = 'kept'", body)?;
        assert_eq!(store.change(&[id], &[], CANCEL).await?, [id]);
        assert_eq!((queue.read::<u8>(READY)?, check(&store, false).await?), (2, vec![]), "{body}");
        queue.execute("DROP TRIGGER guard")?;
        worker.exchange(idle(3)).await?;
        assert_eq!(queue.read::<u8>(READY)?, 0, "{body}");
    }
    Ok(())
}

#[tokio::test]
async fn an_end_is_rejected_with_its_follow_up() -> Result<()> {
    let queue = Queue::new().await?;
    let store = open(&queue).await?;
    let doomed = job(|job| job.follow_up = follow_up("7"));
    store.enqueue([doomed.clone()].into()).await?;
    queue.execute(
        "CREATE TRIGGER guard AFTER INSERT ON winddown_jobs BEGIN SELECT RAISE(ABORT, 'no'); END",
    )?;
    assert!(store.change(&[doomed.id], &[], CANCEL).await.is_err());
    queue.execute("DROP TRIGGER guard")?;
    assert_eq!(store.change(&[doomed.id], &[], CANCEL).await?, [doomed.id]);
    assert_eq!(queue.read::<u8>(REFUNDS)?, 1);
    Ok(())
}

#[tokio::test]
async fn a_long_chain_of_callers_is_cancelled_in_bounded_steps() -> Result<()> {
    const CANCELLED: &str = "SELECT count(*) FROM winddown_jobs WHERE state = 'cancelled'";
    let Parked { queue, store, worker, id } = Parked::at(mark("paid", 0)).await?;
    // One transaction, in which each link is an enqueue of its own.
    let (connection, mut last) = (queue.connection()?, id);
    connection.execute_batch("BEGIN IMMEDIATE")?;
    for _ in 0..2500 {
        let link = child(last, "1");
        last = link.id;
        let write = Ok((Arc::clone(&store), Write::Enqueue(vec![link])));
        Transaction::apply(&connection, write, |_| Ok(()))?;
    }
    connection.execute_batch("COMMIT")?;
    store.change(&[id], &[], CANCEL).await?;
    assert!((1000..2500).contains(&queue.read::<u32>(CANCELLED)?));
    worker.exchange(idle(3)).await?;
    assert_eq!(queue.read::<u32>(CANCELLED)?, 2501);
    Ok(())
}

/// Deletes a job that has 45,000 reports.
async fn delete_large_mailbox() -> Result<Parked> {
    let parked = Parked::at(mark("paid", 0)).await?;
    parked.queue.execute(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT 45000)
         INSERT INTO winddown_messages (job, name, position, arrived_at)
         SELECT id, 'paid', n, 0 FROM numbers, winddown_jobs",
    )?;
    parked.store.change(&[parked.id], &[], Action::Delete).await?;
    assert_eq!(parked.queue.read::<u32>(MESSAGES)?, 25_000);
    Ok(parked)
}

#[tokio::test]
async fn a_large_mailbox_is_deleted_in_bounded_steps() -> Result<()> {
    let Parked { queue, store, worker, id } = delete_large_mailbox().await?;
    assert_eq!(store.mailbox(id, &[], 0).await?.counts, []);
    assert_eq!((worker.prune(9).await?, queue.read::<u32>(MESSAGES)?), (9, 5000));
    assert_eq!(check(&store, false).await?, []);
    assert_eq!((worker.prune(9).await?, queue.read::<u32>(MESSAGES)?), (0, 0));
    assert_eq!(queue.read::<u32>("SELECT count(*) FROM winddown_old_mailboxes")?, 0);
    Ok(())
}

#[tokio::test]
async fn a_job_gets_no_message_of_an_earlier_one_with_its_id() -> Result<()> {
    let Parked { queue, store, worker, id } = delete_large_mailbox().await?;
    queue.execute("DELETE FROM winddown_removed")?;
    store.enqueue([job(|job| job.id = id)].into()).await?;
    assert_eq!(store.mailbox(id, &[], 0).await?.counts, []);
    assert_eq!(store.send(message(id)).await?, Delivery::Delivered(id));
    worker.prune(9).await?;
    assert_eq!(store.mailbox(id, &[], 0).await?.counts, [mark("paid", 1)]);
    Ok(())
}
