//! Input that is too large, malformed or awkward.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use winddown_core::JobState::{Completed, Failed};
use winddown_core::{Error, Job, JobSpec, Worker};

use crate::backend::Fixture;
use crate::cases::rig::{Probe, Rig, expect, last_error, size, soon, until};

cases![
    a_bad_job_is_refused_along_with_its_batch,
    arguments_outputs_and_checkpoints_have_a_size_limit,
    floats_arrive_exactly_or_are_refused,
    a_password_in_an_errors_url_is_not_stored,
    nul_is_kept_in_arguments_and_replaced_in_errors,
    huge_errors_are_cut_and_the_history_stays_small,
];

#[derive(serde::Serialize, serde::Deserialize)]
struct Ratios(Vec<Option<f64>>);

impl Job for Ratios {
    const KIND: &'static str = "ratios";
    type Output = Vec<Option<f64>>;
}

async fn a_bad_job_is_refused_along_with_its_batch(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let batch = |bad: JobSpec| rig.client.enqueue_many([Probe(0).into(), bad]);
    let good = || batch(Probe(1).into());
    let refusals = [
        (batch(JobSpec::raw("", "1")), "the kind is empty"),
        (batch(JobSpec::raw("k".repeat(129), "1")), "is 129 bytes long"),
        (batch(JobSpec::raw("a\0b", "1")), "control character"),
        (batch(JobSpec::raw("k", "{not json")), "cannot be stored as JSON"),
        (batch(JobSpec::raw("k", "\"\0\"")), "cannot be stored as JSON"),
        (batch(JobSpec::raw("k", "[".repeat(200) + &"]".repeat(200))), "recursion limit"),
        (batch(Ratios(vec![Some(f64::INFINITY)]).into()), "cannot be stored as JSON"),
        (good().queue(""), "the queue name is empty"),
        (good().priority(1001), "from -1000 to 1000"),
        (good().max_attempts(0), "at least 1"),
        (good().timeout(Duration::ZERO), "no_timeout"),
        (good().delay(Duration::MAX), "100 years"),
        (rig.client.enqueue_many((0..).map(Probe)), "at most 100000 jobs"),
    ];
    for (enqueue, cause) in refusals {
        let result = enqueue.await;
        ensure!(matches!(&result, Err(Error::Invalid(text)) if text.contains(cause)), "{result:?}");
    }
    ensure!(rig.client.counts().await?.unfinished() == 0);
    Ok(())
}

async fn arguments_outputs_and_checkpoints_have_a_size_limit(fixture: &Fixture) -> Result<()> {
    const MIB: usize = 1024 * 1024;
    let rig = Rig::new(fixture).await?;
    let text = |bytes: usize| JobSpec::raw("text", format!("\"{}\"", "x".repeat(bytes - 2)));
    ensure!(matches!(rig.client.enqueue(text(MIB + 1)).await, Err(Error::TooLarge { .. })));
    ensure!(rig.client.counts().await?.unfinished() == 0);
    rig.client.enqueue(text(MIB)).await?;
    rig.client.clone().with_max_payload(2 * MIB).enqueue(text(MIB + 1)).await?;

    let id = rig.enqueue(0).await?;
    let _worker = rig.worker_for(rig.client.clone().with_max_payload(100)).build()?.start().await?;
    let run = rig.started().await?;
    let saved = run.ctx.save_checkpoint(&"x".repeat(100)).await;
    ensure!(
        matches!(saved, Err(Error::TooLarge { .. })) && run.ctx.checkpoint::<String>().is_none()
    );
    run.then(async { Ok("x".repeat(100)) });
    let job = rig.reaches(id, Failed).await?;
    ensure!(last_error(&job).contains("the output: 102 bytes is over the limit of 100"), "{job:?}");
    ensure!(job.output().is_none() && job.checkpoint().is_none());
    expect(&job, Failed, [1, 0, 0])
}

async fn floats_arrive_exactly_or_are_refused(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let worker = Worker::builder(rig.client.clone()).handle(async |Ratios(ratios), _| {
        anyhow::Ok(if ratios.is_empty() { vec![Some(f64::NAN)] } else { ratios })
    });
    let _worker = worker.build()?.start().await?;
    let mut random = fastrand::Rng::with_seed(1);
    let ratios: Vec<_> = (0..1000).map(|_| Some(random.f64() * 100.0)).chain([None]).collect();
    let id = rig.client.enqueue(Ratios(ratios.clone())).await?.id();
    ensure!(soon("the output", rig.client.wait_for_output::<Ratios>(id)).await?? == ratios);

    let job = rig.reaches(rig.client.enqueue(Ratios(Vec::new())).await?.id(), Failed).await?;
    ensure!(last_error(&job).contains("the output cannot be stored as JSON: NaN"), "{job:?}");
    expect(&job, Failed, [1, 0, 0])
}

async fn a_password_in_an_errors_url_is_not_stored(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Probe(0)).max_attempts(1).await?.id();
    let _worker = rig.worker().build()?.start().await?;
    rig.started().await?.fail(anyhow!("postgres://app:hunter2@db/jobs is down"));
    let job = rig.reaches(id, Failed).await?;
    ensure!(last_error(&job) == "postgres://app:***@db/jobs is down", "{job:?}");
    Ok(())
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Text(String);

impl Job for Text {
    const KIND: &'static str = "text";
    type Output = String;

    fn options() -> winddown_core::JobOptions {
        Probe::options()
    }
}

async fn nul_is_kept_in_arguments_and_replaced_in_errors(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let id = rig.client.enqueue(Text("a\0b".to_owned())).await?.id();
    let handler = async |Text(text), ctx: winddown_core::Context| match ctx.attempt() {
        1 => Err(anyhow!(text)),
        2 => std::panic::resume_unwind(Box::new(text)),
        _ => Ok(text),
    };
    let _worker = Worker::builder(rig.client.clone()).handle(handler).build()?.start().await?;
    let job = rig.reaches(id, Completed).await?;
    ensure!(job.args() == r#""a\u0000b""# && job.output() == Some(job.args()));
    let errors: Vec<_> = job.history().iter().filter_map(|run| run.error()).collect();
    ensure!(errors == ["a\u{fffd}b", "panicked: a\u{fffd}b"]);
    Ok(())
}

async fn huge_errors_are_cut_and_the_history_stays_small(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many((0..size(10, 100)).map(|_| Text(String::new()))).await?;
    let error = std::sync::Arc::<str>::from("é€😀".repeat(8_000_000 / 9));
    let worker = Worker::builder(rig.client.clone());
    let worker = worker.handle_with(&error, async |_: Text, _, error| Err(anyhow!(error)));
    let _worker = worker.build()?.start().await?;
    until("all to fail", async || Ok(rig.count(Failed).await? == jobs.len())).await?;

    let store = fixture.store().await?;
    for id in jobs.iter().map(|job| job.id()) {
        let job = rig.job(id).await?;
        expect(&job, Failed, [20, 0, 0])?;
        let is_cut = |error: &str| error.starts_with("é€😀") && error.ends_with("[cut]");
        ensure!(job.history().len() > 10);
        ensure!(job.history().iter().all(|run| run.error().is_some_and(is_cut)));
        let stored = store.job(id).await?.and_then(|job| job.history).unwrap_or_default();
        ensure!(stored.len() <= 32 * 1024, "{} bytes", stored.len());
    }
    Ok(())
}
