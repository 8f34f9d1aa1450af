//! Which job runs when.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use tokio::sync::oneshot;
use winddown_core::JobState::{Completed, Ready, Running, Scheduled};
use winddown_core::{Event, Fate, JobOptions, JobSpec, RunEnd, Snooze, Worker};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, SHORT_LEASE, ends, expect, ms, size, soon, told, until};

cases![
    a_job_runs_once_and_keeps_its_output,
    jobs_run_by_priority_then_due_time_then_arrival,
    a_delayed_job_starts_when_due_without_a_poll,
    an_enqueue_elsewhere_wakes_an_idle_worker,
    each_queue_has_its_own_concurrency,
    a_new_kind_waits_unharmed_for_a_worker_that_knows_it,
    a_snooze_uses_no_attempt,
    a_job_may_run_for_many_leases,
    a_blocked_runtime_hands_back_the_jobs_it_cannot_start,
];

async fn a_job_runs_once_and_keeps_its_output(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(7).await?;
    let worker = rig.worker().build()?.start().await?;
    let run = rig.started().await?;
    ensure!(
        (run.number, run.ctx.id(), run.ctx.attempt(), run.ctx.queue()) == (7, id, 1, "default")
    );
    expect(&rig.job(id).await?, Running, [0, 0, 0])?;
    run.complete();
    let job = rig.reaches(id, Completed).await?;
    expect(&job, Completed, [1, 0, 0])?;
    ensure!(job.output() == Some("\"done\"") && ends(&job) == [RunEnd::Completed], "{job:?}");
    ensure!(worker.stop().await.is_clean() && !rig.more_started().await);
    Ok(())
}

async fn jobs_run_by_priority_then_due_time_then_arrival(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let long_ago = JobOptions::new().start_at(SystemTime::now() - AGES * 10);
    let spec = |number, options| JobSpec::from(Probe(number)).options(options);
    let jobs = [
        spec(5, JobOptions::new().priority(-1)),
        spec(3, JobOptions::new()),
        spec(4, JobOptions::new()),
        spec(2, long_ago),
        spec(1, JobOptions::new().priority(1000)),
    ];
    rig.client.enqueue_many(jobs).await?;
    let _worker = rig.worker().concurrency(1).build()?.start().await?;
    for expected in 1..=5 {
        let run = rig.started().await?;
        ensure!(run.number == expected);
        run.complete();
    }
    Ok(())
}

async fn a_delayed_job_starts_when_due_without_a_poll(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let _worker = rig.worker().poll_interval(AGES).build()?.start().await?;
    let later = rig.client.enqueue(Probe(0)).delay(AGES).await?.id();
    let id = rig.client.enqueue(Probe(1)).delay(ms(400)).await?.id();
    rig.started().await?.complete();
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.history()[0].started_at() >= job.created_at() + ms(400), "{job:?}");
    expect(&rig.job(later).await?, Scheduled, [0, 0, 0])
}

async fn an_enqueue_elsewhere_wakes_an_idle_worker(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let store = fixture.store().await?;
    let _worker = rig.worker_on(&store).poll_interval(AGES).build()?.start().await?;
    for number in 0..5 {
        let id = rig.enqueue(number).await?;
        rig.started().await?.complete();
        rig.reaches(id, Completed).await?;
    }
    Ok(())
}

async fn each_queue_has_its_own_concurrency(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    for queue in ["one", "three", "unworked"] {
        rig.client.enqueue_many((0..5).map(Probe)).queue(queue).await?;
    }
    let _worker = rig.worker().queue("one", 1).queue("three", 3).build()?.start().await?;
    let mut runs = rig.started_many(4).await?;
    for _ in 0..2 {
        let counts = rig.client.counts().await?;
        let running = ["one", "three", "unworked"].map(|queue| counts.in_queue(queue, Running));
        ensure!(running == [1, 3, 0], "{counts:?}");
        let run = runs.remove(0);
        let queue = run.ctx.queue().to_owned();
        run.complete();
        runs.push(rig.started().await?);
        ensure!(runs[3].ctx.queue() == queue);
    }
    Ok(())
}

async fn a_new_kind_waits_unharmed_for_a_worker_that_knows_it(fixture: &Fixture) -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct New;
    impl winddown_core::Job for New {
        const KIND: &'static str = "new";
        type Output = ();
    }
    let rig = Rig::new(fixture).await?;
    let new = rig.client.enqueue(New).max_attempts(1).priority(9).await?.id();
    let known = rig.enqueue(0).await?;
    let _old_worker = rig.worker().concurrency(1).build()?.start().await?;
    rig.started().await?.complete();
    rig.reaches(known, Completed).await?;
    expect(&rig.job(new).await?, Ready, [0, 0, 0])?;

    let new_worker = Worker::builder(rig.client.clone()).handle(async |_: New, _| anyhow::Ok(()));
    let _new_worker = new_worker.build()?.start().await?;
    let job = rig.reaches(new, Completed).await?;
    ensure!(ends(&job) == [RunEnd::Completed] && job.output() == Some("null"), "{job:?}");
    Ok(())
}

async fn a_snooze_uses_no_attempt(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(anyhow::Error::new(Snooze::new(ms(300))).context("rate limited"));
    rig.started().await?.complete();
    let job = rig.reaches(id, Completed).await?;
    ensure!(ends(&job) == [RunEnd::Snoozed, RunEnd::Completed]);
    ensure!(job.history()[1].started_at() >= job.history()[0].started_at() + ms(300));
    expect(&job, Completed, [1, 0, 0])
}

async fn a_job_may_run_for_many_leases(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (lease, mut workers) = (size(SHORT_LEASE, ms(1000)), Vec::new());
    for _ in 0..3 {
        workers.push(rig.worker().lease(lease).build()?.start().await?);
    }
    let id = rig.client.enqueue(Probe(0)).options(JobOptions::new().no_timeout()).await?.id();
    let run = rig.started().await?;
    ensure!(run.ctx.time_left().is_none());
    run.then(async move {
        tokio::time::sleep(size(lease * 7 / 2, lease * 30)).await;
        Ok(String::new())
    });
    expect(&rig.reaches(id, Completed).await?, Completed, [1, 0, 0])?;
    ensure!(!rig.more_started().await);
    Ok(())
}

async fn a_blocked_runtime_hands_back_the_jobs_it_cannot_start(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let (worker, (unblock, blocked)) = (rig.worker().build()?, std::sync::mpsc::channel::<()>());
    let (mut events, (started, has_started)) = (worker.events(), oneshot::channel());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            let handle = worker.start().await?;
            drop(started.send(handle.stopper()));
            blocked.recv().unwrap_or(());
            anyhow::Ok(handle.stopped().await)
        })
    });
    let stopper = soon("the worker to start", has_started).await??;

    let id = rig.enqueue(0).await?;
    told(&mut events, |event| matches!(event, Event::Ended { fate: Fate::Unstarted, .. })).await?;
    let job = rig.job(id).await?;
    expect(&job, Ready, [0, 0, 0])?;
    ensure!(job.history().is_empty() && !rig.more_started().await);
    until("the block to show", async || Ok(!stopper.health().is_live())).await?;
    let other = rig.worker().build()?.start().await?;
    rig.started().await?.complete();
    expect(&rig.reaches(id, Completed).await?, Completed, [1, 0, 0])?;
    other.stop().await;

    drop(unblock);
    rig.enqueue(1).await?;
    rig.started().await?.complete();
    until("both jobs to complete", async || Ok(rig.count(Completed).await? == 2)).await?;
    until("the runtime to be live", async || Ok(stopper.health().is_ready())).await?;
    ensure!(stopper.stop().await.is_clean());
    Ok(())
}
