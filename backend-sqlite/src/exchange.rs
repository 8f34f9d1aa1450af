//! One exchange, inside its transaction.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use winddown_core::JobId;
use winddown_core::store::{
    ClaimedJob, Exchange, Refusals, Reply, Token, UnixMs, Want, WorkerInfo,
};

use crate::fault::Outcome;
use crate::queues::Limits;
use crate::statements::Statements;
use crate::{journal, long_args, rows, transition};

const MOST_BYTES_AHEAD: i64 = 8 << 20;

pub(crate) struct Exchanging<'a> {
    pub(crate) connection: &'a Connection,
    pub(crate) worker: &'a WorkerInfo,
    pub(crate) exchange: &'a Exchange,
    pub(crate) now: UnixMs,
}

impl Exchanging<'_> {
    pub(crate) fn run(&self) -> Outcome<Reply> {
        let (connection, exchange, id) =
            (self.connection, self.exchange, self.worker.id.as_bytes());
        let read = "SELECT NOT gone, exchange, stale FROM winddown_workers WHERE id = ?1";
        let record: Option<(bool, i64, Vec<u8>)> =
            connection.prepare_cached(read)?.query_row([id], |row| row.try_into()).optional()?;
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
        Ok(Reply {
            live,
            refusals: Refusals { stale, locked: Vec::new() },
            claimed: self.read(&claimed)?,
            next_due,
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

    /// Returns the `seq` of each job claimed.
    fn claim(&self) -> Outcome<Vec<i64>> {
        let mut promote = self.connection.prepare_cached(include_str!("sql/promote.sql"))?;
        let (mut picked, mut take_suspect) = (Vec::new(), self.exchange.take_suspect);
        for Want { queue, limit, ahead } in &self.exchange.wants {
            let limits = Limits::read(self.connection, queue)?;
            if self.first_due(queue)?.is_some_and(|due| due <= self.now) {
                long_args::move_from_due(self.connection, queue, self.now)?;
                promote.execute(params![queue, self.now])?;
            }
            let most = limits.room(self.now)?.min(limit + if limits.any() { 0 } else { *ahead });
            let mut head = self.head_of_queue(queue, true, most.min(take_suspect.into()))?;
            let suspects = head.len();
            head.extend(self.head_of_queue(queue, false, most - suspects)?);
            if let Some(ahead) = head.get(*limit..) {
                head.truncate(limit + self.how_many_ahead(ahead)?);
            }
            take_suspect &= suspects == 0 || head.is_empty();
            limits.count_claims(head.len(), self.now)?;
            picked.extend(head);
        }
        let mut claim = self.connection.prepare_cached(include_str!("sql/claim.sql"))?;
        for (first, last) in ranges(&picked) {
            claim.execute((
                first,
                last,
                self.worker.id.as_bytes(),
                self.exchange.number,
                self.now,
            ))?;
        }
        Ok(picked)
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

    /// How many of these jobs, from the first on, may be claimed ahead.
    fn how_many_ahead(&self, seqs: &[i64]) -> Outcome<usize> {
        // Mostly all may, which a few ranges show.
        let all = ranges(seqs);
        if self.ranges_that_fit(all.iter().copied())? == all.len() {
            return Ok(seqs.len());
        }
        self.ranges_that_fit(seqs.iter().map(|&seq| (seq, seq)))
    }

    fn ranges_that_fit(&self, ranges: impl IntoIterator<Item = (i64, i64)>) -> Outcome<usize> {
        let (mut fitting, mut total) = (0, 0);
        for range in ranges {
            let weight = self.connection.first(include_str!("sql/weigh.sql"), range)?;
            let (bytes, never_ahead): (i64, bool) = weight.unwrap_or_default();
            total += bytes;
            if never_ahead || total > MOST_BYTES_AHEAD {
                break;
            }
            fitting += 1;
        }
        Ok(fitting)
    }

    fn claimed_before(&self) -> Outcome<Vec<i64>> {
        let mut held = self.connection.prepare_cached(include_str!("sql/held_by_exchange.sql"))?;
        let token = params![self.worker.id.as_bytes(), self.exchange.number];
        Ok(held.query_map(token, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// The jobs, in the order given.
    fn read(&self, claimed: &[i64]) -> Outcome<Vec<ClaimedJob>> {
        let mut read = self.connection.prepare_cached(include_str!("sql/read_claimed.sql"))?;
        let token = Token { worker: self.worker.id, exchange: self.exchange.number };
        let mut indexes: Vec<_> = (0..claimed.len()).collect();
        indexes.sort_unstable_by_key(|&index| claimed[index]);
        let (mut indexes, mut jobs) = (indexes.into_iter(), vec![None; claimed.len()]);
        for range in ranges(claimed) {
            let mut found = read.query(range)?;
            while let Some(row) = found.next()?
                && let Some(index) = indexes.next()
            {
                jobs[index] = Some(rows::claimed_job(self.connection, row, token)?);
            }
        }
        Ok(jobs.into_iter().flatten().collect())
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

/// The first and last of each run of consecutive numbers, rising. A backlog is mostly a few long runs, and
/// one statement for each is much quicker than one for each job.
fn ranges(seqs: &[i64]) -> Vec<(i64, i64)> {
    let mut seqs = seqs.to_vec();
    seqs.sort_unstable();
    seqs.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
}
