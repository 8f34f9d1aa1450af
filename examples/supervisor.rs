//! An application with no queue, whose existing tasks stop under one deadline: one watches a
//! `CancellationToken`, one a broadcast channel, and both use a pool that must close last.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Semaphore, broadcast};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use winddown::Supervisor;

/// Stands in for a database pool: using it after it has closed is an error.
#[derive(Clone)]
struct Pool(Arc<Semaphore>);

impl Pool {
    async fn write(&self, row: &str) -> Result<()> {
        let _connection = self.0.acquire().await?;
        println!("wrote {row}");
        Ok(())
    }

    async fn close(self) {
        self.0.close();
        println!("pool closed");
    }
}

async fn poll_feed(pool: Pool, token: CancellationToken) -> Result<()> {
    while token.run_until_cancelled(sleep(Duration::from_millis(300))).await.is_some() {
        pool.write("a feed item").await?;
    }
    pool.write("the feed's position").await
}

async fn batch_metrics(pool: Pool, mut shutdown: broadcast::Receiver<()>) -> Result<()> {
    shutdown.recv().await?;
    pool.write("the last metrics").await
}

#[tokio::main]
async fn main() {
    let pool = Pool(Arc::new(Semaphore::new(4)));
    let token = CancellationToken::new();
    let (shutdown, on_shutdown) = broadcast::channel(1);
    let feed = poll_feed(pool.clone(), token.clone());
    let metrics = batch_metrics(pool.clone(), on_shutdown);

    Supervisor::new()
        .on_close("pool", pool.close())
        .task("feed", |_| feed)
        .task("metrics", |_| metrics)
        .task("notify", async move |ctx| {
            let _ = ctx.stopping().await;
            token.cancel();
            shutdown.send(()).map(drop)
        })
        .run_and_exit()
        .await
}
