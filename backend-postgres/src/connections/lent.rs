//! Calls on the application's pool.

use std::sync::Arc;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{PgPool, Postgres};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use winddown_core::store::{Opener, Pace, behind_others};

use crate::abandoned::Mark;
use crate::error;
use crate::route::{Caller, MARK, Route};
use crate::session::{CLIENT_PATIENCE, OPENING_GAP};
use crate::shared::Shared;
use crate::sql::Query;

/// How long the opening of a dropped call may take in all, and so keep a place in the pool.
/// A try of a client with the default timeout keeps one as long.
const OPENING_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Lent {
    pool: PgPool,
    pub(super) shared: Arc<Shared>,
    /// One for each of its connections. A call that waited inside the pool would open one with no regard for the pace.
    permits: Semaphore,
    pace: Pace,
    opener: Opener,
}

impl Lent {
    pub(super) fn new(pool: PgPool, shared: Arc<Shared>, most: usize) -> Self {
        let permits = Semaphore::new(most.min(Semaphore::MAX_PERMITS));
        // The openings that go on may be silent, and must leave places for later calls.
        let opener = Opener::new(most / 2, OPENING_LIMIT);
        Self { pool, shared, permits, pace: Pace::new(OPENING_GAP), opener }
    }

    pub(super) async fn run(&self, route: Route, query: Query) -> sqlx::Result<Vec<PgRow>> {
        let (pool, abandoned) = (&self.pool, &self.shared.abandoned);
        let will_open =
            || pool.num_idle() == 0 && pool.size() < pool.options().get_max_connections();
        // Never an error, since the semaphore is never closed.
        let _permit = behind_others(self.permits.acquire()).await;
        // How fast a sound pool grows is the application's affair.
        while abandoned.lately() && will_open() {
            if timeout(OPENING_GAP, self.pace.wait()).await.is_ok() {
                break;
            }
        }
        let take = Loan::take(pool.clone(), Arc::clone(&self.shared), route);
        // Closing the pool waits for every loan.
        let mut closed = pool.close_event();
        let take = async move { closed.do_until(take).await? };
        let (mut loan, mark) = self.opener.open(take, |(loan, _)| loan.give_back()).await?;
        let Some(connection) = loan.0.as_deref_mut() else { return Err(sqlx::Error::PoolClosed) };
        let caller =
            Caller { connection, route, mark, patience: CLIENT_PATIENCE, limit: None, abandoned };
        let result = caller.run(query).await;
        if error::is_answer(&result) {
            loan.give_back();
        }
        result
    }
}

/// A connection that is closed, instead of returned to its pool, unless it is taken out first.
struct Loan(Option<PoolConnection<Postgres>>);

impl Loan {
    /// Borrows a connection that is ready for a call. The mark is its session's, if that may be needed.
    async fn take(
        pool: PgPool,
        shared: Arc<Shared>,
        route: Route,
    ) -> sqlx::Result<(Self, Option<Mark>)> {
        let (mut loan, abandoned) = (Self(None), &shared.abandoned);
        let connection = &mut **loan.0.insert(pool.acquire().await?);
        let mut mark = None;
        // Asking costs a round trip, so it is done only for a while after a call is abandoned.
        if route == Route::Direct && abandoned.lately() {
            mark = Some(sqlx::query_scalar(MARK).fetch_one(&mut *connection).await?);
        }
        let caller = Caller {
            connection,
            route,
            mark: None,
            patience: CLIENT_PATIENCE,
            limit: None,
            abandoned,
        };
        caller.end_abandoned().await?;
        Ok((loan, mark))
    }

    fn give_back(mut self) {
        self.0 = None;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}
