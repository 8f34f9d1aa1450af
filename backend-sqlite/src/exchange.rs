//! One exchange, inside its transaction.

use std::time::Duration;

use rusqlite::{Connection, params};
use winddown_core::JobId;
use winddown_core::store::{
    ClaimedJob, Exchange, Refusals, Reply, Token, UnixMs, Want, WorkerInfo,
};

use crate::fault::Outcome;
use crate::queues::Limits;
use crate::statements::{Statements, ranges};
use crate::{journal, long_args, records, rows, transition};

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
        let (live, stale, claimed) = match record {
            None => {
                let entries = exchange.entries.iter().map(|entry| entry.job);
                let settlements = exchange.settlements.iter().map(|settlement| settlement.job);
                (false, entries.chain(settlements).collect(), Vec::new())
            }
            Some((live, last, _)) if exchange.number < last => (live, Vec::new(), Vec::new()),
            Some((live, last, stale)) if exchange.number == last => {
                (live, rows::unpack(&stale), self.claimed_before()?)
            }
            Some((live, ..)) => {
                let mut stale = self.append_entries()?;
                stale.extend(transition::settle(connection, &exchange.settlements, self.now)?);
                let ids = rows::pack(&stale);
                let record = "UPDATE winddown_workers SET exchange = ?2, stale = ?3 WHERE id = ?1";
                connection.prepare_cached(record)?.execute(params![id, exchange.number, ids])?;
                if live {
                    transition::resume_unblocks(connection, self.now)?;
                }
                (live, stale, if live { self.claim()? } else { Vec::new() })
            }
        };
        let next_due = if live && transition::unblocks_left(connection)? {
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

    fn claim(&self) -> Outcome<Vec<ClaimedJob>> {
        let mut taken = Taken::up_to(self.exchange.bytes);
        let mut take_suspect = self.exchange.take_suspect;
        for Want { queue, limit, ahead } in &self.exchange.wants {
            let limits = Limits::read(self.connection, queue)?;
            // A job that is due and not yet ready may have the highest priority.
            if !self.make_due_jobs_ready(queue)? {
                continue;
            }
            let most = limits.room(self.now)?.min(limit + if limits.any() { 0 } else { *ahead });
            let mut head = self.head_of_queue(queue, true, most.min(take_suspect.into()))?;
            let suspects = head.len();
            head.extend(self.head_of_queue(queue, false, most - suspects)?);
            let count = self.take(&head, *limit, &mut taken)?;
            take_suspect &= suspects == 0 || count == 0;
            limits.count_claims(count, self.now)?;
        }
        let mut claim = self.connection.prepare_cached(include_str!("sql/claim.sql"))?;
        let (worker, number) = (self.worker.id.as_bytes(), self.exchange.number);
        taken.seqs.sort_unstable();
        for (first, last) in ranges(&taken.seqs) {
            claim.execute((first, last, worker, number, self.now))?;
        }
        Ok(taken.jobs)
    }

    /// Does a bounded number, and returns whether that was all.
    fn make_due_jobs_ready(&self, queue: &str) -> Outcome<bool> {
        let none_due = || self.first_due(queue).map(|due| due.is_none_or(|due| due > self.now));
        if none_due()? {
            return Ok(true);
        }
        long_args::move_from_due(self.connection, queue, self.now)?;
        self.connection.run(include_str!("sql/promote.sql"), (queue, self.now))?;
        none_due()
    }

    /// Merges the first jobs of each kind, so that other kinds cost nothing.
    fn head_of_queue(&self, queue: &str, suspect: bool, limit: usize) -> Outcome<Vec<i64>> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let mut head = self.connection.prepare_cached(include_str!("sql/head_of_queue.sql"))?;
        let mut keys: Vec<(i64, UnixMs, i64)> = Vec::new();
        for kind in &self.worker.kinds {
            // Rows come straight from the index, so only those taken are read.
            let jobs = head.query_map(params![queue, kind, suspect], |row| row.try_into())?;
            for key in jobs.take(limit) {
                keys.push(key?);
            }
        }
        keys.sort();
        Ok(keys.into_iter().take(limit).map(|(_, _, seq)| seq).collect())
    }

    /// Reads these jobs in order, until the bytes are used up or one that comes after the free `slots`
    /// is never claimed ahead. Returns how many it took.
    fn take(&self, seqs: &[i64], slots: usize, taken: &mut Taken) -> Outcome<usize> {
        let mut read = self.connection.prepare_cached(include_str!("sql/read_claimed.sql"))?;
        let token = Token { worker: self.worker.id, exchange: self.exchange.number };
        let mut count = 0;
        for (first, last) in ranges(seqs) {
            let mut found = read.query((first, last, self.now))?;
            while let Some(row) = found.next()? {
                if taken.bytes_left == 0 || count >= slots && row.get(13)? {
                    return Ok(count);
                }
                count += 1;
                taken.seqs.push(row.get(11)?);
                // A job with a damaged id cannot be settled. Claiming it takes it out of the way.
                if row.get(14)? {
                    let job = rows::claimed_job(self.connection, row, token)?;
                    taken.bytes_left = taken.bytes_left.saturating_sub(job.text_bytes());
                    taken.jobs.push(job);
                }
            }
        }
        Ok(count)
    }

    fn claimed_before(&self) -> Outcome<Vec<ClaimedJob>> {
        let token = (self.worker.id.as_bytes(), self.exchange.number);
        let held: Vec<(i64,)> =
            self.connection.all(include_str!("sql/held_by_exchange.sql"), token)?;
        let seqs: Vec<_> = held.into_iter().map(|(seq,)| seq).collect();
        let mut taken = Taken::up_to(usize::MAX);
        self.take(&seqs, seqs.len(), &mut taken)?;
        Ok(taken.jobs)
    }

    /// The earliest due time of a queue's scheduled jobs.
    fn first_due(&self, queue: &str) -> Outcome<Option<UnixMs>> {
        let first = self.connection.first(include_str!("sql/next_due.sql"), [queue])?;
        Ok(first.and_then(|(due,)| due))
    }

    fn next_due(&self) -> Outcome<Option<Duration>> {
        let mut times: Vec<UnixMs> = Vec::new();
        for Want { queue, .. } in &self.exchange.wants {
            let limits = Limits::read(self.connection, queue)?;
            if limits.paused {
                continue;
            }
            times.extend(self.first_due(queue)?);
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

/// The jobs that an exchange has picked so far.
struct Taken {
    seqs: Vec<i64>,
    jobs: Vec<ClaimedJob>,
    bytes_left: usize,
}

impl Taken {
    fn up_to(bytes: usize) -> Self {
        Self { seqs: Vec::new(), jobs: Vec::new(), bytes_left: bytes }
    }
}
