//! How a backend tells a worker which of its queues to ask for jobs.

use std::collections::{BTreeSet, HashSet};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Where a job may have become ready or scheduled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    /// In these of the worker's queues.
    Queues(BTreeSet<String>),
    /// In any of them.
    Any,
}

/// The hints for one worker, until its [`wait`](super::WorkerStore::wait) takes them. They merge, so it
/// never holds more than the names of the worker's queues.
#[derive(Debug)]
pub struct Heard {
    queues: HashSet<String>,
    hint: Mutex<Option<Hint>>,
    added: Notify,
}

impl Heard {
    /// For a worker of these queues.
    pub fn new(queues: &[String]) -> Self {
        let queues = queues.iter().cloned().collect();
        Self { queues, hint: Mutex::default(), added: Notify::new() }
    }

    /// Adds a hint for a queue, if it is one of the worker's.
    pub fn add(&self, queue: &str) {
        if self.queues.contains(queue) {
            match self.hint.lock().get_or_insert(Hint::Queues(BTreeSet::new())) {
                Hint::Queues(names) if !names.contains(queue) => _ = names.insert(queue.to_owned()),
                Hint::Queues(_) | Hint::Any => return,
            }
            self.added.notify_one();
        }
    }

    /// Adds a hint that names no queue, as after a time in which some may have been missed.
    pub fn add_any(&self) {
        *self.hint.lock() = Some(Hint::Any);
        self.added.notify_one();
    }

    /// Takes all that has been added, once there is something. Cancel safe.
    pub async fn wait(&self) -> Hint {
        loop {
            if let Some(hint) = self.hint.lock().take() {
                return hint;
            }
            self.added.notified().await;
        }
    }
}
