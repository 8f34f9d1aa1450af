//! Asks a Sentinel for the primary, and hears when that changes.
//!
//! A primary that has been replaced goes on taking writes, which are lost, until a Sentinel demotes
//! it some seconds later. Hearing of the switch cuts that short.

use std::sync::Arc;
use std::time::Duration;

use redis::{PushKind, Value, cmd};
use tokio::sync::Notify;
use winddown_core::{Error, Result};

use crate::connection::{Connection, Listener};
use crate::dial::Dialler;
use crate::settings::Address;

const PAUSE: Duration = Duration::from_secs(1);

/// A Sentinel that has named the primary.
pub(crate) struct Sentinel {
    pub(crate) primary: Address,
    connection: Connection,
    switched: Arc<Notify>,
}

impl Sentinel {
    pub(crate) async fn ask(dialler: &Dialler, node: &Address, service: &str) -> Result<Self> {
        let switched = Arc::new(Notify::new());
        let (notify, subject) = (switched.clone(), format!("{service} "));
        let listener: Listener = Arc::new(move |push| {
            if let (PushKind::Message, [_, Value::BulkString(text)]) = (&push.kind, &*push.data)
                && text.starts_with(subject.as_bytes())
            {
                notify.notify_one();
            }
        });
        let connection = dialler.open_sentinel(node, listener).await?;
        // First, so that no switch falls between the answer and the subscription.
        connection.query::<Value>(cmd("SUBSCRIBE").arg("+switch-master")).await?;
        match connection.query(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service)).await? {
            Some((host, port)) => {
                Ok(Self { primary: Address { host, port }, connection, switched })
            }
            None => Err(Error::store(
                format!("the Sentinel at {node} knows no service {service:?}; check the name"),
                "unknown service",
            )),
        }
    }

    /// Resolves when another server has become the primary. The loss of every Sentinel does not
    /// resolve it, since the primary can go on working without them.
    pub(crate) async fn until_switched(mut self, dialler: Dialler, service: String) {
        loop {
            tokio::select! {
                () = self.switched.notified() => return,
                () = self.connection.retired() => {}
            }
            let next = Self::ask_any(&dialler, &service).await;
            if next.primary != self.primary {
                return;
            }
            self = next;
        }
    }

    async fn ask_any(dialler: &Dialler, service: &str) -> Self {
        loop {
            tokio::time::sleep(PAUSE).await;
            for node in dialler.settings.addresses() {
                match dialler.in_time(Self::ask(dialler, &node, service)).await {
                    Ok(sentinel) => return sentinel,
                    Err(error) => tracing::debug!(%error, "could not listen to a Sentinel"),
                }
            }
        }
    }
}
