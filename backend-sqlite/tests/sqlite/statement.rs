//! `winddown_enqueue`, in the application's own connection.

use anyhow::Result;
use winddown_core::JobId;
use winddown_sqlite::rusqlite::{Connection, StatementStatus};

use crate::support::{ENQUEUE, Queue, pay};

const JOBS: &str = "SELECT count(*) FROM winddown_jobs";

/// A job of each sort: plain, long, and with every tie.
fn three_jobs() -> String {
    let (parent, long) = (JobId::generate(), "1".repeat(300));
    format!(
        r#"[{{"kind":"pay","args":1,"tenant":"a","id":"{parent}","metadata":{{"a":"\ud83d\ude00"}}}},
            {{"kind":"pay","args":[{long},{long},{long},{long}]}},
            {{"kind":"pay","args":3,"after":["{parent}"],"unique":{{"by_args":true}},
              "key":{{"name":"line","limit":1}}}}]"#
    )
}

/// Checks that it stores the jobs of each sort.
pub(crate) fn assert_enqueues(connection: &Connection) -> Result<()> {
    connection.execute(ENQUEUE, [three_jobs()])?;
    let read = format!(
        "SELECT ({JOBS}), (SELECT count(*) FROM winddown_long_args), count(*) FROM winddown_inbox"
    );
    assert_eq!(connection.query_row(&read, [], |row| <(u8, u8, u8)>::try_from(row))?, (3, 1, 1));
    Ok(())
}

#[tokio::test]
async fn it_works_whatever_the_connections_settings() -> Result<()> {
    for on in [false, true] {
        let queue = Queue::new().await?;
        let connection = queue.connection()?;
        connection.pragma_update(None, "trusted_schema", false)?;
        for name in ["recursive_triggers", "foreign_keys", "reverse_unordered_selects"] {
            connection.pragma_update(None, name, on)?;
        }
        // SQLite compiles every view and trigger for this.
        connection.execute_batch("ALTER TABLE payments RENAME COLUMN amount TO cents")?;
        assert_enqueues(&connection)?;
    }
    Ok(())
}

#[tokio::test]
async fn what_is_not_json_text_is_refused() -> Result<()> {
    let queue = Queue::new().await?;
    let job = pay(1, "");
    for (value, message) in [
        ("NULL".to_owned(), "is NULL"),
        ("CAST(x'fffe5b005d00' AS TEXT)".to_owned(), "UTF-16"),
        ("CAST(x'feff005b005d' AS TEXT)".to_owned(), "UTF-16"),
        ("CAST(x'5b005d00' AS TEXT)".to_owned(), "UTF-16"),
        ("CAST(x'005b005d' AS TEXT)".to_owned(), "UTF-16"),
        (format!("CAST('{job}' AS BLOB)"), "bound as text"),
        (format!("jsonb('{job}')"), "bound as text"),
        (format!("'{job}' || char(0) || 'more'"), "not valid JSON"),
        (format!("replace('{job}', 'pay', 'caf' || CAST(x'e9' AS TEXT))"), "save it as UTF-8"),
    ] {
        let error = queue.execute(&ENQUEUE.replace('?', &value)).unwrap_err().to_string();
        assert!(error.contains("winddown: ") && error.contains(message), "{value}: {error}");
    }
    queue.enqueue(&job.replace("pay", "\u{fffd}\u{fffe}\u{ffff}"))?;
    assert_eq!(queue.read::<u8>(JOBS)?, 1);
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_the_job_and_undoes_only_its_own_statement() -> Result<()> {
    let queue = Queue::new().await?;
    let connection = queue.connection()?;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    connection.execute(ENQUEUE, [pay(1, "")])?;
    let jobs = format!("[{},{}]", pay(2, r#""unique":{"key":""}"#), pay(3, r#""priority":1001"#));
    let error = connection.execute(ENQUEUE, [jobs]).unwrap_err().to_string();
    assert!(error.contains("winddown: job 1: priority must be"), "{error}");
    connection.execute_batch("COMMIT")?;
    assert_eq!(queue.read::<u8>(&format!("SELECT ({JOBS}) + count(*) FROM winddown_inbox"))?, 1);
    Ok(())
}

#[tokio::test]
async fn the_applications_triggers_and_foreign_keys_act_in_the_statement() -> Result<()> {
    let queue = Queue::new().await?;
    queue.execute(
        "CREATE TABLE mine (job REFERENCES winddown_jobs (id));
         CREATE TRIGGER guard AFTER INSERT ON winddown_jobs BEGIN
             SELECT RAISE(ABORT, 'not this one') WHERE new.args = '2';
             INSERT INTO mine VALUES (new.id);
         END",
    )?;
    let tied = |number| pay(number, r#""unique":{"by_args":true}"#);
    let error = queue.enqueue(&format!("[{},{}]", tied(1), tied(2))).unwrap_err();
    assert!(error.to_string().contains("not this one"), "{error}");
    queue.enqueue(&tied(3))?;
    assert_eq!(queue.read::<u8>("SELECT count(*) FROM mine")?, 1);
    Ok(())
}

#[tokio::test]
async fn default_ids_are_version_7_and_rise() -> Result<()> {
    let queue = Queue::new().await?;
    queue.enqueue(&format!("[{}]", vec![pay(1, ""); 300].join(",")))?;
    let sound = "SELECT sum(hex(id) GLOB printf('%012X7???8*', created_at) AND id > earlier)
                 FROM (SELECT *, lag(id, 1, x'') OVER (ORDER BY seq) AS earlier FROM winddown_jobs)";
    assert_eq!(queue.read::<u32>(sound)?, 300);
    Ok(())
}

/// How many of SQLite's instructions it takes to enqueue this. Nothing is kept.
pub(crate) fn work(queue: &Queue, json: &str) -> Result<i32> {
    let mut connection = queue.connection()?;
    let transaction = connection.transaction()?;
    let mut enqueue = transaction.prepare(ENQUEUE)?;
    enqueue.execute([json])?;
    Ok(enqueue.get_status(StatementStatus::VmStep))
}

/// So many jobs with keys, and one that waits for them all.
pub(crate) fn fan_in(parents: usize) -> String {
    let ids = Vec::from_iter((0..parents).map(|_| format!(r#""{}""#, JobId::generate())));
    let parent = |id| pay(1, &format!(r#""id":{id},"key":{{"name":"line","limit":1}}"#)) + ",";
    let last = pay(2, &format!(r#""after":[{}]"#, ids.join(",")));
    format!("[{}{last}]", ids.iter().map(parent).collect::<String>())
}

#[tokio::test]
async fn its_work_is_in_proportion_to_its_jobs() -> Result<()> {
    let queue = Queue::new().await?;
    let (few, many) = (work(&queue, &fan_in(100))?, work(&queue, &fan_in(1000))?);
    assert!(few < many && many < 11 * few, "{few} and {many}");
    Ok(())
}
