use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::handle::Stopper;
use super::health::Health;
use super::shared::Shared;
use crate::error::{BoxError, CancelReason, Interrupted};
use crate::stop::Phase;

/// A part of a program that a [`Supervisor`](crate::Supervisor) starts, stops and closes.
///
/// Each method is called at most once, on the application's runtime. An error or a panic begins the
/// stop and is named in the report.
#[async_trait]
pub trait Lifecycle: Send + 'static {
    /// Gets ready, as by binding a port. The next service starts when this returns.
    ///
    /// If a stop begins first, the future is dropped and `close` is not called.
    async fn start(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        let _ = ctx;
        Ok(())
    }

    /// Works until [`ctx.stopping()`](ServiceContext::stopping), finishes what it has begun, and
    /// returns. It is called once every service has started; returning early begins the stop.
    ///
    /// A future that is still running when the stop begins closing is dropped, and the service is
    /// reported as having overrun. The default only waits for the stop.
    async fn run(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        let _ = ctx.stopping().await;
        Ok(())
    }

    /// Flushes and frees resources. It is called whenever `start` succeeded, after every service
    /// that started later has closed or used up its time.
    async fn close(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        let _ = ctx;
        Ok(())
    }

    /// Not part of the public API. No other crate can name the result, so none can override this.
    #[doc(hidden)]
    fn terms(&self) -> Terms {
        Terms { only_waits: false, why_late: |_| None, fault: Box::new(|| None) }
    }
}

/// What a service of this crate asks of its supervisor. The functions are called on the supervisor's
/// thread as it makes the report, so they must not block.
pub struct Terms {
    /// Its methods only wait for a thread of its own. They then run on the supervisor's thread, and
    /// so get on with the application's runtime blocked.
    pub(crate) only_waits: bool,
    /// Its error if it has not closed by the deadline, and has not said why.
    pub(crate) why_late: fn(&Health) -> Option<String>,
    /// Why it has failed although no method did. It is asked even if the service never started.
    pub(crate) fault: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

impl fmt::Debug for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Terms").field("only_waits", &self.only_waits).finish_non_exhaustive()
    }
}

/// A service's view of the stop. Clones are cheap.
#[derive(Clone, Debug)]
pub struct ServiceContext(pub(crate) Arc<Shared>);

impl ServiceContext {
    /// How the services are doing now.
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// The present phase.
    pub fn phase(&self) -> Phase {
        self.0.stop.phase()
    }

    /// A stopper for this service's supervisor, as for passing on a notice to [be gone by](Stopper::stop_at).
    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::clone(&self.0))
    }

    /// Resolves once the stop has begun: take no new work. Cancel safe.
    ///
    /// `run` may return the value as its error, which is then not a failure.
    pub fn stopping(&self) -> impl Future<Output = Interrupted> + Send + use<> {
        self.reached(Phase::Draining)
    }

    /// Resolves once the soft stop timeout is over: give up what is unfinished. Cancel safe.
    pub fn cancelled(&self) -> impl Future<Output = Interrupted> + Send + use<> {
        self.reached(Phase::Cancelling)
    }

    /// How long until `run` is dropped at the latest, or `None` with no stop and no [known end](Stopper::stop_at).
    pub fn time_left(&self) -> Option<Duration> {
        let closing = self.0.stop.latest_entry(Phase::Closing);
        closing.map(|at| at.saturating_duration_since(Instant::now()))
    }

    fn reached(&self, phase: Phase) -> impl Future<Output = Interrupted> + Send + use<> {
        let stop = self.0.stop.clone();
        async move {
            stop.reached(phase).await;
            Interrupted::new(CancelReason::Stop)
        }
    }
}

/// A closure as the `run` of a service.
pub(super) struct Task<F>(pub(super) Option<F>);

#[async_trait]
impl<F, Fut, E> Lifecycle for Task<F>
where
    F: FnOnce(ServiceContext) -> Fut + Send + 'static,
    Fut: Future<Output = Result<(), E>> + Send,
    E: Into<BoxError>,
{
    async fn run(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        let Some(task) = self.0.take() else { return Ok(()) };
        task(ctx.clone()).await.map_err(Into::into)
    }
}

/// A future as the `close` of a service.
pub(super) struct OnClose<F>(pub(super) Option<F>);

#[async_trait]
impl<F: Future<Output = ()> + Send + 'static> Lifecycle for OnClose<F> {
    async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        if let Some(close) = self.0.take() {
            close.await;
        }
        Ok(())
    }
}
