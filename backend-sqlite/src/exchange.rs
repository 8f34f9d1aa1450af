//! One exchange, inside its transaction.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use winddown_core::JobId;
use winddown_core::store::{
    ClaimedJob, Entry, Exchange, Refusals, Reply, Token, UnixMs, Want, WorkerInfo,
};

use crate::database::{Outcome, Statements};
use crate::queues::Limits;
use crate::{rows, transition};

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
                let checkpoints = exchange.entries.iter().map(|checkpoint| checkpoint.job);
                let settlements = exchange.settlements.iter().map(|settlement| settlement.job);
                (false, checkpoints.chain(settlements).collect(), Vec::new())
            }
            Some((live, last, _)) if exchange.number < last => (live, Vec::new(), Vec::new()),
            Some((live, last, stale)) if exchange.number == last => {
                (live, rows::unpack(&stale), self.claimed_before()?)
            }
            Some((live, ..)) => {
                let mut stale = self.save_checkpoints()?;
                stale.extend(transition::settle(connection, &exchange.settlements, self.now)?);
                let ids = rows::pack(&stale);
                let record = "UPDATE winddown_workers SET exchange = ?2, stale = ?3 WHERE id = ?1";
                connection.prepare_cached(record)?.execute(params![id, exchange.number, ids])?;
                if live {
                    transition::resume_releases(connection, self.now)?;
                }
                (live, stale, if live { self.claim()? } else { Vec::new() })
            }
        };
        let next_due = if live && transition::releases_left(connection)? {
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

    fn save_checkpoints(&self) -> Outcome<Vec<JobId>> {
        let mut save = self.connection.prepare_cached(include_str!("sql/checkpoint.sql"))?;
        let mut stale = Vec::new();
        for Entry { job, token, text: value, advanced, .. } in &self.exchange.entries {
            let (id, worker) = (job.as_bytes(), token.worker.as_bytes());
            if save.execute(params![id, worker, token.exchange, value, advanced])? == 0 {
                stale.push(*job);
            }
        }
        Ok(stale)
    }

    /// Returns the `seq` of each job claimed.
    fn claim(&self) -> Outcome<Vec<i64>> {
        let mut promote = self.connection.prepare_cached(include_str!("sql/promote.sql"))?;
        let (mut picked, mut take_suspect) = (Vec::new(), self.exchange.take_suspect);
        for Want { queue, limit, ahead, .. } in &self.exchange.wants {
            let limits = Limits::read(self.connection, queue)?;
            if self.first_due(queue)?.is_some_and(|due| due <= self.now) {
                promote.execute(params![queue, self.now])?;
            }
            let most = limits.room(self.now)?.min(limit + if limits.any() { 0 } else { *ahead });
            let mut line = self.head_of_line(queue, true, most.min(take_suspect.into()))?;
            take_suspect &= line.is_empty();
            line.extend(self.head_of_line(queue, false, most - line.len())?);
            if self.bytes(line.get(*limit..).unwrap_or_default())? > MOST_BYTES_AHEAD {
                line.truncate(*limit);
            }
            limits.count_claims(line.len(), self.now)?;
            picked.extend(line);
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

    /// Merges the heads of each kind's line, so that other kinds cost nothing.
    fn head_of_line(&self, queue: &str, suspect: bool, limit: usize) -> Outcome<Vec<i64>> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let mut head = self.connection.prepare_cached(include_str!("sql/head_of_line.sql"))?;
        let mut keys: Vec<(i64, UnixMs, i64)> = Vec::new();
        for kind in &self.worker.kinds {
            // Rows come straight from the index, so only those taken are read.
            let line = head.query_map(params![queue, kind, suspect], |row| row.try_into())?;
            for key in line.take(limit) {
                keys.push(key?);
            }
        }
        keys.sort();
        Ok(keys.into_iter().take(limit).map(|(_, _, seq)| seq).collect())
    }

    fn bytes(&self, seqs: &[i64]) -> Outcome<i64> {
        let mut sum = self.connection.prepare_cached(include_str!("sql/sum_args.sql"))?;
        ranges(seqs)
            .into_iter()
            .map(|range| Ok(sum.query_row(range, |row| row.get::<_, i64>(0))?))
            .sum()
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
        let mut places: Vec<_> = (0..claimed.len()).collect();
        places.sort_unstable_by_key(|&place| claimed[place]);
        let (mut places, mut jobs) = (places.into_iter(), vec![None; claimed.len()]);
        for range in ranges(claimed) {
            let mut found = read.query(range)?;
            while let Some(row) = found.next()?
                && let Some(place) = places.next()
            {
                jobs[place] = Some(rows::claimed_job(row, token)?);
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
