//! Sends several tenants' webhooks to a mock receiver that refuses some of them.
//!
//! ```text
//! cargo run --example webhooks --features axum
//! ```
//!
//! Each tenant's events arrive in order, even through retries, and one tenant's trouble holds up no
//! other. All of them share one rate limit. A last job waits for the rest and sums them up.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use winddown::{Backoff, Context, Job, JobOptions, JobSpec, Permanent, Rate, Worker};

const QUEUE: &str = "webhooks";

#[derive(Serialize, Deserialize)]
struct Deliver {
    tenant: String,
    event: u32,
}

impl Job for Deliver {
    const KIND: &'static str = "deliver";
    /// The attempts that it took.
    type Output = u32;

    fn options() -> JobOptions {
        let backoff = Backoff::exponential(Duration::from_millis(50), Duration::from_secs(60));
        JobOptions::new().queue(QUEUE).backoff(backoff).timeout(Duration::from_secs(30))
    }
}

async fn deliver(job: Deliver, ctx: Context, receiver: SocketAddr) -> Result<u32> {
    match send(receiver, &format!("/{}/{}", job.tenant, job.event)).await? {
        200..300 => Ok(ctx.attempt()),
        status @ (429 | 500..) => bail!("the receiver answered {status}"),
        status => Err(Permanent::new(format!("the receiver answered {status}")).into()),
    }
}

/// Stands in for your HTTP client, and gives the status.
async fn send(address: SocketAddr, path: &str) -> Result<u16> {
    let (mut stream, mut line) = (TcpStream::connect(address).await?, String::new());
    let request = format!("POST {path} HTTP/1.1\r\nhost: {address}\r\ncontent-length: 0\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    BufReader::new(stream).read_line(&mut line).await?;
    Ok(line.split(' ').nth(1).context("the answer is not HTTP")?.parse()?)
}

#[derive(Serialize, Deserialize)]
struct Summarise;

impl Job for Summarise {
    const KIND: &'static str = "summarise";
    type Output = Vec<String>;

    /// Without this, one failed delivery would cancel the summary.
    fn options() -> JobOptions {
        JobOptions::new().run_anyway()
    }
}

async fn summarise(_: Summarise, ctx: Context) -> Result<Vec<String>> {
    let mut tenants = BTreeMap::<String, [u32; 3]>::new();
    for parent in ctx.parents().await? {
        let tenant = parent.key().context("a delivery has no tenant")?;
        let [delivered, retries, failed] = tenants.entry(tenant.to_owned()).or_default();
        match parent.output_of::<Deliver>() {
            Ok(attempts) => (*delivered, *retries) = (*delivered + 1, *retries + attempts - 1),
            Err(winddown::Error::NotCompleted { .. }) => *failed += 1,
            Err(error) => return Err(error.into()),
        }
    }
    let line = |(tenant, [delivered, retries, failed]): (String, [u32; 3])| {
        format!("{tenant}: {delivered} delivered, {retries} retried, {failed} failed")
    };
    Ok(tenants.into_iter().map(line).collect())
}

/// The tenants' events that the mock has had.
type Seen = Arc<Mutex<HashSet<(String, u32)>>>;

/// The mock. One tenant is busy at the first try of its odd events, and one rejects an event.
async fn receive(
    State(seen): State<Seen>,
    Path((tenant, event)): Path<(String, u32)>,
) -> StatusCode {
    let first = seen.lock().unwrap_or_else(PoisonError::into_inner).insert((tenant.clone(), event));
    let status = match (tenant.as_str(), event) {
        ("flaky", _) if first && event % 2 == 1 => StatusCode::SERVICE_UNAVAILABLE,
        ("picky", 2) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    println!("{tenant} event {event}: {}", status.as_u16());
    status
}

#[tokio::main]
async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let receiver = listener.local_addr()?;
    let mock = Router::new().route("/{tenant}/{event}", post(receive)).with_state(Arc::default());
    tokio::spawn(axum::serve(listener, mock).into_future());

    let folder = tempfile::tempdir()?;
    let client =
        winddown::connect(&format!("sqlite://{}/jobs.db", folder.path().display())).await?;
    client.limit_rate(QUEUE, Some(Rate::per_second(10))).await?;

    let mut jobs = Vec::new();
    for tenant in ["flaky", "picky", "steady"] {
        for event in 1..=4 {
            let job = JobSpec::from(Deliver { tenant: tenant.into(), event });
            jobs.push(job.options(JobOptions::new().key(tenant, 1)));
        }
    }
    let summary = JobSpec::from(Summarise).after(jobs.iter().map(JobSpec::id));
    let id = summary.id();
    client.enqueue_many(jobs.into_iter().chain([summary])).await?;

    let worker = Worker::builder(client.clone()).handle_with(&receiver, deliver).handle(summarise);
    let worker = worker.build()?.start().await?;
    println!("{}", client.wait_for_output::<Summarise>(id).await?.join("\n"));
    worker.stop().await;
    Ok(())
}
