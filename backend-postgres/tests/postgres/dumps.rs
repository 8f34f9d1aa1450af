//! A database that has the store's schema and none of its rows, as test suites make them.

use std::process::Command;

use anyhow::{Result, ensure};
use winddown_core::Error;
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::{Folder, Postgres};

use crate::support::*;

async fn copy_of_schema(database: &Database) -> Result<Database> {
    let (psql, folder, copy) = (Postgres::psql()?, Folder::new()?, Database::new().await?);
    let file = folder.path().join("schema.sql");
    let mut dump = Command::new(psql.with_file_name("pg_dump"));
    dump.args(["--schema-only", &database.url, "--file"]).arg(&file);
    let mut load = Command::new(psql);
    load.args(["-X", "-v", "ON_ERROR_STOP=1", &copy.url, "--file"]).arg(&file);
    for mut command in [dump, load] {
        let output = command.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(copy)
}

#[tokio::test]
async fn a_dump_of_the_schema_alone_is_an_empty_store() -> Result<()> {
    let original = Database::new().await?;
    enqueue(&original.store().await?).await?;
    let copy = copy_of_schema(&original).await?;
    let store = PostgresStore::builder().verify_only(true).connect(&copy.url).await?;
    exercise(&store).await?;
    assert_eq!(check(&store, false).await?, []);
    Ok(())
}

#[tokio::test]
async fn such_a_dump_of_format_1_is_migrated() -> Result<()> {
    let original = Database::new().await?;
    original.execute(winddown_postgres::migrations("winddown")?[0].sql()).await?;
    let copy = copy_of_schema(&original).await?;
    let refusal = PostgresStore::builder().verify_only(true).connect(&copy.url).await.unwrap_err();
    assert!(matches!(refusal, Error::NotMigrated { .. }), "{refusal}");
    copy.store().await?;
    exercise(&copy.store().await?).await
}
