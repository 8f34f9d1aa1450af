//! A worker's exchanges.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgRow;
use winddown_core::store::{Exchange, Next, Reply, Settlement, Token, WorkerInfo};
use winddown_core::{Error, Result};

use super::calls::Calls;
use super::resume::Resume;
use crate::decode::{self, get};
use crate::encode;
use crate::sql::Query;
use crate::uuid::Uuid;

/// An exchange that finishes this many jobs, and has no other writes, does so in a call of its own.
const LARGE: usize = 200;
/// After a fault, a worker makes do with one session for this long. The server may have no second.
const UNPAIRED: Duration = Duration::from_secs(60);

/// Makes a worker's exchanges, and remembers what the next one needs.
pub(super) struct Exchanges {
    calls: Calls,
    info: Arc<WorkerInfo>,
    resume: Mutex<Resume>,
    /// When a large exchange may next use two sessions at once.
    paired_from: Mutex<Instant>,
    /// The last exchange known to have moved a job.
    exchanged: AtomicI64,
    /// The last whose settlements are known to have been applied apart.
    settled: AtomicI64,
}

impl Exchanges {
    pub(super) fn new(calls: Calls, info: Arc<WorkerInfo>) -> Self {
        Self {
            calls,
            info,
            resume: Mutex::default(),
            paired_from: Mutex::new(Instant::now()),
            exchanged: AtomicI64::new(0),
            settled: AtomicI64::new(0),
        }
    }

    /// Adds the two numbers by which the server can tell that it has lost commits. They are read
    /// before the call is sent, so its snapshots are sure to have whatever they stand for.
    pub(super) fn bind_acknowledged(&self, query: Query) -> Query {
        query
            .bind(self.exchanged.load(Ordering::Relaxed))
            .bind(self.settled.load(Ordering::Relaxed))
    }

    /// Makes an exchange, in one call or, if it is large, in two.
    pub(super) async fn make(&self, exchange: &Exchange) -> Result<Reply> {
        // Only the writes decide this, so that a retry goes the same way.
        let all = &exchange.settlements;
        let finishes = |one: &Settlement| matches!(one.next, Next::Finish { .. });
        if all.len() < LARGE || !exchange.entries.is_empty() || !all.iter().all(finishes) {
            return self.exchange_with(exchange, all).await;
        }
        let (settle, claim) = (self.settle_apart(exchange), self.claim_apart(exchange));
        // A worker that claims ahead has a backlog, and need not wait for what these ends unblock.
        let (now, ahead) = (Instant::now(), exchange.wants.iter().any(|want| want.ahead > 0));
        let (summary, mut reply) = if ahead && *self.paired_from.lock() <= now {
            *self.paired_from.lock() = now + UNPAIRED;
            let (summary, reply) = tokio::join!(settle, claim);
            let both = (summary?, reply?);
            *self.paired_from.lock() = now;
            both
        } else {
            (settle.await?, claim.await?)
        };
        let summary = decode::last(&summary)?;
        let (refusals, woken) = (decode::refusals(summary)?, decode::woken(summary)?);
        reply.refusals.stale.extend(refusals.stale);
        reply.refusals.locked.extend(refusals.locked);
        woken.iter().for_each(|queue| self.resume.lock().forget(queue));
        if !woken.is_empty() || get(summary, "unblocks_left")? {
            reply.next_due = Some(Duration::ZERO);
        }
        Ok(reply)
    }

    /// Makes the exchange in one commit, with these in place of its settlements.
    async fn exchange_with(
        &self,
        exchange: &Exchange,
        settlements: &[Settlement],
    ) -> Result<Reply> {
        let (began, token) =
            (Instant::now(), Token { worker: self.info.id, exchange: exchange.number });
        // A position holds only for a claim of all the worker's kinds.
        let has_positions = exchange.kinds.is_none();
        if !has_positions {
            *self.resume.lock() = Resume::default();
        }
        let rows = self.call(exchange, settlements, began).await?;
        let summary = decode::last(&rows)?;
        self.calls.wake(summary)?;
        let (mut reply, mut positions) = decode::reply(&rows, token)?;
        let unsent = get::<Option<bool>>(summary, "unsent")? == Some(true);
        // Losing an idle poll harms nothing, and is no reason to interrupt the worker's jobs.
        if unsent || exchange.entries.len() + settlements.len() + reply.claimed.len() > 0 {
            self.exchanged.fetch_max(exchange.number, Ordering::Relaxed);
        }
        if unsent {
            // A repeat gives the same jobs, and holds no lock that other workers need.
            let repeat = Exchange::builder().number(exchange.number).build();
            let (sent, at) = decode::reply(&self.call(&repeat, &[], began).await?, token)?;
            (reply.live, reply.claimed, positions) = (sent.live, sent.claimed, at);
        }
        if has_positions {
            self.resume.lock().note(&exchange.wants, reply.claimed.iter().zip(positions), began);
        }
        Ok(reply)
    }

    async fn call(
        &self,
        exchange: &Exchange,
        settlements: &[Settlement],
        began: Instant,
    ) -> Result<Vec<PgRow>> {
        let wants = &exchange.wants;
        let starts: Vec<_> =
            wants.iter().map(|want| self.resume.lock().start(&want.queue, began)).collect();
        let query = encode::settlements(self.calls.shared.statements.exchange.query(), settlements);
        let query = encode::entries(query, &exchange.entries);
        let query = encode::wants(query, wants, &starts)
            .bind(exchange.kinds.as_ref().unwrap_or(&self.info.kinds))
            .bind(exchange.take_suspect)
            .bind(Uuid::from(self.info.id))
            .bind(exchange.number)
            .bind(encode::limit(exchange.bytes));
        self.calls.run(self.bind_acknowledged(query)).await
    }

    /// A rejection would say that the settlements were not saved. So it is left for an exchange that
    /// has one commit, and this one claims nothing.
    async fn claim_apart(&self, exchange: &Exchange) -> Result<Reply> {
        match self.exchange_with(exchange, &[]).await {
            Err(Error::Store { rejected: true, .. }) => {
                let empty = Exchange::builder().number(exchange.number).build();
                let reply = self.exchange_with(&empty, &[]).await?;
                Ok(Reply { next_due: Some(Duration::ZERO), ..reply })
            }
            result => result,
        }
    }

    async fn settle_apart(&self, exchange: &Exchange) -> Result<Vec<PgRow>> {
        let (query, runs) = (
            self.calls.shared.statements.settle_apart.query(),
            encode::alike(&exchange.settlements),
        );
        let query = encode::settlements(query, runs.iter().map(|run| &run[0]));
        let query =
            encode::members(query, &runs).bind(Uuid::from(self.info.id)).bind(exchange.number);
        let query = self.bind_acknowledged(query);
        let rows = self.calls.run(query).await?;
        let summary = decode::last(&rows)?;
        self.settled.fetch_max(get(summary, "recorded")?, Ordering::Relaxed);
        self.calls.wake(summary)?;
        Ok(rows)
    }
}
