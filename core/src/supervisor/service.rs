//! The life of one service, as a task, and the supervisor's hold on it.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use super::{Lifecycle, ServiceContext};
use crate::run::Intent;
use crate::stop::{Event, Verdict};
use crate::text::{describe, describe_panic};
use crate::worker::out_of_time;
use crate::{BoxError, Health, Phase, ServiceReport, StopCause, Worker};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Starting,
    Started,
    Drained,
    Closed,
}

struct Progress {
    stage: Stage,
    report: ServiceReport,
}

pub(super) struct Unstarted {
    pub(super) name: String,
    service: Box<dyn Lifecycle>,
    /// A worker's methods merely wait for its control thread, and must do so with the application's
    /// runtime blocked.
    is_worker: bool,
    pub(super) batch: Option<Verdict>,
}

impl Unstarted {
    pub(super) fn new(name: String, service: impl Lifecycle) -> Self {
        let worker = (&service as &dyn Any).downcast_ref::<Worker>();
        let (is_worker, batch) = (worker.is_some(), worker.and_then(Worker::batch));
        Self { name, service: Box::new(service), is_worker, batch }
    }
}

pub(super) struct Service {
    progress: watch::Receiver<Progress>,
    /// Dropped to give the service its turn to close.
    turn: Option<oneshot::Sender<()>>,
    pub(super) overran: bool,
    is_worker: bool,
}

impl Service {
    pub(super) fn spawn(unstarted: Unstarted, ctx: ServiceContext) -> Self {
        let Unstarted { name, service, is_worker, .. } = unstarted;
        let report = ServiceReport { name, error: None, failed: false, overran: false };
        let (sender, progress) = watch::channel(Progress { stage: Stage::Starting, report });
        let (turn, has_turn) = oneshot::channel();
        let runtime =
            if is_worker { tokio::runtime::Handle::current() } else { ctx.0.application.clone() };
        runtime.spawn(Life { ctx, progress: sender }.live(service, has_turn));
        Self { progress, turn: Some(turn), overran: false, is_worker }
    }

    /// Also resolves if the service's runtime is dropped, since it will then get no further.
    pub(super) async fn reached(&self, stage: Stage) {
        drop(self.progress.clone().wait_for(|progress| progress.stage >= stage).await);
    }

    pub(super) fn allow_close(&mut self) {
        self.turn = None;
    }

    pub(super) fn report(&self, health: &Health) -> ServiceReport {
        let dropped = self.progress.has_changed().is_err();
        let progress = self.progress.borrow();
        let mut report = progress.report.clone();
        let closed = progress.stage == Stage::Closed;
        report.overran |= self.overran || !(closed || dropped);
        // A worker that is out of time says why, but its thread may not have been run yet.
        if self.is_worker && !closed && report.error.is_none() {
            report.error = health.store_error().map(out_of_time);
        }
        if dropped && !closed {
            report.error.get_or_insert_with(|| "its runtime was dropped before it closed".into());
        }
        report
    }
}

struct Life {
    ctx: ServiceContext,
    progress: watch::Sender<Progress>,
}

impl Life {
    async fn live(self, mut service: Box<dyn Lifecycle>, turn: oneshot::Receiver<()>) {
        let stop = &self.ctx.0.stop;
        let started = self.until(Phase::Draining, async { service.start(&self.ctx).await }).await;
        if started.is_some_and(|result| self.note(result)) {
            self.enter(Stage::Started);
            stop.reached(Phase::Running).await;
            if stop.machine().was_ready() {
                self.run(service.as_mut()).await;
            }
            self.enter(Stage::Drained);
            drop(turn.await);
            if let Err(Fault::Failed(error)) =
                caught(async { service.close(&self.ctx).await }).await
            {
                self.progress.send_modify(|now| _ = now.report.error.get_or_insert(error));
            }
        }
        drop(service);
        self.enter(Stage::Closed);
    }

    async fn run(&self, service: &mut dyn Lifecycle) {
        match self.until(Phase::Closing, async { service.run(&self.ctx).await }).await {
            Some(result) => {
                self.note(result);
                self.ctx.0.stop.handle(Event::Stop(StopCause::ServiceEnded(self.name())));
            }
            None => self.progress.send_modify(|now| now.report.overran = true),
        }
    }

    /// Runs a method of the service, and drops it if `phase` comes first.
    async fn until(
        &self,
        phase: Phase,
        method: impl Future<Output = Result<(), BoxError>>,
    ) -> Option<Result<(), Fault>> {
        let mut method = pin!(caught(method));
        tokio::select! {
            biased;
            result = &mut method => Some(result),
            // The method may be waiting for this same phase.
            () = self.ctx.0.stop.reached(phase) => method.now_or_never(),
        }
    }

    /// Begins the stop if `start` or `run` failed. Returns whether it succeeded.
    fn note(&self, result: Result<(), Fault>) -> bool {
        let Err(Fault::Failed(error)) = result else { return result.is_ok() };
        self.progress
            .send_modify(|now| (now.report.error, now.report.failed) = (Some(error), true));
        self.ctx.0.stop.handle(Event::Stop(StopCause::ServiceFailed(self.name())));
        false
    }

    fn enter(&self, stage: Stage) {
        self.progress.send_modify(|now| now.stage = stage);
    }

    fn name(&self) -> String {
        self.progress.borrow().report.name.clone()
    }
}

enum Fault {
    GaveWay,
    Failed(String),
}

async fn caught(method: impl Future<Output = Result<(), BoxError>>) -> Result<(), Fault> {
    match AssertUnwindSafe(method).catch_unwind().await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) if Intent::of(&*error) == Some(Intent::GiveWay) => Err(Fault::GaveWay),
        Ok(Err(error)) => Err(Fault::Failed(describe(&*error))),
        Err(panic) => Err(Fault::Failed(describe_panic(&*panic))),
    }
}
