//! A tenant that is paused, held or at a limit gets no claims, and the others get them instead.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::support::*;

cases! {
    a_closed_tenant_leaves_every_claim_to_the_others,
    a_closed_tenant_saves_up_no_turns,
    a_hold_ends_by_itself_and_never_gets_shorter,
    a_hold_binds_jobs_that_come_later_and_only_in_its_queue,
    a_suspect_obeys_its_tenant,
    a_closed_tenants_suspects_hide_no_other,
    a_tenants_own_limit_replaces_the_default,
    only_running_jobs_count_against_a_tenants_concurrency,
    every_settlement_opens_a_full_tenant_and_wakes_workers,
    a_change_opens_a_closed_tenant_and_wakes_workers,
    a_rate_counts_across_a_tenants_lanes_and_its_empty_times,
    a_rate_opens_its_tenant_after_its_period,
    a_claim_ahead_counts_against_a_rate_for_longer,
    a_mistaken_rate_is_forgotten_after_one_new_period,
    the_queues_own_settings_bind_all_its_tenants,
    simultaneous_claims_keep_every_tenants_limits,
    over_a_thousand_closed_tenants_hide_no_open_one,
}

fn rate(jobs: u32, period: Duration) -> Option<Rate> {
    Some(Rate::new(jobs, period))
}

const HELD: TenantSetting = TenantSetting::Hold(Due::After(HOUR));

async fn a_closed_tenant_leaves_every_claim_to_the_others(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let rows = [
        ("paused", TenantSetting::Paused(true), 0),
        ("held", HELD, 0),
        ("full", TenantSetting::Concurrency(Some(2)), 2),
        ("slow", TenantSetting::Rate(rate(3, HOUR)), 3),
        (NO_TENANT, TenantSetting::Concurrency(Some(1)), 1),
    ];
    for (tenant, setting, allowed) in rows {
        store.add(many(20, |_| job().tenant(tenant).priority(5))).await?;
        store.set_for(tenant, setting).await?;
        store.add_for("open", 30 - allowed).await?;
        let claimed = worker.get_in_steps(30, 15).await?;
        assert_eq!((share(&claimed, tenant), share(&claimed, "open")), (allowed, 30 - allowed));
        assert_eq!(worker.get(9).await?, []);
    }
    assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 94), count(QUEUE, Running, 150)]);
    assert_eq!(store.kinds(QUEUE).await?.names, [KIND]);
    Ok(())
}

async fn a_closed_tenant_saves_up_no_turns(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.add_for("b", 300).await?;
    for tenant in ["a", NO_TENANT] {
        store.add_for(tenant, 50).await?;
        worker.get(4).await?;
        store.set_for(tenant, HELD).await?;
        assert_eq!(share(&worker.get_in_steps(60, 20).await?, "b"), 60);
        store.set_for(tenant, TenantSetting::Paused(false)).await?;
        let had = share(&worker.get_in_steps(20, 4).await?, tenant);
        ensure!((9..=11).contains(&had), "{tenant:?} had {had} of 20");
        store.set_for(tenant, TenantSetting::Paused(true)).await?;
    }
    Ok(())
}

async fn a_hold_ends_by_itself_and_never_gets_shorter(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.add([job().tenant("long"), job().tenant("short"), job()]).await?;
    store.set_for("long", HELD).await?;
    let end = worker.now().await? + 300;
    for tenant in ["long", "short", NO_TENANT] {
        store.set_for(tenant, TenantSetting::Hold(Due::At(end))).await?;
    }
    let mut claimed = Vec::new();
    until("the holds to end", async || {
        let reply = worker.ask(9).await?;
        claimed.extend(reply.claimed);
        ensure!(claimed.len() == 2 || reply.next_due.is_some_and(|wait| wait <= ms(300)));
        Ok(claimed.len() >= 2)
    })
    .await?;
    assert!(claimed.iter().all(|job| job.claim.claimed_at >= end && job.tenant != "long"));
    Ok(())
}

async fn a_hold_binds_jobs_that_come_later_and_only_in_its_queue(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for tenant in [NO_TENANT, "a"] {
        store.set_for(tenant, HELD).await?;
        for priority in [0, 1] {
            store.add_one(job().tenant(tenant).priority(priority)).await?;
            let elsewhere = store.add_one(job().tenant(tenant).queue(OTHER_QUEUE)).await?;
            let both = vec![want(QUEUE, 9), want(OTHER_QUEUE, 9)];
            assert_eq!(ids(&claims(&worker.send(|ask| ask.wants = both).await?)), [elsewhere]);
        }
    }
    Ok(())
}

async fn a_suspect_obeys_its_tenant(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let [held, slow] = store.admit([job().tenant("held"), job().tenant("slow")]).await?;
    let suspects = worker.take::<2>().await?;
    worker.end(suspects.iter().map(|claim| Settlement { suspect: true, ..requeue(claim) })).await?;
    store.set_for("held", HELD).await?;
    store.set_for("slow", TenantSetting::Rate(rate(1, HOUR))).await?;
    store.add_for("slow", 2).await?;
    let open = store.add_one(job().tenant("open")).await?;
    let claim = async || {
        let reply = worker.send(|ask| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9)], true));
        anyhow::Ok(ids(&claims(&reply.await?)))
    };
    assert_eq!(claim().await?, [slow, open]);
    assert_eq!(claim().await?, []);
    store.set_for("held", TenantSetting::Paused(false)).await?;
    assert_eq!(worker.claim(9).await?, []);
    assert_eq!(claim().await?, [held]);
    Ok(())
}

async fn a_closed_tenants_suspects_hide_no_other(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    for (tenant, count) in [("held", BATCH), ("held", 100), ("open", 1)] {
        store.add_for(tenant, count).await?;
        let claims = worker.claim(count).await?;
        worker
            .end(claims.iter().map(|claim| Settlement { suspect: true, ..requeue(claim) }))
            .await?;
    }
    store.set_for("held", HELD).await?;
    let reply =
        worker.send(|ask| (ask.wants, ask.take_suspect) = (vec![want(QUEUE, 9)], true)).await?;
    assert_eq!((reply.claimed.len(), share(&reply.claimed, "open")), (1, 1));
    Ok(())
}

async fn a_tenants_own_limit_replaces_the_default(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.set(QueueSetting::TenantConcurrency(Some(3))).await?;
    store.set(QueueSetting::TenantRate(rate(4, HOUR))).await?;
    store.add(jobs(9)).await?;
    assert_eq!(worker.get(9).await?.len(), 3);

    store.set_for("fewer", TenantSetting::Concurrency(Some(1))).await?;
    store.set_for("more", TenantSetting::Concurrency(Some(8))).await?;
    store.set_for("most", TenantSetting::Concurrency(Some(u32::MAX))).await?;
    store.set_for("most", TenantSetting::Rate(rate(6, HOUR))).await?;
    let tenants = [NO_TENANT, "usual", "fewer", "more", "most"];
    for tenant in tenants {
        store.add_for(tenant, 9).await?;
    }
    let claimed = worker.get(99).await?;
    assert_eq!(tenants.map(|tenant| share(&claimed, tenant)), [0, 3, 1, 4, 6]);
    store.set_for("fewer", TenantSetting::Concurrency(None)).await?;
    assert_eq!(worker.get(99).await?.len(), 2);
    Ok(())
}

async fn only_running_jobs_count_against_a_tenants_concurrency(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (worker, gone) = (store.worker().await?, store.worker().await?);
    store.add_for("a", 9).await?;
    store.add_one(job().tenant("a").queue(OTHER_QUEUE)).await?;
    worker.send(|ask| ask.wants = vec![want(OTHER_QUEUE, 1)]).await?;
    // Jobs that were claimed before the limit count too, and so do those of a worker that is gone.
    gone.take::<1>().await?;
    let orphans = gone.leave(1).await?;
    store.set_for("a", TenantSetting::Concurrency(Some(2))).await?;
    let claimed = worker.claim(9).await?;
    assert_eq!(claimed.len(), 1);
    worker.end([settlement(&claimed[0], Next::Schedule(HOUR))]).await?;
    assert_eq!(worker.claim(9).await?.len(), 1);
    worker.hand_back(&orphans).await?;
    assert_eq!(ids(&worker.claim(9).await?), [orphans[0].claim.job]);
    Ok(())
}

async fn every_settlement_opens_a_full_tenant_and_wakes_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::TenantConcurrency(Some(1))).await?;
    let (worker, other) = (store.worker().await?, sleeper(fixture).await?);
    for tenant in ["a", NO_TENANT] {
        store.add_for(tenant, 5).await?;
        let [mut held] = worker.take().await?;
        for end in [complete, requeue, |claim: &Claim| finish(claim, Failed, HOUR)] {
            assert_eq!(other.claim(9).await?, []);
            wakes(&other, worker.end([end(&held)])).await?;
            [held] = worker.take().await?;
        }
        assert_eq!(other.claim(9).await?, []);
        let both = worker.send(|ask| {
            (ask.settlements, ask.wants) = (vec![complete(&held)], vec![want(QUEUE, 9)])
        });
        assert_eq!(share(&both.await?.claimed, tenant), 1);
    }
    Ok(())
}

async fn a_change_opens_a_closed_tenant_and_wakes_workers(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = sleeper(fixture).await?;
    let own = |setting| QueueSetting::Tenant("a".into(), setting);
    let resume = own(TenantSetting::Paused(false));
    let rows = [
        (own(TenantSetting::Paused(true)), resume.clone()),
        (own(HELD), resume),
        (own(TenantSetting::Concurrency(Some(1))), own(TenantSetting::Concurrency(None))),
        (own(TenantSetting::Rate(rate(1, HOUR))), own(TenantSetting::Rate(None))),
        (QueueSetting::TenantConcurrency(Some(1)), QueueSetting::TenantConcurrency(None)),
        (QueueSetting::TenantRate(rate(1, HOUR)), QueueSetting::TenantRate(rate(9, HOUR))),
    ];
    for (close, open) in rows {
        store.set(close.clone()).await?;
        store.add_for("a", 3).await?;
        let first = worker.get(9).await?.len();
        store.set(close.clone()).await?;
        ensure!(first <= 1 && worker.get(9).await?.is_empty(), "{close:?}");
        wakes(&worker, store.set(open)).await?;
        assert_eq!(worker.get(9).await?.len(), 3 - first, "{close:?}");
    }
    Ok(())
}

async fn a_rate_counts_across_a_tenants_lanes_and_its_empty_times(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::TenantRate(rate(3, HOUR))).await?;
    let worker = store.worker().await?;
    for tenant in ["a", NO_TENANT] {
        store.add_for(tenant, 1).await?;
        let [claim] = worker.take().await?;
        worker.end([finish(&claim, Completed, Duration::ZERO)]).await?;
        worker.prune_all().await?;
        store.add(many(5, |index| job().tenant(tenant).priority(index as i16))).await?;
        assert_eq!(worker.get(9).await?.len(), 2);
    }
    Ok(())
}

/// When the tenant's next `count` jobs were claimed.
async fn claim_times(worker: &Worker, count: usize, ahead: usize) -> Result<Vec<UnixMs>> {
    let mut times = Vec::new();
    until("the rate to allow them", async || {
        let reply = worker.send(|ask| ask.wants = vec![Want { ahead, ..want(QUEUE, 1) }]).await?;
        let told = reply.next_due.is_some_and(|wait| wait <= ms(250));
        ensure!(told || !reply.claimed.is_empty(), "the next is due in {:?}", reply.next_due);
        times.extend(reply.claimed.iter().map(|job| job.claim.claimed_at));
        Ok(times.len() >= count)
    })
    .await?;
    Ok(times)
}

async fn a_rate_opens_its_tenant_after_its_period(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set_for("a", TenantSetting::Rate(rate(3, ms(100)))).await?;
    store.add_for("a", 10).await?;
    let times = claim_times(&store.worker().await?, 10, 0).await?;
    ensure!(times.windows(4).all(|span| span[3] - span[0] >= 100), "{times:?}");
    Ok(())
}

async fn a_claim_ahead_counts_against_a_rate_for_longer(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set_for("a", TenantSetting::Rate(rate(3, ms(50)))).await?;
    store.add_for("a", 9).await?;
    let times = claim_times(&store.worker().await?, 9, 20).await?;
    assert_eq!(times[0], times[2]);
    ensure!(times.windows(4).all(|span| span[3] - span[0] >= 50 + millis(AHEAD_WAIT)), "{times:?}");
    Ok(())
}

async fn a_mistaken_rate_is_forgotten_after_one_new_period(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.set(QueueSetting::TenantRate(rate(5, HOUR))).await?;
    store.add_for("a", 7).await?;
    assert_eq!(worker.get(9).await?.len(), 5);
    store.set(QueueSetting::TenantRate(rate(1, ms(50)))).await?;
    claim_times(&worker, 2, 0).await.map(drop)
}

async fn the_queues_own_settings_bind_all_its_tenants(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.add(many(30, |index| job().tenant(["a", "b", NO_TENANT][index % 3]))).await?;
    let claim = async || {
        let reply =
            worker.send(|ask| ask.wants = vec![Want { ahead: 9, ..want(QUEUE, 9) }]).await?;
        anyhow::Ok((reply.claimed.len(), reply.next_due))
    };
    store.set(QueueSetting::Paused(true)).await?;
    assert_eq!(claim().await?, (0, None));
    store.set(QueueSetting::Paused(false)).await?;
    store.set(QueueSetting::Concurrency(Some(4))).await?;
    assert_eq!((claim().await?.0, claim().await?.0), (4, 0));
    store.set(QueueSetting::Concurrency(None)).await?;
    store.set(QueueSetting::Rate(rate(10, HOUR))).await?;
    assert_eq!((claim().await?.0, claim().await?.0), (9, 1));
    assert!(claim().await?.1.is_some_and(|wait| wait > HOUR / 2));
    Ok(())
}

async fn simultaneous_claims_keep_every_tenants_limits(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::TenantConcurrency(Some(7))).await?;
    store.set_for("slow", TenantSetting::Rate(rate(4, HOUR))).await?;
    let tenants = ["a", "b", "slow", NO_TENANT];
    store
        .add(many(200, |index| job().tenant(tenants[index % 4]).priority(index as i16 % 3)))
        .await?;
    let workers =
        try_join_all((0..5).map(async |_| Store::open(fixture).await?.worker().await)).await?;
    let mut claimed = Vec::new();
    until("the limits to be reached", async || {
        let replies = try_join_all(workers.iter().map(|worker| worker.ask(4))).await?;
        let before = claimed.len();
        claimed.extend(replies.into_iter().flat_map(|reply| reply.claimed));
        Ok(before >= 25)
    })
    .await?;
    assert_eq!(tenants.map(|tenant| share(&claimed, tenant)), [7, 7, 4, 7]);
    Ok(())
}

async fn over_a_thousand_closed_tenants_hide_no_open_one(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    store.set(QueueSetting::TenantRate(rate(1, HOUR))).await?;
    store.add(many(2400, |index| job().tenant(&format!("t{}", index % 1200)))).await?;
    let worker = store.worker().await?;
    worker.get_in_steps(1200, 600).await?;
    let open = store.add_one(job().tenant("z").priority(-1)).await?;
    assert_eq!(Vec::from_iter(worker.get(9).await?.iter().map(|job| job.claim.job)), [open]);
    store.set(QueueSetting::TenantRate(None)).await?;
    worker.get_in_steps(1200, 600).await.map(drop)
}
