//! Jobs that wait, while transactions that concern them are open.

use anyhow::Result;
use sqlx::Executor;
use winddown_core::store::{Action, AdminStore, JobStore, Write};
use winddown_core::{Error, JobState};

use crate::scene::Scene;
use crate::support::*;

#[tokio::test]
async fn a_parent_may_end_while_its_dependants_transaction_is_open() -> Result<()> {
    for (end, expected) in
        [(JobState::Completed, JobState::Running), (JobState::Failed, JobState::Cancelled)]
    {
        let mut scene = Scene::new().await?;
        let parent = scene.running().await?;
        let child = dependant(&[parent.job]);
        let mut tx = scene.open(Write::Enqueue(vec![child.clone()])).await?;
        scene.end(&parent, end).await?;
        assert_eq!(scene.prune().await?, 1);

        tx.execute("COMMIT").await?;
        let claims = scene.claim().await?;
        assert_eq!(state(&scene.store, child.id).await?, expected);
        if let [run] = claims.as_slice() {
            assert_eq!(scene.prune().await?, 2, "the dependant still needs its parent");
            scene.end(run, JobState::Completed).await?;
        }
        scene.prune().await?;
        assert_eq!(scene.store.job(parent.job).await?, None);
        scene.store.change(&[child.id], &[], Action::Delete).await?;
        scene.database.check_tidy().await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_expired_parent_is_pruned_once_its_dependant_has_rolled_back() -> Result<()> {
    let mut scene = Scene::new().await?;
    let (parent, other) = (scene.running().await?, scene.running().await?);
    scene.end(&parent, JobState::Completed).await?;
    scene.end(&other, JobState::Completed).await?;
    let mut tx = scene.open(Write::Enqueue(vec![dependant(&[parent.job])])).await?;
    assert_eq!(scene.prune().await?, 1);
    assert_eq!(state(&scene.store, parent.job).await?, JobState::Completed);

    tx.execute("ROLLBACK").await?;
    assert_eq!(scene.prune().await?, 0);
    scene.database.check_tidy().await?;

    let late = scene.open(Write::Enqueue(vec![dependant(&[parent.job])])).await.unwrap_err();
    assert_eq!(late.to_string(), Error::unknown_parent(parent.job).to_string());
    Ok(())
}

#[tokio::test]
async fn a_delete_that_waited_for_a_dependants_commit_finds_the_parent_pinned() -> Result<()> {
    let mut scene = Scene::new().await?;
    let parent = scene.running().await?;
    let child = dependant(&[parent.job]);
    let mut tx = scene.open(Write::Enqueue(vec![child.clone()])).await?;
    scene.end(&parent, JobState::Completed).await?;

    let commit = async {
        // It sleeps between its tries at the lock, and gives up after a few seconds.
        let waiting = "(wait_event_type = 'Lock' OR wait_event = 'PgSleep')";
        let waits = async || Ok(scene.database.sessions(waiting).await? == 1);
        until("the delete to wait", waits).await?;
        anyhow::Ok(tx.execute("COMMIT").await?)
    };
    let parents = [parent.job];
    let delete = async {
        loop {
            // It gives up if the commit is late, and a client then calls again.
            match scene.store.change(&parents, &[], Action::Delete).await {
                Err(Error::Unavailable { .. }) => {}
                result => break result,
            }
        }
    };
    let (deleted, committed) = soon("the delete", async { tokio::join!(delete, commit) }).await?;
    committed?;
    assert_eq!(deleted?, []);
    assert_eq!(scene.claim_ids().await?, [child.id]);
    Ok(())
}

#[tokio::test]
async fn a_dependant_that_arrives_during_its_parents_open_completion_is_unblocked() -> Result<()> {
    for end in ["COMMIT", "ROLLBACK"] {
        let mut scene = Scene::new().await?;
        let parent = scene.running().await?;
        let mut tx = scene.open(Write::Settle(completion(&parent))).await?;
        let child = soon("the enqueue", add(&scene.store, dependant(&[parent.job]))).await??;
        assert_eq!(scene.claim().await?, []);

        tx.execute(end).await?;
        if end == "ROLLBACK" {
            assert_eq!(scene.claim().await?, []);
            scene.end(&parent, JobState::Completed).await?;
        }
        assert_eq!(scene.claim_ids().await?, [child]);
    }
    Ok(())
}

#[tokio::test]
async fn parents_may_complete_in_transactions_that_are_open_together() -> Result<()> {
    let mut scene = Scene::new().await?;
    let parents = [scene.running().await?, scene.running().await?, scene.running().await?];
    let child = add(&scene.store, dependant(&parents.each_ref().map(|run| run.job))).await?;
    let mut first = scene.open(Write::Settle(completion(&parents[0]))).await?;
    let mut second = scene.open(Write::Settle(completion(&parents[1]))).await?;
    scene.end(&parents[2], JobState::Completed).await?;

    second.execute("COMMIT").await?;
    assert_eq!(scene.claim().await?, []);
    first.execute("COMMIT").await?;
    assert_eq!(scene.claim_ids().await?, [child]);
    Ok(())
}

#[tokio::test]
async fn a_job_may_join_a_line_during_the_open_completion_of_the_one_ahead() -> Result<()> {
    let mut scene = Scene::new().await?;
    add(&scene.store, keyed("line")).await?;
    let ahead = scene.claim().await?.remove(0);
    let mut lost = scene.open(Write::Settle(completion(&ahead))).await?;
    let behind = soon("the enqueue", add(&scene.store, keyed("line"))).await??;
    lost.execute("ROLLBACK").await?;
    assert_eq!(scene.claim().await?, []);

    let mut tx = scene.open(Write::Settle(completion(&ahead))).await?;
    assert_eq!(scene.claim().await?, []);
    tx.execute("COMMIT").await?;
    let run = scene.claim().await?.remove(0);
    assert_eq!(run.job, behind);
    scene.end(&run, JobState::Completed).await?;
    scene.database.check_tidy().await
}

#[tokio::test]
async fn a_line_may_empty_while_a_job_joins_it_in_an_open_transaction() -> Result<()> {
    let mut scene = Scene::new().await?;
    add(&scene.store, keyed("line")).await?;
    let ahead = scene.claim().await?.remove(0);
    let behind = keyed("line");
    let mut tx = scene.open(Write::Enqueue(vec![behind.clone(), keyed("line")])).await?;
    scene.end(&ahead, JobState::Completed).await?;
    assert!(soon("a heartbeat", scene.worker.heartbeat(1)).await??.live);
    assert_eq!(soon("the leave", scene.worker.leave(10)).await??, []);

    tx.execute("COMMIT").await?;
    scene.worker = join(&scene.store).await?;
    assert_eq!(scene.claim_ids().await?, [behind.id]);
    Ok(())
}

#[tokio::test]
async fn a_chain_enqueued_in_a_transaction_runs_in_order() -> Result<()> {
    let mut scene = Scene::new().await?;
    let first = job();
    let second = dependant(&[first.id]);
    let mut tx = scene.open(Write::Enqueue(vec![first.clone(), second.clone()])).await?;
    tx.execute("COMMIT").await?;
    let runs = scene.claim().await?;
    assert_eq!(runs.iter().map(|run| run.job).collect::<Vec<_>>(), [first.id]);

    scene.open(Write::Settle(completion(&runs[0]))).await?.execute("COMMIT").await?;
    assert_eq!(scene.claim_ids().await?, [second.id]);
    Ok(())
}

#[tokio::test]
async fn a_completion_with_an_old_snapshot_fails_rather_than_miss_a_dependant() -> Result<()> {
    let mut scene = Scene::new().await?;
    let parent = scene.running().await?;
    let mut tx = scene.database.connection().await?;
    tx.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;
    let child = add(&scene.store, dependant(&[parent.job])).await?;

    let error = write(&scene.store, &mut tx, Write::Settle(completion(&parent))).await.unwrap_err();
    assert!(matches!(error.downcast()?, Error::Unavailable { .. }));
    tx.execute("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
    write(&scene.store, &mut tx, Write::Settle(completion(&parent))).await?;
    tx.execute("COMMIT").await?;
    assert_eq!(scene.claim_ids().await?, [child]);
    Ok(())
}

#[tokio::test]
async fn one_call_cancels_only_a_few_dependants_that_have_many_parents() -> Result<()> {
    let mut scene = Scene::new().await?;
    let parents = Vec::from_iter((0..350).map(|_| job()));
    let ids = Vec::from_iter(parents.iter().map(|job| job.id));
    let dependants = (0..70).map(|_| dependant(&ids));
    scene.store.enqueue(parents.into_iter().chain(dependants).collect()).await?;
    scene.store.change(&ids[..1], &[], Action::Cancel { keep: HOUR }).await?;
    let waiting = scene.database.count("winddown.jobs WHERE state = 'waiting'").await?;
    assert!((1..70).contains(&waiting), "{waiting}");
    scene.claim().await?;
    assert_eq!(scene.database.count("winddown.jobs WHERE state = 'waiting'").await?, 0);
    Ok(())
}
