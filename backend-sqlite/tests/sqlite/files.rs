use std::fs;
use std::path::Path;

use anyhow::Result;
use winddown_core::Error;
use winddown_sqlite::SqliteStore;
use winddown_sqlite::rusqlite::Connection;

use crate::support::{Pay, Queue, connect, connection};

/// Checks that the file is refused by name and left as it was.
async fn refusal(path: &Path) -> Result<Error> {
    let before = fs::read(path)?;
    let error = connect(path).await.err().ok_or_else(|| anyhow::anyhow!("it was opened"))?;
    assert!(error.to_string().contains("precious.db"), "{error}");
    assert_eq!(fs::read(path)?, before);
    assert_eq!(path.with_file_name("").read_dir()?.count(), 1);
    Ok(error)
}

#[tokio::test]
async fn a_file_that_is_not_a_database_is_left_untouched() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("precious.db");
    for text in ["x".to_owned(), "name,amount\n".to_owned(), "name,amount\n".repeat(1000)] {
        fs::write(&path, text)?;
        assert!(refusal(&path).await?.to_string().contains("is not a SQLite database"));
    }
    Ok(())
}

#[tokio::test]
async fn a_newer_format_is_left_untouched() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("precious.db");
    let newer = "CREATE TABLE winddown_meta AS SELECT 9 AS version, 8 AS oldest_usable";
    Connection::open(&path)?.execute_batch(newer)?;
    let error = refusal(&path).await?;
    assert!(matches!(&error, Error::Incompatible(text) if text.contains("format 8")), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_newer_format_that_only_adds_is_still_used() -> Result<()> {
    let queue = Queue::new().await?;
    let additive =
        "ALTER TABLE winddown_jobs ADD COLUMN new TEXT; UPDATE winddown_meta SET version = 3";
    queue.connection()?.execute_batch(additive)?;
    connect(&queue.path).await?.enqueue(Pay(1)).await?;
    assert_eq!(queue.client.counts().await?.unfinished(), 1);
    Ok(())
}

#[tokio::test]
async fn a_path_that_cannot_work_is_explained() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let missing = format!("sqlite://{}/missing/jobs.db", folder.path().display());
    let uri = format!("sqlite:file:{}/jobs.db", folder.path().display());
    for (url, cause) in [
        (&*missing, "its folder exists"),
        ("sqlite::memory:", "needs a file"),
        ("sqlite://", "needs a file"),
        (&*uri, "leave out file:"),
    ] {
        let error = SqliteStore::connect(url).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn many_may_create_the_file_at_once_beside_the_applications_migrations() -> Result<()> {
    for _ in 0..5 {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("app.db");
        let mut connects = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let path = path.clone();
            connects.spawn(async move { connect(&path).await?.enqueue(Pay(1)).await });
        }
        connects.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;

        let application = connection(&path)?;
        let read = "SELECT * FROM pragma_user_version, pragma_journal_mode";
        let found: (u32, String) = application.query_row(read, [], |row| row.try_into())?;
        assert_eq!(found, (0, "wal".to_owned()));
        application.execute_batch("CREATE TABLE jobs (id); PRAGMA user_version = 7")?;
        assert_eq!(connect(&path).await?.counts().await?.unfinished(), 8);
    }
    Ok(())
}

/// The temporary folder is set for a whole process, so the test starts itself again.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn large_changes_and_counts_need_no_temporary_folder() -> Result<()> {
    use crate::support::{claim, join};

    const NAME: &str = "files::large_changes_and_counts_need_no_temporary_folder";
    if let Some(path) = std::env::var_os("WINDDOWN_TEST_WORK_IN") {
        let store = SqliteStore::builder(path).connect().await?;
        // This makes a thousand jobs ready in one statement.
        assert_eq!(join(&store).await?.exchange(claim(1)).await?.claimed.len(), 10);
        assert_eq!(winddown_core::Client::new(store).counts().await?.unfinished(), 1000);
        return Ok(());
    }
    let queue = Queue::new().await?;
    queue.connection()?.execute_batch(
        "WITH RECURSIVE jobs (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM jobs LIMIT 1000)
         INSERT INTO winddown_jobs (kind, due_at, args) SELECT 'pay', 0, hex(zeroblob(500)) FROM jobs",
    )?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["--exact", NAME]).env("WINDDOWN_TEST_WORK_IN", &queue.path);
    // SQLite would pass over a read-only folder. This one looks writable, but can hold no file.
    let output = command.env("SQLITE_TMPDIR", "/proc/self/fd").output().await?;
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    Ok(())
}
