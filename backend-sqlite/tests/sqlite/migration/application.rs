//! A file in which the application has its own views, triggers, indexes and foreign keys.

use anyhow::Result;
use winddown_core::store::{Action, AdminStore};
use winddown_sqlite::migrations;

use super::{Old, id, ids, layout};
use crate::support::{claim, join};

#[tokio::test]
async fn what_the_application_has_built_on_the_tables_goes_on_working() -> Result<()> {
    for by_script in [false, true] {
        let job = ids(&[1]);
        let old = Old::new(&format!(
            "PRAGMA foreign_keys = ON;
             CREATE TABLE orders (job BLOB REFERENCES winddown_jobs (id) ON DELETE CASCADE);
             CREATE TABLE owners (queue TEXT REFERENCES winddown_queues ON DELETE CASCADE);
             CREATE TABLE starts (customer TEXT);
             CREATE VIEW customers AS SELECT key_name AS key_name FROM winddown_jobs;
             CREATE VIEW everything AS SELECT * FROM winddown_jobs;
             CREATE VIEW limited AS SELECT name FROM winddown_queues WHERE concurrency > 0;
             CREATE VIEW pretty AS SELECT own_function(id), claimed_at FROM winddown_jobs;
             CREATE INDEX by_order ON winddown_jobs (json_extract(args, '$.order'), prune_at);
             CREATE TRIGGER note_start AFTER UPDATE OF state ON winddown_jobs
             WHEN new.state = 'running' BEGIN INSERT INTO starts VALUES (new.key_name); END;

             INSERT INTO winddown_jobs (id, kind, state, args, checkpoint, key_name)
             VALUES ({job}, 'pay', 'ready', json_object('order', hex(zeroblob(700))), '1', 'acme');
             INSERT INTO winddown_queues (name, concurrency) VALUES ('default', 5);
             INSERT INTO orders VALUES ({job});
             INSERT INTO owners VALUES ('default');"
        ))?;
        if by_script {
            old.connection.execute_batch("PRAGMA legacy_alter_table = ON")?;
            old.connection.execute_batch(migrations()[1].sql())?;
        }
        let store = old.migrate().await?;
        assert_eq!(old.read::<String>("SELECT key_name FROM customers")?, "acme");
        assert_eq!(old.read::<String>("SELECT kind FROM everything")?, "pay");
        assert_eq!(old.read::<String>("SELECT name FROM limited, owners")?, "default");
        let indexed = "SELECT count(*) FROM winddown_jobs INDEXED BY by_order, orders";
        assert_eq!(old.read::<u32>(indexed)?, 1);
        assert_eq!(old.read::<u32>("SELECT count(*) FROM pragma_foreign_key_check")?, 0);

        join(&store).await?.exchange(claim(1)).await?;
        assert_eq!(old.read::<String>("SELECT group_concat(customer) FROM starts")?, "acme");
        old.connection.execute_batch("UPDATE winddown_jobs SET state = 'failed', worker = NULL")?;
        store.change(&[id(1)], &[], Action::Delete).await?;
        assert_eq!(old.read::<u32>("SELECT count(*) FROM orders")?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_go_on_working_is_named_and_nothing_is_changed() -> Result<()> {
    for (sql, cause) in [
        ("CREATE VIEW mine AS SELECT checkpoint AS saved FROM winddown_jobs", "view \"mine\" uses"),
        ("CREATE INDEX mine ON winddown_jobs (checkpoint)", "index \"mine\" uses"),
        (
            "CREATE TRIGGER mine AFTER UPDATE OF checkpoint ON winddown_jobs BEGIN SELECT 1; END",
            "trigger \"mine\" uses",
        ),
        (
            "CREATE VIEW mine AS SELECT prune_at FROM winddown_jobs",
            "\"mine\" would lose its column",
        ),
        ("CREATE INDEX mine ON winddown_throughput (queue)", "index \"mine\" is on"),
        (
            "CREATE TRIGGER mine AFTER INSERT ON Winddown_Throughput BEGIN SELECT 1; END",
            "trigger \"mine\" is on",
        ),
        ("CREATE VIEW mine AS SELECT * FROM missing", "view mine: no such table"),
        (
            "CREATE TABLE books (entries); CREATE VIEW mine AS SELECT entries FROM books, winddown_jobs",
            "view mine: ambiguous column name: entries",
        ),
        (
            "CREATE TRIGGER mine BEFORE UPDATE ON winddown_jobs
             BEGIN SELECT raise(ABORT, 'frozen for the audit'); END",
            "frozen for the audit",
        ),
        (
            "CREATE TABLE archive AS SELECT * FROM winddown_jobs;
             CREATE TRIGGER mine AFTER UPDATE OF state ON winddown_jobs
             BEGIN INSERT INTO archive SELECT * FROM winddown_jobs WHERE seq = new.seq; END",
            "table archive has",
        ),
        ("CREATE TABLE winddown_journal (x)", "winddown_journal already exists"),
    ] {
        let old = Old::with_jobs(1)?;
        old.connection.execute_batch(sql)?;
        let before = (old.commits()?, layout(&old.connection)?);
        let error = old.migrate().await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("app.db\" was not migrated"), "{error}");
        assert!(error.len() < 400, "{error}");

        // The lock is free at once.
        old.connection.execute_batch("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE")?;
        assert!(old.connection.execute_batch(migrations()[1].sql()).is_err(), "{sql}");
        old.connection.execute_batch("ROLLBACK")?;
        assert_eq!((old.commits()?, layout(&old.connection)?), before);
    }
    Ok(())
}
