//! The application may run `ANALYZE` at any time, and its statistics then describe a store that is long
//! gone. They must change the plan of no statement.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use anyhow::{Context as _, Result};
use winddown_sqlite::rusqlite::Connection;

use crate::statement::{fan_in, work};
use crate::support::Queue;

/// A migration's statements are for other tables, and run once. Those of tests do not matter.
const SKIPPED: [&str; 3] = ["migrate.rs", "row_sizes.sql", "tests.rs"];

fn is_statement(text: &str) -> bool {
    let verbs = ["SELECT ", "INSERT ", "REPLACE ", "UPDATE ", "DELETE ", "WITH "];
    verbs.iter().any(|verb| text.trim_start().starts_with(verb))
}

/// Every statement in the crate's source: its SQL files, its string literals, and its triggers' bodies.
fn statements(folder: &Path, found: &mut BTreeSet<String>) -> Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()).context("no name")?;
        if path.is_dir() {
            statements(&path, found)?;
        } else if !SKIPPED.contains(&name) {
            let text = std::fs::read_to_string(&path)?;
            let parts = if name == "schema.sql" {
                let text = text.replace("old.", ":").replace("new.", ":");
                let bodies =
                    text.split(" BEGIN\n").skip(1).filter_map(|rest| rest.split_once("END;"));
                bodies.flat_map(|(body, _)| body.split(';')).map(String::from).collect()
            } else if name.ends_with(".rs") {
                let code = text.split("#[cfg(test)]").next().unwrap_or_default();
                code.replace("\\\n", "").split('"').map(String::from).collect()
            } else {
                found.insert(text.replace("{rows}", "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"));
                Vec::new()
            };
            found.extend(parts.into_iter().filter(|part| is_statement(part)));
        }
    }
    Ok(())
}

fn plan(connection: &Connection, sql: &str) -> Result<Vec<String>> {
    let explain = connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}"));
    let mut explain = explain.with_context(|| sql.to_owned())?;
    Ok(explain.raw_query().mapped(|row| row.get(3)).collect::<Result<_, _>>()?)
}

/// Gives each table a size, and says of each of its indexes that its values are all alike or all differ.
fn mislead(queue: &Queue, size: impl Fn(&str) -> u32, alike: impl Fn(&str) -> bool) -> Result<()> {
    let connection = queue.connection()?;
    connection.execute_batch("ANALYZE; DELETE FROM sqlite_stat1")?;
    let mut indexes = connection.prepare(
        "SELECT t.name, iif(t.wr AND i.origin = 'pk', t.name, i.name),
                (SELECT count(*) FROM pragma_index_info(i.name)), i.\"unique\" IS 1
         FROM pragma_table_list t LEFT JOIN pragma_index_list(t.name) i
         WHERE t.type = 'table' AND t.name LIKE 'winddown%'",
    )?;
    for index in indexes.query_map([], |row| row.try_into())? {
        let (table, index, columns, unique): (String, Option<String>, u32, bool) = index?;
        let rows = size(&table);
        let each = if index.as_deref().is_some_and(&alike) { rows } else { 1 };
        let counts = (1..=columns).map(|n| if unique && n == columns { 1 } else { each });
        let stat: Vec<_> = [rows].into_iter().chain(counts).map(|n| n.to_string()).collect();
        let add = "INSERT INTO sqlite_stat1 VALUES (?1, ?2, ?3)";
        connection.execute(add, (table, index, stat.join(" ")))?;
    }
    Ok(())
}

#[tokio::test]
async fn no_statistics_change_the_plan_of_any_statement() -> Result<()> {
    let mut all = BTreeSet::new();
    statements(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut all)?;
    assert!(all.len() > 100, "only {} statements were found", all.len());
    let queue = Queue::new().await?;
    // A connection reads the statistics when it opens.
    let plans = || {
        let connection = queue.connection()?;
        all.iter().map(|sql| plan(&connection, sql)).collect::<Result<Vec<_>>>()
    };
    let (expected, mut changed) = (plans()?, BTreeMap::new());
    for round in 0..60 {
        let hash = |name: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one((name, round));
        // The first rounds treat all tables alike.
        let pick = |name: &str| if round < 8 { round } else { hash(name) as usize };
        let size = |table: &str| [1, 2, 30, 1_000_000][pick(table) / 2 % 4];
        mislead(&queue, size, |index| pick(index) % 2 == 0)?;
        for ((sql, expected), plan) in all.iter().zip(&expected).zip(plans()?) {
            if plan != *expected {
                changed.entry(sql).or_insert(format!("{sql}\n  {expected:?}\n  {plan:?}\n\n"));
            }
        }
    }
    assert!(changed.is_empty(), "{}", changed.into_values().collect::<String>());
    Ok(())
}

/// SQLite shows no plan for a trigger's statements, so this counts their work.
#[tokio::test]
async fn no_statistics_make_winddown_enqueue_read_the_stored_jobs() -> Result<()> {
    let queue = Queue::new().await?;
    let expected = work(&queue, &fan_in(2))?;
    queue.enqueue(&fan_in(1000))?;
    queue.execute("INSERT INTO winddown_removed SELECT id, 0 FROM winddown_jobs")?;
    for (rows, alike) in [1, 2, 30, 1_000_000].into_iter().flat_map(|n| [(n, false), (n, true)]) {
        mislead(&queue, |_| rows, |_| alike)?;
        let found = work(&queue, &fan_in(2))?;
        assert!(found < expected + 1000, "{found} and not {expected}, with {rows} rows");
    }
    Ok(())
}
