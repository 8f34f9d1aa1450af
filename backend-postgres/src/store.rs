use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use tokio::sync::watch;
use winddown_core::store::{
    Collision, Count, Delivery, JobStore, Mailbox, Mark, Message, NewJob, StoredJob, WorkerInfo,
    WorkerStore,
};
use winddown_core::{JobId, Result};

use crate::connections::Connections;
use crate::enqueue::{self, Enqueued, Owner};
use crate::hints::{COMMITTED, Hints};
use crate::lane::{FIRST_WAIT, Lane};
use crate::options::Options;
use crate::route::Route;
use crate::session::{CLIENT_PATIENCE, Session};
use crate::shared::Shared;
use crate::source::{Origin, Source};
use crate::sql::{Query, Statements};
use crate::uuid::Uuid;
use crate::worker::Worker;
use crate::{decode, mail, migrate};

/// A job store in a PostgreSQL schema.
///
/// Clones share their connections. Dropping the last closes those that the store opened, and
/// leaves an application's pool as it is.
#[derive(Clone)]
pub struct PostgresStore {
    pub(crate) shared: Arc<Shared>,
    pub(crate) hints: Hints,
    pub(crate) connections: Arc<Connections>,
    pub(crate) lane: Arc<Lane>,
}

impl PostgresStore {
    pub(crate) async fn open(options: Options, origin: Origin) -> Result<Self> {
        let (schema, source) =
            (migrate::named_schema(&options)?, Source::new(origin, options.pooler));
        let mut session = Session::open_first(&source, CLIENT_PATIENCE).await?;
        migrate::check_schema(&mut session.connection, &schema, &options).await?;
        let shared = Arc::new(Shared {
            source,
            route: session.route,
            statements: Statements::new(&schema),
            schema,
            poll_only: options.poll_only.unwrap_or(false),
            abandoned: Arc::default(),
            room: watch::Sender::default(),
        });
        let verify_only = options.verify_only.unwrap_or(false);
        migrate::prepare(&mut session.connection, &shared, verify_only).await?;
        if shared.route == Route::Pooler {
            tracing::info!(
                "PostgreSQL is taken to be behind a pooler, so workers here will only poll; if \
                 there is none, add pooler=false to the URL"
            );
        }
        let (connections, most) = Connections::for_client(&shared, session, &options)?;
        let connections = Arc::new(connections);
        let hints = Hints::new(Arc::clone(&shared), Arc::clone(&connections));
        Ok(Self { shared, hints, connections, lane: Arc::new(Lane::new(most)) })
    }

    /// Wakes the workers of these queues, after a commit.
    pub(crate) async fn wake(&self, queues: Vec<&str>) {
        // A lone call may be a process's last act. A stream of them is not slowed.
        if self.hints.add(COMMITTED, queues) {
            self.hints.flush().await;
        }
    }

    async fn enqueued(&self, jobs: &[NewJob], rows: &[PgRow]) -> Result<Vec<Collision>> {
        let enqueued = Enqueued::read(rows)?;
        self.wake(enqueued.queues(jobs)).await;
        Ok(enqueued.collisions)
    }

    /// Reads jobs, once some of the stored unblocks have been run, since no worker may be alive.
    ///
    /// The statement gets one more argument. If that is true, its column `behind` says whether any
    /// are stored. They are run in a commit of their own, or workers would wait for a long read.
    pub(crate) async fn read(&self, query: impl Fn() -> Query) -> Result<Vec<PgRow>> {
        self.read_after(|| self.shared.statements.catch_up.query(), query).await
    }

    /// As [`read`](Self::read), with the statement that catches up.
    async fn read_after(
        &self,
        catch_up: impl Fn() -> Query,
        query: impl Fn() -> Query,
    ) -> Result<Vec<PgRow>> {
        let rows = self.connections.run(query().bind(true)).await?;
        let behind = |row| decode::get(row, "behind");
        if !rows.iter().map(behind).collect::<Result<Vec<bool>>>()?.contains(&true) {
            return Ok(rows);
        }
        drop(rows);
        if let Err(error) = self.catch_up(catch_up).await {
            tracing::warn!(%error, "could not unblock jobs before a read, so they read as waiting");
        }
        self.connections.run(query().bind(false)).await
    }

    async fn catch_up(&self, query: impl Fn() -> Query) -> Result<()> {
        let mut rows = self.connections.run(query()).await?;
        if rows.is_empty() {
            rows = self.connections.run_read_committed(query()).await?;
        }
        self.wake(decode::woken(decode::last(&rows)?)?.iter().map(String::as_str).collect()).await;
        Ok(())
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore")
            .field("source", &self.shared.source)
            .field("route", &self.shared.route)
            .field("schema", &self.shared.schema.name())
            .field("poll_only", &self.shared.poll_only)
            .finish_non_exhaustive()
    }
}

#[async_trait]
impl JobStore for PostgresStore {
    async fn enqueue(&self, jobs: Arc<[NewJob]>) -> Result<Vec<Collision>> {
        let query = |wait| enqueue::query(&self.shared.statements, &jobs, Owner::Store { wait });
        self.enqueued(&jobs, &self.lane.run(&self.connections, query).await?).await
    }

    async fn enqueue_shared(&self, jobs: Arc<[NewJob]>) -> Result<Vec<Collision>> {
        let query =
            enqueue::query(&self.shared.statements, &jobs, Owner::Store { wait: FIRST_WAIT });
        self.enqueued(&jobs, &self.connections.run(query).await?).await
    }

    fn statement(&self) -> Option<String> {
        Some(self.shared.schema.fill(match self.shared.poll_only {
            false => "SELECT * FROM {schema}.enqueue($1)",
            true => "SELECT * FROM {schema}.enqueue($1, wake => false)",
        }))
    }

    async fn job(&self, id: JobId) -> Result<Option<StoredJob>> {
        let query = || self.shared.statements.job.query().bind(Uuid::from(id));
        self.read(query).await?.first().map(decode::job).transpose()
    }

    async fn send(&self, message: Arc<Message>) -> Result<Delivery> {
        let query = |wait| mail::send(&self.shared.statements, &message, Owner::Store { wait });
        let rows = self.lane.run(&self.connections, query).await?;
        let row = decode::last(&rows)?;
        self.wake(decode::woken(row)?.iter().map(String::as_str).collect()).await;
        mail::delivery(row)
    }

    async fn mailbox(&self, job: JobId, marks: &[Mark], limit: usize) -> Result<Mailbox> {
        let statements = &self.shared.statements;
        let query = || mail::read(statements, job, marks, limit);
        let collect = || statements.collect.query().bind(Uuid::from(job));
        mail::mailbox(&self.read_after(collect, query).await?)
    }

    async fn counts(&self, queues: &[String]) -> Result<Vec<Count>> {
        let rows = self.read(|| self.shared.statements.counts.query().bind(queues)).await?;
        rows.iter().map(decode::count).collect()
    }

    async fn join(&self, worker: Arc<WorkerInfo>) -> Result<Box<dyn WorkerStore>> {
        Ok(Box::new(Worker::join(Arc::clone(&self.shared), worker).await?))
    }
}
