//! The worker as a service. Its [`Lifecycle`] methods only wait for the control thread.

use async_trait::async_trait;
use tokio::sync::watch;

use super::control;
use super::settings::Settings;
use super::state::Status;
use crate::client::Client;
use crate::error::{BoxError, Result};
use crate::run::{Events, Publisher};
use crate::stop::{Phase, StopPolicy, StopReport};
use crate::supervisor::{Handle, Lifecycle, ServiceContext, Supervisor, Terms};

/// Claims jobs and runs their handlers, until it is stopped.
///
/// Run it alone with one of the methods below, or add it to a [`Supervisor`] beside other services.
/// Its heartbeats, timeouts and stop are kept by a thread and connections of its own, so they hold
/// however busy the application is. Until it is run, dropping it does nothing.
#[derive(Debug)]
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    pub(super) unstarted: Option<(Client, Settings)>,
    events: Publisher,
    pub(super) policy: Option<StopPolicy>,
    status: Option<watch::Receiver<Status>>,
}

impl Worker {
    pub(super) fn new(client: Client, settings: Settings, policy: Option<StopPolicy>) -> Self {
        Self { unstarted: Some((client, settings)), events: Publisher::new(), policy, status: None }
    }

    /// Subscribes to the worker's events. Call it before running the worker.
    pub fn events(&self) -> Events {
        self.events.subscribe()
    }

    /// Works until SIGINT or SIGTERM, stops, prints the report and ends the process.
    /// See [`Supervisor::run_and_exit`].
    pub async fn run_and_exit(self) -> ! {
        self.alone().run_and_exit().await
    }

    /// Works until SIGINT or SIGTERM, stops and returns the report.
    /// See [`Supervisor::run_until_signal`].
    pub async fn run_until_signal(self) -> Result<StopReport> {
        self.alone().run_until_signal().await
    }

    /// Works until `trigger` resolves, stops and returns the report. See [`Supervisor::run_until`].
    pub async fn run_until(self, trigger: impl Future) -> Result<StopReport> {
        self.alone().run_until(trigger).await
    }

    /// Joins the store and works in the background. See [`Supervisor::start`].
    pub async fn start(self) -> Result<Handle> {
        self.alone().start().await
    }

    fn alone(mut self) -> Supervisor {
        let policy = self.policy.take().unwrap_or_default();
        Supervisor::new().stop_policy(policy).service("worker", self)
    }

    /// Waits for the control thread to get as far as `wanted`.
    async fn reached(&mut self, wanted: Status) -> Result<(), BoxError> {
        let status = self.status.as_mut().ok_or("the worker has not been started")?;
        match status.wait_for(|status| *status >= wanted).await.as_deref() {
            Ok(Status::Failed(error)) => Err(error.as_str().into()),
            Ok(_) => Ok(()),
            Err(_) => Err("the worker's control thread panicked".into()),
        }
    }
}

#[async_trait]
impl Lifecycle for Worker {
    async fn start(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        if self.policy.is_some_and(|own| own != ctx.0.stop.policy()) {
            return Err("a supervisor has one deadline for all its services; \
                        set the stop timeouts on it, not on the worker"
                .into());
        }
        let (client, settings) = self.unstarted.take().ok_or("the worker was started twice")?;
        self.status =
            Some(control::spawn(client, settings, ctx.0.clone(), self.events.clone()).await?);
        self.reached(Status::Joined).await
    }

    async fn run(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        tokio::select! {
            biased;
            // The report tells of the jobs that are left, so this is no overrun.
            () = ctx.0.stop.reached(Phase::Closing) => Ok(()),
            drained = self.reached(Status::Drained) => drained,
        }
    }

    async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        self.reached(Status::Left).await
    }

    fn terms(&self) -> Terms {
        let verdict = self.unstarted.as_ref().and_then(|(_, settings)| settings.verdict.clone());
        Terms {
            only_waits: true,
            why_late: |health| health.store_error().map(control::out_of_time),
            fault: Box::new(move || verdict.as_ref()?.fault().map(str::to_owned)),
        }
    }
}
