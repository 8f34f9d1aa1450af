//! Lets single enqueues that come at the same time share one call to the store.
//!
//! A lone enqueue makes its own call at once. Those that come while a call is under way wait for
//! it to end, and then go together. Storing a job twice is harmless, so if a shared call fails, each
//! caller makes its own and gets an answer that is about its job alone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use crate::error::Result;
use crate::retry::within;
use crate::store::{Collision, JobStore, NewJob};

/// A shared call has at most this many jobs, each with at most this many bytes of arguments.
const MOST_JOBS: usize = 1000;
const MOST_BYTES: usize = 16 * 1024;

/// Callers go alone once their group has stood still this long. The call in front may be on a silent
/// connection, or belong to a future that no one is polling.
const PATIENCE: Duration = Duration::from_millis(100);

type Waiting = VecDeque<(NewJob, oneshot::Sender<()>)>;

#[derive(Debug)]
struct Group {
    /// One entry for each caller.
    waiting: Waiting,
    moved_at: Instant,
    /// The task of [`Gather::watch`], once there has been a caller to wait. It ends with the group.
    watcher: JoinSet<()>,
}

/// A group for each runtime that has a call under way, so that a blocked one holds up no other.
#[derive(Debug, Default)]
pub(super) struct Gather(Mutex<HashMap<Id, Group>>);

enum Role {
    First,
    Waiting(oneshot::Receiver<()>),
    Alone,
}

impl Gather {
    /// As [`JobStore::enqueue`]. A shared call is given up after `limit`.
    pub(super) async fn enqueue(
        self: &Arc<Self>,
        store: &Arc<dyn JobStore>,
        jobs: Arc<[NewJob]>,
        limit: Duration,
    ) -> Result<Vec<Collision>> {
        // Any other job could wait for a lock or be refused, and would hold up its companions.
        let job = match &*jobs {
            [job] if job.is_plain() && job.args.len() <= MOST_BYTES => job,
            _ => return store.enqueue(jobs).await,
        };
        let runtime = Handle::current();
        match self.join(runtime.id(), job) {
            Role::First => {
                let duty =
                    Duty { gather: Arc::clone(self), store: Arc::clone(store), runtime, limit };
                let _first = First(Some(duty));
                return store.enqueue(jobs).await;
            }
            Role::Waiting(stored) => {
                if stored.await.is_ok() {
                    return Ok(Vec::new());
                }
            }
            Role::Alone => {}
        }
        store.enqueue(jobs).await
    }

    fn join(self: &Arc<Self>, runtime: Id, job: &NewJob) -> Role {
        let (job, now, (sender, stored)) = (job.clone(), Instant::now(), oneshot::channel());
        let mut groups = self.0.lock();
        match groups.get_mut(&runtime) {
            Some(group) if now >= group.moved_at + PATIENCE => Role::Alone,
            Some(group) => {
                if group.watcher.is_empty() {
                    group.watcher.spawn(Arc::clone(self).watch(runtime));
                }
                group.waiting.push_back((job, sender));
                Role::Waiting(stored)
            }
            None => {
                let (waiting, watcher) = (Waiting::new(), JoinSet::new());
                groups.insert(runtime, Group { waiting, moved_at: now, watcher });
                Role::First
            }
        }
    }

    /// Sends the callers who wait off alone whenever their group stands still. A job that is already
    /// in a shared call stays there. One timer for them all costs much less than one for each.
    async fn watch(self: Arc<Self>, runtime: Id) {
        loop {
            let look_at = {
                let (mut groups, now) = (self.0.lock(), Instant::now());
                let Some(group) = groups.get_mut(&runtime) else { return };
                if now < group.moved_at + PATIENCE {
                    group.moved_at + PATIENCE
                } else {
                    group.waiting.clear();
                    now + PATIENCE
                }
            };
            sleep_until(look_at).await;
        }
    }
}

/// The duty to serve an open group. Dropping it closes the group, and any who still wait go alone.
struct Duty {
    gather: Arc<Gather>,
    store: Arc<dyn JobStore>,
    runtime: Handle,
    limit: Duration,
}

impl Duty {
    async fn serve(self) {
        loop {
            // Those who have just been answered often come straight back.
            tokio::task::yield_now().await;
            let (jobs, callers): (Vec<_>, Vec<_>) = self.take().into_iter().unzip();
            if jobs.is_empty() || within(self.limit, self.store.enqueue(jobs.into())).await.is_err()
            {
                return;
            }
            // A caller may have stopped waiting.
            callers.into_iter().for_each(|caller| _ = caller.send(()));
        }
    }

    fn take(&self) -> Waiting {
        let mut groups = self.gather.0.lock();
        let Some(Group { waiting, moved_at, .. }) = groups.get_mut(&self.runtime.id()) else {
            return Waiting::new();
        };
        *moved_at = Instant::now();
        waiting.retain(|(_, caller)| !caller.is_closed());
        waiting.drain(..waiting.len().min(MOST_JOBS)).collect()
    }

    fn is_empty(&self) -> bool {
        self.gather.0.lock().get(&self.runtime.id()).is_none_or(|group| group.waiting.is_empty())
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.gather.0.lock().remove(&self.runtime.id());
    }
}

/// Held by the caller who opened a group. However its call ends, a task takes over those who wait.
struct First(Option<Duty>);

impl Drop for First {
    fn drop(&mut self) {
        if let Some(duty) = self.0.take().filter(|duty| !duty.is_empty()) {
            duty.runtime.clone().spawn(duty.serve());
        }
    }
}
