//! The claims of one exchange.
//!
//! Starting an update of the table of jobs costs about as much as writing a row. What is made ready,
//! or claimed without [turns], is the start of a stretch of an index. So two statements do for each
//! stretch: one for the jobs that are due before its last job, and one for those that are due with it.

mod tenant;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::BTreeMap;

use rusqlite::{CachedStatement, Connection};
use winddown_core::store::{ClaimedJob, Exchange, Token, UnixMs, Want, WorkerInfo};

use crate::cells::Stored;
use crate::fault::Outcome;
use crate::lanes::{self, Need};
use crate::limits::Limits;
use crate::params::{Value, params};
use crate::statements::{Driver, FEW_ROWS, Statements};
use crate::{long_args, rows};

pub(crate) struct Claims<'a> {
    connection: &'a Connection,
    kinds: &'a [String],
    token: Token,
    now: UnixMs,
    pub(crate) jobs: Vec<ClaimedJob>,
    /// When to ask again, for a reason that the store does not show.
    pub(crate) again_at: Option<UnixMs>,
    bytes_left: usize,
    /// Kept for all the jobs, which spares each a search of the cache.
    read: Option<CachedStatement<'a>>,
}

/// What is still to be claimed from one queue.
struct Ask<'a> {
    queue: &'a str,
    limits: Limits<'a>,
    /// Whether the worker asked for any jobs ahead.
    ahead: bool,
    /// How many more jobs to claim, and how many of those are for free slots.
    jobs: usize,
    slots: usize,
    taken: usize,
}

/// A ready job. Those of one tenant sort in the order of claiming.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ready {
    /// Its priority with every bit flipped, which cannot overflow as a minus can.
    rank: i64,
    due_at: UnixMs,
    seq: i64,
    /// An index into the worker's kinds.
    kind: usize,
}

impl<'a> Claims<'a> {
    pub(crate) fn new(
        connection: &'a Connection,
        worker: &'a WorkerInfo,
        exchange: i64,
        now: UnixMs,
    ) -> Self {
        let (kinds, token) = (&worker.kinds, Token { worker: worker.id, exchange });
        let (jobs, bytes_left) = (Vec::new(), usize::MAX);
        Self { connection, kinds, token, now, jobs, again_at: None, bytes_left, read: None }
    }

    pub(crate) fn make(&mut self, exchange: &'a Exchange) -> Outcome<()> {
        let mut take_suspect = exchange.take_suspect;
        self.bytes_left = exchange.bytes;
        self.kinds = exchange.kinds.as_deref().unwrap_or(self.kinds);
        for Want { queue, limit, ahead } in &exchange.wants {
            // A job that is due and not yet ready may have the highest priority.
            if !self.make_due_jobs_ready(queue)? {
                continue;
            }
            let need = lanes::prepare(self.connection, queue, self.now)?;
            if need == Need::MoreOpening {
                self.ask_again_at(self.now);
                continue;
            }
            let mut limits = Limits::of_queue(self.connection, queue)?;
            let jobs = limits.room(self.now)?.min(limit + if limits.any() { 0 } else { *ahead });
            let mut ask = Ask { queue, limits, ahead: *ahead > 0, jobs, slots: *limit, taken: 0 };
            if take_suspect && ask.jobs > 0 {
                take_suspect = !self.take_suspect(&mut ask)?;
            }
            match ask.jobs {
                0 => {}
                _ if need == Need::Turns || ask.limits.any_default() => {
                    self.take_turns(&mut ask)?
                }
                _ => self.take_without_tenant(&mut ask)?,
            }
            ask.limits.count_claims(ask.taken, ask.ahead, self.now)?;
        }
        Ok(())
    }

    /// Finds the jobs that are still held under this exchange's number.
    pub(crate) fn find_earlier(&mut self) -> Outcome<()> {
        let token = (self.token.worker.as_bytes(), self.token.exchange);
        for (seq,) in self.connection.all(include_str!("../sql/held_by_exchange.sql"), token)? {
            self.read(seq, false)?;
        }
        Ok(())
    }

    fn ask_again_at(&mut self, time: UnixMs) {
        self.again_at = Some(self.again_at.map_or(time, |other| other.min(time)));
    }

    /// Does up to 1,000, and returns whether that was all.
    fn make_due_jobs_ready(&self, queue: &str) -> Outcome<bool> {
        let (connection, now) = (self.connection, self.now);
        let none_due = || first_due(connection, queue).map(|due| due.is_none_or(|due| due > now));
        if none_due()? {
            return Ok(true);
        }
        long_args::move_from_due(connection, queue, now)?;
        let last = connection.first(include_str!("../sql/last_to_promote.sql"), (queue, now))?;
        let (due_at, seq) = last.unwrap_or((now, i64::MAX));
        lanes::add_with(connection, queue, now, || {
            connection.run(include_str!("../sql/promote_before.sql"), (queue, due_at))?;
            connection.run(include_str!("../sql/promote_with.sql"), (queue, due_at, seq)).map(drop)
        })?;
        none_due()
    }

    /// Claims the first suspect whose tenant has room, and returns whether it did.
    fn take_suspect(&mut self, ask: &mut Ask<'a>) -> Outcome<bool> {
        for (job, tenant) in self.first_suspects(ask.queue)? {
            let mut limits = ask.limits.of_tenant(&tenant)?;
            if limits.room(self.now)? > 0 {
                if !self.take(ask, job.seq)? {
                    break;
                }
                limits.count_claims(1, ask.ahead, self.now)?;
                return self.mark_each(vec![job.seq]).map(|()| true);
            }
            if let Some(time) = limits.closed_until(self.now)? {
                self.ask_again_at(time);
            }
        }
        Ok(false)
    }

    /// The first suspect of each kind and tenant, in order.
    fn first_suspects(&self, queue: &str) -> Outcome<Vec<(Ready, String)>> {
        let mut suspects = Vec::new();
        for (kind, name) in self.kinds.iter().enumerate() {
            let mut next: Option<(Stored, _, _, _)> =
                self.connection.first(include_str!("../sql/first_suspect.sql"), [queue, name])?;
            while let Some((tenant, rank, due_at, seq)) = next {
                let job = Ready { rank, due_at, seq, kind };
                suspects.extend(tenant.text().map(|tenant| (job, tenant)));
                let values = (queue, name, tenant.param());
                next = self.connection.first(include_str!("../sql/next_suspect.sql"), values)?;
            }
        }
        suspects.sort();
        Ok(suspects)
    }

    /// Merges the first jobs of each kind, so that other kinds cost nothing.
    fn take_without_tenant(&mut self, ask: &mut Ask<'a>) -> Outcome<()> {
        let mut head = Vec::new();
        let mut read = self.connection.prepare_cached(include_str!("../sql/head_of_queue.sql"))?;
        for (kind, name) in self.kinds.iter().enumerate() {
            // Rows come straight from the index, so only those taken are read.
            for job in read.query_map((ask.queue, name), |row| row.try_into())?.take(ask.jobs) {
                let (rank, due_at, seq) = job?;
                head.push(Ready { rank, due_at, seq, kind });
            }
        }
        head.sort();
        let mut taken = 0;
        while taken < head.len() && ask.jobs > 0 && self.take(ask, head[taken].seq)? {
            taken += 1;
        }
        self.mark_stretches(ask.queue, &head[..taken])
    }

    /// Puts a job in the reply, and returns true; or else ends the claims from its queue.
    fn take(&mut self, ask: &mut Ask<'a>, seq: i64) -> Outcome<bool> {
        if !self.read(seq, ask.slots == 0)? {
            ask.jobs = 0;
            return Ok(false);
        }
        (ask.jobs, ask.slots, ask.taken) =
            (ask.jobs - 1, ask.slots.saturating_sub(1), ask.taken + 1);
        Ok(true)
    }

    /// Returns false if the bytes are used up, or the job would be claimed `ahead` and never is.
    fn read(&mut self, seq: i64, ahead: bool) -> Outcome<bool> {
        let sql = include_str!("../sql/read_claimed.sql");
        let read = match &mut self.read {
            Some(read) => read,
            none => none.insert(self.connection.prepare_cached(sql)?),
        };
        let mut found = read.query([seq, self.now])?;
        let Some(row) = found.next()? else { return Ok(false) };
        if self.bytes_left == 0 || ahead && row.get(13)? {
            return Ok(false);
        }
        // A job with a damaged id cannot be settled. Claiming it takes it out of the way.
        if row.get(14)? {
            let job = rows::claimed_job(self.connection, row, self.token)?;
            self.bytes_left = self.bytes_left.saturating_sub(job.text_bytes());
            self.jobs.push(job);
        }
        Ok(true)
    }

    /// Marks the first jobs with no tenant as running.
    fn mark_stretches(&self, queue: &str, head: &[Ready]) -> Outcome<()> {
        if head.len() < 2 * FEW_ROWS {
            return self.mark_each(head.iter().map(|job| job.seq).collect());
        }
        // The first and the last job of each stretch.
        let mut stretches = BTreeMap::new();
        for job in head {
            stretches.entry((job.kind, job.rank)).or_insert((job, job)).1 = job;
        }
        let (worker, exchange) = (self.token.worker.as_bytes(), self.token.exchange);
        for (first, &Ready { rank, due_at, seq, kind }) in stretches.into_values() {
            let (kind, priority, now) = (&self.kinds[kind], !rank, self.now);
            let values = params![worker, exchange, now, queue, kind, priority, due_at, seq];
            if first.due_at < due_at {
                self.connection.run(include_str!("../sql/claim_before.sql"), &values[..7])?;
            }
            self.connection.run(include_str!("../sql/claim_with.sql"), values)?;
        }
        Ok(())
    }

    /// Marks any jobs as running, one by one. The order of `seq` would cost more, since it goes back and
    /// forth between the tenants' parts of the indexes.
    fn mark_each(&self, seqs: Vec<i64>) -> Outcome<()> {
        let shared = params![self.token.worker.as_bytes(), self.token.exchange, self.now];
        let mut own = seqs.into_iter().map(Value::Integer);
        self.connection.repeat(include_str!("../sql/claim_one.sql"), shared, 1, &mut own)
    }
}

/// The earliest due time of a queue's scheduled jobs.
pub(crate) fn first_due(connection: &Connection, queue: &str) -> Outcome<Option<UnixMs>> {
    let first = connection.first(include_str!("../sql/next_due.sql"), [queue])?;
    Ok(first.and_then(|(due,)| due))
}
