//! The shared readings of queues' tenants, and what the dashboard's own actions have done since.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use winddown_core::Tenants;

use crate::shared::{Latest, Read, Shared};

/// This bounds the memory, and also the load: a queue keeps its place until its rest is over.
const MOST_QUEUES: usize = 16;
const MOST_PAUSES: usize = 1000;

#[derive(Debug, Default)]
pub(crate) struct SharedTenants {
    /// The one that was asked for last is at the back.
    queues: Mutex<VecDeque<(String, Arc<Shared<Tenants>>)>>,
    pauses: Mutex<VecDeque<Pause>>,
}

/// A pause, or its end.
#[derive(Clone, Debug)]
struct Pause {
    at: Instant,
    queue: String,
    tenant: Option<String>,
    paused: bool,
}

/// A queue's last reading, and its pauses since that began.
pub(crate) struct Reading {
    pub(crate) latest: Latest<Tenants>,
    pauses: Vec<Pause>,
}

impl SharedTenants {
    /// See [`Shared::get`]. While there is no place for the queue, nothing is read.
    pub(crate) async fn get(&self, queue: &str, read: impl Read<Tenants>) -> Reading {
        let latest = match self.place(queue) {
            Some(shared) => shared.get(read).await,
            None => Latest::default(),
        };
        let is_later = |pause: &&Pause| pause.queue == queue && Some(pause.at) > latest.began_at;
        let pauses = self.pauses.lock().iter().filter(is_later).cloned().collect();
        Reading { latest, pauses }
    }

    /// Notes a pause or a resume, so that it shows before the next reading.
    pub(crate) fn paused(&self, queue: &str, tenant: Option<&str>, paused: bool) {
        let mut pauses = self.pauses.lock();
        if pauses.len() == MOST_PAUSES {
            pauses.pop_front();
        }
        let (queue, tenant) = (queue.to_owned(), tenant.map(str::to_owned));
        pauses.push_back(Pause { at: Instant::now(), queue, tenant, paused });
    }

    fn place(&self, queue: &str) -> Option<Arc<Shared<Tenants>>> {
        let mut queues = self.queues.lock();
        let known = queues.iter().position(|(name, _)| name == queue);
        let entry = known.and_then(|at| queues.remove(at));
        if queues.len() == MOST_QUEUES {
            // A request that has a place in hand is about to begin a reading there.
            let is_free = |shared| Arc::strong_count(shared) == 1 && Shared::is_due(shared);
            let free = queues.iter().position(|(_, shared)| is_free(shared))?;
            queues.remove(free);
        }
        let (name, shared) = entry.unwrap_or_else(|| (queue.to_owned(), Arc::default()));
        queues.push_back((name, Arc::clone(&shared)));
        Some(shared)
    }
}

impl Reading {
    /// What was done to a tenant since, oldest first: `true` for a pause, and `false` for a resume.
    pub(crate) fn pauses(&self, tenant: Option<&str>) -> Vec<bool> {
        let own = self.pauses.iter().filter(|pause| pause.tenant.as_deref() == tenant);
        own.map(|pause| pause.paused).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    const LENGTH: Duration = Duration::from_secs(10);

    async fn slow() -> winddown_core::Result<Tenants> {
        sleep(LENGTH).await;
        Ok(Tenants::default())
    }

    #[tokio::test(start_paused = true)]
    async fn a_queue_keeps_its_place_through_its_reading_and_its_rest() {
        let shared = SharedTenants::default();
        let is_read = async |queue: &str| {
            shared.get(queue, async { Ok(Tenants::default()) }).await.latest.age().is_some()
        };
        for queue in 0..MOST_QUEUES {
            shared.get(&queue.to_string(), slow()).await;
        }
        assert!(!is_read("one more").await);
        sleep(2 * LENGTH).await;
        assert!(!is_read("one more").await && is_read("0").await);
        sleep(20 * LENGTH).await;
        assert!(is_read("one more").await);
        let kept: Vec<_> = shared.queues.lock().iter().map(|(name, _)| name.clone()).collect();
        assert_eq!((kept.len(), &*kept[0]), (MOST_QUEUES, "2"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_remembered_for_its_own_tenant_until_a_later_reading() {
        let shared = SharedTenants::default();
        shared.paused("q", Some("before"), true);
        shared.get("q", slow()).await;
        shared.paused("q", None, false);
        shared.paused("q", None, true);
        shared.paused("other", None, false);
        sleep(LENGTH).await;
        let reading = shared.get("q", slow()).await;
        assert_eq!(
            (reading.pauses(Some("before")), reading.pauses(None)),
            (vec![], vec![false, true])
        );
    }
}
