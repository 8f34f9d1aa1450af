//! PostgreSQL as a [`Backend`]: a schema for each test, on a real server.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::task::spawn_blocking;
use url::Url;
use winddown_core::WorkerId;
use winddown_core::store::JobStore;
use winddown_postgres::PostgresStore;
use winddown_postgres::sqlx::{self, AssertSqlSafe, Connection, Executor, PgConnection};
use winddown_testkit::servers::{Folder, Postgres};
use winddown_testkit::{Backend, Harm, Refusal};

/// The role that owns a store on a server of its own. A superuser's rights cannot be revoked.
const OWNER: &str = "queue_owner";
const REVOKED: Refusal = Refusal::Writes("revoked right");
const READ_ONLY: Refusal = Refusal::Writes("read-only server");

#[derive(Debug)]
pub(crate) struct PostgresBackend {
    server_url: Url,
    schema: String,
    /// `None` on the shared server.
    own_server: Option<Arc<Postgres>>,
}

impl PostgresBackend {
    async fn on(server_url: &str, own_server: Option<Arc<Postgres>>) -> Result<Self> {
        let mut server_url = Url::parse(server_url).context("the server's URL is malformed")?;
        // The suite proxies only a URL that has a port.
        if server_url.has_host() && server_url.port().is_none() {
            server_url.set_port(Some(5432)).ok().context("the server's URL takes no port")?;
        }
        let schema = format!("test_{}", WorkerId::generate()).replace('-', "");
        let backend = Self { server_url, schema, own_server };
        Self::open(&backend.url()).await?;
        Ok(backend)
    }

    fn own_server(&self) -> Result<Arc<Postgres>> {
        self.own_server.clone().context("this store shares its server; use create_alone")
    }

    #[tokio::main(flavor = "current_thread")]
    async fn drop_schema(&self) -> Result<()> {
        let mut connection = PgConnection::connect(self.server_url.as_str()).await?;
        // A worker that is still running may deadlock with this, and must be the one to give way.
        let sql = format!(
            "SET lock_timeout = '30s'; SET deadlock_timeout = '30s'; \
             DROP SCHEMA IF EXISTS {} CASCADE",
            self.schema
        );
        connection.execute(AssertSqlSafe(sql)).await?;
        Ok(connection.close().await?)
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    async fn create() -> Result<Self> {
        Self::on(&spawn_blocking(Postgres::shared_url).await??, None).await
    }

    async fn create_alone() -> Result<Self> {
        // A server that is stopping waits this long for a new connection on a silent link. The default
        // of a minute would outlast the soak's patience.
        let start = || Postgres::start_in(Folder::new()?, &["authentication_timeout=10s"]);
        let server = spawn_blocking(start).await??;
        let mut url = Url::parse(&server.url())?;
        let password = url.password().context("the server has no password")?;
        let role = format!(
            "CREATE ROLE {OWNER} LOGIN PASSWORD '{password}'; \
             GRANT CREATE ON DATABASE postgres TO {OWNER}"
        );
        as_superuser(&server, vec![role]).await?;
        url.set_username(OWNER).ok().context("the server's URL takes no user")?;
        Self::on(url.as_str(), Some(Arc::new(server))).await
    }

    async fn open(url: &str) -> Result<Arc<dyn JobStore>> {
        Ok(Arc::new(PostgresStore::connect(url).await?))
    }

    fn url(&self) -> String {
        let mut url = self.server_url.clone();
        url.query_pairs_mut().append_pair("schema", &self.schema);
        url.into()
    }

    async fn footprint(&self) -> Result<u64> {
        let mut connection = PgConnection::connect(self.server_url.as_str()).await?;
        let list = "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables \
                    WHERE schemaname = $1 AND tablename NOT IN ('throughput', 'stops', 'removed')";
        let tables: Vec<String> =
            sqlx::query_scalar(list).bind(&self.schema).fetch_all(&mut connection).await?;
        let counts: Vec<_> =
            tables.iter().map(|table| format!("(SELECT count(*) FROM {table})")).collect();
        let sum = AssertSqlSafe(format!("SELECT {}", counts.join(" + ")));
        let rows: i64 = sqlx::query_scalar(sum).fetch_one(&mut connection).await?;
        Ok(rows.try_into()?)
    }

    async fn harm(&self, harm: Harm) -> Result<()> {
        let schema = &self.schema;
        let sql = match harm {
            Harm::RemoveJob(id) => format!("DELETE FROM {schema}.jobs WHERE id = '{id}'"),
            Harm::RemoveArguments(id) => {
                format!("DELETE FROM {schema}.long_args WHERE job = '{id}'")
            }
            Harm::UnknownState(id) => {
                format!("UPDATE {schema}.jobs SET state = 'pending' WHERE id = '{id}'")
            }
            Harm::RemoveWorker(id) => format!("DELETE FROM {schema}.workers WHERE id = '{id}'"),
        };
        let mut connection = PgConnection::connect(self.server_url.as_str()).await?;
        anyhow::ensure!(connection.execute(AssertSqlSafe(sql)).await?.rows_affected() == 1);
        Ok(())
    }

    async fn take_down(&self) -> Result<()> {
        let postgres = self.own_server()?;
        Ok(spawn_blocking(move || postgres.server().stop()).await?)
    }

    async fn bring_up(&self) -> Result<()> {
        let postgres = self.own_server()?;
        spawn_blocking(move || postgres.server().restart()).await?
    }

    async fn transaction(&self, sql: &str, parameters: &[&str], commit: bool) -> Result<()> {
        let mut connection = PgConnection::connect(self.server_url.as_str()).await?;
        let mut tx = connection.begin().await?;
        for parameter in parameters {
            sqlx::query(AssertSqlSafe(sql)).bind(parameter).execute(&mut *tx).await?;
        }
        Ok(if commit { tx.commit().await } else { tx.rollback().await }?)
    }

    fn refusals(&self) -> Vec<Refusal> {
        vec![Refusal::Writes("blanket trigger"), REVOKED, READ_ONLY, Refusal::Outputs]
    }

    async fn refuse(&self, refusal: Refusal, refusing: bool) -> Result<()> {
        let schema = &self.schema;
        let trigger = |name, events, condition: &str, reason| match refusing {
            true => format!(
                "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql \
                 AS $$ BEGIN RAISE '{reason}'; END $$; \
                 CREATE TRIGGER {name} BEFORE {events} ON {schema}.jobs \
                 FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION {name}()"
            ),
            false => format!("DROP FUNCTION {name} CASCADE"),
        };
        let rights = format!("INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema}");
        let statements = match refusal {
            REVOKED if refusing => vec![format!("REVOKE {rights} FROM {OWNER}")],
            REVOKED => vec![format!("GRANT {rights} TO {OWNER}")],
            READ_ONLY => vec![
                format!("ALTER SYSTEM SET default_transaction_read_only = {refusing}"),
                "SELECT pg_reload_conf()".to_owned(),
            ],
            Refusal::Outputs => {
                let marked = format!("new.output LIKE '%{}%'", Refusal::MARK);
                vec![trigger("refuse_outputs", "UPDATE", &marked, Refusal::REASON)]
            }
            _ => {
                let events = "INSERT OR UPDATE OR DELETE";
                vec![trigger("refuse_writes", events, "true", "no writes just now")]
            }
        };
        as_superuser(&*self.own_server()?, statements).await
    }

    async fn restart_with(&self, variables: &[(String, String)]) -> Result<bool> {
        let (postgres, variables) = (self.own_server()?, variables.to_vec());
        spawn_blocking(move || postgres.server().restart_with(&variables)).await?.map(|()| true)
    }
}

async fn as_superuser(server: &Postgres, statements: Vec<String>) -> Result<()> {
    let mut connection = PgConnection::connect(&server.url()).await?;
    // In a deadlock with a worker, the worker must be the one to give way.
    connection
        .execute("SET default_transaction_read_only = off; SET deadlock_timeout = '30s'")
        .await?;
    for statement in statements {
        connection.execute(AssertSqlSafe(statement)).await?;
    }
    Ok(connection.close().await?)
}

impl Drop for PostgresBackend {
    fn drop(&mut self) {
        if self.own_server.is_some() {
            return;
        }
        // On a thread of its own, because this one may be driving a runtime.
        let dropped = std::thread::scope(|scope| scope.spawn(|| self.drop_schema()).join());
        if let Ok(Err(error)) = dropped {
            eprintln!("could not drop the schema {}: {error:#}", self.schema);
        }
    }
}
