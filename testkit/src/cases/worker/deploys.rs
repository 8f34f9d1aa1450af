//! What makes a stop cheap: giving way between steps, a known end, a quiet, and knowing the cost.

use std::future::{pending, ready};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use winddown_core::JobState::{Completed, Ready};
use winddown_core::{Context, Fate, Job, JobId, JobOptions, Phase, StopCause};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, STALL, ends, expect, ms, patient, soon, until};

cases![
    a_step_that_does_not_fit_gives_way_and_the_others_finish,
    a_step_is_tried_after_much_unsaved_work_and_one_that_is_dropped_costs_nothing,
    before_a_known_end_a_job_gives_way_and_is_not_claimed_again,
    a_known_end_leaves_out_what_it_could_fail_and_can_be_brought_forward,
    a_quiet_worker_claims_nothing_until_anyone_resumes_it,
    the_cost_of_a_stop_counts_from_the_last_save_and_is_kept,
];

/// Longer than the [`STALL`] that these cases leave their jobs.
const SLOW: Duration = ms(3500);

async fn step(ctx: &Context, name: &str, time: Duration) -> Result<String> {
    let work = async {
        sleep(time).await;
        anyhow::Ok(name.to_owned())
    };
    Ok(ctx.step(name, work).await?)
}

async fn during_the_stop(ctx: Context, name: &str) -> Result<String> {
    _ = ctx.stopping().await;
    step(&ctx, name, Duration::ZERO).await
}

async fn why(rig: &Rig, id: JobId, code: &str) -> Result<()> {
    until(code, async || Ok(rig.client.why(id).await?.iter().any(|it| it.code() == code))).await
}

async fn a_step_that_does_not_fit_gives_way_and_the_others_finish(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().version("7").stop_policy(patient(STALL)).build()?.start().await?;
    let long = rig.enqueue(0).await?;
    let run = rig.started().await?;
    step(&run.ctx, "slow", SLOW).await?;
    step(&run.ctx, "quick", Duration::ZERO).await?;
    let (ctx, (begun, has_begun)) = (run.ctx.clone(), tokio::sync::oneshot::channel::<()>());
    run.then(async move {
        let beside = ctx.step("beside", async {
            drop(begun);
            _ = ctx.stopping().await;
            sleep(ms(100)).await;
            anyhow::Ok(())
        });
        // It swallows errors, so one from the step would complete the job with work undone.
        let next = async {
            _ = ctx.stopping().await;
            Ok(ctx.step("never seen", ready(anyhow::Ok(()))).await.is_ok())
        };
        Ok(format!("{:?}", tokio::try_join!(beside, next)?))
    });
    drop(has_begun.await);

    let short = rig.enqueue(1).await?;
    rig.play(|ctx| during_the_stop(ctx, "quick")).await?;
    let once = rig.client.enqueue(Probe(2)).options(JobOptions::new().at_most_once()).await?.id();
    rig.play(|ctx| during_the_stop(ctx, "slow")).await?;

    let report = soon("the stop", worker.stop()).await?;
    ensure!(
        report.ids(Fate::Interrupted) == [long] && report.ids(Fate::Completed) == [short, once],
        "{report}"
    );
    ensure!(report.time_in(Phase::Cancelling).is_zero(), "{report}");
    let job = rig.job(long).await?;
    ensure!(job.steps().map(|(name, _)| name).eq(["slow", "quick", "beside"]), "{job:?}");
    let costs = rig.client.stops().await?.costs;
    let sums = costs
        .iter()
        .map(|it| (&*it.version, it.finished, it.gave_way, it.cut_short, it.grace_needed));
    ensure!(sums.eq([("7", 2, 1, 0, None)]), "{costs:?}");
    expect(&job, Ready, [0, 1, 0])
}

async fn a_step_is_tried_after_much_unsaved_work_and_one_that_is_dropped_costs_nothing(
    fixture: &Fixture,
) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().stop_policy(patient(STALL)).build()?.start().await?;
    let invested = rig.enqueue(0).await?;
    rig.play(|ctx| during_the_stop(ctx, "slow")).await?;
    let impatient = rig.enqueue(1).await?;
    let run = rig.started().await?;
    let ctx = run.ctx.clone();
    step(&ctx, "slow", SLOW).await?;
    run.then(async move {
        _ = ctx.stopping().await;
        let tried = step(&ctx, "next", Duration::ZERO).now_or_never();
        ensure!(tried.is_some(), "the step did not answer in time");
        Ok(String::new())
    });
    soon("the stop", worker.stop()).await?;
    expect(&rig.job(invested).await?, Completed, [1, 0, 0])?;
    expect(&rig.job(impatient).await?, Ready, [0, 1, 0])
}

async fn before_a_known_end_a_job_gives_way_and_is_not_claimed_again(
    fixture: &Fixture,
) -> Result<()> {
    let (rig, policy) = (Rig::new(fixture).await?, patient(Duration::ZERO));
    let worker = rig.worker().stop_policy(policy).build()?.start().await?;
    let id = rig.enqueue(0).await?;
    let run = rig.started().await?;
    step(&run.ctx, "first", SLOW).await?;
    let (stopped, ctx) =
        (worker.stop_at(SystemTime::now() + STALL + policy.total()), run.ctx.clone());
    run.then(async move { step(&ctx, "second", AGES).await });
    let report = soon("the stop", stopped).await?;
    ensure!(*report.cause() == StopCause::KnownEnd && report.jobs().is_empty(), "{report}");
    ensure!(!rig.more_started().await);
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_known_end_leaves_out_what_it_could_fail_and_can_be_brought_forward(
    fixture: &Fixture,
) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Once;
    impl Job for Once {
        const KIND: &'static str = "once";
        type Output = ();
        fn options() -> JobOptions {
            JobOptions::new().at_most_once().timeout(2 * AGES)
        }
    }
    let rig = Rig::new(fixture).await?;
    let worker =
        rig.worker().handle(async |_: Once, _| anyhow::Ok(())).stop_policy(patient(AGES / 2));
    let worker = worker.build()?.start().await?;
    drop(worker.stop_at(SystemTime::now() + AGES));
    let (once, id) = (rig.client.enqueue(Once).await?.id(), rig.enqueue(0).await?);
    let run = rig.started().await?;
    ensure!(run.ctx.time_left().is_some_and(|left| left < AGES) && !run.ctx.is_stopping());
    run.cooperate();
    why(&rig, once, "workers_stopping").await?;

    let (record, now) = (rig.client.workers().await?.remove(0), rig.client.now().await?);
    ensure!(record.stop_at().is_some_and(|at| now + AGES / 2 < at && at < now + AGES + STALL));
    ensure!(rig.client.stop_worker_at(record.id(), now).await?);
    let report = soon("the stop", worker.stopped()).await?;
    ensure!(*report.cause() == StopCause::KnownEnd && report.is_clean(), "{report}");
    ensure!(ends(&rig.job(once).await?).is_empty());
    expect(&rig.job(id).await?, Ready, [0, 1, 0])
}

async fn a_quiet_worker_claims_nothing_until_anyone_resumes_it(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().poll_interval(AGES).build()?.start().await?;
    let (running, id) = (rig.enqueue(0).await?, rig.client.workers().await?[0].id());
    let run = rig.started().await?;
    worker.quiet();
    let waiting = rig.enqueue(1).await?;
    why(&rig, waiting, "workers_quiet").await?;
    ensure!(!run.ctx.is_stopping() && worker.health().is_quiet() && worker.health().is_ready());
    run.complete();
    rig.reaches(running, Completed).await?;
    ensure!(!rig.more_started().await && rig.client.resume_worker(id).await?);
    rig.started().await?.complete();
    expect(&rig.reaches(waiting, Completed).await?, Completed, [1, 0, 0])?;

    ensure!(rig.client.quiet_worker(id).await?);
    until("the quiet", async || Ok(worker.health().is_quiet())).await?;
    let waiting = rig.enqueue(2).await?;
    why(&rig, waiting, "workers_quiet").await?;
    ensure!(!rig.more_started().await);
    worker.resume();
    rig.started().await?.complete();
    until("its record to say so", async || Ok(!rig.client.workers().await?[0].is_quiet())).await
}

async fn the_cost_of_a_stop_counts_from_the_last_save_and_is_kept(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = rig.worker().stop_policy(patient(Duration::ZERO)).build()?.start().await?;
    rig.client.enqueue_many([Probe(0), Probe(1)]).await?;
    let runs = rig.started_many(2).await?;
    let listed = async || anyhow::Ok(rig.client.workers().await?[0].stop_cost());
    until("the cost to grow", async || Ok(listed().await? >= 4 * STALL)).await?;
    ensure!(worker.health().stop_cost() >= 4 * STALL);
    for run in &runs {
        run.ctx.save_checkpoint(&1).await?;
    }
    until("the cost to fall", async || Ok(worker.health().stop_cost() < 4 * STALL)).await?;

    // The worker has seen one take over 6 seconds, and so knows how long a new one needs.
    runs.into_iter().for_each(|run| run.complete());
    until("no cost", async || Ok(worker.health().stop_cost().is_zero())).await?;
    rig.enqueue(2).await?;
    rig.play(|_| pending()).await?;
    ensure!(rig.client.stops().await?.recent.is_empty());
    soon("the stop", worker.stop()).await?;
    let stops = rig.client.stops().await?;
    let ([stop], [cost]) = (&stops.recent[..], &stops.costs[..]) else {
        anyhow::bail!("{stops:?}")
    };
    ensure!(stop.cause == "a request" && stop.cut_short == 1 && stop.lost >= ms(250), "{stop:?}");
    ensure!(cost.kind == Probe::KIND && cost.lost == stop.lost && !cost.needs_more, "{cost:?}");
    ensure!(cost.grace_needed >= Some(ms(5000)), "{cost:?}");
    Ok(())
}
