//! Connections between calls. A task closes those that are not worth their place on the server.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sqlx::Connection;
use tokio::runtime::{self, Handle};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::abandoned::Abandoned;
use crate::error;
use crate::room::Room;
use crate::session::Session;

/// Firewalls forget quiet connections without a word, so one that is idle for longer is not used.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// How long a connection is kept that is not likely to be used again.
const SPARE_LIMIT: Duration = Duration::from_secs(5);
/// How long any is kept on a crowded server. That is enough for a busy caller's next call.
const CROWDED_LIMIT: Duration = Duration::from_millis(50);
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const CLOSE_LIMIT: Duration = Duration::from_millis(250);

/// What a set of connections is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Enqueues and reads, which come in bursts.
    Client,
    /// A worker's calls, of which one connection takes all unless the worker is busy.
    Work,
    /// Nothing but a failure of its own closes this connection. A slow link would fail the test of
    /// an idle connection, and a full server would refuse a new one.
    Heartbeats,
}

#[derive(Debug)]
pub(crate) struct Idle {
    pub(crate) session: Session,
    /// How many calls had been abandoned by then. Any further one puts this connection in doubt.
    pub(crate) abandoned: u64,
    /// Whether a call has used it. A process that only runs a worker may never make one.
    pub(crate) used: bool,
}

impl Idle {
    pub(crate) fn new(mut session: Session, abandoned: &Arc<Abandoned>, used: bool) -> Self {
        if session.trace.is_none() {
            session.trace = session.mark.clone().map(|mark| abandoned.trace(mark));
        }
        Self { session, abandoned: abandoned.calls(), used }
    }
}

#[derive(Debug)]
struct Kept {
    idle: Idle,
    runtime: runtime::Id,
    since: Instant,
}

#[derive(Debug, Default)]
struct State {
    /// The next to be used is last.
    kept: Vec<Kept>,
    task: Option<JoinHandle<()>>,
}

#[derive(Debug)]
pub(crate) struct Idlers {
    pub(crate) purpose: Purpose,
    most: usize,
    /// Each session of the set has a clone, whether it is idle or in use.
    count: Arc<()>,
    room: watch::Receiver<Room>,
    state: Mutex<State>,
}

impl Idlers {
    pub(crate) fn new(purpose: Purpose, most: usize, room: watch::Receiver<Room>) -> Arc<Self> {
        Arc::new(Self { purpose, most, count: Arc::default(), room, state: Mutex::default() })
    }

    /// Keeps a session of the calling runtime for a later call.
    pub(crate) fn keep(self: &Arc<Self>, mut idle: Idle) {
        idle.session.counted.get_or_insert_with(|| Arc::clone(&self.count));
        let mut state = self.state.lock();
        // One that has served no call comes last in the order of use, and is the first to go.
        let place = if idle.used { state.kept.len() } else { 0 };
        state
            .kept
            .insert(place, Kept { idle, runtime: Handle::current().id(), since: Instant::now() });
        // The one too many is another runtime's, or comes from an opening that outlasted its call.
        if Arc::strong_count(&self.count) - 1 > self.most {
            state.kept.remove(0);
        }
        // A task also ends with its runtime.
        let has_task = state.task.as_ref().is_some_and(|task| !task.is_finished());
        if !has_task && self.purpose != Purpose::Heartbeats {
            state.task = Some(tokio::spawn(close_in_time(Arc::downgrade(self), self.room.clone())));
        }
    }

    /// The calling runtime's latest.
    pub(crate) fn take(&self) -> Option<Idle> {
        let (runtime, kept) = (Handle::current().id(), &mut self.state.lock().kept);
        kept.retain(|kept| kept.since.elapsed() < IDLE_LIMIT);
        let latest = kept.iter().rposition(|kept| kept.runtime == runtime)?;
        Some(kept.remove(latest).idle)
    }

    pub(crate) fn retain(&self, stays: impl Fn(&Idle) -> bool) {
        self.state.lock().kept.retain(|kept| stays(&kept.idle));
    }

    /// Takes out those whose time is up. If there are none at all, the task ends in the same step.
    fn take_expired(&self) -> Option<Vec<Kept>> {
        let (crowded, mut state) = (*self.room.borrow() == Room::Crowded, self.state.lock());
        let Some(latest) = state.kept.last().map(|kept| kept.since) else {
            state.task = None;
            return None;
        };
        let is_expired = |kept: &mut Kept| {
            let spare = !kept.idle.used || self.purpose == Purpose::Work && kept.since < latest;
            let limit = if spare { SPARE_LIMIT } else { IDLE_LIMIT };
            kept.since.elapsed() >= if crowded { CROWDED_LIMIT } else { limit }
        };
        Some(state.kept.extract_if(.., is_expired).collect())
    }
}

async fn close_in_time(idlers: Weak<Idlers>, room: watch::Receiver<Room>) {
    loop {
        let crowded = *room.borrow() == Room::Crowded;
        tokio::time::sleep(if crowded { CROWDED_LIMIT } else { LOOK_INTERVAL }).await;
        let Some(expired) = idlers.upgrade().and_then(|idlers| idlers.take_expired()) else {
            return;
        };
        // The goodbye only spares the server's log a line. Without it, the socket is closed anyway.
        let close = |kept: Kept| error::within(CLOSE_LIMIT, kept.idle.session.connection.close());
        join_all(expired.into_iter().map(close)).await;
    }
}
