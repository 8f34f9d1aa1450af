use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, PgConnection, PgPool};
use winddown_core::{Error, Result};

use crate::endpoint::Endpoint;
use crate::error;
use crate::libpq::Settings;
use crate::sql::Query;

pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const OLDEST_SERVER: u32 = 14;

/// Says how to connect.
#[derive(Clone)]
pub(crate) enum Source {
    Url(Arc<Endpoint>),
    /// Asked anew for each connection, because the application may have rotated its credentials.
    Pool(PgPool),
}

impl Source {
    pub(crate) fn endpoint(&self) -> Result<Arc<Endpoint>> {
        match self {
            Self::Url(endpoint) => Ok(Arc::clone(endpoint)),
            Self::Pool(pool) => {
                let options = PgConnectOptions::clone(&pool.connect_options());
                let settings = Settings::of_pool(&options)?;
                Endpoint::new(options, &settings).map(Arc::new)
            }
        }
    }
}

/// sqlx's `Debug` would show the password.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = match self {
            Self::Url(endpoint) => &endpoint.options,
            Self::Pool(pool) => &*pool.connect_options(),
        };
        f.debug_struct("Source")
            .field("host", &options.get_host())
            .field("port", &options.get_port())
            .field("user", &options.get_username())
            .field("database", &options.get_database())
            .finish_non_exhaustive()
    }
}

/// What lies between a connection and the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Direct,
    /// Each transaction may get another session, where a prepared statement's name may stand for
    /// another client's statement. So nothing may outlast a transaction.
    Pooler,
}

impl Route {
    /// Runs a statement and commits it. After an error the connection must be discarded.
    pub(crate) async fn run(
        self,
        connection: &mut PgConnection,
        patience: Duration,
        query: Query,
    ) -> sqlx::Result<Vec<PgRow>> {
        if self == Self::Direct {
            return query.fetch_all(connection).await;
        }
        begin(connection, patience).await?;
        let rows = query.persistent(false).fetch_all(&mut *connection).await?;
        connection.execute("COMMIT").await?;
        Ok(rows)
    }
}

/// A connection of winddown's own.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) connection: PgConnection,
    pub(crate) route: Route,
}

impl Session {
    /// Connects on the calling runtime. If this process stops responding in the middle of a call,
    /// the server ends the session after `patience`, and so frees its locks.
    pub(crate) async fn open(source: &Source, patience: Duration) -> Result<Self> {
        let endpoint = source.endpoint()?;
        let failed = |error| error::connect(&endpoint.options, error);
        let connect = endpoint.open(|options| async move { options.connect().await });
        let mut connection = error::within(CONNECT_LIMIT, connect).await.map_err(failed)?;
        if let Some(major) = connection.server_version_num().map(|version| version / 10_000)
            && major < OLDEST_SERVER
        {
            return Err(Error::Incompatible(format!(
                "the server is PostgreSQL {major}, and winddown needs {OLDEST_SERVER} or later; \
                 upgrade the server"
            )));
        }
        let set_up = with_patience(include_str!("sql/set_up_session.sql"), patience);
        let rows = error::within(CONNECT_LIMIT, connection.fetch_all(set_up)).await;
        let route = if rows.map_err(failed)?.is_empty() { Route::Pooler } else { Route::Direct };
        Ok(Self { connection, route })
    }
}

/// Begins a transaction whose limits end with it.
pub(crate) async fn begin(connection: &mut PgConnection, patience: Duration) -> sqlx::Result<()> {
    connection.execute(with_patience(include_str!("sql/begin.sql"), patience)).await.map(drop)
}

fn with_patience(template: &str, patience: Duration) -> AssertSqlSafe<String> {
    AssertSqlSafe(template.replace("{patience}", &patience.as_millis().to_string()))
}
