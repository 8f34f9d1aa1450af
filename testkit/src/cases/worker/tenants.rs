//! Tenants as an application meets them: turns, holds, inheritance, bad settings and reasons.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use winddown_core::JobState::{Completed, Failed, Ready, Running};
use winddown_core::store::{Exchange, Want, WorkerInfo};
use winddown_core::{
    Context, Error, Filter, Hold, Job, JobId, JobOptions, JobSpec, Rate, Reason, RunEnd,
    TenantRecord, Timing, Unique, Worker, WorkerId,
};

use super::ahead::until_seen;
use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ends, expect, last_error, ms, until};

cases![
    a_new_tenants_job_starts_within_three_of_a_backlog_also_after_a_stop,
    a_new_tenants_job_passes_the_jobs_that_were_claimed_ahead,
    a_ninth_key_does_not_wait_for_the_lines_of_eight,
    options_come_from_the_call_then_the_value_then_the_kind,
    jobs_that_a_handler_enqueues_inherit_its_tenant,
    one_tenants_job_is_no_duplicate_of_anothers,
    a_handler_holds_its_tenant_and_uses_no_attempt,
    a_hold_sends_back_the_tenants_jobs_that_were_claimed_ahead,
    a_handlers_endless_hold_fails_its_attempt_and_holds_nothing,
    bad_settings_of_tenants_are_refused_and_change_nothing,
    the_deepest_and_the_held_tenants_are_found_among_thousands,
    bulk_actions_touch_only_the_tenant_that_is_named,
    why_names_what_closes_a_tenant,
    why_finds_a_tenants_concurrency_limit_among_any_number_of_running_jobs,
    why_names_a_held_tenant_before_any_number_of_rates,
];

const QUEUE: &str = "default";

#[derive(Serialize, Deserialize)]
struct Hook(String);

impl Job for Hook {
    const KIND: &'static str = "hook";
    type Output = ();

    fn options() -> JobOptions {
        JobOptions::new().tenant("of the kind").priority(3).max_attempts(1)
    }

    fn own_options(&self) -> JobOptions {
        JobOptions::new().tenant(&self.0)
    }
}

/// Completes runs until this job starts, and returns how many came before it.
async fn starts_before(rig: &Rig, id: JobId) -> Result<usize> {
    let mut others = 0;
    loop {
        let run = rig.started().await?;
        if run.ctx.id() == id {
            run.cooperate();
            return Ok(others);
        }
        run.complete();
        others += 1;
    }
}

async fn a_new_tenants_job_starts_within_three_of_a_backlog_also_after_a_stop(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..2000).map(Probe)).tenant("noisy").await?;
    let worker = rig.worker().concurrency(1).build()?.start().await?;
    let first = rig.started().await?;
    ensure!(first.ctx.tenant() == Some("noisy"));
    let id = rig.client.enqueue(Probe(0)).tenant("quiet").await?.id();
    first.complete();
    ensure!(starts_before(&rig, id).await? < 3);
    worker.stop().await;
    expect(&rig.job(id).await?, Ready, [0, 1, 0])?;

    let worker = rig.worker().concurrency(1).build()?.start().await?;
    ensure!(starts_before(&rig, id).await? < 3);
    worker.stop().await;

    // Alone, a tenant has every slot.
    rig.client.cancel(id).await?;
    let _worker = rig.worker().concurrency(40).build()?.start().await?;
    rig.started_many(40).await.map(drop)
}

async fn a_new_tenants_job_passes_the_jobs_that_were_claimed_ahead(
    fixture: &Fixture,
) -> Result<()> {
    const BACKLOG: usize = 250;
    // The jobs are short enough to be claimed ahead, and long enough for some to wait through an exchange.
    async fn handle(
        Probe(number): Probe,
        ctx: Context,
        starts: UnboundedSender<JobId>,
    ) -> Result<String> {
        starts.send(ctx.id())?;
        if number == BACKLOG - 80 {
            ctx.client().enqueue(Probe(0)).tenant("quiet").await?;
        }
        tokio::time::sleep(ms(1)).await;
        Ok(String::new())
    }
    let rig = Rig::new(fixture).await?;
    let round = async || {
        rig.client.enqueue_many((0..BACKLOG).map(Probe)).tenant("noisy").await?;
        let (starts, mut started) = unbounded_channel();
        let worker = Worker::builder(rig.client.clone()).lease(AGES).concurrency(1);
        let worker = worker.handle_with(&starts, handle).build()?.start().await?;
        until("every job", async || Ok(rig.count(Completed).await? > BACKLOG)).await?;
        worker.stop().await;

        let (mut quiet_claimed, mut passed) = (None, false);
        while let Ok(id) = started.try_recv() {
            let job = rig.job(id).await?;
            let claimed = job.history().last().context("it has no run")?.started_at();
            passed |= quiet_claimed.is_some_and(|quiet| claimed < quiet);
            if job.tenant() == Some("quiet") {
                quiet_claimed = Some(claimed);
            }
        }
        drop(rig.client.delete_many(Filter::new().limit(1000)).await?);
        Ok(passed)
    };
    until_seen(round).await.context("the new tenant's job passed none")
}

async fn a_ninth_key_does_not_wait_for_the_lines_of_eight(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let keyed = |number| JobSpec::from(Probe(number)).key(format!("key {}", number % 8), 4);
    rig.client.enqueue_many((0..8 * 150).map(keyed)).await?;
    let _worker = rig.worker().concurrency(16).build()?.start().await?;
    let running = rig.started_many(16).await?;
    let id = rig.client.enqueue(Probe(0)).key("ninth", 4).await?.id();
    let due = rig.job(id).await?.due_at();
    until("the clock to move on", async || Ok(rig.client.now().await? > due)).await?;
    running.into_iter().for_each(|run| run.complete());
    // Sixteen were let through before it, and fifteen more may start beside it.
    let others = starts_before(&rig, id).await?;
    ensure!(others < 48, "{others} jobs started first");
    Ok(())
}

async fn options_come_from_the_call_then_the_value_then_the_kind(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let hook = || JobSpec::from(Hook("of the value".into()));
    let rows = [
        (hook(), Some("of the value")),
        (hook().tenant("called"), Some("called")),
        (hook().no_tenant(), None),
    ];
    for (spec, tenant) in rows {
        let job = rig.job(rig.client.enqueue(spec).await?.id()).await?;
        ensure!((job.tenant(), job.priority()) == (tenant, 3), "{job:?}");
    }
    Ok(())
}

async fn jobs_that_a_handler_enqueues_inherit_its_tenant(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue(Probe(0)).tenant("acme").await?;
    let _worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    let (client, other) = (run.ctx.client().clone(), || JobSpec::raw("other", "0"));
    let specs = [other(), other().tenant("named"), other().no_tenant(), Hook("own".into()).into()];
    let children = client.enqueue_many(specs).await?;
    for (child, tenant) in children.iter().zip([Some("acme"), Some("named"), None, Some("own")]) {
        ensure!(rig.job(child.id()).await?.tenant() == tenant);
    }
    ensure!(rig.job(rig.client.enqueue(other()).await?.id()).await?.tenant().is_none());

    // A schedule is no child.
    client.schedule("a", Timing::every(AGES), other()).await?;
    client.schedule("b", Timing::every(ms(100)), JobSpec::from(Probe(1)).tenant("ticks")).await?;
    ensure!(client.schedules().await?.iter().map(|it| it.tenant()).eq([None, Some("ticks")]));
    ensure!(rig.started().await?.ctx.tenant() == Some("ticks"));
    Ok(())
}

async fn one_tenants_job_is_no_duplicate_of_anothers(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let job = || JobSpec::from(Probe(0)).unique(Unique::by_args());
    let jobs = rig
        .client
        .enqueue_many([job(), job().tenant("a"), job().tenant("b"), job().tenant("a")])
        .await?;
    ensure!(jobs.iter().map(|job| job.is_duplicate()).eq([false, false, false, true]), "{jobs:?}");
    Ok(())
}

async fn a_handler_holds_its_tenant_and_uses_no_attempt(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    for name in [Some("acme"), None] {
        let (options, tenant) = match name {
            Some(name) => (JobOptions::new().tenant(name), rig.client.tenant(QUEUE, name)),
            None => (JobOptions::new(), rig.client.no_tenant(QUEUE)),
        };
        let jobs =
            rig.client.enqueue_many((0..2).map(Probe)).options(options).max_attempts(1).await?;
        let before = rig.client.now().await?;
        rig.started().await?.fail(anyhow!(Hold::new(AGES)).context("429 from the host"));
        let job = rig.reaches(jobs[0].id(), Ready).await?;
        expect(&job, Ready, [0, 0, 0])?;
        ensure!(
            ends(&job) == [RunEnd::Snoozed]
                && job.history()[0].snooze_reason() == Some("429 from the host")
        );
        let until = tenant.read().await?.held_until();
        ensure!((Some(before + AGES)..=Some(job.due_at() + AGES)).contains(&until), "{until:?}");

        // The held job would come first, by its priority.
        rig.client.enqueue(Probe(7)).tenant("other").priority(-1).await?;
        let other = rig.started().await?;
        ensure!(other.number == 7);
        other.complete();
        tenant.resume().await?;
        for _ in &jobs {
            rig.started().await?.complete();
        }
        rig.reaches(jobs[0].id(), Completed).await?;
    }
    Ok(())
}

async fn a_hold_sends_back_the_tenants_jobs_that_were_claimed_ahead(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..1500).map(|_| Hook("acme".into()))).await?;
    let last = rig.client.enqueue(Hook("other".into())).priority(0).await?.id();
    let runs = Arc::new(AtomicUsize::new(0));
    let handler = async |Hook(name), _: Context, runs: Arc<AtomicUsize>| {
        let limited = name == "acme" && runs.fetch_add(1, Ordering::SeqCst) >= 500;
        if limited { Err(Hold::new(AGES)) } else { Ok(()) }
    };
    let _worker = rig.worker().concurrency(1).handle_with(&runs, handler).build()?.start().await?;
    rig.reaches(last, Completed).await?;
    until("the rest to go back", async || Ok(rig.count(Running).await? == 0)).await?;
    // One more may come with each claim that was under way.
    let refused = runs.load(Ordering::SeqCst) - 500;
    ensure!((1..=3).contains(&refused), "{refused} jobs met the limit");
    ensure!(rig.count(Ready).await? == 1000 && rig.count(Failed).await? == 0);
    Ok(())
}

async fn a_handlers_endless_hold_fails_its_attempt_and_holds_nothing(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).tenant("acme").max_attempts(1).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(Hold::new(Duration::MAX));
    let job = rig.reaches(id, Failed).await?;
    ensure!(last_error(&job).contains("at most 31 days"), "{job:?}");
    ensure!(rig.client.tenants(QUEUE, 9).await?.total() == 0);
    Ok(())
}

async fn bad_settings_of_tenants_are_refused_and_change_nothing(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (client, long) = (&rig.client, "x".repeat(129));
    let (acme, month) = (client.tenant(QUEUE, "acme"), Duration::from_secs(31 * 86_400));
    let mut results = vec![
        acme.set_weight(0).await,
        acme.set_weight(1001).await,
        acme.hold(month + ms(1)).await,
        acme.hold(Duration::MAX).await,
        acme.limit_concurrency(Some(0)).await,
        acme.limit_rate(Some(Rate::per_second(0))).await,
        client.limit_tenant_concurrency(QUEUE, Some(0)).await,
        client.limit_tenant_rate(QUEUE, Some(Rate::new(1, Duration::ZERO))).await,
        client.tenant("", "acme").pause().await,
    ];
    for name in ["", &long, "a\nb"] {
        results.push(client.tenant(QUEUE, name).pause().await);
        results.push(client.tenant(QUEUE, name).read().await.map(drop));
        results.push(client.enqueue(Probe(0)).tenant(name).await.map(drop));
        results.push(client.list(Filter::new().tenant(name)).await.map(drop));
    }
    for (index, result) in results.into_iter().enumerate() {
        ensure!(matches!(result, Err(Error::Invalid(_))), "call {index} gave {result:?}");
    }
    ensure!(client.queues().await?.is_empty() && client.tenants(QUEUE, 9).await?.total() == 0);
    acme.set_weight(1000).await?;
    Ok(acme.hold(month).await?)
}

async fn the_deepest_and_the_held_tenants_are_found_among_thousands(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let client = &rig.client;
    client
        .enqueue_many((0..2100).map(|n| JobSpec::from(Probe(n)).tenant(format!("t{n:04}"))))
        .await?;
    client.enqueue_many((0..9).map(Probe)).tenant("t1000").delay(AGES).await?;
    client.enqueue_many((0..4).map(Probe)).tenant("t0003").await?;
    client.enqueue_many((0..7).map(Probe)).await?;
    client.tenant(QUEUE, "t2099").hold(AGES).await?;
    client.tenant(QUEUE, "idle").pause().await?;
    client.tenant(QUEUE, "t1000").limit_concurrency(Some(9)).await?;
    client.limit_tenant_concurrency(QUEUE, Some(2)).await?;

    let tenants = client.tenants(QUEUE, 3).await?;
    let rows = |list: &[TenantRecord]| {
        let row = |it: &TenantRecord| {
            format!("{:?} {} {:?}", it.name(), it.backlog(), it.concurrency_limit())
        };
        Vec::from_iter(list.iter().map(row))
    };
    let deepest = [r#"Some("t1000") 10 Some(9)"#, "None 7 Some(2)", r#"Some("t0003") 5 Some(2)"#];
    assert_eq!(rows(tenants.deepest()), deepest);
    assert_eq!(rows(tenants.held()), [r#"Some("t2099") 1 Some(2)"#, r#"Some("idle") 0 Some(2)"#]);
    assert_eq!((tenants.total(), tenants.total_held()), (2102, 2));
    let [unnamed, unused] = [client.no_tenant(QUEUE), client.tenant(QUEUE, "t")];
    assert_eq!((unnamed.read().await?.backlog(), unused.read().await?.backlog()), (7, 0));
    Ok(())
}

async fn bulk_actions_touch_only_the_tenant_that_is_named(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (client, acme) = (&rig.client, || Filter::new().tenant("acme"));
    let of = |number: usize| JobSpec::from(Probe(number)).tenant(["acme", "acme 2"][number % 2]);
    client.enqueue_many((0..6).map(of).chain([Probe(6).into()])).await?;
    ensure!(client.cancel_many(acme()).await?.items().len() == 3);
    ensure!(client.retry_many(acme()).await?.ids().len() == 3);
    ensure!(client.delete_many(acme()).await?.items().len() == 3);
    ensure!(rig.count(Ready).await? == 4);
    Ok(())
}

async fn why_names_what_closes_a_tenant(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (client, acme) = (&rig.client, rig.client.tenant(QUEUE, "acme"));
    let codes = |reasons: Vec<Reason>| Vec::from_iter(reasons.iter().map(Reason::code));
    client.limit_tenant_concurrency(QUEUE, Some(1)).await?;
    let own = client.enqueue_many((0..2).map(Probe)).tenant("acme").await?;
    let plain = client.enqueue_many((0..2).map(Probe)).await?;
    let _worker = rig.worker().build()?.start().await?;
    let _runs = rig.started_many(2).await?;
    for jobs in [&own, &plain] {
        let reasons = client.why(jobs[1].id()).await?;
        ensure!(
            reasons[0].jobs() == [jobs[0].id()] && codes(reasons) == ["tenant_concurrency_limit"]
        );
    }
    ensure!(codes(client.why_queue(QUEUE).await?) == ["tenant_concurrency_limit"; 2]);

    acme.pause().await?;
    acme.hold(AGES).await?;
    acme.limit_rate(Some(Rate::per_second(1))).await?;
    client.limit_tenant_concurrency(QUEUE, None).await?;
    rig.started().await?.complete();
    let reasons = client.why(own[1].id()).await?;
    ensure!(reasons[1].to_string().starts_with("tenant \"acme\" is held until 2"), "{reasons:?}");
    let expected = ["tenant_paused", "tenant_held", "tenant_rate_limit"];
    ensure!(codes(reasons) == expected && codes(client.why_queue(QUEUE).await?) == expected);
    Ok(())
}

async fn why_finds_a_tenants_concurrency_limit_among_any_number_of_running_jobs(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, store) = (Rig::new(fixture).await?, fixture.store().await?);
    let client = &rig.client;
    client.limit_tenant_concurrency(QUEUE, Some(1)).await?;
    client.tenant(QUEUE, "busy").limit_concurrency(Some(2000)).await?;
    let own = client.enqueue_many((0..2).map(Probe)).tenant("acme").await?;
    let plain = client.enqueue_many((0..2).map(Probe)).await?;
    // These are newer, so they fill a search for running jobs.
    client.enqueue_many((0..1000).map(Probe)).tenant("busy").await?;
    let info = WorkerInfo::builder().id(WorkerId::generate()).name("host:1").lease(AGES);
    let info = info.queues(vec![QUEUE.into()]).kinds(vec![Probe::KIND.into()]).build();
    let (worker, mut number, mut running) = (store.join(info.into()).await?, 0, 0);
    until("all that may run", async || {
        number += 1;
        let wants = vec![Want::builder().queue(QUEUE).limit(1000).build()];
        let exchange = Exchange::builder().number(number).wants(wants).build();
        running += worker.exchange(exchange.into()).await?.claimed.len();
        Ok(running == 1002)
    })
    .await?;
    let limits = |reasons: Vec<Reason>| {
        reasons.iter().filter(|reason| reason.code() == "tenant_concurrency_limit").count()
    };
    for jobs in [own, plain] {
        ensure!(limits(client.why(jobs[1].id()).await?) == 1);
    }
    ensure!(limits(client.why_queue(QUEUE).await?) == 2);
    Ok(())
}

async fn why_names_a_held_tenant_before_any_number_of_rates(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let client = &rig.client;
    client.limit_tenant_rate(QUEUE, Some(Rate::per_second(1))).await?;
    client.tenant(QUEUE, "zeta").hold(AGES).await?;
    rig.enqueue(0).await?;
    ensure!(client.why_queue(QUEUE).await?[0].code() == "tenant_rate_limit");
    client.enqueue_many((0..1100).map(|n| JobSpec::from(Probe(n)).tenant(format!("t{n}")))).await?;
    client.enqueue(Probe(0)).tenant("zeta").await?;
    let reasons = client.why_queue(QUEUE).await?;
    ensure!(reasons[0].code() == "tenant_held" && reasons.len() == 11, "{reasons:?}");
    Ok(())
}
