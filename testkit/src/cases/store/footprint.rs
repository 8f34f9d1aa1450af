//! Nothing is left of unique keys, keys, parents, mailboxes, children, follow-ups, tenants, settings or
//! schedules once they are done with.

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
    nothing_is_left_of_a_mailbox_however_its_job_ends,
    nothing_is_left_of_a_parked_job_or_its_marks,
    marks_do_not_pile_up_while_their_job_lives,
    nothing_is_left_of_children_however_they_or_their_caller_end,
    nothing_is_left_of_children_that_took_many_calls_to_cancel,
    nothing_is_left_of_a_follow_up_whether_or_not_it_is_made,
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

async fn nothing_is_left_of_a_mailbox_however_its_job_ends(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        let name = round.to_string();
        for ending in Ending::ALL {
            let doomed = job().unique(1).queue(LAST_QUEUE);
            store.add([doomed.clone()]).await?;
            store.tell(doomed.id, &name, &"1".repeat(5000)).await?;
            ending.end(store, worker, &doomed, NO_TIME).await?;
            store.offer(&message(doomed.id, &name, "1")).await?;
        }
        store.offer(&message(JobId::generate(), &name, "1")).await.map(drop)
    })
    .await
}

async fn nothing_is_left_of_a_parked_job_or_its_marks(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, round| {
        let name = round.to_string();
        store.add([job(), job(), job(), job(), job().unique(1)]).await?;
        let held @ [woken, due, cancelled, deleted, _] = &worker.take().await?;
        worker.end(held.iter().map(|claim| park(claim, [mark(&name, 0), mark("a", 1)]))).await?;
        store.tell(woken.job, &name, "1").await?;
        store.must(Action::Reschedule(Due::At(1)), due.job).await?;
        store.must(Action::Cancel { keep: NO_TIME }, cancelled.job).await?;
        store.must(Action::Delete, deleted.job).await?;
        store.add([job().unique(1).replacing(NO_TIME)]).await.map(drop)
    })
    .await
}

async fn marks_do_not_pile_up_while_their_job_lives(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, [mut claim]) = store.busy_worker().await?;
    let mut footprints = Vec::new();
    for name in ["a", "b", "c"] {
        let next = Next::Park { until: 1, marks: vec![mark(name, 0)] };
        worker.end([settlement(&claim, next)]).await?;
        [claim] = worker.take().await?;
        footprints.push(fixture.backend.footprint().await?);
    }
    assert_eq!(footprints[2], footprints[1]);
    Ok(())
}

/// A child that is kept for no time if its caller's end cancels it.
fn brief_child(id: JobId) -> NewJob {
    let caller = Caller::builder().job(id).name(id.to_string()).cancel(NO_TIME).build();
    job().with(|job| job.caller = Some(caller.into()))
}

async fn nothing_is_left_of_children_however_they_or_their_caller_end(
    fixture: &Fixture,
) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, _| {
        for ending in Ending::ALL {
            let caller = job().unique(1).queue(LAST_QUEUE).priority(-1);
            store.add([caller.clone()]).await?;
            let child = || brief_child(caller.id);
            store.add([child(), child().detached()]).await?;
            let running = worker.take::<2>().await?;
            let first = child().unique(2).queue(LAST_QUEUE);
            store.add([first.clone(), child().unique(2), child(), child().detached()]).await?;
            ending.end(store, worker, &first, NO_TIME).await?;
            ending.end(store, worker, &caller, NO_TIME).await?;
            store.add([child()]).await?;
            // The other children outlive their caller.
            worker.prune_all().await?;
            store.add([child(), child().detached().unique(3), child().unique(3)]).await?;
            worker.end(running.iter().map(requeue)).await?;
            worker.drain(NO_TIME).await?;
        }
        Ok(())
    })
    .await
}

async fn nothing_is_left_of_children_that_took_many_calls_to_cancel(
    fixture: &Fixture,
) -> Result<()> {
    leaves_nothing(fixture, async |store, _, round| {
        let [caller] = store.admit([job()]).await?;
        store.add(many([2, 1200][round], |_| brief_child(caller))).await?;
        store.must(Action::Delete, caller).await
    })
    .await
}

async fn nothing_is_left_of_a_follow_up_whether_or_not_it_is_made(fixture: &Fixture) -> Result<()> {
    leaves_nothing(fixture, async |store, worker, _| {
        let follow_up = FollowUp::builder().queue(QUEUE).kind(KIND).args("1".repeat(5000)).build();
        let doomed = || {
            job()
                .unique(1)
                .queue(LAST_QUEUE)
                .with(|job| job.follow_up = Some(follow_up.clone().into()))
        };
        for ending in Ending::ALL {
            let stored = doomed();
            store.add([stored.clone(), doomed()]).await?;
            store.must(CANCEL, stored.id).await?;
            store.must(Action::RetryWith("1".into()), stored.id).await?;
            ending.end(store, worker, &stored, NO_TIME).await?;
        }
        Ok(())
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
        assert_eq!(worker.fire(firing(&schedule, 2, jobs(1))).await?, 1);
        store.remove_schedule(&schedule.name).await?;
        let stopped = store.worker().await?;
        store.request(stopped.id, Request::Stop).await?;
        store.request(WorkerId::generate(), Request::Stop).await?;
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
