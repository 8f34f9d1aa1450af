//! Calls on connections that winddown opens itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::Connection;
use sqlx::postgres::PgRow;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinHandle};
use winddown_core::store::{Opener, Pace, behind_others};
use winddown_core::{Error, Result};

use crate::error;
use crate::idle::{Idle, Idlers, Purpose};
use crate::room::Room;
use crate::route::Caller;
use crate::session::{OPENING_GAP, Session};
use crate::shared::Shared;
use crate::sql::Query;

/// How long an idle connection that is in doubt has to show that it works: two of its round trips, within these bounds.
const SHORTEST_PING: Duration = Duration::from_millis(250);
const LONGEST_PING: Duration = Duration::from_secs(2);
/// How long the opening of a dropped call may take in all.
const OPENING_LIMIT: Duration = Duration::from_secs(15);
/// How long a worker asks a full server for no connection. Each refusal costs the server a process.
const FULL_PAUSE: Duration = Duration::from_millis(500);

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

    pub(super) fn keep(&self, session: Session, used: bool) {
        self.idlers.keep(Idle::new(session, &self.shared.abandoned, used));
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
        move |session| idlers.keep(Idle::new(session, &shared.abandoned, false))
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
