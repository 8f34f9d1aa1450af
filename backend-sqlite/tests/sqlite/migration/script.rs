//! The exported script, as users' own tools run it.

use anyhow::Result;
use winddown_sqlite::{SqliteStore, migrations};

use super::{Old, layout};

impl Old {
    /// Runs the script as the `sqlite3` shell does without `-bail`, and returns the errors.
    fn run_past_errors(&self) -> Vec<String> {
        let (mut statement, mut errors) = (String::new(), Vec::new());
        for line in migrations()[1].sql().split_inclusive('\n') {
            statement.push_str(line);
            let in_trigger = statement.contains("CREATE TRIGGER") && line != "END;\n";
            if line.ends_with(";\n") && !in_trigger {
                let result = self.connection.execute_batch(&std::mem::take(&mut statement));
                errors.extend(result.err().map(|error| error.to_string()));
            }
        }
        errors
    }
}

#[tokio::test]
async fn it_refuses_while_a_worker_is_recorded_and_says_what_to_do() -> Result<()> {
    const CURE: &str = "UPDATE winddown_workers SET gone = 1";
    let mut old = Old::new("")?;
    old.live_worker("host:1")?;
    let error = old.connection.transaction()?.execute_batch(migrations()[1].sql()).unwrap_err();
    assert!(error.to_string().contains("Stop them") && error.to_string().contains(CURE), "{error}");

    old.connection.execute_batch(CURE)?;
    old.connection.execute_batch(migrations()[1].sql())?;
    Ok(SqliteStore::builder(&old.path).verify_only(true).connect().await.map(drop)?)
}

#[test]
fn a_tool_that_goes_on_after_a_refusal_changes_nothing() -> Result<()> {
    let with_worker = Old::new("")?;
    with_worker.live_worker("host:1")?;
    let migrated = Old::new("")?;
    assert_eq!(migrated.run_past_errors(), [""; 0]);
    let frozen = Old::with_jobs(1)?;
    frozen.connection.execute_batch(
        "CREATE TRIGGER mine BEFORE UPDATE ON winddown_jobs BEGIN SELECT raise(ABORT, 'frozen'); END",
    )?;
    for (old, cause) in [
        (frozen, "frozen"),
        (with_worker, "Stop them"),
        (migrated, "for a store of format 1"),
        (Old::new("CREATE INDEX mine ON winddown_jobs (checkpoint)")?, "winddown_jobs.checkpoint"),
        (Old::new("CREATE VIEW mine AS SELECT * FROM missing")?, "view mine"),
    ] {
        let state = || {
            let version = old.read::<u8>("SELECT version FROM winddown_meta")?;
            anyhow::Ok((version, layout(&old.connection)?, old.connection.is_autocommit()))
        };
        let (before, errors) = (state()?, old.run_past_errors());
        assert!(errors[0].contains(cause), "{errors:?}");
        assert_eq!(state()?, before);
    }
    Ok(())
}
