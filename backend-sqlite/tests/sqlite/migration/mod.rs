//! From format 1 to format 2.

mod application;
mod contents;
mod races;
mod script;
mod workers;

use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;
use winddown_core::JobId;
use winddown_sqlite::rusqlite::Connection;
use winddown_sqlite::rusqlite::types::FromSql;
use winddown_sqlite::{SqliteStore, migrations};

use crate::statement::assert_enqueues;
use crate::support::{Queue, connection};

/// A file of format 1, and an application's connection to it.
struct Old {
    connection: Connection,
    path: PathBuf,
    _folder: TempDir,
}

impl Old {
    fn new(sql: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let path = folder.path().join("app.db");
        let connection = connection(&path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")?;
        connection.execute_batch(migrations()[0].sql())?;
        connection.execute_batch(sql)?;
        Ok(Self { connection, path, _folder: folder })
    }

    /// With so many ready jobs, each of which has a checkpoint.
    fn with_jobs(jobs: u32) -> Result<Self> {
        Self::new(&format!(
            "WITH RECURSIVE jobs (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM jobs LIMIT {jobs})
             INSERT INTO winddown_jobs (kind, state, args, checkpoint)
             SELECT 'pay', 'ready', hex(zeroblob(400)), n FROM jobs"
        ))
    }

    async fn migrate(&self) -> winddown_core::Result<SqliteStore> {
        SqliteStore::builder(&self.path).connect().await
    }

    fn read<T: FromSql>(&self, sql: &str) -> Result<T> {
        Ok(self.connection.query_row(sql, [], |row| row.get(0))?)
    }

    /// A number that moves with each commit of another connection.
    fn commits(&self) -> Result<i64> {
        self.read("PRAGMA data_version")
    }
}

fn id(number: u8) -> JobId {
    JobId::from_bytes([number; 16])
}

/// The ids as one SQL value.
fn ids(numbers: &[u8]) -> String {
    format!("x'{}'", numbers.iter().map(|n| format!("{n:02x}").repeat(16)).collect::<String>())
}

/// The SQL of every table, index and trigger, without comments, spaces and quotes.
fn layout(connection: &Connection) -> Result<Vec<String>> {
    let mut read =
        connection.prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name")?;
    let bare = |sql: String| {
        let code = sql.lines().filter_map(|line| line.split("--").next());
        code.collect::<String>().replace([' ', '"'], "")
    };
    Ok(read.query_map([], |row| row.get(0).map(bare))?.collect::<Result<_, _>>()?)
}

#[tokio::test]
async fn a_migrated_store_has_the_layout_of_a_new_one() -> Result<()> {
    let queue = Queue::new().await?;
    let new = queue.connection()?;
    new.execute_batch("DROP TABLE payments")?;
    let (connected, scripted) = (Old::new("")?, Old::new(migrations()[1].sql())?);
    connected.migrate().await?;
    for migrated in [&connected.connection, &scripted.connection] {
        assert_eq!(layout(migrated)?, layout(&new)?);
    }
    for store in [&connected.connection, &scripted.connection, &new] {
        let read = "SELECT version, oldest_usable FROM winddown_meta";
        assert_eq!(store.query_row(read, [], |row| <(u8, u8)>::try_from(row))?, (2, 2));
        assert_enqueues(store)?;
    }
    Ok(())
}

#[tokio::test]
async fn verify_only_refuses_format_1() -> Result<()> {
    let old = Old::new("")?;
    let (before, verify) = (old.commits()?, SqliteStore::builder(&old.path).verify_only(true));
    let error = verify.clone().connect().await.unwrap_err();
    assert!(matches!(error, winddown_core::Error::NotMigrated { .. }), "{error}");
    assert!(error.to_string().contains("has format 1"), "{error}");
    assert_eq!(old.commits()?, before);
    old.migrate().await?;
    Ok(verify.connect().await.map(drop)?)
}

/// The heap limit and the temporary folder are set for a whole process, so the test starts itself again.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_migration_needs_little_memory_and_no_temporary_folder() -> Result<()> {
    const NAME: &str = "migration::a_migration_needs_little_memory_and_no_temporary_folder";
    if let Some(path) = std::env::var_os("WINDDOWN_TEST_WORK_IN") {
        Connection::open_in_memory()?.pragma_update(None, "hard_heap_limit", 20 << 20)?;
        return Ok(SqliteStore::builder(path).connect().await.map(drop)?);
    }
    // About 60 MB, every page of which changes.
    let old = Old::with_jobs(60_000)?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["--exact", NAME]).env("WINDDOWN_TEST_WORK_IN", &old.path);
    // SQLite would pass over a read-only folder. This one looks writable, but can hold no file.
    let output = command.env("SQLITE_TMPDIR", "/proc/self/fd").output().await?;
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    let converted = "SELECT count(*) FROM winddown_jobs JOIN winddown_journal ON job = seq
                     WHERE entries = 1 AND entry = CAST(seq AS TEXT) AND tenant IS NULL";
    assert_eq!(old.read::<u32>(converted)?, 60_000);
    Ok(())
}
