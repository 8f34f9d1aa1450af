//! What each action does to a job in each state.

use std::time::Duration;

use super::support::*;

cases! {
    cancel_applies_to_jobs_that_are_not_final,
    retry_applies_to_failed_and_cancelled_jobs,
    reschedule_applies_to_waiting_scheduled_and_ready_jobs,
    delete_applies_to_jobs_that_are_not_running,
    an_action_passes_over_jobs_in_other_states_than_those_given,
    the_guard_takes_a_scheduled_job_that_is_due_as_ready,
    missing_jobs_are_passed_over_in_a_full_batch,
    a_rescheduled_job_takes_its_new_place,
    a_rescheduled_waiting_job_is_unblocked_with_its_new_time,
    a_cancelled_or_deleted_job_is_not_claimed_nor_waited_for,
    a_deleted_final_job_is_not_pruned_again,
    a_job_is_claimed_or_deleted_but_never_both,
    a_retry_or_a_reschedule_wakes_workers,
}

/// Checks the state that the action leaves a job of each state in. `None` is for a job that it
/// passes over, and `Some(None)` for one that it removes.
async fn in_each_state(
    fixture: &Fixture,
    action: Action,
    outcome: impl Fn(JobState) -> Option<Option<JobState>>,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for id in store.one_in_each_state(&worker).await? {
        let before = store.read(id).await?;
        let expected = outcome(before.state);
        assert_eq!(store.try_to(action.clone(), id).await?, expected.is_some(), "{before:?}");
        match expected {
            Some(state) => assert_eq!(store.job(id).await?.map(|job| job.state), state),
            None => assert_eq!(store.read(id).await?, before),
        }
    }
    let left = JobState::ALL.iter().filter_map(|state| outcome(*state).unwrap_or(Some(*state)));
    let left = sorted(left.collect());
    let counts = left.chunk_by(|a, b| a == b).map(|same| count(QUEUE, same[0], same.len()));
    assert_eq!(store.sorted_counts().await?, counts.collect::<Vec<_>>());
    Ok(())
}

async fn cancel_applies_to_jobs_that_are_not_final(fixture: &Fixture) -> Result<()> {
    in_each_state(fixture, CANCEL, |state| match state {
        Running => Some(Some(Running)),
        state => (!state.is_final()).then_some(Some(Cancelled)),
    })
    .await
}

async fn retry_applies_to_failed_and_cancelled_jobs(fixture: &Fixture) -> Result<()> {
    let outcome = |state| matches!(state, Failed | Cancelled).then_some(Some(Ready));
    in_each_state(fixture, Action::Retry, outcome).await
}

async fn reschedule_applies_to_waiting_scheduled_and_ready_jobs(fixture: &Fixture) -> Result<()> {
    in_each_state(fixture, Action::Reschedule(Due::After(HOUR)), |state| match state {
        Waiting => Some(Some(Waiting)),
        state => matches!(state, Scheduled | Ready).then_some(Some(Scheduled)),
    })
    .await
}

async fn delete_applies_to_jobs_that_are_not_running(fixture: &Fixture) -> Result<()> {
    in_each_state(fixture, Action::Delete, |state| (state != Running).then_some(None)).await
}

async fn an_action_passes_over_jobs_in_other_states_than_those_given(
    fixture: &Fixture,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let all = store.one_in_each_state(&worker).await?;
    let [waiting, scheduled, ready, running, completed, failed, cancelled] = all;
    let guarded = async |states: &[JobState], action| store.change(&all, states, action).await;
    let put_off = Action::Reschedule(Due::After(HOUR));
    assert_eq!(guarded(&[Scheduled, Running], put_off).await?, [scheduled]);
    assert_eq!(guarded(&[Running, Failed], CANCEL).await?, [running]);
    assert_eq!(sorted(guarded(&[Ready, Waiting], Action::Delete).await?), [waiting, ready]);
    assert_eq!(guarded(&[Failed], Action::Retry).await?, [failed]);
    let states = store.states([scheduled, completed, failed, cancelled]).await?;
    assert_eq!(states, [Scheduled, Completed, Ready, Cancelled]);
    Ok(())
}

async fn the_guard_takes_a_scheduled_job_that_is_due_as_ready(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let due = store.admit([job().due(Due::After(ms(20)))]).await?;
    store.worker().await?.let_pass(ms(20)).await?;
    assert_eq!(store.change(&due, &[Scheduled], CANCEL).await?, []);
    assert_eq!(store.change(&due, &[Ready], CANCEL).await?, due);
    assert_eq!(store.counts(&[]).await?, [count(QUEUE, Cancelled, 1)]);
    Ok(())
}

async fn missing_jobs_are_passed_over_in_a_full_batch(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let stored = store.add(jobs(BATCH - 1)).await?;
    let asked = [&[JobId::generate()], &stored[..]].concat();
    for action in [Action::Reschedule(Due::At(5)), CANCEL, Action::Retry, Action::Delete] {
        assert_eq!(sorted(store.change(&asked, &[], action.clone()).await?), stored, "{action:?}");
    }
    assert_eq!(store.counts(&[]).await?, []);
    Ok(())
}

async fn a_rescheduled_job_takes_its_new_place(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let at = |time| job().due(Due::At(time));
    let [put_off, moved, still, pulled] = store.admit([at(1), at(2), at(3), job().later()]).await?;
    store.must(Action::Reschedule(Due::After(2 * HOUR)), put_off).await?;
    store.must(Action::Reschedule(Due::At(4)), moved).await?;
    store.must(Action::Reschedule(Due::At(0)), pulled).await?;
    assert_eq!(store.read(moved).await?.due_at, 4);
    let reply = worker.ask(10).await?;
    assert_eq!(ids(&claims(&reply)), [pulled, still, moved]);
    ensure!(reply.next_due > Some(HOUR), "next_due is {:?}", reply.next_due);
    Ok(())
}

async fn a_rescheduled_waiting_job_is_unblocked_with_its_new_time(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let [first] = store.admit([job().key("k", 1)]).await?;
    let [a, b] = store.admit([job().key("k", 1), job().after(&[first]).later()]).await?;
    store.must(Action::Reschedule(Due::After(HOUR)), a).await?;
    store.must(Action::Reschedule(Due::At(0)), b).await?;
    assert_eq!(store.worker().await?.drain(HOUR).await?, [first, b]);
    assert_eq!(store.state(a).await?, Scheduled);
    Ok(())
}

async fn a_cancelled_or_deleted_job_is_not_claimed_nor_waited_for(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, held) = store.busy_worker::<2>().await?;
    let mut suspects = held.each_ref().map(requeue);
    suspects.iter_mut().for_each(|end| end.suspect = true);
    worker.end(suspects).await?;
    for (suspect, action) in held.iter().zip([CANCEL, Action::Delete]) {
        let [ready, scheduled] = store.admit([job(), job().later()]).await?;
        assert_eq!(store.change(&[suspect.job, ready, scheduled], &[], action).await?.len(), 3);
    }
    let reply = worker.send(|ask| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9)], true));
    let reply = reply.await?;
    assert_eq!((reply.claimed, reply.next_due), (vec![], None));
    Ok(())
}

async fn a_deleted_final_job_is_not_pruned_again(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [held]) = store.busy_worker().await?;
    worker.end([finish(&held, Completed, Duration::ZERO)]).await?;
    store.must(Action::Delete, held.job).await?;
    worker.let_pass(Duration::ZERO).await?;
    assert_eq!(worker.prune(BATCH).await?, 0);
    Ok(())
}

async fn a_job_is_claimed_or_deleted_but_never_both(fixture: &Fixture) -> Result<()> {
    let (store, other) = (Store::open(fixture).await?, Store::open(fixture).await?);
    let worker = other.worker().await?;
    for _ in 0..10 {
        let all = store.add(jobs(10)).await?;
        let delete = async { Ok(store.change(&all, &[], Action::Delete).await?) };
        let (deleted, held) = tokio::try_join!(delete, worker.claim(10))?;
        assert_eq!(sorted([deleted, ids(&held)].concat()), all);
    }
    Ok(())
}

async fn a_retry_or_a_reschedule_wakes_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = sleeper(fixture).await?;
    let [id] = store.admit([job().later()]).await?;
    woken(&worker).await?;
    wakes(&worker, store.must(Action::Reschedule(Due::At(0)), id)).await?;
    store.must(CANCEL, id).await?;
    wakes(&worker, store.must(Action::Retry, id)).await
}
