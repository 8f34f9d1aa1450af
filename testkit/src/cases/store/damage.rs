//! Damage stays with its job, and a check finds and mends it.

use std::cell::Cell;
use std::time::Duration;

use super::support::*;
use crate::backend::Harm;

cases! {
    a_store_in_use_is_never_reported_as_damaged,
    a_job_that_moves_to_another_queue_during_a_check_is_no_damage,
    the_neighbours_of_a_removed_running_job_complete,
    a_removed_job_fails_no_claim_or_rescue,
    a_job_without_its_arguments_is_claimed_as_damaged,
    a_job_in_an_unknown_state_reads_as_failed_and_can_be_deleted,
    a_mend_fails_a_job_in_an_unknown_state,
    a_mend_frees_what_a_removed_job_held,
    a_mend_reports_a_removed_child_and_wakes_its_caller,
    a_child_in_an_unknown_state_reports_when_it_is_mended_or_deleted,
    a_removed_caller_holds_up_no_child,
    a_mend_makes_orphans_of_the_jobs_of_a_removed_worker,
    a_check_reaches_the_end_of_a_large_store,
}

fn mend() -> Mend {
    Mend { history: "[7]".into(), keep: HOUR }
}

/// Checks that the damage is found, is left alone unless a mend is asked for, and is then mended.
async fn find_and_mend(store: &Store) -> Result<Vec<Damage>> {
    let found = store.check_all(None).await?;
    ensure!(!found.is_empty() && found.iter().all(|damage| !damage.mended), "{found:?}");
    assert_eq!(store.check_all(None).await?.len(), found.len());
    let mended = store.check_all(Some(&mend())).await?;
    ensure!(!mended.is_empty() && mended.iter().all(|damage| damage.mended), "{mended:?}");
    Ok(found)
}

fn names(found: &[Damage], job: JobId) -> bool {
    found.iter().any(|damage| damage.job == Some(job))
}

async fn a_store_in_use_is_never_reported_as_damaged(fixture: &Fixture) -> Result<()> {
    let (store, checker) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let (worker, done) = (store.worker().await?, Cell::new(false));
    store.one_in_each_state(&worker).await?;
    let work = async {
        for round in 0..6 {
            let [parent] = store.admit([job().unique(round)]).await?;
            // Wider than one call unblocks, so that some checks meet unblocking that is half done.
            let width = if round == 0 { 2500 } else { 60 };
            let dependant = |n: usize| job().after(&[parent]).key(&format!("k{}", n % 40), 2);
            store.add(many(width, dependant)).await?;
            let callers = store.admit([job().later(), job().later()]).await?;
            for (caller, width) in callers.into_iter().zip([if round == 1 { 1200 } else { 20 }, 20])
            {
                store.add(many(width, |_| job().child_of(caller))).await?;
            }
            store.must(if round % 2 == 0 { CANCEL } else { Action::Delete }, callers[0]).await?;
            worker.drain(Duration::ZERO).await?;
            worker.prune_all().await?;
        }
        done.set(true);
        anyhow::Ok(())
    };
    let check = async {
        while !done.get() {
            assert_eq!(checker.check_all(None).await?, []);
            assert_eq!(checker.check_all(Some(&mend())).await?, []);
            tokio::time::sleep(ms(10)).await;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(work, check).map(drop)
}

async fn a_job_that_moves_to_another_queue_during_a_check_is_no_damage(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let id = store.add_one(job()).await?;
    store.must(CANCEL, id).await?;
    let mut from = None;
    for number in 0.. {
        let step = store.check(from.as_deref(), Some(&mend())).await?;
        assert_eq!(step.damage, []);
        let edit = JobEdit { queue: Some(format!("q{number}")), ..JobEdit::default() };
        store.must(Action::Edit([(id, edit)].into_iter().collect()), id).await?;
        let Some(next) = step.next else { break };
        from = Some(next);
    }
    Ok(())
}

async fn the_neighbours_of_a_removed_running_job_complete(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<10>().await?;
    fixture.backend.harm(Harm::RemoveJob(held[4].job)).await?;
    assert_eq!(store.listed(|_| {}).await?.len(), 9);
    assert_eq!(store.listed(|query| query.states = vec![Running]).await?.len(), 9);
    assert_eq!(worker.audit(&ids(&held)).await?.missing, [held[4].job]);
    let saved =
        worker.send(|ask| ask.entries = held.iter().map(|c| entry(c, "1")).collect()).await?;
    let ended = worker.send(|ask| ask.settlements = held.iter().map(complete).collect()).await?;
    assert_eq!([saved.refusals.stale, ended.refusals.stale], [[held[4].job]; 2]);
    assert_eq!(store.listed(|query| query.states = vec![Completed]).await?.len(), 9);
    store.check_all(Some(&mend())).await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Completed, 9)]);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_removed_job_fails_no_claim_or_rescue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (_dead, [removed, kept]) = store.busy_worker().await?;
    let [first, second, third] = store.admit([job(), job(), job()]).await?;
    for job in [removed.job, second] {
        fixture.backend.harm(Harm::RemoveJob(job)).await?;
    }
    let rescuer = store.rescuer().await?;
    assert_eq!(ids(&rescuer.claim(10).await?), [first, third]);
    let orphans = rescuer.rescue_others(BATCH).await?;
    assert_eq!(orphaned(&orphans), [kept]);
    rescuer.hand_back(&orphans).await?;
    assert_eq!(rescuer.rescue_others(BATCH).await?, []);
    Ok(())
}

async fn a_job_without_its_arguments_is_claimed_as_damaged(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let long = || job_with(|job| job.args = "1".repeat(5000));
    let [_, bad, _] = store.admit([long(), long(), long()]).await?;
    fixture.backend.harm(Harm::RemoveArguments(bad)).await?;
    let listed = store.list_all(query(|_| {})).await?;
    assert_eq!(
        listed.iter().map(|job| job.damage.is_some()).collect::<Vec<_>>(),
        [false, true, false]
    );
    ensure!(names(&store.check_all(None).await?, bad));
    let worker = store.worker().await?;
    let claimed = worker.ask(3).await?.claimed;
    assert_eq!(
        claimed.iter().map(|job| job.damage.is_some()).collect::<Vec<_>>(),
        [false, true, false]
    );
    worker.end([finish(&claimed[1].claim, Failed, HOUR)]).await?;
    ensure!(store.read(bad).await?.damage.is_some());
    store.must(Action::Delete, bad).await?;
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_job_in_an_unknown_state_reads_as_failed_and_can_be_deleted(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [bad, good] = store.admit([job(), job()]).await?;
    fixture.backend.harm(Harm::UnknownState(bad)).await?;
    let read = store.read(bad).await?;
    ensure!(read.state == Failed && read.damage.is_some(), "{read:?}");
    assert_eq!(store.listed(|_| {}).await?, [good, bad]);
    assert_eq!(store.counts(&[]).await?.iter().map(|count| count.jobs).sum::<u64>(), 2);
    store.queues(&[]).await?;
    assert_eq!(store.worker().await?.drain(HOUR).await?, [good]);
    ensure!(store.counts(&[]).await?.iter().all(|count| count.state.is_final()));
    store.must(Action::Delete, bad).await?;
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Completed, 1)]);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_mend_fails_a_job_in_an_unknown_state(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [bad, behind] = store.admit([job().key("k", 1), job().key("k", 1)]).await?;
    fixture.backend.harm(Harm::UnknownState(bad)).await?;
    ensure!(names(&find_and_mend(&store).await?, bad));
    let read = store.read(bad).await?;
    assert_eq!((read.state, read.history, read.damage), (Failed, Some(mend().history), None));
    store.must(Action::Retry, bad).await?;
    assert_eq!(store.worker().await?.drain(HOUR).await?, [behind, bad]);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Completed, 2)]);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_mend_frees_what_a_removed_job_held(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [removed, behind] = store.admit([job().unique(1).key("k", 1), job().key("k", 1)]).await?;
    let [needy, other] =
        store.admit([job().after(&[removed]), job().after_any_end_of(&[removed])]).await?;
    fixture.backend.harm(Harm::RemoveJob(removed)).await?;
    find_and_mend(&store).await?;
    let [again] = store.admit([job().unique(1)]).await?;
    assert_eq!(sorted(store.worker().await?.drain(HOUR).await?), [behind, other, again]);
    assert_eq!(store.cause(needy).await?, CancelCause::Parent(removed));
    let expected = [count(QUEUE, Completed, 3), count(QUEUE, Cancelled, 1)];
    assert_eq!(store.sorted_counts().await?, expected);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_mend_reports_a_removed_child_and_wakes_its_caller(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [claim]) = store.busy_worker().await?;
    let child = || job().later().child_of(claim.job);
    let removed = [child(), child().detached()];
    let [tied, detached, kept] =
        store.admit([removed[0].clone(), removed[1].clone(), child()]).await?;
    worker.end([park(&claim, [mark(REPORTS, 1)])]).await?;
    for id in [tied, detached] {
        fixture.backend.harm(Harm::RemoveJob(id)).await?;
    }
    find_and_mend(&store).await?;
    worker.unblock_all().await?;
    let mut reports = store.reports(claim.job).await?;
    reports.sort_by_key(|told| told.job);
    assert_eq!(reports, [tied, detached].map(|id| report(id, Cancelled, None)));
    assert_eq!(ids(&worker.claim(9).await?), [claim.job]);
    // The caller's replay does not bring them back.
    store.add(removed).await?;
    assert_eq!(store.listed(|_| {}).await?, [kept, claim.job]);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_child_in_an_unknown_state_reports_when_it_is_mended_or_deleted(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([job().later()]).await?;
    let [deleted, mended] =
        store.admit([job().child_of(id), job().child_of(id).followed_up()]).await?;
    for child in [deleted, mended] {
        fixture.backend.harm(Harm::UnknownState(child)).await?;
    }
    store.must(Action::Delete, deleted).await?;
    assert_eq!(store.reports(id).await?, [report(deleted, Cancelled, None)]);
    find_and_mend(&store).await?;
    let follow_ups = store.worker().await?.drain(HOUR).await?;
    assert_eq!(follow_ups.len(), 1);
    assert_eq!(store.reports(id).await?[1..], [report(mended, Failed, None)]);
    assert_eq!(store.texts(id, &[mark(REPORTS, 1)], 9).await?, [mend().history]);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_removed_caller_holds_up_no_child(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [id] = store.admit([job().later()]).await?;
    let children = store.admit([job().child_of(id), job().child_of(id).detached()]).await?;
    store.tell(id, "a", "1").await?;
    fixture.backend.harm(Harm::RemoveJob(id)).await?;
    assert_eq!(store.offer(&message(id, "a", "2")).await?, Delivery::Unknown);
    assert_eq!(store.worker().await?.drain(HOUR).await?, children);
    store.check_all(Some(&mend())).await?;
    assert_eq!(store.mailbox(id, &[], 0).await?.counts, []);
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_mend_makes_orphans_of_the_jobs_of_a_removed_worker(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (removed, held) = store.busy_worker::<2>().await?;
    fixture.backend.harm(Harm::RemoveWorker(removed.id)).await?;
    ensure!(!removed.is_live().await?);
    find_and_mend(&store).await?;
    let rescuer = store.worker().await?;
    let orphans = rescuer.rescue(None, BATCH).await?;
    ensure!(ids(&orphaned(&orphans)) == ids(&held) && orphans.iter().all(|orphan| orphan.stopping));
    rescuer.hand_back(&orphans).await?;
    assert_eq!(rescuer.drain(HOUR).await?, ids(&held));
    assert_eq!(store.check_all(None).await?, []);
    Ok(())
}

async fn a_check_reaches_the_end_of_a_large_store(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let all = store.add(jobs(12 * BATCH)).await?;
    let bad = [all[0], all[6 * BATCH], all[12 * BATCH - 1]];
    for job in bad {
        fixture.backend.harm(Harm::UnknownState(job)).await?;
    }
    let found = find_and_mend(&store).await?;
    ensure!(bad.into_iter().all(|job| names(&found, job)), "{found:?}");
    let expected = [count(QUEUE, Ready, 12 * BATCH - 3), count(QUEUE, Failed, 3)];
    assert_eq!(store.sorted_counts().await?, expected);
    Ok(())
}
