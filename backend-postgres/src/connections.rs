//! Where calls get their connections.
//!
//! A call owns its connection, and gives it back only once the server has answered. So one that is
//! dropped closes it, and no later call can wait behind it or land in its transaction. The
//! exception is a worker's call on a full server: see [`Reserve`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgPool, Postgres};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinHandle};
use tokio::time::timeout;
use winddown_core::store::{Opener, Pace, behind_others};
use winddown_core::{Error, Result};

use crate::abandoned::Mark;
use crate::error;
use crate::idle::{Idle, Idlers, Purpose};
use crate::options::Options;
use crate::room::Room;
use crate::route::{Caller, MARK, Route};
use crate::session::Session;
use crate::shared::Shared;
use crate::sql::Query;

/// The most connections for enqueues and reads, when there is no pool to borrow from.
const CLIENT_CONNECTIONS: usize = 8;
/// How long an idle connection that is in doubt has to show that it works: two of its round trips, within these bounds.
const SHORTEST_PING: Duration = Duration::from_millis(250);
const LONGEST_PING: Duration = Duration::from_secs(2);
/// How long the opening of a dropped call may take in all.
const OPENING_LIMIT: Duration = Duration::from_secs(15);
/// The same on the application's pool, where it keeps a place. A try of a client with the default timeout keeps one as long.
const LOAN_LIMIT: Duration = Duration::from_secs(5);
/// How long a worker asks a full server for no connection. Each refusal costs the server a process.
const FULL_PAUSE: Duration = Duration::from_millis(500);
/// The time between one set's new connections, after a burst. Each costs the server a process.
const OPENING_GAP: Duration = Duration::from_millis(100);

/// How long the server waits for a client that is not a worker. See [`Session::open`].
pub(crate) const CLIENT_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) enum Connections {
    Own(Own),
    /// The application's pool.
    Lent(Lent),
}

impl Connections {
    /// Those for enqueues and reads, and how many there can be. `first` has set the store up.
    pub(crate) fn for_client(
        shared: &Arc<Shared>,
        first: Session,
        options: &Options,
    ) -> Result<(Self, usize)> {
        if let Some(pool) = shared.source.trusted_pool()? {
            let most = pool.options().get_max_connections().try_into().unwrap_or(usize::MAX);
            let lent = Lent {
                pool: pool.clone(),
                shared: Arc::clone(shared),
                permits: Semaphore::new(most.min(Semaphore::MAX_PERMITS)),
                pace: Pace::new(OPENING_GAP),
                // Those that go on may be silent, and must leave places for later calls.
                opener: Opener::new(most / 2, LOAN_LIMIT),
            };
            return Ok((Self::Lent(lent), most));
        }
        let most = options.connection_limit.map_or(usize::MAX, usize::from).min(CLIENT_CONNECTIONS);
        let own = Own::new(Arc::clone(shared), Purpose::Client, most, CLIENT_PATIENCE);
        own.keep(first, false);
        Ok((Self::Own(own), most))
    }

    /// Runs a statement and commits it.
    pub(crate) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        match self {
            Self::Own(own) => own.run(query).await,
            Self::Lent(lent) => lent.run(lent.shared.route, query).await.map_err(error::call),
        }
    }

    /// The same, whichever isolation level a pool has. It begins a transaction, as behind a pooler.
    pub(crate) async fn run_read_committed(&self, query: Query) -> Result<Vec<PgRow>> {
        let Self::Lent(lent) = self else { return self.run(query).await };
        lent.run(Route::Pooler, query).await.map_err(error::call)
    }
}

#[derive(Debug)]
pub(crate) struct Lent {
    pool: PgPool,
    shared: Arc<Shared>,
    /// One for each of its connections. A call that waited inside the pool would open one with no regard for the pace.
    permits: Semaphore,
    pace: Pace,
    opener: Opener,
}

impl Lent {
    async fn run(&self, route: Route, query: Query) -> sqlx::Result<Vec<PgRow>> {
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

/// A few connections, opened as they are needed.
///
/// sqlx's pool would add a round trip to each call, hide why a connection failed, and hand out
/// connections that belong to another runtime, which may be blocked or gone.
#[derive(Debug)]
pub(crate) struct Own {
    shared: Arc<Shared>,
    patience: Duration,
    permits: Semaphore,
    idlers: Arc<Idlers>,
    pace: Pace,
    opener: Opener,
    reserve: Option<Arc<Reserve>>,
}

impl Own {
    pub(crate) fn new(
        shared: Arc<Shared>,
        purpose: Purpose,
        most: usize,
        patience: Duration,
    ) -> Self {
        let idlers = Idlers::new(purpose, most, shared.room.subscribe());
        let (permits, pace) = (Semaphore::new(most), Pace::new(OPENING_GAP));
        Self {
            shared,
            patience,
            permits,
            idlers,
            pace,
            opener: Opener::new(most, OPENING_LIMIT),
            reserve: None,
        }
    }

    /// Lets calls use a worker's connection for heartbeats when the server has no other.
    pub(crate) fn with_reserve(self, reserve: Arc<Reserve>) -> Self {
        Self { reserve: Some(reserve), ..self }
    }

    /// Opens a connection ahead of its use.
    pub(crate) async fn warm(&self) -> Result<()> {
        self.keep(self.open().await?, false);
        Ok(())
    }

    fn keep(&self, session: Session, used: bool) {
        self.idlers.keep(Idle { session, abandoned: self.shared.abandoned.calls(), used });
    }

    /// Runs a statement and commits it.
    pub(crate) async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        // Never an error, since the semaphore is never closed.
        let _permit = behind_others(self.permits.acquire()).await;
        let session = match (self.take_working().await, &self.reserve) {
            (Some(session), _) => session,
            (None, None) => self.open().await?,
            (None, Some(reserve)) => match reserve.unless_full(self.open()).await? {
                Some(session) => session,
                None => return reserve.run(query).await,
            },
        };
        self.run_on(session, query, None).await.map_err(error::call)
    }

    async fn open(&self) -> Result<Session> {
        self.pace.wait().await;
        let (shared, patience) = (Arc::clone(&self.shared), self.patience);
        let open = async move {
            let mut session = Session::open(&shared.source, patience).await?;
            session
                .caller(patience, &shared.abandoned)
                .end_abandoned()
                .await
                .map_err(error::call)?;
            Ok(session)
        };
        self.opener.open(open, self.keeper()).await
    }

    /// Keeps a connection that became ready after its call was dropped.
    fn keeper(&self) -> impl FnOnce(Session) + use<> {
        let (shared, idlers) = (Arc::clone(&self.shared), Arc::clone(&self.idlers));
        move |session| {
            idlers.keep(Idle { session, abandoned: shared.abandoned.calls(), used: false })
        }
    }

    async fn run_on(
        &self,
        mut session: Session,
        query: Query,
        limit: Option<Duration>,
    ) -> sqlx::Result<Vec<PgRow>> {
        let caller = Caller { limit, ..session.caller(self.patience, &self.shared.abandoned) };
        let result = caller.run(query).await;
        if error::is_answer(&result) {
            self.keep(session, true);
        } else if result.as_ref().is_err_and(error::is_read_only) {
            // The others lead to the same server, and a new one may lead to the new primary.
            self.idlers.retain(|_| false);
            self.shared.source.pass_over_latest();
        }
        result
    }

    /// A call with no answer may mean a restart, a failover or a partition, after which each idle
    /// connection would cost another call. So one is tested, and if it fails, all of them go.
    ///
    /// The test counts as an opening. Otherwise, on a slow link, it would make this call time out as well.
    async fn take_working(&self) -> Option<Session> {
        let Idle { mut session, abandoned, .. } = self.idlers.take()?;
        let has_marks = self.shared.abandoned.has_marks();
        let needs_ping = self.idlers.purpose != Purpose::Heartbeats
            && (has_marks || abandoned != self.shared.abandoned.calls());
        if !needs_ping && !has_marks {
            return Some(session);
        }
        let (shared, idlers) = (Arc::clone(&self.shared), Arc::clone(&self.idlers));
        let (limit, patience) =
            ((session.round_trip * 2).clamp(SHORTEST_PING, LONGEST_PING), self.patience);
        // While it may be silent, it must not take the place of one that works.
        session.counted = None;
        let test = async move {
            if needs_ping {
                let answer = error::within(limit, session.connection.ping()).await;
                answer.inspect_err(|_| idlers.retain(|idle| idle.abandoned > abandoned))?;
            }
            session.caller(patience, &shared.abandoned).end_abandoned().await?;
            Ok::<_, sqlx::Error>(session)
        };
        self.opener.open(test, self.keeper()).await.ok()
    }
}

/// A worker's connection for heartbeats, which its other calls share while the server is full.
#[derive(Debug)]
pub(crate) struct Reserve {
    heartbeats: Arc<Own>,
    lease: Duration,
    /// Has one permit, so that a heartbeat waits behind one call at most.
    guests: Arc<Semaphore>,
    /// When the worker was last refused a connection, unless it has got one since.
    refused_at: Mutex<Option<Instant>>,
    /// The last heartbeat, if it was to outlast its caller.
    beating: Mutex<Option<AbortHandle>>,
}

impl Reserve {
    pub(crate) fn new(heartbeats: Own, lease: Duration) -> Arc<Self> {
        let (heartbeats, guests) = (Arc::new(heartbeats), Arc::new(Semaphore::new(1)));
        let (refused_at, beating) = Default::default();
        Arc::new(Self { heartbeats, lease, guests, refused_at, beating })
    }

    /// Runs a heartbeat's statement. A stop drops the one that is under way, and may then have no
    /// other connection to leave on. So on a server with little room, it goes on until the next.
    pub(crate) async fn beat(&self, query: Query) -> Result<Vec<PgRow>> {
        if let Some(last) = self.beating.lock().take() {
            last.abort();
        }
        let crowded = *self.heartbeats.shared.room.borrow() == Room::Crowded;
        if !crowded && self.refused_at.lock().is_none() {
            return self.heartbeats.run(query).await;
        }
        let (heartbeats, limit) = (Arc::clone(&self.heartbeats), self.lease / 3);
        let call = tokio::spawn(async move {
            let call = async { Ok(heartbeats.run(query).await) };
            error::within(limit, call).await.map_err(error::call)?
        });
        *self.beating.lock() = Some(call.abort_handle());
        answer(call).await
    }

    /// Opens a connection, unless the server is full or was so a moment ago.
    async fn unless_full(
        &self,
        open: impl Future<Output = Result<Session>>,
    ) -> Result<Option<Session>> {
        if self.refused_at.lock().is_some_and(|at| at.elapsed() < FULL_PAUSE) {
            return Ok(None);
        }
        match open.await {
            Err(Error::Unavailable { full: true, .. }) => {
                *self.refused_at.lock() = Some(Instant::now());
                Ok(None)
            }
            opened => opened.map(Some).inspect(|_| *self.refused_at.lock() = None),
        }
    }

    /// Runs a statement and commits it. That goes on if the call is dropped, or the connection
    /// would be closed. The server cancels it after half the time that a heartbeat may take.
    async fn run(&self, query: Query) -> Result<Vec<PgRow>> {
        // Never an error, since neither semaphore is ever closed.
        let guest = Arc::clone(&self.guests).acquire_owned().await;
        let (heartbeats, lease) = (Arc::clone(&self.heartbeats), self.lease);
        let call = tokio::spawn(async move {
            let (_guest, _permit) = (guest, heartbeats.permits.acquire().await);
            let call = async {
                let Some(session) = heartbeats.take_working().await else { return Ok(None) };
                heartbeats.run_on(session, query, Some(lease / 6)).await.map(Some)
            };
            // A heartbeat would give a silent connection up after this long too.
            let rows = error::within(lease / 3, call).await.map_err(error::on_reserve)?;
            rows.ok_or_else(error::no_reserve)
        });
        answer(call).await
    }
}

async fn answer(call: JoinHandle<Result<Vec<PgRow>>>) -> Result<Vec<PgRow>> {
    call.await.map_err(|error| Error::unavailable("a call to PostgreSQL was cut off", error))?
}
