//! Nothing is left of unique keys, keys, parents, tenants, settings or schedules once they are done with.

use std::time::Duration;

use super::support::*;

cases! {
    nothing_is_left_of_a_unique_key_however_its_holder_ends,
    nothing_is_left_of_a_window_that_has_passed,
    nothing_is_left_of_a_key_however_its_jobs_end,
    nothing_is_left_of_a_family_however_it_ends,
    nothing_is_left_of_a_journal_or_of_long_arguments,
    nothing_is_left_of_a_dependant_that_failed,
    nothing_is_left_of_an_unblocking_that_took_many_calls,
    nothing_is_left_of_settings_that_were_taken_back,
    nothing_is_left_of_a_tenant_however_its_job_ends,
    nothing_is_left_of_a_tenants_hold_rate_or_settings,
    a_rate_does_not_remember_old_claims,
    nothing_is_left_of_a_schedule_or_a_stop_request,
}

const NO_TIME: Duration = Duration::ZERO;

/// Checks that a second use, under new names, leaves no more behind than the first. A store may
/// keep something for each queue and kind that it has seen.
async fn leaves_nothing(
    fixture: &Fixture,
    work: impl AsyncFn(&Store, &Worker, usize) -> Result<()>,
) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let mut footprints = Vec::new();
    for round in 0..2 {
        work(&store, &worker, round).await?;
        worker.drain(NO_TIME).await?;
        worker.rescue(None, BATCH).await?;
        worker.prune_all().await?;
        assert_eq!(store.counts(&[]).await?, []);
        footprints.push(fixture.backend.footprint().await?);
    }
    assert_eq!(footprints[1], footprints[0]);
    Ok(())
}

async fn nothing_is_left_of_a_unique_key_however_its_holder_ends(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        for (index, ending) in Ending::ALL.into_iter().enumerate() {
            let holder = job().unique(round * 100 + index).queue(LAST_QUEUE);
            store.add([holder.clone(), job().unique(round * 100 + index)]).await?;
            ending.end(store, worker, &holder, NO_TIME).await?;
        }
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_a_window_that_has_passed(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        let brief = |index: usize| job().unique(round * 100 + index).window(ms(5));
        let [_, deleted] = store.admit([brief(0), brief(1)]).await?;
        store.must(Action::Delete, deleted).await?;
        let long = brief(2).window(HOUR);
        store.add([long, job().unique(round * 100 + 2).replacing(NO_TIME)]).await?;
        worker.let_pass(ms(5)).await.map(drop)
    })
    .await
}

async fn nothing_is_left_of_a_key_however_its_jobs_end(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        for ending in Ending::ALL {
            let keyed = || job().key(&format!("{ending:?} {round}"), 1);
            let last = keyed().unique(1).queue(LAST_QUEUE);
            let [a, b, c, _] = store.admit([keyed(), keyed(), keyed(), last.clone()]).await?;
            store.must(Action::Delete, c).await?;
            store.change(&[b, a], &[], Action::Cancel { keep: NO_TIME }).await?;
            ending.end(store, worker, &last, NO_TIME).await?;
        }
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_a_family_however_it_ends(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        for ending in Ending::ALL {
            let middle = job().unique(1).queue(LAST_QUEUE);
            let parents = store.admit([middle.clone(), job()]).await?;
            let child = || job().after_or(&parents, Some(NO_TIME)).key(&round.to_string(), 1);
            let anyway = job().after_any_end_of(&parents);
            let [kept, deleted, retried, _] =
                store.admit([child(), child(), child(), anyway]).await?;
            store.admit([job().after_or(&[kept, deleted], Some(NO_TIME))]).await?;
            store.must(Action::Delete, deleted).await?;
            store.must(CANCEL, retried).await?;
            store.must(Action::Retry, retried).await?;
            ending.end(store, worker, &middle, NO_TIME).await?;
            worker.prune_all().await?;
        }
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_an_unblocking_that_took_many_calls(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, _, round| {
        let [parent] = store.admit([job()]).await?;
        let width = [2, 1200][round];
        store.add(many(width, |_| job().after_or(&[parent], Some(NO_TIME)))).await?;
        store.must(Action::Delete, parent).await
    })
    .await
}

async fn nothing_is_left_of_settings_that_were_taken_back(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        for queue in [QUEUE, &format!("unused {round}")] {
            store.configure(queue, QueueSetting::Concurrency(Some(2))).await?;
            store.configure(queue, QueueSetting::Rate(Some(Rate::new(100, HOUR)))).await?;
            store.add(jobs(1 + 5 * round)).await?;
            worker.drain(NO_TIME).await?;
            store.configure(queue, QueueSetting::Paused(true)).await?;
            store.configure(queue, QueueSetting::Rate(None)).await?;
            store.configure(queue, QueueSetting::Concurrency(None)).await?;
            store.configure(queue, QueueSetting::Paused(false)).await?;
        }
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_a_tenant_however_its_job_ends(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        for (index, ending) in Ending::ALL.into_iter().enumerate() {
            let doomed = job().unique(index).queue(LAST_QUEUE).start_by(Due::After(HOUR));
            let doomed = doomed.tenant(&format!("tenant {round} {index}"));
            store.add_one(doomed.clone()).await?;
            ending.end(store, worker, &doomed, NO_TIME).await?;
        }
        // No claim ever looks at these.
        let unserved =
            || job().tenant(&format!("tenant {round}")).queue(&format!("unserved {round}"));
        let [deleted, _] =
            store.admit([unserved(), unserved().priority(1).start_by(Due::At(1))]).await?;
        store.must(Action::Delete, deleted).await?;
        assert_eq!(worker.cancel_late(NO_TIME, BATCH).await?, 1);
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_a_tenants_hold_rate_or_settings(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        let [held, paused, rated] =
            ["held", "paused", "rated"].map(|name| format!("{name} {round}"));
        store.set(QueueSetting::TenantRate(Some(Rate::new(5, ms(5))))).await?;
        store.set_for(&held, TenantSetting::Hold(Due::After(ms(5)))).await?;
        store.set_for(&paused, TenantSetting::Paused(true)).await?;
        let closed = store.add_for(&paused, 2).await?;
        store.add([job().tenant(&rated), job().priority(round as i16)]).await?;
        let claims = worker.take::<2>().await?;
        worker.end(claims.iter().map(|claim| finish(claim, Completed, NO_TIME))).await?;
        assert_eq!(worker.claim(9).await?, []);
        store.change(&closed, &[], Action::Delete).await?;
        store.set_for(&paused, TenantSetting::Paused(false)).await?;
        worker.let_pass(ms(20) + AHEAD_WAIT).await.map(drop)
    })
    .await
}

async fn a_rate_does_not_remember_old_claims(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        store.set(QueueSetting::Rate(Some(Rate::new(2, ms(5))))).await?;
        for _ in 0..3 + 5 * round {
            store.add(jobs(2)).await?;
            worker.let_pass(ms(5)).await?;
            let held = worker.take::<2>().await?;
            worker.end(held.iter().map(|claim| finish(claim, Completed, NO_TIME))).await?;
        }
        // A store may forget them by itself, and must have done so by the count either way.
        worker.let_pass(ms(20)).await.map(drop)
    })
    .await
}

async fn nothing_is_left_of_a_schedule_or_a_stop_request(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        let schedule = schedule(&round.to_string(), 1);
        store.put_schedule(&schedule).await?;
        assert!(worker.fire(firing(&schedule, 2, jobs(1))).await?);
        store.remove_schedule(&schedule.name).await?;
        let stopped = store.worker().await?;
        store.request_stop(stopped.id).await?;
        store.request_stop(WorkerId::generate()).await?;
        Ok(stopped.leave(1).await.map(drop)?)
    })
    .await
}

async fn nothing_is_left_of_a_journal_or_of_long_arguments(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, _| {
        let long = || job_with(|job| job.args = "1".repeat(5000));
        let repeated = long();
        store.add([repeated.clone(), long().unique(1), long().unique(1)]).await?;
        store.add([repeated]).await?;
        let held = worker.take::<2>().await?;
        for replaces in [false, false, true, false] {
            let entries = held.iter().map(|claim| Entry { replaces, ..entry(claim, "1") });
            accepted(&worker.send(|ask| ask.entries.extend(entries)).await?.refusals)?;
        }
        worker.end(held.iter().map(requeue)).await?;
        store.must(Action::Delete, held[0].job).await
    })
    .await
}

async fn nothing_is_left_of_a_dependant_that_failed(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, _| {
        let [parent] = store.admit([job()]).await?;
        let [_, deleted] = store.admit([job().after(&[parent]), job().after(&[parent])]).await?;
        store.must(CANCEL, deleted).await?;
        for state in [Completed, Failed] {
            let [held] = worker.take().await?;
            worker.end([finish(&held, state, NO_TIME)]).await?;
        }
        worker.prune_all().await?;
        store.must(Action::Delete, deleted).await
    })
    .await
}
