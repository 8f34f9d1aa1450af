//! The reasons given for a job or a queue that is not running.

use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed, Scheduled};
use winddown_core::store::{Exchange, Want, WorkerInfo};
use winddown_core::{Backoff, Error, JobId, JobOptions, JobSpec, Rate, Reason, WorkerId};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, ms, size, until};

cases![
    why_names_a_pause_and_the_workers_that_are_missing_busy_or_stopping,
    why_names_limits_and_who_holds_them,
    why_follows_a_job_through_its_parents_its_backoff_and_its_end,
    why_does_not_count_a_worker_whose_lease_has_ended,
    why_finds_a_kind_with_no_worker_behind_any_number_of_newer_jobs,
    why_says_when_it_has_not_seen_everything,
];

fn codes(reasons: Vec<Reason>) -> Vec<&'static str> {
    reasons.iter().map(Reason::code).collect()
}

async fn why_names_a_pause_and_the_workers_that_are_missing_busy_or_stopping(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let client = &rig.client;
    ensure!(matches!(client.why(JobId::generate()).await, Err(Error::NotFound(_))));
    ensure!(codes(client.why_queue("default").await?) == ["nothing_ready", "no_worker"]);
    let (first, second) = (rig.enqueue(0).await?, rig.enqueue(1).await?);
    let odd = client.enqueue(JobSpec::raw("odd", "1")).await?.id();
    client.pause("default").await?;
    ensure!(codes(client.why(first).await?) == ["paused", "no_worker"]);

    let worker = rig.worker().concurrency(1).soft_stop_timeout(AGES).build()?.start().await?;
    ensure!(codes(client.why(first).await?) == ["paused"]);
    client.resume("default").await?;
    let run = rig.started().await?;
    ensure!(codes(client.why(first).await?) == ["running"]);
    ensure!(codes(client.why(second).await?) == ["workers_busy"]);
    ensure!(client.why(odd).await?[0].to_string().ends_with("a handler for kind \"odd\""));
    ensure!(codes(client.why_queue("default").await?) == ["no_worker", "workers_busy"]);

    client.stop_worker(client.workers().await?[0].id()).await?;
    ensure!(codes(client.why(second).await?) == ["workers_stopping"]);
    drop((run, worker));
    Ok(())
}

async fn why_names_limits_and_who_holds_them(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let client = &rig.client;
    client.limit_concurrency("default", Some(1)).await?;
    let keyed = client.enqueue_many([Probe(0), Probe(1)]).key("tenant", 1).await?;
    let _worker = rig.worker().build()?.start().await?;
    let holder = rig.started().await?.ctx.id();
    let reasons = client.why(keyed[1].id()).await?;
    ensure!(reasons[0].jobs() == [holder] && codes(reasons) == ["key_limit"]);

    let plain = rig.enqueue(2).await?;
    client.limit_rate("default", Some(Rate::new(1, AGES))).await?;
    for reasons in [client.why(plain).await?, client.why_queue("default").await?] {
        ensure!(reasons[0].to_string().ends_with(&format!("limit of 1; held by {holder}")));
        ensure!(codes(reasons) == ["concurrency_limit", "rate_limit"]);
    }
    Ok(())
}

async fn why_follows_a_job_through_its_parents_its_backoff_and_its_end(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let client = &rig.client;
    let _worker = rig.worker().build()?.start().await?;
    let done = rig.enqueue(0).await?;
    rig.started().await?.complete();
    rig.reaches(done, Completed).await?;
    let later = client.enqueue(Probe(1)).delay(AGES).await?.id();
    let child = client.enqueue(Probe(2)).after([done, later]).await?.id();
    let reasons = client.why(child).await?;
    ensure!(reasons[0].jobs() == [later] && codes(reasons) == ["parents"]);
    ensure!(
        matches!(client.why(later).await?[..], [Reason::Delay { left, .. }] if left > AGES / 2)
    );
    ensure!(client.why_queue("default").await?[0].jobs() == [later, child]);

    let slow = JobOptions::new().backoff(Backoff::fixed(AGES)).max_attempts(2);
    let id = client.enqueue(Probe(3)).options(slow).await?.id();
    rig.started().await?.fail(anyhow!("no route"));
    rig.reaches(id, Scheduled).await?;
    ensure!(client.why(id).await?[0].to_string().ends_with("attempt 1 failed: no route"));
    client.reschedule(id, std::time::SystemTime::now() - AGES).await?;
    rig.started().await?.fail(anyhow!("still no route"));
    rig.reaches(id, Failed).await?;
    ensure!(client.why(id).await?[0].to_string() == "it has ended as failed: still no route");
    Ok(())
}

async fn why_does_not_count_a_worker_whose_lease_has_ended(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (held, ready) = (rig.enqueue(0).await?, rig.enqueue(1).await?);
    let store = fixture.store().await?;
    let join = |lease| {
        let info = WorkerInfo::builder().id(WorkerId::generate()).name("host:1").lease(lease);
        store
            .join(Arc::new(info.queues(vec!["default".into()]).kinds(vec!["probe".into()]).build()))
    };
    let silent = join(ms(50)).await?;
    let wants = vec![Want::builder().queue("default").limit(1).build()];
    silent.exchange(Arc::new(Exchange::builder().number(1).wants(wants).build())).await?;
    let overdue = async || Ok(codes(rig.client.why(held).await?) == ["awaiting_rescue"]);
    until("its lease to end", overdue).await?;
    ensure!(codes(rig.client.why_queue("default").await?) == ["no_worker", "awaiting_rescue"]);

    let _idle = join(AGES).await?;
    ensure!(codes(rig.client.why(ready).await?) == ["in_line"]);
    Ok(())
}

async fn why_finds_a_kind_with_no_worker_behind_any_number_of_newer_jobs(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue(JobSpec::raw("odd", "1")).await?;
    rig.client.enqueue_many((0..size(25_000, 50_000)).map(Probe)).queue("other").await?;
    rig.client.enqueue_many((0..1500).map(Probe)).await?;
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    let _run = rig.started().await?;
    let reasons = rig.client.why_queue("default").await?;
    ensure!(reasons[0].to_string().ends_with("a handler for kind \"odd\""), "{reasons:?}");
    Ok(())
}

async fn why_says_when_it_has_not_seen_everything(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..1003).map(Probe)).await?;
    rig.client.limit_concurrency("default", Some(1002)).await?;
    let _worker = rig.worker().concurrency(2000).build()?.start().await?;
    let _runs = rig.started_many(1002).await?;
    ensure!(codes(rig.client.why_queue("default").await?) == ["unknown"]);
    Ok(())
}
