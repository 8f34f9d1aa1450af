//! Reading tenants, and finding their jobs.

use super::support::*;

cases! {
    a_tenants_settings_are_read_back,
    a_tenants_jobs_are_counted_until_they_are_final,
    a_backlog_is_counted_only_to_the_depth_that_is_asked,
    the_running_jobs_with_no_tenant_are_counted,
    tenants_are_read_in_pages_by_their_names_bytes,
    a_listing_finds_a_tenants_jobs_in_every_state,
    a_queues_backlog_includes_its_tenants_jobs,
}

async fn all(store: &Store) -> Result<Vec<StoredTenant>> {
    Ok(store.tenants(QUEUE, "", BATCH, u64::MAX).await?)
}

async fn a_tenants_settings_are_read_back(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let (rate, far) = (Some(Rate::new(100_000, 1000 * HOUR + ms(1))), 1 << 45);
    for name in [NO_TENANT, &"é".repeat(64), "'\" {a}:*"] {
        let mut expected = StoredTenant::unused(name);
        let mut step = async |setting, change: &dyn Fn(&mut StoredTenant)| {
            store.set_for(name, setting).await?;
            change(&mut expected);
            let listed = Some(expected.clone()).filter(|it| *it != StoredTenant::unused(name));
            assert_eq!(all(&store).await?, Vec::from_iter(listed));
            assert_eq!(store.tenant_settings(QUEUE, name).await?, expected);
            assert_eq!(store.tenants(OTHER_QUEUE, "", BATCH, u64::MAX).await?, []);
            assert_eq!(store.queues(&[]).await?, []);
            anyhow::Ok(())
        };
        step(TenantSetting::Hold(Due::At(1)), &|_| {}).await?;
        step(TenantSetting::Weight(1000), &|it| it.weight = 1000).await?;
        step(TenantSetting::Hold(Due::At(far)), &|it| it.held_until = Some(far)).await?;
        step(TenantSetting::Paused(true), &|it| it.paused = true).await?;
        step(TenantSetting::Concurrency(Some(u32::MAX)), &|it| it.concurrency = Some(u32::MAX))
            .await?;
        step(TenantSetting::Rate(rate), &|it| it.rate = rate).await?;
        step(TenantSetting::Paused(false), &|it| (it.paused, it.held_until) = (false, None))
            .await?;
        step(TenantSetting::Weight(1), &|it| it.weight = 1).await?;
        step(TenantSetting::Concurrency(None), &|it| it.concurrency = None).await?;
        step(TenantSetting::Rate(None), &|it| it.rate = None).await?;
    }
    store.set(QueueSetting::TenantConcurrency(Some(5))).await?;
    store.set(QueueSetting::TenantRate(rate)).await?;
    let queue = StoredQueue {
        tenant_concurrency: Some(5),
        tenant_rate: rate,
        ..StoredQueue::unused(QUEUE)
    };
    assert_eq!((store.queues(&[]).await?, all(&store).await?), (vec![queue], vec![]));
    Ok(())
}

/// A job of this tenant in each of [`JobState::ALL`]. No other job may be ready.
async fn in_each_state(store: &Store, worker: &Worker, tenant: &str) -> Result<[JobId; 7]> {
    let own = || job().tenant(tenant);
    let [running, completed, failed, cancelled] = store.admit([own(), own(), own(), own()]).await?;
    store.must(CANCEL, cancelled).await?;
    let [_, completes, fails] = worker.take().await?;
    worker.end([complete(&completes), finish(&fails, Failed, HOUR)]).await?;
    let [waiting, scheduled, ready] =
        store.admit([own().after(&[running]), own().later(), own().priority(-1)]).await?;
    let all = [waiting, scheduled, ready, running, completed, failed, cancelled];
    assert_eq!(store.states(all).await?, JobState::ALL);
    Ok(all)
}

async fn a_tenants_jobs_are_counted_until_they_are_final(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let counted =
        |backlog, running| [StoredTenant { backlog, running, ..StoredTenant::unused("a") }];
    let [waiting, scheduled, ready, _, _, failed, _] = in_each_state(&store, &worker, "a").await?;
    store.add([job().later(), job().tenant("a").queue(OTHER_QUEUE)]).await?;
    assert_eq!(all(&store).await?, counted(3, 1));
    assert_eq!([store.tenant_settings(QUEUE, "a").await?], counted(0, 0));
    store.must(Action::Retry, failed).await?;
    assert_eq!(all(&store).await?, counted(4, 1));
    store.change(&[waiting, scheduled], &[], Action::Delete).await?;
    store.change(&[ready, failed], &[], CANCEL).await?;
    assert_eq!(all(&store).await?, counted(0, 1));
    let next = store.worker().await?;
    next.hand_back(&worker.leave(1).await?).await?;
    assert_eq!(all(&store).await?, counted(1, 0));
    next.drain(HOUR).await?;
    assert_eq!(all(&store).await?, []);
    Ok(())
}

async fn a_backlog_is_counted_only_to_the_depth_that_is_asked(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    in_each_state(&store, &store.worker().await?, "a").await?;
    store.add_for("a", 4).await?;
    for (depth, backlog) in [(1, 1), (3, 3), (7, 7), (8, 7)] {
        let expected = StoredTenant { backlog, running: 1, ..StoredTenant::unused("a") };
        assert_eq!(store.tenants(QUEUE, "", BATCH, depth).await?, [expected]);
    }
    Ok(())
}

async fn the_running_jobs_with_no_tenant_are_counted(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    store.add_for(NO_TENANT, 3).await?;
    store.add_for("a", 2).await?;
    store.add_one(job().later()).await?;
    let claimed = worker.get_in_steps(5, 5).await?;
    let running = |name, running| StoredTenant { running, ..StoredTenant::unused(name) };
    assert_eq!(all(&store).await?, [running(NO_TENANT, 3), running("a", 2)]);
    assert_eq!(store.tenants(QUEUE, "", 1, 1).await?, [running(NO_TENANT, 3)]);
    assert_eq!(store.tenants(QUEUE, " ", 1, 1).await?, [running("a", 2)]);
    assert_eq!(store.tenants(OTHER_QUEUE, "", 1, 1).await?, []);
    store.set_for(NO_TENANT, TenantSetting::Weight(2)).await?;
    let weighted = |jobs| StoredTenant { weight: 2, ..running(NO_TENANT, jobs) };
    assert_eq!(all(&store).await?, [weighted(3), running("a", 2)]);
    assert_eq!(store.tenant_settings(QUEUE, NO_TENANT).await?, weighted(0));
    worker.end(claimed.iter().map(|job| complete(&job.claim))).await?;
    assert_eq!(all(&store).await?, [weighted(0)]);
    Ok(())
}

async fn tenants_are_read_in_pages_by_their_names_bytes(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let names = [NO_TENANT, " ", "B", "a", "a ", "a b", "ab", "z", "é"];
    for (index, name) in names.into_iter().enumerate().rev() {
        match index % 3 {
            0 => store.set_for(name, TenantSetting::Weight(2)).await?,
            1 => drop(store.add_for(name, 2).await?),
            _ => drop(store.add_one(job().tenant(name).later()).await?),
        }
    }
    // Holds that have ended take no room in a page.
    for name in ["A", "C", "D"] {
        store.set_for(name, TenantSetting::Hold(Due::At(1))).await?;
    }
    for (from, first) in [("", 0), (" ", 1), ("A", 2), ("a ", 4), ("y", 7), ("é ", 9)] {
        let page = store.tenants(QUEUE, from, 3, u64::MAX).await?;
        let page = Vec::from_iter(page.iter().map(|tenant| &*tenant.name));
        assert_eq!(page, names[first..names.len().min(first + 3)]);
    }
    Ok(())
}

async fn a_listing_finds_a_tenants_jobs_in_every_state(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let worker = store.worker().await?;
    let own = in_each_state(&store, &worker, "a").await?;
    in_each_state(&store, &worker, "a b").await?;
    let elsewhere = store.add_one(job().tenant("a").queue(OTHER_QUEUE).key("k", 1)).await?;
    store.add(many(30_000, |index| job().tenant(["b", NO_TENANT][index % 2]).later())).await?;

    let of_a = |change: &dyn Fn(&mut Query)| {
        query(|query| {
            query.tenant = Some("a".into());
            change(query);
        })
    };
    // One page does, since the newer jobs of the others are not in the way.
    let found = async |mut query| {
        let (jobs, _) = store.next_page(&mut query).await?;
        anyhow::Ok(Vec::from_iter(jobs.iter().rev().map(|job| job.id)))
    };
    let every = sorted([&own[..], &[elsewhere]].concat());
    assert_eq!(found(of_a(&|_| {})).await?, every);
    assert_eq!(found(of_a(&|query| query.key = Some("k".into()))).await?, [elsewhere]);
    assert_eq!(
        found(of_a(&|query| (query.before, query.limit) = (Some(every[4]), 2))).await?,
        every[2..4]
    );
    for (&state, id) in JobState::ALL.iter().zip(own) {
        let narrow = of_a(&|query| (query.queue, query.states) = (Some(QUEUE.into()), vec![state]));
        assert_eq!(found(narrow).await?, [id], "{state}");
    }
    store.must(Action::Delete, elsewhere).await?;
    assert_eq!(found(of_a(&|_| {})).await?, every[..7]);
    Ok(())
}

async fn a_queues_backlog_includes_its_tenants_jobs(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let rare =
        job().tenant("held").priority(-3).due(Due::At(5)).with(|job| job.kind = "rare".into());
    let mut ready = store.admit([rare, job().tenant("a").due(Due::At(9))]).await?;
    ready.reverse();
    store.set_for("held", TenantSetting::Paused(true)).await?;
    let worker = store.worker_with(|info| info.kinds = vec!["none".into()]).await?;
    for _ in 0..2 {
        let queue = StoredQueue { oldest_ready: Some(5), ..StoredQueue::unused(QUEUE) };
        assert_eq!(store.queues(&[]).await?, [queue]);
        assert_eq!(sorted(store.kinds(QUEUE).await?.names), ["rare", KIND]);
        assert_eq!(store.sorted_counts().await?, [count(QUEUE, Ready, 2)]);
        assert_eq!(store.listed(|query| query.states = vec![Ready]).await?, ready);
        assert_eq!(worker.claim(9).await?, []);
    }
    assert_eq!(store.check_all(None).await?, []);
    store.change(&ready, &[], CANCEL).await?;
    assert_eq!((store.queues(&[]).await?, store.kinds(QUEUE).await?.names), (vec![], vec![]));
    Ok(())
}
