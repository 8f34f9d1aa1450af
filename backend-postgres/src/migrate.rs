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
const SCRIPTS: [&str; 1] = [concat!(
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
/// The format that this release writes.
const FORMAT: usize = SCRIPTS.len();

const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n";
/// The first key keeps it apart from the application's locks, such as that of sqlx's migrations.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('winddown'), hashtext($1))";
/// A little over the server's own limit, whose error says more.
const STEP_LIMIT: Duration = Duration::from_secs(65);

/// The SQL that sets up a store in `schema`, for another migration tool to run.
///
/// The first script makes format 1 from nothing, the second would make format 2 from that, and so
/// on. A later release only adds scripts. Run each once, in order, in a transaction; then connect
/// with [`verify_only`](crate::PostgresBuilder::verify_only).
///
/// Fails with [`Error::Invalid`] if `schema` cannot be a schema's name.
///
/// ```rust
/// for (index, script) in winddown_postgres::migrations("winddown")?.iter().enumerate() {
///     println!("-- format {}\n{script}", index + 1);
/// }
/// # Ok::<(), winddown_core::Error>(())
/// ```
pub fn migrations(schema: &str) -> Result<Vec<String>> {
    let schema = Schema::new(schema)?;
    let mut scripts = SCRIPTS.map(|script| schema.fill(script));
    scripts[0].insert_str(0, &schema.fill(CREATE_SCHEMA));
    Ok(scripts.into())
}

/// Makes sure that this release can use the store, by migrating it unless `verify_only`.
///
/// It all happens in one transaction, which makes it safe behind a pooler too.
pub(crate) async fn prepare(
    connection: &mut PgConnection,
    shared: &Shared,
    verify_only: bool,
) -> Result<()> {
    step(session::begin(connection, CLIENT_PATIENCE)).await?;
    check_encoding(connection).await?;
    // A store that is up to date needs no lock, and no right to change it.
    let version = stored_version(connection, shared).await?.unwrap_or(0);
    if version < FORMAT {
        if verify_only {
            return Err(Error::not_migrated(format!("schema {:?}", shared.schema.name()), version));
        }
        migrate(connection, shared).await?;
    }
    step(connection.execute("COMMIT")).await.map(drop)
}

/// Reads the reply to the `format` statement, and refuses a format that is too new.
pub(crate) fn usable_version(rows: &[PgRow], schema: &Schema) -> Result<usize> {
    let row = decode::last(rows)?;
    let number = |column| Ok::<_, Error>(usize::try_from(get::<i32>(row, column)?).unwrap_or(0));
    let (version, oldest_usable) = (number("version")?, number("oldest_usable")?);
    if FORMAT < oldest_usable {
        return Err(Error::Incompatible(format!(
            "the store in schema {:?} has format {version}, which needs a release of format \
             {oldest_usable} or later, and this one's is {FORMAT}; upgrade winddown",
            schema.name()
        )));
    }
    Ok(version)
}

async fn migrate(connection: &mut PgConnection, shared: &Shared) -> Result<()> {
    fetch(connection, sqlx::query(LOCK).bind(shared.schema.name())).await?;
    let version = stored_version(connection, shared).await?;
    // Even with IF NOT EXISTS, it needs a right that the owner of an empty schema may lack.
    let create_schema = version.is_none().then_some(&CREATE_SCHEMA);
    for script in create_schema.into_iter().chain(SCRIPTS.iter().skip(version.unwrap_or(0))) {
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
    usable_version(&rows, &shared.schema).map(Some)
}

/// In another encoding, one job's result could fail the exchange that saves a thousand.
async fn check_encoding(connection: &mut PgConnection) -> Result<()> {
    let rows = step(connection.fetch_all("SHOW server_encoding")).await?;
    match get(decode::last(&rows)?, 0)? {
        "UTF8" | "SQL_ASCII" => Ok(()),
        other => Err(Error::Incompatible(format!(
            "the database's encoding is {other}, which cannot hold all text; use a UTF8 database"
        ))),
    }
}

async fn fetch(connection: &mut PgConnection, query: Query) -> Result<Vec<PgRow>> {
    step(query.persistent(false).fetch_all(connection)).await
}

async fn step<T>(future: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    error::within(STEP_LIMIT, future).await.map_err(error::set_up)
}
