use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{self, Mode};
use super::exit::{self, BeforeExit, Exit};
use super::handle::Handle;
use super::lifecycle::{Lifecycle, OnClose, ServiceContext, Task};
use super::service::Unstarted;
use super::shared::Shared;
use crate::error::{BoxError, Result};
use crate::log::Log;
use crate::stop::{StopPolicy, StopReport};

/// Starts services in order, drains them together, and closes them in reverse, under one deadline.
///
/// The deadline is kept by a thread of winddown's own, so it holds with the application's runtime
/// blocked. A supervisor needs no queue; a [`Worker`](crate::Worker) is just one kind of service.
///
/// It keeps real time: while it runs, a paused tokio clock does not advance by itself.
///
/// ```no_run
/// # use winddown_core as winddown;
/// # async fn flush_metrics() {}
/// # async fn poll_feed() -> std::io::Result<()> { Ok(()) }
/// # async fn example() {
/// winddown::Supervisor::new()
///     .on_close("metrics", flush_metrics())
///     .task("feed", |ctx| async move {
///         while ctx.phase() == winddown::Phase::Running {
///             poll_feed().await?;
///         }
///         std::io::Result::Ok(())
///     })
///     .run_and_exit()
///     .await
/// # }
/// ```
#[derive(Default)]
#[must_use]
pub struct Supervisor {
    policy: StopPolicy,
    services: Vec<Unstarted>,
    before_exit: Option<BeforeExit>,
}

impl Supervisor {
    /// A supervisor with no services and the default [`StopPolicy`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the limits of the stop, for all the services.
    pub fn stop_policy(mut self, policy: StopPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// See [`StopPolicy::with_soft_stop_timeout`].
    pub fn soft_stop_timeout(mut self, timeout: Duration) -> Self {
        self.policy = self.policy.with_soft_stop_timeout(timeout);
        self
    }

    /// Adds a service. Add what others depend on first, so that it closes last.
    ///
    /// Add a [`Worker`](crate::Worker) itself, with no wrapper, and set its stop timeouts here.
    pub fn service(mut self, name: impl Into<String>, service: impl Lifecycle) -> Self {
        self.services.push(Unstarted::new(name.into(), service));
        self
    }

    /// Adds a service that is only a [`Lifecycle::run`].
    pub fn task<F, Fut, E>(self, name: impl Into<String>, run: F) -> Self
    where
        F: FnOnce(ServiceContext) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send,
        E: Into<BoxError>,
    {
        self.service(name, Task(Some(run)))
    }

    /// Adds a service that is only a [`Lifecycle::close`]: `close` is first polled when the
    /// service is to close.
    pub fn on_close(
        self,
        name: impl Into<String>,
        close: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.service(name, OnClose(Some(close)))
    }

    /// Sets what [`run_and_exit`](Self::run_and_exit) does with the report. It runs on a thread of
    /// its own, and cannot delay the exit past the deadline. Default: print it to standard error.
    pub fn before_exit(mut self, hook: impl FnOnce(&StopReport) + Send + 'static) -> Self {
        self.before_exit = Some(Box::new(hook));
        self
    }

    /// Runs until SIGINT or SIGTERM, or until a service ends; stops; and ends the process with
    /// [`StopReport::exit_code`].
    ///
    /// A second signal cancels running work, and a third begins closing. The process is gone by the
    /// deadline, even with threads blocked. Destructors do not run, so flush in
    /// [`Lifecycle::close`]. The process's stores are [flushed](StopReport::unflushed) after the last
    /// service has closed. Dropping the future begins the stop, which still ends the process.
    pub async fn run_and_exit(mut self) -> ! {
        let hook = self.before_exit.take().unwrap_or_else(|| Box::new(exit::print));
        let mode = Mode::Exit(Exit::prepare(hook).unwrap_or_else(|error| exit::fail(&error)));
        match self.launch(mode).await {
            Ok(_handle) => std::future::pending().await,
            Err(error) => exit::fail(&error),
        }
    }

    /// Runs until SIGINT or SIGTERM, or until a service ends; stops; and returns the report.
    ///
    /// Signals escalate as in [`run_and_exit`](Self::run_and_exit), and their handlers stay
    /// installed afterwards. Mind that `#[tokio::main]` waits for any thread that is still blocked.
    /// Fails as [`start`](Self::start) does. Dropping the future begins the stop.
    pub async fn run_until_signal(self) -> Result<StopReport> {
        let handle = self.launch(Mode::Signals).await?;
        handle.started().await?;
        Ok(handle.stopped().await)
    }

    /// Runs until `trigger` resolves, or until a service ends; stops; and returns the report.
    ///
    /// No signal handler is installed. `trigger` is polled by the caller, so it cannot fire while
    /// the caller's thread is blocked. Fails as [`start`](Self::start) does. Dropping the future
    /// begins the stop.
    pub async fn run_until(self, trigger: impl Future) -> Result<StopReport> {
        let handle = self.launch(Mode::Manual).await?;
        tokio::select! {
            _ = trigger => drop(handle.stop()),
            _ = handle.stopped() => {}
        }
        handle.started().await?;
        Ok(handle.stopped().await)
    }

    /// Starts the services, and returns once all are ready. No signal handler is installed.
    ///
    /// Fails if the stop policy cannot work, or with [`Error::Start`](crate::Error::Start) once the
    /// services before a failed one have closed. Dropping the future begins the stop.
    pub async fn start(self) -> Result<Handle> {
        let handle = self.launch(Mode::Manual).await?;
        handle.started().await?;
        Ok(handle)
    }

    async fn launch(self, mode: Mode) -> Result<Handle> {
        self.policy.check()?;
        let shared = Arc::new(Shared::new(self.policy, Log::start()?));
        let handle = Handle::new(Arc::clone(&shared));
        driver::spawn(shared, self.services, mode).await?;
        Ok(handle)
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.services.iter().map(|service| &service.name).collect();
        f.debug_struct("Supervisor")
            .field("policy", &self.policy)
            .field("services", &names)
            .finish()
    }
}
