//! The life of one service, as a task, and the supervisor's hold on it.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use super::health::Health;
use super::lifecycle::{Lifecycle, ServiceContext, Terms};
use crate::error::{BoxError, Intent, describe, describe_panic};
use crate::stop::{Event, Phase, ServiceReport, StopCause};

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
    pub(super) terms: Arc<Terms>,
}

impl Unstarted {
    pub(super) fn new(name: String, service: impl Lifecycle) -> Self {
        Self { name, terms: Arc::new(service.terms()), service: Box::new(service) }
    }
}

pub(super) struct Service {
    progress: watch::Receiver<Progress>,
    /// Dropped to let the service close.
    gate: Option<oneshot::Sender<()>>,
    pub(super) overran: bool,
    terms: Arc<Terms>,
}

impl Service {
    pub(super) fn spawn(unstarted: Unstarted, ctx: ServiceContext) -> Self {
        let Unstarted { name, service, terms } = unstarted;
        let report = ServiceReport { name, error: None, failed: false, overran: false };
        let (sender, progress) = watch::channel(Progress { stage: Stage::Starting, report });
        let (gate, opened) = oneshot::channel();
        let runtime = if terms.only_waits {
            tokio::runtime::Handle::current()
        } else {
            ctx.0.application.clone()
        };
        runtime.spawn(Life { ctx, progress: sender }.live(service, opened));
        Self { progress, gate: Some(gate), overran: false, terms }
    }

    /// Also resolves if the service's runtime is dropped, since it will then get no further.
    pub(super) async fn reached(&self, stage: Stage) {
        drop(self.progress.clone().wait_for(|progress| progress.stage >= stage).await);
    }

    pub(super) fn allow_close(&mut self) {
        self.gate = None;
    }

    pub(super) fn report(&self, health: &Health) -> ServiceReport {
        let dropped = self.progress.has_changed().is_err();
        let progress = self.progress.borrow();
        let mut report = progress.report.clone();
        let closed = progress.stage == Stage::Closed;
        report.overran |= self.overran || !(closed || dropped);
        // A service that is out of time may not have been run since, to say why.
        if !closed && report.error.is_none() {
            report.error = (self.terms.why_late)(health);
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
    async fn live(self, mut service: Box<dyn Lifecycle>, gate: oneshot::Receiver<()>) {
        let stop = &self.ctx.0.stop;
        let started = self.until(Phase::Draining, async { service.start(&self.ctx).await }).await;
        if started.is_some_and(|result| self.note(result)) {
            self.enter(Stage::Started);
            stop.reached(Phase::Running).await;
            if stop.machine().was_ready() {
                self.run(service.as_mut()).await;
            }
            self.enter(Stage::Drained);
            drop(gate.await);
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
