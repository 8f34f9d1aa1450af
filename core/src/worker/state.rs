//! What the control thread's loops share. They are one task, so `runs` is never borrowed by two at once.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};

use super::observer::Observer;
use super::proof::Proof;
use super::runs::Runs;
use super::settings::Settings;
use crate::client::Client;
use crate::supervisor::Shared;

/// How far the control thread has got.
#[derive(Debug, PartialEq, PartialOrd)]
pub(super) enum Status {
    Joining,
    Joined,
    /// The stop has begun, and the store has the end of every run.
    Drained,
    Left,
    Failed(String),
}

pub(super) struct Control {
    pub(super) settings: Arc<Settings>,
    pub(super) shared: Arc<Shared>,
    pub(super) observer: Observer,
    /// How far the store's clock is ahead of this host's, in milliseconds.
    pub(super) store_lead: Cell<i64>,
    pub(super) client: Client,
    pub(super) proof: Option<Proof>,
    pub(super) runs: RefCell<Runs>,
    pub(super) status: watch::Sender<Status>,
    /// How long the last call that was answered took.
    pub(super) latency: Cell<Duration>,
    pub(super) exchange_wanted: Notify,
    pub(super) timers_changed: Notify,
    /// A heartbeat has been answered after one that failed.
    pub(super) reconnected: Notify,
}

impl Control {
    /// Changes the runs, after bringing them up to date: a thread that was frozen must find out that
    /// its lease has ended before it acts on anything else.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Runs, Instant) -> T) -> T {
        let (mut runs, now) = (self.runs.borrow_mut(), Instant::now());
        runs.tick(now);
        self.timers_changed.notify_one();
        change(&mut runs, now)
    }
}
