//! Sets a store up, and brings it to this release's format.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use winddown_core::store::{self, Migrator, OldWorker, Step};
use winddown_core::{Error, Result};

use crate::decode::{self, get};
use crate::options::Options;
use crate::session::CLIENT_PATIENCE;
use crate::shared::Shared;
use crate::sql::scripts::{self, FORMAT};
use crate::sql::{Query, Schema};
use crate::{error, route};

const DEFAULT_SCHEMA: &str = "winddown";
/// The first key keeps it apart from the application's locks, such as that of sqlx's migrations.
const LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('winddown'), hashtext($1))";
const TRY_LOCK: &str = "SELECT pg_try_advisory_xact_lock(hashtext('winddown'), hashtext($1))";
const COUNT_PAGES: &str =
    "SELECT pg_relation_size(format('%I.jobs', $1)) / current_setting('block_size')::bigint";
/// The code that the migration raises if it finds live workers.
const LIVE_WORKERS: &str = "WD004";
/// How many pages of `jobs` are migrated between two reports of progress.
const PAGES: u64 = 1000;
/// How often a process looks whether another's migration has ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A little over the server's own limit, whose error says more.
const STATEMENT_LIMIT: Duration = Duration::from_secs(65);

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
/// [`verify_only`](crate::PostgresBuilder::verify_only). The step to format 2 changes nothing, and
/// fails with their names, while workers of format 1 are live.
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
    let steps = scripts::exported(&Schema::new(schema)?).into_iter().zip(1..);
    Ok(steps.map(|(sql, format)| Migration { format, sql, in_transaction: true }).collect())
}

/// The schema that the settings name.
pub(crate) fn named_schema(options: &Options) -> Result<Schema> {
    Schema::new(options.schema.as_deref().unwrap_or(DEFAULT_SCHEMA))
}

/// Refuses to make a store where the application's tables are, or will be, unless that is asked for.
///
/// In a URL that was written for another tool, such as Prisma, `schema` names the application's.
pub(crate) async fn check_schema(
    connection: &mut PgConnection,
    schema: &Schema,
    options: &Options,
) -> Result<()> {
    let name = schema.name();
    if name == DEFAULT_SCHEMA || options.shared_schema == Some(true) {
        return Ok(());
    }
    limited(route::begin(connection, CLIENT_PATIENCE)).await?;
    let found = find_schema(connection, schema).await?;
    limited(connection.execute("COMMIT")).await?;
    let (has_store, has_tables) = match &found {
        Some(row) => (get(row, 0)?, get(row, 2)?),
        None => (false, false),
    };
    if has_store || !has_tables && name != "public" {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "schema {name:?} has no winddown store, and is taken to be the application's; remove \
         schema={name} from the URL to give winddown a schema of its own (in Prisma's URLs, it \
         names the application's schema), or add shared_schema=true to make winddown's tables there"
    )))
}

/// Makes sure that this release can use the store, by making or migrating it unless `verify_only`.
///
/// Each of those is one transaction, which makes it safe behind a pooler too.
pub(crate) async fn prepare(
    connection: &mut PgConnection,
    shared: &Shared,
    verify_only: bool,
) -> Result<()> {
    limited(route::begin(connection, CLIENT_PATIENCE)).await?;
    check_encoding(connection).await?;
    // A store that is up to date needs no lock, and no right to change it.
    let mut version = stored_version(connection, shared).await?.unwrap_or(0);
    if version == 0 && !verify_only {
        version = create(connection, shared).await?;
    }
    limited(connection.execute("COMMIT")).await?;
    if version >= FORMAT {
        Ok(())
    } else if verify_only {
        Err(Error::not_migrated(format!("schema {:?}", shared.schema.name()), version))
    } else {
        let mut migrator = FromFormat1 { connection, shared, pages: None };
        store::migrate(&shared.describe(), &mut migrator).await
    }
}

/// Makes a new store, unless another process has been first. Returns the store's format.
async fn create(connection: &mut PgConnection, shared: &Shared) -> Result<usize> {
    fetch(connection, sqlx::query(LOCK).bind(shared.schema.name())).await?;
    let script = match stored_version(connection, shared).await? {
        None => scripts::CREATE_SCHEMA.to_owned() + &scripts::new_store(),
        // Even with IF NOT EXISTS, making the schema needs a right that its owner may lack.
        Some(0) => scripts::new_store(),
        Some(version) => return Ok(version),
    };
    limited(connection.execute(AssertSqlSafe(shared.schema.fill(&script)))).await?;
    Ok(FORMAT)
}

/// The migration. Its transaction stays open from one step to the next.
struct FromFormat1<'a> {
    connection: &'a mut PgConnection,
    shared: &'a Shared,
    /// Once it has started, how many pages of `jobs` are done, and how many there are.
    pages: Option<(u64, u64)>,
}

#[async_trait]
impl Migrator for FromFormat1<'_> {
    async fn step(&mut self) -> Result<Step> {
        let Some((done, total)) = self.pages else { return self.start().await };
        if done < total {
            let end = total.min(done + PAGES);
            let call = format!("CALL {{schema}}.migrate_pages({done}, {end})");
            self.run(&call).await.map_err(error::set_up)?;
            self.pages = Some((end, total));
            return Ok(Step::Part { done: end, total });
        }
        self.run(&format!("{}COMMIT", scripts::FINISH)).await.map_err(error::set_up)?;
        Ok(Step::Done)
    }
}

impl FromFormat1<'_> {
    async fn start(&mut self) -> Result<Step> {
        const NOT_YET: Step = Step::Part { done: 0, total: 1 };
        let name = self.shared.schema.name();
        limited(route::begin(self.connection, CLIENT_PATIENCE)).await?;
        // Waiting in the server instead would use up a pooler's sessions, and meet its time limits.
        let locked = fetch(self.connection, sqlx::query(TRY_LOCK).bind(name)).await?;
        if !get::<bool>(decode::last(&locked)?, 0)? {
            let step = self.give_way(NOT_YET).await;
            tokio::time::sleep(LOOK_INTERVAL).await;
            return step;
        }
        if stored_version(self.connection, self.shared).await? >= Some(FORMAT) {
            return self.give_way(Step::Done).await;
        }
        let workers = self.live_workers().await?;
        if !workers.is_empty() {
            return self.give_way(Step::Blocked(workers)).await;
        }

        match self.run(&format!("{}{}", scripts::LIMITS, scripts::start())).await {
            // One has joined since. The next step names it.
            Err(error) if error::code(&error).as_deref() == Some(LIVE_WORKERS) => {
                return self.give_way(NOT_YET).await;
            }
            result => result.map_err(error::set_up)?,
        }
        let pages = fetch(self.connection, sqlx::query(COUNT_PAGES).bind(name)).await?;
        let total = get::<i64>(decode::last(&pages)?, 0)?.unsigned_abs();
        self.pages = Some((0, total));
        Ok(Step::Part { done: 0, total })
    }

    async fn live_workers(&mut self) -> Result<Vec<OldWorker>> {
        let sql = AssertSqlSafe(self.shared.schema.fill(scripts::LIVE_WORKERS));
        let worker = |row: &PgRow| {
            Ok(OldWorker { name: get(row, "name")?, lease: decode::duration(get(row, "lease")?) })
        };
        fetch(self.connection, sqlx::query(sql)).await?.iter().map(worker).collect()
    }

    /// Ends the transaction with nothing changed.
    async fn give_way(&mut self, step: Step) -> Result<Step> {
        limited(self.connection.execute("ROLLBACK")).await?;
        Ok(step)
    }

    /// Runs a script, for as long as that takes.
    async fn run(&mut self, script: &str) -> sqlx::Result<()> {
        self.connection.execute(AssertSqlSafe(self.shared.schema.fill(script))).await.map(drop)
    }
}

/// `None` if there is no schema, and 0 if it has no store.
async fn stored_version(connection: &mut PgConnection, shared: &Shared) -> Result<Option<usize>> {
    let Some(schema) = find_schema(connection, &shared.schema).await? else { return Ok(None) };
    if !get::<bool>(&schema, 0)? {
        return Ok(Some(0));
    }
    let statements = &shared.statements;
    let format = if get(&schema, 1)? { &statements.format } else { &statements.first_format };
    let rows = fetch(connection, format.query()).await?;
    shared.usable_version(&rows).map(Some)
}

async fn find_schema(connection: &mut PgConnection, schema: &Schema) -> Result<Option<PgRow>> {
    let find = sqlx::query(include_str!("sql/find_schema.sql")).bind(schema.name());
    Ok(fetch(connection, find).await?.pop())
}

/// In another encoding, one job's result could fail the exchange that saves a thousand. In
/// `SQL_ASCII`, one row that is not UTF-8 would fail every claim from its queue.
async fn check_encoding(connection: &mut PgConnection) -> Result<()> {
    let rows = limited(connection.fetch_all("SHOW server_encoding")).await?;
    match get(decode::last(&rows)?, 0)? {
        "UTF8" => Ok(()),
        other => Err(Error::Incompatible(format!(
            "the database's encoding is {other}; use a UTF8 database"
        ))),
    }
}

async fn fetch(connection: &mut PgConnection, query: Query) -> Result<Vec<PgRow>> {
    limited(query.persistent(false).fetch_all(connection)).await
}

async fn limited<T>(future: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    error::within(STATEMENT_LIMIT, future).await.map_err(error::set_up)
}
