use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Executor;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use winddown_core::store::{Heard, Hint, WorkerInfo};

use crate::abandoned::Mark;
use crate::error::within;
use crate::room::Room;
use crate::route::MARK;
use crate::session::CONNECT_LIMIT;
use crate::shared::Shared;

/// How long the connection may be quiet before it is tested, and how long the test may take.
const QUIET_LIMIT: Duration = Duration::from_secs(3);
/// How long a join waits for the listening to begin.
const START_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_CONNECT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long after an empty hint the worker looks. See `sql/v2/hints.sql`.
const MOMENT: Duration = Duration::from_millis(50);

/// Hears the hints for one worker's queues, on a connection of its own, until it is dropped.
/// It gives that connection up while the server is crowded.
pub(crate) struct Listener {
    heard: Arc<Heard>,
    task: JoinHandle<()>,
}

impl Listener {
    /// Never fails: a worker that cannot listen polls, while this keeps trying.
    pub(crate) async fn start(shared: Arc<Shared>, worker: &WorkerInfo) -> Self {
        let heard = Arc::new(Heard::new(&worker.queues));
        let (started, start) = oneshot::channel();
        let later = Arc::new(Notify::new());
        let delay = delay(Arc::clone(&later), Arc::clone(&heard));
        let task = Task { shared, heard: Arc::clone(&heard), later, started: Some(started) };
        let listener =
            Self { heard, task: tokio::spawn(async { _ = tokio::join!(task.run(), delay) }) };
        let _ = timeout(START_LIMIT, start).await;
        listener
    }

    pub(crate) async fn wait(&self) -> Hint {
        self.heard.wait().await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Passes a hint on a moment later. All that come meanwhile make one more.
async fn delay(later: Arc<Notify>, heard: Arc<Heard>) {
    loop {
        later.notified().await;
        sleep(MOMENT).await;
        heard.add_any();
    }
}

struct Task {
    shared: Arc<Shared>,
    heard: Arc<Heard>,
    later: Arc<Notify>,
    started: Option<oneshot::Sender<()>>,
}

impl Task {
    async fn run(mut self) {
        let (mut backoff, mut room) = (FIRST_BACKOFF, self.shared.room.subscribe());
        loop {
            // The fault is not logged, since a log can block the control thread. If it is more
            // than this connection's, the worker's calls report it.
            let crowded = tokio::select! {
                biased;
                // The waits for room cannot fail, since this task keeps their sender.
                _ = room.wait_for(|room| *room == Room::Crowded) => true,
                Err(_) = self.listen(&mut backoff) => false,
            };
            self.started = None;
            if crowded {
                _ = room.wait_for(|room| *room == Room::Plenty).await;
            }
            sleep(backoff).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    async fn listen(&mut self, backoff: &mut Duration) -> sqlx::Result<Infallible> {
        let (mut listener, mark) = self.connect().await.map_err(io::Error::other)?;
        let _trace = self.shared.abandoned.trace(mark);
        // Unless the join is still waiting, hints may have been missed.
        if self.started.take().is_none_or(|started| started.send(()).is_err()) {
            self.heard.add_any();
        }
        loop {
            match timeout(QUIET_LIMIT, listener.try_recv()).await {
                Ok(hint) => {
                    let hint = hint?.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?;
                    match hint.payload() {
                        "" => self.later.notify_one(),
                        queue => self.heard.add(queue),
                    }
                }
                // A connection that is lost without a word looks just like a quiet one.
                Err(_) => _ = within(QUIET_LIMIT, listener.execute("SELECT")).await?,
            }
            *backoff = FIRST_BACKOFF;
        }
    }

    async fn connect(&self) -> winddown_core::Result<(PgListener, Mark)> {
        let (source, channel) = (&self.shared.source, &self.shared.schema.channel());
        let hosts = &*source.hosts()?;
        // sqlx listens only through a pool. A new one each time has the current credentials.
        let connect = |options: PgConnectOptions| async move {
            let pool =
                PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
            let mut listener = PgListener::connect_with(&pool.connect_lazy_with(options)).await?;
            // The options served for one connection only.
            listener.eager_reconnect(false);
            hosts.check(&mut listener).await?;
            let mark = sqlx::query_scalar(MARK).fetch_one(&mut listener).await?;
            listener.listen(channel).await?;
            Ok((listener, mark))
        };
        // No caller's deadline ends this wait, so `connect_timeout=0` must not make it endless.
        let limit = hosts.timeout.unwrap_or(CONNECT_LIMIT).min(LONGEST_CONNECT);
        source.reach(hosts, limit, connect).await
    }
}
