//! The faults in force on a link, shared between a test and whatever carries the traffic.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::wire::Wire;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Direction {
    Request,
    Reply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Mode {
    #[default]
    Open,
    DropReplies,
    HoldRequests,
    Silent,
    Cut,
}

/// Connections are numbered from 0, so "all that are open now" is "all below the next number".
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Faults {
    pub(crate) mode: Mode,
    pub(crate) latency: Duration,
    bytes_per_second: Option<NonZeroU64>,
    pub(crate) silent_below: u64,
    pub(crate) cut_below: u64,
    connections: u64,
    deliveries: u64,
    held: usize,
}

impl Faults {
    pub(crate) fn is_cut(&self, connection: u64) -> bool {
        self.mode == Mode::Cut || connection < self.cut_below
    }

    fn is_silent(&self, connection: u64) -> bool {
        self.mode == Mode::Silent || connection < self.silent_below
    }
}

/// Sets and reads the [`Faults`]. [`Proxy`](super::Proxy) documents each of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Switch {
    faults: watch::Sender<Faults>,
    /// One for each [`Direction`].
    wires: Arc<[Wire; 2]>,
}

/// The test's side.
impl Switch {
    pub(crate) fn delay(&self, latency: Duration) {
        self.faults.send_modify(|faults| faults.latency = latency);
    }

    pub(crate) fn narrow(&self, bytes_per_second: u64) {
        let rate = NonZeroU64::new(bytes_per_second).unwrap_or(NonZeroU64::MIN);
        self.faults.send_modify(|faults| faults.bytes_per_second = Some(rate));
    }

    pub(crate) fn drop_replies(&self) {
        self.faults.send_modify(|faults| faults.mode = Mode::DropReplies);
    }

    pub(crate) fn hold_requests(&self) {
        self.faults.send_modify(|faults| faults.mode = Mode::HoldRequests);
    }

    pub(crate) async fn holding(&self) {
        self.until(|faults| faults.held > 0).await;
    }

    /// Resolves once more requests are held than at its first poll.
    pub(crate) async fn holding_another(&self) {
        let before = self.faults().held;
        self.until(|faults| faults.held > before).await;
    }

    pub(crate) async fn deliver(&self) {
        self.faults.send_modify(|faults| {
            faults.deliveries += 1;
            if faults.mode == Mode::HoldRequests {
                faults.mode = Mode::Open;
            }
        });
        self.until(|faults| faults.held == 0).await;
    }

    pub(crate) fn silence(&self) {
        self.faults.send_modify(|faults| faults.mode = Mode::Silent);
    }

    pub(crate) fn silence_existing(&self) {
        self.faults.send_modify(|faults| faults.silent_below = faults.connections);
    }

    pub(crate) fn cut(&self) {
        self.faults.send_modify(|faults| {
            faults.mode = Mode::Cut;
            faults.cut_below = faults.connections;
        });
    }

    pub(crate) fn heal(&self) {
        self.faults.send_modify(|faults| {
            faults.mode = Mode::Open;
            faults.latency = Duration::ZERO;
            faults.bytes_per_second = None;
        });
    }
}

/// The carrier's side.
impl Switch {
    pub(crate) fn faults(&self) -> Faults {
        *self.faults.borrow()
    }

    /// Numbers a new connection.
    pub(crate) fn connect(&self) -> u64 {
        let mut number = 0;
        self.faults.send_modify(|faults| {
            number = faults.connections;
            faults.connections += 1;
        });
        number
    }

    /// Resolves when traffic may move on a connection.
    pub(crate) async fn passable(&self, connection: u64) {
        self.until(|faults| !faults.is_silent(connection) && !faults.is_cut(connection)).await;
    }

    /// Waits while the first of `bytes` cross, and returns how many did: all, unless the link is narrow.
    pub(crate) async fn cross(&self, direction: Direction, bytes: usize) -> usize {
        match self.faults().bytes_per_second {
            Some(rate) => self.wires[direction as usize].carry(bytes, rate).await,
            None => bytes,
        }
    }

    /// Resolves when a connection has been cut.
    pub(crate) async fn severed(&self, connection: u64) {
        self.until(|faults| faults.is_cut(connection)).await;
    }

    /// Counts a request as held, if requests are being held.
    pub(crate) fn hold(&self) -> Option<Held> {
        let mut held = None;
        self.faults.send_if_modified(|faults| {
            if faults.mode == Mode::HoldRequests {
                faults.held += 1;
                held = Some(Held { switch: self.clone(), deliveries: faults.deliveries });
            }
            held.is_some()
        });
        held
    }

    async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        // The channel cannot close, because `self` is a sender.
        _ = self.faults.subscribe().wait_for(condition).await;
    }
}

/// A held request. Dropping this says that it has been delivered.
pub(crate) struct Held {
    switch: Switch,
    deliveries: u64,
}

impl Held {
    pub(crate) async fn let_through(&self) {
        self.switch.until(|faults| faults.deliveries > self.deliveries).await;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.switch.faults.send_modify(|faults| faults.held -= 1);
    }
}
