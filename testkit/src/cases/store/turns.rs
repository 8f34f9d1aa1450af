//! The tenants that have work share a queue's claims, and none can starve another.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::support::*;

cases! {
    one_tenant_fills_a_claim_in_its_own_order,
    tenants_share_by_weight_in_claims_of_any_size,
    a_new_weight_applies_to_the_backlog,
    workers_take_turns_together,
    simultaneous_claims_keep_the_turns,
    a_new_tenant_waits_for_no_backlog,
    a_new_tenant_waits_for_no_backlog_among_hundreds_of_tenants,
    hundreds_of_tenants_share_large_claims,
    a_stop_puts_no_backlog_in_front_of_a_new_tenant,
    a_tenant_gets_its_turn_however_its_job_becomes_ready,
    a_stream_of_new_tenants_starves_no_backlog,
    tenants_that_run_out_leave_their_share_to_the_rest,
    priority_comes_before_turns,
    a_higher_priority_does_not_upset_the_turns_of_a_lower,
    a_tenant_has_one_share_however_many_kinds_it_uses,
    workers_of_other_kinds_do_not_upset_the_turns,
    a_claim_that_is_cut_short_takes_no_further_turn,
    a_repeated_exchange_gives_the_same_jobs_and_takes_no_turn,
    a_job_that_its_key_lets_through_goes_behind_other_keys,
}

const OTHER_KIND: &str = "print";

async fn backlogs(fixture: &Fixture, weights: &[(&str, u32)], jobs: usize) -> Result<Store> {
    let store = Store::open(fixture).await?;
    for &(tenant, weight) in weights {
        store.set_for(tenant, TenantSetting::Weight(weight)).await?;
        store.add_for(tenant, jobs).await?;
    }
    Ok(store)
}

/// Checks every span of the claims, for each two tenants.
fn check_shares(claimed: &[ClaimedJob], weights: &[(&str, u32)]) -> Result<()> {
    for (&(a, of_a), &(b, of_b)) in weights.iter().flat_map(|a| weights.iter().map(move |b| (a, b)))
    {
        let (mut lead, mut least) = (0_i64, 0);
        for job in claimed {
            lead += i64::from(job.tenant == a) * i64::from(of_b)
                - i64::from(job.tenant == b) * i64::from(of_a);
            least = least.min(lead);
            let order = || Vec::from_iter(claimed.iter().map(|job| &job.tenant));
            ensure!(
                lead - least <= 3 * i64::from(of_a * of_b),
                "{a:?} left {b:?} behind: {:?}",
                order()
            );
        }
    }
    Ok(())
}

/// Claims until the job comes, and checks that no tenant had more than twice its weight before it.
async fn comes_soon(
    worker: &Worker,
    id: JobId,
    step: usize,
    weights: &[(&str, u32)],
) -> Result<()> {
    let mut shares = BTreeMap::new();
    loop {
        for job in worker.get_in_steps(step, step).await? {
            if job.claim.job == id {
                return Ok(());
            }
            let weight = weights.iter().find(|(name, _)| *name == job.tenant).map_or(1, |it| it.1);
            let share = shares.entry(job.tenant.clone()).or_insert(0);
            *share += 1;
            ensure!(*share <= 2 * weight, "tenant {:?} had {share} jobs first", job.tenant);
        }
    }
}

async fn one_tenant_fills_a_claim_in_its_own_order(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let mut expected = store.add_for("a", 150).await?;
    expected.insert(0, store.add_one(job().tenant("a").due(Due::At(5))).await?);
    let claimed = store.worker().await?.get(BATCH).await?;
    assert_eq!(Vec::from_iter(claimed.iter().map(|job| job.claim.job)), expected);
    assert_eq!(share(&claimed, "a"), 151);
    assert_eq!(store.read(expected[0]).await?.tenant, "a");
    Ok(())
}

async fn tenants_share_by_weight_in_claims_of_any_size(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), (NO_TENANT, 2), ("é \"'{b}", 1), ("c", 7)];
    let worker = backlogs(fixture, &weights, 500).await?.worker().await?;
    let mut claimed = Vec::new();
    for (count, step) in [(50, 1), (30, 3), (400, 400), (130, 13)] {
        claimed.extend(worker.get_in_steps(count, step).await?);
    }
    check_shares(&claimed, &weights)
}

async fn a_new_weight_applies_to_the_backlog(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("a", 1), ("b", 1000)], 300).await?;
    let worker = store.worker().await?;
    assert!(share(&worker.get(50).await?, "b") >= 48);
    store.set_for("a", TenantSetting::Weight(4)).await?;
    store.set_for("b", TenantSetting::Weight(1)).await?;
    check_shares(&worker.get_in_steps(200, 20).await?, &[("a", 4), ("b", 1)])
}

async fn workers_take_turns_together(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), ("b", 1), ("c", 2), (NO_TENANT, 1)];
    backlogs(fixture, &weights, 30).await?;
    let mut claimed = Vec::new();
    // Each is new, as after a deploy.
    for _ in 0..12 {
        let worker = Store::open(fixture).await?.worker().await?;
        claimed.extend(worker.get_in_steps(2, 1).await?);
    }
    check_shares(&claimed, &weights)
}

async fn simultaneous_claims_keep_the_turns(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), ("b", 1), ("c", 2), (NO_TENANT, 1)];
    backlogs(fixture, &weights, 200).await?;
    let claim = async |_| {
        let (worker, mut claimed) = (Store::open(fixture).await?.worker().await?, Vec::new());
        until("fifty jobs", async || {
            claimed.extend(worker.ask((50 - claimed.len()).min(3)).await?.claimed);
            Ok(claimed.len() == 50)
        })
        .await?;
        anyhow::Ok((worker, claimed))
    };
    let all = try_join_all((0..4).map(claim)).await?;
    let claimed = Vec::from_iter(all.iter().flat_map(|(_, claimed)| claimed.clone()));
    for (tenant, weight) in weights {
        let had = share(&claimed, tenant);
        ensure!(had.abs_diff(40 * weight as usize) <= 3 * weight as usize, "{tenant:?} had {had}");
    }
    Ok(())
}

async fn a_new_tenant_waits_for_no_backlog(fixture: &Fixture) -> Result<()> {
    let weights = [(NO_TENANT, 1), ("m", 5)];
    let store = backlogs(fixture, &weights[..1], 2000).await?;
    let worker = store.worker().await?;
    for (round, (name, step)) in [("z", 1), ("a", 1), ("z", 40), ("a", 7)].into_iter().enumerate() {
        worker.get_in_steps(100 + round, 100).await?;
        comes_soon(&worker, store.add_for(name, 1).await?[0], step, &weights).await?;
        store.set_for("m", TenantSetting::Weight(5)).await?;
        store.add_for("m", 300).await?;
    }
    // The jobs with no tenant are a new tenant too, once they have run out.
    worker.get_in_steps(2000, BATCH).await?;
    while !worker.get(BATCH).await?.is_empty() {}
    store.add_for("m", 100).await?;
    worker.get(50).await?;
    comes_soon(&worker, store.add_one(job()).await?, 1, &weights).await
}

async fn hundreds(fixture: &Fixture, each: usize) -> Result<(Store, Worker)> {
    let store = Store::open(fixture).await?;
    store.add(many(250 * each, |index| job().tenant(&format!("t{}", index % 250)))).await?;
    let worker = store.worker().await?;
    Ok((store, worker))
}

async fn a_new_tenant_waits_for_no_backlog_among_hundreds_of_tenants(
    fixture: &Fixture,
) -> Result<()> {
    let (store, worker) = hundreds(fixture, 22).await?;
    let first = worker.get(BATCH).await?;
    assert!((0..250).all(|tenant| share(&first[..500], &format!("t{tenant}")) > 0));
    worker.get_in_steps(1200, 600).await?;
    comes_soon(&worker, store.add_for("z", 1).await?[0], 600, &[]).await?;
    worker.get_in_steps(1200, 600).await?;
    comes_soon(&worker, store.add_one(job()).await?, 600, &[]).await
}

async fn hundreds_of_tenants_share_large_claims(fixture: &Fixture) -> Result<()> {
    let (store, worker) = hundreds(fixture, 30).await?;
    store.set_for("heavy", TenantSetting::Weight(50)).await?;
    store.add_for("heavy", 1500).await?;
    let claimed = worker.get_in_steps(4800, 300).await?;
    let mut shares = Vec::from_iter((0..250).map(|tenant| share(&claimed, &format!("t{tenant}"))));
    shares.push(share(&claimed, "heavy") / 50);
    shares.sort();
    ensure!(shares[250] - shares[0] <= 3 + 300 / 10, "{shares:?}");
    Ok(())
}

async fn a_stop_puts_no_backlog_in_front_of_a_new_tenant(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("a", 1)], 200).await?;
    let (stopping, next) = (store.worker().await?, store.worker().await?);
    let held = stopping.claim(100).await?;
    let id = store.add_for("b", 1).await?[0];
    let claimed = stopping.claim(3).await?;
    assert!(ids(&claimed).contains(&id));
    stopping.end(held[..50].iter().chain(&claimed).map(requeue)).await?;
    next.hand_back(&stopping.leave(BATCH).await?).await?;

    let again = next.claim(3).await?;
    assert!(ids(&again).contains(&id));
    // The others are in their old places among their tenant's jobs.
    assert_eq!(Vec::from_iter(ids(&again).into_iter().filter(|job| *job != id)), ids(&held[..2]));
    Ok(())
}

async fn a_tenant_gets_its_turn_however_its_job_becomes_ready(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("a", 1)], 200).await?;
    let worker = store.worker().await?;
    let soon = async |id| comes_soon(&worker, id, 1, &[]).await;
    let blocker = || job().queue(OTHER_QUEUE).key("line", 1);

    let delayed = store.add_one(job().tenant("delayed").due(Due::After(ms(20)))).await?;
    worker.let_pass(ms(20)).await?;
    soon(delayed).await?;

    let moved = store.add_one(job().tenant("moved").later()).await?;
    store.must(Action::Reschedule(Due::At(0)), moved).await?;
    soon(moved).await?;

    let retried = store.add_one(job().tenant("retried")).await?;
    store.must(CANCEL, retried).await?;
    worker.get(5).await?;
    store.must(Action::Retry, retried).await?;
    soon(retried).await?;

    let first = blocker();
    let dependant = job().tenant("dependant").after_any_end_of(&[first.id]);
    let [first, dependant] = store.admit([first, dependant]).await?;
    store.must(CANCEL, first).await?;
    soon(dependant).await?;

    let [first, keyed] = store.admit([blocker(), job().tenant("keyed").key("line", 1)]).await?;
    store.must(Action::Delete, first).await?;
    soon(keyed).await?;

    soon(store.add_one(job().tenant("unique").unique(1)).await?).await?;

    let (schedule, tick) = (schedule("ticks", 1), job().tenant("periodic").due(Due::At(1)));
    store.put_schedule(&schedule).await?;
    assert_eq!(worker.fire(firing(&schedule, 2, vec![tick.clone()])).await?, 1);
    soon(tick.id).await?;

    let snoozed = store.add_one(job().tenant("snoozed").priority(1)).await?;
    let [claim] = worker.take().await?;
    worker.end([settlement(&claim, Next::Schedule(Duration::ZERO))]).await?;
    soon(snoozed).await
}

async fn a_stream_of_new_tenants_starves_no_backlog(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("z", 1), (NO_TENANT, 1)], 50).await?;
    let (worker, mut claimed) = (store.worker().await?, Vec::new());
    for number in 0..40 {
        store.add_for(&format!("new {number:02}"), 1).await?;
        claimed.extend(worker.get(1).await?);
    }
    let shares = ["z", NO_TENANT].map(|tenant| share(&claimed, tenant));
    ensure!(shares.iter().all(|share| (3..=12).contains(share)), "{shares:?}");
    Ok(())
}

async fn tenants_that_run_out_leave_their_share_to_the_rest(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("a", 1), ("b", 1)], 400).await?;
    store.set_for("few", TenantSetting::Weight(1000)).await?;
    store.add_for("few", 3).await?;
    store.add(many(197, |number| job().tenant(&format!("one {number}")))).await?;
    let removed = store.add_for("cancelled", 2).await?;
    store.change(&removed, &[], CANCEL).await?;
    let claimed = store.worker().await?.get(600).await?;
    assert_eq!((claimed.len(), share(&claimed, "few"), share(&claimed, "cancelled")), (600, 3, 0));
    check_shares(&claimed, &[("a", 1), ("b", 1)])
}

async fn priority_comes_before_turns(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    for (tenant, priority) in [("a", -5), ("b", 0), (NO_TENANT, 3), ("a", 1000), (NO_TENANT, -1000)]
    {
        store.add(many(4, |_| job().tenant(tenant).priority(priority))).await?;
    }
    let claimed = store.worker().await?.get_in_steps(20, 6).await?;
    let priorities = Vec::from_iter(claimed.iter().map(|job| job.priority));
    assert_eq!(priorities, [1000, 3, 0, -5, -1000].map(|priority| [priority; 4]).concat());
    Ok(())
}

async fn a_higher_priority_does_not_upset_the_turns_of_a_lower(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), ("b", 10), (NO_TENANT, 1)];
    let store = backlogs(fixture, &weights, 40).await?;
    let (worker, mut low) = (store.worker().await?, Vec::new());
    for round in 0..36 {
        let urgent = if round < 18 { NO_TENANT } else { "a" };
        store.add(many(5, |_| job().tenant(urgent).priority(1))).await?;
        low.extend(worker.get(6).await?.into_iter().filter(|job| job.priority == 0));
    }
    assert_eq!(low.len(), 36);
    check_shares(&low, &weights)
}

fn of_other_kind(tenant: &str, count: usize) -> Vec<NewJob> {
    many(count, |_| job().tenant(tenant).with(|job| job.kind = OTHER_KIND.into()))
}

async fn a_tenant_has_one_share_however_many_kinds_it_uses(fixture: &Fixture) -> Result<()> {
    let store = backlogs(fixture, &[("b", 1)], 100).await?;
    let mut own = Vec::new();
    for _ in 0..20 {
        own.extend(store.add(of_other_kind("a", 2)).await?);
        own.extend(store.add_for("a", 1).await?);
    }
    let worker = store.worker_with(|info| info.kinds.push(OTHER_KIND.into())).await?;
    let mut claimed = worker.get_in_steps(30, 1).await?;
    claimed.extend(worker.get(60).await?);
    check_shares(&claimed, &[("a", 1), ("b", 1)])?;
    let of_a =
        Vec::from_iter(claimed.iter().filter(|job| job.tenant == "a").map(|job| job.claim.job));
    assert_eq!(of_a, own[..of_a.len()]);
    Ok(())
}

async fn workers_of_other_kinds_do_not_upset_the_turns(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), ("b", 1), (NO_TENANT, 1)];
    let store = backlogs(fixture, &weights, 40).await?;
    store.add([of_other_kind("a", 200), of_other_kind(NO_TENANT, 200)].concat()).await?;
    let worker = store.worker().await?;
    let other = store.worker_with(|info| info.kinds = vec![OTHER_KIND.into()]).await?;
    let (mut own, mut others) = (Vec::new(), Vec::new());
    for _ in 0..24 {
        others.extend(other.get(11).await?);
        own.extend(worker.get(1).await?);
    }
    assert!(own.iter().all(|job| job.claim.kind == KIND) && share(&others, "b") == 0);
    check_shares(&others, &[("a", 1), (NO_TENANT, 1)])?;
    check_shares(&own, &weights)
}

async fn a_claim_that_is_cut_short_takes_no_further_turn(fixture: &Fixture) -> Result<()> {
    let weights = [("a", 1), ("b", 1), ("fragile", 1)];
    let store = backlogs(fixture, &weights[..2], 50).await?;
    store.add(many(50, |_| job().tenant("fragile").with(|job| job.never_ahead = true))).await?;
    let (worker, mut claimed) = (store.worker().await?, Vec::new());
    for _ in 0..15 {
        let reply = worker.send(|ask| (ask.wants, ask.bytes) = (vec![want(QUEUE, 20)], 1)).await?;
        assert_eq!(reply.claimed.len(), 1);
        claimed.extend(reply.claimed);
    }
    for _ in 0..15 {
        let reply =
            worker.send(|ask| ask.wants = vec![Want { ahead: 20, ..want(QUEUE, 1) }]).await?;
        assert_eq!(share(&reply.claimed[1..], "fragile"), 0);
        claimed.extend(reply.claimed);
    }
    check_shares(&claimed, &weights)
}

async fn a_repeated_exchange_gives_the_same_jobs_and_takes_no_turn(
    fixture: &Fixture,
) -> Result<()> {
    let weights = [("a", 1), ("b", 1), ("c", 1)];
    let (worker, mut claimed) =
        (backlogs(fixture, &weights, 30).await?.worker().await?, Vec::new());
    for _ in 0..15 {
        let exchange = worker.prepare_claim(2);
        let mut first = worker.exchange(exchange.clone()).await?.claimed;
        claimed.extend(first.clone());
        let mut again = worker.exchange(exchange).await?.claimed;
        [&mut first, &mut again].into_iter().for_each(|jobs| jobs.sort_by_key(|job| job.claim.job));
        assert_eq!(first, again);
    }
    check_shares(&claimed, &weights)
}

async fn a_job_that_its_key_lets_through_goes_behind_other_keys(fixture: &Fixture) -> Result<()> {
    let store = Store::open(fixture).await?;
    let parent = job().queue(OTHER_QUEUE);
    let old = |key| job().key(key, 1).due(Due::At(1));
    let (dependant, keyless) = (old("free").after_any_end_of(&[parent.id]), job().due(Due::At(2)));
    let keyless = keyless.after_any_end_of(&[parent.id]);
    let [parent, first, second, dependant, keyless] =
        store.admit([parent, old("long"), old("long"), dependant, keyless]).await?;
    assert_eq!(store.read(first).await?.due_at, 1);
    let worker = store.worker().await?;
    let [claim] = worker.take().await?;
    let new = store.add_one(job().key("new", 1)).await?;

    let before = worker.let_pass(ms(1)).await?;
    worker.end([complete(&claim)]).await?;
    worker.let_pass(ms(1)).await?;
    store.must(CANCEL, parent).await?;
    assert_eq!(ids(&worker.claim(9).await?), [keyless, new, second, dependant]);
    assert!((before..=worker.now().await?).contains(&store.read(second).await?.due_at));
    Ok(())
}
