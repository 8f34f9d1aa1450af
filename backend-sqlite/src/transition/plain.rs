//! Jobs with no ties to others, many to a statement. Starting a statement on the table of jobs
//! costs about as much as writing a row.

use std::collections::HashSet;
use std::sync::LazyLock;

use winddown_core::JobState;
use winddown_core::store::{NewJob, Next, Settlement};

use super::Transition;
use crate::cells::Maybe;
use crate::fault::Outcome;
use crate::params::{Value, params};
use crate::rows::Id;
use crate::statements::{FEW_ROWS, Statements};
use crate::{lanes, long_args};

/// Statements that insert so many jobs, which differ only in their ids, arguments and tenants.
static INSERTS: LazyLock<[(usize, String); 3]> = LazyLock::new(|| {
    [32, 6, 1].map(|jobs| {
        let row =
            |id| format!("(?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?{id}, ?{}, ?{})", id + 1, id + 2);
        let rows = (10..).step_by(3).take(jobs).map(row).collect::<Vec<_>>().join(", ");
        (jobs, include_str!("../sql/insert_plain_jobs.sql").replace("{rows}", &rows))
    })
});

/// A settlement of a job with no ties.
struct Plain {
    index: usize,
    seq: i64,
    /// Whether no stored id lies between its job's and that of the one found before.
    follows: bool,
}

impl Transition<'_> {
    /// Stores plain jobs that [are alike](NewJob::is_like).
    pub(super) fn insert_plain(&self, all: &[NewJob]) -> Outcome<()> {
        let [NewJob { queue, kind, priority, due, options, never_ahead, start_by, .. }, ..] = all
        else {
            return Ok(());
        };
        let due_at = due.resolve(self.now);
        let (state, start_by) =
            (self.state_at(due_at), start_by.map(|time| time.resolve(self.now)));
        let shared = params![
            queue,
            kind,
            priority,
            state.as_str(),
            self.now,
            due_at,
            options,
            never_ahead,
            start_by
        ];
        let mut jobs = all;
        for (size, sql) in &*INSERTS {
            let (these, rest) = jobs.split_at(jobs.len() - jobs.len() % size);
            jobs = rest;
            if !these.is_empty() {
                let mut own = these.iter().flat_map(|job| {
                    let tenant =
                        if job.tenant.is_empty() { Value::Null } else { Value::Text(&job.tenant) };
                    [Value::Blob(job.id.as_bytes()), Value::Text(long_args::inline(job)), tenant]
                });
                self.connection.repeat(sql, shared, size * 3, &mut own)?;
            }
        }
        if state == JobState::Ready && all.iter().any(|job| !job.tenant.is_empty()) {
            let mut seen = HashSet::from([""]);
            let tenants = all.iter().map(|job| &*job.tenant).filter(|name| seen.insert(name));
            lanes::add(self.connection, (queue, kind, (*priority).into()), tenants)?;
        }
        Ok(())
    }

    /// Applies the settlements that finish a job and set nothing else off. Says which those were.
    pub(super) fn finish_plain(&self, all: &[Settlement]) -> Outcome<Vec<bool>> {
        let mut done = vec![false; all.len()];
        let found = self.find_plain(all)?;
        for run in found.chunk_by(|a, b| b.follows && all[a.index].is_like(&all[b.index])) {
            let (first, last) = (&all[run[0].index], &all[run[run.len() - 1].index]);
            let Settlement { next, tally, suspect, history, .. } = first;
            let Next::Finish { state, output, keep } = next else { continue };
            let values = params![
                tally.attempts,
                tally.interruptions,
                tally.crashes,
                tally.crash_streak,
                suspect,
                history,
                state.as_str(),
                self.now,
                self.after(*keep),
                output,
                first.job.as_bytes(),
                last.job.as_bytes(),
            ];
            if run.len() < FEW_ROWS {
                let mut seqs = run.iter().map(|plain| Value::Integer(plain.seq));
                self.connection.repeat(
                    include_str!("../sql/finish_one.sql"),
                    &values[..10],
                    1,
                    &mut seqs,
                )?;
            } else {
                self.connection.run(include_str!("../sql/finish_plain.sql"), values)?;
            }
            run.iter().for_each(|plain| done[plain.index] = true);
        }
        Ok(done)
    }

    /// The settlements whose runs hold jobs with no ties, in the order of their ids. It reads on
    /// through the ids for as long as they are the ones wanted, and seeks only after a gap.
    fn find_plain(&self, all: &[Settlement]) -> Outcome<Vec<Plain>> {
        let mut wanted: Vec<_> = all.iter().enumerate().collect();
        wanted.sort_by_key(|(_, settlement)| settlement.job);
        wanted.dedup_by_key(|(_, settlement)| settlement.job);
        let mut wanted = wanted.into_iter().peekable();
        let read = include_str!("../sql/find_plain.sql");
        let mut found = Vec::new();
        while let Some(first @ (_, Settlement { job, token, .. })) = wanted.next() {
            let values = params![job.as_bytes(), token.worker.as_bytes(), token.exchange];
            let (mut next, mut follows) = (Some(first), false);
            self.connection.scan(read, values, all.len(), &mut |row| {
                let Maybe(id) = row.get::<Maybe<Id>>(0)?;
                let Some((index, _)) = next.filter(|(_, next)| id == Some(*next.job.as_bytes()))
                else {
                    return Ok(false);
                };
                let seq: Option<i64> = row.get(1)?;
                found.extend(seq.map(|seq| Plain { index, seq, follows }));
                follows = seq.is_some();
                if index != first.0 {
                    wanted.next();
                }
                next = wanted.peek().copied().filter(|(_, next)| next.token == *token);
                Ok(next.is_some())
            })?;
        }
        Ok(found)
    }
}
