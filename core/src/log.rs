//! Logging for threads that must not block. A subscriber that writes to a full pipe blocks its
//! caller, so they hand their events to a thread that does nothing else.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{mpsc, oneshot};

use crate::error::Result;

const CAPACITY: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Log {
    events: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    dropped: Arc<AtomicUsize>,
}

impl Log {
    /// Starts the thread, which uses the caller's subscriber and ends with the last `Log`.
    pub(crate) fn start() -> Result<Self> {
        let (events, mut queue) = mpsc::channel(CAPACITY);
        let log = Self { events, dropped: Arc::default() };
        let dropped = Arc::clone(&log.dropped);
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        crate::thread::spawn("winddown-log", move || {
            // With none yet, a global subscriber that is installed later still applies.
            let is_set = !subscriber.is::<tracing::subscriber::NoSubscriber>();
            let _scope = is_set.then(|| tracing::dispatcher::set_default(&subscriber));
            while let Some(event) = queue.blocking_recv() {
                event();
                match dropped.swap(0, Ordering::Relaxed) {
                    0 => {}
                    events => tracing::warn!(events, "the log fell behind, so events were dropped"),
                }
            }
        })?;
        Ok(log)
    }

    /// A log that drops every event, and needs no thread.
    pub(crate) fn off() -> Self {
        Self { events: mpsc::channel(1).0, dropped: Arc::default() }
    }

    /// Never blocks: when the log is too far behind, the event is counted and dropped.
    pub(crate) fn emit(&self, event: impl FnOnce() + Send + 'static) {
        if self.events.try_send(Box::new(event)).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Resolves once the events so far have been written or dropped.
    pub(crate) fn flushed(&self) -> oneshot::Receiver<()> {
        let (reached, flushed) = oneshot::channel();
        self.emit(move || drop(reached));
        flushed
    }
}
