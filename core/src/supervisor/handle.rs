use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Instant, SystemTime};

use futures_util::future::BoxFuture;

use super::health::Health;
use super::shared::Shared;
use crate::error::{Error, Result};
use crate::stop::{Event, Phase, StopCause, StopReport};
use crate::time::FOREVER;

/// Owns a started worker or supervisor, and has the methods of a [`Stopper`].
///
/// Dropping it begins a stop, which goes on in the background. Dropping the runtime cancels running
/// work, and waits (within the deadline) until the jobs are back in the queue.
#[derive(Debug)]
#[must_use = "dropping the handle stops the worker"]
pub struct Handle(Stopper);

impl Handle {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self(Stopper(shared))
    }

    /// A stopper to give to other tasks.
    pub fn stopper(&self) -> Stopper {
        self.0.clone()
    }

    /// See [`Stopper::stop`].
    pub fn stop(&self) -> Stopped {
        self.0.stop()
    }

    /// See [`Stopper::stop_and_cancel`].
    pub fn stop_and_cancel(&self) -> Stopped {
        self.0.stop_and_cancel()
    }

    /// See [`Stopper::stop_at`].
    pub fn stop_at(&self, time: SystemTime) -> Stopped {
        self.0.stop_at(time)
    }

    /// See [`Stopper::quiet`].
    pub fn quiet(&self) {
        self.0.quiet();
    }

    /// See [`Stopper::resume`].
    pub fn resume(&self) {
        self.0.resume();
    }

    /// See [`Stopper::stopped`].
    pub fn stopped(&self) -> Stopped {
        self.0.stopped()
    }

    /// See [`Stopper::health`].
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// See [`Stopper::phase`].
    pub fn phase(&self) -> Phase {
        self.0.phase()
    }

    /// Waits for the start to end, and fails if a service did.
    pub(super) async fn started(&self) -> Result<()> {
        let shared = &self.0.0;
        shared.stop.reached(Phase::Running).await;
        if shared.stop.machine().was_ready() {
            return Ok(());
        }
        let report = self.stopped().await;
        // A service with a fault in its terms also ends as failed, but only because of this stop.
        let StopCause::ServiceFailed(name) = report.cause() else { return Ok(()) };
        match report.services().iter().find(|service| service.failed && service.name == *name) {
            Some(service) => Err(Error::Start {
                name: service.name.clone(),
                message: service.error.clone().unwrap_or_default(),
            }),
            None => Ok(()),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.0.stop.handle(Event::Stop(StopCause::HandleDropped));
    }
}

/// Stops a worker or supervisor, from any task or thread. Dropping it does nothing.
///
/// Requests to stop only ever escalate, so repeating one is harmless, and every caller gets the same report.
#[derive(Clone, Debug)]
pub struct Stopper(pub(super) Arc<Shared>);

impl Stopper {
    /// Begins the stop. From this call on no job starts, and running ones have the soft stop
    /// timeout to finish. Await the result for the report.
    pub fn stop(&self) -> Stopped {
        self.0.stop.handle(Event::Stop(StopCause::Requested));
        self.stopped()
    }

    /// Begins the stop if need be, and cancels running work now. Await the result for the report.
    pub fn stop_and_cancel(&self) -> Stopped {
        self.0.stop.handle(Event::Cancel(StopCause::Requested));
        self.stopped()
    }

    /// Has the stop over by `time`, as after the notice for a spot machine. Await the result for the report.
    ///
    /// Until the stop begins, workers claim only the kinds that usually end in time. It begins as late as the
    /// [policy](crate::StopPolicy) allows. If `time` is nearer than that, running jobs get less time. The close timeout
    /// is never cut, so a stop may outlast a `time` that is nearer still.
    ///
    /// The earliest of several times counts, and none can be taken back. A later change of the clock does not move it.
    pub fn stop_at(&self, time: SystemTime) -> Stopped {
        let left = time.duration_since(SystemTime::now()).unwrap_or_default();
        self.0.stop.handle(Event::StopAt(Instant::now() + left.min(FOREVER)));
        self.stopped()
    }

    /// Makes the workers claim nothing until they [`resume`](Self::resume). Their running jobs go on as usual, and
    /// so do their upkeep and the other services. Jobs that they have claimed and not started go back.
    pub fn quiet(&self) {
        self.0.quiet.send_replace(true);
    }

    /// Undoes [`quiet`](Self::quiet), or [`Client::quiet_worker`](crate::Client::quiet_worker). It does not undo a stop.
    pub fn resume(&self) {
        self.0.quiet.send_replace(false);
    }

    /// Waits for the report without asking for a stop.
    pub fn stopped(&self) -> Stopped {
        let shared = Arc::clone(&self.0);
        Stopped(Box::pin(async move {
            let mut reports = shared.report.subscribe();
            loop {
                if let Some(report) = reports.borrow_and_update().clone() {
                    return report;
                }
                // This fails only without a sender, and `shared` holds it.
                drop(reports.changed().await);
            }
        }))
    }

    /// How the services are doing now.
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// The present phase.
    pub fn phase(&self) -> Phase {
        self.0.stop.phase()
    }
}

/// The report of a stop, to come. Cancel safe: the stop goes on whether or not this is awaited.
pub struct Stopped(BoxFuture<'static, StopReport>);

impl Future for Stopped {
    type Output = StopReport;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<StopReport> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopped").finish_non_exhaustive()
    }
}
