//! The migration from format 1. The stores are made and used with format 1's own SQL.

mod contents;
mod old_processes;
mod running;

use anyhow::Result;
use winddown_core::JobId;

use crate::support::*;

/// The exported script that leads to a format.
fn script(format: usize) -> String {
    winddown_postgres::migrations("winddown").unwrap()[format - 1].sql().to_owned()
}

async fn old_store() -> Result<Database> {
    let database = Database::new().await?;
    database.execute(&script(1)).await?;
    Ok(database)
}

async fn has_format(database: &Database, format: usize) -> Result<bool> {
    let row =
        format!("winddown.store_format WHERE (version, oldest_usable) = ({format}, {format})");
    Ok(database.count(&row).await? == 1)
}

fn old_enqueue(id: JobId) -> String {
    format!(
        "SELECT pg_current_xact_id()::text::bigint FROM winddown.enqueue('{{{id}}}', '{{default}}', \
         '{{work}}', '{{1}}', '{{NULL}}', '{{0}}', '{{NULL}}', '{{0}}', false)"
    )
}

/// Enqueues a job with a key, and with these parents unless that is `NULL`.
fn old_admit(id: JobId, parents: &str) -> String {
    format!(
        "SELECT collided, holders, woken FROM winddown.admit(ARRAY[('{id}', 'default', 'work', '1', \
         NULL, 0, NULL, 0, NULL, NULL, NULL, 'line', 1, {parents}, 3600000)::winddown.new_job], 3000)"
    )
}

/// The id of the worker that [`old_join`] makes.
const OLD_WORKER: &str = "'00000000-0000-7000-8000-000000000001'";

/// Joins as `old-host:7`, with a lease that ends this many milliseconds from now.
fn old_join(left: i64) -> String {
    format!(
        "WITH joined AS (
            INSERT INTO winddown.workers
                (id, name, queues, kinds, details, lease, joined_at, expires_at)
            SELECT {OLD_WORKER}, 'old-host:7', '{{default}}', '{{work}}', '{{}}', 100, present,
                present + {left}
            FROM winddown.now_ms() AS present ON CONFLICT (id) DO NOTHING RETURNING id
        ), fenced AS (INSERT INTO winddown.exchanges (worker) SELECT id FROM joined)
        INSERT INTO winddown.settlings (worker) SELECT id FROM joined"
    )
}

fn old_claim() -> String {
    format!(
        "SELECT * FROM winddown.exchange({OLD_WORKER}, 1, '{{}}'::winddown.checkpoint[], '{{}}', \
         '{{default}}', '{{1}}', '{{0}}', '{{}}', '{{work}}', false, 0, 0)"
    )
}

fn old_heartbeat() -> String {
    format!("SELECT * FROM winddown.heartbeat({OLD_WORKER}, 0::smallint, 1, 0, 0)")
}

const LIVE: i64 = 3_600_000;
const DEAD: i64 = -1;

async fn waiting(database: &Database, calls: usize) -> Result<()> {
    let all = async || Ok(database.sessions("wait_event_type = 'Lock'").await? == calls as i64);
    until("calls to wait for a lock", all).await
}
