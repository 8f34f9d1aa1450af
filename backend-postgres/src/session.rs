use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Executor, PgConnection};
use winddown_core::{Error, Result};

use crate::abandoned::{Abandoned, Mark, Trace};
use crate::route::{self, Caller, Route};
use crate::source::{Hosts, Source};
use crate::{decode, error};

/// The default of `connect_timeout` for a store's first connection. A server that was paused may
/// take 15 seconds to wake.
const FIRST_CONNECT_LIMIT: Duration = Duration::from_secs(30);
/// Its default for the later ones, whose calls are repeated.
pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// The time between one set's new connections, after a burst. Each costs the server a process.
pub(crate) const OPENING_GAP: Duration = Duration::from_millis(100);
/// How long the server waits for a client that is not a worker. See [`Session::open`].
pub(crate) const CLIENT_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const OLDEST_SERVER: u32 = 14;

/// A connection of winddown's own.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) connection: PgConnection,
    pub(crate) route: Route,
    /// Only a direct connection has a session of its own.
    pub(crate) mark: Option<Mark>,
    /// How long the server took to answer its first statement.
    pub(crate) round_trip: Duration,
    /// Counts it in its set, from when it is idle until it is in doubt.
    pub(crate) counted: Option<Arc<()>>,
    /// Set when it is first idle, if it has a mark.
    pub(crate) trace: Option<Trace>,
}

impl Session {
    /// Connects on the calling runtime. If this process stops responding in the middle of a call,
    /// the server ends the session after `patience`, and so frees its locks.
    pub(crate) async fn open(source: &Source, patience: Duration) -> Result<Self> {
        let hosts = source.hosts()?;
        Self::open_within(source, &hosts, hosts.timeout.unwrap_or(CONNECT_LIMIT), patience).await
    }

    /// Like [`open`](Self::open), for a store's first connection, which nothing else repeats. So this
    /// tries again while the server, or its proxy, says that it cannot take a connection yet.
    pub(crate) async fn open_first(source: &Source, patience: Duration) -> Result<Self> {
        let hosts = source.hosts()?;
        if hosts.skip_verification() {
            tracing::warn!(
                "under sslmode=require, PostgreSQL's certificate is not checked; use \
                 sslmode=verify-full, or name the authority's file in sslrootcert"
            );
        }
        let limit = hosts.timeout.unwrap_or(FIRST_CONNECT_LIMIT);
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match Self::open_within(source, &hosts, limit, patience).await {
                Err(error) if error::is_put_off(&error) && began.elapsed() + pause < limit => {
                    if pause == FIRST_PAUSE {
                        tracing::info!(%error, "waiting for PostgreSQL to take a connection");
                    }
                }
                result => return result,
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub(crate) fn caller<'a>(
        &'a mut self,
        patience: Duration,
        abandoned: &'a Abandoned,
    ) -> Caller<'a> {
        let (route, mark) = (self.route, self.mark.clone());
        Caller { connection: &mut self.connection, route, mark, patience, limit: None, abandoned }
    }

    async fn open_within(
        source: &Source,
        hosts: &Hosts,
        limit: Duration,
        patience: Duration,
    ) -> Result<Self> {
        let pooler = source.pooler.map_or("NULL".to_owned(), |pooler| pooler.to_string());
        let set_up = &include_str!("sql/set_up_session.sql").replace("{pooler}", &pooler);
        let connect = |options: PgConnectOptions| async move {
            let mut connection = options.connect().await?;
            if let Some(major) = connection.server_version_num().map(|version| version / 10_000)
                && major < OLDEST_SERVER
            {
                return Ok(Err(major));
            }
            hosts.check(&mut connection).await?;
            let began = Instant::now();
            let rows = connection.fetch_all(route::marked(set_up, patience)).await?;
            Ok(Ok((connection, rows, began.elapsed())))
        };
        let (connection, rows, round_trip) = source.reach(hosts, limit, connect).await?.map_err(|major| {
            Error::Incompatible(format!(
                "the server is PostgreSQL {major}, and winddown needs {OLDEST_SERVER} or later; \
                 upgrade the server"
            ))
        })?;
        let (route, mark) = match &rows[..] {
            [_, mark] => (Route::Direct, Some(decode::get(mark, 0)?)),
            _ => (Route::Pooler, None),
        };
        Ok(Self { connection, route, mark, round_trip, counted: None, trace: None })
    }
}
