//! Middleware, retry policies, events, spans, metrics and health.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::{Result, anyhow, ensure};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use tokio::sync::mpsc;
use winddown_core::JobState::{Completed, Failed, Scheduled};
use winddown_core::{
    BoxError, Context, Enqueued, Error, Event, Events, Fate, Health, Inner, JobId, JobOptions,
    JobSpec, Middleware, Phase, Retry, Worker, async_trait,
};

use crate::backend::Fixture;
use crate::cases::rig::{AGES, Probe, Rig, expect, last_error, soon, until};
use crate::link::Link;

cases![
    middleware_wraps_enqueues_and_runs_and_carries_metadata,
    a_retry_policy_chooses_by_the_error,
    events_tell_of_runs_interruptions_and_phases,
    a_subscriber_that_does_not_read_holds_nothing_up,
    runs_are_counted_in_metrics,
    readiness_follows_the_store_and_the_stop,
];

struct Layer(&'static str, mpsc::UnboundedSender<String>);

#[async_trait]
impl Middleware for Layer {
    fn before_enqueue(&self, job: &mut JobSpec) -> Result<(), BoxError> {
        if job.args() == Some("13") {
            return Err("unlucky".into());
        }
        job.set_options(JobOptions::new().metadata(self.0, job.kind()));
        Ok(self.1.send(format!("before {}", self.0))?)
    }

    fn after_enqueue(&self, result: Result<&[Enqueued], &Error>) {
        drop(self.1.send(format!("after {} {:?}", self.0, result.map(<[_]>::len).ok())));
    }

    async fn around_run(&self, ctx: &Context, inner: Inner<'_>) -> Result<(), BoxError> {
        self.1.send(format!("enter {} {:?}", self.0, ctx.metadata(self.0)))?;
        inner.await?;
        Ok(self.1.send(format!("leave {}", self.0))?)
    }
}

async fn middleware_wraps_enqueues_and_runs_and_carries_metadata(fixture: &Fixture) -> Result<()> {
    let (rig, (log, mut logged)) = (Rig::new(fixture).await?, mpsc::unbounded_channel());
    let mut calls =
        move || std::iter::from_fn(|| logged.try_recv().ok()).collect::<Vec<_>>().join(", ");
    let client = rig
        .client
        .clone()
        .with_middleware(Layer("a", log.clone()))
        .with_middleware(Layer("b", log));
    let refused = client.enqueue(Probe(13)).await;
    ensure!(matches!(refused, Err(Error::Refused(_))) && calls() == "after b None, after a None");
    let id = client.enqueue(Probe(0)).await?.id();
    ensure!(calls() == "before a, before b, after b Some(1), after a Some(1)");

    let _worker = rig.worker_for(client).build()?.start().await?;
    rig.started().await?.complete();
    let job = rig.reaches(id, Completed).await?;
    ensure!(calls() == r#"enter a Some("probe"), enter b Some("probe"), leave b, leave a"#);
    ensure!(job.output() == Some("\"done\"") && job.metadata("b") == Some("probe"));
    Ok(())
}

async fn a_retry_policy_chooses_by_the_error(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let jobs = rig.client.enqueue_many((0..3).map(Probe)).await?;
    let worker =
        rig.worker().concurrency(1).retry_policy(|_, error| match error.to_string().as_str() {
            "busy" => Retry::After(AGES),
            "gone" => Retry::Never,
            _ => std::panic::resume_unwind(Box::new("no rule")),
        });
    let _worker = worker.build()?.start().await?;
    for error in ["busy", "gone", "odd"] {
        rig.started().await?.fail(anyhow!(error));
    }
    ensure!(last_error(&rig.reaches(jobs[2].id(), Failed).await?).ends_with("panicked: no rule"));
    expect(&rig.job(jobs[1].id()).await?, Failed, [1, 0, 0])?;
    let busy = rig.job(jobs[0].id()).await?;
    ensure!(busy.due_at() >= busy.created_at() + AGES);
    expect(&busy, Scheduled, [1, 0, 0])
}

async fn all(mut events: Events) -> Result<Vec<Event>> {
    let mut all = Vec::new();
    while let Some(event) = soon("an event", events.next()).await? {
        all.push(event);
    }
    Ok(all)
}

async fn events_tell_of_runs_interruptions_and_phases(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    let job = rig.enqueue(0).await?;
    let worker = rig
        .worker()
        .stop_policy(crate::cases::rig::policy(AGES).with_hard_stop_timeout(AGES))
        .build()?;
    let (events, worker) = (worker.events(), worker.start().await?);
    rig.started().await?.fail(anyhow!("no"));
    rig.started().await?.cooperate();
    worker.stop_and_cancel().await;

    let tell = |event| match event {
        Event::Started { id, attempt, .. } if id == job => format!("attempt {attempt}"),
        Event::Ended { id, fate, error, saved: true, .. } if id == job => {
            format!("{fate:?} {error:?}")
        }
        other => format!("{other:?}"),
    };
    let mut events = all(events).await?;
    // A job that the runtime is slow to start goes back, and is claimed again.
    events.retain(|event| !matches!(event, Event::Ended { fate: Fate::Unstarted, .. }));
    let told: Vec<_> = events.into_iter().map(tell).collect();
    let expected = [
        "Phase(Running)",
        "attempt 1",
        "Failed Some(\"no\")",
        "attempt 2",
        "Phase(Draining)",
        "Phase(Cancelling)",
        "Interrupted None",
        "Phase(Closing)",
        "Phase(Stopped)",
    ];
    ensure!(told == expected, "{told:?}");
    Ok(())
}

async fn a_subscriber_that_does_not_read_holds_nothing_up(fixture: &Fixture) -> Result<()> {
    let rig = Rig::new(fixture).await?;
    rig.client.enqueue_many((0..1000).map(Probe)).await?;
    let worker =
        Worker::builder(rig.client.clone()).handle(async |_: Probe, _| anyhow::Ok(String::new()));
    let worker = worker.concurrency(200).build()?;
    let (events, worker) = (worker.events(), worker.start().await?);
    until("all to complete", async || Ok(rig.count(Completed).await? == 1000)).await?;
    worker.stop().await;
    let events = all(events).await?;
    ensure!(
        matches!(events[0], Event::Missed(900..))
            && events.last() == Some(&Event::Phase(Phase::Stopped))
    );
    Ok(())
}

/// Keeps every counter and gauge, by name and labels.
#[derive(Default)]
struct Recorder(std::sync::Mutex<std::collections::HashMap<String, Arc<AtomicU64>>>);

impl Recorder {
    fn cell(&self, name: String) -> Arc<AtomicU64> {
        self.0
            .lock()
            .map(|mut cells| Arc::clone(cells.entry(name).or_default()))
            .unwrap_or_default()
    }

    fn cell_for(&self, key: &Key) -> Arc<AtomicU64> {
        self.cell(
            key.labels().fold(key.name().to_owned(), |name, label| name + " " + label.value()),
        )
    }
}

impl metrics::Recorder for &'static Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell_for(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell_for(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

async fn runs_are_counted_in_metrics(fixture: &Fixture) -> Result<()> {
    let recorder: &'static Recorder = Box::leak(Box::default());
    metrics::set_global_recorder(recorder).map_err(|error| anyhow!("{error}"))?;
    // Other cases share the recorder, so this one has a queue of its own.
    let (rig, queue) = (Rig::new(fixture).await?, JobId::generate().to_string());
    let read = |metric: &str, fate: &str| {
        recorder.cell(format!("{metric} {queue} probe{fate}")).load(SeqCst)
    };
    rig.client.enqueue_many([Probe(0), Probe(1)]).queue(&queue).await?;
    let worker = rig.worker().queue(&queue, 1).hard_stop_timeout(AGES).build()?.start().await?;
    rig.started().await?.complete();
    rig.started().await?.cooperate();
    ensure!(f64::from_bits(read("winddown_held_jobs", "")) == 1.0);
    worker.stop().await;
    for fate in [Fate::Completed, Fate::Interrupted] {
        ensure!(read("winddown_runs_total", &format!(" {}", fate.as_str())) == 1);
    }
    ensure!(f64::from_bits(read("winddown_held_jobs", "")) == 0.0);
    Ok(())
}

async fn readiness_follows_the_store_and_the_stop(fixture: &Fixture) -> Result<()> {
    let (rig, link) = (Rig::new(fixture).await?, Link::new(fixture).await?);
    let worker = rig.worker_on(&link.store).build()?.start().await?;
    // A runtime that is held up is not live, for a while.
    let health = worker.health();
    ensure!(health.is_ready() == health.is_live(), "{health}");
    link.cut();
    let is_cut_off = |health: Health| health.is_live() && health.store_error().is_some();
    until("the outage to show", async || Ok(is_cut_off(worker.health()))).await?;
    ensure!(!worker.health().is_ready());
    link.heal();
    until("the worker to be ready", async || Ok(worker.health().is_ready())).await?;
    drop(worker.stop());
    ensure!(worker.health().is_live() && !worker.health().is_ready());
    Ok(())
}
