//! A pool, a worker and an HTTP server under one supervisor. An order and the job that ships it are
//! stored in one transaction, so there is never one without the other.
//!
//! ```text
//! cargo run --example web --features axum,postgres -- postgres://localhost/shop [ADDRESS]
//! curl -d teapot localhost:8080/orders
//! ```

use std::time::Duration;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use serde::{Deserialize, Serialize};
use winddown::axum::Server;
use winddown::postgres::PostgresStore;
use winddown::postgres::sqlx::{self, PgPool};
use winddown::{Client, Context, Job, Supervisor, Worker};

const TABLE: &str = "CREATE TABLE IF NOT EXISTS orders (
    id bigserial PRIMARY KEY,
    item text NOT NULL,
    shipped boolean NOT NULL DEFAULT false
)";

#[derive(Serialize, Deserialize)]
struct Ship {
    order: i64,
}

impl Job for Ship {
    const KIND: &'static str = "ship";
    type Output = ();
}

async fn ship(job: Ship, ctx: Context, pool: PgPool) -> Result<()> {
    let mut tx = pool.begin().await?;
    let update = sqlx::query("UPDATE orders SET shipped = true WHERE id = $1");
    update.bind(job.order).execute(&mut *tx).await?;
    ctx.complete_in(&mut tx, &()).await?;
    tx.commit().await?;
    println!("shipped order {}", job.order);
    Ok(())
}

async fn place(pool: &PgPool, client: &Client, item: &str) -> Result<i64> {
    let mut tx = pool.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (item) VALUES ($1) RETURNING id");
    let order = insert.bind(item).fetch_one(&mut *tx).await?;
    client.enqueue(Ship { order }).tx(&mut tx).await?;
    tx.commit().await?;
    Ok(order)
}

async fn post_order(
    State((pool, client)): State<(PgPool, Client)>,
    item: String,
) -> Result<String, StatusCode> {
    let order = place(&pool, &client, &item).await.map_err(|error| {
        eprintln!("an order failed: {error:#}");
        StatusCode::INTERNAL_SERVER_ERROR
    })?;
    Ok(format!("order {order}\n"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let url = arguments.next().context("give the URL of a PostgreSQL database")?;
    let address = arguments.next().unwrap_or("127.0.0.1:8080".into());

    let pool = PgPool::connect(&url).await?;
    sqlx::query(TABLE).execute(&pool).await?;
    let client = Client::new(PostgresStore::builder().connect_pool(pool.clone()).await?);
    let worker = Worker::builder(client.clone()).handle_with(&pool, ship).build()?;

    let routes = Router::new().route("/orders", post(post_order));
    let server = Server::new(address, routes.with_state((pool.clone(), client)))
        .liveness("/live")
        .readiness("/ready")
        .stop_delay(Duration::from_secs(1))
        .on_listen(|address| println!("listening on {address}"));

    // Services close in reverse, so the pool outlasts the last request and the last job.
    Supervisor::new()
        .on_close("pool", async move {
            pool.close().await;
            println!("pool closed");
        })
        .service("worker", worker)
        .service("http", server)
        .run_and_exit()
        .await
}
