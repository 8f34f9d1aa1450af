//! One exchange, inside its transaction.

use std::time::Duration;

use rusqlite::{Connection, params};
use winddown_core::JobId;
use winddown_core::store::{Exchange, Refusals, Reply, UnixMs, Want, WorkerInfo};

use crate::claim::{self, Claims};
use crate::fault::Outcome;
use crate::queues::Limits;
use crate::statements::Statements;
use crate::{journal, records, rows, transition};

pub(crate) struct Exchanging<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) worker: &'a WorkerInfo,
    pub(crate) exchange: &'a Exchange,
    /// The number that the worker's record has at least, unless the store has lost exchanges.
    pub(crate) acknowledged: i64,
    pub(crate) now: UnixMs,
}

impl Exchanging<'_> {
    pub(crate) fn run(&self) -> Outcome<Reply> {
        let (connection, exchange, id) =
            (self.connection, self.exchange, self.worker.id.as_bytes());
        let read = "SELECT NOT gone, exchange, stale FROM winddown_workers WHERE id = ?1";
        let mut record: Option<(bool, i64, Vec<u8>)> = connection.first(read, [id])?;
        if let Some((live @ true, last, _)) = &mut record
            && *last < self.acknowledged
        {
            records::mark_gone(connection, self.worker.id, true, self.now)?;
            *live = false;
        }
        let claims = Claims::new(connection, self.worker, exchange.number, self.now);
        let mut unblock_rejected = false;
        let (live, stale, claimed) = match record {
            None => {
                let entries = exchange.entries.iter().map(|entry| entry.job);
                let settlements = exchange.settlements.iter().map(|settlement| settlement.job);
                (false, entries.chain(settlements).collect(), Vec::new())
            }
            Some((live, last, _)) if exchange.number < last => (live, Vec::new(), Vec::new()),
            Some((live, last, stale)) if exchange.number == last => {
                (live, rows::unpack(&stale), claims.made_before()?)
            }
            Some((live, ..)) => {
                let mut stale = self.append_entries()?;
                stale.extend(transition::settle(connection, &exchange.settlements, self.now)?);
                let ids = rows::pack(&stale);
                let record = "UPDATE winddown_workers SET exchange = ?2, stale = ?3 WHERE id = ?1";
                connection.prepare_cached(record)?.execute(params![id, exchange.number, ids])?;
                if live {
                    unblock_rejected = transition::resume_unblocks(connection, self.now)?;
                }
                (live, stale, if live { claims.make(exchange)? } else { Vec::new() })
            }
        };
        let next_due = if live && !unblock_rejected && transition::unblocks_left(connection)? {
            Some(Duration::ZERO)
        } else {
            self.next_due()?
        };
        Ok(Reply { live, refusals: Refusals { stale, locked: Vec::new() }, claimed, next_due })
    }

    /// Returns the jobs whose entries were stale.
    fn append_entries(&self) -> Outcome<Vec<JobId>> {
        let mut stale = Vec::new();
        for entry in &self.exchange.entries {
            if !journal::append(self.connection, entry)? {
                stale.push(entry.job);
            }
        }
        Ok(stale)
    }

    fn next_due(&self) -> Outcome<Option<Duration>> {
        let mut times: Vec<UnixMs> = Vec::new();
        for Want { queue, .. } in &self.exchange.wants {
            let limits = Limits::read(self.connection, queue)?;
            if limits.paused {
                continue;
            }
            times.extend(claim::first_due(self.connection, queue)?);
            if let Some(time) = limits.rate_spent_until()?
                && self.connection.any(include_str!("sql/any_ready.sql"), [queue])?
            {
                times.push(time);
            }
        }
        let wait = |at: UnixMs| at.saturating_sub(self.now).max(0).unsigned_abs();
        Ok(times.into_iter().min().map(wait).map(Duration::from_millis))
    }
}
