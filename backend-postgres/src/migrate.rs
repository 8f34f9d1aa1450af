//! Sets a store up, and brings it to this release's format.
//!
//! A later format is one more script, which sets `version` in `store_format`. Unless it also raises
//! `oldest_usable`, every statement in `sql/calls` of an earlier release must go on working, on new
//! connections as well as on those that have it prepared:
//!
//! 1. Add no attribute to a composite type, since calls build those by position. Add a new type.
//! 2. Change no function's arguments or results. Add an overload, without defaults, or a new name.
//! 3. Add no column that is named like an output or a variable of a function that reads its table,
//!    or like another column of a call that does. The name would become ambiguous.
//! 4. A new column is nullable or has a default, and there is no new state.
//!
//! Raising `oldest_usable` ends earlier workers at their next heartbeat, if that function is still
//! there. To refuse another call, have its function raise SQLSTATE `WD003` with what to do.
//!
//! All scripts run in one transaction here. One that cannot, such as `CREATE INDEX CONCURRENTLY`,
//! needs a step of its own in `prepare`, and must say so in [`Migration::in_transaction`].

use std::time::Duration;

use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use winddown_core::{Error, Result};

use crate::connections::CLIENT_PATIENCE;
use crate::decode::{self, get};
use crate::sql::{Query, Schema};
use crate::store::Shared;
use crate::{error, session};

/// The scripts that make each format from the one before. A released script never changes.
pub(crate) const SCRIPTS: [&str; 1] = [concat!(
    include_str!("sql/v1/tables.sql"),
    "\n",
    include_str!("sql/v1/jobs.sql"),
    "\n",
    include_str!("sql/v1/releases.sql"),
    "\n",
    include_str!("sql/v1/admission.sql"),
    "\n",
    include_str!("sql/v1/actions.sql"),
    "\n",
    include_str!("sql/v1/prune.sql"),
    "\n",
    include_str!("sql/v1/queues.sql"),
    "\n",
    include_str!("sql/v1/listing.sql"),
    "\n",
    include_str!("sql/v1/runs.sql"),
    "\n",
    include_str!("sql/v1/exchange.sql"),
    "\n",
    include_str!("sql/v1/workers.sql"),
    "\n",
    include_str!("sql/v1/throughput.sql"),
)];

const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n";
/// The first key keeps it apart from the application's locks, such as that of sqlx's migrations.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('winddown'), hashtext($1))";
/// A little over the server's own limit, whose error says more.
const STEP_LIMIT: Duration = Duration::from_secs(65);

/// One step of [`migrations`].
#[derive(Clone, Debug)]
pub struct Migration {
    format: usize,
    sql: String,
    in_transaction: bool,
}

impl Migration {
    /// The format that this step leads to, from 1 up. A later format may take several steps.
    pub fn format(&self) -> usize {
        self.format
    }

    /// Its statements.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Whether to run it in a transaction. If not, it must be run outside any.
    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }
}

/// The SQL that sets up a store in `schema`, for another migration tool to run.
///
/// A later release only adds steps at the end. Run each once, in order; then connect with
/// [`verify_only`](crate::PostgresBuilder::verify_only).
///
/// Fails with [`Error::Invalid`] if `schema` cannot be a schema's name.
///
/// ```rust
/// for migration in winddown_postgres::migrations("winddown")? {
///     println!("-- format {}\n{}", migration.format(), migration.sql());
/// }
/// # Ok::<(), winddown_core::Error>(())
/// ```
pub fn migrations(schema: &str) -> Result<Vec<Migration>> {
    let schema = Schema::new(schema)?;
    let mut scripts = SCRIPTS.map(|script| schema.fill(script));
    scripts[0].insert_str(0, &schema.fill(CREATE_SCHEMA));
    let steps = scripts.into_iter().zip(1..);
    Ok(steps.map(|(sql, format)| Migration { format, sql, in_transaction: true }).collect())
}

/// Makes sure that this release can use the store, by migrating it unless `verify_only`.
///
/// It all happens in one transaction, which makes it safe behind a pooler too.
pub(crate) async fn prepare(
    connection: &mut PgConnection,
    shared: &Shared,
    scripts: &[&str],
    verify_only: bool,
) -> Result<()> {
    step(session::begin(connection, CLIENT_PATIENCE)).await?;
    check_encoding(connection).await?;
    // A store that is up to date needs no lock, and no right to change it.
    let version = stored_version(connection, shared).await?.unwrap_or(0);
    if version < scripts.len() {
        if verify_only {
            return Err(Error::not_migrated(format!("schema {:?}", shared.schema.name()), version));
        }
        migrate(connection, shared, scripts).await?;
    }
    step(connection.execute("COMMIT")).await.map(drop)
}

/// Reads the reply to the `format` statement, and refuses a format that is too new.
pub(crate) fn usable_version(rows: &[PgRow], shared: &Shared) -> Result<usize> {
    let row = decode::last(rows)?;
    check_usable(get(row, "oldest_usable")?, shared)?;
    Ok(usize::try_from(get::<i32>(row, "version")?).unwrap_or(0))
}

/// Refuses a store that only later releases may use.
pub(crate) fn check_usable(oldest_usable: i32, shared: &Shared) -> Result<()> {
    let oldest_usable = usize::try_from(oldest_usable).unwrap_or(0);
    if shared.format < oldest_usable {
        let place = format!("the store in schema {:?}", shared.schema.name());
        return Err(Error::too_new(place, oldest_usable, shared.format));
    }
    Ok(())
}

async fn migrate(connection: &mut PgConnection, shared: &Shared, scripts: &[&str]) -> Result<()> {
    fetch(connection, sqlx::query(LOCK).bind(shared.schema.name())).await?;
    let version = stored_version(connection, shared).await?;
    // Even with IF NOT EXISTS, it needs a right that the owner of an empty schema may lack.
    let create_schema = version.is_none().then_some(&CREATE_SCHEMA);
    for script in create_schema.into_iter().chain(scripts.iter().skip(version.unwrap_or(0))) {
        step(connection.execute(AssertSqlSafe(shared.schema.fill(script)))).await?;
    }
    Ok(())
}

/// `None` if there is no schema, and 0 if it has no store.
async fn stored_version(connection: &mut PgConnection, shared: &Shared) -> Result<Option<usize>> {
    let find = sqlx::query(include_str!("sql/find_schema.sql")).bind(shared.schema.name());
    let Some(schema) = fetch(connection, find).await?.pop() else { return Ok(None) };
    if !get::<bool>(&schema, 0)? {
        return Ok(Some(0));
    }
    let rows = fetch(connection, shared.statements.format.query()).await?;
    usable_version(&rows, shared).map(Some)
}

/// In another encoding, one job's result could fail the exchange that saves a thousand. In
/// `SQL_ASCII`, one row that is not UTF-8 would fail every claim from its queue.
async fn check_encoding(connection: &mut PgConnection) -> Result<()> {
    let rows = step(connection.fetch_all("SHOW server_encoding")).await?;
    match get(decode::last(&rows)?, 0)? {
        "UTF8" => Ok(()),
        other => Err(Error::Incompatible(format!(
            "the database's encoding is {other}; use a UTF8 database"
        ))),
    }
}

async fn fetch(connection: &mut PgConnection, query: Query) -> Result<Vec<PgRow>> {
    step(query.persistent(false).fetch_all(connection)).await
}

async fn step<T>(future: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    error::within(STEP_LIMIT, future).await.map_err(error::set_up)
}

#[cfg(test)]
mod tests;
