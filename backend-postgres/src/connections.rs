//! Where calls get their connections.
//!
//! A call owns its connection, and gives it back only on success. So one that fails or is dropped
//! closes it, and no later call can wait behind it or land in its transaction.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{PgPool, Postgres};
use tokio::runtime::{self, Handle};
use tokio::sync::Semaphore;
use winddown_core::Result;

use crate::error;
use crate::session::{Route, Session, Source};
use crate::sql::Query;

/// Firewalls forget quiet connections without a word, so one that is idle for longer is not used.
const IDLE_LIMIT: Duration = Duration::from_secs(60);

/// How long the server waits for a client that is not a worker. See [`Session::open`].
pub(crate) const CLIENT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) enum Connections {
    Own(Own),
    /// The application's pool.
    Lent(PgPool, Route),
}

impl Connections {
    /// Runs a statement and commits it.
    pub(crate) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        match self {
            Self::Own(own) => own.run(query).await,
            Self::Lent(pool, route) => {
                let mut loan = Loan(None);
                let connection = loan.0.insert(pool.acquire().await.map_err(error::call)?);
                let rows = route.run(connection, CLIENT_PATIENCE, query).await;
                if rows.is_ok() {
                    loan.0 = None;
                }
                rows.map_err(error::call)
            }
        }
    }
}

/// A connection that is closed, instead of returned to its pool, unless it is taken out first.
struct Loan(Option<PoolConnection<Postgres>>);

impl Drop for Loan {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

/// A few connections, opened as they are needed.
///
/// sqlx's pool would add a round trip to each call, hide why a connection failed, and hand out
/// connections that belong to another runtime, which may be blocked or gone.
#[derive(Debug)]
pub(crate) struct Own {
    source: Source,
    patience: Duration,
    most: usize,
    permits: Semaphore,
    idle: Mutex<Vec<Idle>>,
}

#[derive(Debug)]
struct Idle {
    session: Session,
    runtime: runtime::Id,
    since: Instant,
}

impl Own {
    pub(crate) fn new(source: Source, most: usize, patience: Duration) -> Self {
        Self { source, patience, most, permits: Semaphore::new(most), idle: Mutex::default() }
    }

    /// Opens a connection ahead of its use.
    pub(crate) async fn warm(&self) -> Result<()> {
        self.keep(Session::open(&self.source, self.patience).await?);
        Ok(())
    }

    /// Keeps a session of the calling runtime for a later call.
    pub(crate) fn keep(&self, session: Session) {
        let mut idle = self.idle.lock();
        if idle.len() == self.most {
            idle.remove(0);
        }
        idle.push(Idle { session, runtime: Handle::current().id(), since: Instant::now() });
    }

    /// Runs a statement and commits it.
    pub(crate) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        // Never an error, since the semaphore is never closed.
        let _permit = self.permits.acquire().await;
        let mut session = match self.take() {
            Some(session) => session,
            None => Session::open(&self.source, self.patience).await?,
        };
        let mut doubt = Doubt(Some(self));
        let rows = session.route.run(&mut session.connection, self.patience, query).await;
        if rows.is_ok() {
            doubt.0 = None;
            self.keep(session);
        }
        rows.map_err(error::call)
    }

    fn take(&self) -> Option<Session> {
        let runtime = Handle::current().id();
        let mut idle = self.idle.lock();
        idle.retain(|idle| idle.since.elapsed() < IDLE_LIMIT);
        let latest = idle.iter().rposition(|idle| idle.runtime == runtime)?;
        Some(idle.remove(latest).session)
    }
}

/// Closes the idle connections if a call fails or is given up on. After a restart, a failover or
/// a partition, each of them would otherwise cost another call.
struct Doubt<'a>(Option<&'a Own>);

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(own) = self.0 {
            own.idle.lock().clear();
        }
    }
}
