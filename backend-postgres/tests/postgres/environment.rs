//! Connects from a process whose environment and home folder are the test's to set.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use url::Url;
use winddown_postgres::PostgresStore;
use winddown_testkit::servers::Postgres;

use crate::support::CHILD_VARIABLE;

/// If this is set, the child connects with a pool.
pub(crate) const POOL: &str = "WINDDOWN_TEST_CHILD_POOL";

/// A program that has nothing in its environment but `home` and the way to `server`.
pub(crate) fn command(program: &Path, server: &Postgres, home: &Path) -> Result<Command> {
    let url = Url::parse(&server.url())?;
    let mut command = Command::new(program);
    command.env_clear().stdin(Stdio::null()).current_dir(home).env("HOME", home);
    command.env("PGHOST", "127.0.0.1").env("PGPORT", server.server().port().to_string());
    command.env("PGUSER", "postgres").env("PGPASSWORD", url.password().context("no password")?);
    Ok(command)
}

/// A process that connects to `url`, and writes its whole log and any error to standard error.
pub(crate) fn winddown(url: &str, server: &Postgres, home: &Path) -> Result<Command> {
    let mut command = command(&std::env::current_exe()?, server, home)?;
    command
        .args(["--exact", "environment::child", "--ignored", "--nocapture"])
        .env(CHILD_VARIABLE, url);
    Ok(command)
}

/// Whether it succeeded, and its standard error.
pub(crate) fn outcome(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output().with_context(|| format!("{:?}", command.get_program()))?;
    Ok((output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned()))
}

#[tokio::test]
#[ignore = "other tests run it, as a process of its own"]
async fn child() -> Result<()> {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    log.with_ansi(false).with_writer(std::io::stderr).init();
    let url = std::env::var(CHILD_VARIABLE)?;
    let store = match std::env::var_os(POOL) {
        Some(_) => PostgresStore::builder().connect_pool(sqlx::PgPool::connect_lazy(&url)?).await?,
        None => PostgresStore::connect(&url).await?,
    };
    eprintln!("{store:?}");
    Ok(())
}
