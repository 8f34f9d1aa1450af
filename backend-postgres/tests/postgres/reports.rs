//! Children and follow-ups, among open transactions, other workers and the application's triggers.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use sqlx::Executor;
use winddown_core::store::{Action, AdminStore, Claim, JobStore, NewJob, Write};
use winddown_core::{CancelCause, JobState};

use crate::rejections::trigger;
use crate::scene::Scene;
use crate::support::*;

const CANCEL: Action = Action::Cancel { keep: Duration::ZERO };

impl Scene {
    /// A running job, and the runs of its children.
    async fn family(&mut self, children: usize) -> Result<(Claim, Vec<Claim>)> {
        let caller = self.running().await?;
        self.store.enqueue((0..children).map(|_| child_of(caller.job)).collect()).await?;
        Ok((caller, self.claim().await?))
    }
}

#[tokio::test]
async fn children_may_complete_in_transactions_that_are_open_together() -> Result<()> {
    let mut scene = Scene::new().await?;
    let (caller, children) = scene.family(3).await?;
    let mut first = scene.open(Write::Settle(completion(&children[0]))).await?;
    let mut second = scene.database.connection().await?;
    second.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1").await?;
    scene.end(&children[2], JobState::Completed).await?;
    scene.settle(park(&caller, "children", 2)).await?;
    soon("a completion", write(&scene.store, &mut second, Write::Settle(completion(&children[1]))))
        .await??;
    soon("a send", scene.store.send(message(caller.job, "1").into())).await??;

    second.execute("COMMIT").await?;
    assert_eq!(scene.claim().await?, []);
    first.execute("COMMIT").await?;
    assert_eq!(scene.claim_ids().await?, [caller.job]);
    scene.database.check_tidy().await
}

#[tokio::test]
async fn a_child_may_come_and_another_end_during_their_callers_open_completion() -> Result<()> {
    for (end, expected) in [("COMMIT", JobState::Cancelled), ("ROLLBACK", JobState::Ready)] {
        let mut scene = Scene::new().await?;
        let caller = scene.running().await?;
        let mut tx = scene.open(Write::Settle(completion(&caller))).await?;
        let early = soon("an enqueue", add(&scene.store, child_of(caller.job))).await??;
        let run = scene.claim().await?.remove(0);
        scene.end(&run, JobState::Completed).await?;
        let late = soon("an enqueue", add(&scene.store, child_of(caller.job))).await??;
        assert_eq!((run.job, check(&scene.store, false).await?), (early, vec![]));

        tx.execute(end).await?;
        assert_eq!(state(&scene.store, late).await?, expected);
        if end == "ROLLBACK" {
            scene.end(&caller, JobState::Completed).await?;
        }
        assert_eq!(scene.store.mailbox(caller.job, &[], 0).await?.counts[0].count, 2);
        scene.database.check_tidy().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_caller_may_end_while_its_childs_transaction_is_open() -> Result<()> {
    for actions in [vec![CANCEL], vec![CANCEL, Action::Retry], vec![Action::Delete]] {
        let mut scene = Scene::new().await?;
        let caller = enqueue(&scene.store).await?;
        let child = child_of(caller);
        let mut tx = scene.open(Write::Enqueue(vec![child.clone()])).await?;
        for action in actions {
            assert_eq!(scene.store.change(&[caller], &[], action).await?, [caller]);
        }
        tx.execute("COMMIT").await?;
        assert!(!scene.claim_ids().await?.contains(&child.id));
        let cause = scene.store.job(child.id).await?.unwrap().cancel_cause;
        assert_eq!(cause, Some(CancelCause::Caller(caller)));
        scene.database.check_tidy().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_callers_end_does_not_wait_for_a_childs_open_completion() -> Result<()> {
    for (end, cause) in [("COMMIT", false), ("ROLLBACK", true)] {
        let mut scene = Scene::new().await?;
        let (caller, children) = scene.family(2).await?;
        let mut tx = scene.open(Write::Settle(completion(&children[0]))).await?;
        scene.end(&caller, JobState::Failed).await?;
        assert_eq!(scene.worker.heartbeat(0).await?.cancelled, [children[1].job]);
        tx.execute(end).await?;
        scene.claim().await?;
        assert_eq!(scene.store.job(children[0].job).await?.unwrap().cancel_cause.is_some(), cause);
        assert_eq!(scene.database.count("winddown.unblocks").await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn workers_end_siblings_at_once_in_large_exchanges() -> Result<()> {
    const EACH: usize = 250;
    let mut scene = Scene::new().await?;
    let runs = [scene.running().await?, scene.running().await?];
    for run in &runs {
        scene.settle(park(run, "children", 2 * EACH as u32 - 1)).await?;
    }
    scene.store.enqueue((0..4 * EACH).map(|n| child_of(runs[n % 2].job)).collect()).await?;
    let mut ends = Vec::new();
    for number in 0..4 {
        let worker = join(&scene.store).await?;
        let mut all = Vec::from_iter(claim(&*worker, 1, EACH).await?.iter().map(completion));
        // So that they come to the callers in different orders.
        all.rotate_left(number % 2);
        ends.push(async move { worker.exchange(settling(2, all)).await });
    }
    for reply in soon("the ends", try_join_all(ends)).await?? {
        assert_eq!(reply.refusals, Default::default());
    }
    assert_eq!(scene.claim().await?.len(), 2);
    assert_eq!(check(&scene.store, false).await?, []);
    scene.database.check_tidy().await
}

#[tokio::test]
async fn a_long_chain_of_callers_is_cancelled_over_several_calls() -> Result<()> {
    let mut scene = Scene::new().await?;
    let top = enqueue(&scene.store).await?;
    let chain = format!(
        "SET search_path = winddown; UPDATE jobs SET awaited = true; \
         CREATE TEMP TABLE chain AS SELECT id, lag(id, 1, '{top}') OVER () AS caller \
         FROM (SELECT gen_random_uuid() AS id FROM generate_series(1, 4000)) AS ids; \
         INSERT INTO jobs (id, caller, queue, kind, args, awaited) \
         SELECT id, caller, 'other', 'work', '0', true FROM chain; \
         INSERT INTO children SELECT id, caller, 'children', 0, 0 FROM chain"
    );
    scene.database.execute(&chain).await?;
    scene.store.change(&[top], &[], CANCEL).await?;
    assert_eq!(scene.database.count("winddown.jobs WHERE cancel_cause = 'caller'").await?, 3000);
    scene.claim().await?;
    assert_eq!(scene.database.count("winddown.messages").await?, 4000);
    scene.database.check_tidy().await
}

#[tokio::test]
async fn a_wake_that_is_rejected_is_left_for_later() -> Result<()> {
    let mut scene = Scene::new().await?;
    let (caller, children) = scene.family(1).await?;
    scene.settle(park(&caller, "children", 0)).await?;
    scene.database.execute(&trigger("UPDATE", "NEW.state = 'ready'", "P0001")).await?;
    scene.end(&children[0], JobState::Completed).await?;
    assert_eq!(scene.claim().await?, []);
    assert_eq!(scene.prune().await?, 1);
    scene.database.execute("DROP TRIGGER forbid ON winddown.jobs").await?;
    assert_eq!(scene.claim_ids().await?, [caller.job]);
    Ok(())
}

#[tokio::test]
async fn a_follow_up_commits_with_the_transaction_that_replaced_its_job() -> Result<()> {
    let mut scene = Scene::new().await?;
    add(&scene.store, followed_up(unique(None))).await?;
    for (end, follow_ups) in [("ROLLBACK", 0), ("COMMIT", 1)] {
        let new = NewJob { queue: "other".into(), ..unique(Some(HOUR)) };
        let mut tx = scene.open(Write::Enqueue(vec![new])).await?;
        assert_eq!(scene.claim().await?, []);
        tx.execute(end).await?;
        let made = "winddown.jobs WHERE args = '7' AND state = 'ready' AND message_count = 1";
        assert_eq!(scene.database.count(made).await?, follow_ups);
    }
    assert_eq!(scene.claim().await?.len(), 1);
    scene.database.check_tidy().await
}

#[tokio::test]
async fn a_large_exchange_follows_up_each_failure() -> Result<()> {
    let scene = Scene::new().await?;
    scene.store.enqueue((0..250).map(|_| followed_up(job())).collect()).await?;
    let runs = claim(&*scene.worker, 1, 250).await?;
    let fail = |run| finish(run, JobState::Failed, Duration::ZERO);
    scene.worker.exchange(settling(2, runs.iter().map(fail).collect())).await?;
    scene.worker.prune(1000).await?;
    assert_eq!(scene.database.count("winddown.jobs WHERE state = 'ready'").await?, 250);
    assert_eq!(scene.database.count("winddown.follow_ups").await?, 0);
    scene.database.check_tidy().await
}
