//! A link's connection for each runtime that calls, since one works only while its runtime runs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::SetOnce;
use winddown_core::Result;
use winddown_core::store::{Opener, Pace};

use crate::connection::Connection;
use crate::task::Task;
use crate::topology::Server;

/// The time between new connections, after a burst. It is short, since each read needs one while writes are refused.
const OPENING_GAP: Duration = Duration::from_millis(10);

/// Is filled once, by whichever connection is ready first.
#[derive(Default)]
struct Slot {
    connection: SetOnce<Arc<Connection>>,
    /// Held by the one call that opens a connection for all.
    opening: tokio::sync::Mutex<()>,
}

impl Slot {
    fn offer(&self, connection: Arc<Connection>) {
        // If another came first, this one closes.
        drop(self.connection.set(connection));
    }
}

struct Entry {
    runtime: Handle,
    slot: Arc<Slot>,
    /// Tests the connection that the slot had before.
    _test: Option<Task>,
}

pub(crate) struct Slots {
    server: Arc<Server>,
    entries: Mutex<Vec<Entry>>,
    pace: Pace,
    opener: Opener,
}

impl Slots {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        // Asking for credentials has that time too.
        let opener = Opener::new(1, server.settings.connect_timeout.saturating_mul(2));
        Self { server, entries: Mutex::default(), pace: Pace::new(OPENING_GAP), opener }
    }

    /// The calling runtime's connection, which is opened if need be.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>> {
        let slot = self.slot();
        let open = async {
            let _opening = slot.opening.lock().await;
            self.pace.wait().await;
            let (server, later) = (Arc::clone(&self.server), Arc::clone(&slot));
            let open = async move { server.connect(None).await.map(Arc::new) };
            let connection = self.opener.open(open, move |opened| later.offer(opened)).await?;
            slot.offer(Arc::clone(&connection));
            Ok(connection)
        };
        tokio::select! {
            biased;
            connection = slot.connection.wait() => Ok(Arc::clone(connection)),
            opened = open => opened,
        }
    }

    fn slot(&self) -> Arc<Slot> {
        let (runtime, mut entries) = (Handle::current(), self.entries.lock());
        entries.retain(|Entry { slot, .. }| match slot.connection.get() {
            Some(connection) => !connection.is_retired(),
            None => Arc::strong_count(slot) > 1,
        });
        if let Some(entry) = entries.iter().find(|entry| entry.runtime.id() == runtime.id()) {
            return Arc::clone(&entry.slot);
        }
        let slot = Arc::<Slot>::default();
        entries.push(Entry { runtime, slot: Arc::clone(&slot), _test: None });
        slot
    }

    /// A guard for a call, which puts the connection in doubt unless the call [has ended](Watch::ended).
    pub(crate) fn watch<'a>(&'a self, connection: &'a Arc<Connection>) -> Watch<'a> {
        Watch(Some((self, connection)))
    }

    /// Takes a connection out of use, since it may be silent. It comes back if it answers before a new one
    /// is open. Otherwise, on a slow server, each call that runs out of time would cost the others their connection.
    fn doubt(&self, connection: &Arc<Connection>) {
        let is_it = |entry: &&mut Entry| {
            entry.slot.connection.get().is_some_and(|held| Arc::ptr_eq(held, connection))
        };
        let mut entries = self.entries.lock();
        let Some(entry) = entries.iter_mut().find(is_it) else { return };
        entry.slot = Arc::default();
        let (slot, server) = (Arc::clone(&entry.slot), Arc::clone(&self.server));
        let connection = Arc::clone(connection);
        entry._test = Some(Task::spawn_on(&entry.runtime, async move {
            tokio::select! {
                _ = slot.connection.wait() => {}
                // Replies come in order, so nothing is left to wait behind after this one.
                hello = server.dialler.in_time(connection.hello()) => {
                    if hello.is_ok_and(|hello| hello.primary) && !connection.is_retired() {
                        slot.offer(connection.clone());
                    }
                }
            }
        }));
    }
}

pub(crate) struct Watch<'a>(Option<(&'a Slots, &'a Arc<Connection>)>);

impl Watch<'_> {
    pub(crate) fn ended(mut self) {
        self.0 = None;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if let Some((slots, connection)) = self.0 {
            slots.doubt(connection);
        }
    }
}
