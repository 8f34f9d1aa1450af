use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use axum::{Extension, Router, routing};
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use winddown::axum::Server;
use winddown::{
    BoxError, Client, Context, Job, JobState, Lifecycle, Phase, ServiceContext, StopPolicy,
    StopReport, Supervisor, Worker,
};

use crate::examples::PATIENCE;
use crate::http::{Connection, get, until_status};

#[derive(Serialize, Deserialize)]
struct Endless;

impl Job for Endless {
    const KIND: &'static str = "endless";
    type Output = ();
}

/// A worker whose jobs run until they are cancelled, and word of each one's start.
fn worker(client: &Client) -> Result<(Worker, mpsc::UnboundedReceiver<()>)> {
    let (starts, started) = mpsc::unbounded_channel();
    let builder = Worker::builder(client.clone()).handle(move |_: Endless, ctx: Context| {
        _ = starts.send(());
        async move { Err::<(), _>(ctx.cancelled().await) }
    });
    Ok((builder.build()?, started))
}

async fn sqlite() -> Result<(tempfile::TempDir, Client)> {
    let folder = tempfile::tempdir()?;
    let client = winddown::connect(&format!("sqlite://{}/q.db", folder.path().display())).await?;
    Ok((folder, client))
}

fn server(router: Router) -> (Server, oneshot::Receiver<SocketAddr>) {
    let (bound, address) = oneshot::channel();
    let server = Server::new("127.0.0.1:0", router).liveness("/live").readiness("/ready");
    (server.on_listen(move |address| _ = bound.send(address)), address)
}

/// No limit ends a phase by itself, however slow the machine is.
fn patient() -> Supervisor {
    let policy = StopPolicy::default().with_soft_stop_timeout(PATIENCE * 2);
    Supervisor::new().stop_policy(policy.with_close_timeout(PATIENCE))
}

fn hasty() -> Supervisor {
    let policy = StopPolicy::default().with_soft_stop_timeout(Duration::from_millis(50));
    let policy = policy.with_hard_stop_timeout(Duration::from_millis(50));
    Supervisor::new().stop_policy(policy.with_close_timeout(PATIENCE))
}

fn overran(report: &StopReport) -> Vec<&str> {
    report.services().iter().filter(|service| service.overran()).map(|s| s.name()).collect()
}

/// A service that starts when its sender is dropped.
struct Slow(oneshot::Receiver<()>);

#[winddown::async_trait]
impl Lifecycle for Slow {
    async fn start(&mut self, _: &ServiceContext) -> Result<(), BoxError> {
        _ = (&mut self.0).await;
        Ok(())
    }
}

#[tokio::test]
async fn the_probes_follow_the_phases_and_a_cancel_ends_the_delay() -> Result<()> {
    let peer = |ConnectInfo(peer): ConnectInfo<SocketAddr>| async move { peer.ip().to_string() };
    let (server, address) = server(Router::new().route("/", routing::get(peer)));
    let (gate, slow) = oneshot::channel();
    let supervisor = patient().service("http", server.stop_delay(Duration::MAX));
    let starting = tokio::spawn(supervisor.service("slow", Slow(slow)).start());
    let address = address.await?;
    let expect = async |ready, phase: &str| {
        assert_eq!(until_status(address, "/live", 200).await?, phase);
        assert_eq!(until_status(address, "/ready", ready).await?, phase);
        assert_eq!(get(address, "/").await?, (200, "127.0.0.1".into()));
        anyhow::Ok(())
    };
    expect(503, "starting\n").await?;
    drop(gate);
    let handle = starting.await??;
    expect(200, "running\n").await?;
    drop(handle.stop());
    expect(503, "draining\n").await?;
    timeout(PATIENCE, handle.stop_and_cancel()).await?;
    assert!(get(address, "/live").await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_delay_counts_in_the_stop_and_an_idle_connection_does_not() -> Result<()> {
    let ((server, address), delay) = (server(Router::new()), Duration::from_millis(300));
    let handle = patient().service("http", server.stop_delay(delay)).start().await?;
    let mut idle = Connection::open(address.await?, "GET /live HTTP/1.1").await?;
    idle.read_until("running").await?;
    let report = timeout(PATIENCE, handle.stop()).await?;
    assert!(report.is_clean() && report.time_in(Phase::Draining) >= delay, "{report}");
    idle.rest().await.map(drop)
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn a_store_outage_is_unready_but_live_and_its_error_is_not_shown() -> Result<()> {
    use winddown_testkit::servers::Redis;
    let redis = Redis::start(Redis::DURABLE)?;
    let (worker, _) = worker(&winddown::connect(&redis.url()).await?)?;
    let (server, address) = server(Router::new());
    let supervisor = Supervisor::new().service("worker", worker).service("http", server);
    let (handle, address) = (supervisor.start().await?, address.await?);
    until_status(address, "/ready", 200).await?;
    redis.server().stop();
    assert_eq!(until_status(address, "/ready", 503).await?, "running; the store is unavailable\n");
    assert_eq!(until_status(address, "/live", 200).await?, "running\n");
    handle.stop().await;
    Ok(())
}

#[tokio::test]
async fn an_open_stream_is_cut_off_and_named_and_the_worker_still_puts_its_job_back() -> Result<()>
{
    let (_folder, client) = sqlite().await?;
    let (worker, mut started) = worker(&client)?;
    let resource = Arc::new(());
    let weak = Arc::downgrade(&resource);
    let events = move || {
        let held = weak.upgrade();
        let events =
            stream::iter([Ok::<_, Infallible>("data: first\n\n")]).chain(stream::pending());
        std::future::ready(Body::from_stream(events.inspect(move |_| drop(held.clone()))))
    };
    let (server, address) = server(Router::new().route("/events", routing::get(events)));
    let handle = hasty().service("http", server).service("worker", worker).start().await?;
    let id = client.enqueue(Endless).await?.id();
    timeout(PATIENCE, started.recv()).await?;
    let mut events = Connection::open(address.await?, "GET /events HTTP/1.1").await?;
    events.read_until("data: first\n\n").await?;
    assert_eq!(Arc::strong_count(&resource), 2);

    let report = handle.stop().await;
    assert_eq!(Arc::strong_count(&resource), 1, "the stream outlived its service");
    assert_eq!(events.rest().await?.trim(), "", "the stream has no last chunk");
    assert_eq!(overran(&report), ["http"], "{report}");
    let job = client.job(id).await?.context("no job")?;
    assert_eq!((job.state(), job.attempts(), job.interruptions()), (JobState::Ready, 0, 1));
    Ok(())
}

#[tokio::test]
async fn a_stream_that_ends_with_the_stop_is_not_cut_off() -> Result<()> {
    let events = |Extension(ctx): Extension<ServiceContext>| async move {
        let events = stream::iter([Ok::<_, Infallible>("first")]).chain(stream::pending());
        Body::from_stream(events.take_until(ctx.stopping()))
    };
    let (server, address) = server(Router::new().route("/events", routing::get(events)));
    let handle = patient().service("http", server).start().await?;
    let mut events = Connection::open(address.await?, "GET /events HTTP/1.1").await?;
    events.read_until("first").await?;
    assert!(timeout(PATIENCE, handle.stop()).await?.is_clean());
    assert_eq!(events.rest().await?.trim(), "0");
    Ok(())
}

#[tokio::test]
async fn an_upgraded_connection_is_cut_off_too() -> Result<()> {
    let upgrade = |request: Request| async {
        tokio::spawn(async {
            let mut socket = TokioIo::new(hyper::upgrade::on(request).await?);
            socket.write_all(b"upgraded").await?;
            anyhow::Ok(socket.read_u8().await?)
        });
        (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "test")])
    };
    let (server, address) = server(Router::new().route("/", routing::get(upgrade)));
    let handle = hasty().service("http", server).start().await?;
    let head = "GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: test";
    let mut socket = Connection::open(address.await?, head).await?;
    socket.read_until("upgraded").await?;
    assert_eq!(overran(&handle.stop().await), ["http"]);
    assert_eq!(socket.rest().await?, "");
    Ok(())
}

#[tokio::test]
async fn a_last_request_enqueues_during_the_stop_and_the_services_close_in_reverse() -> Result<()> {
    let (_folder, client) = sqlite().await?;
    let log = Arc::new(Mutex::new(Vec::new()));
    // Notes the live workers and the stored jobs when this service closes.
    let note = |name| {
        let (log, client) = (Arc::clone(&log), client.clone());
        async move {
            let workers = client.workers().await.unwrap().len();
            let ready = client.counts().await.unwrap().total(JobState::Ready);
            log.lock().unwrap().push((name, ready, (name == "pool").then_some(workers)));
        }
    };
    let enqueuer = client.clone();
    let enqueue =
        |_: String| async move { enqueuer.enqueue(Endless).await.unwrap().id().to_string() };
    let (server, address) = server(Router::new().route("/", routing::post(enqueue)));
    let supervisor = patient().on_close("pool", note("pool")).service("worker", worker(&client)?.0);
    let handle = supervisor.on_close("between", note("between")).service("http", server);
    let (handle, address) = (handle.start().await?, address.await?);

    let mut last = Connection::begin_post(address, "/", "body").await?;
    let stopped = handle.stop();
    while get(address, "/live").await.is_ok() {}
    let (status, id) = last.finish_post("body").await?;
    let report = timeout(PATIENCE, stopped).await?;
    assert!(status == 200 && report.is_clean(), "{status} {report}");
    assert_eq!(client.job(id.parse()?).await?.context("no job")?.state(), JobState::Ready);
    assert_eq!(*log.lock().unwrap(), [("between", 1, None), ("pool", 1, Some(0))]);
    Ok(())
}

#[tokio::test]
async fn a_taken_port_or_a_bad_probe_fails_the_start() -> Result<()> {
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let free = || Server::new("127.0.0.1:0", Router::new());
    for (server, fault) in [
        (Server::new(taken.local_addr()?, Router::new()), "cannot listen on"),
        (free().liveness("live"), "must begin with a slash"),
        (free().liveness("/up").readiness("/up"), "the same path"),
    ] {
        let error = patient().service("http", server).start().await.unwrap_err();
        assert!(format!("{:#}", anyhow::Error::new(error)).contains(fault), "{fault}");
    }
    Ok(())
}
