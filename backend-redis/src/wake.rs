//! Tells a worker that there may be work, through sharded pub/sub.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{PushKind, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use winddown_core::Result;
use winddown_core::store::{Heard, Hint};

use crate::connection::{Connection, Listener};
use crate::error;
use crate::task::Task;
use crate::topology::Server;

/// How often the connection is tried, and how long it may take to answer. A subscriber sends
/// nothing else, so it could not otherwise tell a dead link from an idle one.
const PROBE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A subscription that renews itself until it is dropped.
pub(crate) struct Wake {
    heard: Arc<Heard>,
    _task: Option<Task>,
}

impl Wake {
    /// Returns once subscribed, so that nothing published afterwards is missed. A full server
    /// may refuse that. The worker must still join to drain it, and so polls until there is room.
    /// On a server that has no sharded pub/sub, it polls for good.
    pub(crate) async fn start(server: Arc<Server>, queues: &[String]) -> Result<Self> {
        let heard = Arc::new(Heard::new(queues));
        let subscriber = Subscriber { server, queues: queues.to_vec(), heard: heard.clone() };
        let task = match subscriber.subscribe().await {
            Err(error) if error::caused_by(&error, error::lacks_subscriptions) => {
                // This is the worker's thread, which a log that blocks would hold up.
                tracing::debug!(%error, "Redis has no sharded pub/sub, so this worker polls for jobs");
                None
            }
            connection => Some(Task::spawn(subscriber.maintain(connection?))),
        };
        Ok(Self { heard, _task: task })
    }

    pub(crate) async fn wait(&self) -> Hint {
        self.heard.wait().await
    }
}

struct Subscriber {
    server: Arc<Server>,
    queues: Vec<String>,
    heard: Arc<Heard>,
}

impl Subscriber {
    /// `None` if the server is too full to take a subscription.
    async fn subscribe(&self) -> Result<Option<Connection>> {
        let ended = Arc::new(Notify::new());
        let prefix = format!("{}wake:", self.server.base);
        let (heard, end, name_at) = (self.heard.clone(), ended.clone(), prefix.len());
        let listener: Listener = Arc::new(move |push| match push.kind {
            PushKind::SMessage => {
                if let Some(Value::BulkString(channel)) = push.data.first() {
                    heard.add(&String::from_utf8_lossy(channel.get(name_at..).unwrap_or_default()));
                }
            }
            // A Cluster node says this when the slot has moved away.
            PushKind::SUnsubscribe => end.notify_one(),
            _ => {}
        });
        let mut connection = self.server.connect(Some(&listener)).await?;
        connection.retire_after(async move { ended.notified().await });
        // One channel to a command, because the driver expects one reply to each.
        let subscriptions = self.queues.iter().map(|queue| async {
            connection.send(cmd("SSUBSCRIBE").arg([prefix.as_str(), queue].concat())).await
        });
        let replies =
            self.server.dialler.in_time(async { Ok(try_join_all(subscriptions).await) }).await?;
        match replies {
            Ok(_) => Ok(Some(connection)),
            Err(error) if error::is_out_of_memory(&error) => Ok(None),
            Err(error) => Err(error::from_driver(&connection.address, error)),
        }
    }

    async fn maintain(self, mut subscription: Option<Connection>) {
        loop {
            if let Some(connection) = subscription {
                tokio::select! {
                    () = connection.retired() => {}
                    () = until_unfit(&connection) => {}
                }
            }
            subscription = Some(self.resubscribe().await);
            // Whatever was published in the gap is lost.
            self.heard.add_any();
        }
    }

    async fn resubscribe(&self) -> Connection {
        let mut pause = FIRST_PAUSE;
        loop {
            sleep(pause).await;
            match self.subscribe().await {
                Ok(Some(connection)) => return connection,
                Ok(None) => tracing::debug!("Redis is too full to subscribe to wake-ups"),
                // The worker polls meanwhile, and its other calls report an outage.
                Err(error) => tracing::debug!(%error, "could not subscribe to wake-ups"),
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// Resolves when the server is silent or no longer a primary.
async fn until_unfit(connection: &Connection) {
    loop {
        sleep(PROBE).await;
        if !matches!(timeout(PROBE, connection.hello()).await, Ok(Ok(hello)) if hello.primary) {
            return;
        }
    }
}
