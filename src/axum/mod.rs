//! An axum router as a service of a [`Supervisor`](crate::Supervisor).

mod connection;
mod probes;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::connection::App;
use self::probes::Probes;
use crate::{BoxError, Lifecycle, ServiceContext, async_trait};

/// Most failures to accept mean that the process is out of file descriptors for now.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// An HTTP/1 server that starts and stops with its supervisor.
///
/// It binds and begins to answer in [`start`](Lifecycle::start), so add it after what its routes
/// need. When the stop begins, it closes its listener and its idle connections, and lets requests
/// finish. Those still open when the stop begins closing, upgraded ones too, are cut off, and the
/// service is reported as having overrun. Dropping it cuts off every connection.
///
/// Routes can extract `ConnectInfo<SocketAddr>`, and `Extension<ServiceContext>` to hear of the stop.
#[must_use = "a server does nothing until a supervisor runs it"]
pub struct Server {
    address: String,
    router: Router,
    probes: Probes,
    delay: Duration,
    on_listen: Option<Box<dyn FnOnce(SocketAddr) + Send>>,
    /// The one task that accepts. It owns the connections' tasks, so aborting it ends them all.
    accepting: JoinSet<()>,
    /// Tells the connections to finish. Each holds a receiver until it is gone.
    finish: watch::Sender<bool>,
}

impl Server {
    /// A server for an address such as `"0.0.0.0:8080"`. One that cannot be bound fails the start.
    pub fn new(address: impl ToString, router: Router) -> Self {
        Self {
            address: address.to_string(),
            router,
            probes: Probes::default(),
            delay: Duration::ZERO,
            on_listen: None,
            accepting: JoinSet::new(),
            finish: watch::Sender::new(false),
        }
    }

    /// Answers `path` with 200 while [`Health::is_live`](crate::Health::is_live), and otherwise with
    /// 503. It goes ahead of the router and its layers. Default: no probe.
    pub fn liveness(mut self, path: impl Into<String>) -> Self {
        self.probes.liveness = Some(path.into());
        self
    }

    /// As [`liveness`](Self::liveness), for [`Health::is_ready`](crate::Health::is_ready). The body
    /// gives the phase and what is at fault, but never the store's error. Default: no probe.
    pub fn readiness(mut self, path: impl Into<String>) -> Self {
        self.probes.readiness = Some(path.into());
        self
    }

    /// Goes on serving for this long after the stop begins, so that a load balancer can notice that
    /// the server is unready before connections are refused. Default: none.
    ///
    /// The delay is part of the soft stop timeout, and ends with it at the latest.
    pub fn stop_delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Calls `hook` with the address once it is bound, which tells you the port if you asked for 0.
    pub fn on_listen(mut self, hook: impl FnOnce(SocketAddr) + Send + 'static) -> Self {
        self.on_listen = Some(Box::new(hook));
        self
    }
}

#[async_trait]
impl Lifecycle for Server {
    async fn start(&mut self, ctx: &ServiceContext) -> Result<(), BoxError> {
        self.probes.check()?;
        let listener = TcpListener::bind(&self.address)
            .await
            .map_err(|error| format!("cannot listen on {:?}: {error}", self.address))?;
        let address = listener.local_addr()?;
        tracing::info!(%address, "listening");
        if let Some(hook) = self.on_listen.take() {
            hook(address);
        }
        // Not left to `run`, since the probes must answer while later services are starting.
        let app = App::new(std::mem::take(&mut self.router), self.probes.clone(), ctx.clone());
        self.accepting.spawn(accept(listener, app, self.delay, self.finish.clone()));
        Ok(())
    }

    async fn run(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        // Owned by this future, so that the supervisor's dropping it cuts the connections off.
        let mut accepting = std::mem::take(&mut self.accepting);
        Ok(accepting.join_next().await.ok_or("the server has not been started")??)
    }

    /// Waits until the requests that were cut off have let go of what earlier services own.
    async fn close(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        self.accepting.shutdown().await;
        self.finish.closed().await;
        Ok(())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Server");
        fields.field("address", &self.address).field("probes", &self.probes);
        fields.field("delay", &self.delay).finish_non_exhaustive()
    }
}

/// Accepts until the stop's delay is over, and then waits for the connections.
///
/// `axum::serve` would detach them, leaving no way to cut them off.
async fn accept(listener: TcpListener, app: App, delay: Duration, finish: watch::Sender<bool>) {
    let mut connections = JoinSet::new();
    let accepting = async {
        loop {
            tokio::select! {
                // A route's panic has been through the panic hook, and ends only its connection.
                Some(_) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        connections.spawn(app.clone().serve(stream, peer, finish.subscribe()));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
        }
    };
    let delayed = async {
        let _ = app.ctx().stopping().await;
        drop(timeout(delay, app.ctx().cancelled()).await);
    };
    tokio::select! {
        biased;
        () = delayed => {}
        () = accepting => {}
    }
    drop(listener);
    finish.send_replace(true);
    while connections.join_next().await.is_some() {}
}
