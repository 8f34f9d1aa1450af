use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Executor, PgConnection, PgPool};
use winddown_core::{Error, Result};

use crate::abandoned::Mark;
use crate::endpoint::Endpoint;
use crate::libpq::Settings;
use crate::route::{self, Route};
use crate::{decode, error};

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

/// A connection of winddown's own.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) connection: PgConnection,
    pub(crate) route: Route,
    /// Only a direct connection has a session of its own.
    pub(crate) mark: Option<Mark>,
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
        let set_up = route::marked(include_str!("sql/set_up_session.sql"), patience);
        let rows = error::within(CONNECT_LIMIT, connection.fetch_all(set_up)).await;
        Ok(match &rows.map_err(failed)?[..] {
            [_, mark] => {
                Self { connection, route: Route::Direct, mark: Some(decode::get(mark, 0)?) }
            }
            _ => Self { connection, route: Route::Pooler, mark: None },
        })
    }
}
