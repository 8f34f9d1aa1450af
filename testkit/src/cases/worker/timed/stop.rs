//! A worker's stop keeps its times.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use winddown_core::JobState::{Completed, Ready};
use winddown_core::{CancelReason, Fate};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, SHORT_LEASE, brief, ms, on_time, patient, soon, until};

cases![
    twenty_busy_queues_stop_within_one_budget,
    drop_guards_run_before_the_job_goes_back;
    alone: a_stop_with_the_store_down_keeps_its_deadline_and_says_what_was_not_saved,
];

async fn twenty_busy_queues_stop_within_one_budget(fixture: &Fixture) -> Result<()> {
    let (rig, soft) = (Rig::new(fixture).await?, ms(1500));
    let mut worker = rig.worker().stop_policy(patient(soft).with_hard_stop_timeout(ms(20_000)));
    for queue in (0..20).map(|n| format!("queue {n}")) {
        rig.client.enqueue_many((0..5).map(Probe)).queue(&queue).await?;
        worker = worker.queue(queue, 2);
    }
    let worker = worker.build()?.start().await?;
    let mut runs = rig.started_many(40).await?;
    runs.drain(..20).for_each(|run| run.cooperate());
    let (began, stopped) = (Instant::now(), worker.stop());
    // Half the slots come free during the stop, and must stay free.
    runs.into_iter().for_each(|run| run.complete());
    let report = soon("the stop", stopped).await?;
    // The others return when they are cancelled, so the stop needs none of its later timeouts.
    let took = began.elapsed();
    ensure!((soft..soft + ms(1000)).contains(&took), "it took {took:?}: {report}");
    ensure!(report.ids(Fate::Completed).len() == 20 && report.ids(Fate::Interrupted).len() == 20);
    ensure!(report.jobs().len() == 40, "it claimed more during the stop: {report}");
    ensure!(!rig.more_started().await && rig.count(Ready).await? == 80);
    Ok(())
}

/// The worker waits a second for the future to drop.
async fn drop_guards_run_before_the_job_goes_back(fixture: &Fixture) -> Result<()> {
    struct Slow(Arc<AtomicBool>);
    impl Drop for Slow {
        fn drop(&mut self) {
            tokio::task::block_in_place(|| std::thread::sleep(ms(200)));
            self.0.store(true, Ordering::SeqCst);
        }
    }
    let rig = Rig::new(fixture).await?;
    let id = rig.enqueue(0).await?;
    let first = rig.worker().stop_policy(patient(ms(0))).build()?.start().await?;
    let guard = Slow(Arc::default());
    let dropped = Arc::clone(&guard.0);
    rig.started().await?.then(async move {
        let _guard = guard;
        std::future::pending().await
    });
    let _second = rig.worker().build()?.start().await?;
    let stopped = first.stop();
    rig.started().await?;
    ensure!(dropped.load(Ordering::SeqCst), "the job started again before its guard had run");
    let report = soon("the stop", stopped).await?;
    ensure!(report.ids(Fate::Interrupted) == [id], "{report}");
    Ok(())
}

async fn a_stop_with_the_store_down_keeps_its_deadline_and_says_what_was_not_saved(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, policy) = (Rig::new(fixture).await?, brief(ms(200)).with_hard_stop_timeout(ms(1000)));
    rig.client.enqueue_many((0..3).map(Probe)).max_attempts(1).await?;
    let worker = rig.worker().stop_policy(policy).lease(SHORT_LEASE).build()?.start().await?;
    let (finished, polite, blocking) =
        (rig.started().await?, rig.started().await?, rig.started().await?);
    let ids = [&finished, &polite, &blocking].map(|run| vec![run.ctx.id()]);
    polite.cooperate();
    let _gate = blocking.block().await?;
    fixture.backend.take_down().await?;
    let ctx = finished.ctx.clone();
    finished.complete();
    ensure!(soon("its return", ctx.cancelled()).await?.reason() == CancelReason::Returned);
    let began = Instant::now();
    let report = soon("the stop", worker.stop()).await?;
    on_time(began, policy.total())?;
    let fates = [Fate::Completed, Fate::Interrupted, Fate::Abandoned];
    ensure!(fates.map(|fate| report.ids(fate)) == ids, "{report}");
    ensure!(report.unsaved().len() == 3 && report.exit_code() == 75, "{report}");
    ensure!(report.to_string().contains("3 not saved"), "{report}");

    fixture.backend.bring_up().await?;
    let _second = rig.worker().build()?.start().await?;
    // A write that was waiting for the store may have landed, so a job may need no second run.
    let finish = async {
        loop {
            rig.started().await?.complete();
        }
    };
    tokio::select! {
        failed = finish => failed,
        done = until("all to complete", async || Ok(rig.count(Completed).await? == 3)) => done,
    }
}
