//! What a worker's log says of a job.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use serde::{Deserialize, Serialize};
use winddown::{Context, Job, Worker};

#[derive(Serialize, Deserialize)]
struct Hook;

impl Job for Hook {
    const KIND: &'static str = "hook";
    type Output = ();
}

async fn handle(_: Hook, _: Context) -> Result<()> {
    tracing::info!("from the handler");
    bail!("no")
}

#[tokio::test]
async fn a_jobs_lines_name_its_tenant_if_it_has_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("log");
    // While only one subscriber exists, tracing asks the thread that first reaches a log line
    // whether anyone wants it, and that thread may be another test's.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let file = Arc::new(std::fs::File::create(&log)?);
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file).finish();
    let _scope = tracing::subscriber::set_default(subscriber);

    let client =
        winddown::connect(&format!("sqlite://{}/jobs.db", folder.path().display())).await?;
    let own = client.enqueue(Hook).tenant("acme").max_attempts(1).await?.id();
    let plain = client.enqueue(Hook).max_attempts(1).await?.id();
    let worker = Worker::builder(client.clone()).handle(handle).build()?.start().await?;
    client.wait(own).await?;
    client.wait(plain).await?;
    worker.stop().await;

    let log = std::fs::read_to_string(log)?;
    for words in ["from the handler", "job failed"] {
        let line = |id: String| {
            let found = log.lines().find(|line| line.contains(words) && line.contains(&id));
            found.with_context(|| format!("no line says {words:?} of {id}: {log}"))
        };
        assert!(line(own.to_string())?.contains(r#"tenant="acme""#), "{log}");
        assert!(!line(plain.to_string())?.contains("tenant="), "{log}");
    }
    Ok(())
}
