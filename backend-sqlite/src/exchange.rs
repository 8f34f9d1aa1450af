//! One exchange.

use std::time::Duration;

use rusqlite::{Connection, params};
use winddown_core::JobId;
use winddown_core::store::{Exchange, Next, Refusals, Reply, UnixMs, Want, WorkerInfo};

use crate::cells::Lossy;
use crate::claim::{self, Claims};
use crate::database::{write, write_again};
use crate::fault::Outcome;
use crate::limits::Limits;
use crate::statements::{Statements, integer};
use crate::transition::{self, BATCH, Transition};
use crate::{inbox, journal, lanes, records, rows};

/// Makes an exchange. An unblock or an admission can have the whole transaction rejected, so after a
/// rejection it is made again with less of those. `acknowledged` is the number that the worker's
/// record has at least, unless the store has lost exchanges.
///
/// It gives `None` if it has only admitted a part of the [inbox], and must be made again. A worker
/// that is `hurried` by its stop's deadline does not wait for that.
pub(crate) fn make(
    connection: &mut Connection,
    worker: &WorkerInfo,
    exchange: &Exchange,
    acknowledged: i64,
    hurried: bool,
) -> Outcome<Option<Reply>> {
    let with = |unblocking| {
        move |connection: &Connection, now| {
            Exchanging { connection, worker, exchange, acknowledged, hurried, unblocking, now }
                .run()
        }
    };
    match write(connection, with(Unblocking::All)) {
        Err(fault) if fault.is_rejection() => {}
        result => return result,
    }
    inbox::admit_apart(connection)?;
    let advanced = transition::resume_apart(connection)?;
    let (mut reply, at_once) = match write_again(connection, with(Unblocking::Own)) {
        Err(fault) if fault.is_rejection() && !exchange.settlements.is_empty() => {
            let result = write_again(connection, with(Unblocking::Nothing));
            (inbox::past_rejection(connection, result)?, true)
        }
        result => (result?, advanced),
    };
    if let Some(reply) = reply.as_mut().filter(|reply| reply.live && at_once) {
        reply.next_due = Some(Duration::ZERO);
    }
    Ok(reply)
}

/// Which unblocks an exchange works on in its transaction.
#[derive(Clone, Copy, PartialEq)]
enum Unblocking {
    All,
    /// Those that its settlements set off, and not the stored ones.
    Own,
    Nothing,
}

struct Exchanging<'a> {
    connection: &'a Connection,
    worker: &'a WorkerInfo,
    exchange: &'a Exchange,
    acknowledged: i64,
    hurried: bool,
    unblocking: Unblocking,
    now: UnixMs,
}

impl Exchanging<'_> {
    fn run(&self) -> Outcome<Option<Reply>> {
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
        let mut claims = Claims::new(connection, self.worker, exchange.number, self.now);
        let mut more_to_do = false;
        let (live, stale) = match record {
            None => {
                let entries = exchange.entries.iter().map(|entry| entry.job);
                let settlements = exchange.settlements.iter().map(|settlement| settlement.job);
                (false, entries.chain(settlements).collect())
            }
            Some((live, last, _)) if exchange.number < last => (live, Vec::new()),
            Some((live, last, stale)) if exchange.number == last => {
                more_to_do = live && self.may_have_left_work()?;
                claims.find_earlier()?;
                (live, rows::unpack(&stale))
            }
            Some((live, ..)) => {
                let more_to_admit = self.admit()?;
                // An end frees a unique key and fills lines, so the jobs that came before it go first.
                if more_to_admit && !self.hurried && self.ends_a_job()? {
                    return Ok(None);
                }
                let mut stale = self.append_entries()?;
                stale.extend(self.settle()?);
                let ids = rows::pack(&stale);
                let record = "UPDATE winddown_workers SET exchange = ?2, stale = ?3 WHERE id = ?1";
                connection.prepare_cached(record)?.execute(params![id, exchange.number, ids])?;
                if live && self.unblocking == Unblocking::All {
                    more_to_do = transition::resume_unblocks(connection, self.now)?;
                }
                more_to_do |= live && more_to_admit;
                // A job that is still in the inbox may be the duplicate of one that would run, or replace it.
                if live && !more_to_admit {
                    claims.make(exchange)?;
                }
                (live, stale)
            }
        };
        let next_due =
            if more_to_do { Some(Duration::ZERO) } else { self.next_due(claims.again_at)? };
        let refusals = Refusals { stale, locked: Vec::new() };
        let with_jobs = if exchange.sweep { self.sweep()? } else { None };
        Ok(Some(Reply { live, refusals, claimed: claims.jobs, next_due, with_jobs }))
    }

    /// It gives up where most of the store's jobs are in other workers' queues.
    fn sweep(&self) -> Outcome<Option<Vec<(String, Duration)>>> {
        let most = 4 * self.worker.queues.len();
        let rows = self.connection.all(include_str!("sql/sweep.sql"), [integer(most)])?;
        let is_whole = rows.len() < most;
        let queues = rows.into_iter().map(|(Lossy(queue), due_at)| (queue, self.until(due_at)));
        Ok(is_whole.then(|| queues.collect()))
    }

    fn until(&self, time: UnixMs) -> Duration {
        Duration::from_millis(time.saturating_sub(self.now).max(0).unsigned_abs())
    }

    /// Whether the exchange that this one repeats may have told the worker to come back at once.
    fn may_have_left_work(&self) -> Outcome<bool> {
        for Want { queue, .. } in &self.exchange.wants {
            if lanes::partly_closed(self.connection, queue)? {
                return Ok(true);
            }
        }
        Ok(transition::unblocks_left(self.connection)? || inbox::any(self.connection)?)
    }

    /// Admits a batch from the inbox, and returns whether more is left.
    fn admit(&self) -> Outcome<bool> {
        // After a rejection, only results are worth the risk of another. They would never be saved
        // if they waited for a moment with no new arrival.
        if self.unblocking != Unblocking::All && self.exchange.settlements.is_empty() {
            return inbox::any(self.connection);
        }
        self.transition(|transition| transition.admit_some(BATCH))
    }

    /// Handing a job back does not end it, unless it has been cancelled. So a stop need not wait for
    /// the inbox to do that.
    fn ends_a_job(&self) -> Outcome<bool> {
        let cancelled =
            "SELECT 1 FROM winddown_jobs WHERE id = ?1 AND keep_after_cancel IS NOT NULL";
        for settlement in &self.exchange.settlements {
            if matches!(settlement.next, Next::Finish { .. })
                || self.connection.any(cancelled, [settlement.job.as_bytes()])?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns the jobs whose settlements were stale.
    fn settle(&self) -> Outcome<Vec<JobId>> {
        self.transition(|transition| transition.settle_all(&self.exchange.settlements))
    }

    fn transition<T>(&self, body: impl FnOnce(&mut Transition<'_>) -> Outcome<T>) -> Outcome<T> {
        Transition::run(self.connection, self.now, |transition| {
            if self.unblocking == Unblocking::Nothing {
                transition.leave_unblocks();
            }
            body(transition)
        })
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

    fn next_due(&self, again_at: Option<UnixMs>) -> Outcome<Option<Duration>> {
        let mut times = Vec::from_iter(again_at);
        for Want { queue, .. } in &self.exchange.wants {
            let limits = Limits::of_queue(self.connection, queue)?;
            if limits.settings.paused {
                continue;
            }
            times.extend(claim::first_due(self.connection, queue)?);
            times.extend(lanes::next_opening(self.connection, queue)?);
            if let Some(time) = limits.rate_spent_until()?
                && self.connection.any(include_str!("sql/any_ready.sql"), [queue])?
            {
                times.push(time);
            }
        }
        Ok(times.into_iter().min().map(|time| self.until(time)))
    }
}
