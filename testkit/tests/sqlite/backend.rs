//! SQLite as a [`Backend`]: a file in a temporary folder for each test.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tempfile::TempDir;
use tokio::sync::Mutex;
use winddown_core::store::JobStore;
use winddown_sqlite::SqliteStore;
use winddown_sqlite::rusqlite::Connection;
use winddown_testkit::{Backend, Harm, Refusal};

#[derive(Debug)]
pub(crate) struct SqliteBackend {
    /// Holds the write lock while the store is down.
    blocker: Mutex<Option<Connection>>,
    /// The last connection to close locks the file while it syncs, which could outlast the wait
    /// of one that a case is opening. So this one stays open.
    _first: Arc<dyn JobStore>,
    folder: TempDir,
}

fn url_in(folder: &TempDir) -> String {
    format!("sqlite://{}", folder.path().join("jobs.db").display())
}

impl SqliteBackend {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs statements on a new connection, once they have the write lock.
    async fn write(&self, sql: String) -> Result<Connection> {
        let connection = Connection::open(self.path("jobs.db"))?;
        // A frozen worker may be holding the lock.
        connection.busy_timeout(Duration::from_secs(60))?;
        let write = move || connection.execute_batch(&sql).map(|()| connection);
        Ok(tokio::task::spawn_blocking(write).await??)
    }
}

#[async_trait]
impl Backend for SqliteBackend {
    async fn create() -> Result<Self> {
        let folder = TempDir::new()?;
        let first = Self::open(&url_in(&folder)).await?;
        Ok(Self { blocker: Mutex::default(), _first: first, folder })
    }

    async fn create_alone() -> Result<Self> {
        Self::create().await
    }

    async fn open(url: &str) -> Result<Arc<dyn JobStore>> {
        Ok(Arc::new(SqliteStore::connect(url).await?))
    }

    fn url(&self) -> String {
        url_in(&self.folder)
    }

    async fn footprint(&self) -> Result<u64> {
        let connection = Connection::open(self.path("jobs.db"))?;
        let tables = "SELECT name FROM sqlite_schema \
                      WHERE type = 'table' AND name NOT IN \
                      ('winddown_meta', 'winddown_throughput', 'winddown_stops', 'winddown_removed')";
        let mut rows = 0;
        for table in connection.prepare(tables)?.query_map([], |row| row.get::<_, String>(0))? {
            let count = format!("SELECT count(*) FROM {}", table?);
            rows += connection.query_row(&count, [], |row| row.get::<_, u32>(0))?;
        }
        let leases = self.path("jobs.db-workers");
        let files = if leases.exists() { leases.read_dir()?.count() } else { 0 };
        Ok(u64::from(rows) + files as u64)
    }

    async fn harm(&self, harm: Harm) -> Result<()> {
        let (sql, id) = match harm {
            Harm::RemoveJob(id) => ("DELETE FROM winddown_jobs WHERE id = ?1", *id.as_bytes()),
            Harm::RemoveArguments(id) => (
                "DELETE FROM winddown_long_args WHERE job = (SELECT seq FROM winddown_jobs WHERE id = ?1)",
                *id.as_bytes(),
            ),
            Harm::UnknownState(id) => {
                ("UPDATE winddown_jobs SET state = 'pending' WHERE id = ?1", *id.as_bytes())
            }
            Harm::RemoveWorker(id) => {
                ("DELETE FROM winddown_workers WHERE id = ?1", *id.as_bytes())
            }
        };
        anyhow::ensure!(Connection::open(self.path("jobs.db"))?.execute(sql, [id])? == 1);
        Ok(())
    }

    async fn take_down(&self) -> Result<()> {
        *self.blocker.lock().await = Some(self.write("BEGIN IMMEDIATE".to_owned()).await?);
        Ok(())
    }

    async fn bring_up(&self) -> Result<()> {
        *self.blocker.lock().await = None;
        Ok(())
    }

    async fn transaction(&self, sql: &str, parameters: &[&str], commit: bool) -> Result<()> {
        let connection = self.write("BEGIN IMMEDIATE".to_owned()).await?;
        tokio::task::block_in_place(|| {
            for parameter in parameters {
                connection.execute(sql, [parameter])?;
            }
            Ok(connection.execute_batch(if commit { "COMMIT" } else { "ROLLBACK" })?)
        })
    }

    fn refusals(&self) -> Vec<Refusal> {
        vec![Refusal::Writes("blanket trigger"), Refusal::Outputs]
    }

    async fn refuse(&self, refusal: Refusal, refusing: bool) -> Result<()> {
        let marked = format!("new.output LIKE '%{}%'", Refusal::MARK);
        let (name, events, condition, reason): (_, &[_], _, _) = match refusal {
            Refusal::Outputs => ("outputs", &["UPDATE"], &*marked, Refusal::REASON),
            _ => ("writes", &["INSERT", "UPDATE", "DELETE"], "1", "no writes just now"),
        };
        let statement = |event| match refusing {
            true => format!(
                "CREATE TRIGGER {name}_{event} BEFORE {event} ON winddown_jobs WHEN {condition} \
                 BEGIN SELECT RAISE(ABORT, '{reason}'); END;"
            ),
            false => format!("DROP TRIGGER {name}_{event};"),
        };
        let statements: String = events.iter().map(statement).collect();
        self.write(format!("BEGIN IMMEDIATE; {statements} COMMIT")).await.map(drop)
    }
}
